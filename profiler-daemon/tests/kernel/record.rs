//! The behaviour of `inflight record` as a command.

use crate::fixtures::{portable, source};
use crate::folded::Folded;
use crate::harness::*;

#[test]
fn it_exits_with_the_commands_status() {
    isolated(|| {
        for (arguments, code) in [
            ("true", 0),
            ("sh -c 'exit 7'", 7),
            ("sh -c 'kill -KILL $$'", 137),
            ("./absent", 127),
            ("-d 0.2 sleep 9", 0),
        ] {
            assert_eq!(
                try_sh(&format!("inflight record -o out.folded {arguments}")).status.code(),
                Some(code),
                "{arguments}"
            );
        }
    });
}

#[test]
fn with_no_output_it_prints_the_top_functions_and_writes_a_flame_graph() {
    isolated(|| {
        let printed = sh(&format!("inflight record -d 0.5 {}", portable("chain")));
        assert!(printed.lines().nth(2).unwrap().ends_with("%  step_z"), "{printed}");
        assert!(sh("cat inflight.svg").contains("<title>step_z ("));
    });
}

#[test]
fn pprof_reads_the_same_totals_with_lines_and_labels() {
    isolated(|| {
        sh(&format!("inflight record -d 1s -o out.folded -o OUT.PB.GZ {}", portable("shapes")));
        let total = Folded::parse(&sh("cat out.folded")).total();
        let top = sh("pprof -sample_index=0 -top -lines OUT.PB.GZ");
        assert!(top.contains(&format!("of {total} total")), "{total} in {top}");
        let line = 1 + sh(&format!("cat {}", source("shapes.cc").display()))
            .lines()
            .position(|it| it.contains("look for"))
            .unwrap();
        let hottest = top.lines().find(|it| it.contains("shapes::Accumulate")).unwrap();
        assert!(hottest.ends_with(&format!("shapes.cc:{line} (inline)")), "{top}");
        assert!(sh("pprof -tags OUT.PB.GZ").contains("process: Total"));
    });
}

#[test]
fn under_sudo_the_command_and_the_files_are_the_invokers() {
    isolated(|| {
        let user = sh(
            "SUDO_UID=65534 SUDO_GID=65534 inflight record -o out.svg sh -c 'id -u; id -G; ulimit -n'",
        );
        assert_eq!(user, format!("65534\n65534\n{}", sh("ulimit -n")));
        assert_eq!(sh("stat -c %u:%g out.svg"), "65534:65534\n");
    });
}

#[test]
fn a_terminal_gets_a_progress_line() {
    isolated(|| {
        let shown = sh(&format!(
            "script -qec 'inflight record -d 1.5 -o out.svg {}' /dev/null </dev/null",
            portable("chain")
        ));
        assert!(shown.contains("recording: ") && shown.contains(" lost, 1s of 1.5s"), "{shown:?}");
    });
}

#[test]
fn bad_arguments_are_refused_before_anything_runs_or_is_overwritten() {
    isolated(|| {
        for (arguments, message) in [
            ("-o out.txt", "must end in one of .json, .folded"),
            ("-o absent/out.svg", "cannot write absent/out.svg"),
            ("-F 0", "1..=10000"),
            ("-d soon", "not a duration"),
            ("-p 99999", "there is no process 99999"),
            ("--container web", "hexadecimal ID"),
        ] {
            let output = try_sh(&format!(
                "echo old >kept.svg; inflight record -o kept.svg {arguments} touch ran"
            ));
            assert!(
                !output.status.success() && stderr(&output).contains(message),
                "{}",
                stderr(&output)
            );
            assert_eq!(sh("cat kept.svg; ls -A"), "old\nkept.svg\n");
        }
    });
}

#[test]
fn a_hostile_process_name_stays_one_frame_of_text() {
    isolated(|| {
        std::fs::copy(portable("chain"), "a;b\n\u{1b}[2J<i> 7").unwrap();
        let profile = record("-d 0.3 -o out.svg -- ./a*");
        profile.expect(98.0, &["a:b\u{fffd}\u{fffd}[2J<i>_7;*"]);
        assert!(sh("cat out.svg").contains("&lt;i&gt;"));
    });
}
