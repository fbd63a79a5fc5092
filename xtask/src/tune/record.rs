//! The *record* of a tuning: a line of JSON for each thing that it has learnt, on the disk as soon
//! as it is known. It lies among the logs, and whoever has it open is the one tuning that output.

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::evidence::Run;
use crate::formats::digest::Sha256;
use crate::host::lock::Lock;
use crate::host::{files, numbered, paths};
use crate::ui;

const FORMAT_VERSION: u32 = 1;
const RECORD_FILE: &str = "record.jsonl";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Event {
    /// The first line.
    Version(u32),
    Run {
        workload: Sha256,
        run: Run,
    },
    /// It has no part in the choosing, and counts until the tuning has finished.
    ConfirmingRun {
        workload: Sha256,
        run: Run,
    },
    /// The workload was seen to use the pack.
    UsesPack(Sha256),
    /// A pack with these objects of variants failed a check. It is known before it is traced.
    FailedCheck {
        check: Sha256,
        objects: BTreeSet<Sha256>,
        log: Utf8PathBuf,
    },
    /// The check failed on the base too, so its failures until then say nothing.
    BrokenCheck(Sha256),
    Fault(Fault),
    Finished,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Fault {
    pub object: Sha256,
    pub kind: FaultKind,
    pub log: Utf8PathBuf,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FaultKind {
    /// The benchmark failed or hung with it, twice.
    Crashed,
    FailedCheck,
}

pub struct Record {
    pub events: Vec<Event>,
    /// This tuning's folder for logs.
    pub logs: Utf8PathBuf,
    file: fs_err::File,
    _lock: Lock,
}

pub fn folder_for(output: &Utf8Path) -> Result<Utf8PathBuf> {
    Ok(format!("{}.logs", paths::resolve(output)?).into())
}

impl Record {
    /// With `fresh`, an earlier record is moved in among the logs.
    pub fn open(output: &Utf8Path, fresh: bool) -> Result<Self> {
        let folder = folder_for(output)?;
        fs_err::create_dir_all(&folder)?;
        let lock = Lock::acquire(&folder.join(".xtask-lock"), &format!("`{output}`"))?;
        let path = folder.join(RECORD_FILE);
        let text = if path.exists() && !fresh {
            files::read_text(&path, 1024 * files::MIB)?
        } else {
            String::new()
        };
        let events = parse(&text).with_context(|| format!("cannot use the record `{path}`"))?;
        let logs = numbered::create(&folder, "")?;
        if path.exists() && fresh {
            fs_err::rename(&path, logs.join(format!("earlier-{RECORD_FILE}")))?;
        }
        let mut file = fs_err::OpenOptions::new().create(true).append(true).open(path)?;
        if !text.is_empty() && !text.ends_with('\n') {
            file.write_all(b"\n")?;
        }
        let mut record = Self { events, logs, file, _lock: lock };
        if record.events.is_empty() {
            record.add(Event::Version(FORMAT_VERSION))?;
        }
        Ok(record)
    }

    pub fn add(&mut self, event: Event) -> Result<()> {
        self.file.write_all((serde_json::to_string(&event)? + "\n").as_bytes())?;
        // A GPU that hangs can take the machine with it.
        self.file.sync_data()?;
        self.events.push(event);
        Ok(())
    }

    pub fn runs(&self, wanted: Sha256) -> impl Iterator<Item = &Run> {
        self.events.iter().filter_map(move |event| match event {
            Event::Run { workload, run } if *workload == wanted => Some(run),
            _ => None,
        })
    }

    pub fn confirming_runs(&self, wanted: Sha256) -> impl Iterator<Item = &Run> {
        let unfinished =
            self.events.rsplit(|event| matches!(event, Event::Finished)).next().unwrap_or_default();
        unfinished.iter().filter_map(move |event| match event {
            Event::ConfirmingRun { workload, run } if *workload == wanted => Some(run),
            _ => None,
        })
    }

    pub fn uses_pack(&self, wanted: Sha256) -> bool {
        self.events
            .iter()
            .any(|event| matches!(event, Event::UsesPack(workload) if *workload == wanted))
    }

    /// The log of a check that failed with no other objects of variants than are among `chosen`.
    pub fn failed_check(&self, wanted: Sha256, chosen: &BTreeSet<Sha256>) -> Option<&Utf8PathBuf> {
        let was_broken =
            |event: &Event| matches!(event, Event::BrokenCheck(check) if *check == wanted);
        self.events.rsplit(was_broken).next()?.iter().find_map(|event| match event {
            Event::FailedCheck { check, objects, log }
                if *check == wanted && objects.is_subset(chosen) =>
            {
                Some(log)
            }
            _ => None,
        })
    }

    pub fn faults(&self) -> Vec<Fault> {
        let faults = self
            .events
            .iter()
            .filter_map(|event| if let Event::Fault(fault) = event { Some(fault) } else { None });
        faults.cloned().collect()
    }
}

fn parse(text: &str) -> Result<Vec<Event>> {
    let lines: Vec<&str> = text.lines().filter(|line| !line.trim().is_empty()).collect();
    let events: Vec<Event> =
        lines.iter().filter_map(|line| serde_json::from_str(line).ok()).collect();
    ensure!(
        lines.is_empty() || matches!(events.first(), Some(Event::Version(FORMAT_VERSION))),
        "it does not have version {FORMAT_VERSION}, which this xtask reads\nupdate xtask, or pass --fresh to start again"
    );
    if events.len() < lines.len() {
        ui::note(format_args!(
            "passed over {} of the record that a crash cut short",
            ui::count(lines.len() - events.len(), "line")
        ));
    }
    Ok(events)
}
