use anyhow::Result;
use camino::Utf8PathBuf;
use serde::Serialize;

use crate::formats::code_object::GpuArch;
use crate::formats::kernel_name;
use crate::pack::Pack;
use crate::pack::figures::{self, KernelFigures, ModuleFigures};
use crate::ui::{self, Report};

/// Show each kernel's registers, spills, memory, code size and occupancy
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo xtask inspect-pack packs/max-ilp")]
pub struct InspectPack {
    /// The pack's folder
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
        let pack = Pack::open(&self.pack)?;
        Ok(Inspection {
            modules: figures::inspect(&pack)?,
            arch: pack.manifest.header.arch,
            pack: self.pack,
        })
    }
}

impl Report for Inspection {
    fn text(&self) -> String {
        let mut rows = Vec::new();
        for module in &self.modules {
            let start =
                |kernel: String| vec![module.id.to_string(), kernel, module.variant.clone()];
            rows.extend(module.kernels.iter().map(|kernel| {
                [start(kernel_name::readable(&kernel.name)), kernel.cells()].concat()
            }));
            rows.extend(module.kernels.is_empty().then(|| start("-".into())));
        }
        let header = [&["module", "kernel", "variant"][..], &KernelFigures::LABELS].concat();
        format!(
            "{}{} for {}",
            ui::table(&header, &rows),
            ui::count(self.modules.len(), "module"),
            self.arch
        )
    }
}
