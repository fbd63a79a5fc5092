//! A pack's *manifest*, `microcuda-pack.txt`, which d4r's pack runtime reads.
//!
//! Its *header* says what the pack is for: the DLL, the GPU and the compile switches. Each *entry*
//! is for one fatbin of that DLL, and names the *module* that was compiled from it; a fatbin without
//! PTX has an `empty` entry. A *note* is a comment of ours, `# variant ID SWITCHES`, on a module
//! that a merge took from a pack with other switches. `# lost ID KERNEL [accepted]` is another, for a
//! kernel that a module's PTX has and its object lacks.

mod parse;

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::str::FromStr;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Map, Value};

use super::code_object::GpuArch;
use super::digest::{FatbinId, Identity, Sha256};
use super::switches::Switches;
use super::text::excerpt;

pub use parse::{Finding, Parsed, parse};

/// The runtime reads 1023 bytes at a time and takes the rest of a line for a new one.
const LONGEST_LINE: usize = 1022;
/// So much of a lost kernel's name fits into its line.
pub const LONGEST_NAME: usize = 980;

#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    pub header: Header,
    pub entries: BTreeMap<FatbinId, Entry>,
    /// The switches of the modules that were not compiled with the header's.
    pub notes: BTreeMap<FatbinId, Switches>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct KernelId<M = FatbinId> {
    pub module: M,
    /// As in the code object: mangled, for C++.
    pub symbol: String,
}

impl<M: fmt::Display> fmt::Display for KernelId<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.symbol, self.module)
    }
}

/// A kernel that ZLUDA left out of its module. A program fails when it looks that up.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Lost {
    #[serde(flatten)]
    pub kernel: KernelId,
    /// Whether the user has said that the pack may lack it.
    pub accepted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    /// Every line that is no entry, in order, so that a merge keeps titles and comments.
    pub lines: Vec<HeaderLine>,
    pub dll: Option<String>,
    pub zluda: Option<String>,
    /// The digest of ZLUDA's library. Packs from elsewhere do not state it.
    pub library: Option<Sha256>,
    /// For each switch that names files, their digest. Only `compile-pack` states these.
    pub contents: BTreeMap<String, Sha256>,
    pub attributes: Map<String, Value>,
    pub arch: GpuArch,
    pub switches: Switches,
    pub fp8native: bool,
}

/// The runtime uses native fp8 only under these conditions, and if it is asked to.
pub fn supports_fp8native(arch: &GpuArch, switches: &Switches) -> bool {
    arch.as_str().starts_with("gfx12") && switches.is_on("D4R_ZLUDA_WMMA")
}

#[derive(Clone, Debug, PartialEq)]
pub enum HeaderLine {
    Text(String),
    /// The place of a module's `# variant` note.
    Note(FatbinId),
    Lost(Lost),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub fatbin: Identity,
    /// `None` for an `empty` entry: a fatbin without PTX.
    pub module: Option<Module>,
    /// Further fields, which the runtime passes over.
    pub surplus: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Module {
    pub ptx: Identity,
    pub sha256: Sha256,
    pub file: ModuleFile,
}

/// A file's name in `modules/`. It cannot hold a path, on any system.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ModuleFile(String);

impl ModuleFile {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for ModuleFile {
    type Err = anyhow::Error;

    fn from_str(name: &str) -> Result<Self> {
        ensure!(name.len() <= 255, "the file name is longer than the runtime's 255 bytes");
        ensure!(
            !name.is_empty()
                && !name.ends_with('.')
                && !name.chars().any(|c| c.is_control() || r#" /\:*?"<>|"#.contains(c)),
            "`{}` is not a plain file name: a module lies directly in modules/",
            excerpt(name)
        );
        ensure!(!is_device_name(name), "`{name}` is a device's name on Windows");
        Ok(Self(name.into()))
    }
}

pub fn is_device_name(name: &str) -> bool {
    let stem = name.split('.').next().unwrap_or(name).to_ascii_uppercase();
    let port = stem.strip_prefix("COM").or(stem.strip_prefix("LPT"));
    matches!(&*stem, "CON" | "PRN" | "AUX" | "NUL" | "CONIN$" | "CONOUT$")
        || port.is_some_and(|n| n.chars().count() == 1 && n.chars().all(char::is_numeric))
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.module {
            Some(Module { ptx, sha256, file }) => {
                write!(f, "module {} {ptx} {sha256} {}", self.fatbin, file.0)?
            }
            None => write!(f, "empty {}", self.fatbin)?,
        }
        self.surplus.iter().try_for_each(|field| write!(f, " {field}"))
    }
}

impl Manifest {
    pub fn modules(&self) -> impl Iterator<Item = (FatbinId, &Module)> {
        self.entries.iter().filter_map(|(id, entry)| Some((*id, entry.module.as_ref()?)))
    }

    pub fn module(&self, id: FatbinId) -> Option<&Module> {
        self.entries.get(&id)?.module.as_ref()
    }

    /// The switches that a module was really compiled with.
    pub fn switches_of(&self, id: FatbinId) -> &Switches {
        self.notes.get(&id).unwrap_or(&self.header.switches)
    }

    pub fn lost(&self) -> impl Iterator<Item = &Lost> {
        self.header.lines.iter().filter_map(|line| match line {
            HeaderLine::Lost(lost) => Some(lost),
            _ => None,
        })
    }

    /// The text of the file, unless the runtime would misread a line of it.
    pub fn render(&self) -> Result<String> {
        let mut text = String::new();
        for line in &self.header.lines {
            match line {
                HeaderLine::Text(line) => writeln!(text, "{line}")?,
                HeaderLine::Note(id) => writeln!(text, "# variant {id} {}", self.switches_of(*id))?,
                HeaderLine::Lost(Lost { kernel: KernelId { module, symbol }, accepted }) => {
                    let mark = if *accepted { " accepted" } else { "" };
                    writeln!(text, "# lost {module} {symbol:.LONGEST_NAME$}{mark}")?
                }
            }
        }
        for entry in self.entries.values() {
            writeln!(text, "{entry}")?;
        }
        for line in text.lines() {
            check_length(line).with_context(|| format!("cannot write `{}`", excerpt(line)))?;
        }
        Ok(text)
    }
}

fn check_length(line: &str) -> Result<()> {
    ensure!(
        line.len() <= LONGEST_LINE,
        "the line has {} bytes, and the runtime takes what follows {LONGEST_LINE} for a new line; shorten it",
        line.len()
    );
    Ok(())
}
