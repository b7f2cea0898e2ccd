//! The daemon, as its clients see it.

use crate::fixtures::portable;
use crate::harness::*;

const GRPCURL: &str = "grpcurl -plaintext unix://$PWD/s";

#[test]
fn grpcurl_lists_and_calls_the_api_by_reflection() {
    isolated(|| {
        let _daemon = Daemon::start("-F 997");
        sh(&format!("{} 200", portable("first")));
        assert!(sh(&format!("{GRPCURL} list")).contains("inflight.v1.ProfilerService"));
        assert!(sh(&format!("{GRPCURL} grpc.health.v1.Health/Check")).contains("SERVING"));
        assert!(
            sh(&format!("{GRPCURL} inflight.v1.ProfilerService/GetStatus"))
                .contains("\"frequency\": 997")
        );
        assert!(
            sh(&format!("{GRPCURL} inflight.v1.ProfilerService/Query")).contains("\"first_work\"")
        );
        let refused = try_sh(
            r#"grpcurl -plaintext -d '{"selection":{"matchers":[{"key":"x"}]}}' unix://$PWD/s inflight.v1.ProfilerService/Query"#,
        );
        assert!(stderr(&refused).contains("InvalidArgument"), "{}", stderr(&refused));
    });
}

#[test]
fn every_call_answers_and_watch_sends_each_window_once() {
    isolated(|| {
        let daemon = Daemon::start("-F 997");
        let call = |name: &str, request: &str| {
            format!(
                "grpcurl -plaintext -d '{request}' unix://$PWD/s inflight.v1.ProfilerService/{name}"
            )
        };
        let only_first =
            r#""matchers":[{"key":"process","value":"fir.*","kind":"MATCH_KIND_REGEX"}]"#;
        let watch = call("Watch", &format!(r#"{{{only_first},"interval":"0.2s"}}"#));
        let watching = Running::start(&format!("{watch} >windows"));
        wait_until(|| try_sh("grep isLast windows").status.success());
        sh(&format!("{} 700", portable("first")));
        let selection = format!(r#""selection":{{{only_first}}}"#);
        for (name, more, expected) in [
            ("GetTop", "", r#""name": "first_work""#),
            ("GetCallers", r#","function":"first_work""#, r#""name": "main""#),
            ("GetDiff", r#","base":{"matchers":[{"key":"pid","value":"0"}]}"#, r#""change": 0."#),
            ("GetTimeline", r#","group_by":"process""#, r#""value": "first""#),
            ("ListLabelNames", "", r#""executable""#),
            ("ListLabelValues", r#","label":"user""#, r#""name": "root""#),
        ] {
            let answer = sh(&call(name, &format!("{{{selection}{more}}}")));
            assert!(answer.contains(expected), "{name}: {answer}");
        }
        let total = daemon.query("-l process=first").total();
        sleep(0.5);
        daemon.0.signal(rustix::process::Signal::TERM);
        assert!(stderr(&watching.wait()).contains("shutting down"));
        let counts = sh(r#"sed -n 's/.*"samples": "\([0-9]*\)".*/\1/p' windows"#);
        assert_eq!(counts.lines().map(|it| it.parse::<u64>().unwrap()).sum::<u64>(), total);
    });
}

#[test]
fn a_query_reaches_the_moment_that_it_is_asked_and_keeps_to_its_range() {
    isolated(|| {
        let daemon = Daemon::start("-F 997");
        sh(&format!("{} 200", portable("first")));
        assert!(daemon.query("").count("*;first_work;*") > 180);
        let between = jiff::Timestamp::now();
        sh(&format!("{} 200", portable("second")));
        let recent = daemon.query(&format!("--since {between}"));
        assert!(recent.count("*;second_work;*") > 180 && recent.count("*;first_work;*") == 0);
        assert_eq!(daemon.query("--until 1h").total(), 0);
        assert!(sh("inflight query --socket s --since 5m").contains("%  second_work"));
    });
}

#[test]
fn the_socket_is_private_exclusive_and_cleaned_up() {
    isolated(|| {
        drop(Daemon::start(""));
        assert!(stderr(&try_sh("inflight status --socket s")).contains("start `inflight daemon`"));
        let daemon = Daemon::start("");
        assert_eq!(sh("stat -c %a s"), "660\n");
        let outsider = try_sh(&format!(
            "cp {INFLIGHT} copy; setpriv --reuid 65534 --regid 65534 --clear-groups ./copy status --socket s"
        ));
        assert!(stderr(&outsider).contains("join the socket's group"), "{}", stderr(&outsider));
        assert!(stderr(&try_sh("inflight daemon --socket s")).contains("already listening"));
        assert!(stderr(&try_sh("inflight daemon --socket copy")).contains("not a socket"));
        daemon.0.signal(rustix::process::Signal::TERM);
        assert!(daemon.0.wait().status.success());
        assert_eq!(sh("ls"), "copy\nhistory\n");
    });
}
