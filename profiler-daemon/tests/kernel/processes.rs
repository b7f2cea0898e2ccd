//! Knowing which process is which.

use crate::fixtures::portable;
use crate::folded::Folded;
use crate::harness::*;

/// Checks the profile of many runs of `first` against the CPU time that `brief repeat` printed.
pub fn expect_brief_runs(profile: &Folded, printed: &str) {
    let (due, found) =
        (printed.trim().parse::<f64>().unwrap() * 997e-6, profile.count("first;*") as f64);
    println!("{found} samples of {due:.0} due");
    assert!((found / due - 1.0).abs() < 0.05);
    profile.user().only("first;*").expect(99.9, &["first;_start;*", "first"]);
}

#[test]
fn two_thousand_runs_of_10_ms_are_whole_and_all_there() {
    isolated(|| {
        let (brief, first) = (portable("brief"), portable("first"));
        let printed = sh(&format!("inflight record -o out.folded {brief} repeat 2000 {first} 10"));
        expect_brief_runs(&Folded::parse(&sh("cat out.folded")), &printed);
    });
}

#[test]
fn programs_at_the_same_addresses_do_not_mix_through_exec_or_a_reused_pid() {
    isolated(|| {
        let (first, second) = (portable("first"), portable("second"));
        // The next PID belongs to this namespace alone.
        let reuse = "echo 499 >/proc/sys/kernel/ns_last_pid";
        let script = format!(
            "for round in 1 2; do {reuse}; {first} 400 {second} 400; {reuse}; {second} 400 {first} 400; done"
        );
        let daemon = Daemon::start("-F 997");
        sh(&script);
        let profile = daemon.query("-l pid=500");
        assert_eq!(
            profile.count("first;*;second_work;*") + profile.count("second;*;first_work;*"),
            0
        );
        profile.expect(
            99.0,
            &[&format!("first;{MAIN};first_work;*"), &format!("second;{MAIN};second_work;*")],
        );
    });
}

#[test]
fn a_process_that_slept_among_thousands_is_whole_when_it_wakes() {
    isolated(|| {
        let daemon = Daemon::start("-F 97");
        let programs: Vec<_> =
            (0..6).map(|_| Running::start(&format!("{} 150", portable("first")))).collect();
        programs.iter().for_each(|it| it.signal(rustix::process::Signal::STOP));
        let _crowd =
            Running::start("sh -c 'for n in $(seq 3000); do sleep 600 & done; touch asleep; wait'");
        wait_until(|| std::path::Path::new("asleep").exists());
        daemon.status();
        for program in programs {
            program.signal(rustix::process::Signal::CONT);
            program.wait();
        }
        let profile = daemon.query("-l process=first");
        assert!(profile.count(&format!("first;{MAIN};first_work;*")) > 70, "{profile:?}");
        assert_eq!(profile.count("first;[truncated~;*"), 0);
    });
}

#[test]
fn a_thread_that_outlives_the_main_thread_is_whole() {
    isolated(|| {
        let (command, expected) = (
            portable("unwinding") + " orphan-thread",
            "unwinding;clone3;start_thread;thread_entry;spin",
        );
        record_warm(&command).expect(100.0, &[expected]);
        let program = Running::start(&command);
        sleep(0.2);
        record(&format!("-d 1s -p {}", program.pid())).user().expect(100.0, &[expected]);
    });
}

#[test]
fn a_deeper_namespace_is_seen_under_our_pids_and_a_higher_one_not_at_all() {
    isolated(|| {
        let daemon = Daemon::start("-F 997");
        let parent =
            Running::start(&format!("unshare --pid --fork --kill-child {}", portable("chain")));
        sleep(0.5);
        let pid = children(parent.pid());
        daemon
            .query(&format!("-l pid={}", pid.trim()))
            .user()
            .expect(98.0, &[&format!("chain;{MAIN};{}", chain())]);
        assert!(
            !sh("unshare --pid --fork --mount-proc inflight record -d 0.5 -o -").contains("chain")
        );
    });
}

#[test]
fn samples_carry_their_labels() {
    isolated(|| {
        sh(&format!("install -m 755 {} worker", portable("unwinding")));
        let daemon = Daemon::start("-F 997");
        let program = Running::start("setpriv --reuid nobody ./worker orphan-thread");
        sleep(0.5);
        let labels = format!(
            "-l process=worker -l thread=helper -l user=nobody -l pid={} -l executable=$PWD/worker",
            program.pid()
        );
        daemon.query(&labels).expect(99.0, &["worker;*;thread_entry;*"]);
        assert_eq!(daemon.query("-l thread=helper -l user=root").total(), 0);
    });
}

#[test]
fn what_is_not_selected_is_dropped_in_the_kernel() {
    isolated(|| {
        let (_chain, _split) =
            (Running::start(&portable("chain")), Running::start(&portable("split")));
        let daemon = Daemon::start("-F 997 --process split");
        sleep(0.5);
        daemon.query("").expect(100.0, &["split;*"]);
        assert!(samples(&daemon.status(), "out_of_scope") > 100);
        assert!(!sh(&format!("ls -l /proc/{}/fd", daemon.0.pid())).contains("chain"));
    });
}

#[test]
fn a_pid_brings_its_descendants_old_and_new() {
    isolated(|| {
        let _bystander = Running::start(&portable("chain"));
        let parent = Running::start(&format!(
            "sh -c '{} 900 & sleep 1; ({} 300 &); sleep 1'",
            portable("first"),
            portable("second")
        ));
        sleep(0.1);
        let profile = record(&format!("-p {}", parent.pid()));
        assert!(
            profile.count("first;*") > 100
                && profile.count("second;*") > 200
                && profile.count("chain;*") == 0,
            "{profile:?}"
        );
    });
}

#[test]
fn samples_lost_while_the_daemon_is_stopped_are_counted_and_shown() {
    isolated(|| {
        let daemon = Daemon::start("-F 997");
        daemon.0.signal(rustix::process::Signal::STOP);
        let (brief, first) = (portable("brief"), portable("first"));
        let _paths = Running::start(&format!("{} recursion 900", portable("unwinding")));
        sh(&format!("{brief} repeat 3000 {first} 0; {first} 5000"));
        daemon.0.signal(rustix::process::Signal::CONT);
        // By now the side-band has overflowed too, and `/proc` has to be read again.
        sleep(0.3);
        let profile = daemon.query("");
        assert_eq!(profile.count("[lost];[lost: ring buffer full]"), lost(&daemon.status()));
        assert!(profile.count("[lost];*") > 0);
        let since = jiff::Timestamp::now();
        sleep(2.0);
        daemon
            .query(&format!("--since {since} -l process=unwinding"))
            .expect(99.0, &[&format!("unwinding;{MAIN};recurse;*")]);
    });
}
