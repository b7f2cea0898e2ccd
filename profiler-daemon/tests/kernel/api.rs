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
            r#"grpcurl -plaintext -d '{"matchers":[{"key":"x"}]}' unix://$PWD/s inflight.v1.ProfilerService/Query"#,
        );
        assert!(stderr(&refused).contains("InvalidArgument"), "{}", stderr(&refused));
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
        assert_eq!(sh("ls"), "copy\n");
    });
}

#[test]
fn history_keeps_to_its_budget_and_drops_the_oldest() {
    isolated(|| {
        let daemon = Daemon::start("-F 10000 --history-mib 1");
        sh(&format!("{} 50", portable("first")));
        let _program = Running::start(&format!("{} paths", portable("unwinding")));
        wait_until(|| {
            let status = daemon.status();
            assert!(status["usage"]["history_bytes"].as_u64().unwrap() < 1_200_000, "{status}");
            status["history_since"] != status["started"]
        });
        let profile = daemon.query("");
        assert_eq!(profile.count("first;*"), 0);
        profile.only("unwinding;*").expect(99.0, &[&format!("unwinding;{MAIN};many_paths;*")]);
    });
}
