//! The commands that question history and saved files.

use serde_json::Value;

use crate::fixtures::{portable, source};
use crate::harness::*;

#[track_caller]
fn json(arguments: &str) -> Value {
    serde_json::from_str(&sh(&format!("inflight {arguments} --json"))).unwrap()
}

fn row<'a>(rows: &'a Value, name: &str) -> &'a Value {
    rows.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap_or(&Value::Null)
}

fn count(weight: &Value) -> f64 {
    weight["samples"].as_f64().unwrap_or(0.0)
}

#[test]
fn top_and_callers_say_the_same_of_the_daemon_and_of_each_kind_of_file() {
    isolated(|| {
        let _daemon = Daemon::start("-F 997");
        try_sh(&format!("timeout 2 {}", portable("split")));
        sh("inflight query -l process=split -o a.pb.gz -o a.folded");
        sh("pprof -symbolize=none -proto -output theirs.pb.gz a.pb.gz; zcat a.pb.gz >plain.pb");
        let total = count(&json("top -l process=split")["total"]);
        for subject in [
            "-l 'process=~spl.*' -l user!=nobody",
            "a.pb.gz",
            "a.folded",
            "theirs.pb.gz",
            "plain.pb",
        ] {
            let top = json(&format!("top {subject} --sort total"));
            assert_eq!(count(&top["total"]), total, "{subject}");
            assert!(count(&row(&top["rows"], "work")["self"]) > 0.95 * total, "{top}");
            let answer = json(&format!("callers work {subject}"));
            for (caller, share) in [("seventy", 0.7), ("twenty", 0.2), ("ten", 0.1)] {
                let samples = count(&row(&answer["callers"], caller)["weight"]);
                assert!((samples / total - share).abs() < 0.04, "{answer}");
                assert!(samples <= count(&row(&top["rows"], caller)["total"]));
            }
            assert_eq!(json(&format!("callers SEVEN {subject}"))["callees"][0]["name"], "work");
        }
        assert!(
            json("top --by binary -l process=split")["rows"][0]["name"]
                .as_str()
                .unwrap()
                .ends_with("/split")
        );
        assert_eq!(json("top --by Process")["rows"][0]["name"], "split");
        assert!(
            sh("inflight labels").contains("pid\nprocess\n")
                && sh("inflight labels process").starts_with("split\n")
        );
        assert!(sh("inflight query -g user,process -o -").contains("root;split;_start;"));
        assert!(sh("inflight timeline").contains(" split\n"));
        let timeline = json("timeline -l process=split");
        let times = timeline["series"][0]["nanoseconds"].as_array().unwrap().iter();
        assert_eq!((times.map(|it| it.as_f64().unwrap()).sum::<f64>() * 997e-9).round(), total);

        try_sh(&format!("timeout 0.5 {}", portable("shapes")));
        assert!(sh("inflight top --by line -n 1 -l process=shapes").contains("shapes.cc:"));
        for (arguments, complaint) in [
            ("callers e -l process=split", "several functions match"),
            ("callers nowhere", "no sample has"),
            ("top -l proces=x", "the labels are"),
            ("top --since 5m a.folded", "times cannot select"),
            ("top a.folded -l unit=x", "there is no label"),
            ("top --since 1m --until 2m", "--until is before --since"),
            ("diff", "say what to compare"),
            ("diff --since 1h", "nothing was recorded in the base"),
            ("diff a.folded a.pb.gz -o d.pb.gz", "a comparison can be"),
            ("top absent.folded", "cannot read absent.folded"),
            ("daemon --keep 7", "give a unit"),
        ] {
            let output = try_sh(&format!("inflight {arguments}"));
            assert!(
                !output.status.success() && stderr(&output).contains(complaint),
                "{}",
                stderr(&output)
            );
        }
    });
}

#[test]
fn diff_puts_the_guilty_function_first_and_calls_steady_work_noise() {
    isolated(|| {
        let [chain, first, second] = ["chain", "first", "second"].map(portable);
        // One program has a CPU to itself, and all else runs on another.
        sh(&format!("taskset --all-tasks --pid 2 {}", std::process::id()));
        let _daemon = Daemon::start("-F 199 --process chain --process first --process second");
        let _steady = Running::start(&format!("taskset 1 nice -n -20 {chain}"));
        // The end of a window, so that none is on both sides.
        let mark = || json("top")["coverage"]["end"].as_str().unwrap().to_owned();
        sleep(0.3);
        let start = mark();
        sh(&format!("{first} 600; sleep 1.4"));
        let middle = mark();
        sh(&format!("{second} 900"));
        let end = mark();
        let ranges =
            format!("--since {middle} --until {end} --base-since {start} --base-until {middle}");
        sh(&format!(
            "inflight query --since {start} --until {middle} -o before.pb.gz -o before.folded"
        ));
        sh(&format!(
            "inflight query --since {middle} --until {end} -o after.pb.gz -o after.folded"
        ));
        for subject in [
            &ranges,
            "before.pb.gz after.pb.gz",
            &format!("before.pb.gz --since {middle} --until {end}"),
        ] {
            let diff = json(&format!("diff {subject} -o d.svg -o d.html"));
            let (rows, first) = (&diff["rows"], &diff["rows"][0]);
            assert!(first["name"] == "second_work" && first["is_noise"] == false, "{diff}");
            assert!((0.4..1.05).contains(&first["change"].as_f64().unwrap()), "{diff}");
            assert!(
                (-0.35..-0.1).contains(&row(rows, "first_work")["change"].as_f64().unwrap()),
                "{diff}"
            );
            assert_eq!(row(rows, "step_z")["is_noise"], true, "{diff}");
            assert!(sh("grep '<title>second_work (' d.svg").contains("; +"));
        }
        assert_eq!(json("diff before.folded after.folded")["is_share"], true);
        let by_label = sh("inflight diff -l process=second -L process=first");
        assert!(by_label.lines().nth(5).unwrap().ends_with("  second_work"), "{by_label}");
    });
}

#[test]
fn live_shows_processes_and_their_functions_as_text() {
    isolated(|| {
        let _daemon = Daemon::start("-F 499");
        sh(&format!("cp {} \"$(printf 'a\\033]0;b\\007')\"", portable("chain")));
        let _programs = [portable("split"), "./a*".into()].map(|it| Running::start(&it));
        let tmux = |arguments: &str| sh(&format!("tmux -u -S terminal {arguments}"));
        tmux(
            "new-session -d -x 120 -y 30 'inflight live -l process!=split -l \"process=~a.*|split\" --interval 0.3; echo left $?; sleep 60'",
        );
        let shows = |text: &str| tmux("capture-pane -p").contains(text);
        wait_until(|| shows("a\u{fffd}]0;b\u{fffd}") && shows("step_z") && !shows("split"));
        tmux("send-keys Down t");
        wait_until(|| shows("┌ a\u{fffd}]0;b") && shows("▾total") && shows("step_c"));
        tmux("send-keys q");
        wait_until(|| shows("left 0"));
        let line: Value = serde_json::from_str(&sh("inflight live --json | head -1")).unwrap();
        assert_eq!(row(&line["rows"], "split")["functions"][0]["name"], "work");
        assert!(
            !sh("inflight top --by process; inflight timeline; inflight labels process")
                .contains('\x1b')
        );
    });
}

#[test]
fn completions_and_the_manual_cover_the_commands() {
    isolated(|| {
        let completed = "source <(inflight completions bash); COMP_WORDS=(inflight diff --base-u); \
                         COMP_CWORD=2; _inflight inflight --base-u diff; echo $COMPREPLY";
        assert_eq!(sh(&format!("bash -c '{completed}'")), "--base-until\n");
        let page = try_sh("inflight man | groff -man -ww -k -Tutf8 -P-cbou");
        assert_eq!(stderr(&page), "");
        assert!(["INFLIGHT CALLERS", "--max-size"].iter().all(|it| stdout(&page).contains(it)));
    });
}

#[test]
fn the_page_and_a_saved_flame_graph_work_in_a_browser() {
    isolated(|| {
        let daemon = Daemon::start("-F 499");
        let hostile = "--redefine-sym 'first_work=</script><img src=x onerror=alert(1)>'";
        sh(&format!("objcopy {hostile} {} '<b id=\"evil\">'", portable("first")));
        sh(&format!("timeout 1 {} || true", portable("split")));
        daemon.status();
        // The browser's drag can choose between steps of ten seconds.
        sleep(1.0);
        wait_until(|| jiff::Timestamp::now().as_second() % 10 == 0);
        sleep(0.3);
        sh("./\\<b* 1500; inflight query -o saved.html; inflight mark '<img src=x> deploy'");
        daemon.status();
        let script = source("../browser/page.test.js");
        sh(&format!(
            "EVENTS={} unshare --net sh -c 'ip link set lo up; node {}'",
            portable("events"),
            script.display()
        ));
    });
}
