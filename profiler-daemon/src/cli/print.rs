//! What the views' tables have in common.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::Result;
use inflight_proto::v1;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};
use serde::Serialize;

use crate::formats::{is_unprintable, printable};
use crate::pipeline::event;
use crate::profile::{Coverage, Weight};
use crate::query::messages::nanoseconds;

/// Prints an answer as JSON, or as `table` has it.
pub fn answer(
    answer: &impl Serialize,
    is_json: bool,
    table: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match is_json {
        true => write_json(&serde_json::to_string_pretty(answer)?, &mut out)?,
        false => table(&mut out)?,
    }
    Ok(out.flush()?)
}

pub fn json_line(value: &serde_json::Value) -> io::Result<()> {
    write_json(&value.to_string(), &mut io::stdout().lock())
}

/// JSON itself escapes only some of what can steer a terminal.
fn write_json(json: &str, out: &mut dyn Write) -> io::Result<()> {
    let mut written = 0;
    for (at, found) in json.match_indices(|it| it != '\n' && is_unprintable(it)) {
        write!(out, "{}\\u{:04x}", &json[written..at], found.encode_utf16().sum::<u16>())?;
        written = at + found.len();
    }
    writeln!(out, "{}", &json[written..])
}

pub fn warn(warnings: &[String]) {
    warnings.iter().for_each(|warning| log::warn!("{}", printable(warning)));
}

pub fn warn_of(coverage: &Option<v1::Coverage>) {
    coverage.iter().for_each(|it| warn(&it.warnings));
}

pub fn local(time: Option<prost_types::Timestamp>) -> ZonedDateTime {
    let instant = Timestamp::from_nanosecond(time.map_or(0, nanoseconds).into());
    instant.unwrap_or_default().to_zoned_datetime(TimeZone::system())
}

/// A name or a label's value, which may be empty.
pub fn shown(text: &str) -> String {
    printable(if text.is_empty() { "(none)" } else { text })
}

/// A row's name. On a terminal it is cut to what is left of the line.
pub fn name(name: &str, column: usize) -> String {
    let size =
        rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|_| io::stdout().is_terminal());
    let width = size.map(|it| usize::from(it.ws_col)).filter(|&it| it != 0);
    let room = width.map_or(usize::MAX, |it| it.saturating_sub(column).max(20));
    let name = shown(name);
    if name.chars().count() > room {
        name.chars().take(room - 1).chain(['…']).collect()
    } else {
        name
    }
}

pub fn duration(nanoseconds: u64) -> String {
    match nanoseconds as f64 / 1e9 {
        seconds @ ..0.9995 => format!("{:.0} ms", seconds * 1e3),
        seconds @ ..120.0 => format!("{seconds:.1} s"),
        seconds @ ..7200.0 => format!("{:.1} min", seconds / 60.0),
        seconds => format!("{:.1} h", seconds / 3600.0),
    }
}

/// CPU time or, if a file gives none, samples.
pub fn amount(weight: impl Into<Weight>) -> String {
    match weight.into() {
        Weight { nanoseconds: 0, samples } => samples.to_string(),
        Weight { nanoseconds, .. } => duration(nanoseconds),
    }
}

pub fn percent(part: impl Into<Weight>, whole: impl Into<Weight>) -> String {
    format!("{:5.1}%", 100.0 * part.into().value() as f64 / whole.into().value().max(1) as f64)
}

/// Such as `2027-01-02 03:12:00 to 03:13:00`.
pub fn range(coverage: &Option<v1::Coverage>) -> Option<String> {
    let coverage = coverage.as_ref().filter(|it| it.start.is_some())?;
    let [start, end] = [coverage.start, coverage.end].map(local);
    let end = end.strftime(if start.date() == end.date() { "%T" } else { "%F %T" });
    Some(format!("{} to {end}", start.strftime("%F %T")))
}

/// One line on what an answer is made of.
pub fn heading(coverage: &Option<v1::Coverage>, total: Option<v1::Weight>) -> String {
    let (total, duration) = (Weight::from(total), Coverage::from(coverage.clone()).duration);
    let mut line = range(coverage).map(|it| it + ": ").unwrap_or_default();
    match total.samples {
        0 if line.is_empty() => return "No samples.".to_owned(),
        count if total.nanoseconds == 0 => {
            line += &format!("{count} {}", amount_unit(coverage, total))
        }
        samples => line += &format!("{samples} samples"),
    }
    if total.nanoseconds != 0 && duration != 0 {
        let rate = total.nanoseconds as f64 / duration as f64;
        let what = match event(coverage) {
            "" => "CPUs busy",
            event::OFF_CPU => "threads waiting",
            _ => "threads",
        };
        line += &format!(", {rate:.2} {what} for {}", self::duration(duration));
    }
    line
}

fn event(coverage: &Option<v1::Coverage>) -> &str {
    coverage.as_ref().map_or("", |it| &it.event)
}

/// The title of a column of amounts.
pub fn amount_unit(coverage: &Option<v1::Coverage>, total: Weight) -> &'static str {
    match (event(coverage), total.nanoseconds) {
        ("", 0) => "samples",
        ("", _) => "cpu",
        (event::ALLOC, _) => "bytes",
        (_, 0) => "events",
        _ => "time",
    }
}

/// The title of a column of amounts for each second.
pub fn rate_unit(coverage: &Option<v1::Coverage>) -> &'static str {
    match event(coverage) {
        "" => "cpus",
        event::OFF_CPU | event::WALL => "threads",
        _ => "per s",
    }
}
