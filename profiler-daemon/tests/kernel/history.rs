//! The daemon's history on a real disk, and what can happen to that.

use rustix::process::Signal;

use crate::fixtures::portable;
use crate::harness::*;

fn stop(daemon: Daemon) -> String {
    daemon.0.signal(Signal::TERM);
    let output = daemon.0.wait();
    assert!(output.status.success());
    stderr(&output)
}

fn problems(daemon: &Daemon) -> String {
    daemon.status()["problems"].to_string()
}

/// Runs `first` or `second` for a moment, and gives all the samples that history has of it.
fn work(daemon: &Daemon, name: &str) -> u64 {
    sh(&format!("{} 200", portable(name)));
    count(daemon, name)
}

fn count(daemon: &Daemon, name: &str) -> u64 {
    daemon.query("").count(&format!("{name};{MAIN};{name}_work;*"))
}

#[test]
fn history_outlives_its_daemon_and_its_binaries_and_is_private() {
    isolated(|| {
        let daemon = Daemon::start_with("sh -c 'umask 0; exec \"$@\"' sh", "-F 997");
        sh(&format!("cp {} gone; timeout 0.5 ./gone; rm gone", portable("shapes")));
        let before = daemon.query("-l process=gone");
        before
            .user()
            .expect(95.0, &["*;main;shapes::Polygon<double>::Measure;shapes::Accumulate_[i]"]);
        assert_eq!(sh("stat -c %a history history/*"), "700\n600\n600\n600\n");
        let refused = try_sh("inflight daemon --socket other");
        assert!(
            stderr(&refused).contains("another daemon keeps its history"),
            "{}",
            stderr(&refused)
        );
        stop(daemon);
        let sorted = |mut it: crate::folded::Folded| {
            it.0.sort();
            it.0
        };
        assert_eq!(sorted(Daemon::start("").query("-l process=gone")), sorted(before));
    });
}

#[test]
fn a_kill_at_any_moment_loses_nothing_that_was_stored() {
    isolated(|| {
        let _program = Running::start(&format!("{} paths", portable("unwinding")));
        let mut seen = 0;
        for round in 0..15 {
            let daemon = Daemon::start("-F 5000 --process unwinding");
            let started = daemon.status()["started"].to_string();
            let profile = daemon.query(&format!("--until {started}"));
            assert!(profile.total() >= seen && problems(&daemon) == "[]");
            assert_eq!(profile.count("*;[lost~"), 0);
            // Each call has the daemon write a window, and says how much it has written.
            let asking =
                Running::start("sh -c 'while inflight status --json >next; do mv next last; done'");
            sleep(0.1 + 0.013 * f64::from(round));
            drop(daemon);
            asking.wait();
            seen = profile.total()
                + samples(&serde_json::from_str(&sh("cat last")).unwrap(), "reported");
        }
        let daemon = Daemon::start("--process none");
        assert!(seen > 10_000 && daemon.query("").total() >= seen);
        daemon.query("").user().expect(99.0, &[&format!("unwinding;{MAIN};many_paths;*")]);
    });
}

#[test]
fn a_newer_format_is_refused_untouched() {
    isolated(|| {
        let daemon = Daemon::start("-F 997");
        work(&daemon, "first");
        drop(daemon);
        let state = "ls -l --full-time history; cat history/* | cksum";
        let before = sh(&format!("echo future >history/00000002.v2.anything; {state}"));
        assert!(stderr(&try_sh("inflight daemon")).contains("holds history in format 2"));
        assert_eq!(sh(state), before);
    });
}

#[test]
fn a_full_disk_is_reported_and_costs_nothing_once_it_has_room() {
    isolated(|| {
        sh("mkdir history && mount -t tmpfs -o size=4m none history");
        let daemon = Daemon::start("-F 997");
        let first = work(&daemon, "first");
        stop(daemon);
        for is_full_at_start in [true, false] {
            let fill = || try_sh("cat /dev/zero >history/filler");
            is_full_at_start.then(fill);
            let daemon = Daemon::start("-F 997");
            let before = work(&daemon, "second");
            fill();
            let second = work(&daemon, "second");
            assert!(second > before + 150 && count(&daemon, "first") == first);
            assert!(problems(&daemon).contains("cannot write history"), "{}", problems(&daemon));
            sh("rm history/filler");
            wait_until(|| problems(&daemon) == "[]");
            drop(daemon);
            assert_eq!(count(&Daemon::start(""), "second"), second);
        }
    });
}

#[test]
fn what_a_full_disk_never_takes_is_served_from_memory_and_then_counted_as_lost() {
    isolated(|| {
        sh(
            "mkdir disk && mount -t tmpfs -o size=64k none disk; cat /dev/zero >disk/filler || true",
        );
        let daemon = Daemon::start("-F 19 --data-dir disk/history");
        let _program = Running::start(&format!("{} paths", portable("unwinding")));
        wait_until(|| daemon.query("").count("unwinding;*") > 20);
        assert!(sh("inflight status").contains("PROBLEM    cannot write history"));
        let log = stop(daemon);
        assert!(log.contains(" 0 reported") && !log.contains(" 0 lost"), "{log}");
    });
}

#[test]
fn a_damaged_or_deleted_file_is_reported_and_costs_no_other() {
    isolated(|| {
        let [first, _] = ["first", "second"].map(|name| {
            let daemon = Daemon::start("-F 997");
            (work(&daemon, name), stop(daemon)).0
        });
        sh("dd if=/dev/urandom of=history/00000002.v1.sqlite bs=4096 count=2 conv=notrunc");
        let daemon = Daemon::start("-F 997");
        assert!(problems(&daemon).contains("00000002.v1.sqlite is damaged"));
        assert!(stderr(&try_sh("inflight top")).contains("00000002.v1.sqlite is damaged"));
        assert_eq!([count(&daemon, "first"), count(&daemon, "second")], [first, 0]);
        sh("rm history/00000003.*");
        assert!(work(&daemon, "second") > 150 && count(&daemon, "first") == first);
        assert!(!problems(&daemon).contains("00000003"));
        sh("rm -r history");
        assert!(work(&daemon, "first") > 150);
        stop(daemon);
        assert!(count(&Daemon::start(""), "first") > 150);
    });
}

#[test]
fn history_keeps_to_its_size_and_drops_the_oldest() {
    isolated(|| {
        let daemon = Daemon::start("-F 10000 --max-size '4 mib'");
        sh(&format!("{} 50", portable("first")));
        let _program = Running::start(&format!("{} paths", portable("unwinding")));
        wait_until(|| {
            let status = daemon.status();
            let bytes = sh("cat history/* 2>/dev/null | wc -c");
            assert!(bytes.trim().parse::<u64>().unwrap() <= 4 << 20, "{bytes}");
            status["history_since"] != status["started"]
        });
        let profile = daemon.query("");
        assert_eq!(profile.count("first;*"), 0);
        profile.only("unwinding;*").expect(99.0, &[&format!("unwinding;{MAIN};many_paths;*")]);
    });
}
