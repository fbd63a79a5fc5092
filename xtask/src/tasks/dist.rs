use anyhow::{Context, Result};
use camino::{Utf8Path, Utf8PathBuf};

use super::verify_pack::VerifyFlags;
use crate::host::project;
use crate::release::glibc::Glibc;
use crate::release::{Release, ReleaseJob};
use crate::settings_file::SettingsFile;
use crate::ui::{self, Report};

/// Check a folder that is to be shipped, and write it as a zip with its checksum
#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  cargo xtask dist build/stage build/mine.zip --capture build/capture-1 --glibc 2.35"
)]
pub struct Dist {
    /// The folder whose contents are archived, in any layout
    stage: Utf8PathBuf,
    /// The zip, outside STAGE; OUT.sha256 is written beside it
    out: Utf8PathBuf,
    /// The output of `capture-runtime --release`, whose library STAGE must hold
    #[arg(long, value_name = "OUTPUT")]
    capture: Utf8PathBuf,
    /// The oldest glibc that the release must load on, such as 2.35 [default: the `glibc` setting]
    #[arg(long, value_name = "VERSION")]
    glibc: Option<Glibc>,
    #[command(flatten)]
    flags: VerifyFlags,
    /// Make every check, but write nothing
    #[arg(long)]
    dry_run: bool,
}

impl Dist {
    pub fn run(self, root: Option<&Utf8Path>) -> Result<Release> {
        let glibc = match (self.glibc, project::find_root(root)?) {
            (None, Some(root)) => {
                let setting = SettingsFile::read(&root)?.glibc.filter(|text| !text.is_empty());
                setting.map(|text| text.parse()).transpose().context("the setting `glibc`")?
            }
            (given, _) => given,
        };
        let job = ReleaseJob {
            stage: self.stage,
            archive: self.out,
            capture: self.capture,
            glibc,
            accepted: self.flags.accepted(),
            dlls: self.flags.dlls()?,
            is_dry_run: self.dry_run,
        };
        job.run()
    }
}

impl Report for Release {
    fn text(&self) -> String {
        let mut lines = Vec::from_iter(
            self.needs.iter().map(|need| format!("needs {}: {}", need.version, need.file)),
        );
        let sound = self.packs.iter().filter(|pack| pack.findings.is_empty());
        lines.extend(
            sound.map(|pack| format!("{}: {}, ok", pack.pack, ui::count(pack.modules, "module"))),
        );
        lines.extend(self.faults.iter().map(|fault| format!("fault: {}", ui::hanging(fault))));
        let files = format!("{}, {}", ui::count(self.files, "file"), ui::size(self.bytes));
        lines.push(match self.sha256 {
            Some(sha256) => format!("passed: {files} -> {}\nsha256 {sha256}", self.archive),
            None if self.passed => format!("dry run: {files} passed, and nothing was written"),
            None => format!("{}, so nothing was written", ui::count(self.faults.len(), "fault")),
        });
        lines.join("\n")
    }

    fn succeeded(&self) -> bool {
        self.passed
    }
}
