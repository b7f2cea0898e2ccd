//! Tests that change the whole machine, so they run only under `cargo xtask vm`.

use crate::fixtures::portable;
use crate::harness::*;
use crate::host::expect_refusal;

fn on_own_machine(test: impl FnOnce()) {
    assert!(in_guest(), "this test runs only in a guest: use `cargo xtask vm`");
    isolated(test);
}

#[test]
fn a_cpu_that_goes_offline_and_returns_is_sampled_again() {
    on_own_machine(|| {
        sh("echo 0 >/sys/devices/system/cpu/cpu1/online");
        let daemon = Daemon::start("-F 199 --process chain");
        for _ in 0..2 {
            sh(
                "echo 0 >/sys/devices/system/cpu/cpu1/online; sleep 0.2; echo 1 >/sys/devices/system/cpu/cpu1/online",
            );
            // Older kernels take a moment to let tasks on to it.
            wait_until(|| try_sh("taskset 2 true").status.success());
            let program = Running::start(&format!("taskset 2 {}", portable("chain")));
            wait_until(|| {
                daemon
                    .query(&format!("-l pid={}", program.pid()))
                    .count(&format!("chain;{MAIN};{};*", chain()))
                    > 100
            });
        }
    });
}

#[test]
fn an_interpreters_frames_are_walked_in_the_kernel() {
    on_own_machine(|| {
        let source = "def spin():\n while 1: pass\ndef key(_): spin()\ndef run(): sorted([1], key=key)\nrun()";
        std::fs::write("work.py", source).unwrap();
        let profile =
            record_warm("env LD_LIBRARY_PATH=$(echo /python/lib/*-gnu) python3.11 -S work.py");
        profile.expect(
            99.0,
            &["python3.11;_start;*;<module> (work.py)_[j];run_[j];~;*;key_[j];spin_[j]"],
        );
    });
}

#[test]
fn cpus_with_a_gap_in_their_numbers_are_sampled() {
    on_own_machine(|| {
        sh(
            "cd /sys/devices/system/cpu; echo 1 >cpu2/online; echo 0 >cpu1/online; grep -x 0,2 online",
        );
        wait_until(|| try_sh("taskset 4 true").status.success());
        let profile = record(&format!("-F 499 -d 3s taskset 4 {}", portable("chain")));
        sh("cd /sys/devices/system/cpu; echo 1 >cpu1/online; echo 0 >cpu2/online");
        profile.user().only("*;step_z").expect(100.0, &[&format!("chain;{MAIN};{}", chain())]);
    });
}

#[test]
fn a_module_that_is_loaded_later_has_its_names() {
    on_own_machine(|| {
        let daemon = Daemon::start("-F 499");
        sh(&format!("{} 200", portable("first")));
        daemon.status();
        sh("insmod /brd.ko rd_nr=1 rd_size=8192");
        wait_until(|| {
            sh("dd if=/dev/zero of=/dev/ram0 bs=1M count=8 conv=fsync");
            daemon.query("-l process=dd").count("*;brd_submit_bio_[k];*") > 5
        });
        assert!(sh("inflight top --by binary").contains("[brd]"));
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn huge_pages_that_text_was_moved_to_keep_its_names() {
    on_own_machine(|| {
        sh("echo 2 >/proc/sys/vm/nr_hugepages");
        let command = format!("{} moved", portable("loading-huge"));
        let expected = format!("loading-huge;{MAIN};move_text;moved");
        record(&format!("-F 499 -d 3s -- {command}")).user().expect(80.0, &[&expected]);
        let program = Running::start(&command);
        let is_moved = format!("grep 'r-xp.*anon_hugepage' /proc/{}/maps", program.pid());
        wait_until(|| try_sh(&is_moved).status.success());
        record(&format!("-F 499 -d 2s -p {}", program.pid())).user().expect(100.0, &[&expected]);
    });
}

#[test]
fn cgroups_of_both_versions_give_container_and_unit_from_a_private_namespace() {
    on_own_machine(|| {
        let id = "0123456789abcdef".repeat(4);
        sh(
            "mkdir v1 v2 && mount -t cgroup2 none v2 && mount -t cgroup -o pids none v1 && mkdir v2/elsewhere",
        );
        let enter = format!(
            "sh -c 'echo $$ >v2/elsewhere/cgroup.procs; exec \"$@\"' sh {}",
            portable("in-cgroup-namespace")
        );
        let daemon = Daemon::start_with(&enter, "-F 499");
        for version in ["v1", "v2"] {
            let cgroup = format!("{version}/system.slice/{version}.service/{id}");
            sh(&format!(
                "mkdir -p {cgroup}; echo $$ >{cgroup}/cgroup.procs; exec {} 800",
                portable("first")
            ));
            daemon
                .query(&format!("-l unit={version}.service -l container={id}"))
                .expect(50.0, &["*;first_work;*"]);
        }
        sh("umount v1 v2");
    });
}

#[test]
fn history_stays_in_order_when_the_clock_is_set() {
    on_own_machine(|| {
        let set_clock = |seconds: i64| sh(&format!("date -s @$(($(date +%s) + {seconds}))"));
        let daemon = Daemon::start("-F 499");
        sh(&format!("{} 1000", portable("first")));
        let samples = daemon.query("").count("first;*");
        // Back into the time that `first` has had, and then far ahead and back again.
        set_clock(-3);
        daemon.status();
        let between = jiff::Timestamp::now();
        sh(&format!("{} 1000", portable("second")));
        let recent = daemon.query(&format!("--since {between}"));
        assert!(recent.count("second;*") > 100 && recent.count("first;*") == 0, "{recent:?}");
        assert_eq!(daemon.query(&format!("--until {between}")).count("first;*"), samples);
        set_clock(400 * 86_400);
        sh(&format!("{} 1000", portable("brief")));
        let ahead = daemon.query("--since 1h");
        assert!(ahead.count("brief;*") > 100 && ahead.count("second;*") == 0);
        set_clock(-400 * 86_400);
        let all = daemon.query("--since 1h");
        assert_eq!([all.count("first;*"), all.count("brief;*")], [samples, ahead.count("brief;*")]);
    });
}

#[test]
fn kernel_threads_are_profiled_and_named_under_kptr_restrict() {
    on_own_machine(|| {
        sh("echo 2 >/proc/sys/kernel/kptr_restrict");
        // Workers of the kernel tear these namespaces down.
        let _load = Running::start("sh -c 'while unshare -n true; do :; done'");
        let profile = record("-F 499 -d 4s");
        assert!(
            profile.count("kworker~;ret_from_fork~;*;worker_thread_[k];*") > 5,
            "{:?}",
            profile.only("kworker~;*")
        );
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn leaves_of_32_bit_programs_are_named_and_marked() {
    on_own_machine(|| {
        record(&format!("-d 2s {}", portable("bare-32")))
            .user()
            .expect(90.0, &["bare-32;[truncated: 32-bit process];spin"]);
    });
}

/// Lockdown cannot be undone, and tests run by name, so no name here may sort after this one.
#[test]
fn lockdown_is_named_with_its_cure() {
    on_own_machine(|| {
        sh(
            "mount -t securityfs none /sys/kernel/security && echo confidentiality >/sys/kernel/security/lockdown",
        );
        expect_refusal("", "locked down");
    });
}
