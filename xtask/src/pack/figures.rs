//! A kernel's *figures*: the registers, memory and code size that it takes, and its occupancy.
//!
//! A *spill* is a value that the compiler had to keep in memory for want of a register.

use std::collections::HashMap;

use anyhow::Result;
use serde::Serialize;

use super::collection::{Collection, ModuleId};
use super::objects::{self, Placement};
use super::occupancy::occupancy;
use crate::formats::digest::Sha256;
use crate::host::parallel;

#[derive(Serialize)]
pub struct ModuleFigures {
    pub id: ModuleId,
    /// Both are empty in a kernel set, which does not state how it was compiled.
    pub variant: String,
    pub switches: String,
    pub sha256: Sha256,
    pub kernels: Vec<KernelFigures>,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KernelFigures {
    pub name: String,
    wave_size: u32,
    vgprs: u32,
    sgprs: u32,
    vgpr_spills: u32,
    sgpr_spills: u32,
    scratch_bytes: u32,
    lds_bytes: u32,
    code_bytes: Option<u64>,
    occupancy: Option<u64>,
}

impl KernelFigures {
    pub const LABELS: [&str; 9] =
        ["wave", "vgpr", "sgpr", "vspill", "sspill", "scratch", "lds", "code", "occ"];

    /// In the order of `LABELS`.
    pub fn cells(&self) -> Vec<String> {
        let counts = [
            self.wave_size,
            self.vgprs,
            self.sgprs,
            self.vgpr_spills,
            self.sgpr_spills,
            self.scratch_bytes,
            self.lds_bytes,
        ];
        let optional = [self.code_bytes, self.occupancy]
            .map(|value| value.map_or("-".into(), |value| value.to_string()));
        counts.iter().map(u32::to_string).chain(optional).collect()
    }

    pub fn spills_more_than(&self, other: &Self) -> bool {
        self.vgpr_spills > other.vgpr_spills || self.sgpr_spills > other.sgpr_spills
    }

    /// Lanes in flight per SIMD, which can be compared across wave sizes.
    pub fn lanes(&self) -> Option<u64> {
        Some(self.occupancy? * u64::from(self.wave_size))
    }
}

pub fn inspect(collection: &Collection) -> Result<Vec<ModuleFigures>> {
    let arch = &collection.arch;
    let modules = Vec::from_iter(&collection.objects);
    parallel::map_with_progress("Reading", &modules, |&(id, listed)| {
        let object = objects::check(listed.path.clone(), listed.sha256, arch, &Placement::Nowhere)?;
        let functions = object.symbols()?.into_iter().filter(|symbol| symbol.is_function);
        let sizes: HashMap<_, _> = functions.map(|symbol| (symbol.name, symbol.size)).collect();
        let kernels = object.kernels()?.into_iter().map(|kernel| KernelFigures {
            wave_size: kernel.wave_size,
            vgprs: kernel.vgprs,
            sgprs: kernel.sgprs,
            vgpr_spills: kernel.vgpr_spills,
            sgpr_spills: kernel.sgpr_spills,
            scratch_bytes: kernel.scratch_bytes,
            lds_bytes: kernel.lds_bytes,
            code_bytes: sizes.get(&kernel.name).copied(),
            occupancy: occupancy(arch, &kernel),
            name: kernel.name,
        });
        let kernels = kernels.collect();
        let (variant, switches) = match (collection.manifest(), id) {
            (Some(manifest), ModuleId::Fatbin(id)) => {
                let switches = manifest.switches_of(*id);
                (switches.variant_name(&manifest.header.switches), switches.to_string())
            }
            _ => Default::default(),
        };
        Ok(ModuleFigures { id: id.clone(), variant, switches, sha256: listed.sha256, kernels })
    })
}
