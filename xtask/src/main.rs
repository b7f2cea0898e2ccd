//! Every chore of the project, behind `cargo xtask`.

mod arch;
mod bpf;
mod cargo;
mod vm;
mod workspace;

use anyhow::Result;
use clap::Parser;

use crate::workspace::Workspace;

#[derive(Parser)]
#[command(bin_name = "cargo xtask", about)]
enum Task {
    /// Rebuild the committed BPF objects
    Bpf(bpf::Options),
    /// Run the kernel tests, or a command, on other kernels under QEMU
    Vm(vm::Options),
}

fn main() -> Result<()> {
    let task = Task::parse();
    let ws = Workspace::open()?;
    match task {
        Task::Bpf(options) => bpf::run(&ws, &options),
        Task::Vm(options) => vm::run(&ws, &options),
    }
}
