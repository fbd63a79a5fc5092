//! What a profile can say of one kernel, whatever its format.

use anyhow::Result;

pub enum Timing {
    /// `order` grows with the time of the launch.
    Launch {
        order: u64,
        nanoseconds: f64,
    },
    Totals(Totals),
    /// A hand-written kernel ran in place of the translated one, or another phase of it did.
    Native {
        order: u64,
        nanoseconds: f64,
        is_main: bool,
    },
    /// One is served for every launch that this profile times under that name.
    AlwaysNative,
    /// A launch whose time or timestamp is zero, which is no measurement.
    Zero,
}

/// All launches of a kernel, from a stats file. Times are nanoseconds.
#[derive(Clone, Copy)]
pub struct Totals {
    pub calls: u64,
    pub total: f64,
    pub deviation: Option<f64>,
    pub extremes: Option<(f64, f64)>,
}

/// Takes a kernel's name, as the profile spells it, and one timing of it.
pub type EachTiming<'a> = &'a mut dyn FnMut(&[u8], Timing) -> Result<()>;
