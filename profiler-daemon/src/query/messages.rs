//! Between the data model and the API's messages.

use inflight_proto::v1;
use prost_types::Timestamp;

use crate::clock::SECOND;
use crate::profile::{Coverage, Mark, Weight};

pub fn timestamp(nanoseconds: u64) -> Timestamp {
    Timestamp { seconds: (nanoseconds / SECOND) as i64, nanos: (nanoseconds % SECOND) as i32 }
}

/// Times before the epoch, or centuries after, are clamped.
pub fn nanoseconds(time: Timestamp) -> u64 {
    let exact = i128::from(time.seconds) * i128::from(SECOND) + i128::from(time.nanos);
    exact.clamp(0, i64::MAX.into()) as u64
}

impl From<Weight> for Option<v1::Weight> {
    fn from(Weight { samples, nanoseconds }: Weight) -> Self {
        Some(v1::Weight { samples, nanoseconds })
    }
}

impl From<Option<v1::Weight>> for Weight {
    fn from(weight: Option<v1::Weight>) -> Self {
        let v1::Weight { samples, nanoseconds } = weight.unwrap_or_default();
        Self { samples, nanoseconds }
    }
}

impl From<Mark> for v1::Marker {
    fn from(Mark { name, times, pid }: Mark) -> Self {
        Self { name, start: Some(timestamp(times.start)), end: Some(timestamp(times.end)), pid }
    }
}

impl From<v1::Marker> for Mark {
    fn from(v1::Marker { name, start, end, pid }: v1::Marker) -> Self {
        let [start, end] = [start, end].map(|time| time.map_or(0, nanoseconds));
        Self { name, times: start..end.max(start), pid }
    }
}

impl From<Coverage> for Option<v1::Coverage> {
    fn from(Coverage { times, duration, period, event, warnings }: Coverage) -> Self {
        let [start, end] =
            [times.start, times.end].map(|it| (times.start != 0).then(|| timestamp(it)));
        Some(v1::Coverage {
            start,
            end,
            duration_nanoseconds: duration,
            period_nanoseconds: period,
            event,
            warnings,
        })
    }
}

impl From<Option<v1::Coverage>> for Coverage {
    fn from(coverage: Option<v1::Coverage>) -> Self {
        let it = coverage.unwrap_or_default();
        let [start, end] = [it.start, it.end].map(|time| time.map_or(0, nanoseconds));
        Self {
            times: start..end.max(start),
            duration: it.duration_nanoseconds,
            period: it.period_nanoseconds,
            event: it.event,
            warnings: it.warnings,
        }
    }
}
