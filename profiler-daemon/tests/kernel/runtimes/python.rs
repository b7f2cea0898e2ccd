use super::*;

fn python(test: impl FnOnce()) {
    isolated(|| {
        prepare(&["work.py"]);
        let source = steps("work", |name, callee| {
            format!(
                "def {name}(work):\n    {callee}({})\n",
                if callee == "work" { "" } else { "work" }
            )
        });
        std::fs::write("steps.py", source).unwrap();
        test();
    });
}

fn has_qualified_names() -> bool {
    sh("python -c 'import sys; print(sys.version_info >= (3, 11))'") == "True\n"
}

#[test]
fn a_chain_is_exact() {
    python(|| {
        let chain = format!("<module> (work.py);<lambda> (work.py:~;{}", chain());
        expect_chain_everywhere("python work.py chain", managed, &chain, "spin");
    });
}

#[test]
fn frames_have_files_and_lines_and_lie_among_the_native_ones() {
    python(|| {
        let profile = plain(&record_for(1.0, "python work.py chain")).only("*;spin;*");
        let stack = "python;_start;*;Py_BytesMain;*;<module> (work.py);*;step_z;*;spin;*";
        profile.expect(99.0, &[stack]);
        assert_eq!(profile.count("*;_PyEval_EvalFrameDefault;*;spin;*"), 0);
        expect_rows("line", &["step_a …/steps.py:2", "step_z …/steps.py:52", "spin …work.py:14"]);
        expect_rows("tier", &["spin [Python]"]);
    });
}

#[test]
fn threads_generators_and_coroutines_have_their_callers() {
    python(|| {
        let run = if has_qualified_names() { "Wörker.run" } else { "run" };
        for (mode, callers) in [
            ("threads", format!("~;~;{run}")),
            ("generator", "<module> (work.py);generator;numbers".into()),
            ("asyncio", "<module> (work.py);*;serve;handle".into()),
        ] {
            let profile = managed(&record_for(1.0, &format!("python work.py {mode}")));
            profile.only("*;spin;*").expect(99.0, &[&format!("{callers};{};*;spin;*", chain())]);
        }
    });
}

#[test]
fn numpy_lies_between_its_caller_and_its_callback() {
    python(|| {
        let profile = record_for(3.0, "env OPENBLAS_NUM_THREADS=1 python work.py extension");
        let callbacks = plain(&profile).only("*;element;*");
        callbacks.expect(99.0, &["python;_start;*;extension;*;~;~;element;*"]);
        // Sorting lets go of the interpreter's lock.
        managed(&profile).only("*;sort").expect(99.0, &["<module> (work.py);extension;*;sort"]);
        assert!(rows("binary").iter().any(|it| it.contains("_multiarray_umath")));
    });
}

#[test]
fn scripts_of_100_ms_are_named_after_they_have_gone() {
    python(|| {
        let daemon = Daemon::start("-F 97");
        sh("for run in $(seq 25); do python work.py brief; done");
        let profile = daemon.query("-l process=python");
        expect_whole(98.0, &profile);
        let chain = format!("<module> (work.py);~;{};~;spin;*", chain());
        managed(&profile).only("*;spin;*").expect(99.0, &[&chain]);
    });
}

#[test]
fn functions_at_one_address_do_not_mix() {
    python(|| {
        let profile = managed(&record_for(2.0, "python work.py churn"));
        expect_no_mix_up(&profile, ["even", "odd"], ["even_", "odd_"]);
        expect_whole(98.0, &profile);
    });
}

#[test]
fn the_interpreter_can_be_a_shared_library() {
    python(|| {
        let setting = |name| {
            sh(&format!(
                "python -c 'import sysconfig; print(sysconfig.get_config_var(\"{name}\"))'"
            ))
        };
        let library =
            format!("{}/libpython{}.so.1.0", setting("LIBDIR").trim(), setting("LDVERSION").trim());
        sh(&format!(
            "gcc -o embedded {} {library} -Wl,-rpath,$(dirname {library})",
            source("runtimes/embedded.c").display()
        ));
        let profile = record_for(
            1.0,
            &format!("env PYTHONHOME={} ./embedded work.py chain", setting("prefix").trim()),
        );
        managed(&profile).only("*;spin;*").expect(99.0, &[&format!("~;~;{};spin;*", chain())]);
    });
}
