//! From a profile to the time of each kernel of a pack or a set.
//!
//! For a pack the translated launches count, and for a kernel set the native ones.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::formats::manifest::KernelId;
use crate::formats::{kernel_name, text};
use crate::pack::collection::{Collection, ModuleId};
use crate::pack::kernel_index::KernelIndex;
use crate::pack::kernel_set::main_phase;
use crate::profiles::estimate::Estimate;
use crate::profiles::file::{Profile, Timings};
use crate::tune::field::Field;
use crate::tune::fitting::evidence::{KernelTime, Run};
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
    index: &'a KernelIndex<ModuleId>,
    is_for_set: bool,
    skipped_names: Vec<&'a str>,
    skipped_symbols: BTreeSet<&'a str>,
    pub left_out: LeftOut,
}

impl<'a> Reader<'a> {
    pub fn new(field: &'a Field, skip: &'a [String]) -> Self {
        let index = &field.index;
        for name in skip.iter().filter(|name| index.find(name).is_empty()) {
            ui::warn(format_args!("--skip `{name}` matches no kernel of the base"));
        }
        Self {
            index,
            is_for_set: field.base.is_set(),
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

    /// The modules whose own objects a log shows launched.
    pub fn launched(&self, log: &Profile) -> BTreeSet<ModuleId> {
        if !self.is_for_set {
            return self.modules(log, &|timings| timings.are_any() && !timings.always_native);
        }
        // On Linux a native launch looks like any other.
        let unmarked = &self.modules(log, &Timings::are_any) & &self.served(log);
        &self.modules(log, &|timings| timings.native.kept() > 0) | &unmarked
    }

    /// Whether a module's own object may have run, in a log that shows no launches.
    pub fn may_have_launched(&self, log: &Profile, id: &ModuleId) -> bool {
        !self.is_for_set || self.served(log).contains(id)
    }

    pub fn shows_set_in_use(&self, log: &Profile) -> bool {
        !self.served(log).is_empty() || !self.launched(log).is_empty()
    }

    /// A set's modules that the bridge says it serves, unless ZLUDA then failed to load them.
    fn served(&self, log: &Profile) -> BTreeSet<ModuleId> {
        if !log.remarks.serves_whole_set {
            return self.modules(log, &|timings| timings.always_native);
        }
        let loaded = self
            .index
            .kernels
            .iter()
            .filter(|kernel| !log.remarks.not_loaded.contains(&kernel.symbol));
        loaded.map(|kernel| kernel.module.clone()).collect()
    }

    fn modules(&self, log: &Profile, counts: &dyn Fn(&Timings) -> bool) -> BTreeSet<ModuleId> {
        let named = log.kernels.iter().filter(|(_, timings)| counts(timings));
        let kernels = named.map(|(name, _)| self.index.find(name)).filter(|found| found.len() == 1);
        kernels.map(|found| found[0].module.clone()).collect()
    }

    /// `ran` is what the profile is of.
    pub fn read(&mut self, profile: Profile, ran: &Collection) -> Result<Run> {
        let times = if self.is_for_set {
            self.native_times(profile)?
        } else {
            self.translated_times(profile)?
        };
        let times = times.into_iter().filter_map(|(kernel, time)| {
            Some(KernelTime {
                object: ran.digest(&kernel.module)?,
                symbol: kernel.symbol.clone(),
                time,
            })
        });
        Ok(Run {
            loaded: ran.objects.values().map(|object| object.sha256).collect(),
            times: times.collect(),
        })
    }

    /// A kernel that the set lacks is translated as usual, and is no matter here.
    fn native_times(&self, profile: Profile) -> Result<Times<'a>> {
        if !profile.shows_launches() {
            profile.check_has_timings()?;
        }
        let served = self.served(&profile);
        let mut times = Times::new();
        let mut other_phases = Vec::new();
        for (name, timings) in profile.kernels {
            let main = main_phase(kernel_name::without_parameters(kernel_name::undecorated(&name)));
            let (kernel, is_main) =
                match (self.index.find(&name), main.map(|main| self.index.find(main))) {
                    ([kernel], _) => (kernel, true),
                    ([], Some([kernel])) => (kernel, false),
                    _ => continue,
                };
            let time = match timings.native.estimate() {
                None if profile.is_table || served.contains(&kernel.module) => {
                    timings.totals.or(timings.launches.estimate())
                }
                native => native,
            };
            match is_main {
                true => add(&mut times, kernel, time),
                false => other_phases.push((kernel, time)),
            }
            other_phases.push((kernel, timings.native_phases.estimate()));
        }
        ensure!(
            !times.is_empty(),
            "`{}` shows no launch of the set's kernels, so the program ran without them\nsee its lines that say `native kernel`; `verify-pack --dll` names the kernels that a DLL is not served",
            profile.path
        );
        for (kernel, phase) in other_phases {
            times
                .entry(kernel)
                .and_modify(|time| *time = phase.map_or(*time, |phase| time.with_phase(phase)));
        }
        Ok(times)
    }

    fn translated_times(&mut self, profile: Profile) -> Result<Times<'a>> {
        profile.check_has_timings()?;
        let Profile { path, kernels: named, .. } = profile;
        let native = named.iter().filter(|(_, timings)| timings.always_native);
        let native: BTreeSet<_> = native.flat_map(|(name, _)| self.index.find(name)).collect();
        let mut times = Times::new();
        let mut timed = Vec::new();
        let mut matched = false;
        for (name, timings) in named {
            if timings.is_native() {
                self.left_out.native.insert(name.clone());
            }
            let Some(estimate) = timings.totals.or(timings.launches.estimate()) else { continue };
            let found = self.index.find(&name);
            matched |= !found.is_empty();
            timed.push(name.clone());
            let is_skipped = self.skipped_names.contains(&kernel_name::undecorated(&name));
            match found {
                [kernel] if native.contains(kernel) => {}
                [kernel] => add(&mut times, kernel, Some(estimate)),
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
        Ok(times)
    }
}

type Times<'a> = BTreeMap<&'a KernelId<ModuleId>, Estimate>;

/// One kernel may be spelt in several ways.
fn add<'a>(times: &mut Times<'a>, kernel: &'a KernelId<ModuleId>, time: Option<Estimate>) {
    let Some(time) = time else { return };
    times.entry(kernel).and_modify(|earlier| *earlier = earlier.joined(time)).or_insert(time);
}
