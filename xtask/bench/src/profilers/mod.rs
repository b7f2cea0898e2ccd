//! How to run each profiler, and how to get its stacks.

mod inflight;
mod kubernetes_api;
mod lightswitch;
mod otel;
mod otlp_receiver;
mod perf;

use std::fmt;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::stacks::Tally;
use crate::workload::Workload;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Profiler {
    /// `inflight daemon`
    Daemon,
    /// The same with pod labels, exporting as often as the OpenTelemetry profiler does
    Fleet,
    /// `inflight record`, writing pprof
    Record,
    /// lightswitch, writing pprof
    Lightswitch,
    /// The OpenTelemetry eBPF profiler, exporting to a receiver on loopback
    Otel,
    /// `perf record` in DWARF mode, then `perf script`
    Perf,
}

impl fmt::Display for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// A profiler made ready for one run.
pub struct Setup {
    pub command: Command,
    pub output: Output,
    /// A second step without which there are no stacks. It is part of the bill.
    pub post_process: Option<Command>,
}

pub type ReadStacks = Box<dyn FnOnce() -> Result<Tally>>;

pub enum Output {
    /// A service must still be running to give its stacks. Getting them is not part of the bill.
    Service(ReadStacks),
    /// A file is written on the way out, which is part of the bill.
    File(ReadStacks),
}

impl Profiler {
    pub fn is_ebpf_peer(self) -> bool {
        matches!(self, Self::Lightswitch | Self::Otel)
    }

    pub fn set_up(self, program: &Path, hz: u32, workload: Workload) -> Result<Setup> {
        match self {
            Self::Daemon => inflight::daemon(program, hz),
            Self::Fleet => inflight::fleet(program, hz),
            Self::Record => Ok(inflight::record(program, hz)),
            Self::Lightswitch => lightswitch::set_up(program, hz),
            Self::Otel => otel::set_up(program, hz, workload),
            Self::Perf => perf::set_up(program, hz),
        }
    }
}
