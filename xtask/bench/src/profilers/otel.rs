//! The OpenTelemetry eBPF profiler's standalone agent. It must have been built with
//! `PIDNamespaceTranslation` set, for which it has no flag.

use std::path::Path;
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;

use super::otlp_receiver::Receiver;
use super::{Output, Setup};
use crate::stacks::otlp;

/// It exports every 5 s, give or take a fifth, and drops what it holds when it is stopped.
const LAST_EXPORT: Duration = Duration::from_millis(6500);

pub fn set_up(program: &Path, hz: u32) -> Result<Setup> {
    let receiver = Receiver::start()?;
    let mut command = Command::new(program);
    command.arg(format!("-samples-per-second={hz}"));
    command.arg(format!("-collection-agent={}", receiver.address)).arg("-disable-tls");
    // No workload has an interpreter, so it need not load or look for any.
    command.arg("-tracers=");
    let output = Output::Service(Box::new(move || {
        sleep(LAST_EXPORT);
        otlp::tally(&receiver.requests())
    }));
    Ok(Setup { command, output, post_process: None })
}
