//! Keeping the *bitcode*, `ptx/lib/**/*.bc`, up with the *helpers*: all else in that folder, from
//! which a program of the user's compiles it. Cargo embeds the bitcode, and knows nothing of them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use xshell::cmd;

use super::unread::Patterns;
use super::{Digests, Inputs, Written, differing, tools};
use crate::capture::checks::source::{self, BITCODE_FOLDER, MAIN_BITCODE};
use crate::capture::environment::Environment;
use crate::capture::settings::Settings;
use crate::formats::digest::Sha256;
use crate::host::stamp::modified;
use crate::host::{files, git, process, stage};
use crate::patches::Status;
use crate::ui;

const FORMAT_VERSION: u32 = 2;
/// A checkout or a patch writes the files of one folder within this many nanoseconds, in any order.
const WRITTEN_TOGETHER: i64 = 50_000_000;

/// The folder at one moment, by absolute paths. The last one in which the bitcode was current is saved.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Folder {
    version: u32,
    helpers: Digests,
    bitcode: Digests,
    /// Of the `bitcode` program, its arguments and `[env]`.
    recipe: Option<Sha256>,
    /// The bitcode of earlier helpers. Git may put that back.
    outdated: BTreeSet<Sha256>,
}

pub struct Bitcode<'a> {
    settings: &'a Settings,
    now: Folder,
    last: Option<Folder>,
    /// The files that are not as upstream has them, as far as git and the series tell.
    changed: BTreeSet<Utf8PathBuf>,
    /// Those among them that are as patches have written them.
    patched: BTreeSet<Utf8PathBuf>,
    /// Bitcode that a patch has brought, each with a helper that a later patch changes.
    overtaken: BTreeMap<Utf8PathBuf, Utf8PathBuf>,
    /// Without one, `changed` knows only the files that patches touch.
    has_floor: bool,
}

pub fn is_helper(source: &Utf8Path, file: &Utf8Path) -> bool {
    file.starts_with(source.join(BITCODE_FOLDER)) && file.extension() != Some("bc")
}

impl<'a> Bitcode<'a> {
    pub fn read(
        settings: &'a Settings,
        environment: &Environment,
        inputs: &Inputs,
        patches: Option<&Status>,
    ) -> Self {
        let source = &settings.source;
        let unread = Patterns::among_helpers(&settings.source);
        let given = Patterns::of_settings(settings);
        let counts = |file: &Utf8PathBuf| {
            file.starts_with(source.join(BITCODE_FOLDER))
                && !unread.matches(file)
                && !given.matches(file)
        };
        let in_folder = inputs.digests.iter().filter(|(file, _)| counts(file));
        let (helpers, bitcode) = in_folder
            .map(|(file, digest)| (file.clone(), *digest))
            .partition(|(file, _)| is_helper(source, file));
        let last = files::read_json::<Folder>(&settings.record_file("bitcode"), 16 * files::MIB)
            .filter(|last| {
                last.version == FORMAT_VERSION
                    && last.bitcode.keys().all(|file| file.starts_with(source))
            });
        let outdated = match &last {
            Some(last) if last.helpers == helpers => last.outdated.clone(),
            Some(last) => last.outdated.iter().chain(last.bitcode.values()).copied().collect(),
            None => BTreeSet::new(),
        };
        let recipe = recipe(settings, environment);
        let now = Folder { version: FORMAT_VERSION, helpers, bitcode, recipe, outdated };

        let in_source = |names: &[String]| {
            BTreeSet::from_iter(names.iter().map(|name| source.join(name)).filter(counts))
        };
        let (patched, edits) = patches
            .map(|status| (in_source(&status.patched), in_source(&status.edits)))
            .unwrap_or_default();
        let mut changed = &patched | &edits;
        changed.extend(inputs.changes.keys().filter(|file| counts(file)).cloned());
        if last.is_none() {
            changed.extend(now.helpers.keys().filter(|file| git::ignores(source, file)).cloned());
        }
        let after_bitcode = patches.iter().flat_map(|status| &status.after_bitcode);
        let overtaken = after_bitcode.filter_map(|(name, later)| {
            let mut later = later.iter().map(|name| source.join(name));
            Some((source.join(name), later.find(|file| counts(file) && is_helper(source, file))?))
        });
        Self {
            settings,
            now,
            last,
            changed,
            patched: &patched - &edits,
            overtaken: overtaken.collect(),
            has_floor: inputs.floors.contains_key(source),
        }
    }

    /// Says which bitcode is out of date, and why.
    pub fn why_outdated(&self) -> Option<String> {
        if self.now.recipe.is_some() {
            return self.why_the_program_must_run();
        }
        self.now.bitcode.iter().find_map(|(file, digest)| {
            if self.is_put_back(file, digest) {
                return Some(format!("`{file}` is again as it was for earlier helpers"));
            }
            if let Some(helper) = self.changed_helpers().next().filter(|_| self.is_upstreams(file))
            {
                return Some(format!("`{helper}` has changed, and `{file}` is still upstream's"));
            }
            if let Some(helper) = self.overtaken.get(file) {
                return Some(format!(
                    "`{file}` is from an earlier patch than a change of `{helper}`"
                ));
            }
            let helper = self.missed_helper(file)?;
            Some(format!("`{helper}` has changed since `{file}` was compiled"))
        })
    }

    /// Whenever they were written, these bytes are those of the floor.
    fn is_upstreams(&self, file: &Utf8PathBuf) -> bool {
        self.has_floor && !self.changed.contains(file) && !git::ignores(&self.settings.source, file)
    }

    /// These very helpers gave other bytes, and the bitcode is again an earlier one.
    fn is_put_back(&self, file: &Utf8PathBuf, digest: &Sha256) -> bool {
        self.last.as_ref().is_some_and(|last| {
            let is_other =
                last.helpers == self.now.helpers && last.bitcode.get(file) != Some(digest);
            is_other && last.outdated.contains(digest)
        })
    }

    /// It runs unless all is as it has last left it.
    fn why_the_program_must_run(&self) -> Option<String> {
        let Some(last) = self.last.as_ref().filter(|last| last.recipe == self.now.recipe) else {
            return Some("the `bitcode` command is new, has changed, or has not finished".into());
        };
        let changed = &differing(&last.helpers, &self.now.helpers)
            | &differing(&last.bitcode, &self.now.bitcode);
        changed.first().map(|file| format!("`{file}` has changed"))
    }

    fn changed_helpers(&self) -> impl Iterator<Item = &Utf8PathBuf> {
        self.changed.iter().filter(|file| is_helper(&self.settings.source, file))
    }

    /// A helper that differs from the last capture's, or else from the commit's, and has changed since
    /// this bitcode was written. The same bytes count as written.
    fn missed_helper(&self, file: &Utf8PathBuf) -> Option<Utf8PathBuf> {
        let last = self.last.as_ref();
        let is_as_recorded =
            last.is_some_and(|last| last.bitcode.get(file) == self.now.bitcode.get(file));
        let mut suspects =
            last.map(|last| differing(&last.helpers, &self.now.helpers)).unwrap_or_default();
        if !is_as_recorded {
            suspects.extend(self.changed_helpers().cloned());
        }
        let is_the_commits = !self.changed.contains(file);
        let is_new = !is_as_recorded && !is_the_commits;
        let bitcode = Written::of(file).pop()?;
        suspects.into_iter().find(|helper| {
            let Some(Written { changed, .. }) = Written::of(helper).pop() else {
                // It is gone, at a time that only its folder's mtime may still show.
                let folder = helper.ancestors().find(|folder| folder.exists()).map_or(0, modified);
                let recorded =
                    last.map_or(i64::MAX, |_| modified(&self.settings.record_file("bitcode")));
                return !is_new && bitcode.modified < folder && bitcode.modified <= recorded;
            };
            let have_one_origin = is_the_commits && !self.changed.contains(helper)
                || self.patched.contains(file) && self.patched.contains(helper);
            if have_one_origin && !is_as_recorded {
                return bitcode.changed + WRITTEN_TOGETHER < changed;
            }
            // Within one tick of the clock, only new bytes show which came first.
            bitcode.modified < changed || bitcode.modified == changed && !is_new
        })
    }

    /// Runs the user's program, if there is one and the bitcode is out of date or `is_clean` asks for it.
    /// Says whether it ran.
    pub fn update(
        &self,
        environment: &Environment,
        log: &Utf8Path,
        is_clean: bool,
    ) -> Result<bool> {
        let settings = self.settings;
        let forced = (is_clean && settings.bitcode.is_some()).then(|| "--clean".into());
        let Some(reason) = self.why_outdated().or(forced) else {
            return self.record(&self.now).map(|()| false);
        };
        let Some((program, arguments)) = &settings.bitcode else { return Ok(false) };
        ui::note(format_args!("rebuilding the bitcode: {reason}"));
        // With no recipe in the record, whatever a failure leaves is made again.
        self.record(&Folder { recipe: None, ..self.now.clone() })?;
        let times: BTreeMap<_, _> =
            self.now.bitcode.keys().map(|file| (file, modified(file))).collect();

        let sh = environment.shell()?;
        let program = environment.program(program)?;
        sh.change_dir(&settings.root);
        let command =
            cmd!(sh, "{program} {arguments...}").env("ZLUDA_SOURCE_ROOT", &settings.source);
        let output = process::output(environment.for_build(command), settings.timeout)?;
        let said = environment.secrets.hide(&(output.stdout + &output.stderr));
        fs_err::write(log, &said)?;
        let last_lines = Vec::from_iter(said.lines().skip(said.lines().count().saturating_sub(20)));
        ensure!(
            output.ending.succeeded(),
            "the bitcode was not rebuilt: `{program}` {}\n{}\nthe log is `{log}`",
            output.ending,
            last_lines.join("\n")
        );

        let mut walk = super::walk::Walk::default();
        walk.add_folder(&settings.source.join(BITCODE_FOLDER), 0)?;
        let bitcode =
            Self::read(settings, environment, &Inputs::of_walk(walk, None)?, None).now.bitcode;
        let is_as_before = |file: &&Utf8PathBuf| {
            times.get(file) == Some(&modified(file))
                && self.now.bitcode.get(*file) == bitcode.get(*file)
        };
        let mut missed = Vec::from_iter(bitcode.keys().filter(is_as_before).cloned());
        missed.extend(bitcode.is_empty().then(|| settings.source.join(MAIN_BITCODE)));
        ensure!(
            missed.is_empty(),
            "`{program}` succeeded, but wrote no {}\nit runs in `{}`, and must write every .bc file there; delete one that is not needed, or name it under `unread` in xtask.toml",
            ui::some_of(missed),
            settings.root
        );
        source::check_not_lfs_pointers(bitcode.keys(), &settings.source)?;
        // With the helpers as they were before it ran, so that an edit in the meantime is seen.
        self.record(&Folder { bitcode, ..self.now.clone() }).map(|()| true)
    }

    fn record(&self, folder: &Folder) -> Result<()> {
        let outdated = &folder.outdated - &folder.bitcode.values().copied().collect();
        stage::write_json(
            &self.settings.record_file("bitcode"),
            &Folder { outdated, ..folder.clone() },
        )
    }
}

/// A word that names a file outside the bitcode's folder, such as the script, counts by its content too.
fn recipe(settings: &Settings, environment: &Environment) -> Option<Sha256> {
    let (program, arguments) = settings.bitcode.as_ref()?;
    let named = environment
        .find(program)
        .into_iter()
        .chain(arguments.iter().map(|word| settings.root.join(word)));
    let files = named.filter(|file| !file.starts_with(settings.source.join(BITCODE_FOLDER)));
    let contents = Vec::from_iter(files.map(|file| tools::of_program(&file)));
    Sha256::of_value(&(program.file_name(), arguments, contents, &settings.env)).ok()
}
