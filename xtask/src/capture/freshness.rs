//! Building until no result is *stale*: kept by cargo, though what it was made from has changed.
//!
//! Cargo goes first, and decides by mtimes. Then each unit that it kept is compared with our
//! *record* of what that unit read when it was built. That finds what cargo is blind to: new content
//! under an old mtime, a file that a build script did not declare, and a changed prebuilt LLVM.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::cargo::{Build, Cargo};
use super::fingerprint::{Fingerprint, differing, name_from};
use super::llvm;
use super::units::{self, Unit};
use crate::formats::depfile;
use crate::formats::digest::Sha256;
use crate::host::{files, stage, stamp};
use crate::ui;

const FORMAT_VERSION: u32 = 2;

#[derive(Default, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// The source that the target folder is used for, and since when. Cargo cannot tell two apart.
    source: Utf8PathBuf,
    source_since: i64,
    /// By their results.
    units: BTreeMap<String, Recorded>,
}

#[derive(Serialize, Deserialize)]
struct Recorded {
    built: i64,
    inputs: BTreeMap<String, Sha256>,
}

/// Returns the last run of cargo, which may have failed, and its units, of which none is stale.
pub fn build(
    cargo: &Cargo<'_>,
    fingerprint: &Fingerprint,
    record: &mut Record,
) -> Result<(Build, Vec<Unit>)> {
    let mut cleaned = BTreeSet::new();
    let mut compiled = BTreeSet::new();
    loop {
        let mut build = cargo.build()?;
        compiled.append(&mut build.compiled);
        let units = units::of_build(cargo.settings, cargo.workspace, fingerprint, &build)?;
        let stale: Vec<(&Unit, Utf8PathBuf)> = units
            .iter()
            .filter_map(|unit| Some((unit, record.stale_input(cargo, unit)?)))
            .collect();
        if stale.is_empty() {
            return Ok((Build { compiled, ..build }, units));
        }
        let (mut packages, mut outdated_llvm) = (BTreeSet::new(), BTreeSet::new());
        for (unit, path) in stale {
            let (package, input) = (&*unit.package, unit.inputs.get(&path));
            let file = input.map_or(&path, |input| &input.name);
            ensure!(
                !cleaned.contains(package),
                "cargo keeps an old {package}, though `{file}` has changed\nremove `{}`, and run again",
                cargo.workspace.build_folder
            );
            if packages.insert(package) {
                ui::note(format_args!(
                    "rebuilding {package}: cargo did not see that `{file}` changed"
                ));
            }
            // A build of LLVM goes by mtimes too, and can follow any other change.
            if fingerprint.llvm_sources.contains(&path)
                && input.is_some_and(|input| input.modified <= unit.built)
            {
                outdated_llvm.insert(package);
            }
        }
        let keeps_llvm: Vec<&str> = packages.difference(&outdated_llvm).copied().collect();
        llvm::keeping_what_cargo_built(cargo, &keeps_llvm, || cargo.clean(&packages))?;
        for unit in units.iter().filter(|unit| packages.contains(&*unit.package)) {
            record.units.remove(&key(cargo, unit));
            cleaned.insert(unit.package.clone());
        }
    }
}

impl Record {
    /// Notes at once if the source is another than last time, since this run may be killed.
    pub fn open(cargo: &Cargo<'_>) -> Result<Self> {
        let source = &cargo.settings.source;
        let saved =
            files::read_json::<Self>(&cargo.settings.record_file("inputs"), 512 * files::MIB);
        let mut record = saved.filter(|saved| saved.version == FORMAT_VERSION).unwrap_or(Self {
            version: FORMAT_VERSION,
            source: source.clone(),
            ..Self::default()
        });
        // Cargo's own list shows which source it last built here, whoever ran it.
        let listed = cargo.settings.usual_artifact().with_extension("d");
        let listed =
            depfile::prerequisites(&files::read_text(&listed, 64 * files::MIB).unwrap_or_default());
        let is_ours = |file: &String| Utf8Path::new(file).starts_with(source);
        if record.source != *source || !listed.is_empty() && !listed.iter().any(is_ours) {
            (record.source, record.source_since) = (source.clone(), stamp::now());
        }
        stage::write_json(&cargo.settings.record_file("inputs"), &record)?;
        Ok(record)
    }

    /// For when cargo has ended, in any way, and no input has changed meanwhile.
    pub fn save(mut self, cargo: &Cargo<'_>, units: &[Unit]) -> Result<()> {
        self.units.retain(|result, _| cargo.workspace.build_folder.join(result).exists());
        for unit in units {
            let recorded = Recorded { built: unit.built, inputs: self.digests(unit) };
            self.units.insert(key(cargo, unit), recorded);
        }
        stage::write_json(&cargo.settings.record_file("inputs"), &self)
    }

    /// An input that makes the unit stale, if there is one.
    fn stale_input(&self, cargo: &Cargo<'_>, unit: &Unit) -> Option<Utf8PathBuf> {
        let recorded = self.units.get(&key(cargo, unit));
        let changed = recorded
            .map(|recorded| differing(&recorded.inputs, &self.digests(unit)))
            .unwrap_or_default();
        let mut changed_inputs =
            unit.inputs.iter().filter(|(file, _)| changed.contains(&name_from(&self.source, file)));
        let found = match recorded {
            Some(recorded) if recorded.built == unit.built => {
                let removed = || changed.first().map(|name| self.source.join(name));
                return changed_inputs.next().map(|(file, _)| file.clone()).or_else(removed);
            }
            // It has been built since. If that was by a script, its make or ninja missed an old
            // mtime as well. If it was by another run, that may have been before the change.
            Some(recorded) if unit.is_script || unit.is_fresh => {
                changed_inputs.find(|(file, input)| {
                    input.modified <= recorded.built
                        && recorded.inputs.contains_key(&name_from(&self.source, file))
                })
            }
            _ => None,
        };
        if found.is_some() || !unit.is_fresh {
            return found.map(|(file, _)| file.clone());
        }
        // We did not see it built, so only the clock can vouch for it.
        if unit.built < self.source_since {
            return Some(self.source.clone());
        }
        unit.inputs
            .iter()
            .find(|(_, input)| input.changed > unit.built)
            .map(|(file, _)| file.clone())
    }

    fn digests(&self, unit: &Unit) -> BTreeMap<String, Sha256> {
        unit.inputs
            .iter()
            .map(|(file, input)| (name_from(&self.source, file), input.digest))
            .collect()
    }
}

fn key(cargo: &Cargo<'_>, unit: &Unit) -> String {
    name_from(&cargo.workspace.build_folder, &unit.result)
}
