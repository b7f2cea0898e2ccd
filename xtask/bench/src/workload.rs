//! What the profilers watch. Each workload is one shell, which waits for all that it starts, so
//! that the shell's CPU time says how many samples were due.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{fmt, fs};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};

use crate::meter::{Meter, Reading};
use crate::process::{self, Process};

const NOBODY: u32 = 65534;
/// A loop finishes the build that it has begun.
const LONGEST_OVERRUN: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, ValueEnum, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Workload {
    /// Two processes that spin under 26 calls with no frame pointers
    Chain,
    /// Thousands of gcc processes that each live for milliseconds
    Build,
    /// clang optimising C++: very large stripped binaries, with deep and varied stacks
    Large,
    /// Python, Node.js and Java side by side, with no flags
    Runtimes,
    /// 200 sleeping processes
    Idle,
    /// PostgreSQL under pgbench (held out from tuning)
    Postgres,
    /// rustc compiling and linking (held out from tuning)
    Rustc,
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.to_possible_value().ok_or(fmt::Error)?.get_name())
    }
}

/// A workload's run, as the meter saw it.
pub struct Watched {
    pub workload_cpu_s: f64,
    /// After a third of the time, from when the profiler's cost counts as steady.
    pub warm: Reading,
    pub end: Reading,
}

impl Workload {
    /// Whether enough samples are due for coverage to mean anything.
    pub fn is_busy(self) -> bool {
        self != Self::Idle
    }

    /// Sets up in the current directory, and returns the command that runs for `seconds`.
    pub fn prepare(self, seconds: u64) -> Result<Command> {
        match self {
            Self::Chain => {
                fs::write("chain.c", include_str!("../sources/chain.c"))?;
                let flags = ["-O2", "-g", "-fomit-frame-pointer", "chain.c", "-o", "chain"];
                process::run(Command::new("gcc").args(flags))?;
                Ok(shell("./chain $1 & ./chain $1; wait $!", seconds))
            }
            Self::Build => {
                fs::write("small.c", include_str!("../sources/small.c"))?;
                build_loops(Path::new("gcc"), &["-O2", "-c", "small.c"], seconds)
            }
            Self::Large => {
                fs::write("templates.cc", include_str!("../sources/templates.cc"))?;
                let clang = first_that_runs(["clang++-22".into(), "clang++".into()])?;
                build_loops(&clang, &["-O2", "-c", "templates.cc"], seconds)
            }
            Self::Runtimes => {
                fs::write("serve.py", include_str!("../sources/serve.py"))?;
                fs::write("serve.cjs", include_str!("../sources/serve.cjs"))?;
                fs::write("Serve.java", include_str!("../sources/Serve.java"))?;
                process::run(Command::new("javac").args(["-Xlint:all", "-Werror", "Serve.java"]))?;
                Ok(shell(
                    "/usr/bin/python3 serve.py $1 & node serve.cjs $1 & java Serve $1; wait",
                    seconds,
                ))
            }
            Self::Idle => Ok(shell("for _ in {1..200}; do sleep $1 & done; wait", seconds)),
            Self::Postgres => postgres(seconds),
            Self::Rustc => {
                fs::write("generics.rs", include_str!("../sources/generics.rs"))?;
                // Root often has no toolchain of its own: use the one that built this program.
                let ours = Path::new(env!("CARGO")).with_file_name("rustc");
                let rustc = first_that_runs([ours, "rustc".into()])?;
                build_loops(&rustc, &["-O", "--edition=2021", "generics.rs"], seconds)
            }
        }
    }
}

/// Runs a prepared workload to its end under a profiler that has started.
pub fn watch(meter: &mut Meter, workload: &mut Command, seconds: u64) -> Result<Watched> {
    let time = Duration::from_secs(seconds);
    let work = Process::spawn(workload)?;
    ensure!(meter.watch_until_exit(work, time / 3)?.is_none(), "the workload ended early");
    let warm = meter.read();
    let exit = meter.watch_until_exit(work, time + LONGEST_OVERRUN)?;
    let exit = exit.context("the workload did not stop")?;
    ensure!(exit.status.success(), "the workload failed ({})", exit.status);
    Ok(Watched { workload_cpu_s: exit.cpu_s, warm, end: meter.read() })
}

fn shell(script: &str, seconds: u64) -> Command {
    let mut command = Command::new("bash");
    command.args(["-euc", script, "workload", &seconds.to_string()]);
    command
}

fn first_that_runs(programs: [PathBuf; 2]) -> Result<PathBuf> {
    let runs = |program: &&PathBuf| process::run(Command::new(program).arg("--version")).is_ok();
    programs.iter().find(runs).cloned().with_context(|| format!("none of {programs:?} runs"))
}

/// Two loops of one compiler command, side by side.
fn build_loops(compiler: &Path, arguments: &[&str], seconds: u64) -> Result<Command> {
    // The first profiler should not be the one to meet a cold page cache.
    process::run(Command::new(compiler).args(arguments).args(["-o", "warm"]))?;
    let script = r#"
        end=$1 compile=("${@:2}")
        repeat() { while ((SECONDS < end)); do "${compile[@]}" -o "$1"; done; }
        repeat left &
        repeat right
        wait $!"#;
    let mut command = shell(script, seconds);
    command.arg(compiler).args(arguments);
    Ok(command)
}

/// The server starts with the workload, so that its backends' CPU time reaches the shell.
fn postgres(seconds: u64) -> Result<Command> {
    let home = std::path::absolute("postgres")?;
    fs::create_dir(&home)?;
    std::os::unix::fs::chown(&home, Some(NOBODY), Some(NOBODY))?;
    let path = postgres_search_path();
    let unprivileged = |script: &str| {
        let mut command = shell(script, seconds);
        command.uid(NOBODY).gid(NOBODY).current_dir(&home).env_clear();
        command.env("PATH", &path).env("PGHOST", &home).env("PGDATABASE", "postgres");
        command
    };
    // Without fsync the run is bound by the CPU, not by the disk.
    let with_server = |client: &str| {
        unprivileged(&format!(
            r#"postgres -D data -k "$PGHOST" -c listen_addresses= -c fsync=off &
            until pg_isready -q; do kill -0 $!; sleep 0.1; done
            {client}
            kill -INT $!
            wait $!"#
        ))
    };
    process::run(&mut unprivileged("chmod 700 .; initdb --no-sync -A trust -D data"))?;
    // Not through a pipe, which a server that outlived a failure would hold open.
    let filled = with_server("pgbench -q -i -s 4").status()?;
    ensure!(filled.success(), "cannot fill the database ({filled})");
    Ok(with_server("pgbench -n -c 4 -j 2 -T $1"))
}

/// Debian keeps the server's programs off `PATH`, in a directory for each version.
fn postgres_search_path() -> String {
    let versions = fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
    let newest = versions.map(|version| version.path().join("bin")).max();
    let prefix = newest.map(|bin| format!("{}:", bin.display())).unwrap_or_default();
    format!("{prefix}/usr/local/bin:/usr/bin:/bin")
}
