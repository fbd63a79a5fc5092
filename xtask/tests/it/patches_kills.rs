//! Kills between and inside git's calls, and among the renames. The ways out must lead to the same end.

use crate::support::patches::*;
use crate::support::*;

/// Counts the calls that change the repository. At the chosen one it kills xtask, after git or with it.
const GIT: &str = r#"PATH=${PATH#*:}
case "$*" in
update-ref* | "symbolic-ref -m"* | "read-tree --reset"* | *--refresh | checkout* | rebase*)
    echo >>"$CALLS"
    if [ "$(wc -l <"$CALLS")" = "$FATAL_CALL" ]; then
        timeout -s KILL "$PATIENCE" git "$@"
        kill -s KILL $PPID
    fi
esac
exec git "$@""#;

fn is_finished_after_any_kill(action: &str, prepare: impl Fn(&Sandbox)) {
    let original = Sandbox::patched();
    original.set("base", "main");
    prepare(&original);
    original.script("bin/git", GIT);
    let copy = || {
        let s = Sandbox::new();
        s.command("cp", "-a")
            .arg(original.path("src"))
            .args(["zluda-patches", "xtask.toml"].map(|name| original.path(name)))
            .arg(".")
            .run()
            .ok();
        s
    };
    let end = |s: &Sandbox| (s.files(), s.tree("zluda-patches"), s.read("xtask.toml"), s.status());
    let undisturbed = copy();
    undisturbed.run(&format!("patches {action}")).ok();
    let expected = end(&undisturbed);
    for seed in seeds(1) {
        let mut random = Random(seed);
        for call in 1.. {
            let s = copy();
            let seconds =
                if random.below(2) == 0 { 60.0 } else { 0.001 * (1 + random.below(12)) as f64 };
            eprintln!("seed {seed}: call {call} gets {seconds} s");
            let mut command = s.xtask(&format!("patches {action}"));
            command.env(
                "PATH",
                format!("{}:{}", original.path("bin"), std::env::var("PATH").unwrap()),
            );
            command.env("CALLS", s.path("calls")).env("FATAL_CALL", call.to_string());
            if command
                .env("PATIENCE", seconds.to_string())
                .env("TMPDIR", &s.root)
                .run()
                .code
                .is_some()
            {
                assert!(call > 3);
                break;
            }
            recover(&s, action);
            assert_eq!(end(&s), expected);
        }
    }
}

/// Runs the action again, and does what each refusal says.
fn recover(s: &Sandbox, action: &str) {
    let mut next = action;
    for _ in 0..10 {
        let outcome = s.run(&format!("patches {next}"));
        let said = &outcome.stderr;
        eprintln!("{next}: {said}");
        let lock = said.split(['`', '\'']).find(|part| part.ends_with(".lock"));
        let ours = ["export", "rebase --continue", "rebase --abort"];
        if outcome.code == Some(0) && next == action || said.contains("no edit to save") {
            return;
        } else if outcome.code == Some(0) {
            next = action;
        } else if let Some(lock) = lock {
            s.remove(lock);
        } else if let Some(named) =
            ours.into_iter().find(|ours| said.contains(&format!("patches {ours}`")))
        {
            next = named;
        } else if said.contains("git rebase --quit") {
            s.follow(&outcome, "git rebase --quit");
            s.follow(&outcome, "git reset");
            next = action;
        } else {
            s.follow(
                &outcome,
                if said.contains("git branch") { "git branch" } else { "git reset" },
            );
        }
    }
    panic!("the refusals lead nowhere");
}

#[test]
fn apply() {
    is_finished_after_any_kill("apply", |s| {
        s.edit("zluda-patches/1.patch", "+five", "+FIVE");
        s.write("zluda-patches/3.patch", CREATES);
        s.edit("src/a", "line 10", "mine");
    });
}

#[test]
fn revert() {
    is_finished_after_any_kill("revert", |s| s.edit("src/a", "line 10", "mine"));
}

#[test]
fn save() {
    is_finished_after_any_kill("save 3.patch", |s| {
        s.write("src/a", s.read("src/a").replace("line 10", "mine"));
        s.write("src/new", "mine\n");
    });
}

#[test]
fn rebase() {
    is_finished_after_any_kill("rebase newer", |s| {
        s.in_src("checkout -q -b newer main");
        s.edit("src/a", "line 5", "five");
        s.edit("src/b", "line 5", "upstream");
        s.commit("src");
        s.in_src("checkout -q xtask/patched");
    });
}

#[test]
fn among_the_renames_only_the_same_action_may_follow() {
    for has_git in [true, false] {
        let s = Sandbox::unpatched();
        let names = Vec::from_iter((100..400).map(|number| format!("d/{number}")));
        names.iter().for_each(|name| s.write(&format!("src/{name}"), numbers()));
        if has_git {
            s.commit("src");
        }
        let patch = String::from_iter(names.iter().map(|name| replacing(name, 5, "five")));
        s.write("zluda-patches/1.patch", patch + CREATES);
        let original = s.files();
        let mut run = s.xtask("patches apply").env("TMPDIR", &s.root).start();
        while !s.read("src/d/100").contains("five") && run.try_wait().unwrap().is_none() {}
        let _ = (run.kill(), run.wait());
        if s.exists("src/.xtask-apply") {
            s.run("patches revert").fails(&["was killed", "patches apply"]);
        }
        s.run("patches apply").ok();
        assert_eq!(s.status(), "applied");
        s.run("patches revert").ok();
        assert_eq!(s.files(), original);
    }
}

#[test]
fn a_lock_that_git_has_left_is_named_before_anything_moves() {
    let s = Sandbox::patched();
    let before = s.visible_state();
    for lock in ["HEAD.lock", "refs/heads/xtask/patched.lock"] {
        s.write(&format!("src/.git/{lock}"), "");
        s.run("patches revert").fails(&["if none runs", lock]);
        s.remove(&format!("src/.git/{lock}"));
    }
    assert_eq!(s.visible_state(), before);
}
