//! `memory_limit` and `cpu_limit`.

use serde_json::Value;

use crate::events::assert_near;
use crate::files::WITH_INLINES;
use crate::fixtures::{hostile, portable, source};
use crate::harness::*;

/// The folder of a new cgroup, in whichever version has the memory controller.
struct MemoryCgroup(String);

impl MemoryCgroup {
    fn new(limit: &str) -> Self {
        let (own, name) =
            (sh("sed -n 's/^[0-9]*:memory://p' /proc/self/cgroup"), sh("basename $PWD"));
        let (folder, file) = match own.trim() {
            "" => (format!("/sys/fs/cgroup/{}", name.trim()), "memory.max"),
            own => (format!("/sys/fs/cgroup/memory{own}/{}", name.trim()), "memory.limit_in_bytes"),
        };
        sh(&format!("mkdir {folder} && echo {limit} >{folder}/{file}"));
        Self(folder)
    }

    fn wrapper(&self) -> String {
        format!("sh -c 'echo $$ >{}/cgroup.procs; exec \"$@\"' sh", self.0)
    }
}

impl Drop for MemoryCgroup {
    fn drop(&mut self) {
        wait_until(|| std::fs::remove_dir(&self.0).is_ok());
    }
}

#[test]
fn in_64_mib_a_compiler_is_whole_and_a_gibibyte_of_dwarf_gives_its_inlined_calls() {
    isolated(|| {
        // A unit of over a mebibyte, with nothing global, can be linked in any number of times.
        let unit = |number| format!("struct s{number} {{ int a, b, c, d, e, f; }};\n");
        let types: String = (0..12_000).map(unit).collect();
        write("unit.c", &(types + "__attribute__((used)) static int f(void) { return 1; }"));
        sh("gcc -g -fno-eliminate-unused-debug-types -c unit.c");
        let (units, shapes) = ("unit.o ".repeat(600), source("shapes.cc"));
        sh(&format!(
            "g++ -O2 -g -fuse-ld=lld -B/usr/lib/llvm-22/bin -o shapes {units} {} {units}",
            shapes.display()
        ));
        let size = sh("size -A shapes | awk '$1 == \".debug_info\" { print $2 }'");
        assert!(size.trim().parse::<u64>().unwrap() > 1 << 30, "{size}");
        // Page cache counts against whoever reads it first.
        sh("sync shapes; dd if=shapes iflag=nocache count=0");

        let cgroup = MemoryCgroup::new("64M");
        let (daemon, _program) =
            (Daemon::start_with(&cgroup.wrapper(), "-F 499"), Running::start("./shapes"));
        write("large.cc", "#include <regex>\nstd::regex pattern(\"[0-9]+\");");
        sh("clang++-22 -O2 -c large.cc");
        let (profile, status) = (daemon.query("").user(), daemon.status());
        profile.only("shapes;*").expect(98.0, &[WITH_INLINES]);
        profile.only("clang~;*").expect(98.0, &["~;_start;*", "~;_dl_start_user;*"]);
        assert_eq!(status["usage"]["memory_limit_bytes"], 48 << 20);
        assert!(status["usage"]["memory_bytes"].as_u64().unwrap() < 32 << 20, "{status}");
        let events = try_sh(&format!("cat {0}/memory.events {0}/memory.oom_control", cgroup.0));
        assert!(stdout(&events).contains("oom_kill 0"), "{}", stdout(&events));
    });
}

#[test]
fn over_its_cpu_limit_it_drops_lines_and_then_its_rate_and_times_stay_right() {
    isolated(|| {
        let daemon = Daemon::start("-F 997 --process shapes --cpu-limit '0.001 %'");
        let program = Running::start(&portable("shapes"));
        wait_until(|| daemon.status()["frequency"] == 498);
        let since = jiff::Timestamp::now();
        wait_until(|| daemon.status()["frequency"] == 124);
        sleep(0.5);
        sh("inflight pause");
        let used = (1e9 * program.cpu_seconds()) as u64;
        let top: Value = serde_json::from_str(&sh("inflight top --json")).unwrap();
        assert_near(top["total"]["nanoseconds"].as_u64().unwrap(), used, 5.0);
        assert_near(daemon.query("").total(), used * 997 / 1_000_000_000, 5.0);
        let later = daemon.query(&format!("--since {since}")).user();
        later.expect(98.0, &[&format!("shapes;{MAIN};shapes::Polygon<double>::Measure")]);
        let told = "to stay within cpu_limit, lines and inlined calls are left out, and the rate is 124 Hz, not 997";
        assert!(sh("inflight status").contains(told), "{}", sh("inflight status"));
    });
}

#[test]
fn over_its_memory_limit_it_evicts_and_others_stay_whole() {
    isolated(|| {
        let daemon = Daemon::start("-F 97 --memory-limit 16mib");
        let _bystander = Running::start(&portable("chain"));
        let hogs = [(); 24].map(|()| Running::start(&format!("nice {}", hostile("maps"))));
        wait_until(|| {
            daemon.status()["problems"].to_string().contains("to stay within memory_limit")
        });
        drop(hogs);
        wait_until(|| daemon.status()["usage"]["memory_bytes"].as_u64() < Some(12 << 20));
        sleep(1.2);
        daemon
            .query("-l process=chain")
            .user()
            .expect(99.0, &[&format!("chain;{MAIN};{}", chain())]);
    });
}

#[test]
fn a_query_or_a_capture_that_outgrows_the_limit_ends_and_the_daemon_does_not() {
    isolated(|| {
        let daemon = Daemon::start("-F 1999");
        let program = Running::start(&hostile("deep"));
        wait_until(|| samples(&daemon.status(), "reported") > 4000);
        daemon.stop();
        let daemon = Daemon::start("--memory-limit 40MiB --process none");
        let refusal = stderr(&try_sh("inflight query -o all.pb.gz"));
        assert!(refusal.contains("does not fit in the daemon's memory_limit"), "{refusal}");
        assert!(sh("inflight timeline --since 1m").contains("hostile"));
        let capture = try_sh(&format!(
            "timeout 50 inflight record --daemon -F 5000 -p {} -o deep.pb.gz",
            program.pid()
        ));
        let said = stderr(&capture);
        assert!(capture.status.success() && said.contains("ended early"), "{said}");
        daemon.status();
    });
}
