use std::time::{Duration, SystemTime};

use crate::support::modules::*;
use crate::support::*;

#[test]
fn prunes_the_least_recently_used_and_nothing_of_the_users() {
    let s = Sandbox::module("");
    let build =
        |answer: u64| s.compile(&format!("src/answer.c --cflag -DANSWER={answer}")).built().path;
    let paths = [1, 2, 3].map(|answer| {
        let path = build(answer);
        let record = camino::Utf8Path::new(&path).with_file_name("record.json");
        s.set_mtime(
            record.as_str(),
            SystemTime::now() - Duration::from_secs((10 - answer) * 86_400),
        );
        path
    });
    build(1);
    s.write("cache/v1/my-notes/keep.txt", "mine");
    let left = |arguments: &str| {
        s.run(&format!("module-cache prune --cache-dir cache {arguments}")).ok();
        paths.each_ref().map(|path| s.exists(path))
    };
    let listed = s.run("module-cache list --cache-dir cache --json").ok().json();
    assert_eq!(listed["modules"][0]["path"], paths[0]);
    assert_eq!(
        left(&format!("--max-size {}", listed["bytes"].as_u64().unwrap() - 1)),
        [true, false, true]
    );
    assert_eq!(left("--max-age 8d --max-size 1GiB"), [true, false, true]);
    assert_eq!(left("--max-age 12h"), [true, false, false]);
    assert_eq!(left("--max-size 0"), [false; 3]);
    assert!(s.exists("cache/v1/my-notes/keep.txt"));
    s.run("module-cache prune").exits(2);
}

#[test]
fn pruning_does_not_disturb_a_running_build() {
    let s = Sandbox::module("");
    let build = s
        .compile("src/answer.c")
        .env("CC", s.counting_cc())
        .env("FAKE_WAIT_FOR", s.path("go"))
        .start();
    let build = running_until(build, "it compiles", || !s.logged().is_empty());
    s.run("module-cache prune --cache-dir cache --max-size 0").ok();
    s.write("go", "");
    assert_eq!(s.value(Outcome::of(build).ok().stdout.trim()), 42);
}

#[test]
fn the_variable_names_the_cache_unless_the_flag_does() {
    let s = Sandbox::module("");
    s.compile("src/answer.c").env("XTASK_MODULE_CACHE", "other").built();
    assert!(!s.exists("other"));
    s.xtask("module-cache list").env("XTASK_MODULE_CACHE", "cache").run().ok().says(&["1 module"]);
}
