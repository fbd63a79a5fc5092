use std::process::Command;
use std::sync::OnceLock;

use super::{Runs, Sandbox, sample};

/// The real interpreter: a version manager's shim is slow to start.
pub fn python() -> &'static str {
    static PYTHON: OnceLock<String> = OnceLock::new();
    PYTHON.get_or_init(|| {
        let name = if cfg!(windows) { "python" } else { "python3" };
        Command::new(name)
            .args(["-c", "import sys; print(sys.executable)"])
            .run()
            .ok()
            .stdout
            .trim()
            .into()
    })
}

pub struct Built {
    pub path: String,
    pub cached: bool,
    pub stderr: String,
}

pub trait Builds {
    fn built(&mut self) -> Built;
}

impl Builds for Command {
    #[track_caller]
    fn built(&mut self) -> Built {
        let outcome = self.args(["--json", "--explain"]).run().ok();
        let module = &outcome.json()["modules"][0];
        Built {
            path: module["path"].as_str().unwrap().into(),
            cached: module["cached"] == true,
            stderr: outcome.stderr,
        }
    }
}

impl Sandbox {
    /// With `src/answer.c`, whose value is ANSWER as `prelude` defines it.
    pub fn module(prelude: &str) -> Self {
        let sandbox = Self::new();
        sandbox.write_module(prelude);
        sandbox
    }

    pub fn write_module(&self, prelude: &str) {
        self.write(
            "src/answer.c",
            format!("{prelude}\n{}", self.read(sample("modules/answer.c").as_str())),
        );
    }

    pub fn compile(&self, arguments: &str) -> Command {
        let mut command = self.xtask(&format!("compile-module --cache-dir cache {arguments}"));
        command.args(["--python", python()]);
        command
    }

    /// A `CC` that runs gcc, and logs each compile.
    pub fn counting_cc(&self) -> String {
        format!("\"{}\" gcc", self.fake("tools/wrapper"))
    }

    /// Imports the module in a new Python, and calls it.
    #[track_caller]
    pub fn value(&self, path: &str) -> i64 {
        let script = "import sys, os; sys.path.insert(0, os.path.dirname(sys.argv[1])); import answer; print(answer.value())";
        self.command(python(), "-S -B -c").args([script, path]).run().ok().number()
    }

    /// Checks the module's value, and that it was a miss and is then a hit. Returns the explanation.
    #[track_caller]
    pub fn rebuilds(&self, command: impl Fn() -> Command, value: i64) -> String {
        let (miss, hit) = (command().built(), command().built());
        assert_eq!(
            (miss.cached, hit.cached, &hit.path),
            (false, true, &miss.path),
            "{}{}",
            miss.stderr,
            hit.stderr
        );
        assert_eq!(self.value(&miss.path), value);
        miss.stderr.replace('\\', "/")
    }
}
