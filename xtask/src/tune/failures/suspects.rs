//! Narrowing the failure of a pack to the fewest of its objects.

use anyhow::Result;

use crate::pack::choices::Choices;

/// The fewest choices with which the failure was *seen*. Halving leads to one choice whatever the
/// trials did, so that one must fail alone. If it does not, the failure comes only now and then, or
/// takes several objects, and none of the last pack that failed is cleared.
pub fn narrow(
    failed: &Choices,
    fails: &mut dyn FnMut(&Choices) -> Result<bool>,
) -> Result<Choices> {
    let (mut seen_failing, mut suspects) = (failed.clone(), failed.clone());
    while suspects.len() > 1 {
        let half: Choices = suspects.clone().into_iter().take(suspects.len() / 2).collect();
        if fails(&half)? {
            (seen_failing, suspects) = (half.clone(), half);
        } else {
            suspects.retain(|id, _| !half.contains_key(id));
        }
    }
    Ok(if suspects != seen_failing && fails(&suspects)? { suspects } else { seen_failing })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::digest::Fnv;
    use crate::pack::collection::ModuleId::Fatbin;

    fn barred(mut fails: impl FnMut(&dyn Fn(u64) -> bool) -> bool) -> Vec<u64> {
        let choices: Choices = (0..16).map(|id| (Fatbin(Fnv(id)), "variant".into())).collect();
        let has = |choices: &Choices, id| choices.contains_key(&Fatbin(Fnv(id)));
        let left = narrow(&choices, &mut |trial| Ok(fails(&|id| has(trial, id)))).unwrap();
        (0..16).filter(|id| has(&left, *id)).collect()
    }

    #[test]
    fn finds_a_single_fault_and_keeps_both_of_a_pair_that_fails_only_together() {
        (0..16).for_each(|id| assert_eq!(barred(|has| has(id)), [id]));
        assert_eq!(barred(|has| has(4) && has(7)), Vec::from_iter(0..8));
    }

    #[test]
    fn an_object_that_fails_now_and_then_is_never_cleared() {
        for (faulty, period) in (0..16).flat_map(|id| [2, 3, 4, 100].map(|period| (id, period))) {
            let mut loads = 0;
            let left = barred(|has| {
                loads += u32::from(has(faulty));
                has(faulty) && loads % period == 0
            });
            assert!(left.contains(&faulty));
        }
    }
}
