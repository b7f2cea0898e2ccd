//! Applies a scan's matchers and grouping to the label sets of one part, each once.

use foldhash::HashMap;

use super::source::Scan;
use crate::profile::{Labels, Strings, Texts, key};

pub struct Groups<'a> {
    scan: &'a Scan<'a>,
    series: &'a Texts,
    /// Whether the PID, which history keeps beside the series, bears on the answer.
    pub needs_pid: bool,
    by_series: Vec<Option<Option<u32>>>,
    by_process: HashMap<(u32, u32), Option<u32>>,
    pub label_sets: Strings,
}

fn is_pid(label: &str) -> bool {
    label.eq_ignore_ascii_case(key::PID)
}

impl<'a> Groups<'a> {
    pub fn new(scan: &'a Scan, series: &'a Texts, has_pids_apart: bool) -> Self {
        let matched = scan.selection.matchers.iter().map(|it| &it.key);
        let names_pid = matched.chain(scan.group_by.unwrap_or_default()).any(|it| is_pid(it));
        Self {
            scan,
            series,
            needs_pid: has_pids_apart && names_pid,
            by_series: vec![None; series.count() as usize + 1],
            by_process: HashMap::default(),
            label_sets: Strings::default(),
        }
    }

    /// The label set of these samples in the answer, if they are selected.
    #[inline]
    pub fn of(&mut self, series: u32, pid: u32) -> Option<u32> {
        // One that damage has taken.
        let series = series.min(self.series.count());
        let known = match self.needs_pid {
            true => self.by_process.get(&(series, pid)).copied(),
            false => self.by_series[series as usize],
        };
        known.unwrap_or_else(|| self.decide(series, pid))
    }

    fn decide(&mut self, series: u32, pid: u32) -> Option<u32> {
        let is_known = series < self.series.count();
        let mut text = if is_known { self.series.get(series) } else { Labels::LOST.0 }.to_owned();
        if self.needs_pid && pid != 0 {
            text += &Labels::join([(key::PID, &*pid.to_string())]);
        }
        let labels = Labels(&text);
        let is_kept = |(label, _): &(&str, &str)| match self.scan.group_by {
            Some(keys) => keys.iter().any(|it| it.eq_ignore_ascii_case(label)),
            None => !(self.needs_pid && is_pid(label)),
        };
        let group = (self.scan.selection.matchers.iter().all(|it| it.admits(labels)))
            .then(|| self.label_sets.intern(&Labels::join(labels.iter().filter(is_kept))).0);
        if self.needs_pid {
            // It is only a cache, and a build host has millions of processes in a few hours.
            if self.by_process.len() > 200_000 {
                self.by_process.clear();
            }
            self.by_process.insert((series, pid), group);
        } else {
            self.by_series[series as usize] = Some(group);
        }
        group
    }
}
