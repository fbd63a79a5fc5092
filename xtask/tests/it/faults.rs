//! Each publishing task is killed at random moments, run twice at once, and given a full disk.

use std::collections::BTreeMap;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::support::capture::*;
use crate::support::modules::*;
use crate::support::packs::*;
use crate::support::*;

/// A task that writes below `build/`, in two versions with different results.
struct Task {
    s: Sandbox,
    command: fn(&Sandbox, usize) -> Command,
    /// Fails unless everything that looks finished is whole.
    check: fn(&Sandbox),
    kills: usize,
}

fn check_pack(s: &Sandbox) {
    // Where folders cannot be swapped, a kill between the two renames leaves the old pack aside.
    let pack =
        if cfg!(windows) && !s.exists("build/out") { "build/.out.xtask-old" } else { "build/out" };
    s.run(&format!("verify-pack {pack}")).ok();
    let objects = s.tree(&format!("{pack}/modules"));
    assert!(objects == s.tree("default/modules") || objects == s.tree("max-ilp/modules"));
}

fn merge() -> Task {
    let command = |s: &Sandbox, version| {
        s.xtask(&format!("merge-pack default build/out --all {}", VARIANTS[version % 2]))
    };
    Task { s: Sandbox::packs(), command, check: check_pack, kills: 40 }
}

#[cfg(sqlite)]
fn make() -> Task {
    use crate::make_pack::with_sqlite::{MAKE, cache};
    let s = Sandbox::packs();
    drop(cache(&s, &VARIANTS));
    let command = |s: &Sandbox, version| {
        s.xtask(&format!("{MAKE} build/out --{}", s.lines(VARIANTS[version % 2], "switches")[0]))
    };
    Task { s, command, check: check_pack, kills: 40 }
}

fn capture() -> Task {
    let command = |s: &Sandbox, version| {
        let source = format!("source-{}", version % 2);
        s.xtask(&format!("capture-runtime --source {source}"))
    };
    let check = |s: &Sandbox| {
        let outputs =
            s.path("build").read_dir_utf8().unwrap().map(|entry| entry.unwrap().into_path());
        for output in outputs.filter(|output| output.file_name().unwrap().starts_with("capture-")) {
            let report = std::fs::read(output.join("build.json"))
                .map(|bytes| serde_json::from_slice::<serde_json::Value>(&bytes).unwrap());
            if output.join("runtime").exists() {
                let number =
                    report.as_ref().unwrap()["source"].as_str().unwrap().chars().last().unwrap();
                assert_eq!(
                    s.load(output.join("runtime").join(LIBRARY).as_str()),
                    if number == '0' { "328 0" } else { "329 0" }
                );
            }
            if report.is_ok_and(|report| report["passed"] == true) {
                s.xtask("verify-runtime").arg(&output).run().ok();
            }
            std::fs::remove_dir_all(output).unwrap();
        }
    };
    let s = Sandbox::project();
    ["source-0", "source-1"].iter().for_each(|name| s.copy(SOURCE, name));
    s.edit("source-1/zluda/src/impl/d4r_replay.rs", "size as i32", "size as i32 + 1");
    s.set("target-dir", "target");
    Task { s, command, check, kills: 6 }
}

fn compile() -> Task {
    let command = |s: &Sandbox, version| {
        let mut command = s.xtask(&format!("compile-module src/answer.c --cache-dir build/cache --out-dir build/out --cflag -DANSWER={version}"));
        command.args(["--python", python()]);
        command
    };
    let check = |s: &Sandbox| {
        let is_module = |name: &String| name.contains("/answer.") && !name.contains("xtask-");
        let modules: BTreeMap<_, _> = s
            .tree("build")
            .into_iter()
            .filter(|(name, _)| is_module(name))
            .map(|(name, digest)| (digest, name))
            .collect();
        assert!(!modules.is_empty());
        modules
            .values()
            .for_each(|name| assert!(s.value(s.path(&format!("build/{name}")).as_str()) < 42));
    };
    Task { s: Sandbox::module(""), command, check, kills: 6 }
}

fn survives_kills_and_races(Task { s, command, check, kills }: Task) {
    let started = Instant::now();
    command(&s, 0).run().ok();
    let usual = started.elapsed();
    let mut random = Random(8);
    for version in 1..=kills {
        // No pipes: on Windows, a child that was still suspended at the kill would hold them open.
        let mut run =
            command(&s, version).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        std::thread::sleep(usual.mul_f64(random.below(1100) as f64 / 1000.0));
        let _ = run.kill();
        run.wait().unwrap();
        check(&s);
        if version % 2 == 0 {
            command(&s, version).run().ok();
            check(&s);
        }
    }
    for _ in 0..kills.div_ceil(6) {
        [0, 1]
            .map(|version| command(&s, version).start())
            .into_iter()
            .for_each(|run| _ = Outcome::of(run).ok());
        check(&s);
    }
    assert!(
        !s.tree("build").keys().any(|name| name.starts_with(".out.xtask")),
        "the next run clears what was left"
    );
}

#[test]
fn merge_survives_kills_and_races() {
    survives_kills_and_races(merge());
}

#[test]
#[cfg(sqlite)]
fn make_survives_kills_and_races() {
    survives_kills_and_races(make());
}

#[test]
fn capture_survives_kills_and_races() {
    survives_kills_and_races(capture());
}

#[test]
fn compile_survives_kills_and_races() {
    survives_kills_and_races(compile());
}

#[cfg(unix)]
mod on_a_small_disk {
    use super::*;

    /// A tmpfs on `build/`.
    struct Disk<'a>(&'a Sandbox);

    impl<'a> Disk<'a> {
        fn new(s: &'a Sandbox) -> Self {
            std::fs::create_dir_all(s.path("build")).unwrap();
            s.command("mount", "-t tmpfs -o size=32m tmpfs build").run().ok();
            Self(s)
        }

        fn remount(&self, options: &str) {
            self.0.command("mount", &format!("-o remount,{options} build")).run().ok();
        }

        fn leave_free(&self, bytes: u64) {
            let volume = rustix::fs::statvfs(self.0.path("build").as_std_path()).unwrap();
            self.remount(&format!(
                "size={}",
                ((volume.f_blocks - volume.f_bfree) * volume.f_frsize + bytes).max(4096)
            ));
        }
    }

    impl Drop for Disk<'_> {
        fn drop(&mut self) {
            let _ = self.0.command("umount", "--lazy build").status();
        }
    }

    #[test]
    #[ignore = "needs the right to mount a tmpfs"]
    fn a_full_disk_loses_nothing() {
        for Task { s, command, check, .. } in [merge(), make(), capture(), compile()] {
            let disk = Disk::new(&s);
            command(&s, 0).run().ok();
            // More and more room, so that the disk fills at a later step each time.
            let mut failures = 0;
            loop {
                disk.leave_free(((1 << failures) - 1) * 4096);
                let outcome = command(&s, 1).run();
                check(&s);
                if outcome.code == Some(0) {
                    break;
                }
                outcome.fails(&["No space left"]);
                failures += 1;
            }
            assert!(failures >= 3);
        }
    }

    #[test]
    #[ignore = "needs the right to mount a tmpfs"]
    fn a_read_only_cache_serves_hits_and_a_noexec_one_is_refused() {
        let Task { s, command, .. } = compile();
        let disk = Disk::new(&s);
        command(&s, 1).run().ok();
        disk.remount("ro");
        assert!(command(&s, 1).built().cached);
        command(&s, 2).run().fails(&["cannot be written", "--cache-dir"]);
        s.run("doctor modules --cache-dir build/cache").fails(&["cannot be written"]);
        disk.remount("rw,noexec");
        command(&s, 1).run().fails(&["noexec", "--cache-dir"]);
        s.run("doctor modules --cache-dir build/cache").fails(&["noexec"]);
    }
}
