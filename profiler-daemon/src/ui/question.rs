//! The parameters of the page's requests. Times and matchers are written as on the command line.

use anyhow::{Error, Result};
use inflight_proto::v1::{Ranking, Selection};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

use crate::query::{self, parse_matcher, ranking_by};

const ROWS: u32 = 200;

pub struct Question {
    parameters: Vec<(String, String)>,
    now: ZonedDateTime,
}

impl Question {
    pub fn new(parameters: Vec<(String, String)>) -> Self {
        // Through a tunnel, 03:12 is the browser's.
        let named =
            parameters.iter().find(|it| it.0 == "zone").and_then(|it| TimeZone::get(&it.1).ok());
        Self {
            now: Timestamp::now().to_zoned_datetime(named.unwrap_or_else(TimeZone::system)),
            parameters,
        }
    }

    fn all(&self, name: String) -> impl Iterator<Item = &str> {
        self.parameters.iter().filter(move |it| it.0 == name && !it.1.is_empty()).map(|it| &*it.1)
    }

    /// Empty if it is not given.
    pub fn text(&self, name: &str) -> String {
        self.all(name.to_owned()).next().unwrap_or_default().to_owned()
    }

    fn selection_under(&self, prefix: &str) -> Result<Option<Selection>> {
        let all = |name| self.all(format!("{prefix}{name}"));
        let time =
            |name| all(name).next().map(|it| query::time::timestamp(it, &self.now)).transpose();
        let parse = || {
            let matchers = all("label").map(parse_matcher).collect::<Result<_, _>>()?;
            Ok(Some(Selection { since: time("since")?, until: time("until")?, matchers }))
        };
        parse().map_err(Error::msg::<String>)
    }

    pub fn selection(&self) -> Result<Option<Selection>> {
        self.selection_under("")
    }

    /// `None` unless two selections are compared.
    pub fn base(&self) -> Result<Option<Selection>> {
        if self.text("base_since").is_empty() { Ok(None) } else { self.selection_under("base_") }
    }

    pub fn ranking(&self) -> Option<Ranking> {
        let (by_total, containing) = (self.text("sort") == "total", self.text("find"));
        Some(Ranking { by_total, containing, limit: ROWS, ..ranking_by(&self.text("rows")) })
    }
}
