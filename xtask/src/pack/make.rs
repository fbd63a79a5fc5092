//! Making packs from a DLL's fatbins and the objects that ZLUDA compiled for them.
//!
//! ZLUDA's cache knows an object by the BLAKE3 of its PTX, and a pack knows it by the id of its
//! fatbin. Reading the DLL gives both, and so ties the two together.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Write;

use anyhow::{Context, Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::dll::{Dll, HashedFatbin};
use super::output::{Output, StagedPack};
use super::zluda_cache::{Cache, Variant};
use super::{MISSING, MODULES, MadePack, Pack};
use crate::formats::code_object::GpuArch;
use crate::formats::digest::{Identity, Sha256};
use crate::formats::manifest::{self, Entry, Manifest, Module};
use crate::formats::switches::Switches;
use crate::host::interrupt;
use crate::ui;

pub struct Selection {
    pub arch: Option<GpuArch>,
    pub switches: Option<Switches>,
    /// Each `KEY=VALUE`.
    pub attributes: Vec<(String, String)>,
    pub all_variants: bool,
}

/// The variants to make, each with the folder that it goes to.
pub fn select<'a>(
    cache: &'a Cache,
    wanted: &Selection,
    out: &Utf8Path,
) -> Result<Vec<(&'a Variant, Utf8PathBuf)>> {
    let fits = |variant: &&Variant| {
        let compilation = &variant.compilation;
        let attributes: serde_json::Value =
            serde_json::from_str(&compilation.attributes).unwrap_or_default();
        wanted.arch.as_ref().is_none_or(|arch| *arch == compilation.arch)
            && wanted
                .switches
                .as_ref()
                .is_none_or(|switches| switches.clone().compared() == compilation.switches)
            && wanted.attributes.iter().all(|(key, value)| {
                attributes
                    .get(key)
                    .is_some_and(|stated| stated.to_string().trim_matches('"') == value)
            })
    };
    let chosen: Vec<&Variant> = cache.variants.iter().filter(fits).collect();
    let listed = |variants: &[&Variant]| {
        variants.iter().map(|variant| format!("\n  {variant}")).collect::<String>()
    };
    let Some(first) = chosen.first() else {
        bail!(
            "the cache has nothing for these options; this ZLUDA build has:{}",
            listed(&cache.variants.iter().collect::<Vec<_>>())
        );
    };
    ensure!(
        chosen.iter().all(|variant| variant.compilation.arch == first.compilation.arch),
        "the cache holds several targets; choose one with --arch:{}",
        listed(&chosen)
    );
    let sets: Vec<&[&Variant]> =
        chosen.chunk_by(|a, b| a.compilation.switches == b.compilation.switches).collect();
    ensure!(
        sets.len() == 1 || wanted.all_variants,
        "the cache holds several switch sets; choose one with --switches, or pass --all-variants:{}",
        listed(&chosen)
    );
    if let Some(set) = sets.iter().find(|set| set.len() > 1) {
        let listed: String = set
            .iter()
            .map(|variant| format!("\n  {variant} with {}", variant.compilation.attributes))
            .collect();
        bail!(
            "one switch set was compiled with several sets of attributes; choose with --attribute KEY=VALUE:{listed}"
        );
    }
    if !wanted.all_variants {
        return Ok(vec![(first, out.into())]);
    }

    let usual = usual_switches(&chosen, out);
    let mut names = HashSet::new();
    let named = chosen.iter().map(|variant| {
        let switches = &variant.compilation.switches;
        let mut name = switches.variant_name(&usual);
        if manifest::is_device_name(&name) || !names.insert(name.clone()) {
            name = format!("{name}-{}", Sha256::of(switches.to_string()).prefix(8));
        }
        (*variant, out.join(name))
    });
    Ok(named.collect())
}

/// The switches of `default`, against which the others are named: those that it has in `out`
/// already, or else those of the most objects. So an experiment in the cache renames nothing.
fn usual_switches(variants: &[&Variant], out: &Utf8Path) -> Switches {
    let mut objects = BTreeMap::<Switches, usize>::new();
    for variant in variants {
        *objects.entry(variant.compilation.switches.without_variant()).or_default() +=
            variant.rows.len();
    }
    let earlier = Pack::open(&out.join("default")).ok().map(|pack| pack.manifest.header.switches);
    let rank = |(switches, count): &(Switches, usize)| {
        (Some(switches) == earlier.as_ref(), *count, Reverse(switches.0.len()))
    };
    objects.into_iter().max_by_key(rank).unwrap_or_default().0
}

/// Gives a fatbin's object, if it has one, with the PTX that it was compiled from.
pub type FindModule<'a> = &'a dyn Fn(&HashedFatbin) -> Result<Option<(Identity, Vec<u8>)>>;

/// A pack that is whole, and has only to be published.
pub struct Ready<'a> {
    staged: StagedPack<'a>,
    manifest: Manifest,
    made: MadePack,
}

/// Stages every pack before it publishes the first.
pub fn make(
    dll: &Dll,
    cache: &Cache,
    packs: &[(&Variant, Utf8PathBuf, Output)],
) -> Result<Vec<MadePack>> {
    let mut ready = Vec::new();
    for (variant, path, output) in packs {
        if dll.fatbins.iter().any(|fatbin| variant.row_for(fatbin).is_some()) {
            ready.push(Ready::stage(
                dll,
                variant,
                &|fatbin| cache.module(variant, fatbin),
                path,
                output,
            )?);
        } else {
            ui::warn(format_args!("nothing of this DLL is among the cache's {variant}"));
        }
    }
    ensure!(
        !ready.is_empty(),
        "none of the DLL's {} has an object in the cache\nrun the program under this ZLUDA build first, or use `cargo xtask compile-pack`",
        ui::count(dll.fatbins.len(), "fatbin")
    );
    ready.into_iter().map(|pack| pack.publish(&cache.variants)).collect()
}

impl<'a> Ready<'a> {
    /// Writes the objects and `missing.txt`. `variant` gives the header.
    pub fn stage(
        dll: &Dll,
        variant: &Variant,
        find: FindModule<'_>,
        path: &Utf8Path,
        output: &'a Output,
    ) -> Result<Self> {
        let (staged, mut manifest) = (output.stage()?, header(dll, variant)?);
        let (mut missing, mut seen) = (String::new(), HashMap::new());
        for (index, fatbin) in dll.fatbins.iter().enumerate() {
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
                Some((ptx, object)) => {
                    let name = format!("{id}.co");
                    fs_err::write(staged.folder().join(MODULES).join(&name), &object)?;
                    Some(Module { ptx, sha256: Sha256::of(&object), file: name.parse()? })
                }
                None if fatbin.has_ptx => {
                    writeln!(missing, "{index}:{id}")?;
                    continue;
                }
                None => None,
            };
            manifest
                .entries
                .insert(id, Entry { fatbin: fatbin.identity, module, surplus: Vec::new() });
        }
        fs_err::write(staged.folder().join(MISSING), &missing)?;
        let modules = manifest.modules().count();
        let made = MadePack {
            path: path.into(),
            arch: manifest.header.arch.clone(),
            switches: manifest.header.switches.to_string(),
            modules,
            empty: manifest.entries.len() - modules,
            missing: missing.lines().count(),
        };
        Ok(Self { staged, manifest, made })
    }

    /// `at_hand` are the variants that could be made again at once.
    pub fn publish(self, at_hand: &[Variant]) -> Result<MadePack> {
        // A new pack has its entries sorted as text, so `empty` ones come first.
        let (text, new) = (self.manifest.render()?, &self.manifest.header);
        let mut lines: Vec<&str> = text.split_inclusive('\n').collect();
        lines[new.lines.len()..].sort_unstable();
        self.staged.publish(&lines.concat(), |old| {
            let is_of =
                |arch, switches| (&old.header.arch, &old.header.switches) == (arch, switches);
            if is_of(&new.arch, &new.switches) {
                old.header.dll == new.dll
                    && old.modules().any(|(id, _)| self.manifest.module(id).is_none())
            } else {
                !at_hand
                    .iter()
                    .any(|other| is_of(&other.compilation.arch, &other.compilation.switches))
            }
        })?;
        Ok(self.made)
    }
}

/// Read back through the parser, so that nothing from the cache becomes a line that it would refuse.
fn header(dll: &Dll, variant: &Variant) -> Result<Manifest> {
    let compilation = &variant.compilation;
    let attributes: serde_json::Value = serde_json::from_str(&compilation.attributes)
        .context("the cache's `backend_key` is not JSON")?;
    let fp8native = attributes["wmma_fp8_native"] == true
        && manifest::supports_fp8native(&compilation.arch, &compilation.switches);
    let lines = [
        format!("# microcuda pack for {}", dll.name),
        format!("# dll sha256 {}", dll.sha256),
        format!("# zluda {}", variant.zluda_version),
        format!("# attributes {}", compilation.attributes),
        format!("arch {}", compilation.arch),
        format!("switches {}", compilation.switches),
        format!("fp8native {}", u8::from(fp8native)),
    ];
    ensure!(
        !lines.iter().any(|line| line.contains('\n')),
        "a line break in the cache's switches or attributes cannot go into a manifest"
    );
    let parsed = manifest::parse(&lines.join("\n"));
    if let Some(finding) = parsed.findings.first() {
        bail!("the cache's switches or attributes cannot go into a manifest: {}", finding.message);
    }
    parsed.manifest.context("the header has no target")
}
