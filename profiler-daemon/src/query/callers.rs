//! Who calls a function, and what it calls.

use std::cmp::Reverse;

use foldhash::HashMap;
use inflight_proto::v1::{self, GetCallersRequest, GetCallersResponse};
use itertools::Itertools;

use super::source::{Cancel, Scan, Source};
use super::speller::{Speller, Style};
use super::{Result, Selection, limit};
use crate::profile::{Strings, Weight};

/// By function: its weight, and the last sample that was counted in that.
#[derive(Default)]
struct Neighbours(HashMap<u32, (Weight, usize)>);

impl Neighbours {
    fn add(&mut self, function: u32, sample: usize, weight: Weight) {
        let (sum, last) = self.0.entry(function).or_default();
        if std::mem::replace(last, sample) != sample {
            *sum += weight;
        }
    }

    fn ranked(self, names: &Strings, count: usize) -> Vec<v1::Share> {
        let all = self.0.into_iter().map(|(name, (weight, _))| (Reverse(weight), names.get(name)));
        let share = |(Reverse(weight), name): (Reverse<Weight>, &str)| v1::Share {
            name: name.to_owned(),
            weight: weight.into(),
        };
        all.sorted_unstable().take(count).map(share).collect()
    }
}

pub fn callers(
    source: &dyn Source,
    request: &GetCallersRequest,
    cancel: &Cancel,
) -> Result<GetCallersResponse> {
    let selection = &Selection::new(&request.selection)?;
    let mut names = Strings::default();
    let sought = names.intern(&request.function).0;
    let (mut callers, mut callees) = (Neighbours::default(), Neighbours::default());
    let ([mut own, mut within, mut total], mut number) = ([Weight::default(); 3], 0);
    let scan = Scan { selection, group_by: Some(&[]), stacks: true, cancel };
    let coverage = source.scan(&scan, &mut |part| {
        let speller = Speller::new(part.dictionary, Style::Function, &mut names);
        let is_sought = |location| speller.words(location).contains(&sought);
        let is_sought: Vec<bool> = (0..part.dictionary.location_count()).map(is_sought).collect();
        // Callers come first in the tree, so one pass finds the stacks that have the function.
        let mut has_it = vec![false; part.stacks.0.len()];
        for (index, frame) in part.stacks.0.iter().enumerate().skip(1) {
            has_it[index] = has_it[frame.caller as usize] || is_sought[frame.location as usize];
        }
        total += part.samples.iter().map(|it| it.weight).sum();
        for sample in part.samples.iter().filter(|it| has_it[it.stack as usize]) {
            within += sample.weight;
            number += 1;
            let mut callee = None;
            for location in part.stacks.locations(sample.stack) {
                for &function in speller.words(location).iter().rev() {
                    match callee {
                        None if function == sought => own += sample.weight,
                        Some(callee) if function == sought => {
                            callees.add(callee, number, sample.weight)
                        }
                        _ => {}
                    }
                    if callee.replace(function) == Some(sought) {
                        callers.add(function, number, sample.weight);
                    }
                }
            }
        }
        Ok(())
    })?;
    let name = request.function.clone();
    Ok(GetCallersResponse {
        coverage: coverage.into(),
        total: total.into(),
        function: Some(v1::Cost { name, self_: own.into(), total: within.into() }),
        callers: callers.ranked(&names, limit(request.limit)),
        callees: callees.ranked(&names, limit(request.limit)),
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{profile_of, stacks};

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn each_neighbour_has_the_samples_with_that_call(stacks in stacks()) {
            let request = GetCallersRequest { function: "a".into(), ..Default::default() };
            let answer = callers(&vec![profile_of(&stacks)], &request, &Cancel::default()).unwrap();
            let sum = |part: &str| stacks.iter().filter(|it| it.0.contains(part)).map(|it| it.1).sum::<u64>();
            prop_assert_eq!(Weight::from(answer.function.unwrap().total).samples, sum("a"));
            for name in ["a", "b", "c", "d"] {
                let found = |list: &[v1::Share]| list.iter().find(|it| it.name == name).map_or(0, |it| it.weight.unwrap().samples);
                prop_assert_eq!(found(&answer.callers), sum(&format!("{name};a")));
                prop_assert_eq!(found(&answer.callees), sum(&format!("a;{name}")));
            }
        }
    }
}
