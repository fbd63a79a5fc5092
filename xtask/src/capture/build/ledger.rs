//! The *ledger*: for each unit, the inputs as they were when it was built. It finds what cargo is blind
//! to: new content under an old mtime, a file that nothing claims, and other C tools.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::cargo::Cargo;
use super::units::Unit;
use crate::capture::inputs::unread::Patterns;
use crate::capture::inputs::{Digests, Inputs, Written, bitcode, differing};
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
    units: BTreeMap<Utf8PathBuf, Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Moment {
    pub files: Digests,
    pub tools: Digests,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    built: i64,
    moment: i64,
    claims: BTreeSet<Utf8PathBuf>,
}

/// Who could have read which file.
pub struct Readers<'a> {
    source: &'a Utf8Path,
    unread: [Patterns; 2],
    /// The folders that hold a package, now or earlier.
    packages: BTreeSet<Utf8PathBuf>,
    /// The folders of the packages that are built.
    built: BTreeSet<&'a Utf8Path>,
    /// By any unit, now or when it was last built.
    claimed: BTreeSet<Utf8PathBuf>,
}

impl<'a> Readers<'a> {
    pub fn new(cargo: &Cargo<'a>, inputs: &Inputs, units: &[Unit], ledger: &Ledger) -> Self {
        let claims = units
            .iter()
            .map(|unit| &unit.claims)
            .chain(ledger.units.values().map(|entry| &entry.claims));
        let files = ledger
            .moments
            .values()
            .flat_map(|moment| moment.files.keys())
            .chain(inputs.digests.keys());
        let manifests = files.filter(|file| file.ends_with("Cargo.toml"));
        let source = &cargo.settings.source;
        let built = cargo.workspace.packages.iter().map(|package| package.folder());
        Self {
            source,
            unread: [Patterns::usual(source), Patterns::of_settings(cargo.settings)],
            packages: manifests.filter_map(|file| file.parent()).map(Into::into).collect(),
            built: built.chain([&**source, &cargo.workspace.root]).collect(),
            claimed: claims.flatten().cloned().collect(),
        }
    }

    /// Whether anything could have read it.
    pub fn matters(&self, file: &Utf8Path) -> bool {
        self.covers(&self.claimed, file) || self.is_open_to_all(file)
    }

    /// Nothing claims it, and yet a build script or a macro may read it.
    pub fn is_open_to_all(&self, file: &Utf8Path) -> bool {
        !self.covers(&self.claimed, file) && self.is_data(file)
    }

    /// Whether it is of a kind that something may read without saying so.
    fn is_data(&self, file: &Utf8Path) -> bool {
        let package = file.ancestors().find(|folder| self.packages.contains(*folder));
        package.is_none_or(|folder| self.built.contains(folder))
            && !self.unread.iter().any(|patterns| patterns.matches(file))
            && !bitcode::is_helper(self.source, file)
    }

    /// The data of a script's own package counts for it, whoever else claims that.
    fn is_beside_script(&self, unit: &Unit, file: &Utf8Path) -> bool {
        unit.is_script
            && file.starts_with(&unit.folder)
            && file.extension() != Some("bc")
            && self.is_data(file)
    }

    fn covers(&self, claims: &BTreeSet<Utf8PathBuf>, input: &Utf8Path) -> bool {
        let is_inside = |claim: &Utf8PathBuf| claim.starts_with(input);
        // A tree of LLVM is one input, so a claim of a file in it is a claim of it.
        input.ancestors().any(|path| claims.contains(path))
            || claims.range(input.to_path_buf()..).next().is_some_and(is_inside)
    }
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
                Entry { built: unit.built, moment, claims: unit.claims.clone() },
            );
        }
        let used = BTreeSet::from_iter(self.units.values().map(|entry| entry.moment));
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

    /// When a unit was last seen built, or else when it was built.
    pub fn last_seen(&self, unit: &Unit) -> i64 {
        self.units.get(&unit.result).map_or(unit.built, |entry| entry.built)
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
            let could_read = |file: &&Utf8PathBuf| {
                readers.covers(&unit.claims, file)
                    || unit.is_on_disk
                        && (open.contains(*file) || readers.is_beside_script(unit, file))
            };
            let entry = self.units.get(&unit.result);
            let mut inputs = Vec::new();
            if let Some((entry, changes)) =
                entry.and_then(|entry| Some((entry, changes.get(&entry.moment)?)))
            {
                inputs.extend(
                    changes
                        .files
                        .iter()
                        .filter(could_read)
                        .filter(|file| entry.has_missed(unit, file)),
                );
                let is_kept = entry.built == unit.built || unit.is_script;
                if unit.uses_tools && is_kept {
                    inputs.extend(&changes.tools);
                }
            }
            // If we did not see it built, only the clock can vouch for it.
            if unit.is_fresh && entry.is_none_or(|entry| entry.built != unit.built) {
                let is_newer = |input: &&Utf8PathBuf| {
                    Written::of(input).iter().any(|own| own.changed > unit.built)
                };
                inputs.extend(now.files.keys().filter(could_read).filter(is_newer));
                if unit.uses_tools {
                    inputs.extend(now.tools.keys().filter(is_newer));
                }
                if unit.is_on_disk && unit.built < self.source_since {
                    inputs.insert(0, &self.source);
                }
            }
            if !inputs.is_empty() {
                stale.push((unit, inputs.into_iter().cloned().collect()));
            }
        }
        stale
    }
}

/// What differs between two moments.
struct Changes {
    files: BTreeSet<Utf8PathBuf>,
    tools: BTreeSet<Utf8PathBuf>,
}

impl Entry {
    /// Whether the unit may lack the change of a file that differs from this entry's.
    fn has_missed(&self, unit: &Unit, file: &Utf8Path) -> bool {
        if self.built == unit.built {
            return true;
        }
        // It has been built since. But a script keeps its old output, and its make goes by mtimes.
        // And no clock tells whether a file went before another run of cargo or after it.
        let is_gone = !file.exists();
        unit.is_script && (is_gone || Written::backdated(file, self.built).is_some())
            || unit.is_fresh && is_gone
    }
}
