//! A kernel's *occupancy*: how many waves of it fit on one SIMD unit of the GPU at once.
//!
//! A *wave* is 32 or 64 threads that run in step. Registers and local memory (LDS) bound the number,
//! which is worked out as clang reports it. It is no prediction of speed.

use crate::formats::code_object::{GpuArch, Kernel};

/// `None` for a target that we have no figures for.
pub fn occupancy(arch: &GpuArch, kernel: &Kernel) -> Option<u64> {
    let (most_waves, registers, step): (u64, u64, u64) = match arch.as_str() {
        "gfx1100" | "gfx1101" | "gfx1151" | "gfx1200" | "gfx1201" => (16, 1536, 24),
        "gfx1030" | "gfx1102" | "gfx1103" | "gfx1150" | "gfx1152" | "gfx1153" => (16, 1024, 16),
        "gfx1010" => (20, 1024, 8),
        _ => return None,
    };
    let wave = u64::from(kernel.wave_size);
    let (registers, step) = match wave {
        32 => (registers, step),
        64 => (registers / 2, step / 2),
        _ => return None,
    };
    let units = if kernel.wgp_mode.is_set() { 2 } else { 1 };
    let simds = 2 * units;
    let lds = 65536 * units;
    let barriers = 16 * units;

    let by_registers = registers / u64::from(kernel.vgprs).max(1).next_multiple_of(step);
    let by_groups = |lanes: u32| {
        let waves = u64::from(lanes).max(1).div_ceil(wave);
        let by_slots = if waves == 1 {
            most_waves * simds
        } else {
            (most_waves * simds / waves).min(barriers)
        };
        let by_lds = (lds / u64::from(kernel.lds_bytes).max(1)).max(1);
        (by_slots.min(by_lds) * waves).div_ceil(simds)
    };
    // Unless a size is required, a launch may use any from 1 up.
    let smallest = if kernel.required_workgroup.is_empty() { 1 } else { kernel.largest_workgroup };
    Some(
        most_waves
            .min(by_registers)
            .min(by_groups(smallest).max(by_groups(kernel.largest_workgroup))),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::code_object::Flag;

    #[test]
    fn agrees_with_every_value_that_llvm_reported() {
        let tables = [
            (include_str!("../../samples/occupancy/occupancy-oracle.tsv"), true),
            (include_str!("../../samples/occupancy/occupancy-oracle-range.tsv"), false),
        ];
        let mut compared = 0;
        for (table, fixed) in tables {
            for row in table.lines().skip(1) {
                let fields: Vec<&str> = row.split('\t').collect();
                let number = |at: usize| fields[at].parse::<u32>().unwrap();
                let kernel = Kernel {
                    wave_size: number(1),
                    wgp_mode: Flag::Boolean(number(2) == 0),
                    vgprs: number(3),
                    lds_bytes: number(4),
                    largest_workgroup: number(5),
                    required_workgroup: if fixed { vec![number(5), 1, 1] } else { vec![] },
                    ..Kernel::default()
                };
                assert_eq!(
                    occupancy(&fields[0].parse().unwrap(), &kernel),
                    Some(number(6).into()),
                    "{row}"
                );
                compared += 1;
            }
        }
        assert_eq!(compared, 11_940);
    }
}
