//! Runs the tests of each runtime on each version that is supported, as conda-forge builds it.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use xshell::cmd;

use crate::workspace::Workspace;
use crate::{setup, test};

/// The module of tests, the packages, and the tests that these cannot run.
const MATRIX: &[(&str, &str, &[&str])] = &[
    ("python", "python=3.9 numpy", &[]),
    ("python", "python=3.10 numpy", &[]),
    ("python", "python=3.11 numpy", &[]),
    ("python", "python=3.12 numpy", &[]),
    ("python", "python=3.13 numpy", &[]),
    ("python", "python=3.14 numpy", &[]),
    ("python", "python=3.15 numpy", &["shared_library"]),
    ("python", "python-freethreading=3.13 numpy", &[]),
    ("python", "python-freethreading=3.14 numpy", &[]),
    ("java", "openjdk=11", &[]),
    ("java", "openjdk=17", &[]),
    ("java", "openjdk=21", &[]),
    ("java", "openjdk=25", &[]),
    ("node", "nodejs=20", &[]),
    ("node", "nodejs=22", &[]),
    ("node", "nodejs=24", &[]),
    ("node", "nodejs=26", &[]),
    ("dotnet", "dotnet-sdk=8", &[]),
    ("dotnet", DOTNET, &[]),
];
/// Debian has none, so this one is in every run of the tests.
pub const DOTNET: &str = "dotnet-sdk=10";

#[derive(clap::Args)]
pub struct Options {
    /// Only the versions whose packages contain one of these, such as openjdk or 3.14
    #[arg(value_name = "FILTER")]
    filters: Vec<String>,
}

/// Gives the folders of the programs.
pub fn install(ws: &Workspace, packages: &str) -> Result<[PathBuf; 2]> {
    let prefix = ws.cache.join("conda").join(packages.replace([' ', '='], "-"));
    let done = prefix.join("installed");
    if !done.exists() {
        ws.sh.remove_path(&prefix)?;
        cmd!(ws.sh, "micromamba create --quiet --yes --prefix {prefix} --channel conda-forge")
            .args(packages.split(' '))
            .run()
            .with_context(|| {
                format!("cannot install {packages}, which takes micromamba on PATH")
            })?;
        ws.sh.write_file(done, "")?;
    }
    Ok([prefix.join("lib/dotnet"), prefix.join("bin")])
}

pub fn run(ws: &Workspace, options: &Options) -> Result<()> {
    setup::run(ws)?;
    let is_wanted = |packages: &str| {
        options.filters.is_empty() || options.filters.iter().any(|it| packages.contains(it))
    };
    let mut failed = Vec::new();
    for &(module, packages, left_out) in MATRIX.iter().filter(|it| is_wanted(it.1)) {
        eprintln!("{packages}, without the tests {left_out:?}");
        let inherited = ws.sh.var("PATH")?;
        let outcome = install(ws, packages).and_then(|folders| {
            let _path = ws.sh.push_env(
                "PATH",
                env::join_paths(folders.into_iter().chain(env::split_paths(&inherited)))?,
            );
            let skipped = left_out.iter().flat_map(|name| ["--skip", name]);
            Ok(test::as_root(ws, &["--test", "kernel"])?
                .arg(format!("runtimes::{module}::"))
                .args(skipped)
                .run()?)
        });
        failed.extend(outcome.inspect_err(|error| eprintln!("{error:#}")).err().map(|_| packages));
    }
    ensure!(failed.is_empty(), "failed on {}", failed.join(", "));
    Ok(())
}
