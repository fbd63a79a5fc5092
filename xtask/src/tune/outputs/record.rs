//! The *record* of the tunings of one output: a line of JSON for each thing that they have learnt,
//! on the disk as soon as it is known. Whoever has it open is the one tuning that output.
//!
//! Each opening writes it anew with what still counts, so that it does not grow without end.
//!
//! Times belong to an object's digest and to a workload: the command, the GPU target, and the content of
//! the program and of each file in the command that no run changes. A barred object is barred for every
//! workload.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{BufRead, BufReader, Read, Write};

use anyhow::{Context, Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use crate::formats::digest::Sha256;
use crate::formats::text;
use crate::host::lock::Lock;
use crate::host::{files, paths, stage};
use crate::tune::fitting::evidence::{MOST_RUNS, Run};
use crate::ui;

const FORMAT_VERSION: u32 = 2;
const RECORD_FILE: &str = "record.jsonl";
const LONGEST_LINE: u64 = 64 * files::MIB;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Event {
    /// The first line.
    Version(u32),
    Run {
        workload: Sha256,
        run: Run,
    },
    /// The files that the workload's times belong to.
    Files {
        workload: Sha256,
        files: BTreeMap<Utf8PathBuf, Sha256>,
    },
    /// The workload was seen to use the pack.
    UsesPack(Sha256),
    /// The workload's times until then do not count.
    Distrust(Sha256),
    FailedCheck(FailedCheck),
    /// The check failed on the base too, so its failures that are not yet traced say nothing.
    BrokenCheck(Sha256),
    Fault(Fault),
    // Lines of version 1 that nothing is drawn from.
    ConfirmingRun {},
    Finished,
}

/// A pack with these objects of variants failed a check. It is known before it is traced.
#[derive(Clone, Serialize, Deserialize)]
pub struct FailedCheck {
    pub check: Sha256,
    pub objects: BTreeSet<Sha256>,
    pub log: Utf8PathBuf,
}

/// An object that is barred.
#[derive(Clone, Serialize, Deserialize)]
pub struct Fault {
    pub object: Sha256,
    pub kind: FaultKind,
    pub log: Utf8PathBuf,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FaultKind {
    /// The benchmark failed or hung with it.
    Crashed,
    FailedCheck,
}

#[derive(Default)]
pub struct Times {
    /// The latest, as far as they count.
    pub runs: Vec<Run>,
    pub files: BTreeMap<Utf8PathBuf, Sha256>,
    pub uses_pack: bool,
}

/// What the events come to.
#[derive(Default)]
pub struct Knowledge {
    pub workloads: BTreeMap<Sha256, Times>,
    pub faults: Vec<Fault>,
    /// The failed checks for which no object is barred yet.
    pub untraced: Vec<FailedCheck>,
}

impl Knowledge {
    fn learn(&mut self, event: Event) {
        match event {
            Event::Run { workload, run } => {
                let runs = &mut self.workloads.entry(workload).or_default().runs;
                runs.push(run);
                runs.drain(..runs.len().saturating_sub(MOST_RUNS));
            }
            Event::Files { workload, files } => {
                self.workloads.entry(workload).or_default().files.extend(files)
            }
            Event::UsesPack(workload) => {
                self.workloads.entry(workload).or_default().uses_pack = true
            }
            Event::Distrust(workload) => _ = self.workloads.remove(&workload),
            Event::FailedCheck(failed) => self.untraced.push(failed),
            Event::BrokenCheck(check) => self.untraced.retain(|failed| failed.check != check),
            Event::Fault(fault) => {
                if fault.kind == FaultKind::FailedCheck {
                    self.untraced.retain(|failed| !failed.objects.contains(&fault.object));
                }
                self.faults.push(fault);
            }
            Event::Version(_) | Event::ConfirmingRun {} | Event::Finished => {}
        }
    }

    /// The fewest events that come to the same.
    fn events(&self) -> impl Iterator<Item = Event> {
        let times = self.workloads.iter().flat_map(|(&workload, times)| {
            let runs = times.runs.iter().map(move |run| Event::Run { workload, run: run.clone() });
            runs.chain([Event::Files { workload, files: times.files.clone() }])
                .chain(times.uses_pack.then_some(Event::UsesPack(workload)))
        });
        [Event::Version(FORMAT_VERSION)]
            .into_iter()
            .chain(self.faults.iter().cloned().map(Event::Fault))
            .chain(self.untraced.iter().cloned().map(Event::FailedCheck))
            .chain(times)
    }

    pub fn runs(&self, workload: Sha256) -> &[Run] {
        self.workloads.get(&workload).map_or(&[], |times| &times.runs)
    }

    pub fn uses_pack(&self, workload: Sha256) -> bool {
        self.workloads.get(&workload).is_some_and(|times| times.uses_pack)
    }

    /// The logs that show why something is barred.
    pub fn cited_logs(&self) -> Vec<&Utf8Path> {
        let of_faults = self.faults.iter().map(|fault| &*fault.log);
        of_faults.chain(self.untraced.iter().map(|failed| &*failed.log)).collect()
    }
}

pub struct TuningRecord {
    pub known: Knowledge,
    pub path: Utf8PathBuf,
    file: fs_err::File,
    _lock: Lock,
}

/// Where the record and the logs of an output lie.
pub fn folder_for(output: &Utf8Path) -> Result<Utf8PathBuf> {
    Ok(format!("{}.logs", paths::resolve(output)?).into())
}

impl TuningRecord {
    /// `fresh` forgets all that a further run shows again. A failed check may never come again.
    pub fn open(output: &Utf8Path, fresh: bool) -> Result<Self> {
        let folder = folder_for(output)?;
        fs_err::create_dir_all(&folder)?;
        let lock = Lock::acquire(&folder.join(".xtask-lock"), &format!("`{output}`"))?;
        let path = folder.join(RECORD_FILE);
        let mut known = read(&path).with_context(|| format!("cannot use the record `{path}`"))?;
        if fresh {
            known.workloads.clear();
            known.faults.retain(|fault| fault.kind == FaultKind::FailedCheck);
        }
        let lines = known.events().map(|event| line(&event));
        stage::write_file_synced(&path, lines.collect::<Result<String>>()?.as_bytes())?;
        let file = fs_err::OpenOptions::new().append(true).open(&path)?;
        Ok(Self { known, path, file, _lock: lock })
    }

    pub fn add(&mut self, event: Event) -> Result<()> {
        self.file.write_all(line(&event)?.as_bytes())?;
        // A GPU that hangs can take the machine with it.
        self.file.sync_data()?;
        self.known.learn(event);
        Ok(())
    }
}

fn line(event: &Event) -> Result<String> {
    Ok(serde_json::to_string(event)? + "\n")
}

fn read(path: &Utf8Path) -> Result<Knowledge> {
    let mut known = Knowledge::default();
    if !files::is_present(path) {
        return Ok(known);
    }
    let mut file = BufReader::new(text::reader(files::open(path)?));
    let mut has_version = false;
    let mut damaged = 0;
    loop {
        let mut line = Vec::new();
        if file.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? == 0 {
            break;
        }
        if line.trim_ascii().is_empty() {
            continue;
        }
        let event = serde_json::from_slice(&line);
        has_version |= matches!(event, Ok(Event::Version(1..=FORMAT_VERSION)));
        ensure!(
            has_version,
            "it does not start with a version up to {FORMAT_VERSION}, which this xtask reads\nupdate xtask, or name another output"
        );
        match event {
            Ok(event) => known.learn(event),
            Err(_) => damaged += 1,
        }
    }
    if damaged > 0 {
        let lines = ui::count(damaged, "line");
        ui::note(format_args!("passed over {lines} of the record that a crash cut short"));
    }
    Ok(known)
}
