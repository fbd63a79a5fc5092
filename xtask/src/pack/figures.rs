//! A kernel's *figures*: the registers, memory and code size that it takes, and its occupancy.
//!
//! They are read from a pack's code objects, and compared between two packs. A *spill* is a value
//! that the compiler had to keep in memory for want of a register.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use serde::Serialize;

use super::Pack;
use super::objects::{self, Placement};
use super::occupancy::occupancy;
use crate::formats::digest::{FatbinId, Sha256};
use crate::host::parallel;

#[derive(Serialize)]
pub struct ModuleFigures {
    pub id: FatbinId,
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
        ["wave", "vgpr", "sgpr", "vspill", "sspill", "scratch", "lds", "code", "occupancy"];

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

    /// Lanes in flight per SIMD, which can be compared across wave sizes.
    fn lanes(&self) -> Option<u64> {
        Some(self.occupancy? * u64::from(self.wave_size))
    }
}

pub fn inspect(pack: &Pack) -> Result<Vec<ModuleFigures>> {
    let header = &pack.manifest.header;
    let modules: Vec<_> = pack.manifest.modules().collect();
    parallel::map_with_progress("Reading", &modules, |&(id, module)| {
        let object = objects::check(
            pack.object_path(module),
            module.sha256,
            &header.arch,
            &Placement::Nowhere,
        )?;
        let sizes = object.code_sizes()?;
        let kernels = object.kernels()?.into_iter().map(|kernel| KernelFigures {
            wave_size: kernel.wave_size,
            vgprs: kernel.vgprs,
            sgprs: kernel.sgprs,
            vgpr_spills: kernel.vgpr_spills,
            sgpr_spills: kernel.sgpr_spills,
            scratch_bytes: kernel.scratch_bytes,
            lds_bytes: kernel.lds_bytes,
            code_bytes: sizes.get(&kernel.name).copied(),
            occupancy: occupancy(&header.arch, &kernel),
            name: kernel.name,
        });
        let kernels = kernels.collect();
        let switches = pack.manifest.switches_of(id);
        let variant = switches.variant_name(&header.switches);
        Ok(ModuleFigures {
            id,
            variant,
            switches: switches.to_string(),
            sha256: module.sha256,
            kernels,
        })
    })
}

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Status {
    Identical,
    Changed,
    MissingInA,
    MissingInB,
}

#[derive(Serialize)]
pub struct ModuleChange {
    pub id: FatbinId,
    pub status: Status,
    pub kernels: Vec<KernelChange>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct KernelChange {
    pub name: String,
    pub a: Option<KernelFigures>,
    pub b: Option<KernelFigures>,
    pub new_spills: bool,
    /// Fewer lanes in flight: half as many wave64 waves is no loss.
    pub lost_occupancy: bool,
}

/// Pairs what two lists hold under the same key.
fn paired<'a, T, K: Ord + Clone>(
    a: &'a [T],
    b: &'a [T],
    key: fn(&T) -> K,
) -> Vec<(K, Option<&'a T>, Option<&'a T>)> {
    let [a, b] =
        [a, b].map(|list| list.iter().map(|item| (key(item), item)).collect::<BTreeMap<_, _>>());
    let keys: BTreeSet<&K> = a.keys().chain(b.keys()).collect();
    keys.into_iter().map(|key| (key.clone(), a.get(key).copied(), b.get(key).copied())).collect()
}

pub fn diff(a: &[ModuleFigures], b: &[ModuleFigures]) -> Vec<ModuleChange> {
    let changes = paired(a, b, |module| module.id).into_iter().map(|(id, a, b)| {
        let status = match (a, b) {
            (None, _) => Status::MissingInA,
            (_, None) => Status::MissingInB,
            (Some(a), Some(b)) if a.sha256 == b.sha256 => Status::Identical,
            _ => Status::Changed,
        };
        let [a, b] = [a, b].map(|module| module.map_or(&[][..], |module| &module.kernels));
        let kernels = paired(a, b, |kernel| kernel.name.clone()).into_iter().map(|(name, a, b)| {
            KernelChange {
                name,
                new_spills: a.zip(b).is_some_and(|(a, b)| {
                    b.vgpr_spills > a.vgpr_spills || b.sgpr_spills > a.sgpr_spills
                }),
                lost_occupancy: a
                    .zip(b)
                    .and_then(|(a, b)| a.lanes().zip(b.lanes()))
                    .is_some_and(|(a, b)| b < a),
                a: a.cloned(),
                b: b.cloned(),
            }
        });
        ModuleChange { id, status, kernels: kernels.collect() }
    });
    changes.collect()
}
