//! How long inflight takes to begin.

use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::daemon::Daemon;
use crate::namespace::{self, Job};
use crate::stats::median;
use crate::{process, table};

/// Fast enough that the wait for a tick is no part of the figure.
const HZ: u32 = 997;

#[derive(clap::Args)]
pub struct Options {
    /// Runs behind each median
    #[arg(long, default_value_t = 11, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
}

pub fn main(inflight: PathBuf, options: &Options) -> Result<()> {
    let job = Startup { inflight };
    let runs = (0..options.runs).map(|_| namespace::run(&job)).collect::<Result<Vec<_>>>()?;
    let print = |name: &str, figure: fn(&Times) -> f64, limit_ms: f64| {
        let ms = median(runs.iter().map(figure));
        table::row(&[
            name.into(),
            table::number(ms, 0),
            format!("< {limit_ms}"),
            table::verdict(ms.is_some_and(|ms| ms < limit_ms)).into(),
        ]);
    };
    table::header(&["figure", "median, ms", "target", ""]);
    print("`record -- true`, in all", |times| times.record_ms, 300.0);
    // Each status call waits for a drain, which is counted too.
    print("`daemon`, to its first sample (upper bound)", |times| times.first_sample_ms, 200.0);
    Ok(())
}

#[derive(Serialize, Deserialize)]
pub struct Startup {
    inflight: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct Times {
    record_ms: f64,
    first_sample_ms: f64,
}

impl Job for Startup {
    const NAME: &str = "startup";
    type Outcome = Times;

    fn perform(&self) -> Result<Times> {
        let ms_since = |start: Instant| start.elapsed().as_secs_f64() * 1e3;
        let start = Instant::now();
        process::run(Command::new(&self.inflight).args([
            "record",
            "-o",
            "true.folded",
            "--",
            "true",
        ]))?;
        let record_ms = ms_since(start);

        // Something to sample. It ends with the namespace.
        std::thread::spawn(|| {
            loop {
                std::hint::spin_loop()
            }
        });
        let daemon = Daemon::new(&self.inflight)?;
        let start = Instant::now();
        let running = daemon.start(Some(HZ), |samples| samples.taken > 0)?;
        let first_sample_ms = ms_since(start);
        running.stop()?;
        Ok(Times { record_ms, first_sample_ms })
    }
}
