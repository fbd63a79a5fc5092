//! From a profile to the time of each of a pack's kernels.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Result, bail, ensure};
use camino::Utf8Path;
use serde::Serialize;

use super::estimate::{Estimate, Launches};
use super::evidence::{KernelTime, Run};
use crate::formats::manifest::{KernelId, Manifest};
use crate::formats::profile::{self, EachTiming, Timing};
use crate::formats::{kernel_name, text};
use crate::host::{files, interrupt};
use crate::pack::kernel_index::KernelIndex;
use crate::random::Random;
use crate::ui;

const MOST_NAME_BYTES: usize = 32 << 20;
const MOST_KERNELS: usize = 100_000;
const SAMPLES_PER_KERNEL: usize = 1 << 14;
const SAMPLES_IN_ALL: usize = 2_000_000;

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

#[derive(Default)]
struct Timings {
    launches: Launches,
    totals: Option<Estimate>,
    native: bool,
    /// Even its timed launches were of native code.
    always_native: bool,
}

impl Timings {
    fn are_any(&self) -> bool {
        self.totals.is_some() || self.launches.kept() > 0
    }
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

    /// `pack` is the one that ran.
    pub fn read(&mut self, path: &Utf8Path, pack: &Manifest) -> Result<Run> {
        let named = read_or_explain(path)?;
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

/// The names of the kernels that a profile times, less those that hand-written ones replaced.
pub fn launched_kernels(path: &Utf8Path) -> Result<Vec<String>> {
    let named = read_or_explain(path)?.into_iter();
    let launched = named.filter(|(_, timings)| timings.are_any() && !timings.always_native);
    Ok(launched.map(|(name, _)| name).collect())
}

/// Fails unless something is timed, and then names the file's format if it is a known one.
fn read_or_explain(path: &Utf8Path) -> Result<Vec<(String, Timings)>> {
    let owned = path.to_path_buf();
    let other_format = || {
        profile::other_format(&files::read_start(path, 4096).unwrap_or_default(), path.extension())
    };
    let named = match interrupt::abandoning(move || read_timings(&owned)) {
        // Another format may well fail to parse before it is found to hold no timings.
        Err(error) => bail!("profile `{path}`: {error:#}\n{}", other_format().unwrap_or_default()),
        Ok(named) => named,
    };
    let usual = "give a d4r log with KERNEL_PROFILE lines, or a kernel trace, stats file or database of rocprof";
    ensure!(
        named.iter().any(|(_, timings)| timings.are_any()),
        "profile `{path}` has no timings of translated kernels\n{}",
        other_format().unwrap_or(usual.into())
    );
    Ok(named)
}

/// From ROCm 7 on, rocprofv3 writes a SQLite file unless it is asked for CSV.
#[cfg(sqlite)]
fn read_database(path: &Utf8Path, each: EachTiming<'_>) -> Result<()> {
    let database =
        rusqlite::Connection::open_with_flags(path, rusqlite::OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    let mut query =
        database.prepare(r#"SELECT name, start, "end" FROM kernels"#).map_err(|error| {
            anyhow::anyhow!(
                "it is a SQLite file, but not rocprofv3's ({error})\n{}",
                profile::TO_GET_CSV
            )
        })?;
    let mut rows = query.query([])?;
    while let Some(row) = rows.next()? {
        let (name, start, end): (_, i64, i64) =
            (row.get_ref(0)?.as_bytes_or_null()?, row.get(1)?, row.get(2)?);
        if let Some(name) = name
            && 0 < start
            && start < end
        {
            each(name, Timing::Launch { order: start as u64, nanoseconds: (end - start) as f64 })?;
        }
    }
    Ok(())
}

#[cfg(not(sqlite))]
fn read_database(_: &Utf8Path, _: EachTiming<'_>) -> Result<()> {
    bail!(
        "it is a SQLite file, and this build has no SQLite\nbuild with `--features make-pack`, or {}",
        profile::TO_GET_CSV
    )
}

/// In name order.
fn read_timings(path: &Utf8Path) -> Result<Vec<(String, Timings)>> {
    let mut places = HashMap::<Vec<u8>, usize>::new();
    let mut kernels = Vec::<Timings>::new();
    let mut random = Random(0);
    let (mut capacity, mut kept, mut name_bytes) = (SAMPLES_PER_KERNEL, 0, 0);
    let mut each = |name: &[u8], timing| {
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
            Timing::AlwaysNative => (kernel.native, kernel.always_native) = (true, true),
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
    };
    let unusable = if files::read_start(path, 16).is_ok_and(|start| start == b"SQLite format 3\0") {
        read_database(path, &mut each).map(|()| profile::Unusable::default())?
    } else {
        profile::read(&mut text::reader(fs_err::File::open(path)?), &mut each)?
    };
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
