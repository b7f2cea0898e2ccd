//! History as a source, a segment at a time.

use std::collections::BTreeSet;
use std::ops::Range;

use foldhash::HashMap;

use super::groups::Groups;
use super::source::{Part, Scan, Source};
use super::{Error, MAX_ROWS, Result};
use crate::profile::{
    BinaryInfo, Coverage, Dictionary, Frame, Line, Location, LocationKind, ROOT, Sample, Stacks,
    StringId, Weight, key,
};
use crate::store::{History, Segment, SegmentReader, Wanted};

/// Samples by stack and label set.
struct Sums {
    /// The first label set of each stack, and its count. Most stacks have no other.
    first: Vec<[u32; 2]>,
    others: HashMap<[u32; 2], u64>,
}

impl Sums {
    #[inline]
    fn add(&mut self, stack: u32, label_set: u32, count: u64) {
        let stack = stack.min(self.first.len() as u32 - 1);
        let [owner, sum] = &mut self.first[stack as usize];
        match u32::try_from(count.saturating_add((*sum).into())) {
            Ok(new_sum) if *sum == 0 || *owner == label_set => {
                (*owner, *sum) = (label_set, new_sum)
            }
            _ => {
                let sum = self.others.entry([stack, label_set]).or_default();
                *sum = sum.saturating_add(count);
            }
        }
    }

    fn into_samples(self, period: u64) -> Vec<Sample> {
        let first = (0..).zip(self.first).map(|(stack, [set, sum])| ([stack, set], sum.into()));
        let sample = |([stack, label_set], sum): ([u32; 2], u64)| Sample {
            label_set,
            stack,
            weight: Weight::of(sum, period),
        };
        first.filter(|it| it.1 != 0).chain(self.others).map(sample).collect()
    }
}

/// Ends the tree with a frame for the samples whose own stacks cannot be read.
fn add_stand_in(dictionary: &mut Dictionary, stacks: &mut Stacks) {
    if dictionary.binaries.is_empty() {
        dictionary.strings.push("");
        dictionary.binaries.push(BinaryInfo::default());
    }
    let function = StringId(dictionary.strings.push("[lost: history damaged]"));
    stacks.0.push(Frame { caller: ROOT, location: dictionary.location_count() });
    dictionary.add_location(
        Location::bare(LocationKind::Marker),
        &[Line { function, ..Line::default() }],
    );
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
    for segment in history.overlapping(wanted) {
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

impl Source for History {
    fn keys(&self) -> BTreeSet<&str> {
        key::ALL.into()
    }

    fn scan(&self, scan: &Scan, visit: &mut dyn FnMut(Part) -> Result<()>) -> Result<Coverage> {
        each_segment(self, scan, |segment, reader, times| {
            let series = reader.series();
            let mut groups = Groups::new(scan, &series, true);
            let (mut dictionary, mut stacks) =
                if scan.stacks { reader.code() } else { Default::default() };
            add_stand_in(&mut dictionary, &mut stacks);
            let first = vec![[0; 2]; stacks.0.len()];
            let mut sums = Sums { first, others: HashMap::default() };
            let wanted = Wanted {
                times: scan.selection.times.clone(),
                stacks: scan.stacks || groups.needs_pid,
                hours: !groups.needs_pid,
            };
            reader.windows(&wanted, |window| {
                widen(times, &window.times);
                for counts in window.counts() {
                    if groups.needs_pid {
                        for entry in counts.entries(true) {
                            let Some(group) = groups.of(entry.series, entry.pid) else { continue };
                            sums.add(entry.stack, group, entry.count);
                        }
                    } else if let Some(group) = groups.of(counts.series, 0) {
                        match scan.stacks {
                            true => counts
                                .entries(false)
                                .for_each(|it| sums.add(it.stack, group, it.count)),
                            false => sums.add(ROOT, group, counts.samples),
                        }
                    }
                }
                if sums.others.len() > MAX_ROWS {
                    Err(Error::TooLarge)
                } else {
                    scan.cancel.check()
                }
            })?;
            let (label_sets, samples) = (&groups.label_sets, &sums.into_samples(segment.period));
            visit(Part { dictionary: &dictionary, stacks: &stacks, label_sets, samples })
        })
    }
}
