//! A *compiler*: ZLUDA as it compiles now for one target, and what it may reuse.
//!
//! Nothing about it is guessed. The *probe* has it compile the DLL's smallest module. The row that this
//! leaves says what it compiles for, and the loader says what it compiles with.
//!
//! A module is reused if these are the same: the probe's target and attributes, of which the clock counts
//! only for `nanosleep`; the content of every library that the compile loads; its switches and those of
//! `default`, with the content of what they name; its own digest; and the probe's object, which is all that
//! shows a change in other variables.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};

use super::attempt::{Attempt, Launcher};
use super::contents::{Contents, Digests};
use super::store::{self, Store};
use super::zluda_cache::{Cache, Object, Variant};
use crate::formats::code_object::GpuArch;
use crate::formats::digest::{FatbinId, Sha256};
use crate::formats::manifest;
use crate::formats::switches::{FP8_NATIVE, Switches};
use crate::host::{env, files, os, paths, stage};
use crate::pack::dll::HashedFatbin;
use crate::ui;

const RECEIPT: &str = "receipt.json";

pub struct Compiler<'a> {
    pub launcher: Launcher,
    pub store: &'a Store,
    pub contents: &'a Contents,
    /// How the probe was compiled, and with which libraries.
    pub probed: Variant,
    loaded: BTreeSet<Utf8PathBuf>,
    /// Stands for the places of those libraries, and the loader's search path.
    searched: Sha256,
    /// The probe's switches.
    usual: Switches,
    pub build: Utf8PathBuf,
    /// The probe, and the smaller modules that failed before it.
    pub tried: Vec<(FatbinId, Attempt)>,
}

/// What ZLUDA cached for one fatbin.
pub struct Row<'a> {
    pub variant: Variant,
    pub object: Object<'a>,
}

/// What must still be so if a module is to be reused.
#[derive(PartialEq, Serialize, Deserialize)]
struct Receipt {
    row: Sha256,
    /// The probe's, if the module depends on it.
    clock: Option<u64>,
    /// The libraries that its process loaded and the probe's did not.
    also_loaded: Digests,
    /// With any of those: where libraries were looked for. From elsewhere, others would be found.
    searched: Option<Sha256>,
}

impl<'a> Row<'a> {
    fn read(folder: &Utf8Path, fatbin: &'a HashedFatbin) -> Result<Option<Self>> {
        // A process that was killed may leave half a database.
        let cache = Cache::file_in(folder).and_then(|file| Cache::open(&file, None).ok());
        let Some(cache) = cache else { return Ok(None) };
        for variant in &cache.variants {
            if let Some(object) = cache.object_for(variant, fatbin)? {
                return Ok(Some(Self { variant: variant.clone(), object }));
            }
        }
        Ok(None)
    }
}

pub enum JobResult<'a> {
    Compiled(Row<'a>),
    Failed(String),
}

/// The row is written before the object is loaded, so how the process ended does not matter. It is an
/// error if every attempt would go wrong in the same way, so that hours are not spent on them.
fn judge<'a>(
    attempt: &Attempt,
    library: &Utf8Path,
    fatbin: &'a HashedFatbin,
    switches: &Switches,
) -> Result<JobResult<'a>> {
    let row = match Row::read(&attempt.folder, fatbin) {
        Ok(Some(row)) => row,
        Err(error) => return Ok(JobResult::Failed(format!("{error:#}"))),
        Ok(None) => {
            let has_cache =
                Cache::file_in(&attempt.folder).is_some() || attempt.folder.join("zluda").exists();
            ensure!(
                has_cache || !attempt.ending.succeeded(),
                "`{library}` does not keep its cache where XDG_CACHE_HOME or ZLUDA_CACHE_DIR says\nname a ZLUDA with d4r's patches"
            );
            return Ok(JobResult::Failed(attempt.excuse()));
        }
    };
    let wanted = switches.clone().compared();
    let compilation = &row.variant.compilation;
    ensure!(
        compilation.switches == wanted,
        "`{library}` was given the switches \"{wanted}\", but compiled with \"{}\"\nonly a ZLUDA with d4r's patches knows switches and variants; otherwise pass --switches \"\", and no --variant",
        compilation.switches
    );
    let runtime_wants_fp8 =
        switches.is_on(FP8_NATIVE) && manifest::supports_fp8native(&compilation.arch, &wanted);
    ensure!(
        compilation.is_fp8native() || !runtime_wants_fp8,
        "`{library}` did not compile with native FP8, which is on for {}, so the runtime would refuse the pack\nadd {FP8_NATIVE}=0 to the switches, here and where the pack runs",
        compilation.arch
    );
    Ok(JobResult::Compiled(row))
}

impl<'a> Compiler<'a> {
    /// Tries `fatbins` in turn until one compiles. `target` is that of the stand-in, if there is one.
    pub fn probe(
        launcher: Launcher,
        target: Option<&GpuArch>,
        fatbins: &[&HashedFatbin],
        switches: &Switches,
        store: &'a Store,
        contents: &'a Contents,
    ) -> Result<Self> {
        let library = &launcher.library;
        let mut tried = Vec::new();
        let mut first_failure = None;
        for fatbin in fatbins {
            let attempt = launcher.run(fatbin, switches, store.new_folder()?)?;
            let loaded = check_start(&attempt, library, target)?;
            let outcome = judge(&attempt, library, fatbin, switches)?;
            let id = fatbin.identity.fnv;
            let log = attempt.log();
            tried.push((id, attempt));
            let row = match outcome {
                JobResult::Compiled(row) => row,
                JobResult::Failed(reason) => {
                    first_failure.get_or_insert((id, reason, log));
                    continue;
                }
            };
            let arch = &row.variant.compilation.arch;
            if let Some(target) = target.filter(|target| *target != arch) {
                bail!(
                    "`{library}` compiled for {arch}, although the stand-in for HIP reports {target}\nremove what gives it another GPU, such as LD_PRELOAD, or leave out --arch"
                );
            }
            // By content alone, so that a copy elsewhere is the same build.
            let digests = BTreeSet::from_iter(contents.of(&loaded)?.into_values());
            let key = (digests, contents.of([library])?.get(library).copied());
            let build = store.build_folder(arch, Sha256::of_value(&key)?);
            let probed = row.variant.clone();
            let places = (&loaded, env::var(os::LIBRARY_PATH), paths::absolute(".".into())?);
            let searched = Sha256::of_value(&places)?;
            let usual = switches.clone();
            let compiler =
                Self { launcher, store, contents, probed, loaded, searched, usual, build, tried };
            compiler.forget_unless_it_gave(&row, fatbin)?;
            return Ok(compiler);
        }
        let (id, reason, log) = first_failure.context("there is no module")?;
        let for_target = target.map_or(String::new(), |target| format!(" for {target}"));
        bail!(
            "no module compiled{for_target}, so nothing was written\nthe first, {id}: {reason}\nsee `{}`",
            store.keep_log(&log, &format!("{id}{}", for_target.replace(' ', "-")))?
        )
    }

    /// Other bytes for the probe show a change that the keys cannot see, such as that of a variable.
    fn forget_unless_it_gave(&self, row: &Row<'_>, fatbin: &HashedFatbin) -> Result<()> {
        let earlier = self.stored(&self.set_folder(&self.usual)?, fatbin)?;
        if earlier.is_some_and(|earlier| earlier.object.bytes != row.object.bytes) {
            ui::note(format_args!(
                "ZLUDA now gives another object for {}, so nothing is reused for {}",
                fatbin.identity.fnv,
                self.target()
            ));
            store::remove(&self.build)?;
        }
        Ok(())
    }

    pub fn target(&self) -> &GpuArch {
        &self.probed.compilation.arch
    }

    /// A variant's set goes with one `default`, so that the probe can speak for it.
    pub fn set_folder(&self, switches: &Switches) -> Result<Utf8PathBuf> {
        let attributes = self.probed.compilation.attributes_but_clock();
        let usual = (&self.usual.0, self.contents.named_by(&self.usual)?, attributes);
        let key = (&switches.0, self.contents.named_by(switches)?, usual);
        Ok(store::set_folder(&self.build, Sha256::of_value(&key)?))
    }

    fn receipt(&self, row: &Row<'_>, also_loaded: Digests) -> Result<Receipt> {
        let Row { variant, object } = row;
        let facts =
            (&variant.zluda_version, &variant.compilation.attributes, Sha256::of(&object.bytes));
        let clock =
            if object.ptx.outline.needs_clock { self.probed.compilation.clock() } else { None };
        let searched = (!also_loaded.is_empty()).then_some(self.searched);
        Ok(Receipt { row: Sha256::of_value(&facts)?, clock, also_loaded, searched })
    }

    /// The module in a set, unless it is damaged or would be compiled otherwise now.
    pub fn stored<'f>(&self, set: &Utf8Path, fatbin: &'f HashedFatbin) -> Result<Option<Row<'f>>> {
        let folder = set.join(fatbin.identity.fnv.to_string());
        let receipt = files::read_json::<Receipt>(&folder.join(RECEIPT), files::MIB);
        let (Some(receipt), Ok(Some(row))) = (receipt, Row::read(&folder, fatbin)) else {
            return Ok(None);
        };
        let now = self.receipt(&row, self.contents.of(receipt.also_loaded.keys())?)?;
        Ok((now == receipt).then_some(row))
    }

    /// Puts what an attempt has compiled into its set.
    pub fn take<'f>(
        &self,
        attempt: &Attempt,
        set: &Utf8Path,
        fatbin: &'f HashedFatbin,
        switches: &Switches,
    ) -> Result<JobResult<'f>> {
        let loaded = self.contents.of(self.loaded.iter().chain(attempt.loaded.iter().flatten()))?;
        self.contents.named_by(switches)?;
        let row = match judge(attempt, &self.launcher.library, fatbin, switches)? {
            JobResult::Compiled(row) => row,
            failed => return Ok(failed),
        };
        let arch = &row.variant.compilation.arch;
        ensure!(
            arch == self.target(),
            "ZLUDA compiled for {} at first, and now for {arch}\nsee that it finds one GPU only, or pass --arch",
            self.target()
        );
        let also_loaded = loaded.into_iter().filter(|(file, _)| !self.loaded.contains(file));
        stage::write_json(
            &attempt.folder.join(RECEIPT),
            &self.receipt(&row, also_loaded.collect())?,
        )?;
        let folder = set.join(fatbin.identity.fnv.to_string());
        store::remove(&folder)?;
        fs_err::rename(&attempt.folder, folder)?;
        Ok(JobResult::Compiled(row))
    }
}

/// Fails unless ZLUDA has loaded and found a GPU. Returns the libraries of its process.
fn check_start(
    attempt: &Attempt,
    library: &Utf8Path,
    target: Option<&GpuArch>,
) -> Result<BTreeSet<Utf8PathBuf>> {
    let Some(loaded) = attempt.loaded.clone() else {
        let said = match attempt.last_words.join("\n") {
            said if said.is_empty() => format!("the process that loaded it {}", attempt.ending),
            said => said,
        };
        let remedy = match target {
            Some(_) => {
                "see that it finds its other libraries; if one of those needs ROCm, leave out --arch"
            }
            None => "see that it finds ROCm and an AMD GPU here, or pass --arch GFX",
        };
        bail!("cannot compile with `{library}`: {said}\nname ZLUDA's library, and {remedy}");
    };
    let real = paths::resolve(library)?;
    ensure!(
        loaded
            .iter()
            .flat_map(|file| paths::canonical(file))
            .any(|file| os::is_same_place(&file, &real)),
        "the loader does not say what `{library}` loads, so no module could be reused safely\non Linux, run this with glibc"
    );
    Ok(loaded)
}
