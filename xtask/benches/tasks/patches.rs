//! `patches`, beside quilt and git.

use anyhow::Result;
use xshell::cmd;

use crate::measure::{Bench, at_most, beside, ratio, row};

const FILES: usize = 5000;
const IDENTITY: &str = "-c user.name=bench -c user.email=bench@example.invalid";

pub fn patches(bench: &Bench) -> Result<()> {
    let sh = &bench.shell;
    let text: String =
        (1..=300).map(|line| format!("let value_{line} = compute({line});\n")).collect();
    let file = |number: usize| format!("d{}/f{number}.rs", number % 100);
    let mut first_apply = None;
    for count in [30, 300] {
        let (ours, theirs) = (format!("ours-{count}"), format!("quilt-{count}"));
        sh.write_file(format!("{ours}/xtask.toml"), "source = 'src'\n")?;
        (0..FILES)
            .try_for_each(|number| sh.write_file(format!("{ours}/src/{}", file(number)), &text))?;
        // Each patch has four files, and shares two of them with the next.
        let mut list = String::new();
        for patch in 0..count {
            let change = |at: usize| {
                let (name, line) = (file(2 * patch + at), 10 + 20 * at);
                let old = |line: usize| format!("let value_{line} = compute({line});");
                let (before, after) = (line - 1, line + 1);
                format!(
                    "--- a/{name}\n+++ b/{name}\n@@ -{before},3 +{before},3 @@\n {}\n-{}\n+patched({patch});\n {}\n",
                    old(before),
                    old(line),
                    old(after)
                )
            };
            sh.write_file(
                format!("{ours}/zluda-patches/{patch:04}.patch"),
                (0..4).map(change).collect::<String>(),
            )?;
            list += &format!("{patch:04}.patch\n");
        }
        sh.write_file(format!("{ours}/zluda-patches/series"), list)?;
        cmd!(sh, "cp -a {ours}/src {theirs}").quiet().run()?;
        cmd!(sh, "cp -a {ours}/zluda-patches {theirs}/patches").quiet().run()?;
        // Git rereads the files that are as young as its index.
        std::thread::sleep(std::time::Duration::from_secs(2));
        commit(bench, &format!("{ours}/src"))?;
        let xtask = |action: &str| bench.dev(&format!("patches --root {ours} {action}"));
        let quilt = |arguments: &str| {
            let mut command = bench.command("quilt", &format!("--quiltrc - {arguments}"));
            command.current_dir(bench.folder.join(&theirs));
            command
        };
        let applied = bench.time(xtask("apply"))?;
        let result = match first_apply.replace(applied) {
            None => at_most(applied.seconds, "s", 1.0),
            Some(of_30) => ratio(applied, of_30, "30 patches", 12.0),
        };
        row(&format!("patches apply, {count} patches on {FILES} files"), applied, &[result]);
        row("    `quilt push -a`", bench.time(quilt("push -a"))?, &[]);

        if count == 30 {
            rebase(bench, &ours)?;
        }

        let clean = bench.compare(
            11,
            &[&|_| Ok(xtask("status")), &|_| Ok(quilt("series -v")), &|_| Ok(quilt("diff -z"))],
        )?;
        for number in (0..20).chain(FILES - 10..FILES) {
            let path = format!("{ours}/src/{}", file(number));
            sh.write_file(
                &path,
                sh.read_file(&path)?.replacen("patched", "edited", 1) + "mine();\n",
            )?;
        }
        let edited = bench.compare(11, &[&|_| Ok(xtask("status"))])?;
        let limit = if count == 30 { 200.0 } else { 500.0 };
        for (work, figures) in
            [("  patches status", clean[0]), ("  with 30 files edited", edited[0])]
        {
            row(work, figures, &[at_most(figures.seconds * 1000.0, "ms", limit)]);
        }
        if count == 30 {
            row(
                "  patches save to the first patch",
                bench.time(xtask("save 0000.patch -- d0/f0.rs"))?,
                &[],
            );
        }
        cmd!(sh, "git -C {ours}/src reset -q main").quiet().run()?;
        cmd!(sh, "git -C {ours}/src update-ref -d refs/xtask/top").quiet().run()?;
        row(
            "  patches status, patched by hand",
            bench.compare(3, &[&|_| Ok(xtask("status"))])?[0],
            &[],
        );
        row("    `quilt series -v`, which reads no source", clean[1], &[]);
        row("    `quilt diff -z`, the top patch's edits", clean[2], &[]);
    }
    Ok(())
}

/// Copies of `root`, whose series is applied, move onto a commit that changes a line in 500 files.
fn rebase(bench: &Bench, root: &str) -> Result<()> {
    let sh = &bench.shell;
    let prepare = r#"export GIT_{AUTHOR,COMMITTER}_{NAME=bench,EMAIL=bench@example.invalid}
        cp -a $1 moving; cd moving/src
        git checkout -qb upstream main; sed -i 's/(200)/(0)/' d?/*; git commit -qam upstream
        git checkout -q xtask/patched"#;
    cmd!(sh, "bash -ec {prepare} bash {root}").quiet().run()?;
    let copy = |from: &str, repository: &str| -> Result<()> {
        sh.remove_path("copy")?;
        cmd!(sh, "cp -a {from} copy").quiet().run()?;
        std::thread::sleep(std::time::Duration::from_secs(1));
        Ok(cmd!(sh, "git -C {repository} status").quiet().ignore_stdout().run()?)
    };
    let ours =
        |_| copy("moving", "copy/src").map(|()| bench.dev("patches rebase upstream --root copy"));
    let git = format!("-C copy {IDENTITY} rebase upstream");
    let theirs = |_| copy("moving/src", "copy").map(|()| bench.command("git", &git));
    let figures = bench.compare(3, &[&ours, &theirs])?;
    row("  patches rebase", figures[0], &[beside(figures[0], figures[1], "git rebase")]);
    Ok(())
}

fn commit(bench: &Bench, folder: &str) -> Result<()> {
    for step in ["init -qb main", "add -A", "commit -qm base"] {
        bench.time(bench.command("git", &format!("-C {folder} {IDENTITY} {step}")))?;
    }
    Ok(())
}
