//! What a tuning reports of the user's commands: each workload's runs, and the objects that failed.

use anyhow::{Result, ensure};
use camino::Utf8PathBuf;
use serde::Serialize;

use super::record::{Event, Fault, FaultKind};
use crate::pack::collection::ModuleId;
use crate::tune::deciding::confirmation::Confirmation;
use crate::tune::failures::session::{Session, Workload};
use crate::tune::failures::validation::Validation;
use crate::tune::measuring::bench::{self, Role};
use crate::ui;

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trials {
    pub workloads: Vec<WorkloadResult>,
    pub faults: Vec<FaultyObject>,
    pub dropped: Vec<Dropped>,
    #[serde(flatten)]
    pub validation: Validation,
    pub failed_check: Vec<ModuleId>,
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
    pub id: ModuleId,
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
    validation: Validation,
) -> Result<Trials> {
    let mut trials = Trials { validation, ..Trials::default() };
    for (at, confirmation) in confirmations.into_iter().enumerate() {
        let used_pack = uses_pack(session, at, confirmation.as_ref())?;
        let Workload { command, reused, started, .. } = &session.workloads[at];
        trials.workloads.push(WorkloadResult {
            command: command.text.clone(),
            runs: *started,
            reused_runs: *reused,
            used_pack,
            confirmation,
        });
    }
    for fault in session.faults() {
        let Some((id, pack)) = session.field.source_of(fault.object) else { continue };
        if fault.kind == FaultKind::FailedCheck && !trials.failed_check.contains(&id) {
            trials.failed_check.push(id.clone());
        }
        trials.faults.push(FaultyObject { id, pack, fault });
    }
    let reason = "the benchmark failed with each of its modules that was tried";
    let dropped = session.dropped_variants().into_iter();
    trials.dropped = dropped.map(|pack| Dropped { pack, reason: reason.into() }).collect();
    trials.logs = session.bench.logs.folder().map(Into::into);
    Ok(trials)
}

/// By its log, or by failing without one. If neither, only a confirmed gain can stand.
fn uses_pack(session: &mut Session<'_>, at: usize, timing: Option<&Confirmation>) -> Result<bool> {
    let Workload { command, id, .. } = session.workloads[at];
    if session.record.known.uses_pack(id) {
        return Ok(true);
    }
    if session.bench.fails_without_a_pack(command, Role::Benchmark)? {
        return session.record.add(Event::UsesPack(id)).map(|()| true);
    }
    let problem = format!(
        "the benchmark `{}` runs without any pack, so it may have timed ZLUDA against itself\n{}",
        command.text,
        bench::what_the_bridge_needs(&session.field.base, command)
    );
    ensure!(timing.is_none_or(|timing| timing.confirmed), "{problem}\nnothing was changed");
    ui::warn(problem);
    Ok(false)
}
