//! Runs the kernel tests, or a command, on other kernels under QEMU.

mod initramfs;
mod kernels;
mod payload;
mod qemu;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::builder::PossibleValuesParser;

use self::kernels::{KERNELS, Kernel};
use self::payload::Builder;
use crate::workspace::Workspace;

pub use self::qemu::boot_system;

const DEFAULT_FILTERS: [&str; 3] = ["core::", "events::", "guest::"];
const DEFAULT_TIMEOUT_SECONDS: u64 = 900;

#[derive(clap::Args)]
pub struct Options {
    /// Boot this kernel; may be repeated [default: all]
    #[arg(long = "kernel", value_name = "NAME")]
    #[arg(value_parser = PossibleValuesParser::new(KERNELS.iter().map(|kernel| kernel.name)))]
    kernels: Vec<String>,
    /// Boot the vmlinuz and brd.ko in this folder, in place of those of the named kernel
    #[arg(long, value_name = "DIR", requires = "kernels")]
    own: Option<PathBuf>,
    /// Run this shell command in place of the tests, with `inflight` on PATH
    #[arg(long, value_name = "COMMAND", conflicts_with = "filters")]
    run: Option<String>,
    /// Stop a guest after this long
    #[arg(long, value_name = "SECONDS", default_value_t = DEFAULT_TIMEOUT_SECONDS)]
    timeout: u64,
    /// Run the tests whose names contain one of these
    #[arg(value_name = "FILTER", default_values = DEFAULT_FILTERS)]
    filters: Vec<String>,
    /// How cargo selects packages. Another selection means other features, and so a second build.
    #[arg(skip = ["--package", "profiler-daemon"])]
    packages: Vec<&'static str>,
}

impl Options {
    /// The default tests on the named kernels, from a build of `packages`.
    pub fn tests_on(kernels: &[&str], packages: &[&'static str]) -> Self {
        Self {
            kernels: kernels.iter().map(|&name| name.into()).collect(),
            own: None,
            run: None,
            timeout: DEFAULT_TIMEOUT_SECONDS,
            filters: DEFAULT_FILTERS.map(String::from).into(),
            packages: packages.into(),
        }
    }
}

pub fn run(ws: &Workspace, options: &Options) -> Result<()> {
    let kernels: Vec<&Kernel> = if options.kernels.is_empty() {
        KERNELS.iter().collect()
    } else {
        options.kernels.iter().map(|name| Kernel::named(name)).collect::<Result<_>>()?
    };
    // One kernel's failure says nothing about the next, so all of them get their turn.
    let mut failed = Vec::new();
    for kernel in kernels {
        match run_guest(ws, kernel, options) {
            Ok(()) => eprintln!("kernel {}: ok", kernel.name),
            Err(error) => {
                eprintln!("kernel {}: {error:#}", kernel.name);
                failed.push(kernel.name);
            }
        }
    }
    ensure!(failed.is_empty(), "failed on {}", failed.join(", "));
    Ok(())
}

fn run_guest(ws: &Workspace, kernel: &Kernel, options: &Options) -> Result<()> {
    let system = kernel.fetch(ws, options.own.as_deref())?;
    let scratch = tempfile::tempdir_in(ws.sh.create_dir(ws.target.join("vm"))?)?;
    let builder = Builder { ws, arch: kernel.arch, packages: &options.packages };
    let payload = match &options.run {
        Some(command) => builder.command(command)?,
        None => builder.tests(&options.filters, scratch.path())?,
    };
    let initramfs = initramfs::build(ws, kernel.arch, &system, &payload, scratch.path())?;
    let timeout = Duration::from_secs(options.timeout);
    let outcome = qemu::boot(ws, kernel.arch, &system.image, &initramfs, timeout)?;
    ensure!(outcome.status == 0, "exit status {} in the guest", outcome.status);
    ensure!(
        options.run.is_some() || outcome.tests_passed > 0,
        "no test matches {}",
        options.filters.join(" or ")
    );
    Ok(())
}
