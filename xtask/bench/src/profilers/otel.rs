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
use crate::workload::Workload;

/// It exports every 5 s, give or take a fifth, and drops what it holds when it is stopped.
const LAST_EXPORT: Duration = Duration::from_millis(6500);

pub fn set_up(program: &Path, hz: u32, workload: Workload) -> Result<Setup> {
    let receiver = Receiver::start()?;
    let mut command = Command::new(program);
    command.arg(format!("-samples-per-second={hz}"));
    command.arg(format!("-collection-agent={}", receiver.address)).arg("-disable-tls");
    // It need not load or look for interpreters that the workload does not have.
    command.arg(if workload == Workload::Runtimes {
        "-tracers=python,hotspot,v8"
    } else {
        "-tracers="
    });
    let output = Output::Service(Box::new(move || {
        sleep(LAST_EXPORT);
        otlp::tally(&receiver.requests())
    }));
    Ok(Setup { command, output, post_process: None })
}
