//! Holding the stage to the capture: it ships that library, with what that needs and what it was made from.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use camino::{Utf8Component, Utf8Path};

use super::contents::Contents;
use crate::capture::report::RUNTIME_FOLDER;
use crate::capture::runtime::layout::LIBRARY_FOLDER;
use crate::capture::runtime::verify::StoredReport;
use crate::capture::settings::Target;
use crate::formats::digest::Sha256;
use crate::formats::library::Library;
use crate::host::files::{self, read_library};
use crate::host::paths;
use crate::host::problems::Problems;
use crate::ui;

/// Returns the library's digest.
pub fn check(output: &Utf8Path, contents: &Contents, problems: &mut Problems) -> Result<Sha256> {
    let report = StoredReport::read(output)?;
    if report.diagnostic_only != Some(false) {
        problems.add(format!("`{output}` is for diagnostics only\ncapture again with --release"));
    }
    let differences = report.compare(output)?;
    if differences.all().next().is_some() {
        problems.add(format!(
            "`{output}` is no longer as it was built: {}\nrestore it, or capture again",
            ui::some_of(differences.all())
        ));
    }
    let library = report
        .runtime_sha256
        .with_context(|| format!("`{output}` names no library\ncapture again"))?;
    let target = Target::new(report.target.clone())?;
    check_names(contents, &target, library, problems);
    check_patches(contents, &report, problems);

    let copies =
        Vec::from_iter(contents.files().filter(|(name, _)| contents.digests[*name] == library));
    ensure!(
        !copies.is_empty(),
        "`{}` does not hold the library of `{output}`\ncopy that in as it is; to ship it stripped, add `-C strip=symbols` to `rustflags` in xtask.toml, and capture again",
        contents.stage
    );
    let runtime = output.join(RUNTIME_FOLDER);
    for (_, copy) in copies {
        for (name, built) in imported_companions(&read_library(&copy)?, &runtime, &report) {
            problems.check(check_companion(&copy, &name, &built, &target));
        }
    }
    Ok(library)
}

/// An old library under another of its names would be loaded in its place, in `zluda/` or beside it.
fn check_names(contents: &Contents, target: &Target, library: Sha256, problems: &mut Problems) {
    let is_named = |path: &Utf8Path, name: &str| {
        path.file_name().is_some_and(|has| has.eq_ignore_ascii_case(name))
    };
    for folder in contents.folders() {
        let entries = files::list(&folder).unwrap_or_default().into_iter().map(|entry| entry.path);
        let named =
            entries.filter(|path| target.all_library_names().any(|name| is_named(path, name)));
        let (right, wrong): (Vec<_>, Vec<_>) =
            named.partition(|path| contents.digest_at(path) == Some(library));
        let is_the_librarys = !right.is_empty()
            || paths::absolute(&folder).is_ok_and(|whole| is_named(&whole, LIBRARY_FOLDER));
        for path in wrong.iter().filter(|_| is_the_librarys) {
            problems.add(format!("`{path}` has a name of the library, and is not the one that was captured\nreplace it or remove it"));
        }
    }
}

fn check_patches(contents: &Contents, report: &StoredReport, problems: &mut Problems) {
    // Two folders of patches may each have one of a name.
    let mut built = BTreeMap::<&str, BTreeSet<Sha256>>::new();
    for patch in report.patches.iter().flatten() {
        built.entry(patch.file_name()).or_default().insert(patch.sha256);
    }
    for path in contents.members.keys().map(|name| contents.path(name)) {
        if let Some(digests) = path.file_name().and_then(|name| built.get(name))
            && contents.digest_at(&path).is_some_and(|digest| !digests.contains(&digest))
        {
            problems.add(format!(
                "`{path}` is not the patch of that name that was built\ncopy that one in, or capture again"
            ));
        }
    }
}

/// The companions that the library imports, itself or through others, by their names.
fn imported_companions(
    library: &Library,
    runtime: &Utf8Path,
    report: &StoredReport,
) -> BTreeMap<String, Library> {
    let stays_inside =
        |place: &&Utf8Path| place.components().all(|part| matches!(part, Utf8Component::Normal(_)));
    let companions =
        Vec::from_iter(report.companions.iter().map(Utf8Path::new).filter(stays_inside));
    let imports = |library: &Library| [library.needed.clone(), library.delayed.clone()].concat();
    let mut found = BTreeMap::new();
    let mut wanted = imports(library);
    while let Some(name) = wanted.pop() {
        let is_it = |place: &&&Utf8Path| {
            place.file_name().is_some_and(|has| has.eq_ignore_ascii_case(&name))
        };
        if let Some(place) = companions.iter().find(is_it)
            && !found.contains_key(&name)
            && let Ok(companion) = read_library(&runtime.join(place))
        {
            wanted.extend(imports(&companion));
            found.insert(name, companion);
        }
    }
    found
}

/// It may have been stripped, so it counts by what it offers.
fn check_companion(library: &Utf8Path, name: &str, built: &Library, target: &Target) -> Result<()> {
    let folder = library.parent().unwrap_or(library);
    let is_it = |has: &str| has == name || target.is_windows() && has.eq_ignore_ascii_case(name);
    let entry = files::list(folder)?.into_iter().find(|entry| is_it(&entry.name));
    let entry = entry.with_context(|| {
        format!("`{library}` imports {name}, which is not beside it\ncopy that from the capture")
    })?;
    let stands_in = |staged: Library| {
        staged.platform == built.platform
            && staged.export_names().is_superset(&built.export_names())
    };
    ensure!(
        read_library(&entry.path).is_ok_and(stands_in),
        "`{}` cannot stand in for the {name} of the capture\ncopy that one",
        entry.path
    );
    Ok(())
}
