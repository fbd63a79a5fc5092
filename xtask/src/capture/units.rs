//! What each step of a build read.
//!
//! A *unit* is cargo's word for one step: a crate that is compiled, or a build script that is run.
//! rustc lists what it read. A build script need not, so it is also taken to read the data of its
//! package and whatever its text names.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use camino::{Utf8Path, Utf8PathBuf};

use super::cargo::{Build, Compiled, ScriptRun};
use super::fingerprint::{Fingerprint, Input};
use super::llvm;
use super::metadata::{Package, Workspace};
use super::settings::Settings;
use crate::formats::depfile;
use crate::host::stamp::{Stamp, modified};
use crate::host::{files, paths};

pub struct Unit {
    pub package: String,
    /// A file that is written whenever the unit is built, and its mtime.
    pub result: Utf8PathBuf,
    pub built: i64,
    pub is_script: bool,
    /// Whether cargo kept an earlier result.
    pub is_fresh: bool,
    pub inputs: BTreeMap<Utf8PathBuf, Input>,
}

/// The units that cargo has reported, of the packages whose files can change.
pub fn of_build(
    settings: &Settings,
    workspace: &Workspace,
    fingerprint: &Fingerprint,
    build: &Build,
) -> Result<Vec<Unit>> {
    let reader = Reader { settings, workspace, fingerprint };
    let mut units = Vec::new();
    for package in workspace.packages_on_disk() {
        let mut script_text = String::new();
        for compiled in build.crates.iter().filter(|compiled| compiled.package_id == package.id) {
            let unit = reader.compiled(package, compiled)?;
            if compiled.target.kind == ["custom-build"] {
                script_text.extend(unit.inputs.keys().map(|file| read_lossy(file)));
            }
            units.push(unit);
        }
        for run in build.scripts.iter().filter(|run| run.package_id == package.id) {
            units.push(reader.script(package, run, &script_text, build.started)?);
        }
    }
    Ok(units)
}

struct Reader<'a> {
    settings: &'a Settings,
    workspace: &'a Workspace,
    fingerprint: &'a Fingerprint,
}

impl Reader<'_> {
    fn compiled(&self, package: &Package, compiled: &Compiled) -> Result<Unit> {
        let artifact = compiled.filenames.first().cloned().unwrap_or_default();
        let own_depfile = self.find_depfile(compiled, &artifact);
        // Beside a final artifact, cargo gathers the depfiles of all that went into it.
        let listed = read_lossy(&own_depfile.clone().unwrap_or(artifact.with_extension("d")));
        let mut read: Vec<_> = depfile::prerequisites(&listed)
            .iter()
            .map(|file| self.workspace.root.join(file))
            .collect();
        if read.is_empty() {
            read.push(package.folder().into());
        }
        let result = own_depfile.unwrap_or(artifact);
        Ok(Unit {
            package: package.name.clone(),
            built: modified(&result),
            result,
            is_script: false,
            is_fresh: compiled.fresh,
            inputs: self.inputs_at(read)?,
        })
    }

    /// rustc writes `CRATE.d` or `CRATE-HASH.d`, with the hash that ends the name of the artifact
    /// or of its folder. The library is moved out of `deps`, and its depfile is not.
    fn find_depfile(&self, compiled: &Compiled, artifact: &Utf8Path) -> Option<Utf8PathBuf> {
        let (name, folder) = (compiled.target.name.replace('-', "_"), artifact.parent()?);
        let hashes = [artifact.file_stem(), folder.file_name()].into_iter().flatten();
        let hashed =
            hashes.filter_map(|named| Some(format!("{name}-{}.d", named.rsplit_once('-')?.1)));
        let deps =
            self.workspace.build_folder.join(self.settings.target.triple()).join("release/deps");
        let mut candidates =
            hashed.map(|file| folder.join(file)).chain([deps.join(format!("{name}.d"))]);
        candidates.find(|file| file.is_file())
    }

    fn script(&self, package: &Package, run: &ScriptRun, text: &str, started: i64) -> Result<Unit> {
        let declared = run.instructions("rerun-if-changed").map(|path| package.folder().join(path));
        let mut inputs = self.inputs_at(declared.collect())?;

        // Every string of the script is among these pieces, and the others name no file.
        let strings: BTreeSet<&str> = text.split('"').filter(|piece| piece.len() < 260).collect();
        let named = strings.iter().filter(|string| Utf8Path::new(string).is_relative());
        let named = named
            .filter(|string| Utf8Path::new(string).file_name().is_some())
            .filter_map(|string| paths::canonical(&package.folder().join(string)).ok())
            .filter(|path| {
                path.starts_with(&self.settings.source) || path.starts_with(package.folder())
            });
        let suspects = self.inputs_at(named.chain([package.folder().into()]).collect())?;
        let may_be_read = |file: &Utf8Path| {
            paths::relative(file, package.folder())
                .iter()
                .all(|part| is_data(part) || is_named(part, &strings))
        };
        inputs.extend(suspects.into_iter().filter(|(file, _)| may_be_read(file)));

        if let Some((folder, input)) =
            self.settings.llvm.clone().zip(self.fingerprint.prebuilt_llvm.clone())
            && (llvm::is_read_by(text) || llvm::is_linked_by(run, &folder))
        {
            inputs.insert(folder, input);
        }
        let result = run.output_file();
        let built = modified(&result);
        let package = package.name.clone();
        Ok(Unit { package, result, built, is_script: true, is_fresh: built < started, inputs })
    }

    /// A file that the fingerprint lacks, as git ignores it or it lies elsewhere, is read now.
    /// What cargo and git write themselves has honest mtimes, and is left to cargo.
    fn inputs_at(&self, places: Vec<Utf8PathBuf>) -> Result<BTreeMap<Utf8PathBuf, Input>> {
        let mut inputs = BTreeMap::new();
        for place in places {
            let is_known = self.fingerprint.source.contains_key(&place);
            let place = if is_known { place } else { paths::canonical(&place).unwrap_or(place) };
            if self.workspace.is_cargos(&place) || place.iter().any(|part| part == ".git") {
                continue;
            }
            for path in self.fingerprint.inputs_at(&place) {
                inputs.insert(path.clone(), self.fingerprint.source[path].clone());
            }
            if !inputs.contains_key(&place)
                && place.is_file()
                && let Some(stamp) = Stamp::read(&place)
            {
                inputs.insert(place.clone(), Input::of_file(&place, stamp)?);
            }
        }
        Ok(inputs)
    }
}

/// Whether a file or folder is none of Rust, prose, tests and the settings of a tool, which are
/// edited often and seldom read by a script.
fn is_data(name: &str) -> bool {
    let name = name.to_lowercase();
    let starts = [".", "cargo.", "readme", "license", "licence", "changelog"];
    name == ".."
        || !starts.iter().any(|start| name.starts_with(start))
            && ![".rs", ".md"].iter().any(|end| name.ends_with(end))
            && !["benches", "doc", "docs", "examples", "test", "tests"].contains(&&*name)
}

/// As a part of a path, or by its kind, as in `"*.rs"`.
fn is_named(name: &str, strings: &BTreeSet<&str>) -> bool {
    let kind = Utf8Path::new(name).extension();
    let mut parts = strings.iter().flat_map(|string| string.split(['/', '\\']));
    parts.any(|part| part == name || Some(part.trim_start_matches(['*', '.'])) == kind)
}

fn read_lossy(file: &Utf8Path) -> String {
    String::from_utf8_lossy(&files::read_regular(file, 64 * files::MIB).unwrap_or_default()).into()
}
