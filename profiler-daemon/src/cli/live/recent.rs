//! The last few windows, and their rankings.

use std::time::Duration;

use inflight_proto::v1::{
    GetTopRequest, GetTopResponse, LabelMatcher, Ranking, RowKind, Selection,
};

use crate::profile::Profile;
use crate::query::{self, Cancel};

pub struct Recent {
    /// The label whose values are listed.
    pub key: String,
    span: Duration,
    windows: Vec<Profile>,
}

impl Recent {
    pub fn new(key: String, span: Duration) -> Self {
        Self { key, span, windows: Vec::new() }
    }

    pub fn add(&mut self, window: Profile) {
        let end = window.coverage.times.end;
        self.windows
            .retain(|it| Duration::from_nanos(it.coverage.times.start.abs_diff(end)) <= self.span);
        self.windows.push(window);
    }

    /// It can fail only for want of the label, when there are no samples to rank.
    fn top(&self, matchers: Vec<LabelMatcher>, ranking: Ranking) -> GetTopResponse {
        let selection = Some(Selection { matchers, ..Selection::default() });
        let request = GetTopRequest { selection, ranking: Some(ranking) };
        query::top(&self.windows, &request, &Cancel::default()).unwrap_or_default()
    }

    pub fn values(&self) -> GetTopResponse {
        let (kind, label) = (RowKind::Label.into(), self.key.clone());
        self.top(Vec::new(), Ranking { kind, label, limit: 500, ..Ranking::default() })
    }

    /// Of one value, or of all.
    pub fn functions(&self, value: Option<&str>, by_total: bool, limit: u32) -> GetTopResponse {
        let matcher =
            |value: &str| LabelMatcher { key: self.key.clone(), value: value.into(), kind: 0 };
        self.top(
            Vec::from_iter(value.map(matcher)),
            Ranking { by_total, limit, ..Ranking::default() },
        )
    }
}
