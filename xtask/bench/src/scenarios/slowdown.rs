//! What the daemon costs other programs. The kernel writes side-band records on their time, so
//! that shows in no bill of the daemon's own.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::daemon::Daemon;
use crate::namespace::{self, Job};
use crate::stats::{median, median_interval};
use crate::syscall_loops::{LOOPS, time_all};
use crate::table;

/// Short, so that both halves of a pair meet the same noise.
const LOOP_TIME: Duration = Duration::from_millis(100);
/// Lets the daemon finish starting, or the kernel finish freeing its maps.
const SETTLE: Duration = Duration::from_millis(200);
const LIMIT: f64 = 0.01;

#[derive(clap::Args)]
pub struct Options {
    /// Pairs of runs, with and without the daemon. Each takes about 1.5 s
    #[arg(long, default_value_t = 48, value_parser = clap::value_parser!(u32).range(6..))]
    pairs: u32,
}

pub fn main(inflight: PathBuf, options: &Options) -> Result<()> {
    let pairs = namespace::run(&Slowdown { inflight, pairs: options.pairs })?;
    let signed = |fraction: f64| format!("{:+.2}%", fraction * 100.0);
    table::header(&["loop", "alone, µs a turn", "median slowdown", "95% interval", "under 1%"]);
    for (index, (name, _)) in LOOPS.iter().enumerate() {
        let slowdowns = || pairs.iter().map(|pair| pair.with[index] / pair.without[index] - 1.0);
        let (Some(slowdown), Some((low, high))) =
            (median(slowdowns()), median_interval(slowdowns()))
        else {
            continue;
        };
        let undecided = low < LIMIT && LIMIT <= high;
        table::row(&[
            name.to_string(),
            table::number(median(pairs.iter().map(|pair| pair.without[index] * 1e6)), 2),
            signed(slowdown),
            format!("{} to {}", signed(low), signed(high)),
            if undecided { "inside the noise" } else { table::verdict(high < LIMIT) }.into(),
        ]);
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
pub struct Slowdown {
    inflight: PathBuf,
    pairs: u32,
}

/// Seconds a turn, for each loop.
#[derive(Serialize, Deserialize)]
pub struct Pair {
    without: Vec<f64>,
    with: Vec<f64>,
}

impl Job for Slowdown {
    const NAME: &str = "slowdown";
    type Outcome = Vec<Pair>;

    fn perform(&self) -> Result<Vec<Pair>> {
        let daemon = Daemon::new(&self.inflight)?;
        let time_loops = || {
            sleep(SETTLE);
            time_all(LOOP_TIME)
        };
        let time_with_daemon = || {
            let running = daemon.start(None, |_| true)?;
            let times = time_loops()?;
            running.stop().map(|()| times)
        };
        // The order alternates, so that a drift in the machine's speed cancels out.
        let pair = |index: u32| match index % 2 {
            0 => Ok(Pair { without: time_loops()?, with: time_with_daemon()? }),
            _ => Ok(Pair { with: time_with_daemon()?, without: time_loops()? }),
        };
        (0..self.pairs).map(pair).collect()
    }
}
