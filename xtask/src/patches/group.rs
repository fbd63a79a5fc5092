//! A *group* is one file, or the files that renames and copies link, with all that is known of them.
//! Each is looked at alone, so the work grows with the patches, and an edit of one file has no
//! bearing on the others.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::rc::Rc;

use anyhow::Result;
use camino::Utf8PathBuf;

use super::PatchName;
use super::presence::{self, Compared};
use super::record::{Earlier, PatchRecord};
use super::series::Patch;
use super::stack::{Hold, Layer, Stack, part_of};
use super::step::{Part, Step};
use crate::formats::digest::Sha256;
use crate::host::git::blobs::{Names, Tree};

#[derive(Default)]
pub struct Group {
    pub files: Names,
    /// The steps of the series.
    pub wanted: Vec<Rc<Step>>,
    /// The steps that we applied last.
    pub recorded: Vec<Rc<Step>>,
    /// What we applied before those, the latest first.
    pub earlier: Vec<Applied>,
}

#[derive(Clone)]
pub struct Applied {
    pub steps: Vec<Rc<Step>>,
    pub base: Tree,
}

/// A group's files at three times.
pub struct Versions {
    pub now: Tree,
    /// `None` if no repository has them.
    pub committed: Option<Tree>,
    /// The commit has other files than it had when the record was made.
    pub has_moved: bool,
}

/// What a group's files hold.
#[derive(Default)]
pub struct Found {
    pub stack: Stack,
    /// The steps of the series, but for those that the commit has.
    pub open: Vec<Rc<Step>>,
    /// A step that looks both applied and not.
    pub ambiguous: Option<Rc<Step>>,
}

/// Every file of the patches and of the record is in a group, and so is each of `further`.
pub fn into_groups(patches: &[Patch], record: &PatchRecord, further: &Names) -> Result<Vec<Group>> {
    let wanted: Vec<Rc<Part>> = patches.iter().flat_map(|patch| patch.parts.clone()).collect();
    let listed: HashSet<&PatchName> = patches.iter().map(|patch| &patch.name).collect();
    let is_of_use =
        |earlier: &&Earlier| earlier.parts.iter().any(|part| listed.contains(&part.patch));
    let past = Vec::from_iter(record.earlier.iter().filter(is_of_use));
    let earlier = past.iter().map(|earlier| earlier.parts.clone());
    let lists: Vec<Vec<Rc<Part>>> =
        [wanted, record.parts.clone()].into_iter().chain(earlier).collect();

    // Linked files point to one another, and all in the end to the one that names their group.
    let mut links = HashMap::<&Utf8PathBuf, &Utf8PathBuf>::new();
    fn leader<'a>(
        links: &HashMap<&'a Utf8PathBuf, &'a Utf8PathBuf>,
        file: &'a Utf8PathBuf,
    ) -> &'a Utf8PathBuf {
        std::iter::successors(Some(file), |file| links.get(file).copied()).last().unwrap_or(file)
    }
    for (old, new) in
        lists.iter().flatten().filter_map(|part| part.old.as_ref().zip(part.new.as_ref()))
    {
        let (old, new) = (leader(&links, old), leader(&links, new));
        if old != new {
            links.insert(new, old);
        }
    }
    let mut groups = BTreeMap::<&Utf8PathBuf, Group>::new();
    for file in lists.iter().flatten().flat_map(|part| part.files()).chain(further) {
        groups.entry(leader(&links, file)).or_default().files.insert(file.clone());
    }
    for (number, list) in lists.iter().enumerate() {
        let mut by_group = BTreeMap::<&Utf8PathBuf, Vec<Rc<Part>>>::new();
        for (part, file) in list.iter().filter_map(|part| Some((part, part.files().next()?))) {
            by_group.entry(leader(&links, file)).or_default().push(part.clone());
        }
        for (name, parts) in by_group {
            let steps = parts
                .chunk_by(|a, b| a.patch == b.patch)
                .map(|parts| Step::new(parts).map(Rc::new));
            let (group, steps) = (groups.entry(name).or_default(), steps.collect::<Result<_>>()?);
            match number {
                0 => group.wanted = steps,
                1 => group.recorded = steps,
                _ => group.earlier.push(Applied { steps, base: past[number - 2].base.clone() }),
            }
        }
    }
    Ok(groups.into_values().collect())
}

pub fn ids<'a>(steps: impl IntoIterator<Item = &'a Rc<Step>>) -> Vec<Sha256> {
    steps.into_iter().map(|step| step.id).collect()
}

impl Group {
    /// What we wrote last. A file that a new rename has brought in is taken from `otherwise`.
    pub fn recorded_stack(&self, record: &PatchRecord, otherwise: &Tree) -> Stack {
        let recorded: Names = self.recorded.iter().flat_map(|step| step.files()).cloned().collect();
        let with_others = |tree: &Tree| {
            let mut tree = part_of(tree, &recorded);
            tree.extend(part_of(otherwise, &(&self.files - &recorded)));
            tree
        };
        let (mut stack, _) = Stack::build(&with_others(&record.base), &self.recorded);
        if let Some(last) = stack.layers.last_mut() {
            last.after = with_others(&record.patched);
        }
        stack
    }

    pub fn find(
        &self,
        record: &PatchRecord,
        versions: &Versions,
        listed: &HashSet<&PatchName>,
    ) -> Result<Found> {
        let Versions { now, committed, has_moved } = versions;
        let recorded = self.recorded_stack(record, committed.as_ref().unwrap_or(now));
        let mut search = Search { group: self, now, listed, open: self.wanted.clone(), recorded };
        let Some(committed) = committed else { return search.without_a_commit() };

        // Lines in the commit are not ours, even if we once wrote them.
        let known = self.known_in(committed, &search.recorded)?;
        let fitted = presence::by_fit(&self.wanted, committed, &known);
        search.open.retain(|step| !fitted.has(step));
        let layers =
            Vec::from_iter(search.recorded.layers.drain(..).filter(|layer| !known[&layer.step.id]));
        let base = layers.first().map_or(committed, |first| &first.before).clone();
        search.recorded = Stack { base, layers };

        let mut stack = search.best_on(committed)?.stack;
        if !has_moved && search.lacks_a_misfit(&stack) {
            stack = search.on_another_base(stack, committed)?;
        }
        Ok(Found {
            ambiguous: fitted.ambiguous.filter(|step| stack.layer_of(step).is_none()),
            stack,
            open: search.open,
        })
    }

    /// For the steps that we have applied at some time, by their ids, whether a commit has them.
    fn known_in(&self, committed: &Tree, recorded: &Stack) -> Result<HashMap<Sha256, bool>> {
        let mut known = presence::wholly_in(recorded, committed)?;
        for Applied { steps, base } in
            self.earlier.iter().filter(|earlier| earlier.base != *committed)
        {
            let is_unknown = |step: &Rc<Step>| {
                !known.contains_key(&step.id) && ids(&self.wanted).contains(&step.id)
            };
            if steps.iter().any(is_unknown) {
                // Later commits may have covered a step, so only a find counts.
                let found = presence::wholly_in(&Stack::build(base, steps).0, committed)?;
                for (id, _) in found.into_iter().filter(|(_, is_in)| *is_in) {
                    known.entry(id).or_insert(true);
                }
            }
        }
        Ok(known)
    }
}

/// The search for the stack that explains a group's files.
struct Search<'a> {
    group: &'a Group,
    now: &'a Tree,
    /// The patches of the series.
    listed: &'a HashSet<&'a PatchName>,
    open: Vec<Rc<Step>>,
    recorded: Stack,
}

impl Search<'_> {
    fn without_a_commit(self) -> Result<Found> {
        let is_created = self.open.first().is_some_and(|step| step.parts[0].old.is_none());
        if !self.recorded.layers.is_empty() || is_created && self.group.files.len() == 1 {
            let nothing = Tree::new();
            let base = if self.recorded.layers.is_empty() { &nothing } else { &self.recorded.base };
            let stack = self.best_on(base)?.stack;
            if !stack.layers.is_empty() {
                return Ok(Found { stack, open: self.open, ambiguous: None });
            }
        }
        // The files may be another release's. They have none of the recorded steps.
        let known = self.recorded.steps().map(|step| (step.id, false)).collect();
        let fitted = presence::by_fit(&self.open, self.now, &known);
        let (stack, _) = Stack::build(&fitted.bare, &fitted.held);
        Ok(Found { stack, open: self.open, ambiguous: fitted.ambiguous })
    }

    /// A patch may be made for files that differ from the commit, as by a series applied by hand.
    fn on_another_base(&self, mut best: Stack, committed: &Tree) -> Result<Stack> {
        let by_hand = presence::by_fit(&self.open, self.now, &HashMap::new());
        let misfits = self.misfits(committed);
        for base in [&self.recorded.base, &by_hand.bare] {
            if !self.misfits(base).is_subset(&misfits) {
                continue;
            }
            let other = self.best_on(base)?.stack;
            let in_commit = presence::by_comparing(other.clone(), committed, &HashSet::new())?;
            if in_commit.stack.layers.is_empty() && self.applied(&other) > self.applied(&best) {
                best = other;
            }
        }
        Ok(best)
    }

    /// The files may have the series as it is, as we applied it last, or as we did earlier. The one
    /// that leaves the smallest edit wins, and then the one with the most of the series' patches.
    fn best_on(&self, base: &Tree) -> Result<Compared> {
        let recorded_ids = self.recorded.steps().map(|step| step.id).collect();
        let compare = |stack: Stack| presence::by_comparing(stack, self.now, &recorded_ids);
        let mut best = compare(Stack::build(base, &self.open).0)?;
        if best.distance == 0 && (self.now == base || self.applied(&best.stack) == self.open.len())
        {
            let is_whole = |layer: &Layer| layer.hold == Hold::Whole;
            if best.stack.layers.iter().all(is_whole) {
                return Ok(best);
            }
        }
        let rank = |found: &Compared| {
            let listed =
                found.stack.layers.iter().filter(|layer| self.listed.contains(&layer.step.patch));
            let whole = listed.clone().filter(|layer| layer.hold == Hold::Whole).count();
            let applied = listed.filter(|layer| layer.is_applied()).count();
            (found.distance, std::cmp::Reverse((whole, applied)))
        };
        let is_as_recorded =
            *base == self.recorded.base && ids(self.recorded.steps()) == ids(&self.open);
        if !self.recorded.layers.is_empty() && !is_as_recorded {
            let mut stack = Stack::on(base);
            self.recorded.layers.iter().for_each(|layer| _ = stack.push_layer(layer));
            best = std::cmp::min_by_key(best, compare(self.with_further_patches(stack))?, rank);
        }
        for earlier in &self.group.earlier {
            // Of a patch that has left the series, lines that come back are the user's.
            let is_listed = |step: &&Rc<Step>| self.listed.contains(&step.patch);
            let steps = Vec::from_iter(earlier.steps.iter().filter(is_listed).cloned());
            if ids(&steps) == ids(&self.open) {
                continue;
            }
            let found = compare(self.with_further_patches(Stack::build(base, &steps).0))?;
            // Less than all of an earlier version may as well be an edit.
            let is_open = |layer: &Layer| self.open.iter().any(|step| step.id == layer.step.id);
            if found.stack.layers.iter().all(|layer| layer.hold == Hold::Whole || is_open(layer)) {
                best = std::cmp::min_by_key(best, found, rank);
            }
        }
        Ok(best)
    }

    /// The user may have applied those by hand.
    fn with_further_patches(&self, mut stack: Stack) -> Stack {
        for step in &self.open {
            if !stack.steps().any(|on| on.id == step.id || on.patch == step.patch) {
                let _ = stack.push(step);
            }
        }
        stack
    }

    /// How many steps of the series the stack has.
    fn applied(&self, stack: &Stack) -> usize {
        self.open.iter().filter(|step| stack.layer_of(step).is_some_and(Layer::is_applied)).count()
    }

    /// The ids of the series' steps that do not fit on `base`.
    fn misfits(&self, base: &Tree) -> HashSet<Sha256> {
        Stack::build(base, &self.open).1.iter().map(|(step, _)| step.id).collect()
    }

    fn lacks_a_misfit(&self, stack: &Stack) -> bool {
        self.applied(stack) < self.open.len()
            && !self.misfits(&stack.base).is_subset(&stack.steps().map(|step| step.id).collect())
    }
}
