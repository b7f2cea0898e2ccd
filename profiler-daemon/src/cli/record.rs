//! `inflight record`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use inflight_proto::v1::CaptureRequest;

use super::output::{Output, Outputs};
use super::recording::Recording;
use super::top;
use crate::api::Backend;
use crate::pipeline::event;

const DEFAULT_OUTPUT: &str = "inflight.svg";
const WHAT: &str = "What to measure (by default, CPU time)";

#[derive(Args)]
#[command(after_help = "With no -o, prints the top functions and writes inflight.svg.")]
pub struct Record {
    #[command(flatten)]
    outputs: Outputs,
    /// A command to run and profile, with its descendants
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    recording: Recording,
    /// Time spent sleeping, waiting for a disk, or waiting for a CPU
    #[arg(long, group = "what", help_heading = WHAT)]
    off_cpu: bool,
    /// Time both on and off the CPU
    #[arg(long, group = "what", help_heading = WHAT)]
    wall: bool,
    /// Bytes that are asked of malloc and its kin
    #[arg(long, group = "what", help_heading = WHAT)]
    alloc: bool,
    /// Each occurrence of an event, as `inflight count` takes it
    #[arg(short, long, group = "what", help_heading = WHAT)]
    event: Option<String>,
}

impl Record {
    pub async fn run(mut self) -> Result<ExitCode> {
        let prints_top = self.outputs.files.is_empty();
        if prints_top {
            self.outputs.files.extend(Output::parse(DEFAULT_OUTPUT));
        }
        self.outputs.check_recording()?;
        let flags =
            [(self.off_cpu, event::OFF_CPU), (self.wall, event::WALL), (self.alloc, event::ALLOC)];
        let event = flags.into_iter().find(|it| it.0).map(|it| it.1.to_owned()).or(self.event);
        let request = CaptureRequest {
            event: event.unwrap_or_default(),
            keeps_timeline: self.outputs.needs_timeline(),
            ..CaptureRequest::default()
        };
        let report = async |profiles: Vec<_>| {
            let written = self.outputs.write(&profiles[0], None);
            if prints_top {
                top::print_summary(Backend::File(profiles.into()), None).await?;
            }
            written
        };
        self.recording.run(vec![request], &self.command, false, report).await
    }
}
