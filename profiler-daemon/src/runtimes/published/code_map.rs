//! Which function is at each address. The names stay in their file.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::Entry;
use crate::memory_limit;

pub const MAX_NAME_BYTES: usize = 1024;
/// Past it, the lowest addresses go first.
const MAX_FUNCTIONS: usize = 1 << 20;
/// So many are kept even when the maps of all processes have had their share of memory.
const LEAST_FUNCTIONS: usize = 4096;
const FUNCTION_BYTES: usize = 64;

static IN_ALL_MAPS: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Function {
    pub end: u64,
    pub name_at: u64,
    pub name_len: u16,
}

/// By the first address of each. They do not overlap.
#[derive(Default)]
pub struct CodeMap(BTreeMap<u64, Function>);

impl Drop for CodeMap {
    fn drop(&mut self) {
        IN_ALL_MAPS.fetch_sub(self.0.len(), Ordering::Relaxed);
    }
}

impl CodeMap {
    pub fn find(&self, address: u64) -> Option<(u64, Function)> {
        let before = self.0.range(..=address).next_back();
        before.filter(|it| address < it.1.end).map(|(&start, &function)| (start, function))
    }

    /// Gives the addresses that have a new function.
    pub fn apply(&mut self, entry: Entry) -> Range<u64> {
        let before = self.0.len();
        let addresses = self.insert(entry);
        let in_others = IN_ALL_MAPS.load(Ordering::Relaxed) - before;
        let room = (memory_limit::share(4) / FUNCTION_BYTES).saturating_sub(in_others);
        while self.0.len() > room.max(before).clamp(LEAST_FUNCTIONS, MAX_FUNCTIONS) {
            self.0.pop_first();
        }
        IN_ALL_MAPS.fetch_add(self.0.len().wrapping_sub(before), Ordering::Relaxed);
        addresses
    }

    fn insert(&mut self, entry: Entry) -> Range<u64> {
        let (start, new) = match entry {
            Entry::Loaded(start, function) => (start, function),
            Entry::Moved { from, to } => match self.0.remove(&from) {
                Some(old) => (to, Function { end: to.saturating_add(old.end - from), ..old }),
                None => return 0..0,
            },
        };
        if new.end <= start {
            return 0..0;
        }
        if let Some((_, old)) = self.find(new.end) {
            self.0.insert(new.end, old);
        }
        if let Some((_, old)) = self.0.range_mut(..start).next_back() {
            old.end = old.end.min(start);
        }
        self.0.extract_if(start..new.end, |_, _| true).for_each(drop);
        self.0.insert(start, new);
        start..new.end
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn the_newest_entry_over_an_address_wins(entries in prop::collection::vec((0..40u64, 0..12u64), 0..20)) {
            let mut map = CodeMap::default();
            for (name_at, &(start, len)) in (0..).zip(&entries) {
                map.apply(Entry::Loaded(start, Function { end: start + len, name_at, name_len: 1 }));
            }
            for address in 0..60 {
                let newest = entries.iter().rposition(|&(start, len)| (start..start + len).contains(&address));
                prop_assert_eq!(map.find(address).map(|it| it.1.name_at as usize), newest);
            }
        }
    }
}
