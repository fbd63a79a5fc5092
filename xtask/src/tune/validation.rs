//! The user's check of a tuned pack, and finding the modules that break it.

use anyhow::{Result, ensure};

use super::benchmark::{Bench, UserCommand};
use crate::formats::digest::FatbinId;
use crate::pack::choices::Choices;
use crate::ui;

pub fn check_base(bench: &Bench<'_>, check: &UserCommand) -> Result<()> {
    ui::note("checking the base");
    let staged = bench.stage("checked", None, &Choices::new())?;
    let (ending, log) = bench.run(check, &staged.folder, false, "check-base")?;
    ensure!(
        ending.succeeded(),
        "the check {ending} on the base itself, so it cannot judge a variant\nsee `{log}`"
    );
    Ok(())
}

/// The modules to return to the base. With the other choices, the check has been seen to pass.
pub fn modules_at_fault(
    bench: &Bench<'_>,
    check: &UserCommand,
    choices: &Choices,
) -> Result<Vec<FatbinId>> {
    let mut number = 0;
    let ids: Vec<FatbinId> = choices.keys().copied().collect();
    bisect(&ids, &mut Vec::new(), &mut |trial| {
        number += 1;
        ui::note(format_args!("checking with {} switched", ui::count(trial.len(), "module")));
        let subset = trial.iter().map(|id| (*id, choices[id].clone())).collect();
        let staged = bench.stage("checked", None, &subset)?;
        Ok(bench.run(check, &staged.folder, false, &format!("check-{number}"))?.0.succeeded())
    })
}

/// Adds to `sound` as much of `group` as passes together with it, and returns the rest.
/// Each trial includes `sound`, so modules that fail only together are caught too.
fn bisect(
    group: &[FatbinId],
    sound: &mut Vec<FatbinId>,
    passes: &mut dyn FnMut(&[FatbinId]) -> Result<bool>,
) -> Result<Vec<FatbinId>> {
    if group.is_empty() || passes(&[sound, group].concat())? {
        sound.extend(group);
        return Ok(Vec::new());
    }
    if group.len() == 1 {
        return Ok(group.into());
    }
    let (first, second) = group.split_at(group.len() / 2);
    Ok([bisect(first, sound, passes)?, bisect(second, sound, passes)?].concat())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::digest::Fnv;

    #[test]
    fn finds_single_faults_and_pairs_that_fail_only_together() {
        let ids: Vec<_> = (0..16).map(Fnv).collect();
        let mut passes = |trial: &[Fnv]| {
            Ok(!(trial.contains(&Fnv(3)) || trial.contains(&Fnv(5)) && trial.contains(&Fnv(12))))
        };
        assert_eq!(bisect(&ids, &mut Vec::new(), &mut passes).unwrap(), [Fnv(3), Fnv(12)]);
    }
}
