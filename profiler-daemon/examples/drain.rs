//! Times the daemon's half of a drain on the tables of simulated CPUs, with every slot taken.

use std::sync::atomic::Ordering;
use std::time::Instant;

use profiler_common::inflight::Table;
use profiler_daemon::capture::SharedWords;
use profiler_daemon::capture::tables::{self, TABLE_WORDS};

const RUNS: usize = 51;

fn main() -> std::io::Result<()> {
    println!("| CPUs | tables, KiB | median drain, µs |\n| --- | --- | --- |");
    for cpus in [2, 16, 64, 256] {
        let words = SharedWords::private(2 * cpus * TABLE_WORDS)?;
        let mut times = [(); RUNS].map(|()| {
            words.iter().for_each(|word| word.store(1, Ordering::Relaxed));
            let started = Instant::now();
            assert_eq!(tables::take(&words, 0).runs, cpus as u64);
            started.elapsed()
        });
        times.sort();
        let kibibytes = 2 * cpus * size_of::<Table>() / 1024;
        println!("| {cpus} | {kibibytes} | {} |", times[RUNS / 2].as_micros());
    }
    Ok(())
}
