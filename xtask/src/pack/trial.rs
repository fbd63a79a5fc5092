//! For `doctor`: trying what the pack tasks need of this machine, by the steps that they take.

use anyhow::Result;
use camino::Utf8Path;

use super::output::Output;
use crate::host::stage::NewFolders;

/// Writes an empty pack in `folder`, replaces it with another, and removes it. That takes the
/// right to write there, some space, file locks, and renaming a folder over another.
pub fn try_writing(folder: &Utf8Path) -> Result<()> {
    let write = || -> Result<()> {
        let _parents = NewFolders::above(&folder.join("pack"))?;
        let trial = tempfile::Builder::new().prefix(".xtask-trial-").tempdir_in(folder)?;
        let output =
            Output::new(<&Utf8Path>::try_from(trial.path())?.join("pack").as_path(), &[], &[])?;
        output.stage()?.publish("# the first\n", &|_| true)?;
        output.stage()?.publish("# the second\n", &|_| true)
    };
    write().map_err(|error| {
        anyhow::anyhow!("a pack cannot be written in `{folder}`: {error:#}\nmend that, or give the pack tasks an output elsewhere")
    })
}
