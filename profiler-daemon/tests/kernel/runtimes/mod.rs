//! Interpreters and JIT compilers. Each is the one on `PATH`, which `cargo xtask runtimes` varies.

mod dotnet;
mod java;
mod node;
mod published;
mod python;

use crate::containers::over_host;
use crate::fixtures::{build, source};
use crate::folded::Folded;
use crate::harness::*;

/// Copies fixtures here, and keeps the maps that JIT compilers write in /tmp to this test.
fn prepare(names: &[&str]) {
    let here = std::env::current_dir().unwrap();
    sh(&format!(
        "mkdir tmp && mount -t tmpfs none tmp && mkdir -m 1777 tmp/upper tmp/work
        mount -t overlay -o lowerdir=/tmp,upperdir=tmp/upper,workdir=tmp/work none /tmp
        mount --no-canonicalize --bind . {here:?}"
    ));
    std::env::set_current_dir(here).unwrap();
    for name in names {
        std::fs::copy(source(&format!("runtimes/{name}")), name).unwrap();
    }
}

fn library(name: &str, source_name: &str) {
    std::fs::copy(build(name, "gcc", &format!("runtimes/{source_name}"), "-shared -fPIC"), name)
        .unwrap();
}

/// The source of `step_a` to `step_z`, from that of a function with its name and its callee's.
fn steps(last_callee: &str, function: impl Fn(&str, &str) -> String) -> String {
    let names: Vec<String> = chain().split(';').chain([last_callee]).map(String::from).collect();
    names.windows(2).map(|pair| function(&pair[0], &pair[1])).collect()
}

fn chain_of(prefix: &str) -> String {
    chain().replace("step_", &format!("{prefix}step_"))
}

/// The user stacks, with no suffixes, so that inlining makes no difference.
fn plain(profile: &Folded) -> Folded {
    let strip = |stack: &str| stack.replace("_[i]", "").replace("_[j]", "");
    Folded(profile.user().0.iter().map(|(stack, count)| (strip(stack), *count)).collect())
}

/// Only the frames of runtimes, and the markers.
fn managed(profile: &Folded) -> Folded {
    let keep = |stack: &str| {
        let mut is_managed = false;
        let frames = stack.split(';').filter(|frame| {
            is_managed = frame.ends_with("_[j]") || is_managed && frame.ends_with("_[i]");
            is_managed || frame.starts_with('[')
        });
        frames.collect::<Vec<_>>().join(";")
    };
    plain(&Folded(profile.0.iter().map(|(stack, count)| (keep(stack), *count)).collect()))
}

/// Records a program from its start, to `out.pb.gz` as well.
fn record_for(seconds: f64, command: &str) -> Folded {
    record(&format!("-d {seconds} -o out.pb.gz -- {command}"))
}

/// The names of the rows of that recording.
fn rows(by: &str) -> Vec<String> {
    let top: serde_json::Value =
        serde_json::from_str(&sh(&format!("inflight top out.pb.gz --json -n 9999 --by {by}")))
            .unwrap();
    top["rows"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["name"].as_str().unwrap().to_owned())
        .collect()
}

#[track_caller]
fn expect_rows(by: &str, expected: &[&str]) {
    let rows = rows(by);
    for pattern in expected {
        let (start, end) = pattern.split_once('…').unwrap_or((pattern, ""));
        let is_it = |row: &String| {
            row == pattern || !end.is_empty() && row.starts_with(start) && row.ends_with(end)
        };
        let alike: Vec<_> =
            rows.iter().filter(|it| it.starts_with(pattern.split(' ').next().unwrap())).collect();
        assert!(rows.iter().any(is_it), "no {pattern}, but {alike:?}");
    }
}

#[track_caller]
fn expect_whole(percent: f64, profile: &Folded) {
    let is_marked = |stack: &str| {
        ["[truncated", "[unreadable", "[no ", "[anonymous"].iter().any(|it| stack.contains(it))
    };
    let label = |(stack, count): &(String, u64)| {
        (if is_marked(stack) { stack.clone() } else { "whole".into() }, *count)
    };
    Folded(profile.0.iter().map(label).collect()).expect(percent, &["whole"]);
}

/// Of the samples under `leaf`, 99% must have exactly these frames before it. That holds for a
/// program that is older than the daemon, on the host and in a container, and the kernel does the work.
#[track_caller]
fn expect_chain_everywhere(command: &str, view: fn(&Folded) -> Folded, chain: &str, leaf: &str) {
    for command in [command.to_owned(), over_host("box", command).run] {
        let _program = Running::start(&command);
        sleep(1.0);
        let daemon = Daemon::start("-F 997");
        sleep(2.0);
        let profile = view(&daemon.query(""));
        profile.only(&format!("*;{leaf};*")).expect(99.0, &[&format!("{chain};{leaf};*")]);
        let status = daemon.status();
        assert!(
            samples(&status, "finished_in_kernel") > samples(&status, "reported") / 2,
            "{status}"
        );
        assert!(
            status["runtimes"].as_array().unwrap().iter().any(|it| it["problem"] == ""),
            "{status}"
        );
        drop(daemon);
        try_sh(
            "rm -r history; runc --root state list -q | xargs -r runc --root state delete --force",
        );
    }
}

/// `even` calls only functions whose names start with `made[0]`, and `odd` only the others.
#[track_caller]
fn expect_no_mix_up(profile: &Folded, callers: [&str; 2], made: [&str; 2]) {
    for (own, other) in [(0, 1), (1, 0)] {
        let wrong = profile.only(&format!("*;{};*;{}~;*", callers[own], made[other]));
        assert_eq!(wrong.total(), 0, "{wrong:?}");
        let right = profile.only(&format!("*;{};*;{}~;*", callers[own], made[own]));
        let names =
            right.0.iter().flat_map(|it| it.0.split(';')).filter(|it| it.starts_with(made[own]));
        assert!(names.collect::<std::collections::BTreeSet<_>>().len() >= 10, "{right:?}");
    }
}

#[test]
fn an_unknown_version_keeps_its_native_frames_and_is_reported() {
    isolated(|| {
        let daemon = Daemon::start("-F 997");
        let program =
            Running::start(&build("future", "gcc", "runtimes/forged.c", "-DPYTHON -rdynamic"));
        sleep(1.0);
        let expected = format!("future;[no Python frames];{MAIN};_PyEval_EvalFrameDefault");
        daemon.query("-l process=future").user().expect(98.0, &[&expected]);
        let told = format!(
            "process {} (future) has no frames of Python 3.99.0: only versions",
            program.pid()
        );
        assert!(sh("inflight status").contains(&told), "{}", sh("inflight status"));
    });
}

#[test]
fn memory_that_never_arrives_holds_up_nobody() {
    isolated(|| {
        let daemon = Daemon::start("-F 997");
        let _program = Running::start(&build("stalling", "gcc", "runtimes/forged.c", "-rdynamic"));
        wait_until(|| {
            sh("inflight status").contains("(stalling) has no frames of Java: a read of its memory")
        });
        daemon
            .query("-l process=stalling")
            .user()
            .expect(98.0, &[&format!("stalling;{MAIN};work")]);
        assert_eq!(lost(&daemon.status()), 0);
    });
}
