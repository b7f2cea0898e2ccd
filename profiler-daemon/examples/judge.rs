//! Compares our walk of a stopped thread with `eu-stack`'s, at random stops of a command and its
//! descendants: `judge STOPS COMMAND...`. The command is started again whenever it ends.

#[path = "../tests/support/snapshot.rs"]
mod snapshot;

use std::collections::BTreeMap;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use profiler_common::record::Ending;
use profiler_daemon::process::procfs;
use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use snapshot::{Replayer, Snapshot};

fn start(command: &[String]) -> Child {
    let mut started = Command::new(&command[0]);
    started
        .args(&command[1..])
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    started.spawn().expect("the command starts")
}

fn descends_from(pid: u32, ancestor: u32) -> bool {
    std::iter::successors(Some(pid), |&it| procfs::parent(it).filter(|&it| it != 0))
        .any(|it| it == ancestor)
}

/// The threads that want a CPU now, with their processes.
fn running_threads(ancestor: u32) -> Vec<(u32, u32)> {
    let tasks = procfs::all_pids().filter(|&pid| descends_from(pid, ancestor)).flat_map(|pid| {
        let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).into_iter().flatten().flatten();
        tasks.filter_map(move |it| Some((pid, it.file_name().to_str()?.parse().ok()?)))
    });
    let is_running = |(_, task): &(u32, u32)| {
        std::fs::read_to_string(format!("/proc/{task}/stat")).is_ok_and(|it| it.contains(") R "))
    };
    tasks.filter(is_running).collect()
}

/// Leaf first. Callers are return addresses.
fn eu_stack(task: u32) -> Vec<u64> {
    let output = Command::new("eu-stack")
        .args(["-q", "-1", "-n", "1536", "--debuginfo-path=", "-p", &task.to_string()])
        .output();
    let text = String::from_utf8(output.expect("eu-stack is installed").stdout).expect("addresses");
    text.lines()
        .filter_map(|line| u64::from_str_radix(line.split_once(" 0x")?.1.trim(), 16).ok())
        .collect()
}

fn verdict(ours: &[u64], ending: Ending, theirs: &[u64]) -> &'static str {
    let shared = ours
        .iter()
        .zip(theirs)
        .take_while(|(ours, theirs)| theirs.wrapping_sub(**ours) <= 1)
        .count();
    match (ending == Ending::WHOLE, shared == ours.len(), shared == theirs.len()) {
        (true, true, true) => "same, whole",
        (false, true, true) => "same, cut",
        (true, false, true) => "ours whole, theirs stops early",
        (false, false, true) => "both cut, ours goes further",
        (true, true, false) => "ours whole, theirs goes further",
        (false, true, false) => "ours cut, theirs goes further",
        (_, false, false) => "different",
    }
}

fn main() {
    let arguments: Vec<String> = std::env::args().collect();
    let (stops, command): (u64, _) =
        (arguments[1].parse().expect("a count of stops"), &arguments[2..]);
    let (mut child, mut replayer) = (start(command), Replayer::default());
    let (mut verdicts, mut random) = (BTreeMap::<&str, u64>::new(), 1);
    while verdicts.values().sum::<u64>() < stops {
        random = profiler_common::mix(random, 1);
        std::thread::sleep(Duration::from_micros(random % 20_000));
        if child.try_wait().is_ok_and(|status| status.is_some()) {
            child = start(command);
        }
        let running = running_threads(child.id());
        let Some(&(pid, task)) = running.get((random >> 32) as usize % running.len().max(1)) else {
            continue;
        };
        let signal = |signal| Pid::from_raw(pid as i32).map(|pid| kill_process(pid, signal));
        signal(Signal::STOP);
        std::thread::sleep(Duration::from_millis(2));
        if let Some(snapshot) = Snapshot::take(task) {
            let ((ours, ending), theirs) = (replayer.walk(&snapshot), eu_stack(task));
            let verdict = verdict(&ours, ending, &theirs);
            *verdicts.entry(verdict).or_default() += 1;
            if verdict != "same, whole" {
                let path = |address: &u64| snapshot.describe(*address);
                let [ours, theirs] =
                    [ours, theirs].map(|it| it.iter().map(path).collect::<Vec<_>>().join(" "));
                eprintln!(
                    "{verdict} ({:?})\n  ours:   {ours}\n  theirs: {theirs}",
                    ending.truncation()
                );
            }
        }
        signal(Signal::CONT);
    }
    let _ = kill_process_group(Pid::from_child(&child), Signal::KILL);
    let _ = child.wait();
    println!("{verdicts:?}");
}
