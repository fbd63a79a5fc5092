//! Having ZLUDA compile each fatbin of a DLL, once for each variant.
//!
//! A *job* is one fatbin in one variant. It has a process of its own, since ZLUDA may abort or hang,
//! and an object depends on what its process compiled before. It has a cache of its own, since
//! writers that share one lose rows. A job is done when its cache has the row, so a rerun continues.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use xshell::{Cmd, Shell, cmd};

use super::dll::{Dll, HashedFatbin};
use super::make::Ready;
use super::output::Output;
use super::zluda_cache::{self, Cache, Variant};
use super::{FailedModule, MANIFEST, MadePack};
use crate::formats::digest::Sha256;
use crate::formats::switches::{self, Switches};
use crate::host::lock::Lock;
use crate::host::process::{self, Ending};
use crate::host::{env, files, parallel, paths};
use crate::ui::{self, Progress};

pub struct Request {
    pub dll: Utf8PathBuf,
    pub library: Utf8PathBuf,
    pub out: Utf8PathBuf,
    /// Each pack's name and switches. The first is `default`.
    pub packs: Vec<(&'static str, Switches)>,
    pub workers: usize,
    pub cache: Utf8PathBuf,
    pub timeout: Duration,
}

pub struct Compiled {
    pub dll: Dll,
    pub packs: Vec<MadePack>,
    pub failed: Vec<FailedModule>,
    /// The jobs that were run, and those that an earlier run had done.
    pub started: usize,
    pub reused: usize,
}

struct Job<'a> {
    variant: &'static str,
    switches: &'a Switches,
    fatbin: &'a HashedFatbin,
    folder: Utf8PathBuf,
}

pub fn compile(request: &Request) -> Result<Compiled> {
    let Request { out, cache, .. } = request;
    ensure!(
        !out.join(MANIFEST).exists(),
        "`{out}` is a pack, and compile-pack writes several inside it\nname another folder"
    );
    let mut outputs = Vec::new();
    for (name, _) in &request.packs {
        let output = Output::new(&out.join(name), &[], &[&request.dll, &request.library])?;
        ensure!(
            !paths::is_within(cache, &output.place),
            "the cache `{cache}` lies inside the pack `{name}`\npass another --cache-dir"
        );
        output.stage()?;
        outputs.push(output);
    }
    let dll = Dll::scan(&request.dll)?;
    let fatbins = BTreeMap::from_iter(
        dll.fatbins
            .iter()
            .filter(|fatbin| fatbin.has_ptx)
            .map(|fatbin| (fatbin.identity.fnv, fatbin)),
    );
    ensure!(
        !fatbins.is_empty(),
        "none of the fatbins in `{}` holds PTX, so ZLUDA has nothing to compile",
        request.dll
    );
    let compiler = identify_compiler(request)?;

    fs_err::create_dir_all(cache)?;
    let _lock = Lock::acquire(&cache.join(".xtask-lock"), &format!("`{cache}`"))?;
    let mut jobs = Vec::new();
    for (variant, switches) in &request.packs {
        let folder = cache
            .join(format!("{variant}-{}", Sha256::of_value(&(compiler, &switches.0))?.prefix(12)));
        jobs.extend(fatbins.iter().map(|(id, fatbin)| Job {
            variant,
            switches,
            fatbin,
            folder: folder.join(id.to_string()),
        }));
    }
    let mut pending: Vec<&Job<'_>> = jobs.iter().filter(|job| !job.is_done()).collect();
    // The big ones first, so that the workers finish together.
    pending.sort_by_key(|job| (Reverse(job.size()), job.fatbin.offset));
    let failed = run_all(request, &pending)?;

    let mut ready = Vec::new();
    for (((name, _), output), jobs) in
        request.packs.iter().zip(&outputs).zip(jobs.chunks(fatbins.len()))
    {
        match jobs.iter().find_map(Job::result) {
            Some((_, first)) => ready.push(stage(&dll, jobs, &first, &out.join(name), output)?),
            None if ready.is_empty() => {
                bail!("no module compiled, so nothing was written{}", listed(failed.first()))
            }
            None => ui::warn(format!(
                "no module compiled as {name}, so there is no such pack from this run"
            )),
        }
    }
    let packs = ready.into_iter().map(|pack| pack.publish(&[])).collect::<Result<_>>()?;
    let (started, reused) = (pending.len(), jobs.len() - pending.len());
    Ok(Compiled { dll, packs, failed, started, reused })
}

fn listed(failed: Option<&FailedModule>) -> String {
    failed.map_or(String::new(), |failed| {
        format!("\nthe first, {}: {}\nsee `{}`", failed.id, failed.reason, failed.log)
    })
}

/// Tries the library, and gives a digest of all that decides what it compiles, but for the switches.
fn identify_compiler(request: &Request) -> Result<Sha256> {
    let (library, scratch) = (&request.library, files::Scratch::new()?);
    let build = (zluda_cache::fingerprint(library)?, files::sha256(library)?);
    let sh = Shell::new()?;
    let output = process::output(
        child(&sh, library, &request.packs[0].1, &scratch.path)?,
        request.timeout.min(process::SHORT),
    )?;
    ensure!(
        output.ending.succeeded(),
        "cannot compile with `{library}`: {}\nname ZLUDA's library, and see that it finds ROCm and an AMD GPU here",
        match output.stderr.trim() {
            "" => format!("the process that loaded it {}", output.ending),
            said => said.replace("error: ", ""),
        }
    );
    // A preloaded library, or a variable, can make HIP report another GPU.
    let names_a_gpu = |name: &String| {
        ["LD_PRELOAD", "HSA_OVERRIDE_GFX_VERSION"].contains(&&**name)
            || env::var(name).is_some_and(|value| value.starts_with("gfx"))
    };
    let variables = BTreeMap::from_iter(
        env::names().filter(names_a_gpu).map(|name| (name.clone(), env::var(&name))),
    );
    Sha256::of_value(&(
        build,
        output.stdout.lines().find(|line| line.starts_with("device: ")),
        variables,
    ))
}

/// The child, with exactly these switches and with its cache in `folder`.
fn child<'a>(
    sh: &'a Shell,
    library: &Utf8Path,
    switches: &Switches,
    folder: &Utf8Path,
) -> Result<Cmd<'a>> {
    let (xtask, library) = (std::env::current_exe()?, paths::absolute(library)?);
    let of_the_shell =
        env::names().filter(|name| name.to_uppercase().starts_with(switches::PREFIX));
    let command = of_the_shell.fold(cmd!(sh, "{xtask} load-module {library}"), Cmd::env_remove);
    // The first is for Linux, the second for d4r's ZLUDA on Windows.
    Ok(command.envs(&switches.0).env("XDG_CACHE_HOME", folder).env("ZLUDA_CACHE_DIR", folder))
}

#[derive(Default)]
struct Done {
    jobs: usize,
    size: u64,
    told: Option<Instant>,
}

fn run_all(request: &Request, jobs: &[&Job<'_>]) -> Result<Vec<FailedModule>> {
    let (progress, began) = (Progress::start("Compiling", jobs.len()), Instant::now());
    let total_size: u64 = jobs.iter().map(|job| job.size()).sum();
    let done = Mutex::new(Done::default());
    let results = parallel::map_on(request.workers, jobs, |job| {
        let failed = job.run(request)?;
        if let Some(FailedModule { variant, id, reason, log }) = &failed {
            ui::warn(format!("{id} did not compile as {variant}: {reason}\nsee `{log}`"));
        }
        let mut done = parallel::lock(&done);
        (done.jobs, done.size) = (done.jobs + 1, done.size + job.size());
        let left =
            began.elapsed().as_secs_f64() * (total_size - done.size) as f64 / done.size as f64;
        progress.advance();
        // In a pipe, a line for each of a thousand quick jobs would be too many.
        if done.told.is_none_or(|told| told.elapsed().as_secs() >= 2) {
            progress.tell(format_args!(
                "{} of {} done, about {} left",
                done.jobs,
                jobs.len(),
                ui::duration(left)
            ));
            done.told = Some(Instant::now());
        }
        Ok(failed)
    })?;
    Ok(results.into_iter().flatten().collect())
}

/// `first` is how the variant's first module was compiled. All must agree with it.
fn stage<'a>(
    dll: &Dll,
    jobs: &[Job<'_>],
    first: &Variant,
    path: &Utf8Path,
    output: &'a Output,
) -> Result<Ready<'a>> {
    let find = |fatbin: &HashedFatbin| {
        let Ok(at) = jobs.binary_search_by_key(&fatbin.identity.fnv, |job| job.fatbin.identity.fnv)
        else {
            return Ok(None);
        };
        let Some((cache, own)) = jobs[at].result() else { return Ok(None) };
        let folder = jobs[at].folder.parent().unwrap_or(&jobs[at].folder);
        let [ours, theirs] = [&own, first].map(|variant| {
            format!("{} with {}", variant.compilation.arch, variant.compilation.attributes)
        });
        ensure!(
            own.compilation == first.compilation,
            "some modules were compiled for {ours}, and others for {theirs}\nremove `{folder}`, and run again"
        );
        cache.module(&own, fatbin).with_context(|| format!("in `{}`", jobs[at].folder))
    };
    Ready::stage(dll, first, &find, path, output)
}

impl Job<'_> {
    /// Compile time goes roughly by the size of the PTX.
    fn size(&self) -> u64 {
        self.fatbin.ptx.last().map_or(1, |ptx| ptx.identity.bytes.max(1))
    }

    fn database(&self) -> Option<Utf8PathBuf> {
        let places = ["zluda/ComputeCache/zluda2.db", "zluda2.db", "zluda/ComputeCache/zluda.db"];
        places.into_iter().map(|place| self.folder.join(place)).find(|path| path.is_file())
    }

    /// Its cache and what is in that, if it has the fatbin's row.
    fn result(&self) -> Option<(Cache, Variant)> {
        let cache = Cache::open(&self.database()?, None).ok()?;
        let is_it = |variant: &&Variant| {
            variant.row_for(self.fatbin).is_some()
                && variant.compilation.switches == self.switches.clone().compared()
        };
        let variant = cache.variants.iter().find(is_it)?.clone();
        Some((cache, variant))
    }

    /// An object that was damaged in the cache is compiled again.
    fn is_done(&self) -> bool {
        self.result().is_some_and(|(cache, variant)| cache.module(&variant, self.fatbin).is_ok())
    }

    fn run(&self, request: &Request) -> Result<Option<FailedModule>> {
        // What a killed try left may be half a database.
        if self.folder.exists() {
            fs_err::remove_dir_all(&self.folder)?;
        }
        fs_err::create_dir_all(&self.folder)?;
        let (sh, log) = (Shell::new()?, self.folder.join("compile.log"));
        let place =
            [self.fatbin.offset, self.fatbin.identity.bytes].map(|number| number.to_string());
        let command = child(&sh, &request.library, self.switches, &self.folder)?
            .arg(paths::absolute(&request.dll)?)
            .args(place);
        let (mut file, mut last_words) = (fs_err::File::create_new(&log)?, VecDeque::new());
        let ending = process::stream(command, request.timeout, &mut |_, line| {
            let words: String = String::from_utf8_lossy(line)
                .trim()
                .trim_start_matches("error: ")
                .chars()
                .take(300)
                .collect();
            last_words.extend((!words.is_empty()).then_some(words));
            last_words.drain(..last_words.len().saturating_sub(6));
            Ok(file.write_all(line)?)
        })?;
        // The row is written before the object is loaded, so how the call ended does not matter.
        if self.result().is_some() {
            return Ok(None);
        }
        self.check_library(request, ending)?;
        let how = match ending {
            Ending::TimedOut(_) => format!("it {ending}; raise --timeout if it is only slow"),
            _ if ending.succeeded() => "ZLUDA loaded it, but cached no object".into(),
            Ending::Exited(status) if status.code() == Some(1) => "ZLUDA refused it".into(),
            _ => format!("its process {ending}"),
        };
        let reason = Vec::from_iter([how].into_iter().chain(last_words)).join("\n");
        Ok(Some(FailedModule {
            variant: self.variant.into(),
            id: self.fatbin.identity.fnv,
            reason,
            log,
        }))
    }

    /// Fails for what would go wrong in every job, so that hours are not spent on it.
    fn check_library(&self, request: &Request, ending: Ending) -> Result<()> {
        let library = &request.library;
        let Some(database) = self.database() else {
            ensure!(
                !ending.succeeded() || self.folder.join("zluda").exists(),
                "`{library}` does not keep its cache where XDG_CACHE_HOME or ZLUDA_CACHE_DIR says\nname a ZLUDA with d4r's patches"
            );
            return Ok(());
        };
        let variants = Cache::open(&database, None).map(|cache| cache.variants).unwrap_or_default();
        if let Some(other) = variants.iter().find(|variant| variant.row_for(self.fatbin).is_some())
        {
            bail!(
                "`{library}` was given the switches \"{}\", but compiled with \"{}\"\nonly a ZLUDA with d4r's patches knows switches and variants; otherwise leave out --switches and --variant",
                self.switches,
                other.compilation.switches
            );
        }
        Ok(())
    }
}
