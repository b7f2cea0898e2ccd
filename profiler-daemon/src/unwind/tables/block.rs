//! The encoding of a block of rules, as `profiler_common::cache` reads it.

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use profiler_common::cache::row;
use profiler_common::rule::Rule;
use serde::{Deserialize, Serialize};

#[derive(Serialize, Deserialize)]
pub struct Block {
    pub rows: u32,
    pub words: Vec<u64>,
}

impl Block {
    /// From offsets in the block, starting at zero. A row cancels earlier ones at or past its offset.
    pub fn encode(rows: impl IntoIterator<Item = (u16, Rule)>) -> Self {
        let mut kept: Vec<(u16, Rule)> = Vec::new();
        for (offset, rule) in rows {
            while kept.pop_if(|last| last.0 >= offset).is_some() {}
            if kept.last().is_none_or(|last| last.1 != rule) {
                kept.push((offset, rule));
            }
        }
        let mut rules: IndexSet<Rule, RandomState> = IndexSet::default();
        let mut packed = |&(offset, rule): &(u16, Rule)| {
            u64::from(row(offset, rules.insert_full(rule).0 as u16))
        };
        let mut words: Vec<u64> = kept
            .chunks(2)
            .map(|pair| packed(&pair[0]) | pair.get(1).map_or(0, &mut packed) << 32)
            .collect();
        words.extend(rules.iter().map(|rule| rule.0));
        Self { rows: kept.len() as u32, words }
    }
}
