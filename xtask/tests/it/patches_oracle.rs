//! Random days of work with `patches` and with git, held to what git alone makes of the series.
//!
//! Each line that the user writes is a *token* of its own, so it is plain to see where one is, or is lost.

use std::collections::BTreeSet;

use crate::support::*;

type Tokens = BTreeSet<String>;

struct Day {
    s: Sandbox,
    random: Random,
    count: usize,
    /// Those that the user or a colleague has overwritten on purpose.
    retired: Tokens,
    /// The tag of upstream's commit.
    floor: String,
}

#[test]
fn no_work_is_lost_and_the_series_gives_what_was_saved() {
    let mut successes = BTreeSet::new();
    for seed in seeds(3) {
        let mut day = Day::new(seed);
        for round in 0..30 {
            eprintln!("seed {seed}, round {round}");
            successes.extend(day.step());
        }
    }
    assert_eq!(Vec::from_iter(successes), ["apply", "export", "rebase", "revert", "save"]);
}

fn tokens(text: &str) -> Tokens {
    text.split([' ', '\n', '+', '-'])
        .filter(|word| word.starts_with("token_"))
        .map(String::from)
        .collect()
}

impl Day {
    fn new(seed: u64) -> Self {
        let (s, mut random) = (Sandbox::unpatched(), Random(seed));
        // Few different lines, so that a hunk has look-alikes.
        for file in ["a", "b", "c"] {
            s.write(
                &format!("src/{file}"),
                String::from_iter((0..40).map(|_| format!("{}\n", random.below(6)))),
            );
        }
        s.commit("src");
        s.in_src("tag up0");
        s.git("clone -q src reference");
        if seed % 2 == 1 {
            s.set("base", "up0");
        }
        let mut day = Self { s, random, count: 0, retired: Tokens::new(), floor: "up0".into() };
        day.edit("src");
        day.save();
        day
    }

    /// Returns the action of ours, if it ran one with success.
    fn step(&mut self) -> Option<&'static str> {
        let is_on_stack = self.s.in_src("log -1 --format=%s").as_str() != "change";
        match self.random.below(16) {
            0..=2 => self.edit("src"),
            3..=5 => {
                self.edit("src");
                return self.save().then_some("save");
            }
            6 | 7 => return self.switch("apply").then_some("apply"),
            8 => return self.switch("revert").then_some("revert"),
            9 => self.revise(),
            10 if is_on_stack => self.commit(),
            11 if is_on_stack => {
                self.commit();
                return self.export().then_some("export");
            }
            12 | 13 => return self.rebase().then_some("rebase"),
            _ => self.git_of_the_user(is_on_stack),
        }
        None
    }

    fn token(&mut self) -> String {
        self.count += 1;
        format!("token_{}_", self.count)
    }

    fn texts(&self, folder: &str) -> Vec<(String, String)> {
        let entries = self.s.path(folder).read_dir_utf8().unwrap().map(|entry| entry.unwrap());
        let files = entries.filter(|entry| entry.path().is_file());
        let mut texts = Vec::from_iter(
            files.map(|file| (file.path().to_string(), self.s.read(file.path().as_str()))),
        );
        texts.sort();
        texts
    }

    fn tokens_in(&self, folder: &str) -> Tokens {
        self.texts(folder).iter().flat_map(|(_, text)| tokens(text)).collect()
    }

    /// In the files, the series, a stash, or a commit that HEAD or a branch has.
    fn held(&self) -> Tokens {
        let in_git = tokens(&self.s.in_src("log --patch --format= HEAD --branches --glob=stash*"));
        &(&(&in_git | &self.tokens_in("src")) | &self.tokens_in("zluda-patches")) - &self.retired
    }

    fn edit(&mut self, folder: &str) {
        let (token, texts) = (self.token(), self.texts(folder));
        let (file, text) = &texts[self.random.below(texts.len())];
        let mut lines = Vec::from_iter(text.lines());
        let at = self.random.below(lines.len());
        match self.random.below(12) {
            0 => return self.s.write(&format!("{folder}/new{}", self.count), token + "\n"),
            1 => return self.s.rename(file, &format!("{folder}/moved{}", self.count)),
            2..=5 => self.retired.extend(tokens(std::mem::replace(&mut lines[at], &token))),
            _ => lines.insert(at, &token),
        }
        self.s.write(file, lines.join("\n") + "\n");
    }

    /// What a pull brings.
    fn revise(&mut self) {
        // A line that upstream has merged is only context, and must stay.
        let merged = tokens(&self.reference(&format!("grep -h token_ {}", self.floor)).stdout);
        let all = Vec::from_iter(&self.tokens_in("zluda-patches") - &merged);
        if let Some(old) = all.get(self.random.below(all.len() + 1)) {
            let new = self.token();
            self.texts("zluda-patches")
                .iter()
                .for_each(|(file, text)| self.s.write(file, text.replace(old, &new)));
            self.retired.insert(old.clone());
        }
    }

    fn commit(&mut self) {
        self.edit("src");
        self.s.in_src("add -A");
        let is_on_a_patch = !self.s.in_src("log -1 --format=%s").contains("starts here");
        match is_on_a_patch && self.random.below(2) == 0 {
            true => self.s.in_src("commit -q --allow-empty --amend --no-edit"),
            false => self.s.in_src(&format!("commit -q --allow-empty -m work{}", self.count)),
        };
    }

    fn git_of_the_user(&mut self, is_on_stack: bool) {
        let to_floor = format!("reset -q {}", self.floor);
        let choices =
            ["stash -q -u", "stash pop -q", "add -A", "reset -q", "reset -q --hard", &to_floor];
        let choice = choices[self.random.below(choices.len() - usize::from(!is_on_stack))];
        eprintln!("git {choice}");
        let identity = "-C src -c user.name=t -c user.email=t@example.invalid";
        if self.s.command("git", &format!("{identity} {choice}")).run().code != Some(0) {
            self.s.in_src("reset -q --hard");
        }
    }

    /// Runs an action, which loses nothing, moves no branch of the user's, and changes nothing if it refuses.
    fn run(&self, action: &str) -> Outcome {
        let (held, before) = (self.held(), self.s.visible_state());
        let outcome = self.s.run(&format!("patches {action} --json"));
        eprintln!("patches {action}: {}", outcome.stderr);
        assert_eq!(self.s.in_src("rev-parse main"), self.s.in_src("rev-parse up0"));
        assert_eq!(&held - &self.held(), Tokens::new(), "lost");
        if outcome.code != Some(0) && !outcome.stderr.contains("conflicts with") {
            assert!(
                outcome.stderr.trim().contains('\n') || outcome.stderr.contains("no edit"),
                "no way out"
            );
            assert_eq!((outcome.code, self.s.visible_state()), (Some(1), before));
        }
        outcome
    }

    fn reference(&self, arguments: &str) -> Outcome {
        let settings =
            "-C reference -c user.name=t -c user.email=t@example.invalid -c core.editor=:";
        self.s.command("git", &format!("{settings} {arguments}")).run()
    }

    fn names(&self) -> Vec<String> {
        if self.s.exists("zluda-patches/series") {
            return self.s.read("zluda-patches/series").lines().map(String::from).collect();
        }
        self.s.tree("zluda-patches").into_keys().filter(|name| name.ends_with(".patch")).collect()
    }

    /// Commits each patch on the floor, in the reference. Returns the tree.
    fn apply_with_git(&self) -> String {
        self.reference(&format!("checkout -qf --detach {}", self.floor)).ok();
        for name in self.names() {
            self.reference(&format!("apply --index ../zluda-patches/{name}")).ok();
            self.reference("commit -qm patch").ok();
        }
        self.reference("rev-parse HEAD^{tree}").ok().stdout.trim().into()
    }

    fn tree(&self) -> String {
        self.s.in_src("rev-parse HEAD^{tree}")
    }

    fn switch(&self, action: &str) -> bool {
        let in_head = tokens(&self.s.in_src("log --patch --format="));
        let edits = &(&self.tokens_in("src") - &in_head) - &self.tokens_in("zluda-patches");
        let outcome = self.run(action);
        if outcome.stderr.contains("patches export") {
            self.s.follow(&outcome, "git reset");
        }
        if outcome.code != Some(0) {
            return false;
        }
        assert_eq!(
            &(&edits - &self.retired) - &self.tokens_in("src"),
            Tokens::new(),
            "edits stay in the files"
        );
        if action == "revert" {
            assert_eq!(
                self.s.in_src("rev-parse HEAD"),
                self.s.in_src(&format!("rev-parse {}", self.floor))
            );
        } else if outcome.json()["commits"] == serde_json::json!([]) {
            assert_eq!(self.tree(), self.apply_with_git());
        }
        true
    }

    fn save(&mut self) -> bool {
        let (names, files) = (self.names(), self.s.files());
        let new = format!("{:04}-{}.patch", self.random.below(20), self.count);
        let name = names.get(self.random.below(2 * names.len() + 1)).unwrap_or(&new);
        let has_saved = self.run(&format!("save {name}")).code == Some(0);
        if has_saved {
            assert_eq!((self.s.files(), self.s.in_src("status --porcelain")), (files, "".into()));
            assert_eq!(self.tree(), self.apply_with_git());
        }
        has_saved
    }

    fn export(&self) -> bool {
        let (files, tree) = (self.s.files(), self.tree());
        let has_exported = self.run("export").code == Some(0);
        if has_exported {
            assert_eq!(
                (self.s.files(), self.tree(), self.apply_with_git()),
                (files, tree.clone(), tree)
            );
        }
        has_exported
    }

    /// Upstream changes some lines, and may merge the first patch. Both sides resolve for the patch.
    fn rebase(&mut self) -> bool {
        self.s.in_src("stash -q -u");
        let new = format!("up{}", self.token().replace("token", ""));
        self.reference(&format!("checkout -qf --detach {}", self.floor)).ok();
        if let Some(first) = self.names().first().filter(|_| self.random.below(3) == 0) {
            self.reference(&format!("apply ../zluda-patches/{first}")).ok();
        }
        (0..3).for_each(|_| self.edit("reference"));
        self.s.commit("reference");
        self.reference(&format!("tag {new}")).ok();
        self.s.in_src("fetch -q --tags ../reference");
        if self.s.status().contains('@') {
            self.reference("fetch -q ../src HEAD").ok();
            self.reference("checkout -q FETCH_HEAD").ok();
        } else {
            self.apply_with_git();
        }

        let (before, held) = (self.s.visible_state(), self.held());
        let mut ours = self.run(&format!("rebase {new}"));
        if ours.code != Some(0) && !ours.stderr.contains("conflicts with") {
            return false;
        }
        let mut gits = self.reference(&format!("rebase --empty=drop --onto {new} {}", self.floor));
        while gits.code != Some(0) {
            ours.fails(&["conflicts with"]);
            let can_take_theirs = self.reference("checkout --theirs .").code == Some(0);
            if !can_take_theirs || self.random.below(4) == 0 {
                self.reference("rebase --abort").ok();
                self.s.run("patches rebase --abort").ok();
                assert_eq!((self.s.visible_state(), self.held()), (before, held));
                return false;
            }
            self.reference("add -A").ok();
            self.s.in_src("checkout --theirs .");
            gits = self.reference("rebase --continue");
            ours = self.s.run("patches rebase --continue");
        }
        ours.ok();
        self.floor = new;
        let by_git = self.reference("rev-parse HEAD^{tree}").ok().stdout.trim().to_string();
        assert_eq!((self.tree(), self.apply_with_git()), (by_git.clone(), by_git));
        true
    }
}
