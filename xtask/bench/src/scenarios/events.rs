//! What waits, counters and allocations cost their targets, and how long a dump takes.

use std::path::PathBuf;
use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::namespace::{self, Job};
use crate::process::{self, Process};
use crate::stats::median;
use crate::syscall_loops::time_ping_pong;
use crate::table;

const SOURCE: &str = include_str!("../../../../profiler-daemon/tests/fixtures/events.c");
const HEADER: &str = include_str!("../../../../profiler-daemon/tests/fixtures/spin.h");
/// For a tool to attach.
const SETTLE: Duration = Duration::from_millis(1500);
/// What `offcputime` does: both stacks as a thread leaves, and a sum by them as it comes back.
const OFF_CPU: &str = "tracepoint:sched:sched_switch {
    @since[tid] = nsecs; @kernel[tid] = kstack; @user[tid] = ustack;
    $next = args->next_pid; $since = @since[$next];
    if ($since) { @waited[@kernel[$next], @user[$next]] = sum(nsecs - $since); } }";
/// Ours, bpftrace's, and the program that causes this many.
const COUNTERS: [(&str, &str, &str, u32); 3] = [
    ("./events:counted", "uprobe:./events:counted", "calls", 200_000),
    (
        "syscalls:sys_enter_getsid",
        "tracepoint:syscalls:sys_enter_getsid",
        "system-calls",
        2_000_000,
    ),
    ("page-faults", "software:page-faults:1", "faults", 100_000),
];
const ALLOCATED: u32 = 200_000_000;
/// Of the allocating program, with those bytes.
const ALLOCATIONS: u32 = 271_450;

#[derive(clap::Args)]
pub struct Options {
    /// Runs of each, of which the median counts
    #[arg(long, default_value_t = 5)]
    runs: u32,
}

pub fn main(inflight: PathBuf, options: &Options) -> Result<()> {
    let rows = namespace::run(&Events { inflight, runs: options.runs })?;
    table::header(&["measure", "alone", "ours adds", "the peer adds", "ratio"]);
    for (name, [alone, ours, peer]) in rows {
        let [ours, peer] = [ours, peer].map(|it| Some(it? - alone.unwrap_or(0.0)));
        let ratio = ours.zip(peer).map(|(ours, peer)| ours / peer);
        let numbers = [alone, ours, peer, ratio].map(|it| table::number(it, 2));
        table::row(&[&[name][..], &numbers].concat());
    }
    Ok(())
}

#[derive(Serialize, Deserialize)]
pub struct Events {
    inflight: PathBuf,
    runs: u32,
}

fn seconds(command: &mut Command) -> Result<f64> {
    let start = Instant::now();
    process::run(command).map(|_| start.elapsed().as_secs_f64())
}

fn program(name: &str, amount: u32) -> Command {
    let mut command = Command::new("./events");
    command.args([name, &amount.to_string()]);
    command
}

fn bpftrace(script: &str) -> Command {
    let mut command = Command::new("bpftrace");
    command.args(["-e", script]);
    command
}

impl Events {
    fn ours(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.inflight);
        command.args(arguments);
        command
    }

    fn typical(&self, mut measure: impl FnMut() -> Result<f64>) -> Result<f64> {
        let all: Vec<f64> = (0..self.runs).map(|_| measure()).collect::<Result<_>>()?;
        Ok(median(all).unwrap_or(f64::NAN))
    }

    /// Measures alone, and then beside each tool.
    fn beside(
        &self,
        tools: [Command; 2],
        mut measure: impl FnMut() -> Result<f64>,
    ) -> Result<[Option<f64>; 3]> {
        let alone = self.typical(&mut measure)?;
        let [ours, peer] = tools.map(|mut tool| {
            let running = Process::spawn(&mut tool)?;
            sleep(SETTLE);
            let time = self.typical(&mut measure);
            ensure!(running.try_reap()?.is_none(), "{tool:?} has ended early");
            running.stop().and(time)
        });
        Ok([alone, ours?, peer?].map(Some))
    }

    fn dump(&self, name: &str) -> Result<[Option<f64>; 3]> {
        let target = Process::spawn(&mut program(name, 1000))?;
        let pid = target.pid().to_string();
        sleep(SETTLE);
        let ours = self.typical(|| seconds(&mut self.ours(&["dump", &pid])));
        let peer = self.typical(|| seconds(Command::new("eu-stack").args(["-p", &pid])));
        target.stop()?;
        Ok([None, Some(1e3 * ours?), Some(1e3 * peer?)])
    }
}

impl Job for Events {
    const NAME: &str = "events";
    type Outcome = Vec<(String, [Option<f64>; 3])>;

    fn perform(&self) -> Result<Self::Outcome> {
        std::fs::write("events.c", SOURCE).and(std::fs::write("spin.h", HEADER))?;
        process::run(Command::new("gcc").args([
            "-O2",
            "-fno-builtin",
            "-o",
            "events",
            "events.c",
        ]))?;
        let tools = [self.ours(&["record", "--off-cpu", "-o", "waits.pb.gz"]), bpftrace(OFF_CPU)];
        let turn = || Ok(1e6 * time_ping_pong(Duration::from_millis(300))?);
        let mut rows =
            vec![("off-CPU, µs a turn of ping-pong".to_owned(), self.beside(tools, turn)?)];
        for (ours, theirs, name, count) in COUNTERS {
            let tools = [
                self.ours(&["count", ours]),
                bpftrace(&format!("{theirs} {{ @[comm] = count(); }}")),
            ];
            let each = || Ok(1e6 * seconds(&mut program(name, count))? / f64::from(count));
            rows.push((format!("count {ours}, µs each"), self.beside(tools, each)?));
        }
        let allocate = |bytes: u32| {
            let arguments = [
                "record",
                "--alloc",
                "-o",
                "a.pb.gz",
                "./events",
                "allocations",
                &bytes.to_string(),
            ];
            self.typical(|| seconds(&mut self.ours(&arguments)))
        };
        let alone = self.typical(|| seconds(&mut program("allocations", ALLOCATED)))?;
        let times = [Some(alone), Some(allocate(ALLOCATED)? - allocate(0)?), None];
        rows.push((
            "alloc, µs a call".to_owned(),
            times.map(|it| Some(1e6 * it? / f64::from(ALLOCATIONS))),
        ));
        rows.push(("dump of 1,000 blocked threads, ms".to_owned(), self.dump("stuck")?));
        rows.push(("the same with one that spins".to_owned(), self.dump("deadlock")?));
        Ok(rows)
    }
}
