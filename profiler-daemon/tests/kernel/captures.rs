//! Measurements beside a running daemon, and what they leave in history and in timelines.

use rustix::process::Signal;

use crate::events::{assert_near, counts, dump};
use crate::fixtures::{portable, source};
use crate::folded::{Folded, matches};
use crate::harness::*;

fn read(file: &str) -> Folded {
    Folded::parse(&std::fs::read_to_string(file).unwrap())
}

#[test]
fn captures_run_side_by_side_and_leave_the_daemons_counts_alone() {
    isolated(|| {
        let daemon = Daemon::start("-F 199");
        let program = Running::start(&portable("chain"));
        let capture = |more: &str| {
            Running::start(&format!("inflight record --daemon -p {} {more}", program.pid()))
        };
        let (timed, stopped, abandoned) = (
            capture("-F 10000 -d 1s -o timed.folded"),
            capture("-o stopped.folded"),
            capture("--wall"),
        );
        wait_until(|| daemon.status()["captures"] == 3);
        drop(abandoned);
        assert!(timed.wait().status.success());
        stopped.signal(Signal::INT);
        assert!(stopped.wait().status.success());
        wait_until(|| daemon.status()["captures"] == 0);
        assert_near(read("timed.folded").total(), 10_000, 20.0);
        read("stopped.folded").user().expect(99.0, &[&format!("chain;{MAIN};{}", chain())]);
        program.signal(Signal::STOP);
        assert_near(
            daemon.query("-l process=chain").total(),
            (199.0 * program.cpu_seconds()) as u64,
            8.0,
        );
        assert_eq!(dump(&format!("--daemon {}", program.pid())).len(), 1);
        let listed =
            sh("grpcurl -plaintext unix://$PWD/s inflight.v1.ProfilerService/GetCapabilities");
        assert!(listed.contains("off-cpu") && listed.contains("sched:sched_switch"));
    });
}

#[test]
fn a_pause_is_a_gap_and_markers_are_times() {
    isolated(|| {
        let daemon = Daemon::start("-F 997");
        let (first, second) = (portable("first"), portable("second"));
        sh(&format!("{first} 200; inflight mark 'deploy v2'; {second} 200; inflight pause"));
        let paused = daemon.status();
        sh(&format!("{first} 1000"));
        assert!(stderr(&try_sh("inflight record --daemon -d 1s -o -")).contains("paused"));
        assert!(paused["is_paused"] == true && paused["samples"] == daemon.status()["samples"]);
        sh(&format!("inflight resume; {second} 100"));
        let top: serde_json::Value = serde_json::from_str(&sh("inflight top --json")).unwrap();
        let [start, end] = ["start", "end"]
            .map(|it| top["coverage"][it].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
        assert!(
            end.as_nanosecond()
                - start.as_nanosecond()
                - i128::from(top["coverage"]["duration_nanoseconds"].as_u64().unwrap())
                > 1_000_000_000
        );

        drop(daemon);
        let daemon = Daemon::start("");
        let (before, after) =
            (daemon.query("--until '@deploy v2'"), daemon.query("--since '@Deploy V2'"));
        assert_eq!((before.count("second;*"), after.count("first;*")), (0, 0));
        assert!(before.count("first;*") > 150 && after.count("second;*") > 250);
        assert!(
            sh("inflight diff --base-until '@deploy v2' --since '@deploy v2' -n 1")
                .contains("second_work")
        );
        assert!(sh("inflight timeline").contains("@deploy v2"));
        assert!(
            stderr(&try_sh("inflight top --since @deploy")).contains("did you mean deploy v2?")
        );
    });
}

#[test]
fn only_root_may_capture_pause_or_mark() {
    isolated(|| {
        let _daemon = Daemon::start("");
        let member = "setpriv --reuid 65534 --regid 0 --clear-groups ./copy";
        sh(&format!("cp {INFLIGHT} copy; {member} status"));
        for command in
            ["pause", "resume", "mark x", "dump --daemon 1", "count --daemon page-faults"]
        {
            assert!(
                stderr(&try_sh(&format!("{member} {command}"))).contains("only root"),
                "{command}"
            );
        }
    });
}

#[test]
fn a_counter_adds_up_across_processes_rebuilds_and_restarts() {
    isolated(|| {
        sh(&format!("cp {} shop", portable("events")));
        let daemon = Daemon::start("--count ./shop:counted");
        sh("./shop calls 1000 & ./shop calls 200; wait");
        sh(&format!(
            "gcc -O0 -o new {}; mv new shop; sleep 1.5; ./shop calls 30",
            source("events.c").display()
        ));
        daemon.stop();
        let daemon = Daemon::start("--count ./shop:counted --off-cpu");
        let _idle = Running::start("./shop cycle");
        sh("./shop calls 4; sleep 0.5");
        assert_eq!(daemon.query("-l event=./shop:counted").total(), 1234);
        assert!(daemon.query("-l event=off-cpu -l state=sleep").count("shop;*;idle;*") >= 8);
        assert!(stderr(&try_sh("inflight top -l event=wall")).contains("off-cpu"));
        assert_eq!(counts(&format!("--daemon -d 0.1s {}:counted", portable("events"))), [0]);
    });
}

#[test]
fn waits_for_a_cpu_and_for_a_disk_are_told_apart() {
    isolated(|| {
        let spin = format!("timeout 1 {}", portable("chain"));
        let stacks = record(&format!("--wall -- taskset -c 0 sh -c '{spin} & {spin}; wait'"));
        assert_near(
            stacks.count("chain;[run queue];*;step_z;*"),
            stacks.count("chain;[running];*"),
            15.0,
        );
        let file = format!("{}/written", env!("CARGO_TARGET_TMPDIR"));
        let stacks = record(&format!(
            "--off-cpu -F 10000 -- dd if=/dev/zero of={file} bs=4k count=500 oflag=direct"
        ));
        assert!(stacks.count("dd;[disk wait];*;write;*") > 20, "{stacks:#?}");
    });
}

#[test]
fn many_short_waits_are_thinned_and_still_add_up() {
    isolated(|| {
        let script = "import os\nr, w = os.pipe(); a, b = os.pipe()\nif os.fork(): r, w, a, b = a, b, r, w; os.write(b, b\"x\")\nwhile True: os.write(b, os.read(r, 1))";
        std::fs::write("ping.py", script).unwrap();
        let program = Running::start("taskset -c 0 python ping.py");
        sleep(0.3);
        // Two threads for two seconds. The switch between them counts for both.
        assert_near(
            record(&format!("--wall -F 10000 -d 2s -p {}", program.pid())).total(),
            42_000,
            10.0,
        );
    });
}

#[test]
fn a_dump_has_the_frames_of_runtimes() {
    isolated(|| {
        let python = "import threading, time\ndef napping(): time.sleep(99)\ndef spinning():\n  while True: pass\nthreading.Thread(target=napping).start(); spinning()";
        let java = "class Nap { static void napping() { try { Thread.sleep(99000); } catch (Exception e) {} } static void spinning() { for (;;) {} }
            public static void main(String[] a) { new Thread(Nap::napping).start(); new java.io.File(\"ready\").mkdir(); spinning(); } }";
        std::fs::write("nap.py", python).and(std::fs::write("Nap.java", java)).unwrap();
        for (command, class) in
            [("sh -c 'mkdir ready; exec python nap.py'", ""), ("java Nap.java", "Nap.")]
        {
            let program = Running::start(command);
            wait_until(|| std::fs::remove_dir("ready").is_ok());
            sleep(0.4);
            let groups = dump(&program.pid().to_string());
            for function in ["napping", "spinning"] {
                assert!(
                    groups.iter().any(|it| matches(&format!("*;{class}{function};*"), &it.2)),
                    "{groups:#?}"
                );
            }
        }
    });
}

#[test]
fn unknown_names_are_refused_with_near_matches() {
    isolated(|| {
        let program = portable("events");
        let sleeper = Running::start("sleep 9");
        for (arguments, expected) in [
            (
                format!("count countd -- {program}"),
                "no function \"countd\"; did you mean counted".to_owned(),
            ),
            (
                format!("count usdt:oder -- {program}"),
                "no USDT probe \"oder\"; did you mean order".into(),
            ),
            ("count sched_swich".into(), "did you mean sched:sched_switch".into()),
            ("record -e page-fault".into(), "did you mean page-faults".into()),
            (format!("dump 9{}", sleeper.pid()), format!("{} (sleep)", sleeper.pid())),
        ] {
            let complaint = stderr(&try_sh(&format!("inflight {arguments}")));
            assert!(complaint.contains(&expected), "{complaint}");
        }
        let cycles = try_sh(&format!("inflight count cycles -- {} 100", portable("first")));
        assert_eq!(sh("inflight count").contains("\ncycles\n"), cycles.status.success());
        assert!(cycles.status.success() || stderr(&cycles).contains("cannot count cycles"));
    });
}

#[test]
fn the_firefox_profiler_reads_a_timeline() {
    isolated(|| {
        sh(&format!(
            "inflight record --wall -d 1s -o t.json -o t.folded -- sh -c '{} 50; exec {} cycle'",
            portable("first"),
            portable("events")
        ));
        let reader = format!(
            "HOME=$PWD node {}/../node_modules/.bin/profiler-cli",
            env!("CARGO_MANIFEST_DIR")
        );
        let ask = |question: &str| sh(&format!("{reader} {question}"));
        ask("load t.json");
        let threads: serde_json::Value = serde_json::from_str(&ask("thread list --json")).unwrap();
        let threads = threads["threads"].as_array().unwrap();
        assert_eq!(
            threads.iter().map(|it| it["name"].as_str().unwrap()).collect::<Vec<_>>(),
            ["events", "first", "events"]
        );
        assert_near(threads[1]["cpuMs"].as_f64().unwrap() as u64, 50, 20.0);
        let select = |index: usize| {
            ask(&format!("thread select {}", threads[index]["threadHandle"].as_str().unwrap()))
        };
        select(0);
        let samples = ask("thread samples");
        let expected = format!(". cycle - total: {} ", read("t.folded").count("*;cycle;*"));
        assert!(
            [&expected, "Waiting", "Native"].iter().all(|it| samples.contains(it)),
            "{samples}"
        );
        select(1);
        let markers = ask("thread markers");
        assert!(markers.contains("process start") && markers.contains("process exit"), "{markers}");
    });
}
