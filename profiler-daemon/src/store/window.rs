//! The counts of one stretch of time, by series, stack and process.
//!
//! `totals` has four numbers for each series: its index, its samples, and the bytes of its two
//! lists in `stacks`. The first list has each entry's stack, by its distance from the last, doubled,
//! plus one if a count above 1 follows. The second has their PIDs, of which the last repeats.

use std::ops::Range;

use itertools::Itertools;

use super::bytes::{Cursor, Put};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub series: u32,
    pub stack: u32,
    /// Zero if unknown.
    pub pid: u32,
    pub count: u64,
}

#[derive(Clone, Default)]
pub struct Window<Bytes = Vec<u8>> {
    /// In nanoseconds since the Unix epoch.
    pub times: Range<u64>,
    pub totals: Bytes,
    /// Empty if it was not read.
    pub stacks: Bytes,
}

/// What a window has of one series.
pub struct Counts<'a> {
    pub series: u32,
    pub samples: u64,
    stacks: Cursor<'a>,
    pids: Cursor<'a>,
}

impl Window {
    /// `entries` must be sorted. Those that differ only in their counts are added up.
    pub fn encode(times: Range<u64>, entries: impl Iterator<Item = Entry>) -> Self {
        let mut entries = entries
            .coalesce(|a, b| match (a.series, a.stack, a.pid) == (b.series, b.stack, b.pid) {
                true => Ok(Entry { count: a.count.saturating_add(b.count), ..a }),
                false => Err((a, b)),
            })
            .peekable();
        let (mut window, mut pids) = (Self { times, ..Self::default() }, Vec::new());
        while let Some(&Entry { series, .. }) = entries.peek() {
            let (start, mut samples, mut pid_bytes) = (window.stacks.len(), 0u64, 0);
            let (mut stack, mut pid) = (0, 0);
            while let Some(entry) = entries.next_if(|it| it.series == series && it.stack >= stack) {
                let distance = entry.stack - std::mem::replace(&mut stack, entry.stack);
                window.stacks.number(u64::from(distance) << 1 | u64::from(entry.count != 1));
                if entry.count != 1 {
                    window.stacks.number(entry.count);
                }
                let has_changed = pid != entry.pid;
                pids.delta(&mut pid, entry.pid);
                pid_bytes = if has_changed { pids.len() } else { pid_bytes };
                samples = samples.saturating_add(entry.count);
            }
            let lengths = [window.stacks.len() - start, pid_bytes].map(|it| it as u64);
            window.totals.numbers([series.into(), samples, lengths[0], lengths[1]]);
            window.stacks.extend_from_slice(&pids[..pid_bytes]);
            pids.clear();
        }
        window
    }

    /// One window for several, which must be in order of time.
    pub fn merge(windows: &[Self], keeps_pids: bool) -> Self {
        let ends = windows.first().zip(windows.last());
        let times = ends.map_or(0..0, |(first, last)| first.times.start..last.times.end);
        let entries =
            windows.iter().map(|it| it.counts().flat_map(move |it| it.entries(keeps_pids)));
        Self::encode(times, entries.kmerge())
    }

    pub fn borrowed(&self) -> Window<&[u8]> {
        Window { times: self.times.clone(), totals: &self.totals, stacks: &self.stacks }
    }
}

impl<Bytes: AsRef<[u8]>> Window<Bytes> {
    pub fn bytes(&self) -> usize {
        self.totals.as_ref().len() + self.stacks.as_ref().len()
    }

    pub fn counts(&self) -> impl Iterator<Item = Counts<'_>> {
        let (mut totals, mut lists) = (Cursor(self.totals.as_ref()), self.stacks.as_ref());
        std::iter::from_fn(move || {
            let (series, samples) = (totals.number()?, totals.long()?);
            let mut list =
                || Some(Cursor(lists.split_off(..totals.number()? as usize).unwrap_or_default()));
            Some(Counts { series, samples, stacks: list()?, pids: list()? })
        })
    }
}

impl<'a> Counts<'a> {
    #[inline]
    pub fn entries(self, reads_pids: bool) -> impl Iterator<Item = Entry> + use<'a> {
        let Self { series, mut stacks, pids, .. } = self;
        let (mut pids, mut stack, mut pid) = (if reads_pids { pids } else { Cursor(&[]) }, 0u32, 0);
        std::iter::from_fn(move || {
            let word = stacks.long()?;
            stack = stack.checked_add((word >> 1) as u32)?;
            let count = if word & 1 == 0 { 1 } else { stacks.long()? };
            pids.delta(&mut pid);
            Some(Entry { series, stack, pid, count })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;

    use super::*;

    fn entry() -> impl Strategy<Value = Entry> {
        let index = || prop_oneof![0..3u32, any::<u32>()];
        (0..3u32, index(), index(), prop_oneof![Just(1), 1..1u64 << 40])
            .prop_map(|(series, stack, pid, count)| Entry { series, stack, pid, count })
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn merged_windows_hold_the_sums_of_their_entries(
            all in prop::collection::vec(prop::collection::vec(entry(), 0..20), 1..5), keeps_pids: bool
        ) {
            let mut expected = BTreeMap::new();
            for it in all.iter().flatten() {
                *expected.entry((it.series, it.stack, it.pid * u32::from(keeps_pids))).or_insert(0) += it.count;
            }
            let windows: Vec<_> = (0..).zip(all).map(|(at, it)| Window::encode(at..at + 1, it.into_iter().sorted())).collect();
            let merged = Window::merge(&windows, keeps_pids);
            let read = merged.counts().flat_map(|it| it.entries(true)).map(|it| ((it.series, it.stack, it.pid), it.count));
            prop_assert_eq!(merged.counts().map(|it| it.samples).sum::<u64>(), expected.values().sum::<u64>());
            prop_assert_eq!(Vec::from_iter(read), Vec::from_iter(expected));
            prop_assert_eq!(merged.times, 0..windows.len() as u64);
        }
    }
}
