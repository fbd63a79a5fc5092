//! dist, on a stage of a gigabyte.

use std::process::Command;

use anyhow::Result;
use xshell::cmd;

use crate::measure::{Bench, at_most, beside, ratio, row};

const STAGE_BYTES: u64 = 1_000_000_000;

pub fn dist(bench: &Bench) -> Result<()> {
    let (sh, xtask) = (&bench.shell, &bench.binary);
    let demo = bench.demo("capture")?;
    let _inside = sh.push_dir(&demo);
    let prepare = r#""$0" patches revert; rm zluda-patches/9000*; cd external/ZLUDA; git init -q; git add -A
        git -c user.name=bench -c user.email=bench@example.invalid commit -qm Upstream; cd ../..
        "$0" capture-runtime --release --bare --output build/ship; cp -a build/ship/runtime stage"#;
    cmd!(sh, "sh -ec {prepare} {xtask}").ignore_stdout().ignore_stderr().quiet().run()?;
    // Machine code, as most of a release is.
    for number in 0..STAGE_BYTES.div_ceil(xtask.metadata()?.len()) {
        sh.copy_file(xtask, format!("stage/{number}"))?;
    }

    let fresh = |mut command: Command| -> Result<Command> {
        sh.remove_path("out.zip")?;
        command.current_dir(&demo);
        Ok(command)
    };
    let ours = "dist stage out.zip --capture build/ship";
    let figures = bench.compare(
        1,
        &[
            &|_| fresh(bench.xtask(ours)),
            &|_| fresh(bench.command("zip", "-qry out.zip stage")),
            &|_| fresh(bench.dev(ours)),
        ],
    )?;
    let results =
        [ratio(figures[0], figures[1], "zip -r", 1.5), at_most(figures[0].megabytes, "MB", 100.0)];
    row("dist, 1 GB", figures[0], &results);
    row("    the dev binary", figures[2], &[beside(figures[2], figures[1], "zip -r")]);
    Ok(())
}
