//! How every task speaks: warnings, control characters, colours and progress.

use crate::support::capture::*;
use crate::support::packs::*;
use crate::support::*;

fn warnings(outcome: &Outcome) -> Vec<String> {
    serde_json::from_value(outcome.json()["warnings"].clone()).expect("a list of warnings")
}

/// Makes `other` a pack of another DLL, of which `diff-pack` warns.
fn packs_of_two_dlls() -> Sandbox {
    let s = Sandbox::packs();
    s.copy("default", "other");
    s.edit(&manifest("other"), "# dll sha256 ", "# dll sha256 0");
    s
}

#[test]
fn json_lists_the_warnings_of_every_task_and_of_a_failure() {
    let s = packs_of_two_dlls();
    for task in [
        "inspect-pack default",
        "verify-pack default",
        "merge-pack default out",
        "module-cache list",
        "completions bash",
    ] {
        assert_eq!(warnings(&s.run(&format!("{task} --json")).ok()), [""; 0], "{task}");
    }
    let warned =
        s.run("diff-pack default other --json").ok().says(&["warning: the packs were made"]);
    assert_eq!(warnings(&warned), ["the packs were made from different DLLs"]);
    s.remove(&object("other", MIX));
    assert_eq!(warnings(&s.run("diff-pack default other --json").exits(1)), warnings(&warned));

    let s = Sandbox::module("// .incbin");
    assert!(warnings(&s.compile("src/answer.c --json").run().ok())[0].contains("not cached"));

    let s = Sandbox::project();
    s.write(&format!("{SOURCE}/.gitmodules"), "[submodule \"x\"]\n\tpath = ext/x\n");
    let captured = warnings(&s.run("capture-runtime --json").ok());
    assert!(captured.iter().any(|warning| warning.contains("ext/x")));
    assert_eq!(s.json("build/capture-1/build.json")["warnings"], serde_json::json!(captured));
    let doctor = s.run("doctor capture --json").ok();
    assert_eq!(doctor.json()["areas"][0]["warnings"], doctor.json()["warnings"]);
    assert!(warnings(&doctor).iter().any(|warning| warning.contains("ext/x")));
}

#[test]
fn control_characters_from_a_file_are_spelt_out() {
    let s = Sandbox::packs();
    let name = "\u{1b}[2J\u{9b}x\u{7}";
    let line = |name: &str| format!("KERNEL_PROFILE launch=1 eligible=1 gpu_ms=1.0 name={name}\n");
    s.write("run.log", line("blur") + &line(name));
    s.write("choices.json", serde_json::json!({name: "max-ilp"}).to_string());
    s.copy("default", "bad");
    s.append(&manifest("bad"), &format!("fp8native {name}\n"));
    s.write("other.log", s.read("run.log").replace("1.0", "1.1"));
    let tune = "tune-pack default --measured default run.log --measured max-ilp other.log";
    for task in [tune, "merge-pack default out --choose choices.json", "verify-pack bad"] {
        for format in ["", "--json"] {
            let outcome = s.run(&format!("{task} {format}")).says(&["u001b[2J"]);
            let said = outcome.stdout + &outcome.stderr;
            assert!(!said.contains(|c: char| c.is_control() && c != '\n'), "{said:?}");
        }
    }
    let error =
        s.run("merge-pack default out --choose choices.json --json").exits(1).json()["error"]
            .clone();
    assert!(error.as_str().unwrap().contains(name), "JSON keeps the very name");
}

#[test]
fn doctor_tries_writing_a_pack() {
    let s = Sandbox::new();
    s.write("xtask.toml", "");
    let before = s.tree(".");
    s.run("doctor packs").ok().says(&["a pack can be written"]);
    assert_eq!(s.tree("."), before);
    s.write("build", "a file, where the folder should be");
    s.refuses("doctor packs", &["packs: 1 problem", "cannot be written"]);
}

#[test]
#[cfg(unix)]
fn a_terminal_gets_colours_and_a_bar_unless_no_color_is_set() {
    let s = packs_of_two_dlls();
    let on_terminal = |arguments: &str, no_color: &str| {
        let script = "import pty, sys; pty.spawn(sys.argv[1:])";
        let mut command = s.command(modules::python(), "-c");
        command.arg(script).arg(binary()).args(arguments.split(' '));
        command
            .env("TERM", "xterm")
            .env("NO_COLOR", no_color)
            .env_remove("CLICOLOR")
            .run()
            .ok()
            .stdout
    };
    let drawn = on_terminal("diff-pack default other", "");
    assert!(drawn.contains("\u{1b}[33mwarning\u{1b}[0m:") && drawn.contains("/10"), "{drawn:?}");
    assert!(on_terminal("inspect-pack nowhere", "").contains("\u{1b}[91merror\u{1b}[0m:"));
    let piped = s.run("diff-pack default other").ok();
    assert_eq!(on_terminal("diff-pack default other", "1"), piped.stderr + &piped.stdout);
}
