//! CPU over time, by the values of one label.

use std::ops::Range;

use inflight_proto::v1::{self, GetTimelineRequest, GetTimelineResponse};

use super::groups::Groups;
use super::history::{each_segment, widen};
use super::labels::busiest;
use super::messages::timestamp;
use super::source::{Cancel, Scan};
use super::{Result, Selection};
use crate::clock::{self, SECOND};
use crate::profile::{Labels, key};
use crate::store::{History, Wanted};

/// In seconds. Longer steps are whole days.
const ROUND_STEPS: [u64; 14] =
    [10, 20, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10_800, 21_600, 43_200];

struct Steps {
    start: u64,
    step: u64,
    count: usize,
}

impl Steps {
    fn over(times: &Range<u64>, at_most: u64) -> Self {
        let least = (times.end - times.start).div_ceil(at_most * SECOND);
        let round = ROUND_STEPS.into_iter().find(|&it| it >= least);
        let step = round.unwrap_or(least.next_multiple_of(86_400)) * SECOND;
        let start = times.start / step * step;
        Self { start, step, count: (times.end - start).div_ceil(step) as usize }
    }

    /// Shares `amount` out between the steps that `times` cross.
    fn spread(&self, times: &Range<u64>, amount: u64, sums: &mut Vec<u64>) {
        sums.resize(self.count, 0);
        let until = |time: u64| {
            let passed = time.clamp(times.start, times.end) - times.start;
            (u128::from(amount) * u128::from(passed) / u128::from(times.end - times.start)) as u64
        };
        let first = times.start.saturating_sub(self.start) / self.step;
        let starts = (first..).map(|index| self.start + index * self.step);
        let crossed = starts.take_while(|&start| start < times.end && !times.is_empty());
        for (sum, start) in sums.iter_mut().skip(first as usize).zip(crossed) {
            *sum = sum.saturating_add(until(start + self.step) - until(start));
        }
    }
}

/// The busiest values of the label.
fn leaders(
    history: &History,
    request: &GetTimelineRequest,
    cancel: &Cancel,
) -> Result<Vec<String>> {
    if request.group_by.is_empty() {
        return Ok(vec![String::new()]);
    }
    let count = if request.max_series == 0 { 8 } else { request.max_series.min(100) };
    let rows = busiest(history, &request.selection, &request.group_by, count, cancel)?;
    Ok(rows.into_iter().map(|it| it.name).collect())
}

pub fn timeline(
    history: &History,
    request: &GetTimelineRequest,
    cancel: &Cancel,
) -> Result<GetTimelineResponse> {
    let mut selection = Selection::new(&request.selection)?;
    let end = selection.times.end.min(clock::wall());
    let oldest = || history.start_before(end);
    let start = Some(selection.times.start).filter(|&it| it != 0).or_else(oldest);
    let at_most = if request.max_steps == 0 { 240 } else { request.max_steps.min(2000) };
    let steps = Steps::over(&(start.unwrap_or(end).min(end)..end), at_most.into());
    selection.times = steps.start..steps.start + steps.count as u64 * steps.step;

    let values = leaders(history, request, cancel)?;
    let label =
        Vec::from_iter(Some(request.group_by.trim().to_owned()).filter(|it| !it.is_empty()));
    let scan = Scan { selection: &selection, group_by: Some(&label), stacks: false, cancel };
    // There may be millions of PIDs, so those are compared as numbers.
    let is_by_pid = label.iter().any(|it| key::names(it, key::PID));
    let pids: Vec<u32> = values.iter().map(|it| it.parse().unwrap_or(0)).collect();
    // The last is of all other values.
    let (mut sums, mut durations) = (vec![Vec::new(); values.len() + 1], vec![0; steps.count]);
    let coverage = each_segment(history, &scan, |segment, reader, times| {
        steps.spread(&segment.times(), segment.times().end - segment.times().start, &mut durations);
        let series = reader.series();
        let mut groups = Groups::new(&scan, &series, true);
        let wanted =
            Wanted { times: selection.times.clone(), stacks: groups.needs_pids(), hours: false };
        let (mut counts, mut places, mut samples) =
            (Vec::new(), Vec::new(), vec![0u64; sums.len()]);
        reader.windows(&wanted, |window| {
            widen(times, &window.times);
            if is_by_pid {
                groups.each_process_in(&window, |pid, count| {
                    let sum = &mut samples[pids.iter().take_while(|it| **it != pid).count()];
                    *sum = sum.saturating_add(count);
                });
            } else {
                groups.each_in(&window, |_, group, count| counts.push((group, count)));
            }
            for (group, count) in counts.drain(..) {
                while places.len() <= group as usize {
                    let value = Labels(groups.label_sets.get(places.len() as u32)).iter().next();
                    let value = value.map_or("", |it| it.1);
                    places.push(values.iter().take_while(|it| *it != value).count());
                }
                let sum = &mut samples[places[group as usize]];
                *sum = sum.saturating_add(count);
            }
            for (count, sums) in samples.iter_mut().zip(&mut sums).filter(|it| *it.0 != 0) {
                steps.spread(
                    &window.times,
                    std::mem::take(count).saturating_mul(if segment.period == 0 {
                        SECOND
                    } else {
                        segment.period
                    }),
                    sums,
                );
            }
            cancel.check()
        })
    })?;
    let others = sums.pop().unwrap_or_default();
    let series = values.into_iter().zip(sums).map(|(value, mut nanoseconds)| {
        nanoseconds.resize(steps.count, 0);
        v1::Series { value, nanoseconds }
    });
    Ok(GetTimelineResponse {
        coverage: coverage.into(),
        start: Some(timestamp(steps.start)),
        step_nanoseconds: steps.step,
        duration_nanoseconds: durations,
        series: series.collect(),
        others,
        markers: Vec::new(),
    })
}
