//! Runs a job as PID 1 of a new PID namespace, in a scratch directory. A profiler then meets the
//! same processes every time, and none outlives the run.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

const LOG: &str = "log";
const OUTCOME: &str = "outcome.json";
const LOG_LINES_SHOWN: usize = 20;

/// One run. It crosses into the namespace as JSON, and its outcome comes back the same way.
pub trait Job: Serialize + DeserializeOwned {
    const NAME: &str;
    type Outcome: Serialize + DeserializeOwned;

    /// The part that happens inside the namespace.
    fn perform(&self) -> Result<Self::Outcome>;
}

pub fn run<J: Job>(job: &J) -> Result<J::Outcome> {
    // SAFETY: the call has no arguments and cannot fail.
    ensure!(unsafe { libc::geteuid() } == 0, "the benchmark must run as root");
    let scratch = tempfile::Builder::new().prefix("inflight-bench-").tempdir()?;
    // PostgreSQL refuses to run as root, and must reach its directory.
    fs::set_permissions(&scratch, Permissions::from_mode(0o711))?;
    let log = File::create(scratch.path().join(LOG))?;
    let status = Command::new("unshare")
        .args(["--pid", "--kill-child", "--mount-proc"])
        .arg(std::env::current_exe()?)
        .args(["inside", &serde_json::to_string(&(J::NAME, job))?])
        .current_dir(&scratch)
        // No profiler may fetch symbols from a server.
        .env_remove("DEBUGINFOD_URLS")
        // Backtraces cost lightswitch some 25 MiB, and push a failure's cause out of the log.
        .env_remove("RUST_BACKTRACE")
        .stdout(log.try_clone()?)
        .stderr(log)
        .status()
        .context("cannot run unshare")?;
    if !status.success() {
        let log = fs::read(scratch.path().join(LOG))?;
        let log = String::from_utf8_lossy(&log);
        let lines: Vec<_> = log.lines().collect();
        let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
        bail!("the run failed ({status}). The end of its log:\n{tail}");
    }
    Ok(serde_json::from_slice(&fs::read(scratch.path().join(OUTCOME))?)?)
}

/// The other side of [`run`].
pub fn serve(request: &str, dispatch: fn(&str, Value) -> Result<Value>) -> Result<()> {
    ensure!(std::process::id() == 1, "not in a PID namespace of its own");
    // A shell's background job ignores SIGINT, and the profilers would inherit that.
    // SAFETY: restores the default action; no handler is involved.
    unsafe { libc::signal(libc::SIGINT, libc::SIG_DFL) };
    // Peers look for tracefs in either place. The mounts are private to this run, and fail
    // harmlessly where the host has them already.
    for (kind, place) in [("tracefs", "/sys/kernel/tracing"), ("debugfs", "/sys/kernel/debug")] {
        Command::new("mount").args(["-t", kind, kind, place]).output()?;
    }
    let (name, job): (String, Value) = serde_json::from_str(request)?;
    Ok(fs::write(OUTCOME, dispatch(&name, job)?.to_string())?)
}
