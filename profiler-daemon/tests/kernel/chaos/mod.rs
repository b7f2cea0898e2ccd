//! Everything that can go wrong, again and again, beside programs whose stacks are known.

mod faults;

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use itertools::Itertools;
use profiler_daemon::process::procfs;
use serde_json::Value;

use self::faults::{FAULTS, kill_daemon};
use crate::fixtures::{build, plugins, portable};
use crate::folded::Folded;
use crate::harness::*;

/// Room for the caches that are still filling after the first rounds, and for files in use.
const MORE_KIB: u64 = 8 << 10;
const MORE_DESCRIPTORS: u64 = 40;

pub struct Host {
    daemon: Option<Daemon>,
    plugins: [String; 2],
    /// The samples that earlier daemons have said were stored.
    stored: u64,
    /// Over all daemons.
    lost: u64,
    random: u64,
}

impl Host {
    fn daemon(&self) -> &Daemon {
        self.daemon.as_ref().unwrap()
    }

    fn start_daemon(&mut self) {
        let clock = build("stepped-clock.so", "gcc", "stepped_clock.c", "-shared -fPIC");
        let wrapper = format!("env LD_PRELOAD={clock} INFLIGHT_LOG=error");
        self.daemon = Some(Daemon::start_with(&wrapper, "-F 97 --cpu-limit 100%"));
    }

    /// The same on every run.
    fn below(&mut self, bound: usize) -> usize {
        self.random = profiler_common::mix(self.random, 1);
        (self.random >> 32) as usize % bound
    }

    fn round(&mut self, kills: bool) {
        let mut faults = Vec::from(FAULTS);
        faults.extend(kills.then_some(kill_daemon as fn(&mut Self)));
        let is_over = &AtomicBool::new(false);
        std::thread::scope(|scope| {
            scope.spawn(|| capture_until(is_over));
            let ended = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                while !faults.is_empty() {
                    faults.swap_remove(self.below(faults.len()))(self);
                    self.daemon().status();
                }
            }));
            is_over.store(true, Ordering::Relaxed);
            ended.unwrap();
        });
    }

    /// The daemon's KiB of memory, its descriptors, and its workers' KiB, when nobody is asking.
    fn at_rest(&self) -> [u64; 3] {
        let pid = self.daemon().0.pid();
        // Each capture has two workers, until its last client has gone.
        wait_until(|| children(pid).split_whitespace().count() <= 2);
        sleep(0.3);
        let memory = |pid| procfs::anonymous_bytes(pid).unwrap_or(0) >> 10;
        let of_workers =
            children(pid).split_whitespace().map(|it| memory(it.parse().unwrap())).sum();
        let descriptors = std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
        [memory(pid), descriptors as u64, of_workers]
    }
}

/// Any of them may find the daemon dead, but one that ends has true stacks.
fn capture_until(is_over: &AtomicBool) {
    let kinds = ["-F 499", "--wall -F 97", "-e page-faults", "-F 97 -o t.json"];
    for kind in kinds.iter().cycle().take_while(|_| !is_over.load(Ordering::Relaxed)) {
        let targets = "--process chain --process first --process second --process loading";
        let output = try_sh(&format!("inflight record --daemon -d 0.4 {kind} {targets} -o -"));
        expect_no_wrong_stack(&Folded::parse(&stdout(&output)).user());
    }
}

/// A stack may be cut if it says so, and a frame may lack its name, but none may be another's.
fn expect_no_wrong_stack(profile: &Folded) {
    let chain = chain();
    for (stack, _) in &profile.0 {
        let (process, frames) = stack.split_once(';').unwrap_or((stack, ""));
        let has = |name: &str| frames.split(';').contains(&name);
        let is_whole = !frames.contains("[truncated: ") && !frames.contains(&format!("{process}+"));
        let steps =
            frames.split(';').filter(|it| it.starts_with("step_") && it.len() == 6).join(";");
        let is_right = match process {
            "chain" if is_whole && has("step_z") => frames.ends_with(&format!(";main;{chain}")),
            "chain" => chain.contains(&steps),
            "first" | "second" if is_whole && has(&format!("{process}_work")) => {
                frames.contains("_start;") && frames.contains(&format!(";main;{process}_work"))
            }
            "first" => !has("second_work"),
            "second" => !has("first_work"),
            _ => !(has("use_first") && has("work_b") || has("use_second") && has("work_a")),
        };
        assert!(is_right && (steps.is_empty() || process == "chain"), "{stack:.2000}");
    }
}

#[test]
fn the_books_balance_stacks_are_true_history_is_whole_and_nothing_grows() {
    isolated(|| {
        let minutes = std::env::var("INFLIGHT_CHAOS_MINUTES").map_or(1, |it| it.parse().unwrap());
        let (began, length) = (Instant::now(), Duration::from_secs(60 * minutes));
        sh("mkdir history churn; head -c 8 /dev/zero >step
            mount -t tmpfs -o size=1g none history; mount -t tmpfs none churn");
        let plugins = plugins();
        let loading = format!("{} plugins {}", portable("loading"), plugins.join(" "));
        let mut host = Host { daemon: None, plugins, stored: 0, lost: 0, random: 1 };
        host.start_daemon();
        let brief =
            format!("sh -c 'while {} 10 {} 10; do :; done'", portable("first"), portable("second"));
        let known =
            [portable("chain"), loading, brief].map(|it| Running::start(&format!("nice {it}")));

        // One daemon must live long, or nothing could be seen to grow.
        host.round(true);
        while began.elapsed() < length / 5 {
            host.round(true);
        }
        let (mut readings, mut last_round) = (vec![host.at_rest()], Duration::ZERO);
        while readings.len() < 2 || began.elapsed() + last_round < length {
            let round_began = Instant::now();
            host.round(false);
            readings.push(host.at_rest());
            last_round = round_began.elapsed();
        }
        println!("KiB, descriptors and KiB of workers after each round: {readings:?}");

        let status = host.daemon().status();
        let since = sh("inflight mark calm; echo @calm");
        sleep(0.5);
        wait_until(|| host.daemon().query(&format!("--since {since}")).count("chain;*") >= 100);
        let calm = host.daemon().query(&format!("--since {} -l process=chain", since.trim()));
        calm.user().expect(100.0, &[&format!("chain;{MAIN};{}", chain())]);
        drop(known);
        host.daemon.take().unwrap().stop();

        let reader = Daemon::start("--process none");
        let profile = reader.query("-l 'process!=hostile'").user();
        let top: Value = serde_json::from_str(&sh("inflight top --json")).unwrap();
        let (stored, lost) =
            (host.stored + samples(&status, "reported"), host.lost + lost(&status));
        println!("{stored} samples stored and {lost} lost; the last daemon: {status}");
        assert!(top["total"]["samples"].as_u64() >= Some(stored + lost) && lost > 0, "{top}");
        assert_eq!(reader.status()["problems"].to_string(), "[]");
        assert_eq!(profile.count("*;[lost: history damaged]"), 0);
        expect_no_wrong_stack(&profile);
        for process in ["chain", "first", "second", "loading"] {
            let [all, cut] =
                ["*", "[truncated~;*"].map(|it| profile.count(&format!("{process};{it}")));
            println!("{process}: {all} samples, {cut} of them marked as cut");
            assert!(all > 2 * cut);
        }
        let halves = readings.split_at(readings.len() / 2);
        let least =
            |half: &[[u64; 3]], which: usize| half.iter().map(|it| it[which]).min().unwrap();
        let most = |which: usize| halves.0.iter().map(|it| it[which]).max().unwrap();
        let latest = &halves.1[halves.1.len().saturating_sub(5)..];
        assert!(least(latest, 0) < most(0) + MORE_KIB);
        assert!(least(latest, 1) < most(1) + MORE_DESCRIPTORS);
    });
}
