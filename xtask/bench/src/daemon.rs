//! Starting and asking `inflight daemon`, with its socket and its history in the run's scratch directory.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use crate::process::{self, Process};
use crate::stacks::{Tally, folded};

pub const HISTORY: &str = "history";
const PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(2);

#[derive(Serialize, Deserialize)]
pub struct Samples {
    pub taken: u64,
    pub reported: u64,
    pub lost: BTreeMap<String, u64>,
}

pub struct Daemon {
    inflight: PathBuf,
    pub socket: PathBuf,
}

impl Daemon {
    pub fn new(inflight: &Path) -> Result<Self> {
        Ok(Self { inflight: inflight.to_owned(), socket: std::path::absolute("inflight.sock")? })
    }

    pub fn subcommand(&self, name: &str) -> Command {
        let mut command = Command::new(&self.inflight);
        command.args([name, "--socket"]).arg(&self.socket);
        command
    }

    /// The daemon itself, at its default rate unless one is given.
    pub fn command(&self, hz: Option<u32>) -> Command {
        let mut command = self.subcommand("daemon");
        command.args(["--data-dir", HISTORY]);
        if let Some(hz) = hz {
            command.args(["-F", &hz.to_string()]);
        }
        command
    }

    pub fn samples(&self) -> Result<Samples> {
        #[derive(Deserialize)]
        struct Status {
            samples: Samples,
        }
        let json = process::run(self.subcommand("status").arg("--json"))?;
        Ok(serde_json::from_str::<Status>(&json).context("cannot read the status")?.samples)
    }

    pub fn stacks(&self) -> Result<Tally> {
        const FILE: &str = "query.folded";
        process::run(self.subcommand("query").args(["-o", FILE]))?;
        folded::tally(&String::from_utf8_lossy(&std::fs::read(FILE)?))
    }

    /// Starts the daemon unmetered, and returns once its status satisfies `ready`.
    pub fn start(&self, hz: Option<u32>, ready: fn(&Samples) -> bool) -> Result<Process> {
        let daemon = Process::spawn(&mut self.command(hz))?;
        let deadline = Instant::now() + PATIENCE;
        // Asking before there is a socket would only take CPU from the daemon.
        while !(self.socket.exists() && self.samples().is_ok_and(|samples| ready(&samples))) {
            if let Some(exit) = daemon.try_reap()? {
                bail!("the daemon exited early ({})", exit.status);
            }
            if Instant::now() > deadline {
                bail!("the daemon was not ready in time, with {} samples", self.samples()?.taken);
            }
            sleep(POLL);
        }
        Ok(daemon)
    }
}
