//! From a profile to the time of each of a pack's kernels.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result, ensure};
use camino::Utf8Path;
use serde::Serialize;

use super::estimate::{Estimate, Launches};
use crate::formats::profile::{self, Timing};
use crate::formats::{kernel_name, text};
use crate::host::interrupt;
use crate::pack::kernel_index::{KernelId, KernelIndex};
use crate::random::Random;
use crate::ui;

const MOST_NAME_BYTES: usize = 32 << 20;
const MOST_KERNELS: usize = 100_000;
const SAMPLES_PER_KERNEL: usize = 1 << 14;
const SAMPLES_IN_ALL: usize = 2_000_000;

/// What one run measured.
pub type Run = BTreeMap<KernelId, Estimate>;

/// The kernels in profiles that count for no module.
#[derive(Default, Serialize)]
pub struct LeftOut {
    pub unmatched: BTreeSet<String>,
    /// Each name with the kernels that it may mean.
    pub ambiguous: BTreeMap<String, Vec<String>>,
    pub native: BTreeSet<String>,
}

pub struct Reader<'a> {
    index: &'a KernelIndex,
    skipped_names: Vec<&'a str>,
    skipped: BTreeSet<&'a KernelId>,
    pub left_out: LeftOut,
}

#[derive(Default)]
struct Timings {
    launches: Launches,
    totals: Option<Estimate>,
    native: bool,
}

impl<'a> Reader<'a> {
    pub fn new(index: &'a KernelIndex, skip: &'a [String]) -> Self {
        for name in skip.iter().filter(|name| index.find(name).is_empty()) {
            ui::warn(format_args!("--skip `{name}` matches no kernel of the base"));
        }
        Self {
            index,
            skipped_names: skip.iter().map(|name| kernel_name::undecorated(name)).collect(),
            skipped: skip.iter().flat_map(|name| index.find(name)).collect(),
            left_out: LeftOut::default(),
        }
    }

    pub fn read(&mut self, path: &Utf8Path) -> Result<Run> {
        let owned = path.to_path_buf();
        let named = interrupt::abandoning(move || read_timings(&owned))
            .with_context(|| format!("profile `{path}`"))?;
        let mut run = Run::new();
        let mut timed = Vec::new();
        let mut matched = false;
        for (name, timings) in named {
            if timings.native {
                self.left_out.native.insert(name.clone());
            }
            let Some(estimate) = timings.totals.or(timings.launches.estimate()) else { continue };
            let found = self.index.find(&name);
            matched |= !found.is_empty();
            timed.push(name.clone());
            match found {
                // The HIP runtime's own copies and fills.
                _ if name.starts_with("__amd_rocclr_")
                    || self.skipped_names.contains(&kernel_name::undecorated(&name)) => {}
                [] => drop(self.left_out.unmatched.insert(name)),
                _ if found.iter().all(|kernel| self.skipped.contains(kernel)) => {}
                [kernel] => {
                    let joined =
                        run.get(kernel).map_or(estimate, |earlier| earlier.joined(estimate));
                    run.insert(kernel.clone(), joined);
                }
                several => drop(
                    self.left_out
                        .ambiguous
                        .insert(name, several.iter().map(KernelId::to_string).collect()),
                ),
            }
        }
        ensure!(
            !timed.is_empty(),
            "profile `{path}` has no timings of translated kernels\n\
             give a d4r log with KERNEL_PROFILE lines, or a rocprof kernel trace or stats CSV"
        );
        ensure!(
            matched,
            "profile `{path}` has no timings of the base's kernels; it names {}\nis it of another program, or of memory copies?",
            ui::some_of(timed.iter().map(|name| text::excerpt(name)))
        );
        Ok(run)
    }
}

/// In name order.
fn read_timings(path: &Utf8Path) -> Result<Vec<(String, Timings)>> {
    let mut file = text::reader(fs_err::File::open(path)?);
    let mut places = HashMap::<Vec<u8>, usize>::new();
    let mut kernels = Vec::<Timings>::new();
    let mut random = Random(0);
    let (mut capacity, mut kept, mut name_bytes) = (SAMPLES_PER_KERNEL, 0, 0);
    let unusable = profile::read(&mut file, &mut |name, timing| {
        let place = match places.get(name) {
            Some(place) => *place,
            None => {
                name_bytes += name.len();
                ensure!(
                    kernels.len() < MOST_KERNELS && name_bytes <= MOST_NAME_BYTES,
                    "it is past the limit of {MOST_KERNELS} kernels, or of 32 MiB of their names"
                );
                places.insert(name.into(), kernels.len());
                kernels.push(Timings::default());
                kernels.len() - 1
            }
        };
        let kernel = &mut kernels[place];
        match timing {
            Timing::Native => kernel.native = true,
            Timing::Totals(totals) => {
                let estimate = Estimate::of_totals(totals);
                kernel.totals =
                    Some(kernel.totals.map_or(estimate, |earlier| earlier.joined(estimate)));
            }
            Timing::Launch { order, nanoseconds } => {
                kept += usize::from(kernel.launches.kept() < capacity);
                kernel.launches.add(order, nanoseconds, capacity, &mut random);
            }
        }
        if kept > SAMPLES_IN_ALL {
            capacity /= 2;
            kernels.iter_mut().for_each(|kernel| kernel.launches.shrink(capacity, &mut random));
            kept = kernels.iter().map(|kernel| kernel.launches.kept()).sum();
        }
        Ok(())
    })?;
    if unusable.lines > 0 {
        let (lines, first) = (ui::count(unusable.lines, "line"), unusable.first_line);
        ui::warn(format_args!(
            "profile `{path}`: left out {lines} without a usable timing, the first at line {first}"
        ));
    }
    let named = places.into_iter().map(|(name, place)| {
        (String::from_utf8_lossy(&name).into_owned(), std::mem::take(&mut kernels[place]))
    });
    let mut named: Vec<_> = named.collect();
    named.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    Ok(named)
}
