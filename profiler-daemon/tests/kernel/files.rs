//! Finding the right file, and surviving the wrong one.

use rustix::process::Signal;

use crate::fixtures::{build, hostile, plugins, portable};
use crate::harness::*;

#[test]
fn a_deleted_or_replaced_program_keeps_its_own_names() {
    isolated(|| {
        let (first, second) = (portable("first"), portable("second"));
        sh(&format!("cp {first} program"));
        let program = Running::start("./program 60000");
        sleep(0.2);
        sh(&format!("rm program && cp {second} program"));
        record(&format!("-d 1s -p {}", program.pid()))
            .expect(100.0, &[&format!("program;{MAIN};first_work;*")]);
    });
}

#[test]
fn programs_that_are_built_run_and_deleted_at_one_path_do_not_mix() {
    isolated(|| {
        let (first, second) = (portable("first"), portable("second"));
        let run = |source, name| {
            format!("cp {source} program; ln -s program {name}; ./{name} 150; rm program {name}")
        };
        let script =
            format!("for round in 1 2 3; do {}; {}; done", run(&first, "one"), run(&second, "two"));
        let profile = record(&format!("-F 499 -- sh -c '{script}'"));
        profile.only("one;*").expect(97.0, &[&format!("one;{MAIN};first_work;*")]);
        profile.only("two;*").expect(97.0, &[&format!("two;{MAIN};second_work;*")]);
    });
}

#[test]
fn a_program_rewritten_in_place_never_gets_the_new_names() {
    isolated(|| {
        let script = format!(
            "cp {} program; ./program 300; cp {} program; ./program 300",
            portable("first"),
            portable("second")
        );
        let profile = record(&format!("-- sh -c '{script}'"));
        let [first, second] =
            ["first", "second"].map(|it| profile.count(&format!("program;{MAIN};{it}_work;*")));
        assert!((250..330).contains(&second) && first <= 330, "{profile:?}");
    });
}

#[test]
fn a_program_in_a_memfd_is_named() {
    isolated(|| {
        let profile =
            record(&format!("-d 1s -- {} memfd {}", portable("loading"), portable("chain")));
        profile.user().expect(99.0, &[&format!("~;{MAIN};{}", chain())]);
    });
}

#[test]
fn libraries_at_one_address_do_not_mix() {
    isolated(|| {
        let [a, b] = plugins();
        let profile = record(&format!("-d 6s -- {} plugins {a} {b}", portable("loading"))).user();
        assert_eq!(
            profile.count("*;use_first;*;work_b") + profile.count("*;use_second;*;work_a"),
            0,
            "{profile:?}"
        );
        profile.expect(
            85.0,
            &[&format!("loading;{MAIN};use_first;*"), &format!("loading;{MAIN};use_second;*")],
        );
    });
}

#[test]
fn a_library_that_is_swapped_while_records_are_lost_is_not_misnamed() {
    isolated(|| {
        let [a, b] = plugins();
        let daemon = Daemon::start("-F 499 --process loading");
        let program = Running::start(&format!("{} plugins {a} {b}", portable("loading")));
        wait_until(|| program.cpu_seconds() > 0.15 && daemon.query("").total() > 50);
        // However long it has been in place.
        program.signal(Signal::STOP);
        sleep(5.2);
        daemon.status();
        daemon.0.signal(Signal::STOP);
        let on_each_cpu = format!(
            "for cpu in $(seq $(nproc)); do taskset -c $((cpu - 1)) timeout 0.3 {} || :; done",
            hostile("maps")
        );
        sh(&on_each_cpu);
        program.signal(Signal::CONT);
        wait_until(|| program.cpu_seconds() > 1.2);
        daemon.0.signal(Signal::CONT);
        let profile = daemon.query("").user();
        let mixed = profile.count("*;use_first;*;work_b") + profile.count("*;use_second;*;work_a");
        assert!(mixed == 0 && profile.count("loading;[truncated~;*") > 100, "{profile:?}");
    });
}

#[test]
fn text_moved_to_anonymous_memory_is_named() {
    isolated(|| {
        let (command, expected) =
            (format!("{} moved", portable("loading")), format!("loading;{MAIN};move_text;moved"));
        record(&format!("-d 1s -- {command}")).user().expect(99.0, &[&expected]);
        let program = Running::start(&command);
        sleep(0.2);
        record(&format!("-d 1s -p {}", program.pid())).user().expect(100.0, &[&expected]);
    });
}

#[test]
fn generated_code_among_60_000_mappings_stays_in_the_kernel() {
    isolated(|| {
        let daemon = Daemon::start("-F 997 --process loading");
        let _program = Running::start(&format!("{} generated", portable("loading")));
        sleep(2.0);
        let before = daemon.status();
        sleep(1.0);
        let after = daemon.status();
        assert_eq!(samples(&before, "finished_in_daemon"), samples(&after, "finished_in_daemon"));
        let generated = daemon.query("").user().only("*;[anonymous code]_[j]");
        generated.expect(100.0, &[&format!("loading;{MAIN};generate;[anonymous code]_[j]")]);
    });
}

pub const WITH_INLINES: &str = "*;main;shapes::Polygon<double>::Measure;shapes::Accumulate_[i]";

fn strip_into_debug_file(flags: &str) -> String {
    let program = build(
        &format!("shapes{}", flags.replace(['=', ',', ' '], "")),
        "g++",
        "shapes.cc",
        &format!("-g {flags}"),
    );
    sh(&format!(
        "objcopy --only-keep-debug --compress-debug-sections {program} shapes.debug && strip -o shapes {program}"
    ));
    sh("readelf -n shapes | sed -n 's/.*Build ID: //p'").trim().to_owned()
}

fn record_shapes(options: &str) -> crate::folded::Folded {
    record(&format!("-d 0.5 {options} -- ./shapes")).user()
}

#[test]
fn a_debug_link_is_followed_and_another_builds_file_is_ignored() {
    isolated(|| {
        for flags in ["", "-Wl,--build-id=none"] {
            strip_into_debug_file(flags);
            sh("objcopy --add-gnu-debuglink=shapes.debug shapes");
            record_shapes("").expect(98.0, &[WITH_INLINES]);
            sh(&format!("objcopy --only-keep-debug {} shapes.debug", portable("orders")));
            record_shapes("").expect(98.0, &["shapes;shapes+0x~;*;shapes+0x~;shapes+0x~"]);
        }
    });
}

#[test]
fn the_build_id_folder_is_searched() {
    isolated(|| {
        let id = strip_into_debug_file("");
        let folder = format!("/usr/lib/debug/.build-id/{}", &id[..2]);
        sh(&format!(
            "mount -t tmpfs none /usr/lib/debug && mkdir -p {folder} && mv shapes.debug {folder}/{}.debug",
            &id[2..]
        ));
        record_shapes("").expect(98.0, &[WITH_INLINES]);
    });
}

#[test]
fn compressed_symbols_inside_the_file_are_read() {
    isolated(|| {
        strip_into_debug_file("");
        sh(
            "objcopy --strip-debug shapes.debug && xz shapes.debug && objcopy --add-section .gnu_debugdata=shapes.debug.xz shapes",
        );
        record_shapes("").expect(98.0, &["*;main;shapes::Polygon<double>::Measure"]);
    });
}

#[test]
fn split_dwarf_is_named_and_its_package_gives_inlined_calls() {
    isolated(|| {
        sh(&format!(
            "g++ -O2 -gdwarf-4 -gsplit-dwarf -o shapes {}",
            crate::fixtures::source("shapes.cc").display()
        ));
        record_shapes("").expect(98.0, &["*;main;shapes::Polygon<double>::Measure;*"]);
        sh("dwp -e shapes && rm *.dwo");
        record_shapes("").expect(98.0, &[WITH_INLINES]);
    });
}

#[test]
fn debuginfod_is_asked_only_when_configured() {
    isolated(|| {
        let id = strip_into_debug_file("");
        // The server listens on every interface, so it gets a network with none but loopback.
        let script = format!(
            "ip link set lo up; mkdir served; mv shapes.debug served
             debuginfod -p 8002 -d :memory: -F served 2>/dev/null &
             export DEBUGINFOD_URLS=http://127.0.0.1:8002 DEBUGINFOD_CACHE_PATH=$PWD/cache
             for try in $(seq 100); do DEBUGINFOD_CACHE_PATH=$PWD/probe$try debuginfod-find debuginfo {id} && break; sleep 0.2; done
             inflight record -d 0.5 -o off.folded ./shapes
             inflight record -d 0.5 -o on.folded --debuginfod $DEBUGINFOD_URLS ./shapes
             kill $!"
        );
        sh(&format!("unshare --net sh -ec '{script}'"));
        assert!(!sh("cat off.folded").contains("Measure"));
        crate::folded::Folded::parse(&sh("cat on.folded")).user().expect(98.0, &[WITH_INLINES]);
    });
}

#[test]
fn thousands_of_programs_are_named_with_few_descriptors_and_then_let_go() {
    isolated(|| {
        sh(&format!(
            "mkdir many && mount -t tmpfs none many && for n in $(seq 3000); do cp {} many/p$n; done",
            portable("brief")
        ));
        let daemon = Daemon::start_with("prlimit --nofile=1024:1024", "-F 997");
        sh("for program in many/*; do $program 3; done");
        let profile = daemon.query("");
        let programs: std::collections::BTreeSet<_> = profile
            .only(&format!("p~;{MAIN};work;*"))
            .0
            .iter()
            .map(|it| it.0.split(';').next().unwrap().to_owned())
            .collect();
        assert!(programs.len() >= 2970, "{} {:?}", programs.len(), profile.only("~;[truncated~;*"));
        // A stub of the linker's has no name, but `_start` must.
        for unnamed in ["p~;p~;*", "~;[truncated: file unreadable];*"] {
            assert_eq!(profile.count(unnamed), 0, "{:?}", profile.only(unnamed));
        }
        wait_until(|| try_sh("umount many").status.success());
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn a_program_with_500_000_functions_is_whole_in_little_memory() {
    isolated(|| {
        let function = |number| {
            format!(
                ".type f{number},@function\nf{number}: .cfi_startproc\nret\n.cfi_endproc\n.size f{number},1\n"
            )
        };
        std::fs::write("many.s", (0..500_000).map(function).collect::<String>()).unwrap();
        sh(&format!(
            "gcc -O2 -z noexecstack -o many many.s {}",
            crate::fixtures::source("chain.c").display()
        ));
        let (daemon, _program) = (Daemon::start("-F 997 --process many"), Running::start("./many"));
        sleep(1.0);
        daemon.query("").user().expect(99.0, &[&format!("many;{MAIN};{}", chain())]);
        assert!(daemon.status()["usage"]["memory_bytes"].as_u64().unwrap() < 32 << 20);
    });
}

#[test]
fn files_that_are_cut_or_garbled_under_the_workers_cost_nothing_else() {
    isolated(|| {
        let daemon = Daemon::start("-F 997");
        let _bystander = Running::start(&portable("chain"));
        let library = build("plugin-debug.so", "gcc", "plugin.c", "-g -shared -fPIC");
        for round in 0..12 {
            sh(&format!("cp {library} {round}.so"));
            let _victim = Running::start(&format!(
                "{} plugins ./{round}.so ./{round}.so",
                portable("loading")
            ));
            sleep(0.01 * f64::from(round * round));
            let garble =
                format!("dd if=/dev/urandom of={round}.so bs=4096 seek=2 count=2 conv=notrunc");
            sh(&if round % 2 == 0 { garble } else { format!("truncate -s 100 {round}.so") });
        }
        sh(&format!("kill -KILL {}", children(daemon.0.pid())));
        sleep(0.2);
        sh(&format!("{} 300", portable("first")));
        let profile = daemon.query("").user();
        profile.only("chain;*").expect(99.0, &[&format!("chain;{MAIN};{}", chain())]);
        profile.only("first;*").expect(97.0, &[&format!("first;{MAIN};first_work;*")]);
        daemon.status();
    });
}

/// As `fuse/stalled`.
fn serve_chain_over_fuse() -> Running {
    sh(&format!("mkdir real fuse && cp {} real/stalled", portable("chain")));
    let server = Running::start("bindfs -f real fuse");
    wait_until(|| std::path::Path::new("fuse/stalled").exists());
    server
}

#[test]
fn a_stalled_file_system_holds_up_nobody_else() {
    isolated(|| {
        let server = serve_chain_over_fuse();
        let stalled = Running::start("fuse/stalled");
        sleep(0.3);
        server.signal(Signal::STOP);
        let daemon = Daemon::start("-F 499");
        sleep(0.2);
        sh(&format!("{} 600", portable("first")));
        let profile = daemon.query("").user();
        server.signal(Signal::CONT);
        profile.only("first;*").expect(97.0, &[&format!("first;{MAIN};first_work;*")]);
        profile
            .only("stalled;*")
            .expect(100.0, &["stalled;[truncated: file unreadable];stalled+0x~"]);
        drop((stalled, daemon));
        sh("umount -l fuse");
    });
}

#[test]
fn a_file_system_that_stalls_later_holds_up_no_worker() {
    isolated(|| {
        let server = serve_chain_over_fuse();
        let (daemon, stalled) = (Daemon::start("-F 499"), Running::start("fuse/stalled"));
        sleep(0.5);
        server.signal(Signal::STOP);
        sh(&format!("kill -KILL {}", children(daemon.0.pid())));
        sh(&format!("sleep 0.1; {} 600", portable("first")));
        let profile = daemon.query("").user();
        server.signal(Signal::CONT);
        profile.only("first;*").expect(97.0, &[&format!("first;{MAIN};first_work;*")]);
        profile.only("stalled;*").expect(97.0, &[&format!("stalled;{MAIN};{}", chain())]);
        drop((stalled, daemon));
        sh("umount -l fuse");
    });
}

#[test]
fn a_worker_that_crashes_ends_at_once() {
    isolated(|| {
        let (daemon, _program) = (Daemon::start("-F 997"), Running::start(&portable("chain")));
        wait_until(|| daemon.query("").count("chain;*") != 0);
        for (worker, signal) in children(daemon.0.pid()).split_whitespace().zip(["SEGV", "BUS"]) {
            sh(&format!("kill -{signal} {worker}"));
            wait_until(|| {
                !try_sh(&format!("grep '^State:.[RS]' /proc/{worker}/status")).status.success()
            });
        }
        assert_eq!(lost(&daemon.status()), 0);
    });
}

#[test]
fn workers_have_no_privileges_yet_read_private_programs() {
    isolated(|| {
        sh(&format!("install -m 700 {} shapes", portable("shapes")));
        let (daemon, _program) =
            (Daemon::start("-F 997 --process shapes"), Running::start("./shapes"));
        sleep(0.5);
        daemon.query("").user().expect(98.0, &[WITH_INLINES]);
        let workers = children(daemon.0.pid());
        assert_eq!(workers.split_whitespace().count(), 2);
        for worker in workers.split_whitespace() {
            let status =
                sh(&format!("cat /proc/{worker}/status /proc/{worker}/limits | tr -s ' '"));
            for line in [
                "Uid:\t65534\t65534\t65534",
                "CapPrm:\t0000000000000000",
                "NoNewPrivs:\t1",
                "Seccomp:\t2",
                "data size 268435456",
            ] {
                assert!(status.contains(line), "{line} in {status}");
            }
        }
    });
}
