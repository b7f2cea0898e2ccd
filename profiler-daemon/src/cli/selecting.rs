//! The options that choose samples, which the views share.

use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use clap::Args;
use inflight_proto::v1::{LabelMatcher, Selection};
use jiff::ZonedDateTime;
use prost_types::Timestamp;

use super::Socket;
use crate::api::client::Client;
use crate::clock::MINUTE;
use crate::pipeline::event::did_you_mean;
use crate::query::messages::{nanoseconds, timestamp};
use crate::query::{self, parse_matcher};
use crate::symbols::nearest;

pub const HELP: &str = "A TIME is 5m or 1h30m before now, 03:12, \"yesterday 03:12\", RFC 3339, or @ and a marker.\n\
    A MATCHER is KEY=VALUE, KEY!=VALUE, KEY=~REGEX or KEY!~REGEX. The daemon's labels are process, \
    executable, pid, thread, user, container, unit and state, and in Kubernetes node, namespace, pod, container_name and workload; event=NAME chooses another history.";

#[derive(Args)]
pub struct Selecting {
    /// From this time [default: the start of the history]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = time)]
    since: Option<When>,
    /// Up to this time [default: now]
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = time)]
    until: Option<When>,
    /// The minute that starts at this time, or a marker's span
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = time, conflicts_with_all = ["since", "until"])]
    at: Option<When>,
    /// Only samples whose labels match; may be repeated
    #[arg(short, long = "label", value_name = "MATCHER", value_parser = parse_matcher)]
    labels: Vec<LabelMatcher>,
}

/// A time as it was given.
#[derive(Clone)]
pub enum When {
    At(Timestamp),
    Marker(String),
}

/// A start and an end, either of which may be open.
pub type Times = (Option<Timestamp>, Option<Timestamp>);

pub fn instant(text: &str) -> Result<Timestamp, String> {
    // One moment for all options, so that "5m" is the same in each.
    static NOW: LazyLock<ZonedDateTime> = LazyLock::new(ZonedDateTime::now);
    query::time::timestamp(text, &NOW)
}

pub fn time(text: &str) -> Result<When, String> {
    let marker = text.trim().strip_prefix('@').map(|name| Ok(When::Marker(name.trim().to_owned())));
    marker.unwrap_or_else(|| instant(text).map(When::At))
}

impl When {
    /// Of markers with one name, that of the latest.
    async fn span(&self, socket: &Socket) -> Result<Times> {
        let name = match self {
            Self::At(time) => return Ok((Some(*time), Some(*time))),
            Self::Marker(name) => name,
        };
        let markers = Client::connect(&socket.path).await?.markers().await?;
        let found = markers.iter().rfind(|it| it.name.to_lowercase() == name.to_lowercase());
        found.map(|it| (it.start, it.end)).with_context(|| {
            format!(
                "there is no marker {name:?}{}",
                did_you_mean(&nearest(name, markers.iter().map(|it| &it.name)))
            )
        })
    }
}

/// From the start of `since` to the end of `until`. `at` is a span, or the minute from an instant.
pub async fn times([since, until, at]: [&Option<When>; 3], socket: &Socket) -> Result<Times> {
    let span = async |when: &Option<When>| match when {
        Some(when) => when.span(socket).await,
        None => Ok((None, None)),
    };
    Ok(match span(at).await? {
        (Some(start), end) if end == Some(start) => {
            (end, Some(timestamp(nanoseconds(start) + MINUTE)))
        }
        (None, _) => (span(since).await?.0, span(until).await?.1),
        span => span,
    })
}

impl Selecting {
    pub async fn selection(&self, socket: &Socket) -> Result<Selection> {
        let (since, until) = times([&self.since, &self.until, &self.at], socket).await?;
        let is_ordered = since.zip(until).is_none_or(|(a, b)| nanoseconds(a) <= nanoseconds(b));
        ensure!(is_ordered, "--until is before --since");
        Ok(Selection { since, until, matchers: self.labels.clone() })
    }
}
