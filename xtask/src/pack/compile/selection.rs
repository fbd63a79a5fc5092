//! Choosing which variants of ZLUDA's cache `make-pack` makes, and naming their folders.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashSet};

use anyhow::{Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::zluda_cache::{Cache, Variant};
use crate::formats::code_object::GpuArch;
use crate::formats::digest::Sha256;
use crate::formats::manifest;
use crate::formats::switches::Switches;
use crate::pack::DEFAULT;
use crate::pack::output::Output;

pub struct Selection {
    pub arch: Option<GpuArch>,
    pub switches: Option<Switches>,
    /// Each `KEY=VALUE`.
    pub attributes: Vec<(String, String)>,
    pub all_variants: bool,
}

/// The variants to make, each with the folder that it goes to.
pub fn select(
    cache: &Cache,
    wanted: &Selection,
    out: &Utf8Path,
) -> Result<Vec<(Variant, Utf8PathBuf)>> {
    let fits = |variant: &&Variant| {
        let compilation = &variant.compilation;
        let attributes = compilation.attribute_values();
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
    let joined = join_clocks(cache.variants.iter().filter(fits).collect());
    let chosen = Vec::from_iter(&joined);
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
        return Ok(vec![(Variant::clone(first), out.into())]);
    }

    let usual = usual_switches(&chosen, out);
    let mut names = HashSet::new();
    let named = chosen.iter().map(|variant| {
        let switches = &variant.compilation.switches;
        let mut name = switches.variant_name(&usual);
        if manifest::is_device_name(&name) || !names.insert(name.clone()) {
            name = format!("{name}-{}", Sha256::of(switches.to_string()).prefix(8));
        }
        (Variant::clone(variant), out.join(name))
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
    let earlier = Output::new(&out.join(DEFAULT), &[], &[]).and_then(|output| output.earlier());
    let earlier = earlier.ok().flatten().map(|manifest| manifest.header.switches);
    let rank = |(switches, count): &(Switches, usize)| {
        (Some(switches) == earlier.as_ref(), *count, Reverse(switches.0.len()))
    };
    objects.into_iter().max_by_key(rank).unwrap_or_default().0
}

/// Makes one variant of those that differ in their clock alone. That with the most objects leads.
fn join_clocks(mut variants: Vec<&Variant>) -> Vec<Variant> {
    variants.sort_by_key(|variant| Reverse(variant.rows.len()));
    let mut joined = BTreeMap::new();
    for variant in variants {
        let compilation = &variant.compilation;
        let attributes = serde_json::Value::from(compilation.attributes_but_clock()).to_string();
        let key = (&compilation.arch, &compilation.switches, attributes, &compilation.build);
        let leader: &mut Variant = joined.entry(key).or_insert_with(|| variant.clone());
        for (hash, row) in &variant.rows {
            leader.rows.entry(hash.clone()).or_insert(*row);
        }
    }
    joined.into_values().collect()
}
