//! A shared library, in Linux's ELF or Windows' PE format.
//!
//! Its *exports* are the symbols that it offers. Its *imports* are those that it needs from other
//! libraries in order to load.

use std::collections::BTreeSet;
use std::fmt;

use anyhow::{Context, Result, ensure};
use object::{
    Architecture, BinaryFormat, ExportFlags, ImportFlags, ImportLibraryFlags, NameOrOrdinal,
    Object, ObjectKind, ReadRef,
};

#[derive(Clone, Copy, PartialEq)]
pub struct Platform {
    format: BinaryFormat,
    machine: Architecture,
}

impl Platform {
    pub fn is_windows(self) -> bool {
        self.format == BinaryFormat::Pe
    }
}

impl fmt::Display for Platform {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let machine = format!("{:?}", self.machine).to_lowercase();
        write!(f, "{} for {machine}", if self.is_windows() { "PE" } else { "ELF" })
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Symbol {
    pub name: String,
    pub version: Option<String>,
}

pub struct Import {
    pub symbol: Symbol,
    /// PE names the DLL. An ELF symbol may come from any library that is loaded.
    pub library: Option<String>,
    /// ELF names the library that must have the symbol's version.
    pub version_of: Option<String>,
}

pub struct Library {
    pub platform: Platform,
    exports: BTreeSet<Symbol>,
    pub needed: Vec<String>,
    pub imports: Vec<Import>,
    /// The weak and the delay-loaded imports, without which loading succeeds.
    pub optional_imports: Vec<Import>,
    /// The DLLs that are loaded only when they are first used.
    pub delayed: Vec<String>,
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

fn symbol(name: NameOrOrdinal<&[u8]>, version: Option<&[u8]>) -> Symbol {
    let name = match name {
        NameOrOrdinal::Name(name) => text(name),
        NameOrOrdinal::Ordinal(number) => format!("#{number}"),
    };
    Symbol { name, version: version.map(text) }
}

impl Library {
    pub fn parse<'a>(data: impl ReadRef<'a>) -> Result<Self> {
        let file = object::File::parse(data).context("it is not an ELF or PE library")?;
        ensure!(file.kind() == ObjectKind::Dynamic, "it is not a shared library");
        let platform = Platform { format: file.format(), machine: file.architecture() };
        let mut library = Self {
            platform,
            exports: BTreeSet::new(),
            needed: Vec::new(),
            imports: Vec::new(),
            optional_imports: Vec::new(),
            delayed: Vec::new(),
        };
        for export in file.exports()? {
            let export = export?;
            let version =
                if let ExportFlags::Elf { version, .. } = export.flags() { version } else { None };
            library.exports.insert(symbol(export.name(), version));
        }
        for needed in file.import_libraries()? {
            let needed = needed?;
            match needed.flags() {
                ImportLibraryFlags::Pe { delay: true } => library.delayed.push(text(needed.name())),
                _ => library.needed.push(text(needed.name())),
            }
        }
        for import in file.imports()? {
            let import = import?;
            let (version, is_delayed) = match import.flags() {
                ImportFlags::Pe { delay } => (None, delay),
                ImportFlags::Elf { version, .. } => (version, false),
                _ => (None, false),
            };
            let list = match is_delayed || import.is_weak() {
                true => &mut library.optional_imports,
                false => &mut library.imports,
            };
            list.push(Import {
                symbol: symbol(import.name(), version),
                library: platform.is_windows().then(|| text(import.library())),
                version_of: version.map(|_| text(import.library())),
            });
        }
        Ok(library)
    }

    pub fn export_names(&self) -> BTreeSet<&str> {
        self.exports.iter().map(|symbol| &*symbol.name).collect()
    }

    pub fn supplies(&self, wanted: &Symbol) -> bool {
        let first = Symbol { name: wanted.name.clone(), version: None };
        let mut versions =
            self.exports.range(first..).take_while(|export| export.name == wanted.name);
        versions.any(|export| {
            export.version.is_none() || wanted.version.is_none() || export.version == wanted.version
        })
    }
}
