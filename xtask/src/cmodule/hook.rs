//! `--builder`: a program that stands in for the compile step, as Triton's build hook does.

use anyhow::{Context, Result, ensure};
use camino::Utf8Path;
use xshell::{Shell, cmd};

use super::compiler::BUILD_LIMIT;
use super::request::{Options, Source, all_absolute};
use crate::host::process;
use crate::ui;

/// Calls `BUILDER NAME SOURCE FOLDER [-LDIR]... [-IDIR]... [-lLIB]...`, whose last line of output
/// is the module's path.
pub fn run(
    builder: &Utf8Path,
    options: &Options,
    source: &Source,
    work: &Utf8Path,
    module: &Utf8Path,
) -> Result<()> {
    let file = source.place(work)?;
    let name = &source.name;
    let mut flags = Vec::new();
    flags.extend(all_absolute(&options.library_dirs)?.iter().map(|folder| format!("-L{folder}")));
    flags.extend(all_absolute(&options.include_dirs)?.iter().map(|folder| format!("-I{folder}")));
    flags.extend(options.libraries.iter().map(|library| format!("-l{library}")));
    let sh = Shell::new()?;
    let output =
        process::output(cmd!(sh, "{builder} {name} {file} {work} {flags...}"), BUILD_LIMIT)?;
    ensure!(
        output.ending.succeeded(),
        "the builder `{builder}` {}\n{}",
        output.ending,
        output.stderr.trim()
    );
    if !output.stderr.trim().is_empty() {
        ui::note(output.stderr.trim_end());
    }
    let built =
        output.stdout.trim_end().lines().last().map(Utf8Path::new).filter(|path| path.is_file());
    let built = built.with_context(|| {
        format!("the builder `{builder}` did not print a module's path as its last line")
    })?;
    fs_err::copy(built, module)?;
    Ok(())
}
