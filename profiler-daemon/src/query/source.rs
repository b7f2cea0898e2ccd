//! Where samples come from. A source hands them over a part at a time, so that a view holds only
//! its own sums.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use itertools::Itertools;

use super::groups::Groups;
use super::{Error, Result, Selection};
use crate::profile::{Coverage, Dictionary, Labels, Profile, Sample, Stacks, Texts, key};
use crate::store::History;

/// Stops the work of the queries that were given a clone of it.
#[derive(Clone, Default)]
pub struct Cancel(Arc<AtomicBool>);

impl Cancel {
    pub fn set(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn check(&self) -> Result<()> {
        if self.0.load(Ordering::Relaxed) { Err(Error::Cancelled) } else { Ok(()) }
    }
}

pub struct Scan<'a> {
    pub selection: &'a Selection,
    /// The labels to keep. `None` is all that cost nothing.
    pub group_by: Option<&'a [String]>,
    /// If not, a part's samples need have no stacks.
    pub stacks: bool,
    pub cancel: &'a Cancel,
}

pub struct Part<'a> {
    pub dictionary: &'a Dictionary,
    pub stacks: &'a Stacks,
    pub label_sets: &'a Texts,
    pub samples: &'a [Sample],
}

impl<'a> From<&'a Profile> for Part<'a> {
    fn from(Profile { dictionary, stacks, label_sets, samples, .. }: &'a Profile) -> Self {
        Self { dictionary, stacks, label_sets, samples }
    }
}

pub trait Source {
    /// Every label that a sample might have.
    fn keys(&self) -> BTreeSet<&str>;

    fn scan(&self, scan: &Scan, visit: &mut dyn FnMut(Part) -> Result<()>) -> Result<Coverage>;

    /// If it is that, its PIDs are not among its labels.
    fn as_history(&self) -> Option<&History> {
        None
    }

    /// Whether stacks begin with the name of their process already.
    fn has_named_roots(&self) -> bool {
        false
    }
}

impl Scan<'_> {
    /// Refuses a misspelt label, which would otherwise just match nothing.
    pub fn check_keys(&self, source: &dyn Source) -> Result<()> {
        let known = source.keys();
        let matched = self.selection.matchers.iter().map(|it| &it.key);
        let mut named = matched.chain(self.group_by.unwrap_or_default());
        let Some(key) = named.find(|key| !known.iter().any(|it| key::names(it, key))) else {
            return Ok(());
        };
        Err(Error::Invalid(match known.is_empty() {
            true => format!("there is no label {key:.80?}, nor any other"),
            false => format!(
                "there is no label {key:.80?}; the labels are {:?}",
                known.iter().take(50).join(", ")
            ),
        }))
    }
}

/// Profiles of times that do not overlap. A selection's times apply only to timelines.
impl Source for Vec<Profile> {
    fn keys(&self) -> BTreeSet<&str> {
        let label_sets = self.iter().flat_map(|profile| profile.label_sets.iter());
        label_sets.flat_map(|text| Labels(text).iter().map(|it| it.0)).collect()
    }

    fn scan(&self, scan: &Scan, visit: &mut dyn FnMut(Part) -> Result<()>) -> Result<Coverage> {
        scan.check_keys(self)?;
        let mut coverage = Coverage::default();
        for profile in self {
            let mut groups = Groups::new(scan, &profile.label_sets, false);
            let wanted = &scan.selection.times;
            let regroup = |(index, sample): (usize, &Sample)| {
                let is_within =
                    profile.moments.get(index).is_none_or(|it| wanted.contains(&it.time));
                is_within.then_some(Sample { label_set: groups.of(sample.label_set)?, ..*sample })
            };
            let samples: Vec<Sample> =
                profile.samples.iter().enumerate().filter_map(regroup).collect();
            visit(Part { label_sets: &groups.label_sets, samples: &samples, ..profile.into() })?;
            let Coverage { mut times, mut duration, period, event, .. } = profile.coverage.clone();
            if !profile.moments.is_empty() {
                times = times.start.max(wanted.start)..times.end.min(wanted.end);
                duration = times.end.saturating_sub(times.start);
            }
            coverage.event = event;
            coverage.add(times, duration, period);
        }
        Ok(coverage)
    }

    fn has_named_roots(&self) -> bool {
        self.iter().all(|profile| profile.roots.is_empty())
    }
}
