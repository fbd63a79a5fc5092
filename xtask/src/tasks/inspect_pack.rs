use anyhow::Result;
use camino::Utf8PathBuf;
use serde::Serialize;

use crate::formats::code_object::GpuArch;
use crate::formats::kernel_name;
use crate::pack::collection::{Collection, ModuleId};
use crate::pack::figures::{self, KernelFigures, ModuleFigures};
use crate::ui::{self, Report};

/// Show each kernel's registers, spills, memory, code size and occupancy
///
/// Occupancy is clang's static bound in waves per SIMD, and no prediction of speed. It is known for
/// gfx1010, gfx1030, gfx1100 to 1103, gfx1150 to 1153, gfx1200 and gfx1201.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo xtask inspect-pack packs/max-ilp")]
pub struct InspectPack {
    /// A pack, a kernel set or one code object
    pack: Utf8PathBuf,
}

#[derive(Serialize)]
pub struct Inspection {
    pack: Utf8PathBuf,
    arch: GpuArch,
    modules: Vec<ModuleFigures>,
}

impl InspectPack {
    pub fn run(self) -> Result<Inspection> {
        let pack = Collection::open_folder_or_file(&self.pack)?;
        Ok(Inspection { modules: figures::inspect(&pack)?, arch: pack.arch, pack: self.pack })
    }
}

impl Report for Inspection {
    fn text(&self) -> String {
        // A set's modules are named after their kernels, and state no variant.
        let is_pack = self.modules.iter().all(|module| matches!(module.id, ModuleId::Fatbin(_)));
        let mut rows = Vec::new();
        for module in &self.modules {
            let start = |kernel: String| match is_pack {
                true => vec![module.id.to_string(), kernel, module.variant.clone()],
                false => vec![kernel],
            };
            rows.extend(module.kernels.iter().map(|kernel| {
                [start(kernel_name::readable(&kernel.name)), kernel.cells()].concat()
            }));
            rows.extend(module.kernels.is_empty().then(|| start("-".into())));
        }
        let (start, flexible): (&[&str], &[usize]) =
            if is_pack { (&["module", "kernel", "variant"], &[1, 2]) } else { (&["kernel"], &[0]) };
        format!(
            "{}{} for {}",
            ui::fitted_table(&[start, &KernelFigures::LABELS].concat(), &rows, flexible),
            ui::count(self.modules.len(), "module"),
            self.arch
        )
    }
}
