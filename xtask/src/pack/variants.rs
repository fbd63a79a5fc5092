//! The names and switches of the packs that `compile-pack` is asked for.

use std::str::FromStr;

use anyhow::{Result, ensure};

use super::DEFAULT;
use crate::formats::manifest;
use crate::formats::switches::{FP8_NATIVE, PREFIX, SCHED_STRATEGY, Switches, VARIANTS};
use crate::host::{env, os};

const ALL: &str = "all";

/// One value of `--variant`: names with commas between them, of which the last may be `NAME=SWITCHES`.
/// Each has the switches that it adds.
#[derive(Clone)]
pub struct Wanted(Vec<(String, Switches)>);

impl FromStr for Wanted {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let (names, definition) = text.split_once('=').unzip();
        let mut names = Vec::from_iter(names.unwrap_or(text).split(',').map(str::trim));
        let custom =
            definition.map(|text| own_variant(names.pop().unwrap_or(""), text)).transpose()?;
        let mut wanted = Vec::new();
        for name in names.into_iter().filter(|name| *name != DEFAULT) {
            let known = Vec::from_iter(
                VARIANTS.iter().filter(|(built_in, ..)| name == ALL || name == *built_in),
            );
            ensure!(
                !known.is_empty(),
                "name one of {}, or `all`, or define it as {name}=KEY=VALUE",
                VARIANTS.map(|(name, ..)| name).join(", ")
            );
            for (name, key, value) in known {
                wanted.push((
                    name.to_string(),
                    Switches([(key.to_string(), value.to_string())].into()),
                ));
            }
        }
        Ok(Self(wanted.into_iter().chain(custom).collect()))
    }
}

fn own_variant(name: &str, switches: &str) -> Result<(String, Switches)> {
    let is_plain = name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_+".contains(c));
    ensure!(
        is_plain && name.len() <= 100 && !manifest::is_device_name(name),
        "write NAME=KEY=VALUE, with a name of letters, digits and `-_+` that a folder can have"
    );
    let lower = name.to_ascii_lowercase();
    let is_taken = [DEFAULT, ALL, super::MODULES].contains(&&*lower)
        || VARIANTS.iter().any(|(built_in, ..)| *built_in == lower);
    ensure!(
        !is_taken && !lower.starts_with("gfx"),
        "the name `{name}` has a meaning already; take another"
    );
    let switches = parse_switches(switches)?;
    ensure!(!switches.0.is_empty(), "write NAME=KEY=VALUE");
    Ok((name.into(), switches))
}

/// Refuses what ZLUDA would pass over in silence.
pub fn parse_switches(text: &str) -> Result<Switches> {
    let switches: Switches = text.parse()?;
    let plain = |c: char| c.is_ascii_uppercase() || c.is_ascii_digit() || c == '_';
    ensure!(
        switches.0.keys().all(|key| key.starts_with(PREFIX) && key.chars().all(plain)),
        "each key must be in capitals, and start with {PREFIX}"
    );
    if let Some(name) = switches.0.get(SCHED_STRATEGY).filter(|name| !name.is_empty()) {
        ensure!(
            VARIANTS.iter().any(|(_, key, value)| (*key, *value) == (SCHED_STRATEGY, name)),
            "ZLUDA knows no scheduler `{name}`; --variant lists those that it knows"
        );
    }
    Ok(switches)
}

/// Each pack with all its switches, `default` first.
pub fn resolve(common: Option<Switches>, wanted: &[Wanted]) -> Result<Vec<(String, Switches)>> {
    let mut common = match common {
        Some(given) => given,
        None => check_shell().map(|()| Switches::default())?,
    };
    // As in d4r's launchers. ZLUDA heeds it only on gfx12.
    common.0.entry(FP8_NATIVE.into()).or_insert_with(|| env::var(FP8_NATIVE).unwrap_or("1".into()));
    let mut packs = vec![(DEFAULT.to_string(), common.clone())];
    for (name, added) in wanted.iter().flat_map(|wanted| &wanted.0) {
        let mut switches = common.clone();
        switches.0.extend(added.0.clone());
        match packs.iter().find(|(other, _)| other.eq_ignore_ascii_case(name)) {
            Some((_, other)) => {
                ensure!(*other == switches, "two variants are named `{name}`\nrename one of them")
            }
            None => packs.push((name.clone(), switches)),
        }
    }
    Ok(packs)
}

/// A program that is started from this shell could not load a pack without switches.
fn check_shell() -> Result<()> {
    let names = env::names().filter(|name| Switches::is_compared(name));
    let value = |name: &str| env::var(name).unwrap_or_default().trim().to_string();
    let set = Switches(names.map(|name| (name.clone(), value(&name))).collect());
    ensure!(
        set.0.is_empty(),
        "this shell has switches and none are given, but the runtime loads only a pack with the very switches of its process\n\
         pass --switches {}\n\
         or set `switches` in xtask.toml, or pass --switches \"\" for a pack with none",
        os::quote(&set.to_string())
    );
    Ok(())
}
