//! A set of *switches*: the `D4R_ZLUDA_*` variables that change how d4r's ZLUDA compiles.
//!
//! A set is written `KEY=VALUE,KEY=VALUE`. The pack runtime refuses a pack unless the process has
//! exactly the switches of its header, leaving aside a few that it does not *compare*.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail, ensure};

pub const PREFIX: &str = "D4R_ZLUDA_";
pub const SCHED_STRATEGY: &str = "D4R_ZLUDA_SCHED_STRATEGY";
const WAVE64: &str = "D4R_ZLUDA_WAVE64";
pub const FP8_NATIVE: &str = "D4R_ZLUDA_WMMA_FP8_NATIVE";

/// Each variant's name, and the switch that gives it. ZLUDA takes any other strategy for the default.
pub const VARIANTS: [(&str, &str, &str); 6] = [
    ("max-ilp", SCHED_STRATEGY, "max-ilp"),
    ("max-memory-clause", SCHED_STRATEGY, "max-memory-clause"),
    ("iterative-ilp", SCHED_STRATEGY, "iterative-ilp"),
    ("iterative-minreg", SCHED_STRATEGY, "iterative-minreg"),
    ("iterative-maxocc", SCHED_STRATEGY, "iterative-maxocc"),
    ("wave64", WAVE64, "1"),
];

/// Variables that the runtime leaves out when it compares its own with a pack's.
const UNCOMPARED: [&str; 7] =
    ["NATIVE_DIR", "DIR", "DUMP_DIR", "DUMP_PTX_DIR", "LIBCUDA", "WMMA_FP8_NATIVE", "CACHE_HOME"];

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Switches(pub BTreeMap<String, String>);

impl Switches {
    pub fn is_compared(key: &str) -> bool {
        key.strip_prefix(PREFIX).is_some_and(|name| !UNCOMPARED.contains(&name))
    }

    /// The switches that belong in a pack's header.
    pub fn compared(mut self) -> Self {
        self.0.retain(|key, _| Self::is_compared(key));
        self
    }

    /// Without the switches that make a variant.
    pub fn without_variant(&self) -> Self {
        let mut rest = self.clone();
        rest.0.retain(|key, _| VARIANTS.iter().all(|(_, switch, _)| switch != key));
        rest
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.0.get(key).is_some_and(|value| value == "1")
    }

    /// A short name such as `default`, `max-ilp` or `wave64`: the scheduler, the wave size,
    /// and whatever else differs from `usual`. It is safe as a folder's name.
    pub fn variant_name(&self, usual: &Self) -> String {
        let mut words = Vec::new();
        for (key, value) in &self.0 {
            let name = key.strip_prefix(PREFIX).unwrap_or(key);
            if key == SCHED_STRATEGY {
                words.push(value.clone());
            } else if key == WAVE64 || usual.0.get(key) != Some(value) {
                words.push(if value == "1" { name.to_string() } else { format!("{name}-{value}") });
            }
        }
        let dropped = usual.without_variant().0.into_keys().filter(|key| !self.0.contains_key(key));
        words.extend(dropped.map(|key| format!("no-{}", key.strip_prefix(PREFIX).unwrap_or(&key))));
        let plain = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
        let words: Vec<String> =
            words.iter().map(|word| word.chars().map(plain).collect()).collect();
        let name: String = words.join("+").chars().take(100).collect();
        if name.is_empty() { "default".into() } else { name }
    }
}

impl FromStr for Switches {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let mut pairs: Vec<(&str, String)> = Vec::new();
        for piece in text.split(',').map(str::trim).filter(|piece| !piece.is_empty()) {
            match (piece.split_once('='), pairs.last_mut()) {
                (Some((key, value)), _) => pairs.push((key.trim(), value.trim().into())),
                // A value may hold a comma.
                (None, Some((_, value))) if !piece.starts_with(PREFIX) => {
                    value.extend([",", piece]);
                }
                (None, _) => bail!("the switch `{piece}` is not KEY=VALUE"),
            }
        }
        let mut switches = BTreeMap::new();
        for (key, value) in pairs {
            ensure!(switches.insert(key.into(), value).is_none(), "the switch {key} is set twice");
        }
        Ok(Self(switches))
    }
}

impl fmt::Display for Switches {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut pairs: Vec<String> =
            self.0.iter().map(|(key, value)| format!("{key}={value}")).collect();
        pairs.sort_unstable();
        f.write_str(&pairs.join(","))
    }
}

/// ZLUDA's `sha[+fingerprint][+switches]`, split into the build and the switches.
pub fn split_zluda_version(version: &str) -> (&str, &str) {
    let Some((sha, rest)) = version.split_once('+') else { return (version, "") };
    let (second, switches) = rest.split_once('+').unwrap_or((rest, ""));
    // Early Windows builds have no fingerprint, so their switches come second.
    if second.contains('=') {
        (sha, rest)
    } else {
        (&version[..sha.len() + 1 + second.len()], switches)
    }
}
