use anyhow::Result;
use camino::Utf8PathBuf;
use serde::Serialize;

use crate::formats::kernel_name;
use crate::pack::collection::{Collection, ModuleId};
use crate::pack::difference::{self, KernelChange, ModuleChange, Status};
use crate::pack::figures::{self, KernelFigures};
use crate::ui::{self, Report};

/// Show which modules differ between two packs or kernel sets, and how each kernel's figures moved
///
/// It marks NEW SPILLS and LOST OCCUPANCY, which compares lanes. Modules whose ids differ, as between two
/// versions of a DLL, are paired by their kernels' names.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo xtask diff-pack packs/default packs/max-ilp")]
pub struct DiffPack {
    /// The pack, kernel set or code object to compare from
    a: Utf8PathBuf,
    /// The one to compare to
    b: Utf8PathBuf,
    /// Exit 1 if they differ: in an object, in a pack's target, DLL, switches or fp8native, or in a set's other files
    #[arg(long)]
    exit_code: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Difference {
    a: Utf8PathBuf,
    b: Utf8PathBuf,
    differs: bool,
    modules: Vec<ModuleChange>,
    /// Such as the target, or a set's list.
    other_differences: Vec<String>,
    #[serde(skip)]
    must_be_equal: bool,
}

impl DiffPack {
    pub fn run(self) -> Result<Difference> {
        let a = Collection::open_folder_or_file(&self.a)?;
        let b = Collection::open_folder_or_file(&self.b)?;
        if a.arch != b.arch {
            ui::warn(format_args!("they are for different targets, {} and {}", a.arch, b.arch));
        }
        if a.manifest().zip(b.manifest()).is_some_and(|(a, b)| a.header.dll != b.header.dll) {
            ui::warn("the packs were made from different DLLs");
        }
        let modules = difference::of_modules(&figures::inspect(&a)?, &figures::inspect(&b)?);
        let other_differences = difference::of_the_rest(&a, &b)?;
        // The name of a file that is given by itself says nothing.
        let are_files = self.a.is_file() && self.b.is_file();
        let is_equal = |module: &ModuleChange| {
            module.status == Status::Identical && (are_files || module.ids_in_b.is_empty())
        };
        Ok(Difference {
            differs: !other_differences.is_empty() || !modules.iter().all(is_equal),
            modules,
            other_differences,
            must_be_equal: self.exit_code,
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
                    (kernel.new_spills, "! NEW SPILLS, "),
                    (kernel.lost_occupancy, "! LOST OCCUPANCY, "),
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
        let mut header = vec!["module", "status", "kernel", "A -> B"];
        let mut flexible = vec![2, 3];
        // A set's modules are named after their kernels.
        if self.modules.iter().any(|module| matches!(module.id, ModuleId::Kernel(_))) {
            rows.iter_mut().for_each(|row| _ = row.remove(0));
            (header, flexible) = (header.split_off(1), vec![1, 2]);
        }
        let mut text = if rows.is_empty() {
            String::new()
        } else {
            ui::fitted_table(&header, &rows, &flexible)
        };
        let moved = self.modules.iter().filter(|module| !module.ids_in_b.is_empty()).count();
        if moved > 0 {
            text += &format!("{} paired by kernel names\n", ui::count(moved, "module"));
        }
        if !self.other_differences.is_empty() {
            text += &format!("they also differ in: {}\n", ui::some_of(&self.other_differences));
        }
        let count = |status| self.modules.iter().filter(|module| module.status == status).count();
        format!(
            "{text}{} identical, {} changed, {} missing in A ({}), {} missing in B ({})",
            count(Status::Identical),
            count(Status::Changed),
            count(Status::MissingInA),
            self.a,
            count(Status::MissingInB),
            self.b
        )
    }

    fn succeeded(&self) -> bool {
        !(self.must_be_equal && self.differs)
    }
}
