//! The *ledger*: for each unit, the inputs as they were when it was built. It finds what cargo is blind
//! to: new content under an old mtime, a file that nothing claims, and other C tools.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::readers::{Earlier, Readers};
use super::units::Unit;
use crate::capture::inputs::{Digests, Written, differing};
use crate::capture::settings::Settings;
use crate::formats::depfile;
use crate::host::{files, stage, stamp};

const FORMAT_VERSION: u32 = 3;

#[derive(Default, Serialize, Deserialize)]
pub struct Ledger {
    #[serde(skip)]
    path: Utf8PathBuf,
    version: u32,
    /// The source that the target folder is used for, and since when. Cargo cannot tell two apart.
    source: Utf8PathBuf,
    source_since: i64,
    /// Mostly there is one. A failed build leaves the units that it did not reach with an older one.
    moments: BTreeMap<i64, Moment>,
    /// By their results.
    units: BTreeMap<Utf8PathBuf, UnitRecord>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Moment {
    pub files: Digests,
    pub tools: Digests,
}

#[derive(Serialize, Deserialize)]
struct UnitRecord {
    built: i64,
    moment: i64,
    claims: BTreeSet<Utf8PathBuf>,
}

impl Ledger {
    /// Notes at once if the source is another than last time, since this run may be killed.
    pub fn open(settings: &Settings) -> Result<Self> {
        let source = &settings.source;
        let path = settings.record_file("inputs");
        let saved = files::read_json::<Self>(&path, 512 * files::MIB)
            .filter(|saved| saved.version == FORMAT_VERSION);
        // What was built under a ledger that we cannot read is in doubt.
        let source_since = if path.exists() { stamp::now() } else { 0 };
        let new = Self {
            version: FORMAT_VERSION,
            source: source.clone(),
            source_since,
            ..Self::default()
        };
        let mut ledger = Self { path, ..saved.unwrap_or(new) };
        // Cargo's own list shows which source it last built here, whoever ran it.
        let listed =
            files::read_text(&settings.cargos_library().with_extension("d"), 64 * files::MIB);
        let listed = depfile::prerequisites(&listed.unwrap_or_default());
        let is_ours = |file: &String| Utf8Path::new(file).starts_with(source);
        if ledger.source != *source || !listed.is_empty() && !listed.iter().any(is_ours) {
            ledger.source = source.clone();
            ledger.source_since = stamp::now();
        }
        ledger.units.retain(|result, _| result.exists());
        ledger.write().map(|()| ledger)
    }

    /// For units that are known to be built from `now`.
    pub fn enter(&mut self, units: &[Unit], now: &Moment) -> Result<()> {
        let moment = self.moments.keys().last().map_or(0, |last| last + 1);
        self.moments.insert(moment, now.clone());
        for unit in units {
            self.units.insert(
                unit.result.clone(),
                UnitRecord { built: unit.built, moment, claims: unit.claims.clone() },
            );
        }
        let used = BTreeSet::from_iter(self.units.values().map(|record| record.moment));
        self.moments.retain(|moment, _| used.contains(moment));
        self.write()
    }

    /// For when cargo has cleaned these units away.
    pub fn forget<'a>(&mut self, units: impl Iterator<Item = &'a Unit>) -> Result<()> {
        for unit in units {
            self.units.remove(&unit.result);
        }
        self.write()
    }

    fn write(&self) -> Result<()> {
        stage::write_file(&self.path, &serde_json::to_vec(self)?)
    }

    pub fn earlier(&self) -> Earlier<'_> {
        Earlier {
            claims: self.units.values().flat_map(|record| &record.claims).collect(),
            files: self.moments.values().flat_map(|moment| moment.files.keys()).collect(),
        }
    }

    /// When a unit was last seen built, or else when it was built.
    pub fn last_seen(&self, unit: &Unit) -> i64 {
        self.units.get(&unit.result).map_or(unit.built, |record| record.built)
    }

    /// Each unit that is out of date, with the inputs that make it so.
    pub fn stale<'a>(
        &self,
        units: &'a [Unit],
        readers: &Readers<'_>,
        now: &Moment,
    ) -> Vec<(&'a Unit, Vec<Utf8PathBuf>)> {
        let since = |then: &Moment| Changes {
            files: differing(&then.files, &now.files),
            tools: differing(&then.tools, &now.tools),
        };
        let changes = BTreeMap::from_iter(self.moments.iter().map(|(id, then)| (*id, since(then))));
        let all_files = changes.values().flat_map(|changes| &changes.files).chain(now.files.keys());
        let open = BTreeSet::from_iter(all_files.filter(|file| readers.is_open_to_all(file)));
        let mut stale = Vec::new();
        for unit in units {
            let record = self.units.get(&unit.result);
            let changes = record.and_then(|record| changes.get(&record.moment));
            let suspect = Suspect { unit, record, changes, readers, open: &open, now };
            let reasons = [
                suspect.other_source(self),
                suspect.other_crate(),
                suspect.missed_files(),
                suspect.missed_tools(),
                suspect.files_newer_than_unseen_build(),
                suspect.tools_newer_than_unseen_build(),
            ];
            let inputs = reasons.concat();
            if !inputs.is_empty() {
                stale.push((unit, inputs));
            }
        }
        stale
    }
}

/// A unit, with all that may speak against it. Each *reason* gives the inputs that make it stale.
struct Suspect<'a> {
    unit: &'a Unit,
    /// From the last time that we saw it built, with what has changed since.
    record: Option<&'a UnitRecord>,
    changes: Option<&'a Changes>,
    readers: &'a Readers<'a>,
    /// The files that nothing claims, and anything may read.
    open: &'a BTreeSet<&'a Utf8PathBuf>,
    now: &'a Moment,
}

impl Suspect<'_> {
    /// It may have been built from another source that used this target folder.
    fn other_source(&self, ledger: &Ledger) -> Vec<Utf8PathBuf> {
        let is_from_before = self.unit.is_on_disk && self.unit.built < ledger.source_since;
        Vec::from_iter((self.was_built_unseen() && is_from_before).then(|| ledger.source.clone()))
    }

    /// A shared library of the same name has been built over it, so its depfile is that one's.
    fn other_crate(&self) -> Vec<Utf8PathBuf> {
        let top_file = self.unit.top_file.clone().filter(|_| self.unit.is_fresh);
        Vec::from_iter(top_file.filter(|file| !self.readers.covers(&self.unit.claims, file)))
    }

    /// A file has other content than when we saw it built.
    fn missed_files(&self) -> Vec<Utf8PathBuf> {
        let (Some(record), Some(changes)) = (self.record, self.changes) else { return Vec::new() };
        let is_missed =
            |file: &&Utf8PathBuf| self.could_read(file) && record.has_missed(self.unit, file);
        changes.files.iter().filter(is_missed).cloned().collect()
    }

    /// A C tool has. A script that runs again does not help, since it keeps its objects.
    fn missed_tools(&self) -> Vec<Utf8PathBuf> {
        let keeps_old_results = self.is_as_recorded() || self.unit.is_script;
        match self.changes {
            Some(changes) if self.unit.uses_tools && keeps_old_results => {
                changes.tools.iter().cloned().collect()
            }
            _ => Vec::new(),
        }
    }

    /// If another run of cargo has built it, only the clock can vouch for it.
    fn files_newer_than_unseen_build(&self) -> Vec<Utf8PathBuf> {
        self.newer_than_unseen_build(self.now.files.keys().filter(|file| self.could_read(file)))
    }

    fn tools_newer_than_unseen_build(&self) -> Vec<Utf8PathBuf> {
        self.newer_than_unseen_build(self.now.tools.keys().filter(|_| self.unit.uses_tools))
    }

    fn newer_than_unseen_build<'i>(
        &self,
        inputs: impl Iterator<Item = &'i Utf8PathBuf>,
    ) -> Vec<Utf8PathBuf> {
        if !self.was_built_unseen() {
            return Vec::new();
        }
        let is_newer = |input: &&Utf8PathBuf| {
            Written::of(input).iter().any(|written| written.changed > self.unit.built)
        };
        inputs.filter(is_newer).cloned().collect()
    }

    fn is_as_recorded(&self) -> bool {
        self.record.is_some_and(|record| record.built == self.unit.built)
    }

    fn was_built_unseen(&self) -> bool {
        self.unit.is_fresh && !self.is_as_recorded()
    }

    fn could_read(&self, file: &Utf8PathBuf) -> bool {
        let Self { unit, readers, open, .. } = self;
        readers.covers(&unit.claims, file)
            || unit.is_on_disk && (open.contains(file) || readers.is_beside_script(unit, file))
    }
}

/// What differs between two moments.
struct Changes {
    files: BTreeSet<Utf8PathBuf>,
    tools: BTreeSet<Utf8PathBuf>,
}

impl UnitRecord {
    /// Whether the unit may lack the change of a file that differs from this record's.
    ///
    /// Having been built since is not always enough:
    /// - `solver.c` is unpacked with an old mtime. The script runs again, but its make keeps `solver.o`.
    /// - `config.h` is deleted, and another run of cargo builds. No clock tells which came first.
    fn has_missed(&self, unit: &Unit, file: &Utf8Path) -> bool {
        if self.built == unit.built {
            return true;
        }
        let is_gone = !file.exists();
        let is_missed_by_make = || is_gone || Written::backdated(file, self.built).is_some();
        unit.is_script && is_missed_by_make() || unit.is_fresh && is_gone
    }
}
