//! What the choices file holds already, and the file that replaces it.
//!
//! An entry that tuning wrote has an id for its key and an indent of two blanks. Any other is a
//! *pin* of the user's, which always stands and is written back with four. An entry of ours stands
//! until its module is compared again. Whenever an entry goes, the old file is kept beside the new.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use camino::Utf8Path;

use super::decision::{Decision, Reason};
use crate::formats;
use crate::formats::digest::{FatbinId, Sha256};
use crate::host::stage::StagedFile;
use crate::host::{files, numbered, paths};
use crate::pack::Pack;
use crate::pack::choices::{self, Choices};
use crate::pack::compatibility::Allowed;
use crate::pack::merge::{self, Variants};
use crate::ui;

#[derive(Default)]
pub struct Earlier {
    /// The file as it was read, if there was one.
    saved: Option<Vec<u8>>,
    /// Every entry, as it is written.
    pairs: Vec<(String, String)>,
    pin_pairs: Vec<(String, String)>,
    pub pins: Choices,
    tuned: Choices,
}

impl Earlier {
    /// Adds the packs that the file names to `variants`.
    pub fn read(
        path: &Utf8Path,
        base: &Pack,
        variants: &mut Variants,
        allowed: &Allowed,
    ) -> Result<Self> {
        if !files::is_present(path) {
            return Ok(Self::default());
        }
        let mut read = || -> Result<Self> {
            let saved = files::read_regular(path, 16 * files::MIB)?;
            let text = formats::text::decode(&saved)?;
            let pairs = formats::choices::parse(&text)?;
            let is_ours = |(key, _): &(String, String)| {
                key.len() == 16
                    && key.parse::<FatbinId>().is_ok()
                    && text.contains(&format!("\n  \"{key}\": "))
            };
            let (ours, pin_pairs): (Vec<_>, Vec<_>) = pairs.iter().cloned().partition(is_ours);
            let pins = choices::resolve(path, pin_pairs.clone(), base)?;
            let mut open = |choices: &Choices| -> Result<()> {
                let unknown = choices.values().filter(|folder| !variants.contains_key(*folder));
                variants.extend(merge::open_variants(base, unknown.collect::<Vec<_>>(), allowed)?);
                merge::plan(base, variants, None, choices, allowed).map(drop)
            };
            open(&pins)?;
            // One of ours may be for an earlier DLL.
            let ours = ours
                .into_iter()
                .filter_map(|(key, folder)| Some((key.parse().ok()?, folder.into())));
            let ours = ours
                .filter(|(id, _)| base.manifest.module(*id).is_some())
                .map(|entry| Choices::from([entry]));
            let tuned = ours.filter(|entry| open(entry).is_ok()).flatten().collect();
            Ok(Self { saved: Some(saved), pairs, pin_pairs, pins, tuned })
        };
        read().map_err(|error| {
            anyhow::anyhow!("`{path}` exists and is not a choices file for this base, so it will not be replaced: {error:#}\nmend it, or choose another name")
        })
    }

    /// The modules that come from a variant: by a pin, by the decision, or as they did before.
    pub fn combine(
        &self,
        decision: &mut Decision,
        base: &Pack,
        variants: &Variants,
        faulty: &[Sha256],
    ) -> Choices {
        let modules: BTreeMap<FatbinId, bool> =
            decision.modules.iter().map(|module| (module.id, module.is_compared())).collect();
        let mut choices = self.tuned.clone();
        choices.retain(|id, folder| {
            let [theirs, ours] = [&variants[folder], base]
                .map(|pack| pack.manifest.module(*id).map(|module| module.sha256));
            // If the base is an earlier result, the entry is how it got that object.
            theirs == ours
                || modules.get(id) != Some(&true)
                    && !theirs.is_some_and(|object| faulty.contains(&object))
        });
        for module in &mut decision.modules {
            if let Some(folder) = self
                .pins
                .get(&module.id)
                .or(choices.get(&module.id).filter(|_| !module.is_compared()))
            {
                module.gain = module
                    .times
                    .iter()
                    .find(|time| time.pack == *folder)
                    .and_then(|time| time.gain);
                (module.choice, module.reason) = (Some(folder.clone()), Reason::Pinned);
            }
        }
        choices.extend(
            decision.modules.iter().filter_map(|module| Some((module.id, module.choice.clone()?))),
        );
        choices.extend(self.pins.clone());
        choices
    }

    /// Stages the new file, and a copy of the old one if an entry of that is lost.
    pub fn stage(&self, path: &Utf8Path, choices: &Choices) -> Result<Vec<StagedFile>> {
        ensure!(
            files::read_regular(path, 16 * files::MIB).ok() == self.saved,
            "`{path}` was edited during the tuning, so nothing was written\nfinished runs are kept; run the same command again"
        );
        let ours: Vec<(String, String)> = choices
            .iter()
            .filter(|(id, _)| !self.pins.contains_key(id))
            .map(|(id, folder)| (id.to_string(), folder.to_string()))
            .collect();
        let line = |indent: &str, (key, folder): &(String, String)| {
            format!("\n{indent}{}: {}", serde_json::json!(key), serde_json::json!(folder))
        };
        let lines: Vec<String> = self
            .pin_pairs
            .iter()
            .map(|pair| line("    ", pair))
            .chain(ours.iter().map(|pair| line("  ", pair)))
            .collect();
        let text =
            if lines.is_empty() { "{}\n".into() } else { format!("{{{}\n}}\n", lines.join(",")) };

        let (place, mut staged) = (paths::resolve(path)?, Vec::new());
        let lost: Vec<&String> = self
            .pairs
            .iter()
            .filter(|pair| !ours.contains(pair) && !self.pin_pairs.contains(pair))
            .map(|(key, _)| key)
            .collect();
        if let Some(saved) = &self.saved
            && !lost.is_empty()
        {
            let copy = numbered::first_free(
                place.parent().context("it has no folder")?,
                &format!("{}.old-", place.file_name().unwrap_or("")),
            );
            ui::warn(format!(
                "`{path}` chose otherwise for {}; that version is kept as `{copy}`",
                ui::some_of(lost)
            ));
            staged.push(StagedFile::new(&copy, saved, None)?);
        }
        staged.push(StagedFile::new(&place, text.as_bytes(), None)?);
        Ok(staged)
    }
}
