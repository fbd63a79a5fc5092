//! An interrupt ends the children, removes scratch files and keeps finished work, in every task.

use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use crate::support::modules::*;
use crate::support::*;

fn signal(child: &Child, signal: i32) {
    // SAFETY: it only sends a signal to our own child.
    assert_eq!(unsafe { libc::kill(child.id() as i32, signal) }, 0);
}

/// Interrupts the command once `is_busy`, and checks that it says so and leaves no scratch file.
fn interrupt(s: &Sandbox, command: &mut Command, number: i32, is_busy: impl Fn() -> bool) {
    std::fs::create_dir_all(s.path("tmp")).unwrap();
    // SAFETY: `signal` may be called after a fork. This undoes a `nohup` around the tests.
    unsafe {
        command.pre_exec(|| {
            libc::signal(libc::SIGHUP, libc::SIG_DFL);
            Ok(())
        })
    };
    let mut child = command.arg("--json").env("TMPDIR", s.path("tmp")).start();
    let _open_input = child.stdin.take();
    let child = running_until(child, "the task is busy", is_busy);
    signal(&child, number);
    let error = Outcome::of(child).exits(1).json()["error"].to_string();
    assert!(error.contains("interrupted"), "{error}");
    let litter: Vec<_> = s
        .tree(".")
        .into_keys()
        .filter(|name| name.starts_with("tmp/") || name.contains(".xtask-"))
        .collect();
    assert_eq!(litter, [""; 0]);
}

#[test]
fn tuning_ends_its_benchmark_and_keeps_its_logs() {
    for number in [libc::SIGINT, libc::SIGTERM, libc::SIGHUP] {
        let s = Sandbox::packs();
        let run = format!("{} --linger alive", s.fake("tools/benchmark"));
        let mut tune = s.xtask("tune-pack default --variant max-ilp --output tuned --run");
        interrupt(&s, tune.arg(run), number, || s.exists("alive.held"));
        s.assert_released("alive");
        assert!(s.exists("tuned.logs") && !s.exists("tuned"));
    }
}

#[test]
fn a_compiler_may_remove_its_own_files_and_a_finished_module_stays() {
    let s = Sandbox::module("");
    s.write("src/slow.c", "");
    let slow =
        r#"trap 'rm $TMPDIR/mine; exit 1' TERM; touch $TMPDIR/mine; sleep 100 & touch busy; wait"#;
    s.script("cc", &format!("case \"$*\" in *slow.c*) {slow};; esac; exec gcc \"$@\""));
    let mut both = s.compile("src/answer.c src/slow.c");
    let is_published = || {
        let builds = s.command("find", "cache -name record.json -not -path */.*").run();
        !builds.stdout.is_empty()
    };
    interrupt(&s, both.env("CC", s.path("cc")), libc::SIGINT, || {
        s.exists("busy") && is_published()
    });
    assert!(s.compile("src/answer.c").env("CC", s.path("cc")).built().cached);
}

#[test]
fn a_task_that_waits_for_a_lock_or_for_input_stops() {
    let s = Sandbox::packs();
    let started = std::time::Instant::now();
    let after = |seconds| move || started.elapsed().as_secs() >= seconds;
    interrupt(&s, s.compile("- --name m").stdin(Stdio::piped()), libc::SIGINT, after(1));

    let lock = std::fs::File::create(s.path(".out.xtask-lock")).unwrap();
    lock.lock().unwrap();
    let log = std::fs::File::create(s.path("log")).unwrap();
    let merge = s.xtask("merge-pack default out").stderr(log).spawn().unwrap();
    let mut merge = running_until(merge, "the merge waits", || s.read("log").contains("waiting"));
    signal(&merge, libc::SIGTERM);
    assert_eq!(merge.wait().unwrap().code(), Some(1));
    assert!(s.read("log").contains("interrupted") && !s.exists("out"));
}

#[test]
fn under_nohup_a_task_outlives_its_terminal() {
    let s = Sandbox::module("");
    s.script("cc", "touch busy; until [ -e go ]; do sleep 0.05; done; exec gcc \"$@\"");
    let mut command = s.command("nohup", binary().as_str());
    let child = command.args(s.compile("src/answer.c").get_args()).env("CC", s.path("cc")).start();
    let child = running_until(child, "the compiler runs", || s.exists("busy"));
    signal(&child, libc::SIGHUP);
    s.write("go", "");
    Outcome::of(child).ok();
}
