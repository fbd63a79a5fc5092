//! Who could have read which file.

use std::collections::BTreeSet;

use camino::{Utf8Path, Utf8PathBuf};

use super::cargo::Cargo;
use super::units::Unit;
use crate::capture::inputs::unread::Patterns;
use crate::capture::inputs::{Inputs, bitcode};

/// What earlier builds have claimed, and the files that there were.
pub struct Earlier<'a> {
    pub claims: Vec<&'a Utf8PathBuf>,
    pub files: Vec<&'a Utf8PathBuf>,
}

pub struct Readers<'a> {
    source: &'a Utf8Path,
    unread: [Patterns; 2],
    /// The folders that hold a package, now or earlier.
    packages: BTreeSet<Utf8PathBuf>,
    /// The folders of the packages that are built.
    built: BTreeSet<&'a Utf8Path>,
    /// By any unit, now or when it was last built.
    claimed: BTreeSet<Utf8PathBuf>,
}

impl<'a> Readers<'a> {
    pub fn new(cargo: &Cargo<'a>, inputs: &Inputs, units: &[Unit], earlier: Earlier<'_>) -> Self {
        let claims = units.iter().flat_map(|unit| &unit.claims).chain(earlier.claims);
        let files = inputs.digests.keys().chain(earlier.files);
        let manifests = files.filter(|file| file.ends_with("Cargo.toml"));
        let source = &cargo.settings.source;
        let built = cargo.workspace.packages.iter().map(|package| package.folder());
        Self {
            source,
            unread: [Patterns::usual(source), Patterns::of_settings(cargo.settings)],
            packages: manifests.filter_map(|file| file.parent()).map(Into::into).collect(),
            built: built.chain([&**source, &cargo.workspace.root]).collect(),
            claimed: claims.cloned().collect(),
        }
    }

    /// Whether anything could have read it.
    pub fn matters(&self, file: &Utf8Path) -> bool {
        self.covers(&self.claimed, file) || self.is_open_to_all(file)
    }

    /// Nothing claims it, and yet a build script or a macro may read it.
    pub fn is_open_to_all(&self, file: &Utf8Path) -> bool {
        !self.covers(&self.claimed, file) && self.is_data(file)
    }

    /// Whether it is of a kind that something may read without saying so.
    fn is_data(&self, file: &Utf8Path) -> bool {
        let package = file.ancestors().find(|folder| self.packages.contains(*folder));
        package.is_none_or(|folder| self.built.contains(folder))
            && !self.unread.iter().any(|patterns| patterns.matches(file))
            && !bitcode::is_helper(self.source, file)
    }

    /// The data of a script's own package counts for it, whoever else claims that.
    pub fn is_beside_script(&self, unit: &Unit, file: &Utf8Path) -> bool {
        unit.is_script
            && file.starts_with(&unit.folder)
            && file.extension() != Some("bc")
            && self.is_data(file)
    }

    pub fn covers(&self, claims: &BTreeSet<Utf8PathBuf>, input: &Utf8Path) -> bool {
        let is_inside = |claim: &Utf8PathBuf| claim.starts_with(input);
        // A tree of LLVM is one input, so a claim of a file in it is a claim of it.
        input.ancestors().any(|path| claims.contains(path))
            || claims.range(input.to_path_buf()..).next().is_some_and(is_inside)
    }
}
