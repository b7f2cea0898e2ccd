//! What changed between two selections, and whether sampling alone could explain it.

use foldhash::HashMap;
use inflight_proto::v1::{Change, GetDiffRequest, GetDiffResponse, GetTopRequest, GetTopResponse};
use inflight_proto::v1::{Cost, Ranking};

use super::messages::{nanoseconds, timestamp};
use super::source::{Cancel, Source};
use super::{Error, Result, limit, top};
use crate::profile::{Coverage, Weight};

/// In standard deviations. With thousands of functions, a lower bar would always flag some.
const SIGNIFICANT: f64 = 3.0;

/// Puts the weights of two sides on one scale. The base comes first in each pair.
pub struct Comparison {
    /// Whether that is each side's total, because times are unknown, and not its duration.
    pub is_share: bool,
    /// What each side's values are divided by.
    divisors: [f64; 2],
    /// The second side's share of a function's samples, if nothing has changed.
    expected_share: f64,
}

impl Comparison {
    pub fn new(sides: [(&Coverage, Weight); 2]) -> Self {
        let is_share = sides.iter().any(|(it, _)| it.duration == 0 || it.period == 0);
        let divisors = sides.map(|(it, total)| if is_share { total.value() } else { it.duration });
        let exposures = sides.map(|(coverage, total)| match total.nanoseconds {
            _ if is_share => total.samples as f64,
            0 => coverage.duration as f64 / coverage.period as f64,
            time => coverage.duration as f64 * total.samples as f64 / time as f64,
        });
        Self {
            is_share,
            divisors: divisors.map(|it| it.max(1) as f64),
            expected_share: exposures[1] / (exposures[0] + exposures[1]),
        }
    }

    pub fn amounts(&self, weights: [Weight; 2]) -> [f64; 2] {
        [0, 1].map(|side| weights[side].value() as f64 / self.divisors[side])
    }

    /// If nothing has changed, each sample fell on one side or the other like a tossed coin.
    pub fn is_noise(&self, weights: [Weight; 2]) -> bool {
        let ([before, after], share) = (weights.map(|it| it.samples as f64), self.expected_share);
        let (count, excess) = (before + after, after - (before + after) * share);
        // The bell curve overrates a few samples where hardly any were due; this allows for that.
        let skew = (1.0 - 2.0 * share) * excess.signum() * (SIGNIFICANT.powi(2) - 1.0) / 6.0;
        let deviation = (count * share * (1.0 - share)).sqrt();
        excess.abs() - 0.5 <= SIGNIFICANT * deviation + skew.max(0.0)
    }

    fn change(&self, name: &str, weights: [Weight; 2]) -> Change {
        let ([before, after], is_noise) = (self.amounts(weights), self.is_noise(weights));
        Change { name: name.to_owned(), before, after, change: after - before, is_noise }
    }
}

/// The questions for the base and for the selection, whose answers [`compare`] takes.
pub fn unabridged(request: &GetDiffRequest) -> [GetTopRequest; 2] {
    let ranking = Some(Ranking { limit: u32::MAX, ..request.ranking.clone().unwrap_or_default() });
    [&request.base, &request.selection]
        .map(|selection| GetTopRequest { selection: selection.clone(), ranking: ranking.clone() })
}

pub fn compare(sides: [GetTopResponse; 2], request: &GetDiffRequest) -> Result<GetDiffResponse> {
    let ranking = request.ranking.clone().unwrap_or_default();
    let coverages = sides.each_ref().map(|it| Coverage::from(it.coverage.clone()));
    let totals = sides.each_ref().map(|it| Weight::from(it.total));
    for (side, name) in ["the base", "the range"].into_iter().enumerate() {
        if coverages[side].duration == 0 && totals[side].value() == 0 {
            return Err(Error::Invalid(format!("nothing was recorded in {name}")));
        }
    }
    let comparison = Comparison::new([0, 1].map(|side| (&coverages[side], totals[side])));
    let mut pairs: HashMap<&str, [Weight; 2]> = HashMap::default();
    for (side, top) in sides.iter().enumerate() {
        for Cost { name, self_, total } in &top.rows {
            let weight = Weight::from(*if ranking.by_total { total } else { self_ });
            if weight.value() != 0 {
                pairs.entry(name).or_default()[side] = weight;
            }
        }
    }
    let mut rows: Vec<Change> =
        pairs.into_iter().map(|(name, weights)| comparison.change(name, weights)).collect();
    // Real changes are kept before larger ones that are noise.
    rows.sort_unstable_by(|a, b| {
        let size = b.change.abs().total_cmp(&a.change.abs());
        a.is_noise.cmp(&b.is_noise).then(size).then_with(|| a.name.cmp(&b.name))
    });
    rows.truncate(limit(ranking.limit));
    rows.sort_by(|a, b| b.change.total_cmp(&a.change));
    let [base_coverage, coverage] = sides.map(|it| it.coverage);
    let (total, is_share) = (Some(comparison.change("", totals)), comparison.is_share);
    Ok(GetDiffResponse { coverage, base_coverage, total, rows, is_share })
}

pub fn diff(
    source: &dyn Source,
    request: &GetDiffRequest,
    cancel: &Cancel,
) -> Result<GetDiffResponse> {
    let [mut base, selection] = unabridged(request);
    let after = top(source, &selection, cancel)?;
    // Where the base ends as the selection begins, the window around that moment is in one only.
    if let Some((base, selection)) = base.selection.as_mut().zip(selection.selection)
        && let Some(start) = after.coverage.as_ref().and_then(|it| it.start)
        && base.until.is_some_and(|it| Some(it) == selection.since)
    {
        let [since, until] = [base.since, base.until].map(|it| it.map_or(0, nanoseconds));
        base.until = Some(timestamp(nanoseconds(start).clamp(since.min(until), until)));
    }
    compare([top(source, &base, cancel)?, after], request)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{RngAlgorithm, TestRng};

    use super::*;
    use crate::clock::SECOND;

    fn comparison(sides: [(u64, u64); 2]) -> Comparison {
        let coverages = sides.map(|(seconds, rate)| Coverage {
            duration: seconds * SECOND,
            period: SECOND / rate,
            ..Coverage::default()
        });
        Comparison::new(coverages.each_ref().map(|it| (it, Weight::of(1000, it.period))))
    }

    #[test]
    fn rates_allow_for_length_and_frequency() {
        let comparison = comparison([(100, 20), (10, 100)]);
        let weights = |after| [Weight::of(1000, SECOND / 20), Weight::of(after, SECOND / 100)];
        assert_eq!(comparison.amounts(weights(500)), [0.5, 0.5]);
        assert!(comparison.is_noise(weights(540)) && !comparison.is_noise(weights(620)));
    }

    #[test]
    fn equal_work_is_almost_never_called_a_change() {
        let mut random = TestRng::deterministic_rng(RngAlgorithm::ChaCha);
        for (base_seconds, samples) in [(60, 12), (60, 300), (6000, 3), (6000, 100), (1, 50)] {
            let comparison = comparison([(base_seconds, 19), (60, 19)]);
            let alarms = (0..2000).filter(|_| {
                let after = (0..samples).filter(|_| random.next_u64() % (base_seconds + 60) < 60);
                let after = after.count() as u64;
                !comparison.is_noise([samples - after, after].map(|it| Weight::of(it, 1)))
            });
            assert!(alarms.count() <= 10, "{base_seconds} s, {samples} samples");
        }
    }
}
