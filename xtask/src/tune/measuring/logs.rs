//! The logs of the user's commands: a numbered folder for each tuning, beside the record.
//!
//! Those of the last three tunings stay, with those that show why an object is barred.

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use crate::host::files;

/// The tunings whose logs are kept, this one included.
const KEPT: u64 = 3;

pub struct Logs {
    /// It is made with the first log.
    folder: Utf8PathBuf,
    written: usize,
}

impl Logs {
    /// Deletes the logs of old tunings in `parent`, but for those that are `cited`.
    pub fn begin(parent: &Utf8Path, cited: &[&Utf8Path]) -> Result<Self> {
        let folders = files::list(parent)?.into_iter().filter(|entry| entry.kind.is_dir());
        let numbered = folders.filter_map(|entry| Some((entry.name.parse().ok()?, entry.path)));
        let numbered: Vec<(u32, Utf8PathBuf)> = numbered.collect();
        let next = numbered.iter().map(|(number, _)| u64::from(*number)).max().unwrap_or(0) + 1;
        for (_, old) in numbered.iter().filter(|(number, _)| u64::from(*number) + KEPT <= next) {
            for log in files::list(old)?.iter().filter(|entry| is_log(&entry.name)) {
                let name = log.path.strip_prefix(parent)?;
                if !cited.iter().any(|path| path.ends_with(name)) {
                    // One that a viewer has open goes next time.
                    let _ = std::fs::remove_file(&log.path);
                }
            }
            let _ = std::fs::remove_dir(old);
        }
        Ok(Self { folder: parent.join(next.to_string()), written: 0 })
    }

    /// The path for the next log. `role` is `run` or `check`.
    pub fn next(&mut self, role: &str) -> Result<Utf8PathBuf> {
        fs_err::create_dir_all(&self.folder)?;
        self.written += 1;
        Ok(self.folder.join(format!("{}-{role}.log", self.written)))
    }

    /// `None` until a command has been started.
    pub fn folder(&self) -> Option<&Utf8Path> {
        (self.written > 0).then_some(&self.folder)
    }
}

fn is_log(name: &str) -> bool {
    let number = name.strip_suffix("-run.log").or(name.strip_suffix("-check.log"));
    number.is_some_and(|number| number.parse::<u64>().is_ok())
}
