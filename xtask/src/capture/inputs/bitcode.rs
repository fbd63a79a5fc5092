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
use crate::host::{files, process, stage};
use crate::patches::Status;
use crate::ui;

const FORMAT_VERSION: u32 = 2;

/// The folder at one moment, by absolute paths. The last one in which the bitcode was current is saved.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Folder {
    version: u32,
    helpers: Digests,
    bitcode: Digests,
    /// Of the `bitcode` program, its arguments and `[env]`.
    recipe: Option<Sha256>,
}

pub struct Bitcode<'a> {
    settings: &'a Settings,
    now: Folder,
    last: Option<Folder>,
    /// The files that are not as upstream has them, as far as git and the series tell.
    changed: BTreeSet<Utf8PathBuf>,
    /// The bitcode that the series itself brings along with its helpers.
    of_the_series: BTreeSet<Utf8PathBuf>,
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
        let (source, unread) = (&settings.source, Patterns::usual(&settings.source));
        let given = Patterns::of_settings(settings);
        let counts = |file: &Utf8PathBuf| {
            file.starts_with(source.join(BITCODE_FOLDER))
                && !unread.matches(file)
                && !given.matches(file)
        };
        let own = inputs.digests.iter().filter(|(file, _)| counts(file));
        let (helpers, bitcode) = own
            .map(|(file, digest)| (file.clone(), *digest))
            .partition(|(file, _)| is_helper(source, file));
        let now = Folder {
            version: FORMAT_VERSION,
            helpers,
            bitcode,
            recipe: recipe(settings, environment),
        };
        let last = files::read_json::<Folder>(&settings.record_file("bitcode"), 16 * files::MIB)
            .filter(|last| {
                last.version == FORMAT_VERSION
                    && last.bitcode.keys().all(|file| file.starts_with(source))
            });

        let in_source = |names: &[String]| {
            BTreeSet::from_iter(names.iter().map(|name| source.join(name)).filter(counts))
        };
        let (patched, edits) = patches
            .map(|status| (in_source(&status.patched), in_source(&status.edits)))
            .unwrap_or_default();
        let mut changed = &patched | &edits;
        changed.extend(inputs.changes.keys().filter(|file| counts(file)).cloned());
        let of_the_series = if edits.is_empty() { patched } else { BTreeSet::new() };
        Self { settings, now, last, changed, of_the_series }
    }

    /// Says which bitcode is out of date, and why.
    pub fn why_outdated(&self) -> Option<String> {
        if self.now.recipe.is_some() {
            let main = self.settings.source.join(MAIN_BITCODE);
            let expected = self
                .now
                .bitcode
                .keys()
                .chain(self.last.iter().flat_map(|last| last.bitcode.keys()));
            if let Some(file) =
                expected.chain([&main]).find(|file| !file.exists() || source::is_lfs_pointer(file))
            {
                return Some(format!("`{file}` is missing"));
            }
            if self.last.as_ref().is_some_and(|last| last.recipe != self.now.recipe) {
                return Some("the `bitcode` command has changed, or has not finished".into());
            }
        }
        self.now.bitcode.keys().find_map(|file| {
            let helper = self.missed_helper(file)?;
            Some(format!("`{helper}` has changed since `{file}` was compiled"))
        })
    }

    /// A helper whose change this bitcode may lack.
    fn missed_helper(&self, file: &Utf8PathBuf) -> Option<Utf8PathBuf> {
        let is_the_same = self
            .last
            .as_ref()
            .is_some_and(|last| last.bitcode.get(file) == self.now.bitcode.get(file));
        let since_last = self.last.as_ref().map(|last| differing(&last.helpers, &self.now.helpers));
        let since_commit =
            self.changed.iter().filter(|file| is_helper(&self.settings.source, file));
        let is_the_commits = !self.changed.contains(file);
        let mut suspects = BTreeSet::new();
        if !is_the_same {
            suspects.extend(since_commit.cloned());
        }
        // Without a program, what a commit or the series brings together is taken to belong together.
        let has_program = self.now.recipe.is_some();
        if !is_the_same
            && !has_program
            && (self.of_the_series.contains(file) || is_the_commits && suspects.is_empty())
        {
            return None;
        }
        // We have seen these helpers give other bytes, so git has put the commit's back.
        let is_restored =
            !is_the_same && is_the_commits && since_last.as_ref().is_some_and(BTreeSet::is_empty);
        suspects.extend(since_last.into_iter().flatten());
        if has_program || is_restored {
            return suspects.pop_first();
        }
        // The same bytes count too, if they were written after the change. A helper that is gone has left its mark on a folder.
        let slack = i64::from(!is_the_same && !is_the_commits);
        suspects.into_iter().find(|helper| {
            let changed = match Written::of(helper).first() {
                Some(written) if helper.is_file() => written.changed,
                _ => helper.ancestors().find(|folder| folder.exists()).map_or(0, modified) - 1,
            };
            modified(file) + slack <= changed
        })
    }

    /// Runs the user's program, if there is one and the bitcode is out of date. Says whether it ran.
    pub fn update(&self, environment: &Environment, log: &Utf8Path) -> Result<bool> {
        let settings = self.settings;
        let Some(reason) = self.why_outdated() else {
            return self.record(&self.now).map(|()| false);
        };
        let Some((program, arguments)) = &settings.bitcode else { return Ok(false) };
        ui::note(format_args!("rebuilding the bitcode: {reason}"));
        // With no recipe in the record, whatever a failure leaves is made again.
        self.record(&Folder { recipe: None, ..self.now.clone() })?;
        let times: BTreeMap<_, _> =
            self.now.bitcode.keys().map(|file| (file, modified(file))).collect();

        let (sh, program) = (environment.shell()?, environment.program(program)?);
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
        let bitcode = Self::read(settings, environment, &Inputs::of_walk(walk)?, None).now.bitcode;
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
        stage::write_json(&self.settings.record_file("bitcode"), folder)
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
    Sha256::of_value(&(arguments, contents, &settings.env)).ok()
}
