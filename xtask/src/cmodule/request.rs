//! What the user has asked for: the sources, and the options that they share.
//!
//! A source is compiled *in place* if the compiler can read the user's file as it is. Otherwise, as
//! for stdin or UTF-16, a copy is compiled.

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use crate::formats::digest::Sha256;
use crate::formats::text;
use crate::host::{files, paths};

const LARGEST_SOURCE: u64 = 256 * files::MIB;
const LONGEST_NAME: usize = 200;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Language {
    C,
    Cxx,
}

impl Language {
    pub fn name(self) -> &'static str {
        if self == Self::C { "c" } else { "c++" }
    }

    pub fn of_file(path: &Utf8Path) -> Option<Self> {
        match path.extension()? {
            "c" => Some(Self::C),
            // As for gcc, a capital `.C` is C++.
            other => ["c", "cc", "cpp", "cxx", "c++"]
                .contains(&&*other.to_ascii_lowercase())
                .then_some(Self::Cxx),
        }
    }
}

/// The options that all modules of a run share, as they were typed: Triton's keys hash them so.
#[derive(Default)]
pub struct Options {
    pub include_dirs: Vec<Utf8PathBuf>,
    pub library_dirs: Vec<Utf8PathBuf>,
    pub libraries: Vec<String>,
    pub cflags: Vec<String>,
    pub builder: Option<String>,
}

pub struct Source {
    /// An identifier, so it is safe in a path.
    pub name: String,
    pub language: Language,
    /// UTF-8, without a byte-order mark.
    pub text: Vec<u8>,
    /// Absolute. `None` for text from stdin.
    pub file: Option<Utf8PathBuf>,
    /// The digest of the user's file, if that is compiled in place.
    pub in_place: Option<Sha256>,
}

impl Source {
    pub fn read(path: &Utf8Path, name: Option<&str>, language: Option<Language>) -> Result<Self> {
        if path == "-" {
            let bytes = files::read_stdin(LARGEST_SOURCE)?;
            return Self::from_text(&bytes, name.unwrap_or(""), language.unwrap_or(Language::C));
        }
        let bytes = files::read_regular(path, LARGEST_SOURCE)?;
        let unknown =
            || format!("`{path}` is not named like C or C++ source\nrename it, or pass --language");
        let language = language.or(Language::of_file(path)).with_context(unknown)?;
        let mut source =
            Self::from_text(&bytes, name.or(path.file_stem()).unwrap_or(""), language)?;
        // Compilers take a byte-order mark but not UTF-16, and know only the usual endings.
        let has_usual_ending = matches!(
            (path.extension(), language),
            (Some("c"), Language::C) | (Some("cc" | "cpp" | "cxx"), Language::Cxx)
        );
        source.in_place =
            (has_usual_ending && bytes.ends_with(&source.text)).then(|| Sha256::of(&bytes));
        source.file = Some(paths::absolute(path)?);
        Ok(source)
    }

    pub fn from_text(bytes: &[u8], name: &str, language: Language) -> Result<Self> {
        ensure!(
            name.starts_with(|c: char| !c.is_ascii_digit())
                && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
                && name.len() <= LONGEST_NAME,
            "the module name `{name}` is no identifier of up to {LONGEST_NAME} ASCII letters, digits and `_`\n\
             pass --name NAME, as in the source's PyInit_NAME"
        );
        Ok(Self {
            name: name.into(),
            language,
            text: text::utf8_bytes(bytes)?,
            file: None,
            in_place: None,
        })
    }

    /// The key holds the text as it was read before the build, so the compiler must have read the same.
    pub fn check_unchanged(&self) -> Result<()> {
        if let (Some(file), Some(digest)) = (&self.file, self.in_place) {
            ensure!(
                files::sha256(file).ok() == Some(digest),
                "`{file}` changed during the compile"
            );
        }
        Ok(())
    }

    pub fn folder(&self) -> Option<&Utf8Path> {
        self.file.as_deref()?.parent()
    }

    /// The name of the source in messages.
    pub fn label(&self) -> &str {
        self.file.as_deref().map_or("<stdin>", Utf8Path::as_str)
    }

    /// The file to compile: the user's own, or a copy in `work`.
    pub fn place(&self, work: &Utf8Path) -> Result<Utf8PathBuf> {
        if let Some(file) = &self.file
            && self.in_place.is_some()
        {
            return Ok(file.clone());
        }
        let copy = work.join(format!(
            "{}.{}",
            self.name,
            if self.language == Language::C { "c" } else { "cpp" }
        ));
        fs_err::write(&copy, &self.text)?;
        Ok(copy)
    }
}

/// Whether `-l` has a file's name, such as `libcuda.so.1`.
pub fn is_library_file(library: &str) -> bool {
    let unversioned = library.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    unversioned.ends_with(".so")
        || [".a", ".dll", ".lib"].iter().any(|ending| library.ends_with(ending))
}

/// A plain library may be called anything. Its file is named as a module could be.
pub fn identifier(name: &str) -> String {
    let start = if name.starts_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
    format!("{start}{}", name.replace(|c: char| !c.is_ascii_alphanumeric(), "_"))
}

pub fn all_absolute(folders: &[Utf8PathBuf]) -> Result<Vec<Utf8PathBuf>> {
    folders.iter().map(|folder| paths::absolute(folder)).collect()
}
