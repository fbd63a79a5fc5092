//! Whether the stage's programs and libraries load on a system with a given glibc.
//!
//! A version's *family* is `GLIBC`, or one of libstdc++ and libgcc. Which of theirs such a system has is
//! taken from the manylinux policies for x86_64, in auditwheel 6.8.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Result};
use camino::Utf8Path;
use object::ReadCache;
use serde::Serialize;

use super::contents::Contents;
use crate::formats::symbol_versions;
use crate::host::files;
use crate::host::problems::Problems;
use crate::ui;

const FAMILIES: [&str; 4] = ["GLIBC", "GLIBCXX", "CXXABI", "GCC"];
/// The newest of each family that goes with a glibc, which is the first.
const POLICIES: [[&str; 4]; 7] = [
    ["2.17", "3.4.19", "1.3.7", "4.8.0"],
    ["2.24", "3.4.22", "1.3.10", "4.8.0"],
    ["2.27", "3.4.24", "1.3.11", "7.0.0"],
    ["2.31", "3.4.28", "1.3.12", "7.0.0"],
    ["2.34", "3.4.29", "1.3.13", "7.0.0"],
    ["2.35", "3.4.30", "1.3.13", "12.0.0"],
    ["2.39", "3.4.33", "1.3.15", "14.0.0"],
];
const LAST_POLICY: &str = "2.41";
/// The versions with a name that they allow, each from a glibc on.
const NAMED: [(&str, &str); 3] =
    [("CXXABI_FLOAT128", "2.0"), ("CXXABI_TM_1", "2.0"), ("GLIBC_ABI_DT_RELR", "2.36")];

/// `None` for a name.
fn numbers(version: &str) -> Option<Vec<u32>> {
    version.split('.').map(|part| part.parse().ok()).collect()
}

/// The place of its family in `FAMILIES`, and what follows that.
fn split(version: &str) -> Option<(usize, &str)> {
    let (family, rest) = version.split_once('_')?;
    Some((FAMILIES.iter().position(|known| *known == family)?, rest))
}

/// The oldest one that a release is for.
#[derive(Clone)]
pub struct Glibc(String);

impl FromStr for Glibc {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        let is_version = matches!(numbers(text).as_deref(), Some([2, _] | [2, _, _]));
        is_version
            .then(|| Self(text.into()))
            .with_context(|| format!("`{text}` is no version of glibc, such as 2.35"))
    }
}

impl fmt::Display for Glibc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "glibc {}", self.0)
    }
}

impl Glibc {
    fn is_at_least(&self, version: &str) -> bool {
        numbers(&self.0) >= numbers(version)
    }

    fn has(&self, version: &str) -> bool {
        let Some((family, rest)) = split(version) else { return true };
        let policy = POLICIES.iter().rfind(|row| self.is_at_least(row[0])).unwrap_or(&POLICIES[0]);
        match numbers(rest) {
            None => NAMED.iter().any(|(name, since)| *name == version && self.is_at_least(since)),
            Some(_) if family == 0 => self.is_at_least(rest),
            needed => needed <= numbers(policy[family]),
        }
    }

    fn fault(&self, file: &Utf8Path, versions: &[String]) -> Option<String> {
        let lacking = Vec::from_iter(versions.iter().filter(|version| !self.has(version)));
        let rests_on_policy =
            |version: &&String| version.strip_prefix("GLIBC_").and_then(numbers).is_none();
        let is_past_policies = numbers(&self.0) > numbers(LAST_POLICY);
        let doubt = match is_past_policies && lacking.iter().any(rests_on_policy) {
            true => format!(
                "\nour table of those systems ends at glibc {LAST_POLICY}, and this rests on its last row"
            ),
            false => String::new(),
        };
        (!lacking.is_empty()).then(|| format!(
            "`{file}` needs {}, which a system with {self} lacks{doubt}\nbuild it on an older system or, if your users have a newer one, raise --glibc",
            ui::some_of(&lacking)
        ))
    }
}

/// The newest version of a family, or one with a name, and the first file that needs it.
#[derive(Serialize)]
pub struct Need {
    pub version: String,
    pub file: String,
}

/// Returns the needs of the whole stage.
pub fn check(contents: &Contents, oldest: Option<&Glibc>, problems: &mut Problems) -> Vec<Need> {
    let mut needs = Vec::new();
    for (name, path) in contents.files() {
        let read =
            files::open(&path).and_then(|file| symbol_versions::needed(&ReadCache::new(file)));
        let versions = match read {
            Ok(versions) => newest(versions, |version| version),
            Err(error) => {
                let doubt = format!(
                    "nothing shows which glibc `{path}` needs: {error:#}\nship it whole, or stripped by `strip` alone"
                );
                if oldest.is_some() {
                    problems.add(doubt)
                } else {
                    ui::warn(doubt)
                }
                continue;
            }
        };
        if let Some(fault) = oldest.and_then(|oldest| oldest.fault(&path, &versions)) {
            problems.add(fault);
        }
        needs.extend(versions.into_iter().map(|version| Need { version, file: name.into() }));
    }
    newest(needs, |need| &need.version)
}

/// The first item with the newest version of each family, and with each named version.
fn newest<T>(items: Vec<T>, version_of: fn(&T) -> &String) -> Vec<T> {
    let mut kept = BTreeMap::<(usize, Option<String>), (Option<Vec<u32>>, T)>::new();
    for item in items {
        let Some((family, rest)) = split(version_of(&item)) else { continue };
        let number = numbers(rest);
        let key = (family, number.is_none().then(|| rest.into()));
        if kept.get(&key).is_none_or(|(known, _)| *known < number) {
            kept.insert(key, (number, item));
        }
    }
    kept.into_values().map(|(_, item)| item).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_glibc_takes_the_nearest_row_below_it() {
        for (glibc, has, lacks) in [
            ("2.12", "GLIBC_2.2.5 GLIBCXX_3.4.19 CXXABI_TM_1 hip_9.9", "GLIBC_2.14 GLIBCXX_3.4.20"),
            ("2.30", "GLIBC_2.30 GLIBC_2.4 CXXABI_1.3.11 GCC_7.0.0", "GLIBC_2.31 CXXABI_1.3.12"),
            ("2.35", "GLIBCXX_3.4.30 GCC_12.0.0", "GLIBC_ABI_DT_RELR GCC_13.0.0 GLIBC_PRIVATE"),
            ("2.36", "GLIBC_ABI_DT_RELR CXXABI_FLOAT128", "GLIBC_ABI_GNU2_TLS GLIBCXX_3.4.31"),
            ("2.44", "GLIBC_2.44 GLIBCXX_3.4.33", "GLIBC_2.45 GLIBCXX_3.4.34"),
        ] {
            let glibc: Glibc = glibc.parse().unwrap();
            assert!(has.split(' ').all(|version| glibc.has(version)), "{glibc}");
            assert!(!lacks.split(' ').any(|version| glibc.has(version)), "{glibc}");
        }
    }

    #[test]
    fn a_refusal_past_the_table_says_so_if_it_rests_on_that() {
        for (glibc, version, says_so) in [
            ("2.42", "GLIBCXX_3.4.34", true),
            ("2.42", "GLIBC_ABI_GNU2_TLS", true),
            ("2.42", "GLIBC_2.43", false),
            ("2.41", "GLIBCXX_3.4.34", false),
        ] {
            let fault = glibc.parse::<Glibc>().unwrap().fault("a".as_ref(), &[version.into()]);
            assert_eq!(fault.unwrap().contains("last row"), says_so);
        }
    }
}
