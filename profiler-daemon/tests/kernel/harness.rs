//! Running the binary as a user would.

use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use crate::folded::Folded;

pub const INFLIGHT: &str = env!("CARGO_BIN_EXE_inflight");
/// The outer frames of a C program's main thread.
pub const MAIN: &str = "_start;*;main";

pub fn in_guest() -> bool {
    std::env::var_os("INFLIGHT_GUEST").is_some()
}

/// Runs the calling test's body again, in new PID and mount namespaces and an empty folder. It
/// then sees only what it starts, and leaves nothing running. A guest is as private already.
pub fn isolated(test: impl FnOnce()) {
    assert!(rustix::process::geteuid().is_root(), "these tests need root: run `cargo xtask test`");
    let folder = tempfile::tempdir().unwrap();
    if in_guest() || std::process::id() == 1 {
        std::fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o777))
            .unwrap();
        std::env::set_current_dir(&folder).unwrap();
        return test();
    }
    let name = std::thread::current().name().unwrap().to_owned();
    let mut again = Command::new("unshare");
    again.args(["--pid", "--kill-child", "--mount-proc"]).arg(std::env::current_exe().unwrap());
    let output = again
        .args(["--exact", &name, "--nocapture", "--include-ignored"])
        .env_remove("SUDO_UID")
        .output()
        .unwrap();
    print!("{}{}", stdout(&output), stderr(&output));
    assert!(stdout(&output).contains("1 passed"));
}

pub fn stdout(output: &Output) -> String {
    String::from_utf8_lossy(&output.stdout).into()
}

pub fn stderr(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

/// Runs a shell command, in which `inflight` is ours and keeps to the current folder.
pub fn try_sh(script: &str) -> Output {
    shell(script).output().unwrap()
}

fn shell(script: &str) -> Command {
    let folder = std::path::Path::new(INFLIGHT).parent().unwrap().display();
    let mut command = Command::new("sh");
    command
        .args(["-c", script])
        .env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()))
        .env("INFLIGHT_SOCKET", "s")
        .env("INFLIGHT_DATA_DIR", "history");
    command
}

/// As [`try_sh`], for one that must succeed. Gives its output.
#[track_caller]
pub fn sh(script: &str) -> String {
    let output = try_sh(script);
    assert!(
        output.status.success(),
        "{script}: {}\n{}{}",
        output.status,
        stdout(&output),
        stderr(&output)
    );
    stdout(&output)
}

/// Records with these arguments, and gives the stacks.
#[track_caller]
pub fn record(arguments: &str) -> Folded {
    Folded::parse(&sh(&format!("inflight record -o - {arguments}")))
}

/// The user stacks of a command that is already warm: its start and its rules' arrival are over.
#[track_caller]
pub fn record_warm(command: &str) -> Folded {
    let daemon = Daemon::start("-F 997");
    let program = Running::start(command);
    sleep(if in_guest() { 4.0 } else { 1.0 });
    daemon.status();
    let since = jiff::Timestamp::now().checked_add(Duration::from_millis(1)).unwrap();
    sleep(1.0);
    daemon.query(&format!("--since {since} -l pid={}", program.pid())).user()
}

/// Their PIDs, parted by spaces.
pub fn children(pid: u32) -> String {
    let tasks = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    tasks.filter_map(|task| std::fs::read_to_string(task.path().join("children")).ok()).collect()
}

pub fn write(file: &str, text: &str) {
    std::fs::write(file, text).unwrap();
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

/// Makes NAME.pem and NAME.key for 127.0.0.1, signed by NAME-ca.pem.
pub fn certificate(name: &str) {
    let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";
    sh(&format!("{new} -subj /CN={name}-ca -keyout {name}-ca.key -out {name}-ca.pem"));
    let extensions = "-addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1";
    sh(&format!(
        "{new} -subj /CN={name} {extensions} -CA {name}-ca.pem -CAkey {name}-ca.key -keyout {name}.key -out {name}.pem"
    ));
}

pub fn sleep(seconds: f64) {
    std::thread::sleep(Duration::from_secs_f64(seconds));
}

#[track_caller]
pub fn wait_until(mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition() {
        assert!(Instant::now() < deadline, "waited for a minute");
        sleep(0.05);
    }
}

/// A process that is killed when this is dropped.
pub struct Running(Option<Child>);

impl Running {
    pub fn start(command: &str) -> Self {
        Self(Some(
            shell(&format!("exec {command}"))
                .stdout(Stdio::null())
                .stderr(Stdio::piped())
                .spawn()
                .unwrap(),
        ))
    }

    pub fn pid(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(self.0.as_ref().unwrap()), signal).unwrap();
    }

    pub fn wait(mut self) -> Output {
        self.0.take().unwrap().wait_with_output().unwrap()
    }

    pub fn cpu_seconds(&self) -> f64 {
        let times = std::fs::read_to_string(format!("/proc/{}/schedstat", self.pid())).unwrap();
        times.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}

/// Listens on the socket `s`, and keeps its history in `history`.
pub struct Daemon(pub Running);

impl Daemon {
    pub fn start(arguments: &str) -> Self {
        Self::start_with("", arguments)
    }

    /// `wrapper` is a command that execs its arguments.
    pub fn start_with(wrapper: &str, arguments: &str) -> Self {
        let process =
            Running::start(&format!("{wrapper} {INFLIGHT} daemon --socket s {arguments}"));
        wait_until(|| try_sh("inflight status --socket s").status.success());
        Self(process)
    }

    pub fn stop(self) {
        self.0.signal(Signal::TERM);
        let output = self.0.wait();
        assert!(output.status.success(), "{}", stderr(&output));
    }

    /// Fails unless the books balance.
    #[track_caller]
    pub fn status(&self) -> Value {
        let status: Value = serde_json::from_str(&sh("inflight status --socket s --json")).unwrap();
        let [taken, reported] = ["taken", "reported"].map(|it| samples(&status, it));
        assert_eq!(taken, reported + lost(&status), "{status}");
        status
    }

    #[track_caller]
    pub fn query(&self, arguments: &str) -> Folded {
        Folded::parse(&sh(&format!("inflight query --socket s -o - {arguments}")))
    }
}

pub fn samples(status: &Value, name: &str) -> u64 {
    status["samples"][name].as_u64().unwrap()
}

pub fn lost(status: &Value) -> u64 {
    status["samples"]["lost"].as_object().unwrap().values().map(|it| it.as_u64().unwrap()).sum()
}

/// The 26 calls of `chain.c`.
pub fn chain() -> String {
    ('a'..='z').map(|letter| format!("step_{letter}")).collect::<Vec<_>>().join(";")
}
