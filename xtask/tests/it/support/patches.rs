use super::Sandbox;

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

    /// Makes the folder a repository if it is none, and commits all of it.
    pub fn commit(&self, folder: &str) {
        for step in ["init -q", "add -A", "commit -qm change --allow-empty"] {
            self.git(&format!("-C {folder} {step}"));
        }
    }

    /// The files of `src`, without git's own.
    pub fn files(&self) -> std::collections::BTreeMap<String, String> {
        self.tree("src")
            .into_iter()
            .filter(|(name, _)| !name.split('/').any(|part| part == ".git"))
            .collect()
    }

    /// Checks with git alone that the patches lead from the commit to the files as they are.
    #[track_caller]
    pub fn assert_series_gives_the_files(&self, patches: &[&str]) {
        assert_eq!(self.status(), vec!["applied"; patches.len()].join(" "));
        let files = self.files();
        self.git("-C src reset -q --hard");
        self.git("-C src clean -qfd");
        patches
            .iter()
            .for_each(|name| _ = self.git(&format!("-C src apply ../zluda-patches/{name}")));
        assert_eq!(self.files(), files);
    }

    /// Each patch's state and then, after a `+`, each edited file.
    #[track_caller]
    pub fn status(&self) -> String {
        let report = self.run("patches status --json").ok().json();
        let list = |key: &str| report[key].as_array().unwrap().clone().into_iter();
        let states = list("patches").map(|patch| patch["state"].as_str().unwrap().to_string());
        states
            .chain(list("edits").map(|file| format!("+{}", file.as_str().unwrap())))
            .collect::<Vec<_>>()
            .join(" ")
    }
}
