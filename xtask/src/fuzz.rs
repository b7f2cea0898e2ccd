//! Runs each test that has `fuzzing` in its name under libFuzzer.

use anyhow::{Result, ensure};
use xshell::cmd;

use crate::workspace::Workspace;
use crate::{apt, cargo};

/// Only our own crate is built with these, so the build of the tests serves for the others.
const FLAGS: &[&str] = &[
    "--cfg=fuzzing",
    "-Cpasses=sancov-module",
    "-Cllvm-args=-sanitizer-coverage-level=3",
    "-Cllvm-args=-sanitizer-coverage-inline-8bit-counters",
    "-Cllvm-args=-sanitizer-coverage-pc-table",
    "-Cllvm-args=-sanitizer-coverage-trace-compares",
    "-Clink-arg=-lstdc++",
    "-Clink-arg=-lm",
    "-Clink-arg=-lc",
];

#[derive(clap::Args)]
pub struct Options {
    /// How long to fuzz each
    #[arg(long, default_value_t = 60)]
    seconds: u32,
    /// Only the tests whose names contain one of these
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
}

pub fn run(ws: &Workspace, Options { seconds, filters }: &Options) -> Result<()> {
    apt::install_missing(&ws.sh, &["clang-22", "libclang-rt-22-dev"])?;
    let name = format!("libclang_rt.fuzzer_no_main-{}.a", std::env::consts::ARCH);
    let library = cmd!(ws.sh, "clang-22 -print-file-name={name}").read()?;
    let build = cmd!(ws.sh, "cargo rustc --locked --package profiler-daemon --lib --profile test")
        .args([cargo::AS_JSON, "--", &format!("-Clink-arg={library}")])
        .args(FLAGS);
    let [tests] = cargo::executables_in(&build.read()?, ["profiler_daemon"])?;
    let listing = cmd!(ws.sh, "{tests} --list --format terse fuzzing").read()?;
    let names = listing.lines().filter_map(|it| it.strip_suffix(": test"));
    let mut failed = Vec::new();
    for name in names.filter(|it| filters.is_empty() || filters.iter().any(|f| it.contains(f))) {
        let fuzz = cmd!(ws.sh, "{tests} --exact --nocapture {name}")
            .env("INFLIGHT_CORPUS", ws.root.join("target/corpus"))
            .env("INFLIGHT_FUZZ_SECONDS", seconds.to_string());
        failed.extend(fuzz.run().err().map(|_| name));
    }
    ensure!(failed.is_empty(), "there are findings in {}", failed.join(", "));
    Ok(())
}
