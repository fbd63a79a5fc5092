//! Making cargo rebuild by content. By itself it goes by mtimes, and keeps old code when an edited
//! file has an old one.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use camino::Utf8PathBuf;
use serde::{Deserialize, Serialize};
use xshell::cmd;

use super::environment::Environment;
use super::metadata::Package;
use super::settings::Settings;
use super::snapshot::differing;
use super::toolchain::Toolchain;
use crate::formats::depfile;
use crate::formats::digest::Sha256;
use crate::host::stamp::{self, Stamp};
use crate::host::{files, process, stage};
use crate::ui;

/// What a build reads.
#[derive(Clone, Serialize, Deserialize)]
pub struct Inputs {
    pub files: BTreeMap<Utf8PathBuf, Sha256>,
    /// Of all else: LLVM, the tools and the environment.
    pub context: Sha256,
}

/// What the target folder was last built from. Without it, nothing there is trusted.
#[derive(Serialize, Deserialize)]
struct LastBuild {
    version: u32,
    inputs: Inputs,
    /// The files outside those trees that cargo says it read.
    outside: BTreeMap<Utf8PathBuf, Sha256>,
    ended: i64,
    /// The artifact's size and mtime, which show a build that someone else ran.
    artifact: Option<(u64, i64)>,
}

fn record_path(settings: &Settings) -> Utf8PathBuf {
    settings.target_dir.join(format!("xtask-inputs-{}.json", settings.target.triple()))
}

/// Where cargo usually leaves the library.
pub fn usual_artifact(settings: &Settings) -> Utf8PathBuf {
    settings
        .target_dir
        .join(settings.target.triple())
        .join("release")
        .join(settings.target.artifact())
}

fn artifact_stamp(settings: &Settings) -> Option<(u64, i64)> {
    Stamp::read(&usual_artifact(settings)).map(|stamp| (stamp.size, stamp.modified))
}

/// Has cargo forget every package on disk that may be out of date. Registry crates cannot change.
pub fn discard_stale(
    settings: &Settings,
    environment: &Environment,
    toolchain: &Toolchain,
    inputs: &Inputs,
) -> Result<()> {
    // Cargo takes a vendored crate for one from a registry, and never looks at its files again.
    let is_on_disk = |package: &&Package| {
        package.source.is_none() || package.folder().starts_with(&settings.source)
    };
    let packages: Vec<&Package> = toolchain.packages.iter().filter(is_on_disk).collect();
    let path = record_path(settings);
    let last = files::read(&path, 512 * files::MIB)
        .ok()
        .and_then(|bytes| serde_json::from_slice::<LastBuild>(&bytes).ok());
    let last = last.filter(|last| {
        last.version == 1
            && last.inputs.context == inputs.context
            && last.artifact == artifact_stamp(settings)
            && last.outside.iter().all(|(file, digest)| files::sha256(file).ok() == Some(*digest))
    });
    // If this run is killed, the next must not believe the record.
    if path.exists() {
        fs_err::remove_file(&path)?;
    }
    let stale = last.and_then(|last| owners_of_changes(&last, inputs, &packages));
    let stale = stale.unwrap_or_else(|| packages.iter().map(|package| &*package.name).collect());
    if stale.is_empty() || !settings.target_dir.join(settings.target.triple()).exists() {
        return Ok(());
    }
    ui::note(format_args!(
        "inputs changed since the last build; rebuilding {}",
        ui::some_of(&stale)
    ));
    let sh = environment.shell()?;
    let (cargo, triple) = (environment.program(&settings.cargo)?, settings.target.triple());
    let packages = stale.iter().map(|name| format!("--package={name}"));
    let clean =
        cmd!(sh, "{cargo} clean --offline --locked --release --target {triple} {packages...}");
    let cleaned = process::read(environment.for_build(clean));
    cleaned.map(drop).with_context(|| {
        format!("cannot discard old results; remove `{}` and run again", settings.target_dir)
    })
}

/// `None` if any package may have read a changed file without cargo noticing: the file has an
/// old mtime, or it is data, which build scripts read from anywhere.
fn owners_of_changes<'a>(
    last: &LastBuild,
    inputs: &Inputs,
    packages: &[&'a Package],
) -> Option<BTreeSet<&'a str>> {
    let mut owners = BTreeSet::new();
    for file in differing(&last.inputs.files, &inputs.files) {
        if file.extension() != Some("rs")
            || Stamp::read(&file).is_some_and(|stamp| stamp.modified <= last.ended)
        {
            return None;
        }
        // A build script may read a file of its package without telling cargo.
        let holders = packages.iter().filter(|package| file.starts_with(package.folder()));
        owners.insert(&*holders.max_by_key(|package| package.folder().as_str().len())?.name);
    }
    Some(owners)
}

/// For when cargo has ended, in any way, and the inputs did not change meanwhile.
pub fn remember(settings: &Settings, inputs: Inputs) -> Result<()> {
    if !settings.target_dir.exists() {
        return Ok(());
    }
    let listed = files::read_text(&usual_artifact(settings).with_extension("d"), 64 * files::MIB)
        .unwrap_or_default();
    let is_outside = |file: &Utf8PathBuf| {
        !inputs.files.contains_key(file) && !file.starts_with(&settings.target_dir)
    };
    let outside =
        depfile::prerequisites(&listed).into_iter().map(Utf8PathBuf::from).filter(is_outside);
    let outside =
        outside.filter_map(|file| files::sha256(&file).ok().map(|digest| (file, digest))).collect();
    stage::write_json(
        &record_path(settings),
        &LastBuild {
            version: 1,
            inputs,
            outside,
            ended: stamp::now(),
            artifact: artifact_stamp(settings),
        },
    )
}
