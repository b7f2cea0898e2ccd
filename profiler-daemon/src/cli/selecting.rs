//! The options that choose samples, which the views share.

use std::sync::LazyLock;

use anyhow::{Result, ensure};
use clap::Args;
use inflight_proto::v1::{LabelMatcher, Selection};
use jiff::ZonedDateTime;
use prost_types::Timestamp;

use crate::clock::MINUTE;
use crate::query::messages::{nanoseconds, timestamp};
use crate::query::{self, parse_matcher};

pub const HELP: &str = "A TIME is 5m or 1h30m before now, 03:12, \"yesterday 03:12\", or RFC 3339.\n\
    A MATCHER is KEY=VALUE, KEY!=VALUE, KEY=~REGEX or KEY!~REGEX. The daemon's labels are process, \
    executable, pid, thread, user, container and unit.";

#[derive(Args)]
pub struct Selecting {
    /// From this time [default: the start of the history]
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Up to this time [default: now]
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<Timestamp>,
    /// The minute that starts at this time
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with_all = ["since", "until"])]
    at: Option<Timestamp>,
    /// Only samples whose labels match; may be repeated
    #[arg(short, long = "label", value_name = "MATCHER", value_parser = parse_matcher)]
    labels: Vec<LabelMatcher>,
}

pub fn time(text: &str) -> Result<Timestamp, String> {
    // One moment for all options, so that "5m" is the same in each.
    static NOW: LazyLock<ZonedDateTime> = LazyLock::new(ZonedDateTime::now);
    query::time::timestamp(text, &NOW)
}

pub fn minute_from(start: Timestamp) -> (Option<Timestamp>, Option<Timestamp>) {
    (Some(start), Some(timestamp(nanoseconds(start) + MINUTE)))
}

impl Selecting {
    pub fn selection(&self) -> Result<Selection> {
        let (since, until) = self.at.map_or((self.since, self.until), minute_from);
        let is_ordered = since.zip(until).is_none_or(|(a, b)| nanoseconds(a) <= nanoseconds(b));
        ensure!(is_ordered, "--until is before --since");
        Ok(Selection { since, until, matchers: self.labels.clone() })
    }
}
