//! The file of a Markdown report, in which readers may have written too.
//!
//! Our part lies between two comments, of which the last has its digest. What stands around it is
//! kept in place. If our part itself was edited, the whole file is kept beside the new one.

use anyhow::{Result, bail};
use camino::Utf8Path;
use memchr::memmem;

use crate::formats::digest::Sha256;
use crate::formats::text;
use crate::host::{files, numbered, paths, stage};
use crate::ui;

const START: &str = "<!-- xtask tune-pack -->";
const END: &str = "<!-- end of xtask tune-pack; notes below stay: ";
const LARGEST_REPORT: u64 = 64 * files::MIB;

#[derive(Default)]
pub struct ReportFile {
    before: Vec<u8>,
    after: Vec<u8>,
    /// The whole file, if it has text in our part that we may not have written.
    edited: Option<Vec<u8>>,
}

impl ReportFile {
    /// Refuses a file that holds no report.
    pub fn read(path: &Utf8Path) -> Result<Self> {
        if !files::is_present(path) {
            return Ok(Self::default());
        }
        let saved = files::read_regular(path, LARGEST_REPORT)?;
        let whole = text::utf8_bytes(&saved)?;
        let Some(start) = memmem::find(&whole, START.as_bytes()) else {
            if whole.is_empty() {
                return Ok(Self::default());
            }
            bail!(
                "`{path}` exists and is no report of tune-pack, so it will not be replaced\nchoose another name"
            );
        };
        let (before, rest) = whole.split_at(start);
        let (ours, rest) = rest.split_at(memmem::rfind(rest, END.as_bytes()).unwrap_or(rest.len()));
        let (last_line, after) =
            rest.split_at(memchr::memchr(b'\n', rest).map_or(rest.len(), |at| at + 1));
        let ours = String::from_utf8_lossy(ours).replace("\r\n", "\n");
        let is_as_written = last_line.trim_ascii_end() == end_mark(&ours).as_bytes();
        Ok(Self {
            before: before.into(),
            after: after.into(),
            edited: (!is_as_written).then_some(saved),
        })
    }

    pub fn write(self, path: &Utf8Path, markdown: &str) -> Result<()> {
        let place = paths::resolve(path)?;
        if let Some(edited) = &self.edited {
            let copy = numbered::for_old_version(&place);
            stage::write_file(&copy, edited)?;
            ui::warn(format!(
                "`{path}` may have had edits above its last comment; that version is kept as `{copy}`"
            ));
        }
        let ours = format!("{START}\n{markdown}\n");
        let whole = [&self.before, ours.as_bytes(), end_mark(&ours).as_bytes(), b"\n", &self.after]
            .concat();
        stage::write_file(&place, &whole)
    }
}

fn end_mark(ours: &str) -> String {
    format!("{END}{} -->", Sha256::of(ours).prefix(16))
}
