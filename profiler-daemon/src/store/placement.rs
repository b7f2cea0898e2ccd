//! Keeps segments apart in time when the wall clock has been set back.

use std::ops::Range;

/// How far back to show each segment, given oldest first as they were written.
///
/// One that overlaps a later one, or lies in the future, was stamped by a clock that has since been
/// corrected. It moves back to end where the next one starts.
pub fn shifts(stamped: &[Range<u64>], now: u64) -> Vec<u64> {
    let mut placed: Vec<Range<u64>> = Vec::with_capacity(stamped.len());
    let mut earliest = u64::MAX;
    for times in stamped.iter().rev() {
        let overlaps = |it: &Range<u64>| it.start < times.end && times.start < it.end;
        let is_misplaced = times.end > now || (times.end > earliest && placed.iter().any(overlaps));
        let next = placed.iter().rev().find(|it| !it.is_empty()).map_or(now, |it| it.start);
        // A clock that has fallen back to 1970 is the one that is wrong.
        let shift = Some(times.end.saturating_sub(next)).filter(|&it| it <= times.start);
        let shift = shift.filter(|_| is_misplaced).unwrap_or(0);
        placed.push(times.start - shift..times.end - shift);
        earliest = earliest.min(times.start - shift);
    }
    stamped.iter().zip(placed.iter().rev()).map(|(before, after)| before.end - after.end).collect()
}

#[cfg(test)]
mod tests {
    use super::shifts;

    #[test]
    fn only_segments_of_a_wrong_clock_move() {
        // Gaps, and a clock that was set forward.
        assert_eq!(shifts(&[1000..1100, 1100..1200, 5000..5100], 5100), [0, 0, 0]);
        // Set back by 150.
        assert_eq!(shifts(&[1000..1100, 1100..1200, 1050..1060], 1060), [150, 150, 0]);
        assert_eq!(shifts(&[1000..1100, 1100..1200, 1050..2000], 2000), [150, 150, 0]);
        // Far ahead for a while.
        assert_eq!(shifts(&[1000..1100, 9100..9110, 1110..1200], 1200), [0, 8000, 0]);
        // A boot in 1970, during it and after it.
        assert_eq!(shifts(&[1000..1100, 5..10], 10), [0, 0]);
        assert_eq!(shifts(&[1000..1100, 5..10, 1120..1200], 1200), [0, 0, 0]);
    }
}
