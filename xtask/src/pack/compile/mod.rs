//! Having ZLUDA compile each fatbin of a DLL, once for each variant and target.
//!
//! This file is the whole script: check, probe each target, compile what the store lacks, then stage
//! and publish the packs.

mod attempt;
mod compiler;
mod contents;
pub mod driver;
pub mod make;
mod queue;
pub mod selection;
pub mod stand_in;
mod store;
pub mod zluda_cache;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use camino::Utf8PathBuf;

use self::attempt::Launcher;
use self::compiler::Compiler;
use self::contents::Contents;
use self::queue::Job;
use self::stand_in::Needs;
use self::store::Store;
use super::compile::make::{Maker, Ready};
use super::dll::{Dll, HashedFatbin};
use super::gaps::{self, Accepted};
use super::kernel_index::KernelIndex;
use super::output::Output;
use super::{DEFAULT, FailedModule, MANIFEST, MadePack};
use crate::formats::code_object::GpuArch;
use crate::formats::digest::FatbinId;
use crate::formats::switches::Switches;
use crate::formats::text;
use crate::host::{parallel, paths};
use crate::ui;

pub struct Request {
    pub dll: Utf8PathBuf,
    pub library: Utf8PathBuf,
    pub out: Utf8PathBuf,
    /// Each pack's name and switches. The first is `default`.
    pub variants: Vec<(String, Switches)>,
    /// With none, ZLUDA compiles for the GPU that it finds.
    pub targets: Vec<GpuArch>,
    /// In kHz, for `targets`.
    pub clock_rate: u32,
    /// Each profile with the kernels that it launches.
    pub profiles: Vec<(Utf8PathBuf, Vec<String>)>,
    pub accepted: Accepted,
    pub workers: Option<usize>,
    pub cache: Utf8PathBuf,
    pub timeout: Duration,
}

pub struct Compiled {
    pub dll: Dll,
    pub packs: Vec<MadePack>,
    /// Why the run is no success, although these packs were written.
    pub faults: Vec<String>,
    pub failed: Vec<FailedModule>,
    /// The jobs that were run, and those that an earlier run had done.
    pub started: usize,
    pub reused: usize,
}

/// A pack that is to be made.
struct Planned<'a> {
    compiler: &'a Compiler<'a>,
    variant: &'a str,
    switches: &'a Switches,
    set: Utf8PathBuf,
    fatbins: BTreeMap<FatbinId, &'a HashedFatbin>,
    output: &'a Output,
}

pub fn compile(request: &Request) -> Result<Compiled> {
    let targets = match &request.targets[..] {
        [] => vec![None],
        named => named.iter().map(Some).collect(),
    };
    let outputs = targets.iter().map(|target| check_outputs(request, *target));
    let outputs = outputs.collect::<Result<Vec<_>>>()?;
    let dll = Dll::scan(&request.dll)?;
    let launched = launched_modules(request, &dll)?;
    let library = paths::absolute(&request.library)?;
    let contents = Contents::default();
    let digest = contents.of([&library])?.remove(&library).flatten();
    let digest = digest.with_context(|| format!("there is no library `{}`", request.library))?;

    let store = Store::open(&request.cache)?;
    let workers = request.workers.unwrap_or_else(queue::usual_workers);
    let compilers = parallel::map_on(workers, &targets, |target| {
        probe(request, &dll, *target, &store, &contents)
    })?;
    let mut planned = Vec::new();
    for (compiler, outputs) in compilers.iter().zip(&outputs) {
        planned.extend(plan(request, &dll, launched.as_ref(), compiler, outputs)?);
    }
    let (pending, reused) = pending_jobs(&planned)?;
    let started = pending.len();
    let failed = queue::run_all(pending, workers)?;
    planned.iter().try_for_each(|pack| store::trim(&pack.set, dll.with_ptx().keys()))?;

    let maker = Maker { dll: &dll, library: digest, accepted: &request.accepted };
    let ready = planned.iter().map(|pack| pack.stage(&maker)).collect::<Result<Vec<_>>>()?;
    let faults = faults(&maker, &planned, &ready);
    let published =
        ready.into_iter().flatten().map(|pack| pack.publish(&|object| store.holds(object)));
    let packs = published.collect::<Result<_>>()?;
    Ok(Compiled { dll, packs, faults, failed, started, reused })
}

/// The output of each variant for one target, tried so that no hours of work end in a refusal.
fn check_outputs(request: &Request, target: Option<&GpuArch>) -> Result<Vec<Output>> {
    let Request { out, cache, .. } = request;
    let mut outputs = Vec::new();
    for (name, _) in &request.variants {
        let mut folder = out.clone();
        for part in [name.as_str()].into_iter().chain(target.map(GpuArch::as_str)) {
            ensure!(
                !folder.join(MANIFEST).exists(),
                "`{folder}` is a pack, and compile-pack writes several inside it\nname another folder"
            );
            folder.push(part);
        }
        let output = Output::new(&folder, &[], &[&request.dll, &request.library])?;
        ensure!(
            !paths::is_within(cache, &output.place),
            "the cache `{cache}` lies inside the pack `{folder}`\npass another --cache-dir"
        );
        output.stage()?;
        outputs.push(output);
    }
    Ok(outputs)
}

/// The modules that the profiles launch, or `None` without profiles. A name counts for all that it may mean.
fn launched_modules(request: &Request, dll: &Dll) -> Result<Option<BTreeSet<FatbinId>>> {
    if request.profiles.is_empty() {
        return Ok(None);
    }
    let index = KernelIndex::new(dll.kernels());
    let mut launched = BTreeSet::new();
    for (profile, names) in &request.profiles {
        let kernels = Vec::from_iter(names.iter().flat_map(|name| index.find(name)));
        ensure!(
            !kernels.is_empty(),
            "profile `{profile}` launches no translated kernel of `{}`; it names {}\nis it of another program, or of memory copies?",
            request.dll,
            ui::some_of(names.iter().map(|name| text::excerpt(name)))
        );
        launched.extend(kernels.iter().map(|kernel| kernel.module));
    }
    let modules = ui::count(launched.len(), "module");
    ui::note(format_args!("the variants get only the {modules} that the profiles launch"));
    Ok(Some(launched))
}

fn probe<'a>(
    request: &Request,
    dll: &Dll,
    target: Option<&GpuArch>,
    store: &'a Store,
    contents: &'a Contents,
) -> Result<Compiler<'a>> {
    let mut fatbins = Vec::from_iter(dll.with_ptx().into_values());
    ensure!(
        !fatbins.is_empty(),
        "none of the fatbins in `{}` holds PTX, so ZLUDA has nothing to compile",
        request.dll
    );
    fatbins.sort_by_key(|fatbin| fatbin.work());
    let stand_in = match target {
        Some(target) => {
            Needs::of(&request.library)?.build(target, request.clock_rate, &store.new_folder()?)?
        }
        None => Vec::new(),
    };
    let launcher = Launcher {
        dll: paths::absolute(&request.dll)?,
        library: paths::absolute(&request.library)?,
        stand_in,
        timeout: request.timeout,
    };
    Compiler::probe(launcher, target, &fatbins, &request.variants[0].1, store, contents)
}

fn plan<'a>(
    request: &'a Request,
    dll: &'a Dll,
    launched: Option<&BTreeSet<FatbinId>>,
    compiler: &'a Compiler<'a>,
    outputs: &'a [Output],
) -> Result<Vec<Planned<'a>>> {
    let mut packs = Vec::new();
    for ((variant, switches), output) in request.variants.iter().zip(outputs) {
        let mut fatbins = dll.with_ptx();
        if let Some(launched) = launched
            && variant != DEFAULT
        {
            fatbins.retain(|id, _| launched.contains(id));
        }
        let set = compiler.set_folder(switches)?;
        packs.push(Planned { compiler, variant, switches, set, fatbins, output });
    }
    store::take_up(&compiler.build, &Vec::from_iter(packs.iter().map(|pack| pack.set.clone())))?;
    Ok(packs)
}

/// The jobs that the store has not done, and the number of those that it has.
fn pending_jobs<'a>(planned: &'a [Planned<'a>]) -> Result<(Vec<Job<'a>>, usize)> {
    let mut pending = Vec::new();
    let mut reused = 0;
    // Two names for one set of switches share their jobs.
    let mut sets = HashSet::new();
    for pack in planned.iter().filter(|pack| sets.insert(&pack.set)) {
        let Planned { compiler, variant, switches, set, .. } = pack;
        for (id, fatbin) in &pack.fatbins {
            if compiler.stored(set, fatbin)?.is_some() {
                reused += 1;
                continue;
            }
            let tried =
                compiler.tried.iter().find(|(module, _)| module == id && *variant == DEFAULT);
            let tried = tried.map(|(_, attempt)| attempt);
            pending.push(Job { compiler, variant, switches, set, fatbin, tried });
        }
    }
    Ok((pending, reused))
}

/// Every `default` must have every module, every variant a pack, and every module its kernels.
fn faults(maker: &Maker<'_>, planned: &[Planned<'_>], ready: &[Option<Ready<'_>>]) -> Vec<String> {
    let mut faults = Vec::new();
    let mut lost = BTreeMap::new();
    for (pack, ready) in planned.iter().zip(ready) {
        let name = &pack.output.name;
        let Some(Ready { made, .. }) = ready else {
            faults.push(format!("no module compiled for `{name}`, so this run has not written it\nsee their logs, or leave that variant out"));
            continue;
        };
        if pack.variant == DEFAULT && made.missing > 0 {
            let mut damaged = maker.dll.damaged.iter().map(|damage| gaps::damage_at(damage.offset));
            let remedy = match damaged.find(|line| !maker.accepted.has_damage(line)) {
                Some(line) => gaps::remedy_for_damage(&line),
                None => "mend what their logs name and run again".into(),
            };
            faults.push(format!(
                "`{name}` lacks {}, which the runtime cannot load\n{remedy}; what has compiled is kept",
                ui::count(made.missing, "module")
            ));
        }
        lost.extend(made.lost.iter().map(|lost| (&lost.kernel, lost)));
    }
    faults.extend(gaps::complaint(lost.into_values()));
    faults
}

impl<'a> Planned<'a> {
    /// `None` if no module has compiled.
    fn stage(&self, maker: &Maker<'_>) -> Result<Option<Ready<'a>>> {
        let Self { compiler, set, .. } = self;
        let mut rows = self.fatbins.values().map(|fatbin| compiler.stored(set, fatbin));
        let Some(first) = rows.find_map(Result::transpose).transpose()? else {
            return Ok(None);
        };
        // A copy of the library, or another clock, may have compiled some. The header is today's.
        let variant = first.variant.signed_like(&compiler.probed.compilation);
        let attributes = variant.compilation.attributes_but_clock();
        let mut staged = maker.stage(&variant, self.output, &|fatbin| {
            if !self.fatbins.contains_key(&fatbin.identity.fnv) {
                return Ok(None);
            }
            let Some(row) = compiler.stored(set, fatbin)? else { return Ok(None) };
            ensure!(
                row.variant.compilation.attributes_but_clock() == attributes,
                "some modules were compiled with {}, and others with {}\nremove `{set}`, and run again",
                row.variant.compilation.attributes,
                variant.compilation.attributes
            );
            Ok(Some(row.object))
        })?;
        staged.state_contents(compiler.contents.named_by(self.switches)?);
        Ok(Some(staged))
    }
}
