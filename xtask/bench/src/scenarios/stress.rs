//! What the daemon loses at a very high rate.

use std::path::{Path, PathBuf};

use anyhow::Result;
use clap::value_parser;
use serde::{Deserialize, Serialize};

use crate::daemon::{Daemon, Samples};
use crate::meter::{HEAD_START, Meter};
use crate::namespace::{self, Job};
use crate::table;
use crate::workload::{self, Workload};

#[derive(clap::Args)]
pub struct Options {
    #[arg(long, value_delimiter = ',', default_value = "chain,large")]
    workloads: Vec<Workload>,
    /// The sampling rate in Hz
    #[arg(long, default_value_t = 10_000, value_parser = value_parser!(u32).range(1..))]
    rate: u32,
    /// How long each workload runs
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u64).range(3..=86400))]
    seconds: u64,
}

pub fn main(inflight: &Path, options: &Options) -> Result<()> {
    table::header(&["workload", "taken", "reported", "lost", "by reason", "coverage", "CPU, ms/s"]);
    for &workload in &options.workloads {
        let job = Stress {
            inflight: inflight.into(),
            workload,
            hz: options.rate,
            seconds: options.seconds,
        };
        let Outcome { samples, coverage, steady_cpu_ms_per_s } = namespace::run(&job)?;
        let lost: u64 = samples.lost.values().sum();
        let reasons = samples.lost.iter().filter(|&(_, &count)| count > 0);
        let reasons: Vec<_> = reasons.map(|(reason, count)| format!("{reason}: {count}")).collect();
        table::row(&[
            workload.to_string(),
            samples.taken.to_string(),
            samples.reported.to_string(),
            format!("{lost} ({:.3}%)", lost as f64 * 100.0 / samples.taken.max(1) as f64),
            reasons.join(", "),
            table::percent(workload.is_busy().then_some(coverage)),
            format!("{steady_cpu_ms_per_s:.1}"),
        ]);
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
pub struct Stress {
    inflight: PathBuf,
    workload: Workload,
    hz: u32,
    seconds: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Outcome {
    samples: Samples,
    coverage: f64,
    steady_cpu_ms_per_s: f64,
}

impl Job for Stress {
    const NAME: &str = "stress";
    type Outcome = Outcome;

    fn perform(&self) -> Result<Outcome> {
        let mut work = self.workload.prepare(self.seconds)?;
        let daemon = Daemon::new(&self.inflight)?;
        let mut meter = Meter::start(&mut daemon.command(Some(self.hz)))?;
        meter.watch(HEAD_START)?;
        let watched = workload::watch(&mut meter, &mut work, self.seconds)?;
        let samples = daemon.samples()?;
        let coverage = daemon.stacks()?.coverage(watched.workload_cpu_s, self.hz);
        meter.stop()?;
        let steady_cpu_ms_per_s = watched.end.cpu_ms_per_s_since(&watched.warm);
        Ok(Outcome { samples, coverage, steady_cpu_ms_per_s })
    }
}
