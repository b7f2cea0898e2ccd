//! What became of every sample.

use std::collections::BTreeMap;

use profiler_common::record::Ending;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Loss {
    /// The daemon did not empty the ring buffer in time.
    RingFull,
    /// Windows came faster than they could be named.
    NamingBehind,
    /// The disk took nothing for longer than memory could hold them.
    Unwritable,
    /// Too many events interrupted each other on one CPU.
    Nested,
    TimelineFull,
}

impl Loss {
    pub fn reason(self) -> &'static str {
        match self {
            Self::RingFull => "ring buffer full",
            Self::NamingBehind => "naming fell behind",
            Self::Unwritable => "history not writable",
            Self::Nested => "events nested",
            Self::TimelineFull => "timeline full",
        }
    }
}

/// `taken` is the kernel's count, and `reported` is counted from what is stored, so that
/// `taken == reported + lost` is a check and not a definition.
#[derive(Clone, Debug, Default)]
pub struct Books {
    pub taken: u64,
    pub reported: u64,
    pub lost: BTreeMap<Loss, u64>,
    pub out_of_scope: u64,
    pub finished_in_kernel: u64,
    pub finished_in_daemon: u64,
    pub frames_by_table: u64,
    pub frames_by_chain: u64,
    pub truncated: BTreeMap<Ending, u64>,
}

impl Books {
    pub fn lose(&mut self, loss: Loss, count: u64) {
        if count != 0 {
            *self.lost.entry(loss).or_default() += count;
        }
    }

    pub fn total_lost(&self) -> u64 {
        self.lost.values().sum()
    }

    pub fn add(&mut self, other: &Self) {
        self.taken += other.taken;
        self.reported += other.reported;
        self.out_of_scope += other.out_of_scope;
        self.finished_in_kernel += other.finished_in_kernel;
        self.finished_in_daemon += other.finished_in_daemon;
        self.frames_by_table += other.frames_by_table;
        self.frames_by_chain += other.frames_by_chain;
        other.lost.iter().for_each(|(&loss, &count)| self.lose(loss, count));
        other
            .truncated
            .iter()
            .for_each(|(&ending, count)| *self.truncated.entry(ending).or_default() += count);
    }
}
