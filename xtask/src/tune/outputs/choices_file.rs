//! The choices file of a tuning: what it holds already, and the file that replaces it.
//!
//! `FILE.tuned` records the entries that we wrote, each with its object's digest. Any other entry is
//! a *pin* of the user's, which always stands. To delete an entry of ours is to pin the base. One that
//! is left alone stands until its module is compared again, or its object changes.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::record::{Fault, FaultKind};
use crate::formats;
use crate::formats::digest::Sha256;
use crate::host::stage::StagedFile;
use crate::host::{files, numbered, paths};
use crate::pack::choices::{self, Choices, LARGEST_FILE};
use crate::tune::deciding::decision::{self, Bar, Decision, Reason};
use crate::tune::field::Field;
use crate::tune::fitting::evidence::Run;
use crate::ui;

const FORMAT_VERSION: u32 = 1;

type Pair = (String, String);

/// The default stands for no file.
#[derive(Default)]
pub struct ChoicesFile {
    /// As it was read, if there was one.
    saved: Option<Vec<u8>>,
    /// Every entry, as it is written.
    pairs: Vec<Pair>,
    pin_pairs: Vec<Pair>,
    pub pins: Choices,
    tuned: Choices,
}

#[derive(Serialize, Deserialize)]
struct Written {
    version: u32,
    entries: BTreeMap<String, WrittenEntry>,
}

#[derive(Serialize, Deserialize)]
struct WrittenEntry {
    pack: String,
    sha256: Sha256,
}

pub fn record_for(path: &Utf8Path) -> Result<Utf8PathBuf> {
    Ok(format!("{}.tuned", paths::resolve(path)?).into())
}

fn read_written(path: &Utf8Path) -> Result<BTreeMap<String, WrittenEntry>> {
    if !files::is_present(path) {
        return Ok(BTreeMap::new());
    }
    match serde_json::from_str(&files::read_text(path, LARGEST_FILE)?) {
        Ok(Written { version: FORMAT_VERSION, entries }) => Ok(entries),
        _ => bail!(
            "`{path}` is no record of tuned choices with version {FORMAT_VERSION}\nupdate xtask, or move it away, which makes every choice a pin"
        ),
    }
}

impl ChoicesFile {
    /// Adds the packs that the file names to the field.
    pub fn read(path: &Utf8Path, field: &mut Field) -> Result<Self> {
        let written = read_written(&record_for(path)?)?;
        if !files::is_present(path) {
            return Ok(Self::default());
        }
        let file = Self::parse(path, &written, field).map_err(|error| {
            anyhow!("`{path}` exists and is not a choices file for this base, so it will not be replaced: {error:#}\nmend it, or choose another name")
        })?;
        if !file.pin_pairs.is_empty() {
            let keys = ui::some_of(file.pin_pairs.iter().map(|(key, _)| key));
            ui::note(format_args!("your own choices in `{path}` stand, and are not tuned: {keys}"));
        }
        Ok(file)
    }

    fn parse(
        path: &Utf8Path,
        written: &BTreeMap<String, WrittenEntry>,
        field: &mut Field,
    ) -> Result<Self> {
        let saved = files::read_regular(path, LARGEST_FILE)?;
        let pairs = formats::choices::parse(&formats::text::decode(&saved)?)?;
        let is_ours =
            |(key, pack): &Pair| written.get(key).is_some_and(|entry| entry.pack == *pack);
        let mut pin_pairs: Vec<Pair> =
            pairs.iter().filter(|pair| !is_ours(pair)).cloned().collect();
        let mut pins = choices::resolve(path, pin_pairs.clone(), &field.base)?;
        let mut tuned = Choices::new();
        for (key, WrittenEntry { pack, sha256 }) in written {
            // It may be for an earlier DLL, or a variant that has gone.
            let Some(id) = field.module_named(key).filter(|id| !pins.contains_key(id)) else {
                continue;
            };
            let entry = Choices::from([(id.clone(), pack.into())]);
            if !pairs.iter().any(|(listed, _)| listed == key) {
                pin_pairs.push((key.clone(), field.base.folder.to_string()));
                pins.insert(id, field.base.folder.clone());
            } else if field.admit(&entry).is_ok() && field.object(&entry, &id) == Some(*sha256) {
                tuned.extend(entry);
            }
        }
        field.admit(&pins)?;
        Ok(Self { saved: Some(saved), pairs, pin_pairs, pins, tuned })
    }

    /// The modules that come from a variant: by a pin, by the evidence, or as they did before.
    pub fn decide(
        &self,
        field: &Field,
        runs: &[Vec<Run>],
        faults: &[Fault],
        bar: Bar,
    ) -> Result<(Decision, Choices)> {
        let mut decision = decision::decide(&field.contests, &decision::fit_all(runs), faults, bar);
        let is_settled = |module: &decision::ModuleDecision| {
            module.is_compared() || (module.base_ms.is_some() && self.pins.contains_key(&module.id))
        };
        ensure!(
            decision.modules.iter().any(is_settled),
            "nothing could be compared: no module was timed both with the base's object and with another\nnothing was changed; {}",
            faults.last().map_or(
                "see that the variants run, and differ in modules that the benchmark launches"
                    .into(),
                |fault| format!(
                    "the variants' objects are barred since they failed: {}",
                    way_out(fault)
                )
            )
        );
        let fault_of = |choices: &Choices, id: &_| {
            faults.iter().find(|fault| field.object(choices, id) == Some(fault.object))
        };
        for (id, folder) in &field.switched(&self.pins) {
            if let Some(fault) = fault_of(&self.pins, id) {
                bail!(
                    "module {id} is pinned to `{folder}`, and fails\nnothing was changed; remove it from the choices file, or {}",
                    way_out(fault)
                );
            }
        }
        let mut choices = self.tuned.clone();
        // If the base is an earlier result, the entry is how it got that object.
        for id in field.switched(&self.tuned).keys() {
            let is_compared =
                decision.modules.iter().any(|module| module.id == *id && module.is_compared());
            if is_compared || fault_of(&self.tuned, id).is_some() {
                choices.remove(id);
            }
        }
        for module in &mut decision.modules {
            let kept = if module.is_compared() { None } else { choices.get(&module.id) };
            if let Some(folder) = self.pins.get(&module.id).or(kept) {
                let time = module.times.iter().find(|time| time.pack == *folder);
                module.gain = time.and_then(|time| time.gain);
                (module.choice, module.reason) = (Some(folder.clone()), Reason::Pinned);
            }
            choices.extend(module.choice.clone().map(|folder| (module.id.clone(), folder)));
        }
        choices.extend(self.pins.clone());
        Ok((decision, choices))
    }

    /// Stages the new file and its record, and a copy of the old file if an entry of that is lost.
    pub fn stage(
        &self,
        path: &Utf8Path,
        field: &Field,
        choices: &Choices,
    ) -> Result<Vec<StagedFile>> {
        ensure!(
            files::read_regular(path, LARGEST_FILE).ok() == self.saved,
            "`{path}` was edited during the tuning, so nothing was written\nfinished runs are kept; run the same command again"
        );
        let mut pairs = self.pin_pairs.clone();
        let mut written = Written { version: FORMAT_VERSION, entries: BTreeMap::new() };
        for (id, folder) in choices.iter().filter(|(id, _)| !self.pins.contains_key(id)) {
            let Some(sha256) = field.object(choices, id) else { continue };
            written
                .entries
                .insert(id.to_string(), WrittenEntry { pack: folder.to_string(), sha256 });
            pairs.push((id.to_string(), folder.to_string()));
        }

        let place = paths::resolve(path)?;
        let mut staged = Vec::new();
        let lost: Vec<_> = self.pairs.iter().filter(|pair| !pairs.contains(pair)).collect();
        if let Some(saved) = &self.saved
            && !lost.is_empty()
        {
            let copy = numbered::for_old_version(&place);
            let keys = ui::some_of(lost.iter().map(|(key, _)| key));
            ui::warn(format!(
                "`{path}` chose otherwise for {keys}; that version is kept as `{copy}`"
            ));
            staged.push(StagedFile::new(&copy, saved, None)?);
        }
        // In this order, a kill between the two turns our newest choices into pins, and loses none.
        staged.push(StagedFile::new(&place, formats::choices::render(&pairs).as_bytes(), None)?);
        let record = serde_json::to_string_pretty(&written)? + "\n";
        staged.push(StagedFile::new(&record_for(path)?, record.as_bytes(), None)?);
        Ok(staged)
    }
}

fn way_out(Fault { kind, log, .. }: &Fault) -> String {
    match kind {
        FaultKind::Crashed => format!("see `{log}`, and pass --fresh once that is mended"),
        FaultKind::FailedCheck => format!(
            "see `{log}`; if the check itself was at fault, delete the record.jsonl above that log"
        ),
    }
}
