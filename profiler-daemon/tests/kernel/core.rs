//! The main job, on every kernel.

use std::collections::BTreeSet;

use profiler_daemon::pipeline::{Config, Pipeline, Selection};
use profiler_daemon::query::everything;
use rustix::process::Signal;

use crate::fixtures::portable;
use crate::folded::Folded;
use crate::harness::*;

/// Attaches to a program that is past its start, with nothing cached.
fn attach(name: &str, seconds: u32) -> Folded {
    let program = Running::start(&portable(name));
    wait_until(|| program.cpu_seconds() > if in_guest() { 1.0 } else { 0.05 });
    record(&format!("-d {seconds}s -p {}", program.pid())).user()
}

#[test]
fn a_c_chain_of_26_calls_is_exact() {
    isolated(|| {
        attach("chain", 2)
            .expect(99.9, &[&format!("chain;_start;__libc_start_main;~;main;{}", chain())])
    });
}

#[test]
fn cpp_is_exact_and_demangled_with_inlined_and_cold_code() {
    let expected = "shapes;_start;__libc_start_main;~;main;shapes::Polygon<double>::Measure;shapes::Accumulate_[i]";
    isolated(|| attach("shapes", 2).expect(99.9, &[expected]));
}

#[test]
fn rust_is_exact_and_demangled_with_inlined_code() {
    let expected =
        format!("orders;{MAIN};*;orders::main;orders::Book<T>::settle;orders::tally_[i]");
    isolated(|| attach("orders", 2).expect(99.9, &[&expected]));
}

#[test]
fn a_70_20_10_split_is_reported_within_two_points() {
    isolated(|| {
        let profile = attach("split", 8);
        for (function, expected) in [("seventy", 70.0), ("twenty", 20.0), ("ten", 10.0)] {
            let share = 100.0 * profile.count(&format!("split;{MAIN};{function};work")) as f64
                / profile.total() as f64;
            println!("{function}: {share:.1}%");
            assert!((share - expected).abs() <= 2.0);
        }
    });
}

#[test]
fn once_warm_the_kernel_finishes_the_walks() {
    isolated(|| {
        let program = Running::start(&portable("chain"));
        let daemon = Daemon::start(&format!("-F 997 -p {}", program.pid()));
        wait_until(|| samples(&daemon.status(), "finished_in_kernel") > 100);
        let before = daemon.status();
        sleep(2.0);
        let after = daemon.status();
        let [taken, in_kernel] =
            ["taken", "finished_in_kernel"].map(|it| samples(&after, it) - samples(&before, it));
        println!(
            "{in_kernel} of {taken} finished in the kernel\n{}",
            sh("inflight doctor | grep verifier")
        );
        assert!(taken > 500 && in_kernel * 100 >= taken * 99);
        daemon
            .query("")
            .user()
            .only("*;step_z")
            .expect(100.0, &[&format!("chain;{MAIN};{}", chain())]);
    });
}

#[test]
fn hard_stacks_are_whole() {
    isolated(|| {
        let program = portable("unwinding");
        for (mode, pattern) in [
            ("edges", "edges;*"),
            ("signal", "interrupted;~;handler;spin"),
            ("sigaltstack", "interrupted;~;handler;spin"),
            ("vdso", "reads_clock;*"),
            ("large-frames 3", "large_frame;large_frame;large_frame;spin"),
        ] {
            record_warm(&format!("{program} {mode}"))
                .expect(99.9, &[&format!("unwinding;{MAIN};{pattern}")]);
        }
    });
}

#[test]
fn stripped_go_is_named_with_inlined_calls() {
    isolated(|| {
        let program = portable("goroutines");
        let root = "goroutines;runtime.goexit;runtime.main;main.main";
        record_warm(&format!("{program} plain"))
            .only("*;main.inlined_[i]")
            .expect(100.0, &[&format!("{root};main.plain;main.inlined_[i]")]);
        let on_system_stack =
            record_warm(&format!("{program} systemstack")).only("*;runtime.tracebackPCs;*");
        on_system_stack
            .expect(99.0, &[&format!("{root};main.onSystemStack;*;runtime.systemstack;*")]);
    });
}

#[test]
fn brief_processes_are_whole_and_have_kernel_frames() {
    isolated(|| {
        let (brief, first) = (portable("brief"), portable("first"));
        let profile = record(&format!("-- sh -c '{brief} repeat 100 {first} 10 >/dev/null'"));
        profile
            .user()
            .only("*;first_work;*")
            .expect(100.0, &[&format!("first;{MAIN};first_work;*")]);
        assert!(profile.count("*;bprm_execve_[k];*") > 0 && profile.count("*;do_exit_[k];*") > 0);
    });
}

fn start_pipeline(frequency: u32) -> Pipeline {
    let (selection, debug_sources) = (Selection::default(), Default::default());
    Pipeline::start(Config {
        frequency,
        selection,
        program: INFLIGHT.into(),
        ..Config::new(&Default::default(), None, debug_sources).unwrap()
    })
    .unwrap()
}

/// An emulated CPU cannot take 10,000 samples a second.
fn high_rate() -> u32 {
    if in_guest() { 1_000 } else { 10_000 }
}

fn program_ids() -> BTreeSet<u32> {
    aya::programs::loaded_programs().flatten().map(|it| it.id()).collect()
}

#[test]
fn the_books_balance_with_the_kernels_count_under_back_to_back_drains() {
    isolated(|| {
        let _programs =
            [portable("chain"), portable("unwinding") + " paths"].map(|it| Running::start(&it));
        let _statistics = aya::sys::enable_stats(aya::sys::Stats::RunTime).unwrap();
        let before = program_ids();
        let pipeline = start_pipeline(high_rate());
        let is_ours =
            |it: &aya::programs::ProgramInfo| !before.contains(&it.id()) && it.name() == b"sample";
        let sampler = aya::programs::loaded_programs().flatten().find(is_ours).unwrap();
        let _keeps_it_loaded = sampler.fd().unwrap();
        for _ in 0..200 {
            pipeline.handle.flush().blocking_recv().unwrap();
            let books = pipeline.handle.history.totals().books;
            assert_eq!(books.taken, books.reported + books.total_lost());
        }
        let history = pipeline.stop().unwrap().history;
        let books = history.totals().books;
        let runs = aya::programs::loaded_programs().flatten().find(is_ours).unwrap().run_count();
        println!("{books:?}");
        assert_eq!(runs, books.taken + books.out_of_scope);
        assert_eq!(everything(&*history).unwrap().total().samples, books.taken);
        assert!(books.taken > 2_000);
    });
}

#[test]
fn attaching_and_detaching_balances_and_leaves_nothing() {
    isolated(|| {
        let _program = Running::start(&portable("chain"));
        let held = || {
            let count = |folder: &str| std::fs::read_dir(folder).unwrap().count();
            let maps: BTreeSet<u32> =
                aya::maps::loaded_maps().flatten().map(|it| it.id()).collect();
            let children = children(std::process::id()).split_whitespace().count();
            (count("/proc/self/fd"), count("/proc/self/task"), children, maps, program_ids())
        };
        // Earlier tests' maps may still be on their way out.
        let (descriptors, threads, children, maps, programs) = held();
        let mut taken = 0;
        for _ in 0..if in_guest() { 5 } else { 200 } {
            let pipeline = start_pipeline(high_rate());
            sleep(0.01);
            let history = pipeline.stop().unwrap().history;
            let books = history.totals().books;
            assert_eq!(books.taken, books.reported + books.total_lost());
            assert_eq!(everything(&*history).unwrap().total().samples, books.taken);
            taken += books.taken;
        }
        assert!(taken > 0);
        wait_until(|| {
            let now = held();
            (now.0, now.1, now.2) == (descriptors, threads, children)
                && now.3.is_subset(&maps)
                && now.4.is_subset(&programs)
        });
    });
}

#[test]
fn sigint_and_sigterm_lose_nothing() {
    isolated(|| {
        let program = Running::start(&portable("chain"));
        for signal in [Signal::INT, Signal::TERM] {
            let recorder =
                Running::start(&format!("inflight record -o out.folded -p {}", program.pid()));
            wait_until(|| !children(recorder.pid()).is_empty());
            let before = program.cpu_seconds();
            sleep(1.0);
            let due = (program.cpu_seconds() - before) * 997.0;
            recorder.signal(signal);
            let output = recorder.wait();
            let total = Folded::parse(&sh("cat out.folded && rm out.folded")).total();
            assert!(output.status.success());
            assert!(
                stderr(&output).contains(&format!(" {total} samples taken, {total} reported")),
                "{}",
                stderr(&output)
            );
            // An emulated CPU misses ticks whenever its host is busy.
            assert!(total as f64 >= due * if in_guest() { 0.3 } else { 0.9 }, "{total} of {due}");
        }
    });
}
