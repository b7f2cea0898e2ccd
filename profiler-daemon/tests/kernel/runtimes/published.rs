//! Perf maps and jitdumps.

use super::*;

#[test]
fn wasmtime_is_exact_by_its_map() {
    wasmtime("perfmap");
}

#[test]
fn wasmtime_is_exact_by_its_jitdump() {
    wasmtime("jitdump");
}

fn wasmtime(format: &str) {
    isolated(|| {
        prepare(&[]);
        sh(&format!(
            "cp $(command -v libwasmtime.so) . && gcc -o wasm {} $PWD/libwasmtime.so",
            source("runtimes/wasm.c").display()
        ));
        let steps = steps("spin", |name, callee| format!("(func ${name} (call ${callee}))"));
        let spin = "(func $spin (local $n i32) (loop (br_if 0 (i32.lt_u (local.tee $n (i32.add (local.get $n) (i32.const 1))) (i32.const 300)))))";
        let module = format!(
            "(module {steps} {spin} (func $main (loop (call $step_a) (br 0))) (start $main))"
        );
        std::fs::write("run.sh", format!("exec ./wasm {format} '{module}'")).unwrap();
        expect_chain_everywhere(
            "sh run.sh",
            plain,
            &format!("wasm;{MAIN};wasmtime_instance_new;*;main;{}", chain()),
            "spin",
        );
    });
}

#[test]
fn erlang_is_exact() {
    isolated(|| {
        prepare(&[]);
        let steps = steps("spin", |name, callee| format!("{name}(N) -> {callee}(N) + 1.\n"));
        let rest = "spin(0) -> 0; spin(N) -> spin(N - 1). main() -> step_a(2000), main().";
        std::fs::write("work.erl", format!("-module(work). -export([main/0]).\n{steps}{rest}"))
            .unwrap();
        sh("erlc work.erl");
        let chain = chain_of("$work:").replace(';', "/1;") + "/1";
        expect_chain_everywhere(
            "erl +JPperf true -noshell -s work main",
            plain,
            &format!("beam.smp;$~;*;$work:main/0;{chain}"),
            "$work:spin/1",
        );
    });
}

#[test]
fn the_newest_entry_wins_and_bad_lines_are_passed_over() {
    isolated(|| {
        prepare(&[]);
        let profile = record_for(3.9, &build("mapped", "gcc", "runtimes/mapped.c", "")).user();
        let version = |number| format!("mapped;{MAIN};run;version {number}:\u{fffd}_[j]");
        profile.expect(95.0, &[&version(1), &version(2)]);
        assert!(
            [1, 2].iter().all(|&it| profile.count(&version(it)) > profile.total() / 5),
            "{profile:?}"
        );
    });
}

#[test]
fn another_users_map_is_ignored() {
    isolated(|| {
        prepare(&[]);
        let program = build("mapped", "gcc", "runtimes/mapped.c", "");
        let output = try_sh(&format!("inflight record -d 1 -o - -- {program} given-away"));
        assert!(stderr(&output).contains(".map is another user's"), "{}", stderr(&output));
        Folded::parse(&stdout(&output)).user().expect(95.0, &["mapped;*;[anonymous code]_[j]"]);
    });
}
