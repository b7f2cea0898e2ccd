//! Times and durations as people type them.

use std::time::Duration;

use jiff::civil::{Date, Time};
use jiff::tz::{Offset, TimeZone};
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

/// Those in which the month cannot be taken for the day.
const DATES: [&str; 7] =
    ["%Y-%m-%d", "%Y/%m/%d", "%d/%b/%Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y"];
const WEEKDAYS: [&str; 7] = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"];
/// In seconds, these are from 2001 on. A smaller number could be seconds ago, or a year.
const UNIX_TIMES: std::ops::Range<f64> = 1e9..1e10;

fn time_of_day(word: &str) -> Option<Time> {
    let padded = if word.find(':') == Some(1) { format!("0{word}") } else { word.to_owned() };
    let of_half_day = ["%I%p", "%I:%M%p", "%I:%M:%S%p"].map(|it| Time::strptime(it, word).ok());
    let of_day = padded.parse().ok().filter(|_| padded.find(':') == Some(2));
    of_half_day.into_iter().flatten().next().or(of_day)
}

fn zone(word: &str) -> Option<TimeZone> {
    let sign = match word.as_bytes() {
        b"utc" | b"gmt" | b"z" => return Some(TimeZone::UTC),
        [b'+', ..] => 1,
        [b'-', ..] => -1,
        _ => return None,
    };
    let time = Time::strptime("%H%M", word[1..].replace(':', "")).ok()?;
    let seconds = 3600 * i32::from(time.hour()) + 60 * i32::from(time.minute());
    Offset::from_seconds(sign * seconds).ok().map(TimeZone::fixed)
}

/// A date, a time of day and a zone, in any order. What lacks its day or its year is the latest such.
fn on_calendar(text: &str, now: &ZonedDateTime) -> Option<Timestamp> {
    let text = text.replace(',', " ").replace(" am", "am").replace(" pm", "pm");
    let text = text.strip_suffix('z').map_or(text.clone(), |it| format!("{it} z"));
    let mut words: Vec<&str> = text.split_whitespace().collect();
    words.retain(|it| !WEEKDAYS.contains(it) && *it != "at");
    let zone = words.extract_if(.., |it| zone(it).is_some()).next().and_then(zone);
    let time = words.extract_if(.., |it| time_of_day(it).is_some()).next().and_then(time_of_day);
    let now = zone.map_or(now.clone(), |it| now.with_time_zone(it));
    let date = |text: &str| DATES.iter().find_map(|it| Date::strptime(it, text).ok());
    let day = match &*words.join(" ") {
        "" => now.date().checked_sub(i64::from(time? > now.time()).days()).ok()?,
        "today" => now.date(),
        "yesterday" => now.date().yesterday().ok()?,
        text => date(text).or_else(|| {
            let years = [now.year(), now.year() - 1].into_iter();
            years.filter_map(|year| date(&format!("{text} {year}"))).find(|it| *it <= now.date())
        })?,
    };
    let local = day.to_datetime(time.unwrap_or_default());
    local.to_zoned_datetime(now.time_zone().clone()).ok().map(|it| it.timestamp())
}

/// A duration before `now`, a date or a time of day as logs and people write them, or a Unix time.
pub fn instant(text: &str, now: &ZonedDateTime) -> Result<Timestamp, String> {
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ").to_lowercase();
    let ago = || {
        let length = words.trim_start_matches("now").trim_start_matches([' ', '-']);
        let length = Some(length.trim_end_matches(" ago")).filter(|it| !it.contains(':'))?;
        now.timestamp().checked_sub(duration(length).ok()?).ok()
    };
    let in_iso = || {
        let local = words.parse::<jiff::civil::DateTime>().ok()?;
        local.to_zoned_datetime(now.time_zone().clone()).ok().map(|it| it.timestamp())
    };
    let parsed = match words.parse::<f64>() {
        _ if words == "now" => Some(now.timestamp()),
        Ok(number) => [number, number / 1e3]
            .into_iter()
            .find(|it| UNIX_TIMES.contains(it))
            .and_then(|it| Timestamp::from_millisecond((it * 1e3).round() as i64).ok()),
        Err(_) => {
            words.parse().ok().or_else(|| on_calendar(&words, now)).or_else(in_iso).or_else(ago)
        }
    };
    parsed.ok_or_else(|| match Date::strptime("%d/%m/%Y", words.split(' ').next().unwrap_or_default()) {
        Ok(date) if date.day() <= 12 => format!("{text:?} could start with its day or its month; write it as {date} or the like"),
        _ => format!(
            "{text:?} is not a time such as 5m, 03:12, \"yesterday 03:12\" or 2027-01-02T03:12:00Z"
        ),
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
            ("2027-01-01T12:00", "2027-01-01T11:00:00Z"),
            ("-5m", "2027-01-02T08:55:00Z"),
            ("now-5m", "2027-01-02T08:55:00Z"),
            ("3:12 AM", "2027-01-02T02:12:00Z"),
            ("yesterday at 3pm", "2027-01-01T14:00:00Z"),
            ("03:12Z", "2027-01-02T03:12:00Z"),
            ("2027/1/1 3:12", "2027-01-01T02:12:00Z"),
            ("Dec 31 03:12:45", "2026-12-31T02:12:45Z"),
            ("January 1, 2027", "2026-12-31T23:00:00Z"),
            ("Fri 2027-01-01 03:12:00 UTC", "2027-01-01T03:12:00Z"),
            ("Fri Jan  1 03:12:00 UTC 2027", "2027-01-01T03:12:00Z"),
            ("Fri, 01 Jan 2027 03:12:00 -0230", "2027-01-01T05:42:00Z"),
            ("1798761600", "2027-01-01T00:00:00Z"),
            ("1798761600500", "2027-01-01T00:00:00.5Z"),
        ] {
            assert_eq!(instant(text, &now()), Ok(expected.parse().unwrap()), "{text}");
        }
        for text in ["", "300", "25:00", "01/02/2027", "03:12 CET", "3:12 4:12"] {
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
