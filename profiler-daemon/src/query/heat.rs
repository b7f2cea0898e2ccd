//! A timeline's samples, counted in steps of a fraction of a second.

use inflight_proto::v1;
use serde::Serialize;

use super::groups::Groups;
use super::source::Scan;
use super::{Cancel, Result, Selection};
use crate::clock::{MILLISECOND, SECOND};
use crate::profile::Profile;

const STEP: u64 = 20 * MILLISECOND;

/// As in `web/types.d.ts`. Times are in milliseconds.
#[derive(Serialize)]
pub struct Heat {
    /// A whole second since the Unix epoch.
    start: u64,
    step: u64,
    /// How many CPUs were busy in each step. None outside the timeline.
    cpus: Vec<Option<f32>>,
}

/// The selection's times are left aside.
pub fn heat(profile: &Profile, selection: &Option<v1::Selection>) -> Result<Heat> {
    let (selection, cancel) = (&Selection::new(selection)?, &Cancel::default());
    let scan = Scan { selection, group_by: Some(&[]), stacks: false, cancel };
    let mut groups = Groups::new(&scan, &profile.label_sets, false);
    let times = &profile.coverage.times;
    let start = times.start / SECOND * SECOND;
    let steps = (start..times.end.next_multiple_of(SECOND)).step_by(STEP as usize);
    let mut cpus: Vec<_> =
        steps.map(|it| (times.start < it + STEP && it < times.end).then_some(0.0)).collect();
    for (sample, moment) in profile.samples.iter().zip(&profile.moments) {
        if groups.of(sample.label_set).is_some()
            && let Some(Some(busy)) =
                cpus.get_mut((moment.time.wrapping_sub(start) / STEP) as usize)
        {
            *busy += sample.weight.nanoseconds as f32 / STEP as f32;
        }
    }
    Ok(Heat { start: start / MILLISECOND, step: STEP / MILLISECOND, cpus })
}
