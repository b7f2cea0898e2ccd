//! inflight, as a service and as a one-off recording. Only the rate is set.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{Output, Setup};
use crate::daemon::Daemon;
use crate::stacks::pprof;

const PROFILE: &str = "record.pb.gz";

pub fn daemon(program: &Path, hz: u32) -> Result<Setup> {
    let daemon = Daemon::new(program)?;
    let command = daemon.command(Some(hz));
    Ok(Setup {
        command,
        output: Output::Service(Box::new(move || daemon.stacks())),
        post_process: None,
    })
}

pub fn record(program: &Path, hz: u32) -> Setup {
    let mut command = Command::new(program);
    command.args(["record", "-F", &hz.to_string(), "-o", PROFILE]);
    let output = Output::File(Box::new(|| pprof::tally(&fs::read(PROFILE)?)));
    Setup { command, output, post_process: None }
}
