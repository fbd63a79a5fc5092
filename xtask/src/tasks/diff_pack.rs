use anyhow::Result;
use camino::Utf8PathBuf;
use serde::Serialize;

use crate::formats::kernel_name;
use crate::pack::Pack;
use crate::pack::figures::{self, KernelChange, KernelFigures, ModuleChange, Status};
use crate::ui::{self, Report};

/// Show which modules differ between two packs, and how each kernel's figures moved
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo xtask diff-pack packs/default packs/max-ilp")]
pub struct DiffPack {
    /// The pack to compare from
    a: Utf8PathBuf,
    /// The pack to compare to
    b: Utf8PathBuf,
}

#[derive(Serialize)]
pub struct Difference {
    a: Utf8PathBuf,
    b: Utf8PathBuf,
    modules: Vec<ModuleChange>,
}

impl DiffPack {
    pub fn run(self) -> Result<Difference> {
        let (a, b) = (Pack::open(&self.a)?, Pack::open(&self.b)?);
        let (ours, theirs) = (&a.manifest.header, &b.manifest.header);
        if ours.arch != theirs.arch {
            ui::warn(format_args!(
                "the packs are for different targets, {} and {}",
                ours.arch, theirs.arch
            ));
        }
        if ours.dll != theirs.dll {
            ui::warn("the packs were made from different DLLs");
        }
        Ok(Difference {
            modules: figures::diff(&figures::inspect(&a)?, &figures::inspect(&b)?),
            a: self.a,
            b: self.b,
        })
    }
}

fn movement(kernel: &KernelChange) -> String {
    let (Some(a), Some(b)) = (&kernel.a, &kernel.b) else {
        return format!("only in {}", if kernel.a.is_some() { "A" } else { "B" });
    };
    let figures = KernelFigures::LABELS.iter().zip(a.cells().into_iter().zip(b.cells()));
    let moved: Vec<String> = figures
        .filter(|(_, (a, b))| a != b)
        .map(|(label, (a, b))| format!("{label} {a} -> {b}"))
        .collect();
    if moved.is_empty() { "same figures".into() } else { moved.join(", ") }
}

impl Report for Difference {
    fn text(&self) -> String {
        let mut rows = Vec::new();
        for module in &self.modules {
            let status = match module.status {
                Status::Identical => continue,
                Status::Changed => "changed",
                Status::MissingInA => "missing in A",
                Status::MissingInB => "missing in B",
            };
            let start = [module.id.to_string(), status.into()];
            for kernel in &module.kernels {
                let alarms = [
                    (kernel.new_spills, "! NEW SPILLS "),
                    (kernel.lost_occupancy, "! LOST OCCUPANCY "),
                ];
                let alarms: String =
                    alarms.iter().filter(|(raised, _)| *raised).map(|(_, alarm)| *alarm).collect();
                let moved = if module.status == Status::Changed {
                    alarms + &movement(kernel)
                } else {
                    String::new()
                };
                rows.push([start.clone(), [kernel_name::readable(&kernel.name), moved]].concat());
            }
            rows.extend(module.kernels.is_empty().then(|| start.to_vec()));
        }
        let count = |status| self.modules.iter().filter(|module| module.status == status).count();
        format!(
            "{}{} identical, {} changed, {} missing in A ({}), {} missing in B ({})",
            if rows.is_empty() {
                String::new()
            } else {
                ui::table(&["module", "status", "kernel", "A -> B"], &rows)
            },
            count(Status::Identical),
            count(Status::Changed),
            count(Status::MissingInA),
            self.a,
            count(Status::MissingInB),
            self.b
        )
    }
}
