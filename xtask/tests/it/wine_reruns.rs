//! `.ci/windows` reruns a test only if Wine itself broke it.

use crate::support::modules::python;
use crate::support::*;

fn log_of(failures: &[(&str, &str)]) -> String {
    let outputs: String = failures
        .iter()
        .map(|(test, said)| format!("---- {test} stdout ----\r\n{said}\r\n\r\n"))
        .collect();
    let count = failures.len();
    format!(
        "     Running tests/it/main.rs\nfailures:\n\n{outputs}failures:\n\ntest result: FAILED. 9 passed; {count} failed; 0 ignored\n"
    )
}

#[test]
fn nothing_is_rerun_after_a_real_failure_or_a_crash() {
    let s = Sandbox::new();
    let judge = |log: String| {
        s.write("log", log);
        s.command(python(), "").arg(sample("../../.ci/wine_failures.py")).arg("log").run()
    };
    let wine = [
        ("a::b", "cannot start `git`: Internal error. (os error 1359)"),
        ("c", "wine client error:0: write"),
    ];
    assert_eq!(judge(log_of(&wine)).ok().stdout, "a::b\nc\n");
    judge(log_of(&[wine[0], ("faults::races", "assertion failed")])).fails(&["faults::races"]);
    judge(log_of(&wine) + "     Running unittests src/lib.rs\ntest x ... ").fails(&["crashed"]);
    judge("error: could not compile `xtask`\n".into()).fails(&["not in tests"]);
}
