//! Targets and files that are made to hurt.

use crate::fixtures::{build, hostile, portable};
use crate::harness::*;

#[test]
fn a_stack_that_leads_round_in_a_circle_is_cut_and_marked() {
    isolated(|| {
        let cut = ["hostile;[truncated: too deep];*;circle", "hostile;[truncated: bad frame];*"];
        record(&format!("-d 0.5 -- {}", hostile("circle"))).user().expect(98.0, &cut);
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn giant_symbols_are_cut_and_their_stack_stays_whole() {
    isolated(|| {
        let function = |number: usize| {
            let (tail, next) = ("x".repeat(if number == 0 { 4 << 20 } else { 20_000 }), number + 1);
            format!(
                ".L{number}: f{number}_{tail}: .cfi_startproc\ncall .L{next}\nret\n.cfi_endproc\n"
            )
        };
        let functions: String = (0..600).map(function).collect();
        let spin = ".L600: spin: .cfi_startproc\njmp spin\n.cfi_endproc\n";
        let main = ".globl main\nmain: .cfi_startproc\ncall .L0\nret\n.cfi_endproc\n";
        write("giant.s", &[main, &functions, spin].concat());
        sh("gcc -z noexecstack -o giant giant.s");
        let daemon = Daemon::start("-F 997 --memory-limit 48MiB --process giant");
        let _program = Running::start("./giant");
        sleep(0.5);
        let profile = daemon.query("").user();
        profile.expect(98.0, &[&format!("giant;{MAIN};f0_x~;f1_x~;*;f599_x~;spin")]);
        let lengths: Vec<usize> = profile.0[0].0.split(';').map(str::len).collect();
        assert!(
            lengths.iter().max() == Some(&(16 << 10)) && lengths.iter().sum::<usize>() < 7 << 20
        );
    });
}

#[test]
fn compression_bombs_are_not_inflated() {
    isolated(|| {
        sh(&format!(
            "truncate -s 60M zeros; objcopy --update-section .debug_info=zeros {} plain
             objcopy --compress-debug-sections plain shapes; gzip -c zeros >bomb.pb.gz",
            portable("shapes")
        ));
        let refusal = stderr(&try_sh("inflight top bomb.pb.gz"));
        assert!(refusal.contains("it unpacks to over 200 times its size"), "{refusal}");
        let daemon = Daemon::start("-F 997 --process shapes");
        let _program = Running::start("./shapes");
        sleep(0.3);
        daemon.query("").user().expect(98.0, &["*;main;shapes::Polygon<double>::Measure"]);
        assert!(sh("inflight status").contains("too much memory or time to read: 1"));
    });
}

#[test]
fn a_profile_with_a_million_frames_in_one_stack_is_read_and_written() {
    isolated(|| {
        write("deep.folded", &format!("{}leaf 3\n", "a;b;".repeat(500_000)));
        sh("inflight query deep.folded -o deep.pb.gz -o deep.html -o copy.folded");
        assert_eq!(
            sh("cmp deep.folded copy.folded; inflight top deep.pb.gz | grep -c leaf"),
            "1\n"
        );
    });
}

#[test]
fn a_fifo_in_place_of_a_file_blocks_nothing() {
    isolated(|| {
        let program = portable("chain");
        sh(&format!(
            "objcopy --only-keep-debug {program} chain.debug
             objcopy --strip-all --add-gnu-debuglink=chain.debug {program} chain; rm chain.debug
             mkdir history; mkfifo chain.debug in.folded c.toml history/00000001.v1.sqlite history/markers.v1.sqlite"
        ));
        for command in ["top in.folded", "daemon --config c.toml"] {
            let refusal = stderr(&try_sh(&format!("timeout 20 inflight {command}")));
            assert!(refusal.contains("plain file"), "{refusal}");
        }
        let (daemon, _program) = (Daemon::start("-F 997"), Running::start("./chain"));
        sleep(0.3);
        daemon.query("-l process=chain").user().expect(98.0, &["chain;chain+0x~;*"]);
    });
}

#[test]
fn a_perf_map_cannot_have_a_private_file_read() {
    isolated(|| {
        sh(&format!("install {} loading", portable("loading")));
        let program = Running::start("setpriv --reuid 1 ./loading generated");
        wait_until(|| program.cpu_seconds() > 0.3);
        let map = format!("/tmp/perf-{}.map", program.pid());
        let is_read = |make: &str| {
            sh(&format!("echo 0 ffffffffffffff secret >file; rm -f {map}; {make} {map}"));
            let profile = record(&format!("-d 0.3 -p {}", program.pid()));
            sh(&format!("rm {map}"));
            profile.count("*;secret_[j]") != 0
        };
        let ways = ["install -m 644 file", "install -m 600 file", "ln -s $PWD/file", "mkfifo"];
        assert_eq!(ways.map(is_read), [true, false, false, false]);
    });
}

#[test]
fn a_debug_link_leads_nowhere_outside_its_process_s_own_files() {
    isolated(|| {
        let program = build("chain-static", "gcc", "chain.c", "-static");
        sh(&format!(
            "mkdir jail hidden; objcopy --only-keep-debug {program} hidden/chain.debug
             objcopy --strip-all --add-gnu-debuglink=hidden/chain.debug {program} jail/chain"
        ));
        let is_named = |script: &str| {
            let profile = record(&format!("-d 0.3 -- unshare --mount sh -ec '{script}'")).user();
            assert!(profile.count("chain;*") > 100);
            profile.count("*;step_z") != 0
        };
        let scripts = [
            "ln -sf $PWD/hidden/chain.debug jail; exec jail/chain",
            "exec chroot jail /chain",
            "ln -sf ../hidden/chain.debug jail; exec chroot jail /chain",
            "mount -t tmpfs none hidden; cp jail/chain hidden; exec hidden/chain",
        ];
        assert_eq!(scripts.map(is_named), [true, false, false, false]);
    });
}
