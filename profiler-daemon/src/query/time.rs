//! Times and durations as people type them.

use std::time::Duration;

use jiff::civil::{DateTime, Time};
use jiff::{Span, SpanRelativeTo, Timestamp, ToSpan, ZonedDateTime};

/// Such as `30s`, `1h30m` or `2 days`. A bare number is seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let text = text.trim().to_lowercase();
    let spelled = || {
        let span: Span = text.parse().ok()?;
        span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
    };
    let parsed =
        text.parse().ok().map_or_else(spelled, |seconds| Duration::try_from_secs_f64(seconds).ok());
    parsed.ok_or_else(|| format!("{text:?} is not a duration such as 30s, 5m or 1h30m"))
}

/// A duration before `now`, the latest such time of day, `yesterday 03:12`, a local date and
/// time, or RFC 3339.
pub fn instant(text: &str, now: &ZonedDateTime) -> Result<Timestamp, String> {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    let time_of_day = |text: &str| {
        let padded = if text.find(':')? == 1 { format!("0{text}") } else { text.to_owned() };
        padded.parse::<Time>().ok().filter(|_| text.find(':') <= Some(2))
    };
    let local = |time: DateTime| {
        time.to_zoned_datetime(now.time_zone().clone()).ok().map(|it| it.timestamp())
    };
    let days_ago =
        |days: i64, time: Time| local(now.date().checked_sub(days.days()).ok()?.to_datetime(time));
    let parsed = match words.split_once(' ') {
        _ if words == "now" => Some(now.timestamp()),
        // Seconds ago, or a year, or a Unix time?
        _ if words.parse::<f64>().is_ok() => None,
        _ if words == "today" => days_ago(0, Time::midnight()),
        _ if words == "yesterday" => days_ago(1, Time::midnight()),
        Some(("today", time)) => time_of_day(time).and_then(|time| days_ago(0, time)),
        Some(("yesterday", time)) => time_of_day(time).and_then(|time| days_ago(1, time)),
        _ => time_of_day(&words)
            .and_then(|time| days_ago((time > now.time()).into(), time))
            .or_else(|| words.parse().ok())
            .or_else(|| words.parse().ok().and_then(local))
            .or_else(|| {
                now.timestamp().checked_sub(duration(words.trim_end_matches(" ago")).ok()?).ok()
            }),
    };
    parsed.ok_or_else(|| {
        format!(
            "{text:?} is not a time such as 5m, 03:12, \"yesterday 03:12\" or 2027-01-02T03:12:00Z"
        )
    })
}

/// As [`instant`], for the API. A time before 1970 becomes the first after it.
pub fn timestamp(text: &str, now: &ZonedDateTime) -> Result<prost_types::Timestamp, String> {
    let nanoseconds = instant(text, now)?.as_nanosecond().clamp(1, i64::MAX.into());
    Ok(super::messages::timestamp(nanoseconds as u64))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn now() -> ZonedDateTime {
        "2027-01-02T10:00:00+01:00[+01:00]".parse().unwrap()
    }

    #[test]
    fn each_spelling_gives_its_instant() {
        for (text, expected) in [
            (" 1H 30M ", "2027-01-02T07:30:00Z"),
            ("2 days ago", "2026-12-31T09:00:00Z"),
            ("yesterday", "2026-12-31T23:00:00Z"),
            ("3:12", "2027-01-02T02:12:00Z"),
            ("23:00:05", "2027-01-01T22:00:05Z"),
            ("Yesterday  03:12", "2027-01-01T02:12:00Z"),
            ("2027-01-01 12:00", "2027-01-01T11:00:00Z"),
            ("2027-01-01T12:00:00-05:00", "2027-01-01T17:00:00Z"),
        ] {
            assert_eq!(instant(text, &now()), Ok(expected.parse().unwrap()), "{text}");
        }
        for text in ["", "300", "25:00", "01/02/2027", "-5m"] {
            assert!(instant(text, &now()).is_err(), "{text}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn durations_add_their_parts(hours in 0..999u64, minutes in 0..999u64, seconds in 0..999u64, gap in " ?") {
            let expected = Duration::from_secs(3600 * hours + 60 * minutes + seconds);
            prop_assert_eq!(duration(&format!("{hours}h{gap}{minutes}m{gap}{seconds}s")), Ok(expected));
        }
    }
}
