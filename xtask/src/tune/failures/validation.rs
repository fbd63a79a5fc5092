//! Whether the user's checks vouch for a pack.
//!
//! A pack is *validated* if a passing check has loaded it and, as far as the logs show launches,
//! has launched every object that is not the base's.

use std::collections::BTreeSet;

use anyhow::Result;
use serde::Serialize;

use super::session::Session;
use crate::pack::choices::Choices;
use crate::pack::collection::ModuleId;
use crate::profiles::file::Profile;
use crate::tune::measuring::bench::{self, Role};
use crate::ui;

#[derive(Default, Serialize)]
pub struct Validation {
    pub validated: bool,
    /// The switched modules that the logs show no check to have launched.
    pub unchecked: Vec<ModuleId>,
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
            let log = session.check(at, &Choices::new())?;
            let base = &session.field.base;
            let check = &session.checks[at];
            // A program works without a set, so only its log can tell. Of a pack the log is no proof:
            // the bridge names its runtime before it opens one.
            let loads = match base.is_set() {
                true => log.is_some_and(|log| session.reader.shows_set_in_use(&log)),
                false => session.bench.fails_without_a_pack(check, Role::Check)?,
            };
            if !loads {
                ui::warn(format!(
                    "the check `{}` was not seen to use the {}, so it validates nothing\n{}",
                    check.text,
                    base.kind(),
                    bench::what_the_bridge_needs(base, check)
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
        let reader = &session.reader;
        let launched: BTreeSet<_> = logs.iter().flat_map(|log| reader.launched(log)).collect();
        let mut unchecked =
            Vec::from_iter(switched.into_keys().filter(|id| !launched.contains(id)));
        let are_all_seen = unchecked.is_empty();
        for log in logs.iter().filter(|log| !log.shows_launches()) {
            unchecked.retain(|id| !reader.may_have_launched(log, id));
        }
        let is_on_trust = !are_all_seen && unchecked.is_empty() && all_load;
        if logs.is_empty() {
            unchecked.clear();
        }
        Ok(Some(Validation { validated: are_all_seen || is_on_trust, is_on_trust, unchecked }))
    }
}
