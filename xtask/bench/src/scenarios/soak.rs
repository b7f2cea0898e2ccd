//! Whether the daemon's memory stays flat while processes come and go.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::value_parser;
use serde::{Deserialize, Serialize};

use crate::daemon::Daemon;
use crate::meter::{HEAD_START, Meter, mib};
use crate::namespace::{self, Job};
use crate::process::Process;
use crate::table;
use crate::workload::Workload;

#[derive(clap::Args)]
pub struct Options {
    /// How long to run
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u32).range(1..))]
    minutes: u32,
    /// The sampling rate in Hz [default: the daemon's]
    #[arg(long, value_parser = value_parser!(u32).range(1..))]
    rate: Option<u32>,
}

pub fn main(inflight: PathBuf, options: &Options) -> Result<()> {
    eprintln!("The table follows in {} min.", options.minutes);
    let minutes = namespace::run(&Soak { inflight, minutes: options.minutes, hz: options.rate })?;
    table::header(&["minute", "memory at its end, MiB", "peak in it, MiB", "CPU, ms/s"]);
    for (number, minute) in (1..).zip(minutes) {
        table::row(&[
            format!("{number}"),
            format!("{:.1}", minute.memory_mib),
            format!("{:.1}", minute.peak_mib),
            format!("{:.2}", minute.cpu_ms_per_s),
        ]);
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
pub struct Soak {
    inflight: PathBuf,
    minutes: u32,
    hz: Option<u32>,
}

#[derive(Serialize, Deserialize)]
pub struct Minute {
    memory_mib: f64,
    peak_mib: f64,
    cpu_ms_per_s: f64,
}

impl Job for Soak {
    const NAME: &str = "soak";
    type Outcome = Vec<Minute>;

    fn perform(&self) -> Result<Vec<Minute>> {
        // It outlasts the last reading, and ends with the namespace.
        let mut work = Workload::Build.prepare(u64::from(self.minutes) * 120)?;
        let mut meter = Meter::start(&mut Daemon::new(&self.inflight)?.command(self.hz))?;
        meter.watch(HEAD_START)?;
        let work = Process::spawn(&mut work)?;
        let mut minutes = Vec::new();
        for _ in 0..self.minutes {
            let start = meter.read();
            meter.peak_private_bytes = 0;
            meter.watch(Duration::from_secs(60))?;
            ensure!(work.try_reap()?.is_none(), "the workload ended early");
            let end = meter.read();
            minutes.push(Minute {
                memory_mib: mib(end.private_bytes + end.map_bytes),
                peak_mib: mib(meter.peak_private_bytes + end.map_bytes),
                cpu_ms_per_s: end.cpu_ms_per_s_since(&start),
            });
        }
        meter.stop()?;
        Ok(minutes)
    }
}
