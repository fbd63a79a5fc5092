//! Building until no result is *stale*: kept by cargo, though what it was made from has changed.
//!
//! Cargo goes first, and decides by mtimes. Then the `ledger` judges each unit that it kept, and the
//! packages of the stale ones are cleaned and built again.

pub mod advice;
pub mod cargo;
mod ledger;
pub mod llvm;
pub mod metadata;
mod units;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::inputs::{Digests, Inputs, Written, differing, tools};
use crate::host::{files, git};
use crate::ui;
use cargo::{Build, Cargo};
use ledger::{Ledger, Moment, Readers};
use units::Unit;

pub struct Built {
    /// The last run of cargo, which may have failed, with the packages that all runs compiled.
    pub build: Build,
    /// The inputs that changed meanwhile. If there is any, the library cannot be trusted.
    pub disturbed: BTreeSet<Utf8PathBuf>,
    pub time: Duration,
    units: Vec<Unit>,
}

impl Built {
    /// Whether rustc read this file. True if no unit says anything.
    pub fn has_compiled(&self, file: &Utf8Path) -> bool {
        let mut claims =
            self.units.iter().filter(|unit| !unit.is_script).flat_map(|unit| &unit.claims);
        self.units.is_empty() || claims.any(|claim| file.starts_with(claim))
    }
}

/// With `is_clean`, every package on disk is rebuilt.
pub fn build(cargo: &Cargo<'_>, inputs: &Inputs, is_clean: bool) -> Result<Built> {
    let started = Instant::now();
    let mut ledger = Ledger::open(cargo)?;
    llvm::put_back(cargo)?;
    if is_clean {
        let packages = cargo.workspace.packages_on_disk().map(|package| &*package.name).collect();
        llvm::keeping_what_cargo_built(cargo, &packages, || cargo.clean(&packages))?;
    }
    let mut now = Moment {
        files: inputs.digests.clone(),
        tools: tools::digests(cargo.settings, cargo.environment),
    };
    let (mut compiled, mut cleaned, mut has_restarted) = (BTreeSet::new(), BTreeSet::new(), false);
    loop {
        let mut build = cargo.build()?;
        let has_read = !build.compiled.is_empty() || build.crates.iter().any(|own| !own.fresh);
        compiled.append(&mut build.compiled);
        let units = units::of_build(cargo, inputs, &build);
        let readers = Readers::new(cargo, inputs, &units, &ledger);
        let mut disturbed = BTreeSet::new();
        let after = has_read.then(|| Inputs::take(cargo.settings, cargo.workspace)).transpose()?;
        if let Some(after) = &after {
            let as_taken = |file: &Utf8PathBuf| {
                inputs.digests.contains_key(file) || after.digests.contains_key(file)
            };
            let changed = differing(&now.files, &after.digests).into_iter().filter(as_taken);
            disturbed.extend(changed.filter(|file| readers.matters(file)));
        }
        now.files.extend(claimed_elsewhere(&units, &now.files, &disturbed)?);

        let stale = ledger.stale(&units, &readers, &now);
        if !disturbed.is_empty() {
            // A build script may write into the source. That is the same each time, and git ignores it.
            let is_generated =
                disturbed.iter().all(|file| git::ignores(&cargo.settings.source, file));
            let Some(after) = after.filter(|_| is_generated && !has_restarted) else {
                return Ok(Built {
                    build: Build { compiled, ..build },
                    disturbed,
                    time: started.elapsed(),
                    units,
                });
            };
            clean(cargo, inputs, &mut ledger, &readers, &units, &stale)?;
            let sound = units.into_iter().filter(|unit| unit.result.exists());
            ledger.enter(cargo, &Vec::from_iter(sound), &now)?;
            now.files = after.digests;
            has_restarted = true;
        } else if stale.is_empty() {
            ledger.enter(cargo, &units, &now)?;
            return Ok(Built {
                build: Build { compiled, ..build },
                disturbed,
                time: started.elapsed(),
                units,
            });
        } else {
            for (unit, stale_inputs) in &stale {
                ensure!(
                    !cleaned.contains(&unit.package),
                    "cargo keeps an old {}, though `{}` has changed\nremove `{}`, and run again",
                    unit.package,
                    stale_inputs[0],
                    cargo.workspace.build_folder
                );
            }
            clean(cargo, inputs, &mut ledger, &readers, &units, &stale)?;
            cleaned.extend(stale.iter().map(|(unit, _)| unit.package.clone()));
        }
    }
}

/// The claimed files that the walk does not reach, such as those outside the source.
fn claimed_elsewhere(
    units: &[Unit],
    known: &Digests,
    new: &BTreeSet<Utf8PathBuf>,
) -> Result<Digests> {
    let claims = BTreeSet::from_iter(units.iter().flat_map(|unit| &unit.claims));
    let unknown = claims
        .into_iter()
        .filter(|file| !known.contains_key(*file) && !new.contains(*file) && file.is_file());
    unknown.map(|file| Ok((file.clone(), files::sha256(file)?))).collect()
}

/// Cleans the packages of the stale units, and says which input is the cause.
fn clean(
    cargo: &Cargo<'_>,
    inputs: &Inputs,
    ledger: &mut Ledger,
    readers: &Readers<'_>,
    units: &[Unit],
    stale: &[(&Unit, Vec<Utf8PathBuf>)],
) -> Result<()> {
    let packages: BTreeSet<&str> = stale.iter().map(|(unit, _)| &*unit.package).collect();
    if packages.is_empty() {
        return Ok(());
    }
    let mut keeps_llvm = packages.clone();
    let mut causes = BTreeMap::<&Utf8PathBuf, BTreeSet<&str>>::new();
    for (unit, stale_inputs) in stale {
        causes.entry(&stale_inputs[0]).or_default().insert(&unit.package);
        // A build of LLVM goes by mtimes too, and can follow any other change.
        let is_missed = |input: &Utf8PathBuf| {
            inputs.is_of_llvm(input) && Written::backdated(input, ledger.last_seen(unit)).is_some()
        };
        if stale_inputs.iter().any(is_missed) {
            keeps_llvm.remove(&*unit.package);
        }
    }
    for (input, packages) in causes {
        let (packages, file) = (
            ui::some_of(packages),
            if *input == cargo.settings.source { input.clone() } else { Written::latest(input) },
        );
        if inputs.digests.contains_key(input) && readers.is_open_to_all(input) {
            ui::note(format_args!(
                "rebuilding {packages}: `{file}` changed, and nothing says what reads it; if no build does, name it under `unread` in xtask.toml"
            ));
        } else {
            ui::note(format_args!(
                "rebuilding {packages}: cargo did not see that `{file}` changed"
            ));
        }
    }
    llvm::keeping_what_cargo_built(cargo, &keeps_llvm, || cargo.clean(&packages))?;
    ledger.forget(cargo, units.iter().filter(|unit| packages.contains(&*unit.package)))
}
