use super::*;

const ENTRY: &str = "java;clone~;*;JavaMain;*;call_stub;Work.main";

fn java(test: impl FnOnce()) {
    isolated(|| {
        prepare(&["Work.java"]);
        let steps =
            steps("Work.spin", |name, callee| format!("static void {name}() {{ {callee}(); }}\n"));
        std::fs::write("Steps.java", format!("class Steps {{\n{steps}}}")).unwrap();
        sh("javac -Xlint:all,-restricted -Werror *.java || javac -Xlint:all -Werror *.java");
        test();
    });
}

#[test]
fn a_chain_is_exact() {
    java(|| {
        expect_chain_everywhere(
            "java Work chain",
            plain,
            &format!("{ENTRY};{}", chain_of("Steps.")),
            "Work.spin",
        )
    });
}

#[test]
fn each_tier_has_the_same_methods_with_their_lines() {
    java(|| {
        for (flags, tier) in [
            ("-Xint", "interpreted"),
            ("-XX:TieredStopAtLevel=1", "C1"),
            ("-XX:-TieredCompilation", "C2"),
        ] {
            let profile = record_for(1.5, &format!("java {flags} Work chain"));
            plain(&profile)
                .only("*;Work.spin;*")
                .expect(99.0, &[&format!("{ENTRY};{};Work.spin;*", chain_of("Steps."))]);
            expect_rows("tier", &[&format!("Work.spin [Java {tier}]")]);
            expect_rows("line", &["Steps.step_a Steps.java:2", "Steps.step_z Steps.java:27"]);
            let has_inlined = profile
                .0
                .iter()
                .any(|it| it.0.contains("Steps.step_") && it.0.contains("_[i];Steps"));
            assert_eq!(has_inlined, tier != "interpreted");
        }
    });
}

#[test]
fn native_methods_and_their_callbacks_are_in_order() {
    java(|| {
        library("jni.so", "jni.c");
        let profile = plain(&record_for(2.0, "java Work jni"));
        let native = format!("{ENTRY};Work.callBack;Java_Work_callBack");
        profile.only("*;jni_work").expect(99.0, &[&format!("{native};jni_work")]);
        let back = format!("{native};jni_CallStaticVoidMethod;*;call_stub;Work.spin;*");
        profile.only("*;Work.spin;*").expect(99.0, &[&back]);
    });
}

#[test]
fn the_collectors_threads_are_whole() {
    java(|| {
        let daemon = Daemon::start("-F 997");
        let _program = Running::start("java -XX:+UseG1GC -Xmx64m Work garbage");
        sleep(2.5);
        daemon
            .query("-l 'thread=~GC Thread.*'")
            .expect(99.0, &["java;clone~;*;Thread::call_run;*"]);
        expect_whole(98.0, &daemon.query("-l process=java"));
    });
}

#[test]
fn unloaded_classes_and_reused_code_do_not_mix() {
    java(|| {
        let profile = plain(&record_for(
            5.0,
            "java -XX:ReservedCodeCacheSize=3m -XX:+UseSerialGC Work churn",
        ));
        expect_no_mix_up(&profile, ["Work.even", "Work.odd"], ["Work$Even", "Work$Odd_"]);
        expect_whole(98.0, &profile);
    });
}

#[test]
fn the_compiler_is_whole() {
    java(|| {
        let class = |number| {
            format!(
                "class C{number} {{ java.util.List<String> f(java.util.List<Integer> l) {{ return l.stream().map(i -> \"\" + i).collect(java.util.stream.Collectors.toList()); }} }}\n"
            )
        };
        std::fs::write("Many.java", (0..400).map(class).collect::<String>()).unwrap();
        let profile = record("-- javac Many.java");
        expect_whole(98.0, &profile);
        assert!(profile.count("*;com.sun.tools.javac.main.JavaCompiler.attribute~;*") > 100);
    });
}
