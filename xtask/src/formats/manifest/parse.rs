//! Reading a manifest, and noting each line that the runtime would refuse, skip or misread.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use serde_json::{Map, Value};

use super::{
    Entry, Header, HeaderLine, KernelId, LONGEST_NAME, Lost, Manifest, Module, check_length,
};
use crate::formats::code_object::GpuArch;
use crate::formats::digest::{FatbinId, Identity, Sha256};
use crate::formats::switches::Switches;
use crate::formats::text::excerpt;

const MOST_LINES: usize = 1_000_000;
const MOST_FINDINGS: usize = 1000;

#[derive(Debug)]
pub struct Finding {
    pub line: Option<usize>,
    pub message: String,
    /// True if we can tell what the line means although the runtime cannot, as with a digest in
    /// upper case. Writing the manifest again mends such a line.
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
            parser.report_fault(format!(
                "stopped: a manifest has at most {MOST_LINES} lines and {MOST_FINDINGS} faults"
            ));
            break;
        }
        if let Err(error) = parser.read_line(line) {
            parser.report_fault(format!("{error:#}"));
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
    library: Field<Sha256>,
    contents: BTreeMap<String, Sha256>,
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
    fn report_fault(&mut self, message: String) {
        self.findings.push(Finding { line: Some(self.line), message, mendable: false });
    }

    fn report_mendable(&mut self, message: String) {
        self.findings.push(Finding { line: Some(self.line), message, mendable: true });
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
                if value == "1" && !line.starts_with("fp8native ") {
                    kept = "fp8native 1".into();
                }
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
            self.report_mendable(format!(
                "the runtime compares this as text, so it must read exactly `{kept}`"
            ));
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
            ("library", ("sha256", digest)) => set(&mut self.library, digest.parse()?, self.line)?,
            ("content", (key, digest)) => {
                self.contents.extend(digest.parse().map(|digest| (key.into(), digest)))
            }
            ("lost", (id, rest)) if id.len() == 16 => {
                if let (Ok(module), (symbol, mark @ ("" | "accepted"))) =
                    (id.parse(), first_word(rest))
                    && (1..=LONGEST_NAME).contains(&symbol.len())
                {
                    let kernel = KernelId { module, symbol: symbol.into() };
                    self.lines.push(HeaderLine::Lost(Lost { kernel, accepted: !mark.is_empty() }));
                    return Ok(());
                }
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
                self.report_mendable(
                    "the runtime refuses a digest that is not in lower case".into(),
                );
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
        // The runtime takes no `switches` for the empty set, and no `fp8native` for 0.
        if self.arch.is_none() {
            let message = "the header has no valid `arch` line".into();
            self.findings.push(Finding { line: None, message, mendable: false });
        }
        let entries: BTreeMap<_, _> =
            self.entries.into_iter().map(|(id, (entry, _))| (id, entry)).collect();
        self.notes.retain(|id, _| entries.get(id).is_some_and(|entry| entry.module.is_some()));
        let lines = self.lines.into_iter().enumerate().filter(|(place, line)| match line {
            HeaderLine::Note(id) => self.notes.get(id).is_some_and(|(_, last)| last == place),
            HeaderLine::Text(_) | HeaderLine::Lost(_) => true,
        });
        let lines = lines.map(|(_, line)| line).collect();
        let manifest = self.arch.map(|(arch, _)| Manifest {
            header: Header {
                lines,
                dll: self.dll.map(|field| field.0),
                zluda: self.zluda.map(|field| field.0),
                library: self.library.map(|field| field.0),
                contents: self.contents,
                attributes: self.attributes.unwrap_or_default().0,
                arch,
                switches: self.switches.unwrap_or_default().0,
                fp8native: self.fp8native.unwrap_or_default().0,
            },
            entries,
            notes: self.notes.into_iter().map(|(id, (switches, _))| (id, switches)).collect(),
        });
        Parsed { manifest, findings: self.findings }
    }
}
