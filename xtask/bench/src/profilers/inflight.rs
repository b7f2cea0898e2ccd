//! inflight, as a service and as a one-off recording.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};

use super::otlp_receiver::Receiver;
use super::{Output, Setup, kubernetes_api};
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

pub fn fleet(program: &Path, hz: u32) -> Result<Setup> {
    let (receiver, Setup { mut command, output, .. }) = (Receiver::start()?, daemon(program, hz)?);
    fs::write(
        "fleet.toml",
        format!("[[export]]\notlp = 'http://{}'\ninterval = '5s'", receiver.address),
    )?;
    command
        .args(["--config", "fleet.toml", "--node", "node-1"])
        .env("KUBECONFIG", kubernetes_api::start()?);
    command.env("NO_PROXY", "127.0.0.1");
    let (Output::Service(read) | Output::File(read)) = output;
    let output = Output::Service(Box::new(move || {
        ensure!(!receiver.requests().is_empty(), "it exported nothing");
        read()
    }));
    Ok(Setup { command, output, post_process: None })
}

pub fn record(program: &Path, hz: u32) -> Setup {
    let mut command = Command::new(program);
    command.args(["record", "-F", &hz.to_string(), "-o", PROFILE]);
    let output = Output::File(Box::new(|| pprof::tally(&fs::read(PROFILE)?)));
    Setup { command, output, post_process: None }
}
