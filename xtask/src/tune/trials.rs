//! What a tuning reports of the user's commands: each workload's runs, and the objects that failed.

use anyhow::Result;
use camino::Utf8PathBuf;
use serde::Serialize;

use super::confirmation::Confirmation;
use super::evidence::Contest;
use super::record::{Fault, FaultKind};
use super::session::{Session, Workload};
use crate::formats::digest::FatbinId;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trials {
    pub workloads: Vec<WorkloadResult>,
    pub faults: Vec<FaultyObject>,
    pub dropped: Vec<Dropped>,
    /// Every check was seen to use the pack, and passed on the result.
    pub validated: bool,
    pub failed_check: Vec<FatbinId>,
    pub logs: Option<Utf8PathBuf>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadResult {
    pub command: String,
    /// The starts of the command by this tuning, and the runs that it took from the record.
    pub runs: usize,
    pub reused_runs: usize,
    pub used_pack: bool,
    /// `None` if no module that it launches has switched.
    pub confirmation: Option<Confirmation>,
}

#[derive(Serialize)]
pub struct FaultyObject {
    pub id: FatbinId,
    pub pack: Utf8PathBuf,
    #[serde(flatten)]
    pub fault: Fault,
}

#[derive(Serialize)]
pub struct Dropped {
    pub pack: Utf8PathBuf,
    pub reason: String,
}

pub fn summarise(
    session: &mut Session<'_>,
    confirmations: Vec<Option<Confirmation>>,
    validated: bool,
) -> Result<Trials> {
    let mut trials = Trials {
        validated,
        logs: (session.bench.started > 0).then(|| session.record.logs.clone()),
        ..Trials::default()
    };
    for (at, confirmation) in confirmations.into_iter().enumerate() {
        let used_pack = session.uses_pack(at)?;
        let Workload { command, reused, started, .. } = &session.workloads[at];
        trials.workloads.push(WorkloadResult {
            command: command.text.clone(),
            runs: *started,
            reused_runs: *reused,
            used_pack,
            confirmation,
        });
    }
    for fault in session.record.faults() {
        let holds_it = |contest: &Contest| {
            Some((
                contest.id,
                contest.rivals().into_iter().find(|(object, _)| *object == fault.object)?.1.clone(),
            ))
        };
        if let Some((id, pack)) = session.contests.iter().find_map(holds_it) {
            trials.failed_check.extend(
                (fault.kind == FaultKind::FailedCheck && !trials.failed_check.contains(&id))
                    .then_some(id),
            );
            trials.faults.push(FaultyObject { id, pack, fault });
        }
    }
    let reason = "the benchmark failed with each of its modules that was tried";
    trials.dropped = session
        .dropped_variants()
        .into_iter()
        .map(|pack| Dropped { pack, reason: reason.into() })
        .collect();
    Ok(trials)
}
