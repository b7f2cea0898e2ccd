//! What a pipeline is to do.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, ensure};
use inflight_proto::v1::CaptureRequest;

use super::{Event, Selection};
use crate::aggregate::Pods;
use crate::capture::Trigger;
use crate::store::Retention;
use crate::symbols::DebugSources;

pub const MAX_FREQUENCY: u32 = 10_000;

#[derive(Debug)]
pub struct Config {
    pub frequency: u32,
    pub event: Event,
    pub skips_stacks: bool,
    pub keeps_timeline: bool,
    pub selection: Selection,
    /// With none, history stays in memory.
    pub retention: Option<Retention>,
    pub is_exported: bool,
    /// In CPUs. It takes effect only with a retention, and only for CPU time.
    pub cpu_limit: Option<f64>,
    pub pods: Arc<Pods>,
    pub debug_sources: DebugSources,
    /// It runs the workers.
    pub program: PathBuf,
}

impl Config {
    /// `command` is a further target, which is yet to start.
    pub fn new(
        request: &CaptureRequest,
        command: Option<&Path>,
        debug_sources: DebugSources,
    ) -> Result<Self> {
        let CaptureRequest { frequency, skips_stacks, keeps_timeline, .. } = *request;
        let event = if request.event.is_empty() {
            Event::default()
        } else {
            Event::parse(&request.event, command)?
        };
        let selection = Selection {
            later_pids: command.is_some(),
            ..Selection::new(&request.targets.clone().unwrap_or_default())?
        };
        ensure!(frequency <= MAX_FREQUENCY, "the rate can be at most {MAX_FREQUENCY} Hz");
        let is_counter = event.trigger.scale().is_some() && event.trigger != Trigger::Allocations;
        ensure!(
            is_counter || !skips_stacks,
            "{} is not counted, but recorded with its stacks",
            event.name
        );
        ensure!(
            event.trigger != Trigger::Allocations
                || selection.has_pids() && !selection.has_others(),
            "allocations are profiled in a command, or in processes given by PID"
        );
        let usual = if selection.has_pids() || selection.has_others() { 997 } else { 97 };
        let frequency = if frequency == 0 { usual } else { frequency };
        Ok(Self {
            frequency,
            event,
            skips_stacks,
            keeps_timeline,
            selection,
            retention: None,
            is_exported: false,
            cpu_limit: None,
            pods: Arc::default(),
            debug_sources,
            program: "/proc/self/exe".into(),
        })
    }
}
