//! Order statistics, which a few disturbed runs do not move.

fn sorted(values: impl IntoIterator<Item = f64>) -> Vec<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    values
}

pub fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let values = sorted(values);
    let upper = values.get(values.len() / 2)?;
    Some((values[(values.len() - 1) / 2] + upper) / 2.0)
}

/// A 95% confidence interval for the median, from the sign test: it assumes no distribution.
/// Fewer than six values give none.
pub fn median_interval(values: impl IntoIterator<Item = f64>) -> Option<(f64, f64)> {
    let values = sorted(values);
    let n = values.len() as f64;
    let rank = ((n + 1.0 - 1.96 * n.sqrt()) / 2.0).floor() as usize;
    (rank > 0 && values.len() >= 6).then(|| (values[rank - 1], values[values.len() - rank]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn medians() {
        assert_eq!(median([]), None);
        assert_eq!(median([9.0, 1.0, 2.0]), Some(2.0));
        assert_eq!(median([9.0, 1.0, 2.0, 3.0]), Some(2.5));
    }

    #[test]
    fn intervals_match_the_binomial_table() {
        let interval = |n| median_interval((1..=n).map(f64::from));
        assert_eq!(interval(5), None);
        assert_eq!(interval(10), Some((2.0, 9.0)));
        assert_eq!(interval(40), Some((14.0, 27.0)));
    }
}
