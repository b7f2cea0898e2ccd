//! History a window at a time, in order, for those who pass it on.

use super::groups::Groups;
use super::history::add_stand_in;
use super::source::Scan;
use super::{Cancel, Error, Result, Selection};
use crate::clock::MINUTE;
use crate::profile::{Coverage, Profile, Sample, Weight};
use crate::store::{History, Position, SegmentReader, Wanted};

/// The counts of this much are held at once.
const SLICE: u64 = 5 * MINUTE;

/// Gives each window after `from` that has samples, with the position at its end. The profile has
/// all the names and stacks of the window's segment. Gives how far history reached.
pub fn windows_after(
    history: &History,
    mut from: Position,
    mut visit: impl FnMut(&mut Profile, Position) -> Result<()>,
) -> Result<Position> {
    let (selection, cancel) = (&Selection::new(&None)?, &Cancel::default());
    let scan = Scan { selection, group_by: None, stacks: true, cancel };
    while let Some((segment, start)) = history.after(from) {
        let mut end = segment.times().end.min(start + SLICE);
        let mut reader = SegmentReader::open(history, &segment);
        let (series, mut windows) = (reader.series(), Vec::new());
        let mut groups = Groups::new(&scan, &series, true);
        reader.windows(&Wanted { times: start..end, stacks: true, hours: false }, |window| {
            let mut samples = Vec::new();
            groups.each_in(&window, |stack, label_set, count| {
                samples.push(Sample { label_set, stack, weight: Weight::of(count, segment.period) })
            });
            windows.push((window.times, samples));
            Ok::<(), Error>(())
        })?;
        if !windows.is_empty() {
            let mut code = reader.code();
            add_stand_in(&mut code);
            let label_sets = groups.label_sets.into_texts();
            let mut profile = Profile {
                dictionary: code.dictionary,
                stacks: code.tree,
                label_sets,
                ..Profile::default()
            };
            windows.sort_unstable_by_key(|it| it.0.start);
            for (times, mut samples) in windows {
                samples.iter_mut().for_each(|it| {
                    it.stack = code.stacks[(it.stack as usize).min(code.stacks.len() - 1)]
                });
                end = end.max(times.end);
                let (position, duration) = (segment.position(times.end), times.end - times.start);
                (profile.samples, profile.coverage) = (
                    samples,
                    Coverage { times, duration, period: segment.period, ..Coverage::default() },
                );
                visit(&mut profile, position)?;
            }
        }
        reader.warning.iter().for_each(|it| log::warn!("{it}"));
        from = segment.position(end);
    }
    Ok(from)
}
