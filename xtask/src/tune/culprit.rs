//! Tracing the failure of a pack to one of its objects.

use anyhow::Result;

use crate::formats::digest::FatbinId;
use crate::pack::choices::Choices;

#[derive(Debug, PartialEq)]
pub enum Culprit {
    Module(FatbinId),
    /// The failure comes only now and then. These are the fewest modules with which it came.
    AnyOf(Vec<FatbinId>),
    /// The base fails too, as when the GPU is gone.
    Base,
}

/// Bisects for the first choice with which those before it fail, so of two that fail only together
/// one is found too. Bisection names a module whatever the trials did, so that one must fail again.
/// The base is tried last, so the latest failure is always that of the culprit.
pub fn find(
    failing: &Choices,
    passes: &mut dyn FnMut(&Choices) -> Result<bool>,
) -> Result<Culprit> {
    let ids: Vec<FatbinId> = failing.keys().copied().collect();
    let mut fails = |ids: &[FatbinId]| {
        passes(&ids.iter().map(|id| (*id, failing[id].clone())).collect()).map(|passed| !passed)
    };
    let (mut sound, mut faulty) = (0, ids.len());
    while faulty - sound > 1 {
        let middle = (sound + faulty) / 2;
        *(if fails(&ids[..middle])? { &mut faulty } else { &mut sound }) = middle;
    }
    let (suspect, suspects) = (&ids[sound..faulty], &ids[..faulty]);
    let is_steady = fails(suspect)? || fails(suspects)? && fails(suspects)?;
    Ok(match suspect {
        _ if fails(&[])? => Culprit::Base,
        [id] if is_steady => Culprit::Module(*id),
        _ => Culprit::AnyOf(suspects.into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::digest::Fnv;

    fn trace(mut fails: impl FnMut(&dyn Fn(u64) -> bool) -> bool) -> Culprit {
        let choices: Choices = (0..16).map(|id| (Fnv(id), "variant".into())).collect();
        find(&choices, &mut |trial| Ok(!fails(&|id| trial.contains_key(&Fnv(id))))).unwrap()
    }

    #[test]
    fn finds_a_single_fault_or_one_of_a_pair_that_fails_only_together() {
        assert_eq!(trace(|has| has(0)), Culprit::Module(Fnv(0)));
        assert_eq!(trace(|has| has(15)), Culprit::Module(Fnv(15)));
        assert_eq!(trace(|has| has(5) && has(12)), Culprit::Module(Fnv(12)));
    }

    #[test]
    fn a_failure_that_comes_now_and_then_is_never_put_on_a_sound_module() {
        for (faulty, period) in (0..16).flat_map(|id| [2, 3, 4, 100].map(|period| (id, period))) {
            let mut loads = 0;
            match trace(|has| {
                loads += u32::from(has(faulty));
                has(faulty) && loads % period == 0
            }) {
                Culprit::Module(id) => assert_eq!(id, Fnv(faulty)),
                Culprit::AnyOf(ids) => assert!(ids.contains(&Fnv(faulty))),
                Culprit::Base => panic!("the base is sound"),
            }
        }
    }

    #[test]
    fn a_gpu_that_dies_on_the_way_blames_no_module() {
        let mut trials = 0;
        let dies = |_: &dyn Fn(u64) -> bool| {
            trials += 1;
            trials > 1
        };
        assert_eq!(trace(dies), Culprit::Base);
    }
}
