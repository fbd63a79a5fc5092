use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use super::capture_runtime::CaptureFlags;
use crate::capture::build_llvm::{self, BuiltLlvm};
use crate::host::project;
use crate::ui::Report;

/// Build the source's LLVM once, as the prebuilt LLVM of capture-runtime
///
/// It is a Release build of the AMDGPU back end and lld, with llvm-config and llvm-as, for this system and
/// with the capture's compilers. It has no time limit, continues after an interrupt, and logs to
/// xtask-build.log. The folder must be new, empty or a cmake build of that source, which keeps its options.
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo xtask build-llvm --jobs 8")]
pub struct BuildLlvm {
    /// How many compilers run at once; each may take 2 GB [default: the `jobs` setting, or 4]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    jobs: Option<u16>,
    /// The ZLUDA source, which holds ext/llvm-project [default: external/ZLUDA]
    #[arg(long, value_name = "DIR")]
    source: Option<Utf8PathBuf>,
    /// The folder to build in [default: the `llvm` setting]
    #[arg(long, value_name = "DIR")]
    llvm: Option<Utf8PathBuf>,
}

impl BuildLlvm {
    pub fn run(self, root: Option<&Utf8Path>) -> Result<BuiltLlvm> {
        let flags =
            CaptureFlags { source: self.source, llvm: self.llvm, ..CaptureFlags::default() };
        let settings = flags.settings(project::require_root(root)?)?;
        build_llvm::build(&settings, self.jobs.unwrap_or(settings.jobs))
    }
}

impl Report for BuiltLlvm {
    fn text(&self) -> String {
        let outcome = if self.up_to_date { "up to date" } else { "built" };
        format!("{outcome}: LLVM {} -> {}", self.version, self.llvm)
    }
}
