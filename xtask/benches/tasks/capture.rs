//! capture-runtime: its own cost when cargo has nothing to do, and what it has cargo rebuild.

use std::io::Write;
use std::process::Command;

use anyhow::Result;
use xshell::cmd;

use crate::measure::{Bench, at_most, beside, row};

pub fn capture(bench: &Bench) -> Result<()> {
    let demo = bench.demo("capture")?;
    let in_demo = |mut command: Command| {
        command.current_dir(&demo);
        command
    };
    // The assembler makes the library large without a large source.
    let source = demo.join("external/ZLUDA");
    let ballast =
        r#"std::arch::global_asm!(".section .ballast,\"aR\"", ".fill 150000000, 1, 7", ".text");"#;
    let lib = source.join("zluda/src/lib.rs");
    bench.shell.write_file(&lib, bench.shell.read_file(&lib)? + ballast)?;
    for number in 0..1700 {
        bench
            .shell
            .write_file(source.join(format!("other/{}/{number}.rs", number % 100)), [b' '; 8000])?;
    }
    bench.time(in_demo(bench.xtask("capture-runtime --output build/first")))?;
    bench.shell.copy_file(
        demo.join("build/first/runtime/zluda/libcuda.so"),
        demo.join("delivered/zluda"),
    )?;
    bench.shell.create_dir(demo.join("delivered/rocm/lib"))?;
    for (number, megabytes) in [50].into_iter().chain([1; 50]).enumerate() {
        let mut file = fs_err::File::create(demo.join(format!("delivered/rocm/lib/{number}")))?;
        (0..megabytes).try_for_each(|_| file.write_all(&vec![number as u8; 1_000_000]))?;
    }

    // Each has an output of its own, which is removed just before it runs.
    let fresh = |command, output: &str| -> Result<Command> {
        bench.shell.remove_path(demo.join("build").join(output))?;
        Ok(in_demo(command))
    };
    let ours = |_| fresh(bench.xtask("capture-runtime --output build/ours"), "ours");
    let alias = |_| fresh(bench.alias("capture-runtime --output build/alias"), "alias");
    let theirs = |_| {
        let mut command = bench.command("sh", "-c");
        command.arg(
            "cp -a delivered build/peer && openssl sha256 delivered/zluda/* delivered/rocm/lib/*",
        );
        fresh(command, "peer")
    };
    let figures = bench.compare(7, &[&ours, &theirs, &alias])?;
    let results =
        [at_most(figures[0].seconds, "s", 2.0), at_most(figures[0].megabytes, "MB", 100.0)];
    row("capture-runtime, 250 MB with a 150 MB library", figures[0], &results);
    row("    through `cargo xtask`", figures[2], &[]);
    row("    `cp -a` and `openssl sha256`", figures[1], &[]);

    // Each build sees an edit that it has not compiled.
    let edit = |round: usize, who: &str| {
        bench
            .shell
            .write_file(&lib, format!("{}\n// {who} {round}\n", bench.shell.read_file(&lib)?))
    };
    let cargo = |round| {
        edit(round, "cargo")?;
        let mut command =
            bench.command("cargo", "build --release -p zluda --target-dir ../../plain");
        command.current_dir(&source);
        Ok(command)
    };
    let edited =
        bench.compare(5, &[&|round| edit(round, "ours").map(|()| ours(round))?, &cargo])?;
    row("  after an edit", edited[0], &[beside(edited[0], edited[1], "plain cargo")]);

    for number in 0..150_000 {
        bench.shell.write_file(
            source.join(format!(
                "ext/llvm-project/{}/{}/{number}.cpp",
                number / 15_000,
                number / 15
            )),
            "",
        )?;
    }
    let figures_with_llvm =
        bench.compare(5, &[&ours, &|_| Ok(in_demo(bench.xtask("capture-runtime --dry-run")))])?;
    row(
        "  with a 150,000-file LLVM submodule",
        figures_with_llvm[0],
        &[at_most(figures_with_llvm[0].seconds - figures[0].seconds, "s more", 2.0)],
    );
    row(
        "  its checks alone (--dry-run)",
        figures_with_llvm[1],
        &[at_most(figures_with_llvm[1].seconds, "s", 1.0)],
    );
    Ok(())
}

/// The crates that a capture compiles after each everyday change, beside plain cargo, on a source
/// with ZLUDA's shape.
pub fn rebuilds(bench: &Bench) -> Result<()> {
    let (sh, xtask, demo) = (&bench.shell, &bench.binary, bench.demo("capture")?);
    let (source, shape) =
        (demo.join("external/ZLUDA"), bench.checkout.join("xtask/samples/zluda-shape/."));
    let _inside = sh.push_dir(&source);
    cmd!(sh, "cp -r {shape} .").quiet().run()?;
    // A crate that nothing names is not linked, and this one brings LLVM.
    sh.write_file("zluda/src/lib.rs", sh.read_file("zluda/src/lib.rs")? + "extern crate ptx;\n")?;
    let commit = "git add -A && git -c user.name=bench -c user.email=bench@example.invalid commit -qm change";
    let unpack = format!(
        r#"for f in $(find . -name '*.in'); do mv $f ${{f%.in}}; done; cargo generate-lockfile -q --offline; 
        "$0" patches revert --root ../..; git init -q; {commit}; "$0" patches apply --root ../.."#
    );
    let changes = [
        ("a first build", &*unpack),
        ("nothing", ""),
        ("a README edit", "echo more >> README.md"),
        ("an editor's swap file", "touch ext/solver-sys/.offset.h.swp"),
        ("a .rs edit in the top crate", "echo >> zluda/src/lib.rs"),
        ("a replaced .bc", "echo >> ptx/lib/zluda_ptx_impl.bc"),
        (
            "reverting and applying the patches",
            r#"for step in revert apply; do "$0" patches $step --root ../..; done"#,
        ),
        ("a commit", commit),
    ];
    for (what, script) in changes {
        cmd!(sh, "sh -ec {script} {xtask}").ignore_stdout().quiet().run()?;
        let count = |said: String| said.matches("   Compiling ").count();
        let ours =
            count(cmd!(sh, "{xtask} capture-runtime --root {demo}").ignore_stdout().read_stderr()?);
        let plain = count(
            cmd!(sh, "cargo build --release -p zluda --target-dir {demo}/plain").read_stderr()?,
        );
        println!("crates compiled after {what}: {ours}; by plain cargo: {plain}");
    }
    Ok(())
}
