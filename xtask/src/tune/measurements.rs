//! From a profile to the time of each of a pack's kernels.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::Serialize;

use super::estimate::Estimate;
use super::evidence::{KernelTime, Run};
use super::profile_file::Profile;
use crate::formats::digest::FatbinId;
use crate::formats::manifest::{KernelId, Manifest};
use crate::formats::{kernel_name, text};
use crate::pack::kernel_index::KernelIndex;
use crate::ui;

/// The kernels in profiles that count for no module.
#[derive(Clone, Default, Serialize)]
pub struct LeftOut {
    pub unmatched: BTreeSet<String>,
    /// Each name with the kernels that it may mean.
    pub ambiguous: BTreeMap<String, Vec<String>>,
    pub native: BTreeSet<String>,
}

impl LeftOut {
    pub fn tell(&self) {
        if !self.unmatched.is_empty() {
            ui::warn(format_args!(
                "these kernels match no module, and were left out: {}",
                ui::some_of(&self.unmatched)
            ));
        }
        for (name, kernels) in &self.ambiguous {
            ui::warn(format_args!(
                "`{name}` matches several kernels, and was left out: {}",
                ui::some_of(kernels)
            ));
        }
        if !self.native.is_empty() {
            ui::note(format_args!("left out native replacements: {}", ui::some_of(&self.native)));
        }
    }
}

#[derive(Clone)]
pub struct Reader<'a> {
    index: &'a KernelIndex,
    skipped_names: Vec<&'a str>,
    skipped_symbols: BTreeSet<&'a str>,
    pub left_out: LeftOut,
}

impl<'a> Reader<'a> {
    pub fn new(index: &'a KernelIndex, skip: &'a [String]) -> Self {
        for name in skip.iter().filter(|name| index.find(name).is_empty()) {
            ui::warn(format_args!("--skip `{name}` matches no kernel of the base"));
        }
        Self {
            index,
            skipped_names: skip.iter().map(|name| kernel_name::undecorated(name)).collect(),
            skipped_symbols: skip
                .iter()
                .flat_map(|name| index.find(name))
                .map(|kernel| &*kernel.symbol)
                .collect(),
            left_out: LeftOut::default(),
        }
    }

    /// The record keeps skipped kernels, since the next tuning may not skip them.
    pub fn without_skipped(&self, run: &Run) -> Run {
        let times = run.times.iter().filter(|time| !self.skipped_symbols.contains(&*time.symbol));
        Run { loaded: run.loaded.clone(), times: times.cloned().collect() }
    }

    /// The modules whose own objects a profile shows launched.
    pub fn launched(&self, profile: &Profile) -> BTreeSet<FatbinId> {
        let named = profile.kernels.iter();
        let timed = named.filter(|(_, timings)| timings.are_any() && !timings.always_native);
        let kernels = timed.map(|(name, _)| self.index.find(name)).filter(|found| found.len() == 1);
        kernels.map(|found| found[0].module).collect()
    }

    /// `pack` is the one that ran.
    pub fn read(&mut self, profile: Profile, pack: &Manifest) -> Result<Run> {
        profile.check_has_timings()?;
        let Profile { path, kernels: named, .. } = profile;
        let native = named.iter().filter(|(_, timings)| timings.always_native);
        let native: BTreeSet<&KernelId> =
            native.flat_map(|(name, _)| self.index.find(name)).collect();
        let mut times = BTreeMap::<&KernelId, Estimate>::new();
        let (mut timed, mut matched) = (Vec::new(), false);
        for (name, timings) in named {
            if timings.native {
                self.left_out.native.insert(name.clone());
            }
            let Some(estimate) = timings.totals.or(timings.launches.estimate()) else { continue };
            let found = self.index.find(&name);
            matched |= !found.is_empty();
            timed.push(name.clone());
            let is_skipped = self.skipped_names.contains(&kernel_name::undecorated(&name));
            match found {
                [kernel] if native.contains(kernel) => {}
                [kernel] => {
                    _ = times
                        .entry(kernel)
                        .and_modify(|earlier| *earlier = earlier.joined(estimate))
                        .or_insert(estimate)
                }
                // The HIP runtime's own copies and fills.
                _ if name.starts_with("__amd_rocclr_") || is_skipped || timings.always_native => {}
                [] => _ = self.left_out.unmatched.insert(name),
                several => {
                    _ = self
                        .left_out
                        .ambiguous
                        .insert(name, several.iter().map(KernelId::to_string).collect())
                }
            }
        }
        ensure!(
            matched,
            "profile `{path}` has no timings of the base's kernels; it names {}\nis it of another program, or of memory copies?",
            ui::some_of(timed.iter().map(|name| text::excerpt(name)))
        );
        let times = times.into_iter().filter_map(|(kernel, time)| {
            Some(KernelTime {
                object: pack.module(kernel.module)?.sha256,
                symbol: kernel.symbol.clone(),
                time,
            })
        });
        Ok(Run {
            loaded: pack.modules().map(|(_, module)| module.sha256).collect(),
            times: times.collect(),
        })
    }
}
