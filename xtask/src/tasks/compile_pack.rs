use anyhow::{Result, ensure};
use camino::Utf8PathBuf;
use clap::builder::PossibleValuesParser;
use serde::Serialize;

use crate::formats::fatbin::Damage;
use crate::formats::switches::{self, Switches, VARIANTS};
use crate::pack::{FailedModule, MadePack};
use crate::ui::{self, Report};

/// Have ZLUDA compile a DLL into a pack for each variant, on all cores
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  cargo xtask compile-pack app.dll runtime/zluda/libcuda.so build/packs --switches D4R_ZLUDA_WMMA=1 --variant max-ilp wave64"
)]
pub struct CompilePack {
    /// The library that holds the CUDA fatbins
    dll: Utf8PathBuf,
    /// ZLUDA's library
    libcuda: Utf8PathBuf,
    /// The folder for the packs: `default`, and one for each variant
    out: Utf8PathBuf,
    /// The D4R_ZLUDA_* switches of every pack, as KEY=VALUE,KEY=VALUE; the shell's are not used
    #[arg(long, value_name = "SET", value_parser = common_switches)]
    switches: Option<Switches>,
    /// The variants to compile beside `default`
    #[arg(long, num_args = 1.., value_delimiter = ',', value_name = "NAME", value_parser = variant_names())]
    variant: Vec<String>,
    /// How many modules compile at once [default: the number of cores]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// Where compiled modules and logs are kept between runs [default: OUT.cache]
    #[arg(long, value_name = "DIR")]
    cache_dir: Option<Utf8PathBuf>,
    /// The time limit for one module
    #[arg(long, value_name = "SECONDS", default_value_t = 1800, value_parser = clap::value_parser!(u64).range(1..))]
    timeout: u64,
}

fn variant_names() -> PossibleValuesParser {
    PossibleValuesParser::new(VARIANTS.iter().map(|(name, ..)| *name).chain(["default", "all"]))
}

fn common_switches(text: &str) -> Result<Switches> {
    let set: Switches = text.parse()?;
    let is_switch = |key: &String| {
        key.starts_with(switches::PREFIX)
            && key.chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_')
    };
    ensure!(
        set.0.keys().all(is_switch),
        "each key must be in capitals, and start with {}",
        switches::PREFIX
    );
    ensure!(set.without_variant() == set, "choose the scheduler and the wave size with --variant");
    Ok(set)
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Packs {
    /// Whether `default` has every module, and every variant a pack.
    passed: bool,
    fatbins: usize,
    damaged: Vec<Damage>,
    packs: Vec<MadePack>,
    failed: Vec<FailedModule>,
    /// The modules that were compiled now, and those that an earlier run had compiled.
    compiled: usize,
    reused: usize,
    cache: Utf8PathBuf,
}

impl CompilePack {
    #[cfg(not(sqlite))]
    pub fn run(self) -> Result<Packs> {
        Err(super::needs_sqlite("compile-pack"))
    }

    #[cfg(sqlite)]
    pub fn run(self) -> Result<Packs> {
        use crate::host::{parallel, paths};
        use crate::pack::compile::{self, Compiled, Request};

        let common = self.switches.unwrap_or_default();
        let mut packs = vec![("default", common.clone())];
        for (name, key, value) in VARIANTS {
            if self.variant.iter().any(|asked| asked == name || asked == "all") {
                let mut switches = common.clone();
                switches.0.insert(key.into(), value.into());
                packs.push((name, switches));
            }
        }
        let beside_out = format!("{}.cache", paths::resolve(&self.out)?);
        let request = Request {
            dll: self.dll,
            library: self.libcuda,
            out: self.out,
            packs,
            workers: self.jobs.map_or(parallel::cores(), usize::from),
            cache: paths::resolve(&self.cache_dir.unwrap_or(beside_out.into()))?,
            timeout: std::time::Duration::from_secs(self.timeout),
        };
        let Compiled { dll, packs, failed, started, reused } = compile::compile(&request)?;
        let lacking = packs.first().map_or(0, |default| default.missing);
        if lacking > 0 {
            ui::error(&format!(
                "`default` lacks {}, which the runtime cannot load\nmend what their logs name and run again; what has compiled is kept",
                ui::count(lacking, "module")
            ));
        }
        Ok(Packs {
            passed: lacking == 0 && packs.len() == request.packs.len(),
            fatbins: dll.fatbins.len(),
            damaged: dll.damaged,
            packs,
            compiled: started - failed.len(),
            failed,
            reused,
            cache: request.cache,
        })
    }
}

impl Report for Packs {
    fn text(&self) -> String {
        let arch = self.packs.first().map_or("", |pack| pack.arch.as_str());
        let packs: String = self.packs.iter().map(|pack| format!("\n{pack}")).collect();
        format!(
            "{} for {arch}: {} compiled, {} reused, {} failed{packs}",
            ui::count(self.fatbins, "fatbin"),
            self.compiled,
            self.reused,
            self.failed.len()
        )
    }

    fn succeeded(&self) -> bool {
        self.passed
    }
}
