//! Real containers, run by runc on overlayfs.

use serde_json::{Value, json};

use crate::fixtures::{build, portable};
use crate::harness::*;
use crate::processes::expect_brief_runs;

pub struct Container {
    id: String,
    /// The command that runs it.
    pub run: String,
}

/// A container whose image holds `files`, each a source and a path.
fn container(name: &str, files: &[(&str, &str)], command: &str) -> Container {
    layered(name, files, "image", command)
}

/// One that sees the host's programs and this folder, and has a /tmp of its own.
pub fn over_host(name: &str, command: &str) -> Container {
    let script = format!(
        "cd {}; export HOME=/root PATH={}; exec {command}",
        sh("pwd").trim(),
        sh("echo $PATH").trim()
    );
    std::fs::write("start.sh", script).unwrap();
    layered(name, &[("start.sh", "/start.sh")], "image:/", "/bin/sh /start.sh")
}

fn layered(name: &str, files: &[(&str, &str)], layers: &str, command: &str) -> Container {
    let id = sh(&format!("echo $PWD/{name} | sha256sum"))[..64].to_owned();
    sh(&format!(
        "mkdir {name} && mount -t tmpfs none {name} && cd {name} && mkdir image upper work rootfs && runc spec"
    ));
    files
        .iter()
        .for_each(|(source, path)| _ = sh(&format!("install -D {source} {name}/image{path}")));
    sh(&format!(
        "cd {name} && mount -t overlay -o lowerdir={layers},upperdir=upper,workdir=work none rootfs"
    ));
    let path = format!("{name}/config.json");
    let mut config: Value = serde_json::from_str(&sh(&format!("cat {path}"))).unwrap();
    config["process"] = json!({ "args": command.split(' ').collect::<Vec<_>>(), "cwd": "/", "user": { "uid": 0, "gid": 0 } });
    config["root"]["readonly"] = json!(false);
    config["linux"]["cgroupsPath"] = json!(format!("/docker-{id}.scope"));
    std::fs::write(path, config.to_string()).unwrap();
    Container { run: format!("runc --root state run --bundle {name} {id}"), id }
}

#[test]
fn two_containers_with_one_path_get_their_own_names_and_ids() {
    isolated(|| {
        let [one, two] =
            ["first", "second"].map(|it| container(it, &[(&portable(it), "/app")], "/app 700"));
        let daemon = Daemon::start("-F 997");
        sh(&format!("{} & {}; wait", one.run, two.run));
        for (Container { id, .. }, function) in [(one, "first_work"), (two, "second_work")] {
            let labels = format!("-l container={id} -l unit=docker-{id}.scope -l executable=/app");
            daemon.query(&labels).expect(98.0, &[&format!("app;{MAIN};{function};*")]);
        }
    });
}

#[test]
fn a_container_can_be_the_only_target() {
    isolated(|| {
        let [one, two] =
            ["first", "second"].map(|it| container(it, &[(&portable(it), "/app")], "/app 500"));
        let _bystander = Running::start(&portable("chain"));
        for target in [
            format!("--container {}", &one.id[..12]),
            format!("--unit docker-{}.scope", one.id),
            format!("--cgroup /docker-{}.scope", one.id),
        ] {
            let daemon = Daemon::start(&format!("-F 997 {target}"));
            sh(&format!("{} & {}; wait", one.run, two.run));
            daemon.query("").expect(100.0, &["app;*", "runc~;*", "exe;*"]);
            assert_eq!(daemon.query("").count("*;second_work;*"), 0);
            assert!(samples(&daemon.status(), "out_of_scope") > 300);
        }
    });
}

#[test]
fn two_thousand_runs_of_10_ms_in_a_container_are_whole_and_all_there() {
    isolated(|| {
        let files = [(&*portable("second"), "/repeater"), (&*portable("first"), "/first")];
        let container = container("many", &files, "/repeater repeat 2000 /first 10");
        let daemon = Daemon::start("-F 997");
        let printed = sh(&container.run);
        expect_brief_runs(&daemon.query(&format!("-l container={}", container.id)), &printed);
    });
}

#[test]
fn debug_files_are_found_in_the_container_and_then_on_the_host() {
    isolated(|| {
        let program = build("first-debug", "gcc", "brief.c", "-g -static -DWORK=first_work");
        let id =
            sh(&format!("strip -o app {program} && readelf -n app | sed -n 's/.*Build ID: //p'"));
        let path = format!("/usr/lib/debug/.build-id/{}/{}.debug", &id[..2], id[2..].trim());
        let inside = container("inside", &[("app", "/app"), (&program, &path)], "/app 400");
        record(&format!("-- {}", inside.run)).only("app;*").expect(98.0, &["*;main;first_work;*"]);
        sh(&format!("mount -t tmpfs none /usr/lib/debug && install -D {program} {path}"));
        let outside = container("outside", &[("app", "/app")], "/app 400");
        record(&format!("-- {}", outside.run)).only("app;*").expect(98.0, &["*;main;first_work;*"]);
    });
}
