//! A profiler's bill: its process, all that it started, and its BPF programs and maps.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};

use crate::bpf::{Ledger, RunTime};
use crate::process::{Exit, Process};

/// How long a profiler has to itself before the workload starts.
pub const HEAD_START: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(50);
/// Naming frames on the way out can make a peak too brief for the usual poll.
const POLL_AT_EXIT: Duration = Duration::from_millis(2);
const LONGEST_EXIT: Duration = Duration::from_secs(300);

pub fn mib(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

pub struct Meter {
    profiler: Process,
    ledger: Ledger,
    poll: Duration,
    pub peak_private_bytes: u64,
}

/// The bill up to one moment.
pub struct Reading {
    at: Instant,
    pub process_s: f64,
    pub private_bytes: u64,
    pub bpf: RunTime,
    pub map_bytes: u64,
}

impl Reading {
    pub fn cpu_ms_per_s_since(&self, earlier: &Self) -> f64 {
        let cpu_s = self.process_s + self.bpf.all_s - earlier.process_s - earlier.bpf.all_s;
        cpu_s * 1e3 / (self.at - earlier.at).as_secs_f64()
    }

    pub fn bpf_us_per_sample_since(&self, earlier: &Self) -> Option<f64> {
        let runs = self.bpf.sampler_runs.saturating_sub(earlier.bpf.sampler_runs);
        (runs > 0).then(|| (self.bpf.sampler_s - earlier.bpf.sampler_s) * 1e6 / runs as f64)
    }
}

impl Meter {
    pub fn start(profiler: &mut Command) -> Result<Self> {
        let ledger = Ledger::open()?;
        Ok(Self { profiler: Process::spawn(profiler)?, ledger, poll: POLL, peak_private_bytes: 0 })
    }

    pub fn read(&self) -> Reading {
        let (at, usage) = (Instant::now(), self.profiler.usage());
        Reading {
            at,
            process_s: usage.cpu_s,
            private_bytes: usage.private_bytes,
            bpf: self.ledger.run_time(),
            map_bytes: self.ledger.map_bytes(),
        }
    }

    /// Tracks peak memory for a time that the profiler must survive.
    pub fn watch(&mut self, time: Duration) -> Result<()> {
        match self.watch_until_exit(self.profiler, time)? {
            Some(exit) => bail!("the profiler exited early ({})", exit.status),
            None => Ok(()),
        }
    }

    /// Tracks peak memory until `process` exits, or the time is up.
    pub fn watch_until_exit(&mut self, process: Process, time: Duration) -> Result<Option<Exit>> {
        let deadline = Instant::now() + time;
        loop {
            let private_bytes = self.profiler.usage().private_bytes;
            self.peak_private_bytes = self.peak_private_bytes.max(private_bytes);
            let exit = process.try_reap()?;
            if exit.is_some() || Instant::now() >= deadline {
                return Ok(exit);
            }
            sleep(self.poll);
        }
    }

    pub fn stop(&mut self) -> Result<Exit> {
        self.watch(Duration::ZERO)?;
        self.profiler.interrupt();
        self.finish()
    }

    pub fn finish(&mut self) -> Result<Exit> {
        self.poll = POLL_AT_EXIT;
        self.watch_until_exit(self.profiler, LONGEST_EXIT)?.context("the profiler did not stop")
    }
}
