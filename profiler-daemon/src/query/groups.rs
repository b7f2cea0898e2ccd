//! Applies a scan's matchers and grouping to the label sets of one part, each once.

use foldhash::HashMap;

use super::selection::Matcher;
use super::source::Scan;
use crate::profile::{Labels, Strings, Texts, key};
use crate::store::Window;

/// The kernel's `PID_MAX_LIMIT`.
pub const PIDS: usize = 4 << 20;

/// Zero is none.
pub fn pid_text(pid: u32) -> String {
    if pid == 0 { String::new() } else { pid.to_string() }
}

pub struct Groups<'a> {
    scan: &'a Scan<'a>,
    series: &'a Texts,
    by_series: Vec<Option<Option<u32>>>,
    /// History keeps PIDs beside its series. These are what the scan wants of them.
    pid_matchers: Vec<&'a Matcher>,
    matchers: Vec<&'a Matcher>,
    keeps_pids: bool,
    /// By PID: zero if not tried yet, and else one more than whether it matches.
    verdicts: Vec<u8>,
    by_process: HashMap<(u32, u32), u32>,
    pub label_sets: Strings,
}

impl<'a> Groups<'a> {
    pub fn new(scan: &'a Scan, series: &'a Texts, has_pids_apart: bool) -> Self {
        let is_pid = |label: &str| has_pids_apart && label.eq_ignore_ascii_case(key::PID);
        let (pid_matchers, matchers): (Vec<_>, _) =
            scan.selection.matchers.iter().partition(|it| is_pid(&it.key));
        Self {
            scan,
            series,
            by_series: vec![None; series.count() as usize + 1],
            verdicts: vec![0; if pid_matchers.is_empty() { 0 } else { PIDS }],
            pid_matchers,
            matchers,
            keeps_pids: scan.group_by.unwrap_or_default().iter().any(|it| is_pid(it)),
            by_process: HashMap::default(),
            label_sets: Strings::default(),
        }
    }

    pub fn needs_pids(&self) -> bool {
        self.keeps_pids || !self.pid_matchers.is_empty()
    }

    /// Gives each selected count of a window with its stack, if the scan has those, and label set.
    #[inline]
    pub fn each_in(&mut self, window: &Window<&[u8]>, mut add: impl FnMut(u32, u32, u64)) {
        for counts in window.counts() {
            let Some(group) = self.of(counts.series) else { continue };
            if self.needs_pids() {
                for entry in counts.entries(true) {
                    let Some(group) = self.of_process(group, entry.pid) else { continue };
                    add(entry.stack, group, entry.count);
                }
            } else if self.scan.stacks {
                counts.entries(false).for_each(|it| add(it.stack, group, it.count));
            } else {
                add(0, group, counts.samples);
            }
        }
    }

    /// Gives each selected count of a window with its PID.
    #[inline]
    pub fn each_process_in(&mut self, window: &Window<&[u8]>, mut add: impl FnMut(u32, u64)) {
        for counts in window.counts() {
            if self.of(counts.series).is_some() {
                let entries = counts.entries(true).filter(|it| self.admits(it.pid));
                entries.for_each(|it| add(it.pid, it.count));
            }
        }
    }

    /// The label set of a series in the answer, if it is selected.
    pub fn of(&mut self, series: u32) -> Option<u32> {
        // The last stands for those that damage has taken.
        let series = series.min(self.series.count());
        *self.by_series[series as usize].get_or_insert_with(|| {
            let is_known = series < self.series.count();
            let labels = if is_known { Labels(self.series.get(series)) } else { Labels::LOST };
            let is_kept = |(label, _): &(&str, &str)| {
                self.scan.group_by.is_none_or(|keys| keys.iter().any(|it| key::names(it, label)))
            };
            (self.matchers.iter().all(|it| it.admits(labels.get(&it.key))))
                .then(|| self.label_sets.intern(&Labels::join(labels.iter().filter(is_kept))).0)
        })
    }

    #[inline]
    fn admits(&mut self, pid: u32) -> bool {
        let Some(verdict) = self.verdicts.get_mut(pid as usize) else {
            return self.pid_matchers.is_empty();
        };
        if *verdict == 0 {
            *verdict = 1 + u8::from(self.pid_matchers.iter().all(|it| it.admits(&pid_text(pid))));
        }
        *verdict == 2
    }

    #[inline]
    fn of_process(&mut self, group: u32, pid: u32) -> Option<u32> {
        self.admits(pid).then_some(())?;
        if !self.keeps_pids {
            return Some(group);
        }
        Some(*self.by_process.entry((group, pid)).or_insert_with(|| {
            let labels = self.label_sets.get(group).to_owned()
                + &Labels::join([(key::PID, &*pid_text(pid))]);
            self.label_sets.intern(&labels).0
        }))
    }
}
