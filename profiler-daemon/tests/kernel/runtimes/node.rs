use super::*;

const ENTRY: &str = "~;_start;*;node::Start;*;Builtins_JSEntry;*;(anonymous) (work.cjs:1)";

fn node(test: impl FnOnce()) {
    isolated(|| {
        prepare(&["work.cjs"]);
        let steps = steps("work", |name, callee| {
            format!("function {name}(work) {{ {callee}(work); }}\r\n")
        });
        std::fs::write("steps.cjs", steps + "exports.step_a = step_a;").unwrap();
        test();
    });
}

#[test]
fn a_chain_is_exact() {
    node(|| {
        expect_chain_everywhere(
            "node work.cjs chain",
            plain,
            &format!("{ENTRY};chain;{}", chain()),
            "spin",
        )
    });
}

#[test]
fn each_tier_has_the_same_functions_with_their_lines() {
    node(|| {
        for (flags, tier) in [
            ("--max-lazy --no-sparkplug --no-maglev --no-opt", "interpreted"),
            ("--always-sparkplug --no-maglev --no-opt", "baseline"),
            ("--no-maglev", "TurboFan"),
        ] {
            let profile = plain(&record_for(1.5, &format!("node {flags} work.cjs chain")));
            profile.only("*;spin;*").expect(99.0, &[&format!("{ENTRY};chain;{};spin;*", chain())]);
            expect_rows("tier", &[&format!("spin [JavaScript {tier}]")]);
            expect_rows("line", &["step_a …/steps.cjs:1", "step_z …/steps.cjs:26"]);
            assert!(tier == "TurboFan" || profile.count("*;spin;Builtins_~") > 100);
        }
        expect_rows("line", &["spin …/work.cjs:7"]);
    });
}

#[test]
fn an_addon_lies_between_its_caller_and_its_callback() {
    node(|| {
        library("addon.node", "addon.c");
        let profile = plain(&record_for(2.0, "node work.cjs addon"));
        profile
            .only("*;addon_work")
            .expect(99.0, &[&format!("{ENTRY};addon;*;call_back;addon_work")]);
        let back =
            format!("{ENTRY};addon;*;call_back;napi_call_function;*;Builtins_JSEntry;*;spin;*");
        profile.only("*;spin;*").expect(99.0, &[&back]);
    });
}

#[test]
fn functions_that_the_collector_moves_do_not_mix() {
    node(|| {
        let profile =
            plain(&record_for(5.0, "node --expose-gc --compact-on-every-full-gc work.cjs churn"));
        expect_no_mix_up(&profile, ["even", "odd"], ["even_", "odd_"]);
        expect_whole(97.0, &profile);
    });
}

#[test]
fn a_stripped_build_has_its_functions_too() {
    node(|| {
        let library = sh("ldd $(command -v node) | grep -o '/.*libnode[^ ]*' || command -v node");
        sh(&format!("strip -o stripped {0} && mount --bind stripped {0}", library.trim()));
        let profile = managed(&record_for(1.5, "node --no-maglev work.cjs chain"));
        profile
            .only("*;spin")
            .expect(99.0, &[&format!("(anonymous) (run_main~;*;chain;{};spin", chain())]);
    });
}

#[test]
fn the_typescript_compiler_is_whole() {
    node(|| {
        let root = source("../../..").display().to_string();
        let profile =
            record(&format!("-- node {root}/node_modules/typescript/lib/tsc.js --project {root}"));
        expect_whole(98.0, &profile);
        assert!(profile.count("*;checkSourceFile~;*") > 100);
    });
}
