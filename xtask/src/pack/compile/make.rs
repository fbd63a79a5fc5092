//! Making packs from a DLL's fatbins and the objects that ZLUDA compiled for them.
//!
//! ZLUDA's cache knows an object by the BLAKE3 of its PTX, and a pack knows it by the id of its
//! fatbin. Reading the DLL gives both, and so ties the two together.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::{Context, Result, bail, ensure};

use super::zluda_cache::{Cache, Object, Variant};
use crate::formats::digest::{FatbinId, Sha256};
use crate::formats::fatbin::Damage;
use crate::formats::manifest::{self, Entry, HeaderLine, KernelId, Lost, Manifest, Module};
use crate::host::interrupt;
use crate::pack::dll::{Dll, HashedFatbin};
use crate::pack::gaps::{self, Accepted};
use crate::pack::output::{IsAtHand, Output, StagedPack};
use crate::pack::{MISSING, MODULES, MadePack};
use crate::ui;

/// Gives a fatbin's object, if it has one.
pub type FindObject<'a> = &'a dyn for<'f> Fn(&'f HashedFatbin) -> Result<Option<Object<'f>>>;

/// What all the packs of one run have in common.
pub struct Maker<'a> {
    pub dll: &'a Dll,
    /// The digest of ZLUDA's library.
    pub library: Sha256,
    pub accepted: &'a Accepted,
}

/// A pack that has only to be published.
pub struct Ready<'a> {
    staged: StagedPack<'a>,
    manifest: Manifest,
    pub made: MadePack,
}

impl Maker<'_> {
    /// Stages every pack before it publishes the first.
    pub fn make(&self, cache: &Cache, packs: &[(Variant, Output)]) -> Result<Vec<MadePack>> {
        let mut ready = Vec::new();
        for (variant, output) in packs {
            if !self.dll.fatbins.iter().any(|fatbin| variant.row_for(fatbin).is_some()) {
                ui::warn(format_args!("nothing of this DLL is among the cache's {variant}"));
                continue;
            }
            ready.push(self.stage(variant, output, &|fatbin| {
                cache.object_for(variant, fatbin).map_err(|error| {
                    anyhow::anyhow!("{error:#}\ndelete the cache and let ZLUDA fill it again")
                })
            })?);
        }
        ensure!(
            !ready.is_empty(),
            "none of the DLL's {} has an object in the cache\nrun the program under this ZLUDA build first, or use `cargo xtask compile-pack`",
            ui::count(self.dll.fatbins.len(), "fatbin")
        );
        ready.into_iter().map(|pack| pack.publish(&|object| cache.holds(object))).collect()
    }

    /// Writes the objects and `missing.txt`. `variant` gives the header.
    pub fn stage<'a>(
        &self,
        variant: &Variant,
        output: &'a Output,
        find: FindObject<'_>,
    ) -> Result<Ready<'a>> {
        let staged = output.stage()?;
        let mut manifest = self.header(variant)?;
        let mut missing = BTreeMap::new();
        let mut lost = Vec::new();
        let mut seen = HashMap::new();
        for Damage { offset, .. } in &self.dll.damaged {
            let line = gaps::damage_at(*offset);
            if self.accepted.has_damage(&line) {
                manifest.header.lines.push(HeaderLine::Text(format!("# accepted {line}")));
            } else {
                missing.insert(*offset, line);
            }
        }
        for (index, fatbin) in self.dll.fatbins.iter().enumerate() {
            interrupt::check()?;
            let id = fatbin.identity.fnv;
            if let Some(earlier) = seen.insert(id, fatbin.identity) {
                ensure!(
                    earlier == fatbin.identity,
                    "two different fatbins have the hash {id}, which a pack cannot tell apart"
                );
                continue;
            }
            let module = match find(fatbin)? {
                Some(object) => {
                    let name = format!("{id}.co");
                    fs_err::write(staged.folder().join(MODULES).join(&name), &object.bytes)?;
                    lost.extend(lost_kernels(id, &object));
                    let ptx = object.ptx.identity;
                    let sha256 = Sha256::of(&object.bytes);
                    Some(Module { ptx, sha256, file: name.parse()? })
                }
                None if fatbin.has_ptx => {
                    missing.insert(fatbin.offset, format!("{index}:{id}"));
                    continue;
                }
                None => None,
            };
            manifest
                .entries
                .insert(id, Entry { fatbin: fatbin.identity, module, surplus: Vec::new() });
        }
        let lines = missing.values().map(|line| format!("{line}\n"));
        fs_err::write(staged.folder().join(MISSING), String::from_iter(lines))?;
        self.accepted.mark(&mut lost);
        manifest.header.lines.extend(lost.iter().cloned().map(HeaderLine::Lost));
        let modules = manifest.modules().count();
        let made = MadePack {
            path: output.name.clone(),
            arch: manifest.header.arch.clone(),
            switches: manifest.header.switches.to_string(),
            modules,
            empty: manifest.entries.len() - modules,
            missing: missing.len(),
            lost,
        };
        Ok(Ready { staged, manifest, made })
    }

    /// Read back through the parser, so that nothing from the cache becomes a line that it would refuse.
    fn header(&self, variant: &Variant) -> Result<Manifest> {
        let dll = self.dll;
        let compilation = &variant.compilation;
        serde_json::from_str::<serde_json::Value>(&compilation.attributes)
            .context("the cache's `backend_key` is not JSON")?;
        let lines = [
            format!("# microcuda pack for {}", dll.name),
            format!("# dll sha256 {}", dll.sha256),
            format!("# zluda {}", variant.zluda_version),
            format!("# attributes {}", compilation.attributes),
            format!("arch {}", compilation.arch),
            format!("switches {}", compilation.switches),
            format!("fp8native {}", u8::from(compilation.is_fp8native())),
            format!("# library sha256 {}", self.library),
        ];
        ensure!(
            !lines.iter().any(|line| line.contains('\n')),
            "a line break in the cache's switches or attributes cannot go into a manifest"
        );
        let parsed = manifest::parse(&lines.join("\n"));
        if let Some(finding) = parsed.findings.first() {
            bail!(
                "the cache's switches or attributes cannot go into a manifest: {}",
                finding.message
            );
        }
        parsed.manifest.context("the header has no target")
    }
}

fn lost_kernels(module: FatbinId, object: &Object<'_>) -> Vec<Lost> {
    let compiled = HashSet::<&String>::from_iter(&object.kernels);
    let lost = object.ptx.outline.kernels.iter().filter(|name| !compiled.contains(name));
    lost.map(|name| Lost { kernel: KernelId { module, symbol: name.clone() }, accepted: false })
        .collect()
}

impl Ready<'_> {
    /// Notes what the files were that its switches name.
    pub fn state_contents(&mut self, digests: BTreeMap<String, Sha256>) {
        let lines = digests.iter().map(|(key, digest)| format!("# content {key} {digest}"));
        self.manifest.header.lines.extend(lines.map(HeaderLine::Text));
    }

    pub fn publish(self, is_at_hand: IsAtHand<'_>) -> Result<MadePack> {
        // A new pack has its entries sorted as text, so `empty` ones come first.
        let text = self.manifest.render()?;
        let mut lines: Vec<&str> = text.split_inclusive('\n').collect();
        lines[self.manifest.header.lines.len()..].sort_unstable();
        self.staged.publish(&lines.concat(), is_at_hand)?;
        Ok(self.made)
    }
}
