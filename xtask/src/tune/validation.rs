//! Whether the user's checks vouch for a pack.
//!
//! A pack is *validated* if a passing check has loaded it and, as far as the logs show launches,
//! has launched every object that is not the base's.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;

use super::bench::{self, Role};
use super::profile_file::Profile;
use super::session::Session;
use crate::formats::digest::FatbinId;
use crate::pack::choices::Choices;
use crate::ui;

#[derive(Default, Serialize)]
pub struct Validation {
    pub validated: bool,
    /// The switched modules that the logs show no check to have launched.
    pub unchecked: Vec<FatbinId>,
    /// It rests on a check whose log shows no launches.
    #[serde(skip)]
    pub is_on_trust: bool,
}

/// The checks, once each has passed on the base.
pub struct Checks {
    /// For each, whether it loads the pack.
    loads_pack: Vec<bool>,
}

impl Checks {
    pub fn try_on_base(session: &mut Session<'_>) -> Result<Self> {
        let mut loads_pack = Vec::new();
        for at in 0..session.checks.len() {
            ui::note(format_args!("checking the base with `{}`", session.checks[at].text));
            session.check(at, &Choices::new())?;
            // Its log is no proof: a script may compare the picture of an earlier run.
            let check = &session.checks[at];
            let loads = session.bench.fails_without_a_pack(check, Role::Check)?;
            if !loads {
                ui::warn(format!(
                    "the check `{}` passes without any pack, so it validates nothing\n{}",
                    check.text,
                    bench::what_the_bridge_needs(check)
                ));
            }
            loads_pack.push(loads);
        }
        Ok(Self { loads_pack })
    }

    /// `None` if a check has failed, and objects are now barred.
    pub fn judge(
        &self,
        session: &mut Session<'_>,
        choices: &Choices,
    ) -> Result<Option<Validation>> {
        let switched = session.field.switched(choices);
        let all_load = !self.loads_pack.is_empty() && self.loads_pack.iter().all(|loads| *loads);
        if switched.is_empty() {
            return Ok(Some(Validation { validated: all_load, ..Validation::default() }));
        }
        let mut logs: Vec<Profile> = Vec::new();
        for (at, loads_pack) in self.loads_pack.iter().enumerate() {
            ui::note(format_args!(
                "checking with {} from variants",
                ui::count(switched.len(), "module")
            ));
            let Some(log) = session.check(at, choices)? else { return Ok(None) };
            logs.extend(loads_pack.then_some(log));
        }
        let launched: BTreeSet<FatbinId> =
            logs.iter().flat_map(|log| session.reader.launched(log)).collect();
        let unseen: Vec<FatbinId> =
            switched.into_keys().filter(|id| !launched.contains(id)).collect();
        let may_launch_any = logs.iter().any(|log| !log.shows_launches());
        let is_on_trust = !unseen.is_empty() && may_launch_any && all_load;
        Ok(Some(Validation {
            validated: unseen.is_empty() || is_on_trust,
            is_on_trust,
            unchecked: if may_launch_any || logs.is_empty() { Vec::new() } else { unseen },
        }))
    }
}
