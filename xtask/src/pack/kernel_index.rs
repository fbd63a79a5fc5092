//! Finding a collection's kernels by the names that people and profilers use.
//!
//! One name may mean several kernels: two modules may have the same symbol, and a short name fits
//! every instance of a C++ template.

use std::collections::HashMap;

use anyhow::Result;

use super::collection::{Collection, ModuleId};
use crate::formats::digest::FatbinId;
use crate::formats::kernel_name;
use crate::formats::manifest::KernelId;
use crate::host::parallel;

/// d4r's Linux bridge logs only this many bytes of a name.
const LONGEST_LOGGED: usize = 127;

pub struct KernelIndex<M = FatbinId> {
    pub kernels: Vec<KernelId<M>>,
    by_symbol: HashMap<String, Vec<KernelId<M>>>,
    by_spelling: HashMap<String, Vec<KernelId<M>>>,
}

impl KernelIndex<ModuleId> {
    pub fn of(collection: &Collection) -> Result<Self> {
        let kernels = parallel::map(&Vec::from_iter(collection.objects.keys()), |&id| {
            let kernels = collection.kernels(id)?.into_iter();
            Ok(Vec::from_iter(
                kernels.map(|kernel| KernelId { module: id.clone(), symbol: kernel.name }),
            ))
        })?;
        Ok(Self::new(kernels.concat()))
    }
}

impl<M: Clone> KernelIndex<M> {
    pub fn new(kernels: Vec<KernelId<M>>) -> Self {
        let mut index = Self { kernels, by_symbol: HashMap::new(), by_spelling: HashMap::new() };
        for kernel in &index.kernels {
            index.by_symbol.entry(kernel.symbol.clone()).or_default().push(kernel.clone());
            if let Some(cut) =
                kernel.symbol.get(..LONGEST_LOGGED).filter(|cut| *cut != kernel.symbol)
            {
                index.by_symbol.entry(cut.into()).or_default().push(kernel.clone());
            }
            for spelling in kernel_name::spellings(&kernel.symbol) {
                index.by_spelling.entry(spelling).or_default().push(kernel.clone());
            }
        }
        index
    }

    /// Every kernel that `name` may mean.
    pub fn find(&self, name: &str) -> &[KernelId<M>] {
        let name = kernel_name::undecorated(name);
        let found = self
            .by_symbol
            .get(name)
            .or_else(|| self.by_spelling.get(&kernel_name::normal_form(name)));
        // A C kernel's symbol has no parameters, though a profiler may print them.
        let found = found.or_else(|| self.by_symbol.get(kernel_name::without_parameters(name)));
        found.map_or(&[], Vec::as_slice)
    }
}
