//! Keeping the *bitcode*, `ptx/lib/*.bc`, up with the *helpers*: the C++ beside it from which it is
//! compiled. Cargo embeds the bitcode, and knows nothing of the helpers.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Result, ensure};
use camino::{Utf8Path, Utf8PathBuf};
use serde::{Deserialize, Serialize};
use xshell::cmd;

use super::environment::Environment;
use super::fingerprint::differing;
use super::settings::Settings;
use super::source::{self, BITCODE_FOLDER, MAIN_BITCODE};
use super::walk;
use crate::formats::digest::Sha256;
use crate::host::stamp::modified;
use crate::host::{files, git, process, stage};
use crate::ui;

const FORMAT_VERSION: u32 = 1;
const HELPER_KINDS: [&str; 10] = ["c", "cc", "cl", "cpp", "cu", "cuh", "h", "hip", "hpp", "inc"];
/// The files of one checkout are written within this many nanoseconds, in any order.
const CHECKOUT_TIME: i64 = 2_000_000_000;

/// The folder at one moment. The last one in which the bitcode was current is saved.
#[derive(Default, Serialize, Deserialize)]
struct State {
    version: u32,
    helpers: BTreeMap<Utf8PathBuf, Sha256>,
    /// With its mtime, which shows a rebuild that gave the same bytes.
    bitcode: BTreeMap<Utf8PathBuf, (Sha256, i64)>,
    /// The program has been started, and has not succeeded.
    unfinished: bool,
}

impl State {
    fn read(settings: &Settings) -> Result<Self> {
        let mut state = Self { version: FORMAT_VERSION, ..Self::default() };
        let entries = walk::entries(&settings.source.join(BITCODE_FOLDER)).unwrap_or_default();
        for file in entries.into_iter().filter(|file| file.is_file()) {
            match file.extension() {
                Some("bc") => {
                    _ = state.bitcode.insert(file.clone(), (files::sha256(&file)?, modified(&file)))
                }
                Some(kind) if HELPER_KINDS.contains(&kind) => {
                    _ = state.helpers.insert(file.clone(), files::sha256(&file)?)
                }
                _ => {}
            }
        }
        Ok(state)
    }

    fn why_outdated(&self, settings: &Settings) -> Option<String> {
        let source = &settings.source;
        let saved = files::read_json::<Self>(&settings.record_file("bitcode"), 16 * files::MIB)
            .filter(|saved| saved.version == FORMAT_VERSION);
        if settings.bitcode.is_some() {
            let is_lost = |file: &Utf8PathBuf| !file.exists() || source::is_lfs_pointer(file);
            let earlier = saved
                .iter()
                .flat_map(|saved| saved.bitcode.keys())
                .filter(|file| file.starts_with(source));
            if let Some(file) = self
                .bitcode
                .keys()
                .chain(earlier)
                .chain([&source.join(MAIN_BITCODE)])
                .find(|file| is_lost(file))
            {
                return Some(format!("`{file}` is missing"));
            }
            if saved.as_ref().is_some_and(|saved| saved.unfinished) {
                return Some("its last rebuild did not finish".into());
            }
        }
        let changed =
            saved.as_ref().and_then(|saved| differing(&saved.helpers, &self.helpers).pop_first());
        let helper = match saved {
            Some(saved) if saved.bitcode == self.bitcode => changed?,
            // The bitcode was written since, but perhaps only by git. With a program we can be sure.
            _ => changed
                .filter(|_| settings.bitcode.is_some())
                .or_else(|| self.newer_helper(source).cloned())?,
        };
        Some(format!("`{helper}` has changed since it was compiled"))
    }

    /// For bitcode that we did not see made, git and the mtimes must tell.
    fn newer_helper(&self, source: &Utf8Path) -> Option<&Utf8PathBuf> {
        let oldest = self.bitcode.values().map(|(_, modified)| *modified).min()?;
        let edited = git::changes(source, BITCODE_FOLDER).unwrap_or_default();
        let is_edited = |file: &Utf8PathBuf| edited.keys().any(|name| source.join(name) == *file);
        let is_as_committed = !self.bitcode.keys().any(is_edited) && !edited.is_empty();
        self.helpers.keys().find(|helper| {
            let age = modified(helper) - oldest;
            age > CHECKOUT_TIME || is_edited(helper) && (age > 0 || is_as_committed)
        })
    }
}

/// Warns of what `update` will not be able to mend.
pub fn check(settings: &Settings, environment: &Environment) -> Result<()> {
    if let Some((program, _)) = &settings.bitcode {
        ensure!(
            environment.find(program).is_some(),
            "there is no program `{program}`\nmend `bitcode` in xtask.toml; for a script, name its interpreter first"
        );
    } else if let Some(reason) = State::read(settings)?.why_outdated(settings) {
        ui::warn(format!(
            "the bitcode in {BITCODE_FOLDER} is older than its source: {reason}\nrebuild it, or set `bitcode` in xtask.toml to the program that does"
        ));
    }
    Ok(())
}

/// Runs the user's program, if there is one and the bitcode is out of date.
pub fn update(settings: &Settings, environment: &Environment, log_path: &Utf8Path) -> Result<()> {
    let before = State::read(settings)?;
    let Some(reason) = before.why_outdated(settings) else {
        return stage::write_json(&settings.record_file("bitcode"), &before);
    };
    let Some((program, arguments)) = &settings.bitcode else { return Ok(()) };
    ui::note(format_args!("rebuilding the bitcode: {reason}"));
    let before = State { unfinished: true, ..before };
    stage::write_json(&settings.record_file("bitcode"), &before)?;

    let (sh, program) = (environment.shell()?, environment.program(program)?);
    sh.change_dir(&settings.root);
    let command = cmd!(sh, "{program} {arguments...}").env("ZLUDA_SOURCE_ROOT", &settings.source);
    let output = process::output(environment.for_build(command), settings.timeout)?;
    let said = output.stdout + &output.stderr;
    fs_err::File::create_new(log_path)?.write_all(said.as_bytes())?;
    let last_lines: Vec<&str> =
        said.lines().skip(said.lines().count().saturating_sub(20)).collect();
    ensure!(
        output.ending.succeeded(),
        "the bitcode was not rebuilt: `{program}` {}\n{}\nthe log is `{log_path}`",
        output.ending,
        last_lines.join("\n")
    );

    let after = State::read(settings)?;
    let written = differing(&before.bitcode, &after.bitcode);
    ensure!(
        !written.is_empty(),
        "`{program}` succeeded, but wrote no .bc file in `{}`\nmend `bitcode` in xtask.toml; the program runs in `{}`",
        settings.source.join(BITCODE_FOLDER),
        settings.root
    );
    source::check_not_lfs_pointers(after.bitcode.keys(), &settings.source)?;
    for file in after.bitcode.keys().filter(|file| !written.contains(*file)) {
        ui::warn(format!("`{program}` did not rebuild `{file}`"));
    }
    // If a helper was edited meanwhile, the next run must see that.
    stage::write_json(&settings.record_file("bitcode"), &State { helpers: before.helpers, ..after })
}
