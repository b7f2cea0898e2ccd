//! Stacks that profilers get wrong. `core` has more.

use crate::fixtures::{build, portable};
use crate::harness::*;

/// From the program's start, with nothing cached.
fn cold(command: &str) -> crate::folded::Folded {
    record(&format!("-d 1s -- {command}")).user()
}

/// The last percent is the program's start.
#[track_caller]
fn expect_under_main(mode: &str, patterns: &[&str]) {
    let patterns: Vec<String> =
        patterns.iter().map(|it| format!("unwinding;{MAIN};{it}")).collect();
    let profile = cold(&format!("{} {mode}", portable("unwinding")));
    profile.expect(99.0, &patterns.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(profile.count("~;[truncated~;*"), 0, "{:?}", profile.only("~;[truncated~;*"));
}

#[test]
fn prologues_leaves_and_stubs_have_their_direct_caller() {
    let patterns = [
        "edges",
        "edges;saves_registers",
        "edges;saves_registers;tiny",
        "edges;__mem~",
        "edges;unwinding+0x~",
    ];
    isolated(|| expect_under_main("edges", &patterns));
}

#[test]
fn a_last_call_does_not_run_into_the_next_function() {
    isolated(|| expect_under_main("noreturn", &["ends_in_call;never_returns"]));
}

#[test]
fn a_signal_handler_is_whole_from_its_first_sample() {
    isolated(|| {
        expect_under_main("signal", &["interrupted", "interrupted;__restore_rt;handler;spin"])
    });
}

#[test]
fn the_vdso_is_named() {
    isolated(|| {
        let profile = cold(&format!("{} vdso", portable("unwinding")));
        profile
            .expect(50.0, &[&format!("unwinding;{MAIN};reads_clock;clock_gettime;clock_gettime")]);
    });
}

#[test]
fn vfork_and_clone_are_whole_in_parent_and_child() {
    isolated(|| {
        let program = portable("unwinding");
        cold(&format!("{program} vfork"))
            .expect(99.0, &[&format!("unwinding;{MAIN};vforks;*"), "unwinding"]);
        let threads = cold(&format!("{program} threads"));
        threads.expect(
            99.0,
            &[&format!("unwinding;{MAIN};starts_threads;*"), "unwinding;clone3;*", "unwinding"],
        );
    });
}

#[test]
fn the_dynamic_loader_is_whole_before_main() {
    isolated(|| {
        let profile = record("-- sh -c 'for run in 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16; do clang-22 --version; done >/dev/null'").user();
        profile.only("*;dl_main;*").expect(100.0, &["~;_start;_dl_start;*"]);
        assert!(profile.count("~;[truncated~;*") * 200 <= profile.total());
    });
}

#[test]
fn deep_recursion_is_whole_and_deeper_recursion_is_marked() {
    isolated(|| {
        let program = portable("unwinding");
        let whole = format!("unwinding;{MAIN};{}spin", "recurse;".repeat(1000));
        record_warm(&format!("{program} recursion 1000")).expect(100.0, &[&whole]);
        let innermost = format!("unwinding;[truncated: too deep];{}spin", "recurse;".repeat(1535));
        record_warm(&format!("{program} recursion 50000")).expect(100.0, &[&innermost]);
    });
}

#[test]
fn a_giant_frame_is_whole_from_its_first_sample() {
    isolated(|| expect_under_main("giant-frame", &["giant_frame;spin"]));
}

#[test]
fn a_fiber_is_whole_up_to_its_entry() {
    isolated(|| {
        cold(&format!("{} fiber", portable("unwinding")))
            .expect(99.0, &["unwinding;__start_context;fiber_entry;spin"])
    });
}

#[test]
fn every_way_of_building_gives_the_same_stack() {
    isolated(|| {
        let untabled = "-fno-asynchronous-unwind-tables -fno-unwind-tables";
        for (name, compiler, flags) in [
            ("musl", "musl-gcc", ""),
            ("musl-static", "musl-gcc", "-static"),
            ("static", "gcc", "-static"),
            ("static-pie", "gcc", "-static-pie"),
            ("no-pie", "gcc", "-no-pie"),
            ("gold", "gcc", "-fuse-ld=gold"),
            ("lld", "clang-22", "-fuse-ld=lld"),
            (
                "two-texts",
                "gcc",
                "-ffunction-sections -Wl,--unique=.text.step_m,--section-start=.text.step_m=0x900000",
            ),
            ("no-index", "gcc", "-Wl,--no-eh-frame-hdr"),
            ("debug-frame", "gcc", &format!("-g -gz {untabled}")),
            ("pointers", "gcc", &format!("-fno-omit-frame-pointer {untabled}")),
            ("no-tables", "gcc", untabled),
        ] {
            let profile = cold(&build(name, compiler, "chain.c", flags));
            profile.expect(99.0, &[&format!("{name};*;main;{}", chain())]);
            assert_eq!(profile.count("~;[truncated~;*;main;*"), 0, "{profile:?}");
        }
    });
}

#[test]
fn musl_and_lld_describe_no_stubs_yet_stacks_are_whole() {
    isolated(|| {
        for (name, compiler, flags) in [
            ("hard-musl", "musl-gcc", "-fno-builtin"),
            ("hard-lld", "clang-22", "-fno-builtin -fuse-ld=lld"),
        ] {
            let program = build(name, compiler, "unwinding.c", flags);
            for (mode, pattern) in [
                ("edges", "*;main;edges;*"),
                ("signal", "*;main;interrupted;*"),
                ("orphan-thread", "*;thread_entry;spin"),
            ] {
                let profile = cold(&format!("{program} {mode}"));
                profile.expect(99.0, &[pattern]);
                assert!(
                    profile.count("~;[truncated~;*") <= 1,
                    "{:?}",
                    profile.only("~;[truncated~;*")
                );
            }
        }
    });
}

#[test]
fn a_stripped_programs_samples_merge_by_function() {
    isolated(|| {
        let profile = cold(&portable("chain-stripped"))
            .only(&format!("*;{}", ["chain-stripped+0x~"; 27].join(";")));
        let distinct: std::collections::BTreeSet<_> = profile.0.iter().map(|it| &it.0).collect();
        assert!(profile.total() > 500 && distinct.len() == 1, "{profile:?}");
    });
}

#[test]
fn none_of_65_536_paths_is_mixed_with_another() {
    isolated(|| {
        let profile = record(&format!("-F 10000 -d 6s -- {} paths", portable("unwinding"))).user();
        let turns = profile.0.iter().filter_map(|(stack, _)| stack.split_once("many_paths;left;"));
        let paths: std::collections::BTreeSet<&str> =
            turns.map(|it| it.1).filter(|it| it.split(';').count() == 17).collect();
        assert!(paths.len() > 20_000, "{}", paths.len());
        assert!(paths.iter().all(|path| path.matches("right").count() % 2 == 0));
    });
}

#[test]
fn go_is_whole_through_c_and_through_stack_growth() {
    isolated(|| {
        for (name, flags) in [("cgo", ""), ("cgo-pie", "-buildmode=pie")] {
            let profile = record_warm(&format!("{} cgo", build(name, "go", "goroutines", flags)));
            profile.expect(95.0, &["~;runtime.goexit;runtime.main;main.main;main.callC;*;runtime.cgocall;runtime.asmcgocall;*"]);
        }
        let growing = record_warm(&format!("{} growth", portable("goroutines")))
            .only("*;runtime.copystack;*");
        growing.expect(
            98.0,
            &["goroutines;runtime.goexit;*;main.grow;*;runtime.morestack;runtime.newstack;*"],
        );
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn assembly_is_whole_or_else_marked() {
    isolated(|| {
        let program = build("assembly", "gcc", "assembly.c", "");
        for function in ["by_expression", "by_register", "undescribed"] {
            record_warm(&format!("{program} {function}"))
                .expect(100.0, &[&format!("assembly;{MAIN};{function};spin")]);
        }
        cold(&format!("{program} unknowable"))
            .expect(99.0, &["assembly;[truncated: no unwind information];unknowable;spin"]);
    });
}
