//! The runs of the base and of each variant, from which the decision is made.

use anyhow::{Result, ensure};
use camino::Utf8PathBuf;
use serde::Serialize;

use super::decision::Candidate;
use super::measurements::{Reader, Run};
use crate::host::{os, paths};
use crate::pack::Pack;
use crate::pack::merge::Variants;

#[derive(Serialize)]
pub struct Dropped {
    pub pack: Utf8PathBuf,
    pub reason: String,
}

pub struct Measured {
    pub base: Vec<Run>,
    pub candidates: Vec<Candidate>,
    pub dropped: Vec<Dropped>,
}

impl Measured {
    /// From pairs of a pack and one profile of it.
    pub fn from_profiles(
        base: &Pack,
        variants: &Variants,
        profiled: &[[Utf8PathBuf; 2]],
        reader: &mut Reader<'_>,
    ) -> Result<Self> {
        let mut runs_of = |pack: &Pack| -> Result<Vec<Run>> {
            let mut runs = Vec::new();
            for [folder, profile] in profiled {
                if os::is_same_place(&paths::resolve(folder)?, &pack.place) {
                    runs.push(reader.read(profile)?);
                }
            }
            ensure!(
                !runs.is_empty(),
                "the base has no profile\nadd: --measured {} PROFILE",
                pack.folder
            );
            Ok(runs)
        };
        let mut measured =
            Self { base: runs_of(base)?, candidates: Vec::new(), dropped: Vec::new() };
        for variant in variants.values() {
            let mut candidate =
                Candidate::new(variant.folder.clone(), &base.manifest, &variant.manifest);
            candidate.runs = runs_of(variant)?;
            measured.candidates.push(candidate);
        }
        Ok(measured)
    }
}
