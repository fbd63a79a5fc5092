//! Reading a profile of any length into a sample of each kernel's launches.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use camino::{Utf8Path, Utf8PathBuf};

use super::estimate::{Estimate, Launches};
use crate::formats::profile::{self, EachTiming, Remarks, Summary, Timing};
use crate::formats::text;
use crate::host::{files, interrupt};
use crate::random::Random;
use crate::ui;

const MOST_NAME_BYTES: usize = 32 << 20;
const MOST_KERNELS: usize = 100_000;
const SAMPLES_PER_KERNEL: usize = 1 << 14;
const SAMPLES_IN_ALL: usize = 2_000_000;

pub struct Profile {
    pub path: Utf8PathBuf,
    /// By the names that it gives them, in order.
    pub kernels: Vec<(String, Timings)>,
    pub remarks: Remarks,
    /// It is rocprof's, and so cannot say whose code ran.
    pub is_table: bool,
}

#[derive(Default)]
pub struct Timings {
    pub launches: Launches,
    pub totals: Option<Estimate>,
    /// The launches that the log calls native, and those of their other phases.
    pub native: Launches,
    pub native_phases: Launches,
    /// Even `launches` were of native code.
    pub always_native: bool,
    has_zeros: bool,
}

impl Timings {
    pub fn are_any(&self) -> bool {
        self.totals.is_some() || self.launches.kept() > 0
    }

    pub fn is_native(&self) -> bool {
        self.always_native || self.native.kept() > 0
    }

    fn samples(&mut self) -> [&mut Launches; 3] {
        [&mut self.launches, &mut self.native, &mut self.native_phases]
    }
}

impl Profile {
    pub fn read(path: &Utf8Path) -> Result<Self> {
        let owned = path.to_path_buf();
        interrupt::abandoning(move || read_timings(&owned)).or_else(|error| {
            // Another format may well fail to parse before it is found to hold no timings.
            bail!("profile `{path}`: {error:#}\n{}", other_format(path).unwrap_or_default())
        })
    }

    pub fn shows_launches(&self) -> bool {
        self.kernels.iter().any(|(_, timings)| timings.are_any() || timings.native.kept() > 0)
    }

    /// How many last parts of `folder` the kernel set that it names has too. Another machine, a sandbox
    /// or Wine may spell the start otherwise.
    pub fn parts_naming(&self, folder: &Utf8Path) -> usize {
        let named = self.remarks.set_folder.as_deref().unwrap_or_default();
        let parts = named.rsplit(['/', '\\']).filter(|part| !part.is_empty());
        parts.zip(folder.iter().rev()).take_while(|(named, part)| named == part).count()
    }

    /// Fails unless something is timed, and then names the file's format if it is a known one.
    pub fn check_has_timings(&self) -> Result<()> {
        let usual = "give a d4r log with KERNEL_PROFILE lines, or a kernel trace, stats file or database of rocprof";
        let has =
            |some: fn(&Timings) -> bool| self.kernels.iter().any(|(_, timings)| some(timings));
        ensure!(
            self.shows_launches() || !has(|timings| timings.has_zeros),
            "every time in profile `{}` is zero\nsome GPU drivers have that fault; profile with another version of ROCm",
            self.path
        );
        ensure!(
            has(Timings::are_any),
            "profile `{}` has no timings of translated kernels\n{}",
            self.path,
            other_format(&self.path).unwrap_or(usual.into())
        );
        Ok(())
    }
}

/// The names of the kernels that a profile times, less those that hand-written ones replaced.
pub fn launched_kernels(path: &Utf8Path) -> Result<Vec<String>> {
    let profile = Profile::read(path)?;
    profile.check_has_timings()?;
    let named = profile.kernels.into_iter();
    let launched = named.filter(|(_, timings)| timings.are_any() && !timings.always_native);
    Ok(launched.map(|(name, _)| name).collect())
}

fn other_format(path: &Utf8Path) -> Option<String> {
    profile::other_format(&files::read_start(path, 4096).unwrap_or_default(), path.extension())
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
            && 0 <= start
            && start <= end
        {
            let launch = Timing::Launch { order: start as u64, nanoseconds: (end - start) as f64 };
            each(name, if start == 0 || start == end { Timing::Zero } else { launch })?;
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

fn read_timings(path: &Utf8Path) -> Result<Profile> {
    let mut places = HashMap::<Vec<u8>, usize>::new();
    let mut kernels = Vec::<Timings>::new();
    let mut random = Random(0);
    let mut capacity = SAMPLES_PER_KERNEL;
    let mut kept = 0;
    let mut name_bytes = 0;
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
            Timing::Native { order, nanoseconds, is_main } => {
                let launches = if is_main { &mut kernel.native } else { &mut kernel.native_phases };
                kept += usize::from(launches.kept() < capacity);
                launches.add(order, nanoseconds, capacity, &mut random);
            }
            Timing::Zero => kernel.has_zeros = true,
            Timing::AlwaysNative => kernel.always_native = true,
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
            kept = 0;
            for launches in kernels.iter_mut().flat_map(Timings::samples) {
                launches.shrink(capacity, &mut random);
                kept += launches.kept();
            }
        }
        Ok(())
    };
    let is_database = files::read_start(path, 16).is_ok_and(|start| start == b"SQLite format 3\0");
    let Summary { unusable, mut remarks, is_table } = if is_database {
        read_database(path, &mut each).map(|()| Summary { is_table: true, ..Summary::default() })?
    } else {
        profile::read(&mut text::reader(fs_err::File::open(path)?), &mut each)?
    };
    if unusable.lines > 0 {
        let lines = ui::count(unusable.lines, "line");
        let first = unusable.first_line;
        ui::warn(format_args!(
            "profile `{path}`: left out {lines} without a usable timing, the first at line {first}"
        ));
    }
    // What a launch says of itself counts for more than what was announced.
    if remarks.names_back_ends {
        remarks.serves_whole_set = false;
        kernels.iter_mut().for_each(|kernel| kernel.always_native = false);
    }
    let named = places.into_iter().map(|(name, place)| {
        let name = String::from_utf8_lossy(&name).into_owned();
        let mut timings = std::mem::take(&mut kernels[place]);
        timings.always_native &= !remarks.not_loaded.contains(&name);
        (name, timings)
    });
    let mut named: Vec<_> = named.collect();
    named.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    Ok(Profile { path: path.into(), kernels: named, remarks, is_table })
}
