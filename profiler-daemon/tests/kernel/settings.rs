//! The file of settings, and reloading it.

use rustix::process::Signal;
use serde_json::Value;

use crate::events::assert_near;
use crate::fixtures::portable;
use crate::harness::*;

#[test]
fn flags_go_over_the_environment_and_that_over_the_file() {
    isolated(|| {
        write("c.toml", "frequency = 23");
        for (wrapper, flag, expected) in [
            ("", "", 23),
            ("env INFLIGHT_FREQUENCY=29", "", 29),
            ("env INFLIGHT_FREQUENCY=29", "-F 31", 31),
        ] {
            assert_eq!(
                Daemon::start_with(wrapper, &format!("--config c.toml {flag}")).status()["frequency"],
                expected
            );
        }
    });
}

#[test]
fn a_reload_leaves_no_gap_and_a_bad_file_changes_nothing() {
    isolated(|| {
        write("c.toml", "frequency = 499");
        let daemon = Daemon::start("--config c.toml");
        let reload = |text: &str, is_done: &dyn Fn(Value) -> bool| {
            write("c.toml", text);
            daemon.0.signal(Signal::HUP);
            wait_until(|| is_done(daemon.status()));
        };
        let program = Running::start(&portable("chain"));
        for frequency in [1999, 997, 1499] {
            reload(&format!("frequency = {frequency}\ncounters = ['page-faults']"), &|it| {
                it["frequency"] == frequency
            });
        }
        for (bad, reason) in [
            ("\nfrequncy = 5", "line 2"),
            ("frequency = 5\ncounters = ['/bin/true:none']", "no function"),
        ] {
            reload(bad, &|it| it["problems"].to_string().contains(reason));
        }
        assert_eq!(daemon.status()["frequency"], 1499);
        assert!(daemon.query("-l event=page-faults").total() > 0);
        reload("frequency = 997\nprocesses = ['chain']", &|it| it["problems"][0].is_null());
        program.signal(Signal::STOP);
        sh(&format!("{} 100", portable("first")));

        let top: Value = serde_json::from_str(&sh("inflight top --json -l process=chain")).unwrap();
        assert_near(
            top["total"]["nanoseconds"].as_u64().unwrap(),
            (program.cpu_seconds() * 1e9) as u64,
            5.0,
        );
        let [start, end] = ["start", "end"]
            .map(|it| top["coverage"][it].as_str().unwrap().parse::<jiff::Timestamp>().unwrap());
        assert_eq!(
            top["coverage"]["duration_nanoseconds"],
            (end.as_nanosecond() - start.as_nanosecond()) as u64
        );
        assert_eq!(daemon.query("-l process=first").total(), 0);
        assert!(!try_sh("inflight top -l event=page-faults").status.success());
        daemon.stop();
    });
}
