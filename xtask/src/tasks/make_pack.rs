use anyhow::Result;
use camino::Utf8PathBuf;
use serde::Serialize;

use crate::formats::code_object::GpuArch;
use crate::formats::fatbin::Damage;
use crate::formats::switches::Switches;
use crate::pack::MadePack;
use crate::ui::{self, Report};

/// Make packs from a DLL and the objects in ZLUDA's cache
///
/// It opens the cache read-only, and takes for each fatbin the last PTX that has an object. Missing modules
/// and lost kernels are recorded, for verify-pack to judge.
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  cargo xtask make-pack app.dll ~/.cache/zluda/ComputeCache/zluda2.db runtime/zluda/libcuda.so build/packs --all-variants"
)]
pub struct MakePack {
    /// The library that holds the CUDA fatbins
    dll: Utf8PathBuf,
    /// ZLUDA's compile cache, zluda2.db
    cache_db: Utf8PathBuf,
    /// The ZLUDA library that filled the cache: the very file, not a copy
    libcuda: Utf8PathBuf,
    /// The pack to write, or with --all-variants the folder for the packs
    out: Utf8PathBuf,
    /// The switch set, as KEY=VALUE,KEY=VALUE; needed if the cache holds several
    #[arg(long, value_name = "SET", conflicts_with = "all_variants")]
    switches: Option<Switches>,
    /// The GPU, such as gfx1101; needed if the cache holds several
    #[arg(long, value_name = "GFX", value_parser = GpuArch::of_device)]
    arch: Option<GpuArch>,
    /// Use only objects with this attribute; needed if a switch set has several values of it
    #[arg(long, value_name = "KEY=VALUE", value_parser = key_and_value)]
    attribute: Vec<(String, String)>,
    /// Write a pack for each switch set, in a folder named after it
    ///
    /// Each is named by how it differs from `default`. Rows that differ only in the clock make one pack.
    #[arg(long)]
    all_variants: bool,
}

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    text.split_once('=')
        .map(|(key, value)| (key.into(), value.into()))
        .ok_or("write it as KEY=VALUE")
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Made {
    fatbins: usize,
    ptx_entries: usize,
    damaged: Vec<Damage>,
    packs: Vec<MadePack>,
}

impl MakePack {
    #[cfg(not(sqlite))]
    pub fn run(self) -> Result<Made> {
        Err(super::needs_sqlite("make-pack"))
    }

    #[cfg(sqlite)]
    pub fn run(self) -> Result<Made> {
        use crate::pack::MANIFEST;
        use crate::pack::compile::make::Maker;
        use crate::pack::compile::selection::{self, Selection};
        use crate::pack::compile::zluda_cache::Cache;
        use crate::pack::dll::Dll;
        use crate::pack::gaps::{self, Accepted};
        use crate::pack::output::Output;

        let cache = Cache::of_library(&self.cache_db, &self.libcuda)?;
        anyhow::ensure!(
            !(self.all_variants && self.out.join(MANIFEST).exists()),
            "`{}` is a pack, and --all-variants writes several inside it\nname another folder",
            self.out
        );
        let selection = Selection {
            arch: self.arch,
            switches: self.switches,
            attributes: self.attribute,
            all_variants: self.all_variants,
        };
        let mut packs = Vec::new();
        for (variant, folder) in selection::select(&cache, &selection, &self.out)? {
            let output = Output::new(&folder, &[], &[&self.dll, &self.cache_db, &self.libcuda])?;
            // A trial, so that a refusal comes before the long scan.
            output.stage()?;
            packs.push((variant, output));
        }
        let dll = Dll::scan(&self.dll)?;
        let library = crate::host::files::sha256(&self.libcuda)?;
        let maker = Maker { dll: &dll, library, accepted: &Accepted::default() };
        let packs = maker.make(&cache, &packs)?;
        for complaint in packs.iter().filter_map(|pack| gaps::complaint(&pack.lost)) {
            ui::warn(complaint);
        }
        Ok(Made {
            fatbins: dll.fatbins.len(),
            ptx_entries: dll.ptx_count(),
            damaged: dll.damaged,
            packs,
        })
    }
}

impl Report for Made {
    fn text(&self) -> String {
        let mut text = format!(
            "{} with {} of PTX",
            ui::count(self.fatbins, "fatbin"),
            ui::count(self.ptx_entries, "text")
        );
        if !self.damaged.is_empty() {
            text += &format!("; {} damaged", self.damaged.len());
        }
        text + &self.packs.iter().map(|pack| format!("\n{pack}")).collect::<String>()
    }
}
