//! The busiest PIDs of history. A day of builds has millions, so they stay numbers until ranked.

use std::cmp::Reverse;

use inflight_proto::v1::{self, GetTopResponse};
use itertools::Itertools;

use super::groups::{Groups, PIDS, pid_text};
use super::history::{each_segment, widen};
use super::source::Scan;
use super::{Result, limit};
use crate::profile::Weight;
use crate::store::{History, Wanted};

pub fn top(history: &History, scan: &Scan, ranking: &v1::Ranking) -> Result<GetTopResponse> {
    // Samples and nanoseconds. Plain zeros take no memory until they are written.
    let (mut sums, mut seen) = (vec![[0u64; 2]; PIDS], Vec::new());
    let weight = |[samples, nanoseconds]: [u64; 2]| Weight { samples, nanoseconds };
    let wanted = Wanted { times: scan.selection.times.clone(), stacks: true, hours: false };
    let coverage = each_segment(history, scan, |segment, reader, times| {
        let series = reader.series();
        let mut groups = Groups::new(scan, &series, true);
        reader.windows(&wanted, |window| {
            widen(times, &window.times);
            groups.each_process_in(&window, |pid, count| {
                let sum = &mut sums[pid as usize % PIDS];
                seen.extend((sum[0] == 0 && count != 0).then_some(pid % PIDS as u32));
                let mut more = Weight::of(count, segment.period);
                more += weight(*sum);
                *sum = [more.samples, more.nanoseconds];
            });
            scan.cancel.check()
        })
    })?;
    let rows = seen.iter().map(|&pid| (Reverse(weight(sums[pid as usize])), pid));
    let total: Weight = rows.clone().map(|it| it.0.0).sum();
    let sought = &ranking.containing;
    let shown = rows.filter(|it| sought.is_empty() || pid_text(it.1).contains(sought));
    let cost = |(Reverse(weight), pid): (Reverse<Weight>, u32)| v1::Cost {
        name: pid_text(pid),
        self_: weight.into(),
        total: weight.into(),
    };
    let rows = shown.k_smallest_relaxed(limit(ranking.limit).min(seen.len()).min(super::MAX_ROWS));
    Ok(GetTopResponse {
        coverage: coverage.into(),
        total: total.into(),
        rows: rows.map(cost).collect(),
    })
}
