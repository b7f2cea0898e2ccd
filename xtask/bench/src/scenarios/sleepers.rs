//! Whether a sleeping process costs the daemon anything.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::daemon::Daemon;
use crate::meter::{HEAD_START, Meter, mib};
use crate::namespace::{self, Job};
use crate::process::Process;
use crate::table;

#[derive(clap::Args)]
pub struct Options {
    /// Numbers of sleeping processes
    #[arg(long, value_delimiter = ',', default_value = "200,10000")]
    counts: Vec<u32>,
    /// How long to watch once they all sleep
    #[arg(long, default_value_t = 30, value_parser = clap::value_parser!(u64).range(3..=86400))]
    seconds: u64,
}

pub fn main(inflight: &Path, options: &Options) -> Result<()> {
    table::header(&["sleepers", "started", "steady CPU, ms/s", "peak memory, MiB"]);
    // The daemon learns of older processes from /proc, and of newer ones from the kernel's records.
    for (older, started) in [(true, "before the daemon"), (false, "after the daemon")] {
        for &count in &options.counts {
            let job =
                Sleepers { inflight: inflight.into(), count, older, seconds: options.seconds };
            let Outcome { steady_cpu_ms_per_s, memory_mib } = namespace::run(&job)?;
            table::row(&[
                count.to_string(),
                started.into(),
                format!("{steady_cpu_ms_per_s:.2}"),
                format!("{memory_mib:.1}"),
            ]);
        }
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
pub struct Sleepers {
    inflight: PathBuf,
    count: u32,
    older: bool,
    seconds: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    steady_cpu_ms_per_s: f64,
    memory_mib: f64,
}

impl Sleepers {
    /// They end with the namespace.
    fn start(&self) -> Result<()> {
        let mut sleep = Command::new("sleep");
        sleep.arg("infinity");
        (0..self.count).try_for_each(|_| Process::spawn(&mut sleep).map(drop))
    }
}

impl Job for Sleepers {
    const NAME: &str = "sleepers";
    type Outcome = Outcome;

    fn perform(&self) -> Result<Outcome> {
        if self.older {
            self.start()?;
        }
        let mut meter = Meter::start(&mut Daemon::new(&self.inflight)?.command(None))?;
        meter.watch(HEAD_START)?;
        if !self.older {
            self.start()?;
        }
        let third = Duration::from_secs(self.seconds) / 3;
        meter.watch(third)?;
        let warm = meter.read();
        meter.watch(third * 2)?;
        let end = meter.read();
        let memory_mib = mib(meter.peak_private_bytes + end.map_bytes);
        meter.stop()?;
        Ok(Outcome { steady_cpu_ms_per_s: end.cpu_ms_per_s_since(&warm), memory_mib })
    }
}
