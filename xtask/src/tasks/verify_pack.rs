use anyhow::Result;
use camino::Utf8PathBuf;
use serde::Serialize;

use crate::pack::dll::Dll;
use crate::pack::gaps::Accepted;
use crate::pack::verify::{self, Verdict};
use crate::ui::{self, Report};

/// List everything in a pack or kernel set that the runtime would refuse or silently skip
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cargo xtask verify-pack build/tuned")]
pub struct VerifyPack {
    /// A pack or kernel set, a folder of those named after their targets, or the whole OUT of compile-pack
    pack: Utf8PathBuf,
    #[command(flatten)]
    flags: VerifyFlags,
}

/// The flags that `dist` takes too.
#[derive(clap::Args)]
pub struct VerifyFlags {
    /// Let the packs lack these kernels, which ZLUDA left out, or these damaged fatbins
    #[arg(long, num_args = 1.., value_name = "NAME")]
    accept_lost: Vec<String>,
    /// Name the kernels that this DLL would not be served; repeat it for each DLL that a set is for
    #[arg(long, value_name = "FILE")]
    dll: Vec<Utf8PathBuf>,
}

impl VerifyFlags {
    pub fn accepted(&self) -> Accepted {
        Accepted(self.accept_lost.clone())
    }

    pub fn dlls(&self) -> Result<Vec<Dll>> {
        self.dll.iter().map(|path| Dll::scan(path)).collect()
    }
}

#[derive(Serialize)]
pub struct Verified {
    passed: bool,
    packs: Vec<Verdict>,
}

impl VerifyPack {
    pub fn run(self) -> Result<Verified> {
        let packs = verify::verify(&self.pack, &self.flags.accepted(), &self.flags.dlls()?)?;
        Ok(Verified { passed: packs.iter().all(|pack| pack.findings.is_empty()), packs })
    }
}

impl Report for Verified {
    fn text(&self) -> String {
        let mut lines = Vec::new();
        for Verdict { pack, modules, findings, lost, .. } in &self.packs {
            lines.extend(findings.iter().map(|finding| ui::hanging(finding)));
            let result = match (findings.len(), lost.len()) {
                (0, 0) => "ok".into(),
                (0, lost) => format!("ok without {}", ui::count(lost, "accepted kernel")),
                (findings, _) => ui::count(findings, "finding"),
            };
            lines.push(format!("{pack}: {}, {result}", ui::count(*modules, "module")));
        }
        lines.join("\n")
    }

    fn succeeded(&self) -> bool {
        self.passed
    }
}
