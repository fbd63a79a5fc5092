//! Building until no result is *stale*: kept by cargo, though what it was made from has changed.
//!
//! Cargo goes first, and decides by mtimes. Then the `ledger` judges each unit that it kept, and the
//! packages of the stale ones are cleaned and built again.

pub mod advice;
pub mod cargo;
mod ledger;
pub mod llvm;
pub mod metadata;
mod readers;
mod units;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::inputs::{Digests, Inputs, Written, differing, tools, unread};
use super::settings::Settings;
use crate::host::{files, git, paths, stage};
use crate::ui;
use cargo::{Build, Cargo};
use ledger::{Ledger, Moment};
use readers::Readers;
use units::Unit;

pub struct Built {
    /// The last run of cargo, which may have failed, with the packages that all runs compiled.
    pub build: Build,
    /// The inputs that changed meanwhile. If there is any, the library cannot be trusted.
    pub disturbed: BTreeSet<Utf8PathBuf>,
    pub time: Duration,
    /// The files that the build has read or may have. Only a release asks.
    pub readable: BTreeSet<Utf8PathBuf>,
    units: Vec<Unit>,
}

impl Built {
    /// True if no unit says anything.
    pub fn has_compiled(&self, file: &Utf8Path) -> bool {
        self.units.is_empty() || compiled_files(&self.units).any(|claim| file.starts_with(claim))
    }
}

/// The files and folders that rustc has read.
fn compiled_files(units: &[Unit]) -> impl Iterator<Item = &Utf8PathBuf> {
    units.iter().filter(|unit| !unit.is_script).flat_map(|unit| &unit.claims)
}

/// Two runs that share a target folder could ship each other's library, so they take turns.
pub fn lock_file(settings: &Settings) -> Result<Utf8PathBuf> {
    let folder = paths::resolve(&settings.target_dir)?;
    fs_err::create_dir_all(folder.parent().unwrap_or(&folder))?;
    Ok(stage::beside(&folder, "lock"))
}

/// Before a run of cargo that the ledger will not judge: tells it whose results those are.
pub fn note_source(settings: &Settings) -> Result<()> {
    Ledger::open(settings).map(drop)
}

/// With `is_clean`, every package on disk is rebuilt.
pub fn build(cargo: &Cargo<'_>, inputs: &Inputs, is_clean: bool) -> Result<Built> {
    llvm::put_back(cargo)?;
    if is_clean {
        let packages = cargo.workspace.packages_on_disk().map(|package| &*package.name).collect();
        llvm::keeping_what_cargo_built(cargo, &packages, || cargo.clean(&packages))?;
    }
    let first = until_nothing_is_stale(cargo, inputs)?;
    // A build script may write a file into the source. Git ignores that, and it is the same each time.
    let is_generated = |file: &Utf8PathBuf| git::ignores(&cargo.settings.source, file);
    if first.disturbed.is_empty() || !first.disturbed.iter().all(is_generated) {
        return Ok(first);
    }
    let mut second =
        until_nothing_is_stale(cargo, &Inputs::take(cargo.settings, cargo.workspace)?)?;
    second.build.compiled.extend(first.build.compiled);
    Ok(Built { time: first.time + second.time, ..second })
}

fn until_nothing_is_stale(cargo: &Cargo<'_>, inputs: &Inputs) -> Result<Built> {
    let started = Instant::now();
    let mut ledger = Ledger::open(cargo.settings)?;
    let tools = tools::digests(cargo.settings, cargo.environment);
    let mut now = Moment { files: inputs.digests.clone(), tools };
    let mut compiled = BTreeSet::new();
    let mut cleaned = BTreeSet::new();
    loop {
        let mut build = cargo.build()?;
        compiled.extend(build.compiled.clone());
        let units = units::of_build(cargo, inputs, &build);
        let readers = Readers::new(cargo, inputs, &units, ledger.earlier());
        let mut disturbed = BTreeSet::new();
        if !build.compiled.is_empty() || build.crates.iter().any(|unit| !unit.fresh) {
            let after = Inputs::take(cargo.settings, cargo.workspace)?;
            disturbed = differing(&inputs.digests, &after.digests);
            disturbed.retain(|file| readers.matters(file));
        }
        if disturbed.is_empty() {
            now.files.extend(claimed_elsewhere(&units, &now.files)?);
            let stale = ledger.stale(&units, &readers, &now);
            if !stale.is_empty() {
                let packages = clean(cargo, inputs, &ledger, &readers, &stale, &cleaned)?;
                ledger.forget(units.iter().filter(|unit| packages.contains(&unit.package)))?;
                cleaned.extend(packages);
                continue;
            }
            ledger.enter(&units, &now)?;
        }
        build.compiled = compiled;
        let mut readable = BTreeSet::new();
        if cargo.settings.is_release {
            // A script's claim of a folder takes in an editor's leftovers.
            let may_be_read =
                |file: &&Utf8PathBuf| readers.matters(file) && !unread::is_of_an_editor(file);
            readable.extend(
                now.files.keys().filter(may_be_read).chain(compiled_files(&units)).cloned(),
            );
        }
        return Ok(Built { build, disturbed, time: started.elapsed(), readable, units });
    }
}

/// The claimed files that the walk does not reach, such as those outside the source.
fn claimed_elsewhere(units: &[Unit], known: &Digests) -> Result<Digests> {
    let claims = BTreeSet::from_iter(units.iter().flat_map(|unit| &unit.claims));
    let unknown = claims.into_iter().filter(|file| !known.contains_key(*file) && file.is_file());
    unknown.map(|file| Ok((file.clone(), files::sha256(file)?))).collect()
}

/// Cleans the packages of the stale units, says which input is the cause, and returns them.
/// It fails for one that is stale though it has been `cleaned` before.
fn clean(
    cargo: &Cargo<'_>,
    inputs: &Inputs,
    ledger: &Ledger,
    readers: &Readers<'_>,
    stale: &[(&Unit, Vec<Utf8PathBuf>)],
    cleaned: &BTreeSet<String>,
) -> Result<BTreeSet<String>> {
    let packages: BTreeSet<&str> = stale.iter().map(|(unit, _)| &*unit.package).collect();
    let mut keeps_llvm = packages.clone();
    let mut causes = BTreeMap::<&Utf8PathBuf, BTreeSet<&str>>::new();
    for (unit, stale_inputs) in stale {
        ensure!(
            !cleaned.contains(&unit.package),
            "cargo keeps an old {}, though `{}` has changed\nremove `{}`, and run again",
            unit.package,
            stale_inputs[0],
            cargo.workspace.build_folder
        );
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
        let packages = ui::some_of(packages);
        let file =
            if *input == cargo.settings.source { input.clone() } else { Written::latest(input) };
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
    Ok(packages.into_iter().map(String::from).collect())
}
