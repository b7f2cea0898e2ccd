//! History as a source, a segment at a time.

use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::mpsc;

use foldhash::HashMap;

use super::groups::Groups;
use super::source::{Part, Scan, Source};
use super::{Error, MAX_ROWS, Result};
use crate::profile::{BinaryInfo, Coverage, Frame, Profile, ROOT, Sample, Weight, key};
use crate::store::{Code, History, Segment, SegmentReader, Wanted};

/// Samples by stack and label set.
struct Sums {
    /// The first two label sets of each stack, with their counts. Few stacks have more.
    first: Vec<[(u32, u32); 2]>,
    others: HashMap<[u32; 2], u64>,
}

impl Sums {
    #[inline]
    fn add(&mut self, stack: u32, label_set: u32, count: u64) {
        let stack = stack.min(self.first.len() as u32 - 1);
        let slot = self.first[stack as usize].iter_mut().find(|it| it.0 == label_set || it.1 == 0);
        if let Some(slot) = slot
            && let Ok(sum) = u32::try_from(count.saturating_add(slot.1.into()))
        {
            *slot = (label_set, sum);
        } else {
            let sum = self.others.entry([stack, label_set]).or_default();
            *sum = sum.saturating_add(count);
        }
    }

    fn into_samples(self, stacks: &[u32], period: u64) -> Vec<Sample> {
        let first =
            (0..).zip(self.first).flat_map(|(at, sets)| sets.map(|it| ([at, it.0], it.1.into())));
        let sample = |([stack, label_set], sum): ([u32; 2], u64)| Sample {
            label_set,
            stack: stacks[stack as usize],
            weight: Weight::of(sum, period),
        };
        first.filter(|it| it.1 != 0).chain(self.others).map(sample).collect()
    }
}

/// Adds a last stack, for the samples whose own cannot be read.
pub fn add_stand_in(Code { dictionary, tree, stacks }: &mut Code) {
    if dictionary.binaries.is_empty() {
        dictionary.strings.push("");
        dictionary.binaries.push(BinaryInfo::default());
    }
    stacks.push(tree.count());
    tree.0.push(Frame { caller: ROOT, location: dictionary.add_marker("[lost: history damaged]") });
}

/// Calls `read` for each segment in the scan's times. It gives the times of the windows that it met.
pub fn each_segment(
    history: &History,
    scan: &Scan,
    mut read: impl FnMut(&Segment, &mut SegmentReader, &mut Range<u64>) -> Result<()>,
) -> Result<Coverage> {
    scan.check_keys(history)?;
    let wanted = &scan.selection.times;
    let mut coverage = Coverage { warnings: history.unreadable(), ..Coverage::default() };
    coverage.event = history.event.get().map(|it| it.0.clone()).unwrap_or_default();
    for mut segment in history.overlapping(wanted) {
        if history.event.get().is_some_and(|it| !it.1) {
            segment.period = 0;
        }
        scan.cancel.check()?;
        // Windows with no samples are not stored, and count all the same.
        let mut times =
            segment.times().start.max(wanted.start)..segment.times().end.min(wanted.end);
        let mut reader = SegmentReader::open(history, &segment);
        read(&segment, &mut reader, &mut times)?;
        coverage.add(times.clone(), times.end - times.start, segment.period);
        coverage.warnings.extend(reader.warning);
    }
    Ok(coverage)
}

pub fn widen(times: &mut Range<u64>, window: &Range<u64>) {
    *times = times.start.min(window.start)..times.end.max(window.end);
}

/// The selected samples of one segment.
fn read(
    scan: &Scan,
    period: u64,
    reader: &mut SegmentReader,
    times: &mut Range<u64>,
) -> Result<Profile> {
    let series = reader.series();
    let mut groups = Groups::new(scan, &series, true);
    let mut code = if scan.stacks { reader.code() } else { Code::default() };
    add_stand_in(&mut code);
    let mut sums = Sums { first: vec![[(0, 0); 2]; code.stacks.len()], others: HashMap::default() };
    let wanted = Wanted {
        times: scan.selection.times.clone(),
        stacks: scan.stacks || groups.needs_pids(),
        hours: !groups.needs_pids(),
    };
    reader.windows(&wanted, |window| {
        widen(times, &window.times);
        groups.each_in(&window, |stack, group, count| sums.add(stack, group, count));
        if sums.others.len() > MAX_ROWS { Err(Error::TooLarge) } else { scan.cancel.check() }
    })?;
    Ok(Profile {
        samples: sums.into_samples(&code.stacks, period),
        dictionary: code.dictionary,
        stacks: code.tree,
        label_sets: groups.label_sets.into_texts(),
        ..Profile::default()
    })
}

impl Source for History {
    fn keys(&self) -> BTreeSet<&str> {
        key::ALL.into()
    }

    fn as_history(&self) -> Option<&History> {
        Some(self)
    }

    /// A second thread reads the next segment while the view works on the last.
    fn scan(&self, scan: &Scan, visit: &mut dyn FnMut(Part) -> Result<()>) -> Result<Coverage> {
        std::thread::scope(|scope| {
            let (sender, parts) = mpsc::sync_channel(0);
            let reading = scope.spawn(move || {
                each_segment(self, scan, |segment, reader, times| {
                    let part = read(scan, segment.period, reader, times)?;
                    sender.send(part).map_err(|_| Error::Cancelled)
                })
            });
            parts.into_iter().try_for_each(|part| visit((&part).into()))?;
            reading.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }
}
