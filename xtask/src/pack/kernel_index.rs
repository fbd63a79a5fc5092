//! Finding a pack's kernels by the names that people and profilers use.
//!
//! One name may mean several kernels: two modules may have the same symbol, and a short name fits
//! every instance of a C++ template.

use std::collections::HashMap;

use anyhow::Result;

use super::Pack;
use crate::formats::kernel_name;
use crate::formats::manifest::KernelId;
use crate::host::parallel;

/// d4r's Linux bridge logs only this many bytes of a name.
const LONGEST_LOGGED: usize = 127;

#[derive(Default)]
pub struct KernelIndex {
    pub kernels: Vec<KernelId>,
    by_symbol: HashMap<String, Vec<KernelId>>,
    by_spelling: HashMap<String, Vec<KernelId>>,
}

impl KernelIndex {
    pub fn of(pack: &Pack) -> Result<Self> {
        let modules: Vec<_> = pack.manifest.modules().collect();
        let kernels = parallel::map(&modules, |(id, module)| {
            let kernels = pack.kernels(module)?.into_iter();
            Ok(kernels
                .map(|kernel| KernelId { module: *id, symbol: kernel.name })
                .collect::<Vec<_>>())
        })?;
        Ok(Self::new(kernels.concat()))
    }

    pub fn new(kernels: Vec<KernelId>) -> Self {
        let mut index = Self { kernels, ..Self::default() };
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
    pub fn find(&self, name: &str) -> &[KernelId] {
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
