use std::collections::BTreeMap;

use super::{Outcome, Runs, Sandbox};

pub const CREATES: &str = "--- /dev/null\n+++ b/new\n@@ -0,0 +1,3 @@\n+one\n+two\n+three\n";

/// Twenty numbered lines.
pub fn numbers() -> String {
    (1..=20).map(|number| format!("line {number}\n")).collect()
}

/// A patch that turns line `number` of [`numbers`] into `text`.
pub fn replacing(file: &str, number: usize, text: &str) -> String {
    let (before, after) = (number - 1, number + 1);
    format!(
        "--- a/{file}\n+++ b/{file}\n@@ -{before},3 +{before},3 @@\n line {before}\n-line {number}\n+{text}\n line {after}\n"
    )
}

impl Sandbox {
    /// With the files `a`, `b` and `c` in the source `src`, and no patch.
    pub fn unpatched() -> Self {
        let s = Self::new();
        ["a", "b", "c"].iter().for_each(|name| s.write(&format!("src/{name}"), numbers()));
        s.write("zluda-patches/README.md", "");
        s.write("xtask.toml", "source = 'src'\n");
        s
    }

    /// Those files on the branch `main`, with `1.patch` for `five` and `5.patch` for `fifteen` in `a` applied.
    pub fn patched() -> Self {
        let s = Self::unpatched();
        s.write("src/.gitignore", "*.tmp\n");
        s.commit("src");
        s.write("zluda-patches/1.patch", format!("Why five.\n\n{}", replacing("a", 5, "five")));
        s.write("zluda-patches/5.patch", replacing("a", 15, "fifteen"));
        s.run("patches apply").ok();
        s
    }

    /// Makes the folder a repository if it is none, and commits all of it.
    pub fn commit(&self, folder: &str) {
        for step in
            ["-c init.defaultBranch=main init -q", "add -A", "commit -qm change --allow-empty"]
        {
            self.git(&format!("-C {folder} {step}"));
        }
    }

    /// Git's answer in `src`.
    #[track_caller]
    pub fn in_src(&self, arguments: &str) -> String {
        self.git(&format!("-C src {arguments}")).trim_end().into()
    }

    /// The files of `src`, without git's own.
    pub fn files(&self) -> BTreeMap<String, String> {
        let mut files = self.tree("src");
        files.retain(|name, _| !name.split('/').any(|part| part == ".git"));
        files
    }

    /// All that a user can see of the source and the series.
    pub fn visible_state(&self) -> (BTreeMap<String, String>, BTreeMap<String, String>, String) {
        let mut said = self.read("xtask.toml");
        if self.exists("src/.git") {
            said += &self.in_src("--no-optional-locks status --porcelain=2 --branch");
            said += &self.in_src("show-ref --heads");
        }
        (self.files(), self.tree("zluda-patches"), said)
    }

    /// Runs an action of `patches` that must fail, say all of `words`, and change nothing but git's objects.
    #[track_caller]
    pub fn declines(&self, action: &str, words: &[&str]) -> Outcome {
        let before = self.visible_state();
        let outcome = self.run(&format!("patches {action}")).fails(words);
        assert_eq!(self.visible_state(), before, "`{action}` changed something");
        outcome
    }

    /// Runs the first command in a message that starts so: ours at the root, and git's in `src`.
    #[track_caller]
    pub fn follow(&self, message: &Outcome, start: &str) {
        let said = format!("{}{}", message.stdout, message.stderr);
        let mut quoted = said.split('`').skip(1).step_by(2);
        let command = quoted.find(|command| command.starts_with(start)).expect(&said);
        match command.strip_prefix("cargo xtask ") {
            Some(ours) => _ = self.run(ours).ok(),
            None => _ = self.in_src(command.strip_prefix("git ").unwrap()),
        }
    }

    /// Checks with git alone that the series is these patches, and leads from `floor` to the files as they are.
    #[track_caller]
    pub fn assert_series_gives_the_files(&self, floor: &str, patches: &[&str]) {
        assert_eq!(self.status(), vec!["applied"; patches.len()].join(" "));
        let clean = Self::new();
        clean
            .command("git", "-c core.autocrlf=false clone -q")
            .arg(self.path("src"))
            .arg("src")
            .run()
            .ok();
        clean.in_src(&format!("checkout -q {}", self.in_src(&format!("rev-parse {floor}"))));
        clean.copy(self.path("zluda-patches"), "patches");
        patches.iter().for_each(|name| _ = clean.in_src(&format!("apply ../patches/{name}")));
        assert_eq!(clean.files(), self.files());
    }

    /// Each patch's state, `@` for each commit of the user's and, after a `+`, each edited file.
    #[track_caller]
    pub fn status(&self) -> String {
        let report = self.run("patches status --json").ok().json();
        let list = |key: &str| report[key].as_array().unwrap().clone().into_iter();
        let states = list("patches").map(|patch| patch["state"].as_str().unwrap().to_string());
        let commits = list("commits").map(|_| "@".into());
        let edits = list("edits").map(|file| format!("+{}", file.as_str().unwrap()));
        Vec::from_iter(states.chain(commits).chain(edits)).join(" ")
    }
}
