//! How two collections, A and B, differ.
//!
//! Modules are paired by their ids. A new version of a DLL gives a module another id, so the kernels
//! of the modules that are left over are paired by name.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Serialize;

use super::collection::{Collection, Layout, ModuleId};
use super::figures::{KernelFigures, ModuleFigures};
use super::kernel_set::LIST;
use crate::host::files;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Status {
    Identical,
    Changed,
    MissingInA,
    MissingInB,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ModuleChange {
    pub id: ModuleId,
    /// The modules of B that have its kernels, if they have other ids.
    pub ids_in_b: Vec<ModuleId>,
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

/// The kernels of B's modules that A lacks, by name, until they are paired.
type Unpaired<'a> = BTreeMap<&'a str, Vec<(&'a ModuleFigures, &'a KernelFigures)>>;

pub fn of_modules(a: &[ModuleFigures], b: &[ModuleFigures]) -> Vec<ModuleChange> {
    let mut only_in_b = BTreeMap::from_iter(b.iter().map(|module| (&module.id, module)));
    let pairs = Vec::from_iter(a.iter().map(|module| (module, only_in_b.remove(&module.id))));
    let mut unpaired = Unpaired::new();
    for module in only_in_b.values() {
        for kernel in &module.kernels {
            unpaired.entry(&kernel.name).or_default().push((module, kernel));
        }
    }
    let mut changes = Vec::new();
    for (module, namesake) in pairs {
        changes.push(match namesake {
            Some(other) => {
                let status =
                    if module.sha256 == other.sha256 { Status::Identical } else { Status::Changed };
                change(&module.id, status, &module.kernels, &other.kernels)
            }
            None => pair_by_kernels(module, &mut unpaired),
        });
    }
    for module in only_in_b.values() {
        let is_left = |kernel: &&KernelFigures| {
            unpaired[&*kernel.name].iter().any(|(owner, _)| owner.id == module.id)
        };
        let left = Vec::from_iter(module.kernels.iter().filter(is_left).cloned());
        if !left.is_empty() || module.kernels.is_empty() {
            changes.push(change(&module.id, Status::MissingInA, &[], &left));
        }
    }
    changes.sort_by(|a, b| a.id.cmp(&b.id));
    changes
}

fn pair_by_kernels(module: &ModuleFigures, unpaired: &mut Unpaired<'_>) -> ModuleChange {
    let is_same = |other: &ModuleFigures| other.sha256 == module.sha256;
    let partners = module.kernels.iter().filter_map(|kernel| {
        let namesakes = unpaired.get_mut(&*kernel.name).filter(|kernels| !kernels.is_empty())?;
        Some(
            namesakes
                .remove(namesakes.iter().position(|namesake| is_same(namesake.0)).unwrap_or(0)),
        )
    });
    let (owners, kernels): (Vec<&ModuleFigures>, Vec<KernelFigures>) =
        partners.map(|(owner, kernel)| (owner, kernel.clone())).unzip();
    let status = match owners.iter().all(|owner| is_same(owner)) {
        _ if owners.is_empty() => Status::MissingInB,
        true => Status::Identical,
        false => Status::Changed,
    };
    let mut ids_in_b = Vec::from_iter(owners.iter().map(|owner| owner.id.clone()));
    ids_in_b.sort();
    ids_in_b.dedup();
    ModuleChange { ids_in_b, ..change(&module.id, status, &module.kernels, &kernels) }
}

fn change(id: &ModuleId, status: Status, a: &[KernelFigures], b: &[KernelFigures]) -> ModuleChange {
    let mut pairs = BTreeMap::<&str, [Option<&KernelFigures>; 2]>::new();
    for (side, kernels) in [a, b].into_iter().enumerate() {
        kernels
            .iter()
            .for_each(|kernel| pairs.entry(&kernel.name).or_default()[side] = Some(kernel));
    }
    let kernels = pairs.into_iter().map(|(name, [a, b])| KernelChange {
        name: name.into(),
        new_spills: a.zip(b).is_some_and(|(a, b)| b.spills_more_than(a)),
        lost_occupancy: a
            .zip(b)
            .and_then(|(a, b)| a.lanes().zip(b.lanes()))
            .is_some_and(|(a, b)| b < a),
        a: a.cloned(),
        b: b.cloned(),
    });
    ModuleChange { id: id.clone(), ids_in_b: Vec::new(), status, kernels: kernels.collect() }
}

/// The names of all else that differs and that the runtime reads.
pub fn of_the_rest(a: &Collection, b: &Collection) -> Result<Vec<String>> {
    let mut ours = facts(a)?;
    let mut theirs = facts(b)?;
    if a.is_set() != b.is_set() {
        ours.retain(|name, _| name == "target");
        theirs.retain(|name, _| name == "target");
    }
    ours.retain(|name, value| theirs.remove(name).as_ref() != Some(value));
    Ok(ours.into_keys().chain(theirs.into_keys()).collect())
}

fn facts(collection: &Collection) -> Result<BTreeMap<String, String>> {
    let mut facts = BTreeMap::from([("target".to_string(), collection.arch.to_string())]);
    match &collection.layout {
        Layout::Pack(manifest) => {
            let header = &manifest.header;
            let empty = manifest.entries.values().filter(|entry| entry.module.is_none());
            facts.extend([
                ("DLL".into(), header.dll.clone().unwrap_or_default()),
                ("switches".into(), header.switches.to_string()),
                ("fp8native".into(), header.fp8native.to_string()),
                ("empty entries".into(), empty.map(|entry| format!("{entry}\n")).collect()),
            ]);
        }
        Layout::Set(set) => {
            for file in &set.other_files {
                let value = match &set.list {
                    Some(list) if file == LIST => format!("{:?}", list.hashes),
                    _ => files::sha256(&collection.folder.join(file))?.to_string(),
                };
                facts.insert(file.to_string(), value);
            }
        }
    }
    Ok(facts)
}
