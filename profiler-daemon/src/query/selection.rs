//! Which samples a question is about.

use std::ops::Range;

use inflight_proto::v1::{self, LabelMatcher, MatchKind};
use regex_lite::{Regex, RegexBuilder};

use super::messages::nanoseconds;
use super::{Error, Result};

const MAX_MATCHERS: usize = 64;
const MAX_REGEX_BYTES: usize = 1 << 20;

pub struct Selection {
    /// In nanoseconds since the Unix epoch. A window that overlaps them counts whole.
    pub times: Range<u64>,
    pub matchers: Vec<Matcher>,
}

pub struct Matcher {
    pub key: String,
    value: String,
    regex: Option<Regex>,
    is_negated: bool,
}

impl Selection {
    pub fn new(selection: &Option<v1::Selection>) -> Result<Self> {
        let v1::Selection { since, until, matchers } = &selection.clone().unwrap_or_default();
        let times = since.map_or(0, nanoseconds)..until.map_or(u64::MAX, nanoseconds);
        if times.start > times.end {
            return Err(Error::Invalid("the range ends before it starts".to_owned()));
        }
        if matchers.len() > MAX_MATCHERS {
            return Err(Error::Invalid(format!("at most {MAX_MATCHERS} matchers can be given")));
        }
        let matchers = matchers.iter().map(|it| Matcher::new(it).map_err(Error::Invalid));
        Ok(Self { times, matchers: matchers.collect::<Result<_>>()? })
    }
}

impl Matcher {
    fn new(matcher: &LabelMatcher) -> std::result::Result<Self, String> {
        let LabelMatcher { key, value, kind } = matcher;
        let kind = MatchKind::try_from(*kind).map_err(|_| format!("{kind} is no kind of match"))?;
        let build = |pattern: &str| RegexBuilder::new(pattern).size_limit(MAX_REGEX_BYTES).build();
        // Alone first, so that a stray bracket cannot undo the anchors.
        let compile = || build(value).and_then(|_| build(&format!("^(?s:{value})$")));
        let regex =
            matches!(kind, MatchKind::Regex | MatchKind::NotRegex).then(compile).transpose();
        Ok(Self {
            key: key.trim().to_owned(),
            value: value.clone(),
            regex: regex
                .map_err(|error| format!("{value:.80?} is no regular expression: {error}"))?,
            is_negated: matches!(kind, MatchKind::NotEqual | MatchKind::NotRegex),
        })
    }

    pub fn admits(&self, value: &str) -> bool {
        self.regex.as_ref().map_or(value == self.value, |it| it.is_match(value)) != self.is_negated
    }
}

/// `KEY=VALUE`, `KEY!=VALUE`, `KEY=~REGEX` or `KEY!~REGEX`. Quotes keep a value's outer spaces.
pub fn parse_matcher(text: &str) -> std::result::Result<LabelMatcher, String> {
    const FORM: &str = "write it as KEY=VALUE, KEY!=VALUE, KEY=~REGEX or KEY!~REGEX";
    const OPERATORS: [(&str, MatchKind); 5] = [
        ("=~", MatchKind::Regex),
        ("!~", MatchKind::NotRegex),
        ("!=", MatchKind::NotEqual),
        ("==", MatchKind::Equal),
        ("=", MatchKind::Equal),
    ];
    let (key, rest) = text.split_at(text.find(['=', '!']).ok_or(FORM)?);
    let split = |&(operator, kind)| Some((rest.strip_prefix::<&str>(operator)?.trim(), kind));
    let (value, kind) = OPERATORS.iter().find_map(split).ok_or(FORM)?;
    let value = value.strip_prefix('"').and_then(|it| it.strip_suffix('"')).unwrap_or(value);
    let matcher =
        LabelMatcher { key: key.trim().to_owned(), value: value.to_owned(), kind: kind.into() };
    Matcher::new(&matcher).map(|_| matcher)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::profile::Labels;

    fn admits(matcher: &str, value: &str) -> bool {
        let labels = Labels::join([("unit", "x"), ("process", value)]);
        let matcher = Matcher::new(&parse_matcher(matcher).unwrap()).unwrap();
        matcher.admits(Labels(&labels).get(&matcher.key))
    }

    #[test]
    fn a_regular_expression_must_match_the_whole_value() {
        assert!(admits("process=~ng.*|sh", "nginx") && admits("process=~ng.*|sh", "sh"));
        assert!(!admits("process=~ng.*|sh", "bash") && admits("process!~ng", "nginx"));
        assert!(admits("user=", "any") && admits("user=~.*", "any"));
        for bad in ["process", "process!x", "process=~(", "process=~a)|(b"] {
            assert!(parse_matcher(bad).is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn a_quoted_value_matches_itself_alone(value in "[^\0]{0,12}", gap in " ?") {
            let [equal, unequal] = ["=", "!="].map(|it| format!("Process{gap}{it}{gap}\"{value}\"{gap}"));
            prop_assert!(admits(&equal, &value) && !admits(&unequal, &value));
            let other = value + "x";
            prop_assert!(!admits(&equal, &other) && admits(&unequal, &other));
        }
    }
}
