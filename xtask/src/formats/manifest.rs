//! A pack's `microcuda-pack.txt`.

use std::collections::BTreeMap;
use std::fmt::{self, Write};
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde_json::{Map, Value};

use super::code_object::GpuArch;
use super::digest::{FatbinId, Identity, Sha256};
use super::gather::Gather;
use super::switches::Switches;
use super::text::excerpt;

/// The runtime reads 1023 bytes at a time and takes the rest of a line for a new one.
const LONGEST_LINE: usize = 1022;
const MOST_LINES: usize = 1_000_000;
const MOST_FINDINGS: usize = 1000;

#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    pub header: Header,
    pub entries: BTreeMap<FatbinId, Entry>,
    /// The switches of the modules that were not compiled with the header's.
    pub notes: BTreeMap<FatbinId, Switches>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Header {
    /// Every line that is no entry, in order, so that a merge keeps titles and comments.
    pub lines: Vec<HeaderLine>,
    pub dll: Option<String>,
    pub zluda: Option<String>,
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

    /// The text of the file, unless the runtime would misread a line of it.
    pub fn render(&self) -> Result<String> {
        let mut text = String::new();
        for line in &self.header.lines {
            match line {
                HeaderLine::Text(line) => writeln!(text, "{line}")?,
                HeaderLine::Note(id) => writeln!(text, "# variant {id} {}", self.switches_of(*id))?,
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

#[derive(Debug)]
pub struct Finding {
    pub line: Option<usize>,
    pub message: String,
    /// The meaning is plain, though not to the runtime. Writing the manifest again mends it.
    pub mendable: bool,
}

pub struct Parsed {
    /// What could be read; `None` without an `arch` line.
    pub manifest: Option<Manifest>,
    pub findings: Vec<Finding>,
}

pub fn parse(text: &str) -> Parsed {
    let mut parser = Parser::default();
    for (index, line) in text.lines().enumerate() {
        parser.line = index + 1;
        if index >= MOST_LINES || parser.findings.len() >= MOST_FINDINGS {
            parser.report(
                format!(
                    "stopped: a manifest has at most {MOST_LINES} lines and {MOST_FINDINGS} faults"
                ),
                false,
            );
            break;
        }
        if let Err(error) = parser.read_line(line) {
            parser.report(format!("{error:#}"), false);
        }
    }
    parser.finish()
}

#[derive(Default)]
struct Parser {
    line: usize,
    findings: Vec<Finding>,
    lines: Vec<HeaderLine>,
    dll: Field<String>,
    zluda: Field<String>,
    attributes: Field<Map<String, Value>>,
    arch: Field<GpuArch>,
    switches: Field<Switches>,
    fp8native: Field<bool>,
    entries: BTreeMap<FatbinId, (Entry, usize)>,
    /// Each with its place in `lines`.
    notes: BTreeMap<FatbinId, (Switches, usize)>,
}

/// A header value and the line it came from.
type Field<T> = Option<(T, usize)>;

fn set<T: PartialEq>(field: &mut Field<T>, value: T, line: usize) -> Result<()> {
    match field {
        Some((old, first)) => {
            ensure!(*old == value, "it conflicts with line {first}; keep one of the two")
        }
        None => *field = Some((value, line)),
    }
    Ok(())
}

fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once([' ', '\t']).unwrap_or((text, ""));
    (word, rest.trim())
}

impl Parser {
    fn report(&mut self, message: impl Into<String>, mendable: bool) {
        self.findings.push(Finding { line: Some(self.line), message: message.into(), mendable });
    }

    fn read_line(&mut self, line: &str) -> Result<()> {
        check_length(line)?;
        ensure!(
            !line.contains(['\0', '\r']),
            "the line holds a NUL or a lone CR; save the file as UTF-8 with LF or CRLF line ends"
        );
        let (word, value) = first_word(line);
        let mut kept = line.to_string();
        match word {
            _ if line.trim().is_empty() => {}
            _ if line.trim_start().starts_with('#') => return self.read_comment(line),
            "module" | "empty" => return self.read_entry(word, value),
            "arch" => {
                set(&mut self.arch, value.parse()?, self.line)?;
                kept = format!("arch {value}");
            }
            "switches" => {
                let switches: Switches = value.parse()?;
                if !value.is_empty() || line.len() > "switches ".len() {
                    kept = format!("switches {switches}");
                }
                set(&mut self.switches, switches, self.line)?;
            }
            "fp8native" => {
                ensure!(matches!(value, "0" | "1"), "fp8native is 0 or 1, not `{value}`");
                set(&mut self.fp8native, value == "1", self.line)?;
            }
            "" => bail!(
                "the runtime skips an indented line; remove the blanks before `{}`",
                excerpt(value)
            ),
            _ if line.starts_with("switches") => {
                bail!("the runtime takes `{}` for the switch set; remove the line", excerpt(line))
            }
            _ => bail!(
                "the runtime skips the unknown line `{}`; mend it, or start it with `#`",
                excerpt(line)
            ),
        }
        if kept != line {
            self.report(
                format!("the runtime compares this as text, so it must read exactly `{kept}`"),
                true,
            );
        }
        self.lines.push(HeaderLine::Text(kept));
        Ok(())
    }

    fn read_comment(&mut self, line: &str) -> Result<()> {
        let (word, value) = first_word(line.strip_prefix("# ").unwrap_or(""));
        match (word, first_word(value)) {
            ("dll", ("sha256", digest)) => {
                set(&mut self.dll, digest.to_ascii_lowercase(), self.line)?
            }
            // A title may start with the same words, but goes on in prose.
            ("zluda", (_, rest)) if rest.is_empty() || value.contains('+') => {
                set(&mut self.zluda, value.into(), self.line)?
            }
            ("attributes", _) if value.starts_with('{') => {
                let attributes =
                    serde_json::from_str(value).context("the attributes are not JSON")?;
                set(&mut self.attributes, attributes, self.line)?;
            }
            ("variant", (id, switches)) if id.len() >= 16 || switches.contains('=') => {
                if let Ok(id) = id.parse() {
                    // The old script left stale notes in place and added the true one after them.
                    self.notes.insert(id, (switches.parse()?, self.lines.len()));
                    self.lines.push(HeaderLine::Note(id));
                    return Ok(());
                }
            }
            _ => {}
        }
        self.lines.push(HeaderLine::Text(line.into()));
        Ok(())
    }

    fn read_entry(&mut self, kind: &str, fields: &str) -> Result<()> {
        let fields: Vec<&str> = fields.split_ascii_whitespace().collect();
        let needed = if kind == "module" { 6 } else { 2 };
        ensure!(
            fields.len() >= needed,
            "the runtime skips this entry: `{kind}` takes {needed} fields, and it has {}",
            fields.len()
        );
        let identity = |at: usize| -> Result<Identity> {
            let size = fields[at + 1];
            let bytes =
                size.parse().ok().with_context(|| format!("`{size}` is not a size in bytes"))?;
            Ok(Identity { fnv: fields[at].parse()?, bytes })
        };
        let mut entry = Entry {
            fatbin: identity(0)?,
            module: None,
            surplus: fields[needed..].iter().map(|field| field.to_string()).collect(),
        };
        if kind == "module" {
            entry.module = Some(Module {
                ptx: identity(2)?,
                sha256: fields[4].parse()?,
                file: fields[5].parse()?,
            });
            if fields[4].bytes().any(|byte| byte.is_ascii_uppercase()) {
                self.report("the runtime refuses a digest that is not in lower case", true);
            }
        }
        let id = entry.fatbin.fnv;
        let (first, line) = self.entries.entry(id).or_insert_with(|| (entry.clone(), self.line));
        ensure!(
            (first.fatbin, &first.module) == (entry.fatbin, &entry.module),
            "{id} has a conflicting duplicate on line {line}, which the runtime would use; keep one of the two"
        );
        Ok(())
    }

    fn finish(mut self) -> Parsed {
        let present = [
            ("arch", self.arch.is_some()),
            ("switches", self.switches.is_some()),
            ("fp8native", self.fp8native.is_some()),
        ];
        for (name, _) in present.iter().filter(|(_, present)| !present) {
            let message = format!("the header has no valid `{name}` line");
            self.findings.push(Finding { line: None, message, mendable: false });
        }
        let entries: BTreeMap<_, _> =
            self.entries.into_iter().map(|(id, (entry, _))| (id, entry)).gather();
        self.notes.retain(|id, _| entries.get(id).is_some_and(|entry| entry.module.is_some()));
        let lines = self.lines.into_iter().enumerate().filter(|(place, line)| match line {
            HeaderLine::Note(id) => self.notes.get(id).is_some_and(|(_, last)| last == place),
            HeaderLine::Text(_) => true,
        });
        let lines = lines.map(|(_, line)| line).collect();
        let manifest = self.arch.map(|(arch, _)| Manifest {
            header: Header {
                lines,
                dll: self.dll.map(|field| field.0),
                zluda: self.zluda.map(|field| field.0),
                attributes: self.attributes.unwrap_or_default().0,
                arch,
                switches: self.switches.unwrap_or_default().0,
                fp8native: self.fp8native.unwrap_or_default().0,
            },
            entries,
            notes: self.notes.into_iter().map(|(id, (switches, _))| (id, switches)).gather(),
        });
        Parsed { manifest, findings: self.findings }
    }
}
