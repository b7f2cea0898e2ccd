//! Waits, dumps, counters and allocations, on every kernel.

use serde_json::Value;

use crate::fixtures::portable;
use crate::harness::*;

#[track_caller]
pub fn assert_near(found: u64, expected: u64, percent: f64) {
    let error = 100.0 * found.abs_diff(expected) as f64 / expected as f64;
    assert!(error <= percent, "{found} is not within {percent}% of {expected}");
}

/// Emulation takes a hundred times as long for a probe.
fn calls() -> u64 {
    if in_guest() { 4000 } else { 1_000_000 }
}

pub fn counts(arguments: &str) -> Vec<u64> {
    let counted: Vec<Value> =
        serde_json::from_str(&sh(&format!("inflight count --json {arguments}"))).unwrap();
    counted.iter().map(|it| it["count"].as_u64().unwrap()).collect()
}

/// Each group of threads as its state, its size and its user frames from the root.
pub fn dump(arguments: &str) -> Vec<(String, usize, String)> {
    let groups: Vec<Value> =
        serde_json::from_str(&sh(&format!("inflight dump --json {arguments}"))).unwrap();
    let group = |it: &Value| {
        let frames =
            it["frames"].as_array().unwrap().iter().rev().filter(|it| it["is_kernel"] == false);
        let frames: Vec<_> = frames.map(|it| it["function"].as_str().unwrap()).collect();
        (
            it["state"].as_str().unwrap().into(),
            it["threads"].as_array().unwrap().len(),
            frames.join(";"),
        )
    };
    groups.iter().map(group).collect()
}

#[test]
fn wall_time_is_split_truly_and_has_a_thread_that_never_wakes() {
    isolated(|| {
        let program = Running::start(&format!("{} cycle", portable("events")));
        wait_until(|| program.cpu_seconds() > 0.1);
        let stacks = record(&format!("--wall -d 2s -p {}", program.pid())).user();
        let (main, idle) = (stacks.only("*;cycle;*"), stacks.count("events;[sleep];*;idle;*"));
        let asleep = 100.0 * main.count(&format!("events;[sleep];{MAIN};cycle;rest;*")) as f64
            / main.total() as f64;
        // An emulated thread is late to wake, and then waits for the profiler.
        assert!(
            (asleep - 70.0).abs() < if in_guest() { 10.0 } else { 3.0 },
            "{asleep} {stacks:#?}"
        );
        assert_near(idle, main.total(), if in_guest() { 25.0 } else { 3.0 });
    });
}

#[test]
fn a_dump_shows_both_sides_of_a_deadlock_and_groups_the_rest() {
    isolated(|| {
        let idle = if in_guest() { 100 } else { 1000 };
        let program = Running::start(&format!("{} deadlock {idle}", portable("events")));
        wait_until(|| sh(&format!("ls /proc/{}/task", program.pid())).lines().count() == idle + 3);
        sleep(0.2);
        let groups = dump(&program.pid().to_string());
        let expected = [
            (1, "_start;*;main;deadlock;work;*"),
            (1, "*;debit_then_credit;pthread_mutex_lock;*"),
            (1, "*;credit_then_debit;pthread_mutex_lock;*"),
            (idle, "*;idle;pause;*"),
        ];
        assert_eq!(groups.len(), 4, "{groups:#?}");
        for (index, ((state, count, stack), (threads, pattern))) in
            groups.iter().zip(expected).enumerate()
        {
            let is_right =
                crate::folded::matches(pattern, stack) && (state == "sleep") == (index != 0);
            assert!(is_right && *count == threads, "{groups:#?}");
        }
    });
}

#[test]
fn calls_are_counted_exactly_with_and_without_their_stacks() {
    isolated(|| {
        let (program, calls) = (portable("events"), calls());
        assert_eq!(counts(&format!("counted -- {program} calls {calls}")), [calls]);
        let stacks = record(&format!("-e counted -- {program} calls {calls}"));
        assert_eq!((stacks.total(), stacks.count("[lost];*")), (calls, 0));
        // The first calls outrun the rules.
        stacks.expect(if in_guest() { 20.0 } else { 95.0 }, &["events;*;call;counted"]);
    });
}

#[test]
fn probes_tracepoints_and_faults_are_counted_exactly() {
    isolated(|| {
        let program = portable("events");
        let script =
            format!("{program} probes 700; {program} probes 70; {program} system-calls 900");
        let events =
            format!("usdt:{program}:shop:order syscalls:sys_enter_getsid sched:sched_process_exec");
        assert_eq!(counts(&format!("{events} -- sh -c '{script}; :'")), [770, 900, 4]);
        let stacks = record(&format!("-e page-faults -- {program} faults 1000"));
        assert_eq!(stacks.count(&format!("events;{MAIN};faults")), 1000, "{stacks:#?}");
    });
}

#[test]
fn allocated_bytes_are_within_a_twentieth() {
    isolated(|| {
        let bytes = if in_guest() { 10_000_000 } else { 200_000_000 };
        let stacks = record(&format!("--alloc -- {} allocations {bytes}", portable("events")));
        assert_near(stacks.total(), 7 * bytes, if in_guest() { 10.0 } else { 5.0 });
        let exact = |name: &str| format!("events;{MAIN};*;{name}_blocks;*");
        let all = [("small", 1), ("large", 2), ("grown", 3), ("aligned", 1)];
        // Under emulation the first calls outrun the rules.
        if in_guest() {
            return stacks.expect(20.0, &[&exact("large"), &exact("grown"), &exact("aligned")]);
        }
        for (name, times) in all {
            assert_near(stacks.count(&exact(name)), times * bytes, 5.0);
        }
    });
}
