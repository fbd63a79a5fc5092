//! A program's DLL, read for what identifies its fatbins and their PTX.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;

use anyhow::{Context, Result, bail};
use camino::Utf8Path;

use crate::formats::digest::{FatbinId, Fnv, Identity, Sha256};
use crate::formats::fatbin::{self, Damage, Fatbin, Ptx};
use crate::formats::manifest::KernelId;
use crate::host::{files, interrupt, parallel};
use crate::ui;

pub struct Dll {
    pub name: String,
    pub sha256: Sha256,
    pub fatbins: Vec<HashedFatbin>,
    pub damaged: Vec<Damage>,
}

pub struct HashedFatbin {
    pub offset: u64,
    pub identity: Identity,
    pub has_ptx: bool,
    /// The entries that could be read.
    pub ptx: Vec<Ptx>,
}

impl HashedFatbin {
    /// Compile time goes roughly by the size of the PTX.
    pub fn work(&self) -> u64 {
        self.ptx.last().map_or(1, |ptx| ptx.identity.bytes.max(1))
    }
}

impl Dll {
    pub fn scan(path: &Utf8Path) -> Result<Self> {
        let (found, sha256) = parallel::join(|| Self::read_fatbins(path), || files::sha256(path));
        let (fatbins, damaged) = found?;
        for Damage { offset, problem } in damaged.iter().take(20) {
            ui::warn(format_args!("`{path}` has a damaged fatbin at byte {offset}: {problem}"));
        }
        let name = path.file_name().unwrap_or("").replace(char::is_control, " ");
        Ok(Self { name, sha256: sha256?, fatbins, damaged })
    }

    fn read_fatbins(path: &Utf8Path) -> Result<(Vec<HashedFatbin>, Vec<Damage>)> {
        let mut file = files::open(path)?;
        let fatbin::FatbinScan { fatbins, mut damaged } =
            interrupt::abandoning(move || fatbin::find(&mut file))
                .with_context(|| format!("`{path}`"))?;
        if fatbins.is_empty() {
            let damage: String = damaged
                .iter()
                .take(5)
                .map(|damage| {
                    format!("\nthe one at byte {} is damaged: {}", damage.offset, damage.problem)
                })
                .collect();
            bail!(
                "`{path}` holds no whole CUDA fatbin{damage}\nname the library whose kernels ZLUDA compiled"
            );
        }
        let large_text = Mutex::new(());
        let hashed = parallel::map_with_progress("Reading", &fatbins, |fatbin| {
            hash(path, fatbin, &large_text)
        })?;
        let (fatbins, damage): (Vec<_>, Vec<Vec<_>>) = hashed.into_iter().unzip();
        damaged.extend(damage.into_iter().flatten());
        Ok((fatbins, damaged))
    }

    /// The fatbins that ZLUDA can compile, each once.
    pub fn with_ptx(&self) -> BTreeMap<FatbinId, &HashedFatbin> {
        let fatbins = self.fatbins.iter().filter(|fatbin| !fatbin.ptx.is_empty());
        fatbins.map(|fatbin| (fatbin.identity.fnv, fatbin)).collect()
    }

    pub fn kernels(&self) -> Vec<KernelId> {
        let mut kernels = Vec::new();
        for (module, fatbin) in self.with_ptx() {
            let symbols = fatbin.ptx.iter().flat_map(|ptx| ptx.outline.kernels.clone());
            kernels.extend(symbols.map(|symbol| KernelId { module, symbol }));
        }
        kernels
    }

    /// For each kernel, the hashes of the PTX texts that define it.
    pub fn ptx_hashes(&self) -> BTreeMap<&str, BTreeSet<Fnv>> {
        let mut hashes = BTreeMap::<&str, BTreeSet<Fnv>>::new();
        for ptx in self.fatbins.iter().flat_map(|fatbin| &fatbin.ptx) {
            for kernel in &ptx.outline.kernels {
                hashes.entry(kernel).or_default().insert(ptx.identity.fnv);
            }
        }
        hashes
    }

    /// The modules that are compiled from the GPU's clock rate.
    pub fn needing_clock(&self) -> Vec<FatbinId> {
        let mut fatbins = self.with_ptx();
        fatbins.retain(|_, fatbin| fatbin.ptx.iter().any(|ptx| ptx.outline.needs_clock));
        fatbins.into_keys().collect()
    }

    pub fn ptx_count(&self) -> usize {
        self.fatbins.iter().map(|fatbin| fatbin.ptx.len()).sum()
    }
}

fn hash(
    path: &Utf8Path,
    fatbin: &Fatbin,
    large_text: &Mutex<()>,
) -> Result<(HashedFatbin, Vec<Damage>)> {
    let mut file = fs_err::File::open(path)?;
    let (mut ptx, mut damaged) = (Vec::new(), Vec::new());
    for entry in &fatbin.ptx {
        // Large texts are unpacked one at a time, so that memory stays low on any number of cores.
        let _turn = (entry.is_compressed() && entry.bytes > 4 * files::MIB)
            .then(|| parallel::lock(large_text));
        match entry.examine(&mut file) {
            Ok(text) => ptx.push(text),
            Err(error) => damaged.push(Damage {
                offset: fatbin.offset,
                problem: format!("a PTX entry cannot be read: {error:#}"),
            }),
        }
    }
    Ok((
        HashedFatbin {
            offset: fatbin.offset,
            identity: fatbin.identity(&mut file)?,
            has_ptx: !fatbin.ptx.is_empty(),
            ptx,
        },
        damaged,
    ))
}
