//! `patches`, beside quilt and git.

use anyhow::Result;
use xshell::cmd;

use crate::measure::{Bench, Figures, at_most, beside, ratio, row};

const FILES: usize = 5000;
const IDENTITY: &str = "-c user.name=bench -c user.email=bench@example.invalid";

pub fn patches(bench: &Bench) -> Result<()> {
    let sh = &bench.shell;
    let text: String =
        (1..=300).map(|line| format!("let value_{line} = compute({line});\n")).collect();
    let file = |number: usize| format!("d{}/f{number}.rs", number % 100);
    let mut status = Vec::new();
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
        let xtask = |action: &str| bench.dev(&format!("patches {action} --root {ours}"));
        let quilt = |arguments: &str| {
            let mut command = bench.command("quilt", &format!("--quiltrc - {arguments}"));
            command.current_dir(bench.folder.join(&theirs));
            command
        };
        row(
            &format!("patches apply, {count} patches on {FILES} files"),
            bench.time(xtask("apply"))?,
            &[],
        );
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
        sh.remove_path(format!("{ours}/src/.git/xtask-patches"))?;
        let unrecorded = bench.compare(11, &[&|_| Ok(xtask("status"))])?;
        let one_file = in_one_file(bench, count)?;
        let rows = [
            ("  patches status", clean[0]),
            ("  with 30 files edited", edited[0]),
            ("  the same with no record", unrecorded[0]),
            ("  all in one edited file of 5,000 lines, with no record", one_file),
        ];
        for (at, (work, figures)) in rows.into_iter().enumerate() {
            let result = match count {
                30 => at_most(figures.seconds * 1000.0, "ms", 200.0),
                _ => ratio(figures, status[at], "30 patches", 12.0),
            };
            row(work, figures, &[result]);
            status.push(figures);
        }
        row("    `quilt series -v`, which reads no source", clean[1], &[]);
        row("    `quilt diff -z`, the top patch's edits", clean[2], &[]);
    }
    Ok(())
}

/// Copies of `root`, whose series is applied, move onto a commit that changes a line in 500 files.
fn rebase(bench: &Bench, root: &str) -> Result<()> {
    let sh = &bench.shell;
    let prepare = r#"export GIT_{AUTHOR,COMMITTER}_{NAME=bench,EMAIL=bench@example.invalid}
        cp -a $1 moving; cd moving/src; git stash -q; base=$(git rev-parse HEAD)
        git checkout -qb upstream; sed -i 's/(200)/(0)/' d?/*; git commit -qam upstream
        git checkout -qb fork $base
        for patch in ../zluda-patches/*.patch; do git apply $patch; git commit -qam $patch; done
        cd ../..; cp -a moving/src as-commits; cd moving/src; git checkout -q $base; git stash pop -q"#;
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
    let theirs = |_| copy("as-commits", "copy").map(|()| bench.command("git", &git));
    let figures = bench.compare(3, &[&ours, &theirs])?;
    row("  patches rebase", figures[0], &[beside(figures[0], figures[1], "git rebase")]);
    Ok(())
}

/// The worst case: each patch adds to one file, a quarter of them at one place, and all by hand.
fn in_one_file(bench: &Bench, count: usize) -> Result<Figures> {
    let (sh, root) = (&bench.shell, format!("one-file-{count}"));
    let line = |number: usize| {
        if number.is_multiple_of(5) { "}".into() } else { format!("value({number});") }
    };
    let mut lines: Vec<String> = (0..5000).map(line).collect();
    sh.write_file(format!("{root}/xtask.toml"), "source = 'src'\n")?;
    sh.write_file(format!("{root}/src/f.rs"), lines.join("\n") + "\n")?;
    commit(bench, &format!("{root}/src"))?;
    for patch in 0..count {
        let at = if patch % 4 == 0 { 100 } else { 10 + patch * 1543 % 4900 };
        let added: Vec<String> = (0..8)
            .map(|line| if line == 7 { "}".into() } else { format!("patch({patch}, {line});") })
            .collect();
        let marked = |mark: char, lines: &[String]| {
            String::from_iter(lines.iter().map(|line| format!("{mark}{line}\n")))
        };
        let body = marked(' ', &lines[at - 3..at])
            + &marked('+', &added)
            + &marked(' ', &lines[at..at + 3]);
        let header = format!("--- a/f.rs\n+++ b/f.rs\n@@ -{0},6 +{0},14 @@\n", at - 2);
        sh.write_file(format!("{root}/zluda-patches/{patch:04}.patch"), header + &body)?;
        lines.splice(at..at, added);
    }
    sh.write_file(
        format!("{root}/src/f.rs"),
        lines.join("\n").replace("patch(4, 6)", "edited()") + "\n",
    )?;
    Ok(bench.compare(11, &[&|_| Ok(bench.dev(&format!("patches status --root {root}")))])?[0])
}

fn commit(bench: &Bench, folder: &str) -> Result<()> {
    for step in ["init -q", "add -A", "commit -qm base"] {
        bench.time(bench.command("git", &format!("-C {folder} {IDENTITY} {step}")))?;
    }
    Ok(())
}
