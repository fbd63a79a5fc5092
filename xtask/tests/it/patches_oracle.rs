//! Random work on a source and its series, with every step held to the rules of `docs/patches.md`.
//!
//! The truth is what real `git apply` makes of the clean commit. Each file is a row of *slots*:
//! functions that all have the same text, so that every hunk fits in many places. Whatever a patch
//! or the user writes there has a number of its own, so that its loss shows.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::support::*;

const FILES: [&str; 2] = ["a", "b"];
const SLOTS: usize = 5;
const SLOT: &str = "{\n  x\n  x\n  y\n  x\n  head\n  value\n  tail\n  x\n  y\n  x\n\n}\n";
const NOTE: &str = "  // note";
const MINE: &str = "  mine";

/// The slots of both files, in a row.
type Slots = Vec<String>;

/// A patch as git applies it.
#[derive(Clone)]
struct Stage {
    name: String,
    text: String,
    before: Slots,
    after: Slots,
}

impl Stage {
    fn slots(&self) -> impl Iterator<Item = usize> {
        (0..self.before.len()).filter(|at| self.before[*at] != self.after[*at])
    }
}

struct World {
    s: Sandbox,
    random: Random,
    numbers: std::ops::RangeFrom<usize>,
    story: Vec<String>,
    /// The series as each successful `apply` or `save` left it in the source.
    written: Vec<Vec<Stage>>,
    /// The lines that `save` has put into a patch.
    saved: BTreeSet<String>,
    /// The texts of the patches that each commit holds.
    committed: BTreeMap<Slots, Vec<String>>,
}

#[test]
fn any_sequence_of_steps_keeps_the_rules() {
    for seed in seeds(if cfg!(windows) { 1 } else { 6 }) {
        let mut world = World::new(seed);
        (0..if cfg!(windows) { 8 } else { 25 }).for_each(|_| world.step());
        world.follow_the_messages();
    }
}

impl Drop for World {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.story.join("\n"));
            eprintln!("{}", self.s.git("-C src diff HEAD"));
            self.series().iter().for_each(|(name, text)| eprintln!("== {name}\n{text}"));
        }
    }
}

impl World {
    fn new(seed: u64) -> Self {
        let s = Sandbox::new();
        s.write("xtask.toml", "source = 'src'\n");
        s.write("zluda-patches/series", "");
        // Upstream has edited the last slot of each file.
        for (branch, last) in [("other", "  upstream"), ("start", "  value")] {
            for file in FILES {
                s.write(
                    &format!("src/{file}"),
                    SLOT.repeat(SLOTS - 1) + &SLOT.replace("  value", last),
                );
            }
            s.commit("src");
            s.git(&format!("-C src branch -f {branch}"));
        }
        let story = vec![format!("seed {seed}")];
        let mut world = Self {
            s,
            random: Random(seed),
            numbers: 1..,
            story,
            written: vec![],
            saved: BTreeSet::new(),
            committed: BTreeMap::new(),
        };
        (0..3).for_each(|_| world.write_patch(None));
        world.apply();
        world
    }

    fn step(&mut self) {
        let names: Vec<String> = self.series().into_iter().map(|(name, _)| name).collect();
        let some_patch = names.get(self.random.below(names.len())).cloned();
        match self.random.below(20) {
            0..3 => self.edit(),
            3..6 => self.apply(),
            6 => self.revert(),
            7 | 8 => {
                let name = self.new_name();
                self.save(&name);
            }
            9 => some_patch.into_iter().for_each(|name| self.save(&name)),
            10 => self.write_patch(None),
            11 | 12 => self.write_patch(some_patch),
            13 => self.list(names.into_iter().rev()),
            14 => self.list(names.into_iter().filter(|name| Some(name) != some_patch.as_ref())),
            15 => {
                let what =
                    ["checkout -q .", "checkout -q a", "reset -q --hard"][self.random.below(3)];
                self.git(what);
            }
            16 => self.git("stash -q"),
            // Only onto a clean source, where git merges nothing.
            17 if self.files() == self.commit() => self.git("stash pop -q"),
            18 => self.commit_all(),
            19 => self.git("switch -q --detach other"),
            _ => self.edit(),
        }
        self.check_the_states();
    }

    // What the user does.

    fn number(&mut self) -> usize {
        self.numbers.next().unwrap()
    }

    fn new_name(&mut self) -> String {
        format!("{}.patch", self.number())
    }

    /// Git may refuse, as when nothing is stashed. What it cannot merge is given up.
    fn git(&mut self, arguments: &str) {
        self.story.push(format!("git {arguments}"));
        let identity = "-c user.name=test -c user.email=test@example.invalid";
        // Git may well refuse a random step.
        _ = self.s.command("git", &format!("-C src {identity} {arguments}")).run();
        if !self.s.git("-C src ls-files --unmerged").is_empty() {
            self.s.git("-C src reset -q --hard");
        }
    }

    /// Only where it is clear what the commit then holds: all that we wrote last, and the user's
    /// lines in slots that no patch has changed.
    fn commit_all(&mut self) {
        let (files, stages) = (self.files(), self.written.last().cloned().unwrap_or_default());
        let is_clear = |(slot, written): (&String, &String)| {
            slot == written
                || *written == SLOT
                    && slot.lines().any(|line| line.starts_with(NOTE))
                    && self.without_notes(slot) == SLOT
        };
        if stages.first().is_some_and(|first| first.before == self.commit())
            && files.iter().zip(&self.result(&stages)).all(is_clear)
        {
            let mut texts = self.committed.get(&self.commit()).cloned().unwrap_or_default();
            texts.extend(stages.into_iter().map(|stage| stage.text));
            self.committed.insert(files, texts);
            self.git("commit -qam mine");
        }
    }

    /// Adds a note within the context of a slot's changes, or rewrites what lies between `head` and `tail`.
    fn edit(&mut self) {
        let (mut slots, number) = (self.files(), self.number());
        let at = self.random.below(slots.len());
        slots[at] = match self.random.below(3) {
            0 => with_value(&slots[at], &format!("{MINE} {number}\n")),
            _ => slots[at].replace("  head\n", &format!("{NOTE} {number}\n  head\n")),
        };
        self.story.push(format!("edit {number} in slot {at}"));
        self.write_slots("src", &slots);
    }

    /// A new patch at the end of the series, or another version of one.
    fn write_patch(&mut self, revised: Option<String>) {
        let Some(stages) = self.truth() else { return };
        let own = stages.iter().find(|stage| Some(&stage.name) == revised.as_ref());
        let before = own.map_or(self.result(&stages), |stage| stage.before.clone());
        let name = revised.unwrap_or_else(|| self.new_name());
        let mut after = before.clone();
        for _ in 0..=self.random.below(2) {
            let (at, line) =
                (self.random.below(after.len()), format!("  patch {}\n", self.number()));
            after[at] = match self.random.below(5) {
                0 => after[at].replace("  tail\n", &(line + "  tail\n")),
                1 => with_value(&after[at], ""),
                2 => after[at].replace("  tail\n  x\n  y\n", "  tail\n  y\n  x\n"),
                _ => with_value(&after[at], &line),
            };
        }
        if after == before {
            return;
        }
        self.write_slots("diff/a", &before);
        self.write_slots("diff/b", &after);
        let diff = self.s.command("git", "-C diff diff --no-index --no-prefix a b").run();
        self.s.write(&format!("zluda-patches/{name}"), diff.stdout);
        self.story.push(format!("write {name}"));
        if own.is_none() {
            self.s.append("zluda-patches/series", &format!("{name}\n"));
        }
    }

    fn list(&mut self, names: impl Iterator<Item = String>) {
        let list: String = names.map(|name| name + "\n").collect();
        self.story.push(format!("list {list:?}"));
        self.s.write("zluda-patches/series", list);
    }

    // What the tool does.

    /// A failure must change nothing.
    fn succeeds(&mut self, action: &str) -> bool {
        let before = (self.files(), self.s.tree("zluda-patches"));
        let outcome = self.s.run(&format!("patches {action}"));
        self.story.push(format!("patches {action}\n{}{}", outcome.stdout, outcome.stderr));
        if outcome.code != Some(0) {
            outcome.exits(1);
            assert_eq!(
                (self.files(), self.s.tree("zluda-patches")),
                before,
                "a failure changed something"
            );
            return false;
        }
        true
    }

    fn apply(&mut self) {
        let before = self.files();
        if self.succeeds("apply")
            && let Some(stages) = self.truth()
        {
            self.check_the_move(&before, &self.result(&stages));
            self.written.push(stages);
        }
    }

    fn revert(&mut self) {
        let before = self.files();
        if self.succeeds("revert") {
            self.check_the_move(&before, &self.commit());
            self.written.push(Vec::new());
        }
    }

    fn save(&mut self, name: &str) {
        let (before, old_stages) = (self.files(), self.truth());
        let was_in_conflict = self.states().values().any(|state| state == "conflict");
        if !self.succeeds(&format!("save {name}")) {
            return;
        }
        self.check_the_edits_are_kept(&before);
        let patch = self.s.read(&format!("zluda-patches/{name}"));
        self.saved.extend(patch.lines().filter_map(|line| Some(line.strip_prefix('+')?.into())));
        if was_in_conflict {
            self.written.extend(self.truth());
            return;
        }
        let stages = self.truth().expect("the saved series does not apply");
        assert_eq!(self.files(), before, "save changed the source");
        assert_eq!(self.result(&stages), before, "the saved series does not give the files");
        let old_stages = old_stages.unwrap_or_default();
        for (at, stage) in old_stages.iter().enumerate().filter(|(_, stage)| stage.name != name) {
            assert!(!self.is_undone(&old_stages, at, &before), "save undid {}", stage.name);
        }
        self.written.push(stages);
    }

    /// Does what each conflict says, until the series is applied.
    fn follow_the_messages(&mut self) {
        let before = self.files();
        for _ in 0..2 * self.series().len() + 6 {
            if self.series().is_empty() {
                self.write_patch(None);
            }
            if self.succeeds("apply") {
                assert!(self.states().values().all(|state| state == "applied"));
                return self.check_the_edits_are_kept(&before);
            }
            let report = self.s.run("patches status --json").ok().json();
            let patches = report["patches"].as_array().unwrap();
            let Some(first) = patches.iter().find(|patch| patch["state"] == "conflict") else {
                continue;
            };
            let name = first["name"].as_str().unwrap();
            assert!(first["conflict"].as_str().unwrap().contains(&format!("patches save {name}")));
            // The change by hand.
            for file in FILES {
                let path = format!("src/{file}");
                self.s.write(
                    &path,
                    self.s.read(&path).replacen("{\n", &format!("{{\n  by hand, for {name}\n"), 1),
                );
            }
            if !self.succeeds(&format!("save {name}")) {
                let said = self.story.last().unwrap().clone();
                let (start, _) = said
                    .split_once(": the source's commit has its lines")
                    .expect("the way out is refused");
                let others = self.series().into_iter().map(|(name, _)| name);
                self.list(others.filter(|name| !start.ends_with(&format!(" {name}"))));
            }
        }
        panic!("the messages lead nowhere");
    }

    // The rules.

    fn check_the_states(&mut self) {
        let (states, files, truth) = (self.states(), self.files(), self.truth());
        self.story.push(format!("{states:?}"));
        let passes = self.s.run("patches check").code == Some(0);
        let Some(stages) = truth else {
            return assert!(
                !passes || self.has_result_of_a_patch(),
                "check passes a series that git cannot apply"
            );
        };
        let has_conflict = states.values().any(|state| state == "conflict");
        for (at, stage) in stages.iter().enumerate() {
            let state = &states[&stage.name];
            // Behind a conflict, a patch may still lie where we put it, though git would now move it.
            let slots = |stage: &Stage| Vec::from_iter(stage.slots());
            let mut as_written = self.written.iter().flatten().filter(|old| old.text == stage.text);
            let may_lag = has_conflict && as_written.any(|old| slots(old) != slots(stage));
            if self.is_undone(&stages, at, &files) && !may_lag {
                assert_ne!(state, "applied", "the old text of {} is back", stage.name);
            }
        }
        // The files are as we wrote them, apart from the user's own lines.
        if self.written.last().is_some_and(|last| same_series(last, &stages))
            && stages
                .iter()
                .flat_map(Stage::slots)
                .all(|slot| self.without_notes(&files[slot]) == self.result(&stages)[slot])
        {
            assert!(states.values().all(|state| state == "applied"), "an applied patch is not");
        }
    }

    /// Whether by chance the commit is, in some file, just what a patch says that it makes.
    fn has_result_of_a_patch(&self) -> bool {
        let ids = self.s.git("-C src rev-parse HEAD:a HEAD:b");
        let committed = self.committed.get(&self.commit()).cloned().unwrap_or_default();
        let mut texts = self
            .series()
            .into_iter()
            .map(|(_, text)| text)
            .filter(|text| !committed.contains(text));
        texts.any(|text| ids.lines().any(|id| text.contains(&format!("..{}", &id[..7]))))
    }

    /// Whether a slot of the stage is as it was before, and as at no time after.
    fn is_undone(&self, stages: &[Stage], at: usize, files: &Slots) -> bool {
        stages[at].slots().any(|slot| {
            let now = self.without_notes(&files[slot]);
            stages[..=at].iter().any(|stage| stage.before[slot] == now)
                && stages[at..].iter().all(|stage| stage.after[slot] != now)
        })
    }

    /// Each slot that held nothing of the user's but notes must now be as in `goal`.
    fn check_the_move(&self, before: &Slots, goal: &Slots) {
        self.check_the_edits_are_kept(before);
        let (commit, now, series) = (self.commit(), self.files(), self.series());
        let is_listed = |stage: &Stage| series.iter().any(|(name, _)| *name == stage.name);
        // What we wrote last is ours, and so is an earlier version of a patch of the series.
        let earlier = self.written.iter().filter(|stages| stages.iter().all(is_listed));
        let ours: Vec<&Vec<Stage>> = earlier.chain(self.written.last()).collect();
        for (file, slots) in before.chunks(SLOTS).enumerate() {
            let range = file * SLOTS..(file + 1) * SLOTS;
            let bare: Slots = slots.iter().map(|slot| self.without_notes(slot)).collect();
            let is_ours = |stages: &&Vec<Stage>| {
                stages
                    .first()
                    .is_some_and(|first| first.before[range.clone()] == commit[range.clone()])
                    && stages.last().is_some_and(|last| last.after[range.clone()] == bare)
            };
            if bare == commit[range.clone()] || ours.iter().any(is_ours) {
                let now: Slots =
                    now[range.clone()].iter().map(|slot| self.without_notes(slot)).collect();
                assert_eq!(now, goal[range], "the file {} is not as git makes it", FILES[file]);
            }
        }
    }

    fn check_the_edits_are_kept(&self, before: &Slots) {
        let (now, saved) = (self.files().concat(), self.saved_lines());
        for line in before.iter().flat_map(|slot| slot.lines()) {
            let is_edit =
                (line.starts_with(NOTE) || line.starts_with(MINE)) && !saved.contains(line);
            assert!(!is_edit || now.lines().any(|kept| kept == line), "the edit `{line}` is lost");
        }
    }

    /// The user's lines that are no longer edits.
    fn saved_lines(&self) -> BTreeSet<String> {
        &self.saved | &self.commit().concat().lines().map(String::from).collect()
    }

    fn without_notes(&self, slot: &str) -> String {
        if !slot.contains(NOTE) {
            return slot.into();
        }
        let saved = self.saved_lines();
        let is_kept = |line: &&str| !line.starts_with(NOTE) || saved.contains(line.trim_end());
        slot.split_inclusive('\n').filter(is_kept).collect()
    }

    // What there is.

    fn states(&self) -> BTreeMap<String, String> {
        let report = self.s.run("patches status --json").ok().json();
        let text = |value: &Value| value.as_str().unwrap().to_string();
        let patches = report["patches"].as_array().unwrap();
        patches.iter().map(|patch| (text(&patch["name"]), text(&patch["state"]))).collect()
    }

    fn series(&self) -> Vec<(String, String)> {
        let list = self.s.read("zluda-patches/series");
        list.lines()
            .map(|name| (name.into(), self.s.read(&format!("zluda-patches/{name}"))))
            .collect()
    }

    fn files(&self) -> Slots {
        self.read_slots("src")
    }

    fn commit(&self) -> Slots {
        slots_of(&self.s.git("-C src show HEAD:a HEAD:b"))
    }

    /// `None` if git cannot apply the series to the commit.
    fn truth(&self) -> Option<Vec<Stage>> {
        let commit = self.commit();
        self.write_slots("clean", &commit);
        let mut stages: Vec<Stage> = Vec::new();
        for (name, text) in self.series() {
            let before = self.read_slots("clean");
            let is_committed =
                self.committed.get(&commit).is_some_and(|texts| texts.contains(&text));
            let mut apply =
                self.s.command("git", &format!("-C clean apply ../zluda-patches/{name}"));
            if !is_committed && apply.run().code != Some(0) {
                return None;
            }
            stages.push(Stage { name, text, before, after: self.read_slots("clean") });
        }
        Some(stages)
    }

    fn result(&self, stages: &[Stage]) -> Slots {
        stages.last().map_or_else(|| self.commit(), |stage| stage.after.clone())
    }

    fn read_slots(&self, folder: &str) -> Slots {
        slots_of(&FILES.map(|file| self.s.read(&format!("{folder}/{file}"))).concat())
    }

    fn write_slots(&self, folder: &str, slots: &Slots) {
        for (file, slots) in FILES.iter().zip(slots.chunks(SLOTS)) {
            self.s.write(&format!("{folder}/{file}"), slots.concat());
        }
    }
}

fn slots_of(text: &str) -> Slots {
    let slots: Slots = text.split_inclusive("}\n").map(String::from).collect();
    assert_eq!(slots.len(), FILES.len() * SLOTS, "{text}");
    slots
}

fn with_value(slot: &str, value: &str) -> String {
    let (start, rest) = slot.split_once("  head\n").unwrap();
    format!("{start}  head\n{value}  tail\n{}", rest.split_once("  tail\n").unwrap().1)
}

fn same_series(a: &[Stage], b: &[Stage]) -> bool {
    let key = |stage: &Stage| (stage.name.clone(), stage.before.clone(), stage.after.clone());
    a.iter().map(key).eq(b.iter().map(key))
}
