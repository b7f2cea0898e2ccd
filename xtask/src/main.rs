//! Every chore of the project, behind `cargo xtask`.

mod apt;
mod arch;
mod bpf;
mod cargo;
mod chart;
mod deploy;
mod dist;
mod fuzz;
mod launch;
mod lint;
mod mirror;
mod root;
mod runtimes;
mod setup;
mod test;
mod vm;
mod workspace;

use anyhow::Result;
use clap::Parser;

use crate::workspace::Workspace;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Build `inflight` and run it as root [default: record -d 10s]
    #[command(disable_help_flag = true)]
    Run(launch::Arguments),
    /// Install what is missing, then run the lints and every test
    Test,
    /// Install the tools that this Debian machine lacks
    Setup,
    /// Check formatting and run the linters, for every language
    Lint,
    /// Rebuild the committed BPF objects
    Bpf(bpf::Options),
    /// Run the kernel tests, or a command, on other kernels under QEMU
    Vm(vm::Options),
    /// Run the tests of Python, Java, Node.js and .NET on each supported version
    Runtimes(runtimes::Options),
    /// Put a daemon through storms, kills, stalls and a full disk
    Chaos {
        #[arg(long, default_value_t = 1)]
        minutes: u32,
    },
    /// Fuzz each parser with libFuzzer
    Fuzz(fuzz::Options),
    /// Make the tarball, the Debian package and the container image, in target/dist
    Dist,
    /// Render the Kubernetes manifests from the Helm chart
    Manifests,
    /// Try the packages under systemd and Kubernetes, in guests
    Deploy(deploy::Options),
    /// Build the benchmark and run it as root
    #[command(disable_help_flag = true)]
    Bench(launch::Arguments),
}

fn main() -> Result<()> {
    let task = Task::parse();
    // `ring` is rebuilt, with all that uses it, whenever these differ from the last build's.
    let is_ours =
        |name: &str| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for (name, _) in std::env::vars_os().filter(|it| it.0.to_str().is_some_and(is_ours)) {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::remove_var(name) };
    }
    let ws = Workspace::open()?;
    match task {
        Task::Run(arguments) => launch::inflight(&ws, arguments),
        Task::Test => test::run(&ws),
        Task::Setup => setup::run(&ws),
        Task::Lint => lint::run(&ws),
        Task::Bpf(options) => bpf::run(&ws, &options),
        Task::Vm(options) => vm::run(&ws, &options),
        Task::Runtimes(options) => runtimes::run(&ws, &options),
        Task::Chaos { minutes } => test::chaos(&ws, minutes),
        Task::Fuzz(options) => fuzz::run(&ws, &options),
        Task::Dist => dist::run(&ws).map(drop),
        Task::Manifests => chart::write(&ws),
        Task::Deploy(options) => deploy::run(&ws, &options),
        Task::Bench(arguments) => launch::bench(&ws, arguments),
    }
}
