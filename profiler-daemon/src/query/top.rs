//! The functions, lines, binaries or label values in which most time went.

use std::cmp::Reverse;

use inflight_proto::v1::{self, GetTopRequest, GetTopResponse, RowKind};

use super::source::{Cancel, Part, Scan, Source};
use super::speller::{Speller, Style};
use super::{Error, MAX_ROWS, Result, Selection, limit, pids};
use crate::profile::{Labels, Strings, Visit, Weight, key};

#[derive(Clone, Copy, Default)]
struct Row {
    own: Weight,
    total: Weight,
}

#[derive(Default)]
struct Rows {
    names: Strings,
    rows: Vec<Row>,
}

impl Rows {
    fn add_labels(&mut self, part: &Part, key: &str) {
        for sample in part.samples {
            let value = Labels(part.label_sets.get(sample.label_set)).get(key);
            let name = self.names.intern(value).0 as usize;
            self.rows.resize(self.names.count() as usize, Row::default());
            let row = &mut self.rows[name];
            row.own += sample.weight;
            row.total += sample.weight;
        }
    }

    /// One walk of the tree. A name's total is the weight passed while it is on the stack, so a
    /// recursive function counts once.
    fn add_stacks(&mut self, part: &Part, style: Style) {
        let speller = Speller::new(part.dictionary, style, &mut self.names);
        self.rows.resize(self.names.count() as usize, Row::default());
        let (mut is_open, mut passed) = (vec![false; self.rows.len()], Weight::default());
        // For each frame on the path: its last name, how many were open, and the weight passed.
        let (mut path, mut open) = (Vec::<(u32, usize, Weight)>::new(), Vec::<u32>::new());
        part.stacks.walk(part.samples.iter().map(|it| it.stack), |visit| match visit {
            Visit::Enter(frame) => {
                let words = speller.words(part.stacks.0[frame as usize].location);
                path.push((words[words.len() - 1], open.len(), passed));
                let is_first =
                    |word: &&u32| !std::mem::replace(&mut is_open[**word as usize], true);
                open.extend(words.iter().filter(is_first));
            }
            Visit::End(sample) => {
                let weight = part.samples[sample as usize].weight;
                path.last().into_iter().for_each(|it| self.rows[it.0 as usize].own += weight);
                passed += weight;
            }
            Visit::Leave => {
                let Some((_, count, before)) = path.pop() else { return };
                for word in open.drain(count..) {
                    is_open[word as usize] = false;
                    self.rows[word as usize].total += passed - before;
                }
            }
        });
    }
}

pub fn top(
    source: &dyn Source,
    request: &GetTopRequest,
    cancel: &Cancel,
) -> Result<GetTopResponse> {
    let ranking = request.ranking.clone().unwrap_or_default();
    let style = match ranking.kind() {
        RowKind::Unspecified | RowKind::Function => Some(Style::Function),
        RowKind::Line => Some(Style::Line),
        RowKind::Binary => Some(Style::Binary),
        RowKind::Tier => Some(Style::Tier),
        RowKind::Label => None,
    };
    let label = Vec::from_iter(style.is_none().then(|| ranking.label.trim().to_owned()));
    let selection = &Selection::new(&request.selection)?;
    let scan = Scan { selection, group_by: Some(&label), stacks: style.is_some(), cancel };
    let is_by_pid = label.first().is_some_and(|it| key::names(it, key::PID));
    if let Some(history) = source.as_history().filter(|_| is_by_pid) {
        return pids::top(history, &scan, &ranking);
    }
    let (mut sums, mut total) = (Rows::default(), Weight::default());
    let coverage = source.scan(&scan, &mut |part| {
        total += part.samples.iter().map(|it| it.weight).sum();
        match style {
            Some(style) => sums.add_stacks(&part, style),
            None => sums.add_labels(&part, &label[0]),
        }
        if sums.rows.len() > MAX_ROWS { Err(Error::TooLarge) } else { Ok(()) }
    })?;

    let sought = ranking.containing.to_lowercase();
    let is_shown = |(name, row): &(&str, &Row)| {
        row.total.value() != 0 && (sought.is_empty() || name.to_lowercase().contains(&sought))
    };
    let rank = |&(name, row): &(_, &Row)| {
        (Reverse(if ranking.by_total { [row.total, row.own] } else { [row.own, row.total] }), name)
    };
    let shown = sums.names.iter().zip(&sums.rows).filter(is_shown);
    let first = limit(ranking.limit).min(sums.rows.len());
    let rows = itertools::Itertools::k_smallest_relaxed_by_key(shown, first, rank);
    let cost = |(name, row): (&str, &Row)| v1::Cost {
        name: name.to_owned(),
        self_: row.own.into(),
        total: row.total.into(),
    };
    Ok(GetTopResponse {
        coverage: coverage.into(),
        total: total.into(),
        rows: rows.map(cost).collect(),
    })
}

/// The rows that `function`, `line`, `binary` or the name of a label stands for.
pub fn ranking_by(word: &str) -> v1::Ranking {
    let kind = match &*word.trim().to_lowercase() {
        "function" | "functions" | "" => RowKind::Function,
        "line" | "lines" => RowKind::Line,
        "binary" | "binaries" => RowKind::Binary,
        "tier" | "tiers" => RowKind::Tier,
        _ => RowKind::Label,
    };
    let label = if kind == RowKind::Label { word.to_owned() } else { String::new() };
    v1::Ranking { kind: kind.into(), label, ..Default::default() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::{profile_of, stacks};

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn self_and_total_are_the_samples_that_end_in_a_function_and_that_have_it(stacks in stacks()) {
            let answer = top(&vec![profile_of(&stacks)], &GetTopRequest::default(), &Cancel::default()).unwrap();
            let sum = |counts: &dyn Fn(&str) -> bool| stacks.iter().filter(|it| counts(&it.0)).map(|it| it.1).sum::<u64>();
            for name in ["a", "b", "c", "d"] {
                let row = answer.rows.iter().find(|it| it.name == name).cloned().unwrap_or_default();
                prop_assert_eq!(Weight::from(row.self_).samples, sum(&|stack| stack.ends_with(name)));
                prop_assert_eq!(Weight::from(row.total).samples, sum(&|stack| stack.contains(name)));
            }
            prop_assert!(answer.rows.is_sorted_by_key(|it| Reverse(Weight::from(it.self_))));
        }
    }
}
