//! Hosts that lack something, as far as a namespace can play one. `guest` has the rest.

use crate::fixtures::portable;
use crate::harness::*;

#[track_caller]
pub fn expect_refusal(wrapper: &str, cause: &str) {
    for command in ["doctor", "record -o out.svg true"] {
        let output = try_sh(&format!("{wrapper} inflight {command}"));
        let said = stdout(&output) + &stderr(&output);
        assert!(
            !output.status.success() && said.contains(cause) && said.contains("To fix it"),
            "{said}"
        );
    }
}

#[test]
fn each_lack_is_named_with_its_cure() {
    isolated(|| {
        assert!(sh("inflight doctor").lines().all(|line| line.starts_with("ok")));
        expect_refusal("setpriv --bounding-set -bpf,-sys_admin", "lacks CAP_BPF");
        expect_refusal("unshare --pid --fork", "another PID namespace");
        sh("mount -t tmpfs none /sys/kernel/btf");
        expect_refusal("", "CONFIG_DEBUG_INFO_BTF");
    });
}

#[test]
fn four_capabilities_are_enough() {
    isolated(|| {
        sh(&format!("install {} chain", portable("chain")));
        let program = Running::start("setpriv --reuid 1 ./chain");
        let limited = "setpriv --bounding-set -all,+bpf,+perfmon,+sys_ptrace,+dac_read_search";
        let printed = sh(&format!("{limited} inflight record -d 0.5 -o - -p {}", program.pid()));
        crate::folded::Folded::parse(&printed)
            .user()
            .expect(98.0, &[&format!("chain;{MAIN};{}", chain())]);
    });
}

#[test]
fn bpf_programs_loaded_after_start_up_have_their_current_names() {
    isolated(|| {
        let daemon = Daemon::start("-F 997");
        for name in ["early", "late"] {
            let program = Running::start(&format!("{} bpf {name}", portable("loading")));
            sleep(0.5);
            let profile = daemon.query(&format!("-l pid={}", program.pid()));
            let named = profile.0.iter().filter(|it| {
                it.0.contains(";bpf_prog_") && it.0.ends_with(&format!("_{name}_[k]"))
            });
            assert!(named.map(|it| it.1).sum::<u64>() > 100, "{profile:?}");
        }
    });
}
