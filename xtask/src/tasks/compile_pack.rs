use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use camino::{Utf8Path, Utf8PathBuf};
use serde::Serialize;

use crate::formats::code_object::GpuArch;
use crate::formats::digest::FatbinId;
use crate::formats::fatbin::Damage;
use crate::formats::switches::Switches;
use crate::host::project;
use crate::pack::variants::{self, Wanted};
use crate::pack::{FailedModule, MadePack, gaps};
use crate::settings_file::SettingsFile;
use crate::ui::{self, Report};

/// Have ZLUDA compile a DLL into a pack for each variant, for any GPU
///
/// It exits 1, with the packs written, if `default` lacks a module, a variant got none, a kernel is lost or
/// a fatbin is damaged.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  cargo xtask compile-pack app.dll runtime/zluda/libcuda.so build/packs --arch gfx1101 gfx1201 --variant max-ilp wave64 \\\n    --switches D4R_ZLUDA_IGNORE_DENORMAL=1,D4R_ZLUDA_IMPLICIT_MAX_BLOCK=256,D4R_ZLUDA_WMMA=1,D4R_ZLUDA_WMMA_FP8=1"
)]
pub struct CompilePack {
    /// The library that holds the CUDA fatbins
    dll: Utf8PathBuf,
    /// ZLUDA's library
    libcuda: Utf8PathBuf,
    /// The folder for the packs: `default`, and one for each variant
    out: Utf8PathBuf,
    /// The D4R_ZLUDA_* switches that the program runs with, as KEY=VALUE,KEY=VALUE [default: the `switches` setting]
    ///
    /// With neither, it refuses if your shell has some; "" asks for none. D4R_ZLUDA_WMMA_FP8_NATIVE is 1
    /// unless they or your shell set it, as in d4r's launchers.
    #[arg(long, value_name = "SET", value_parser = variants::parse_switches)]
    switches: Option<Switches>,
    /// The variants beside `default`: max-ilp, max-memory-clause, iterative-ilp, iterative-minreg,
    /// iterative-maxocc, wave64, all, or your own as NAME=KEY=VALUE,KEY=VALUE
    ///
    /// To merge your own, pass --allow for each switch but the scheduler and the wave size. One with
    /// another `fp8native` never merges.
    #[arg(long, num_args = 1.., value_name = "NAME")]
    variant: Vec<Wanted>,
    /// Compile for these GPUs, into OUT/VARIANT/GFX, with no GPU and no ROCm [default: the GPU that is here]
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "GFX", value_parser = target)]
    arch: Vec<GpuArch>,
    /// The clock of those GPUs, from which only `nanosleep` is compiled
    #[arg(long, value_name = "KHZ", requires = "arch", default_value_t = 2_124_000, value_parser = clap::value_parser!(u32).range(100_000..=100_000_000))]
    clock_rate: u32,
    /// Compile the variants only for the modules that these profiles launch
    #[arg(long, num_args = 1.., value_name = "FILE")]
    profile: Vec<Utf8PathBuf>,
    /// Let the packs lack these kernels, which ZLUDA leaves out, or these damaged fatbins
    ///
    /// A C++ template stands for all its instances, and a damaged fatbin is named damaged:byte-N.
    #[arg(long, num_args = 1.., value_name = "NAME")]
    accept_lost: Vec<String>,
    /// How many modules compile at once [default: one for each core that has 2.6 GB free]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// Where compiled modules and logs are kept between runs [default: OUT.cache]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<Utf8PathBuf>,
    /// The time limit for one module
    #[arg(long, value_name = "SECONDS", default_value_t = 4 * 3600, value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
}

fn target(name: &str) -> Result<GpuArch> {
    let target = GpuArch::of_device(name.trim())?;
    if target.is_generic() || target.as_str().len() > 32 {
        bail!("the runtime wants the GPU's own name, such as gfx1101");
    }
    Ok(target)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Packs {
    /// Whether `default` has every module, every variant a pack, and every module its kernels.
    passed: bool,
    fatbins: usize,
    damaged: Vec<Damage>,
    packs: Vec<MadePack>,
    failed: Vec<FailedModule>,
    /// The modules that were compiled now, and those that an earlier run had compiled.
    compiled: usize,
    reused: usize,
    cache: Utf8PathBuf,
    /// The clock that `--arch` gave, and the modules that depend on the clock.
    clock_rate: Option<u32>,
    need_clock: Vec<FatbinId>,
}

impl CompilePack {
    #[cfg(not(sqlite))]
    pub fn run(self, _root: Option<&Utf8Path>) -> Result<Packs> {
        Err(super::needs_sqlite("compile-pack"))
    }

    #[cfg(sqlite)]
    pub fn run(self, root: Option<&Utf8Path>) -> Result<Packs> {
        use crate::host::paths;
        use crate::pack::compile::{self, Compiled, Request};
        use crate::profiles::file::launched_kernels;

        let common = match self.switches {
            Some(given) => Some(given),
            None => switches_setting(root)?,
        };
        let profiles = self.profile.iter().map(|file| Ok((file.clone(), launched_kernels(file)?)));
        let beside_out = format!("{}.cache", paths::resolve(&self.out)?);
        let request = Request {
            variants: variants::resolve(common, &self.variant)?,
            profiles: profiles.collect::<Result<_>>()?,
            targets: BTreeSet::from_iter(self.arch).into_iter().collect(),
            clock_rate: self.clock_rate,
            dll: self.dll,
            library: self.libcuda,
            out: self.out,
            accepted: gaps::Accepted(self.accept_lost),
            workers: self.jobs.map(usize::from),
            cache: paths::resolve(&self.cache_dir.unwrap_or(beside_out.into()))?,
            timeout: std::time::Duration::from_secs(self.timeout),
        };
        let Compiled { dll, packs, faults, failed, started, reused } = compile::compile(&request)?;
        faults.iter().for_each(|fault| ui::error(fault));
        Ok(Packs {
            passed: faults.is_empty(),
            fatbins: dll.fatbins.len(),
            need_clock: dll.needing_clock(),
            clock_rate: (!request.targets.is_empty()).then_some(request.clock_rate),
            damaged: dll.damaged,
            packs,
            compiled: started - failed.len(),
            failed,
            reused,
            cache: request.cache,
        })
    }
}

fn switches_setting(root: Option<&Utf8Path>) -> Result<Option<Switches>> {
    let Some(root) = project::find_root(root)? else { return Ok(None) };
    let text = SettingsFile::read(&root)?.switches;
    text.as_deref().map(variants::parse_switches).transpose().context("the setting `switches`")
}

impl Report for Packs {
    fn text(&self) -> String {
        let targets = BTreeSet::from_iter(self.packs.iter().map(|pack| pack.arch.as_str()));
        let mut lines = vec![format!(
            "{} for {}: {} compiled, {} reused, {} failed",
            ui::count(self.fatbins, "fatbin"),
            Vec::from_iter(targets).join(", "),
            self.compiled,
            self.reused,
            self.failed.len()
        )];
        lines.extend(self.packs.iter().map(MadePack::to_string));
        if let Some(rate) = self.clock_rate
            && !self.need_clock.is_empty()
        {
            let modules =
                Vec::from_iter(self.need_clock.iter().map(FatbinId::to_string)).join(", ");
            lines.push(format!(
                "`nanosleep` waits as if the clock were {rate} kHz (--clock-rate) in {modules}"
            ));
        }
        lines.join("\n")
    }

    fn succeeded(&self) -> bool {
        self.passed
    }
}
