//! A *unit* is cargo's word for one step: a crate that is compiled, or a build script that is run.
//! Its *claims* are what it says it read: rustc's depfile, or a script's `rerun-if-changed`.

use std::collections::BTreeSet;

use camino::{Utf8Path, Utf8PathBuf};

use super::cargo::{Build, Cargo, Compiled, ScriptRun};
use super::llvm;
use super::metadata::Package;
use crate::capture::environment::LLVM_VARIABLE;
use crate::capture::inputs::Inputs;
use crate::capture::inputs::unread::Patterns;
use crate::formats::depfile;
use crate::host::stamp::modified;
use crate::host::{files, paths};

pub struct Unit {
    pub package: String,
    pub folder: Utf8PathBuf,
    /// Its package is local or vendored, so it could have read any file of the source.
    pub is_on_disk: bool,
    /// A file that is written whenever the unit is built, and its mtime.
    pub result: Utf8PathBuf,
    pub built: i64,
    pub is_script: bool,
    /// It could have run a C compiler or the linker.
    pub uses_tools: bool,
    /// Whether cargo kept an earlier result.
    pub is_fresh: bool,
    /// Files and folders.
    pub claims: BTreeSet<Utf8PathBuf>,
    /// Of a crate. A script has none.
    pub top_file: Option<Utf8PathBuf>,
}

/// The units that cargo has reported, but for those that can read nothing that changes.
pub fn of_build(cargo: &Cargo<'_>, inputs: &Inputs, build: &Build) -> Vec<Unit> {
    let mut units = Vec::new();
    for package in &cargo.workspace.packages {
        let is_on_disk = package.is_on_disk();
        for compiled in
            build.crates.iter().filter(|compiled| is_on_disk && compiled.package_id == package.id)
        {
            units.push(of_crate(cargo, package, compiled));
        }
        for run in build.scripts.iter().filter(|run| run.package_id == package.id) {
            if is_on_disk || !files::list(&run.out_dir).unwrap_or_default().is_empty() {
                let result = run.output_file();
                let built = modified(&result);
                let folder = package.folder().into();
                let claims = if is_on_disk {
                    claims_of_script(cargo, inputs, package, run)
                } else {
                    BTreeSet::new()
                };
                let package = package.name.clone();
                let is_fresh = built < build.started;
                units.push(Unit {
                    folder,
                    package,
                    is_on_disk,
                    result,
                    built,
                    is_script: true,
                    uses_tools: true,
                    is_fresh,
                    claims,
                    top_file: None,
                });
            }
        }
    }
    units
}

fn of_crate(cargo: &Cargo<'_>, package: &Package, compiled: &Compiled) -> Unit {
    let artifact = compiled.filenames.first().cloned().unwrap_or_default();
    let rustcs_depfile = find_depfile(cargo, compiled, &artifact);
    // Beside a final artifact, cargo gathers the depfiles of all that went into it.
    let listed = files::read_text(
        &rustcs_depfile.clone().unwrap_or(artifact.with_extension("d")),
        64 * files::MIB,
    );
    let mut read = Vec::from_iter(
        depfile::prerequisites(&listed.unwrap_or_default())
            .iter()
            .map(|file| cargo.workspace.root.join(file)),
    );
    if read.is_empty() {
        read.push(package.folder().into());
    }
    let result = rustcs_depfile.unwrap_or(artifact);
    Unit {
        package: package.name.clone(),
        folder: package.folder().into(),
        is_on_disk: true,
        built: modified(&result),
        result,
        is_script: false,
        uses_tools: compiled.target.is_linked(),
        is_fresh: compiled.fresh,
        claims: as_claims(cargo, read),
        top_file: paths::canonical(&compiled.target.src_path)
            .ok()
            .filter(|file| !cargo.workspace.is_cargos(file)),
    }
}

/// rustc writes `CRATE.d` or `CRATE-HASH.d`, with the hash that ends the name of the artifact
/// or of its folder. A shared library is moved out of `deps`, and its depfile is not.
fn find_depfile(
    cargo: &Cargo<'_>,
    compiled: &Compiled,
    artifact: &Utf8Path,
) -> Option<Utf8PathBuf> {
    let name = compiled.target.name.replace('-', "_");
    let folder = artifact.parent()?;
    let hashes = [artifact.file_stem(), folder.file_name()].into_iter().flatten();
    let hashed = hashes.filter_map(|named| Some(format!("{name}-{}.d", named.rsplit_once('-')?.1)));
    let deps =
        cargo.workspace.build_folder.join(cargo.settings.target.triple()).join("release/deps");
    let left_in_deps = compiled.target.is("cdylib").then(|| deps.join(format!("{name}.d")));
    let mut candidates = hashed.map(|file| folder.join(file)).chain(left_in_deps);
    candidates.find(|file| file.is_file())
}

fn claims_of_script(
    cargo: &Cargo<'_>,
    inputs: &Inputs,
    package: &Package,
    run: &ScriptRun,
) -> BTreeSet<Utf8PathBuf> {
    let mut read = Vec::from_iter(
        run.instructions("rerun-if-changed").map(|path| package.folder().join(path)),
    );
    // For a script that declares nothing, cargo watches its package.
    if read.is_empty() && run.instructions("rerun-if-env-changed").next().is_none() {
        let unread = Patterns::usual(&cargo.settings.source);
        let files =
            inputs.below(package.folder()).into_keys().map(|name| package.folder().join(name));
        read.extend(files.filter(|file| !unread.matches(file)));
    }
    let asks = run.instructions("rerun-if-env-changed").any(|name| name == LLVM_VARIABLE);
    let prebuilt =
        cargo.settings.llvm.as_ref().filter(|folder| asks || llvm::is_linked_by(run, folder));
    if prebuilt.is_some() || llvm::holds_llvm(&run.out_dir) {
        read.extend(prebuilt.into_iter().chain(&inputs.llvm_sources).cloned());
    }
    as_claims(cargo, read)
}

/// A path counts as it is written and as it resolves, since the walk may have come by either.
/// What cargo and git write themselves has honest mtimes, and is left to cargo.
fn as_claims(cargo: &Cargo<'_>, read: Vec<Utf8PathBuf>) -> BTreeSet<Utf8PathBuf> {
    let spellings =
        read.into_iter().flat_map(|path| [paths::canonical(&path).ok(), Some(paths::tidy(&path))]);
    let is_theirs = |path: &Utf8PathBuf| {
        cargo.workspace.is_cargos(path) || path.iter().any(|part| part == ".git" || part == "..")
    };
    spellings.flatten().filter(|path| !is_theirs(path)).collect()
}
