//! Runs every formatter's check and every linter.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use xshell::{Cmd, Shell, cmd};

use crate::arch::Arch;
use crate::workspace::Workspace;
use crate::{bpf, cargo, chart};

pub fn run(ws: &Workspace) -> Result<()> {
    let files = tracked_files(ws)?;
    // All run even after a failure, so that one round shows everything there is to fix.
    let results = [
        ("rustfmt", rustfmt(&ws.sh, &files)),
        ("clang-format", clang_format(&ws.sh, &files)),
        ("clang-tidy", clang_tidy(&ws.sh, &files)),
        ("gofmt", gofmt(&ws.sh, &files)),
        ("go vet", go_vet(&ws.sh, &files)),
        ("ruff", ruff(&ws.sh, &files)),
        ("shellcheck", shellcheck(&ws.sh, &files)),
        ("buf", cmd!(ws.sh, "buf lint proto").run().map_err(Into::into)),
        ("helm", chart::lint(ws)),
        ("prettier, eslint and tsc", cmd!(ws.sh, "npm run lint").run().map_err(Into::into)),
        ("clippy", clippy(ws)),
        ("clippy for BPF", clippy_bpf(ws)),
    ];
    let failures: Vec<String> = results
        .into_iter()
        .filter_map(|(name, result)| Some(format!("{name}: {:#}", result.err()?)))
        .collect();
    ensure!(failures.is_empty(), "lints failed\n{}", failures.join("\n"));
    Ok(())
}

/// By file, since `cargo fmt` does not see test programs that belong to no package.
fn rustfmt(sh: &Shell, files: &[PathBuf]) -> Result<()> {
    run_on(cmd!(sh, "rustfmt --check --edition 2024"), with_extension(files, &["rs"]))
}

fn clippy(ws: &Workspace) -> Result<()> {
    let packages = cargo::HOST_PACKAGES;
    Ok(cmd!(ws.sh, "cargo clippy --locked {packages...} --all-targets -- -D warnings").run()?)
}

fn clippy_bpf(ws: &Workspace) -> Result<()> {
    for arch in Arch::ALL {
        bpf::cargo_command(ws, "clippy", arch)?.args(["--", "-D", "warnings"]).run()?;
    }
    Ok(())
}

fn clang_format(sh: &Shell, files: &[PathBuf]) -> Result<()> {
    run_on(
        cmd!(sh, "clang-format-22 --dry-run -Werror"),
        with_extension(files, &["c", "cc", "cs", "h", "java"]),
    )
}

fn clang_tidy(sh: &Shell, files: &[PathBuf]) -> Result<()> {
    let files = with_extension(files, &["c", "cc", "h"]);
    if !files.is_empty() {
        cmd!(sh, "clang-tidy-22 --quiet {files...} -- -O2 -Wall").quiet().run()?;
    }
    Ok(())
}

fn ruff(sh: &Shell, files: &[PathBuf]) -> Result<()> {
    run_on(cmd!(sh, "ruff format --no-cache --check"), with_extension(files, &["py"]))?;
    run_on(cmd!(sh, "ruff check --no-cache"), with_extension(files, &["py"]))
}

fn gofmt(sh: &Shell, files: &[PathBuf]) -> Result<()> {
    let files = with_extension(files, &["go"]);
    if !files.is_empty() {
        let unformatted = cmd!(sh, "gofmt -l {files...}").read()?;
        ensure!(unformatted.is_empty(), "run `gofmt -w` on {}", unformatted.replace('\n', " "));
    }
    Ok(())
}

/// A module is vetted whole, and a file outside any module as a program of its own.
fn go_vet(sh: &Shell, files: &[PathBuf]) -> Result<()> {
    let manifests = files.iter().filter(|file| file.ends_with("go.mod"));
    let modules: Vec<&Path> = manifests.filter_map(|manifest| manifest.parent()).collect();
    for module in &modules {
        cmd!(sh, "go vet -C {module} ./...").run()?;
    }
    for file in with_extension(files, &["go"]) {
        if !modules.iter().any(|module| file.starts_with(module)) {
            cmd!(sh, "go vet {file}").run()?;
        }
    }
    Ok(())
}

fn shellcheck(sh: &Shell, files: &[PathBuf]) -> Result<()> {
    let has_shell_shebang = |file: &&PathBuf| {
        let text = fs::read_to_string(sh.current_dir().join(file)).unwrap_or_default();
        text.lines().next().is_some_and(|line| line.starts_with("#!") && line.ends_with("sh"))
    };
    let mut scripts = with_extension(files, &["sh"]);
    scripts
        .extend(files.iter().filter(|file| file.extension().is_none()).filter(has_shell_shebang));
    run_on(cmd!(sh, "shellcheck"), scripts)
}

fn tracked_files(ws: &Workspace) -> Result<Vec<PathBuf>> {
    let listing = cmd!(ws.sh, "git ls-files -z").read()?;
    let files = listing.split_terminator('\0').map(PathBuf::from);
    Ok(files.filter(|file| ws.root.join(file).is_file()).collect())
}

fn with_extension<'a>(files: &'a [PathBuf], extensions: &[&str]) -> Vec<&'a PathBuf> {
    let matches = |file: &&PathBuf| extensions.iter().any(|e| file.extension() == Some(e.as_ref()));
    files.iter().filter(matches).collect()
}

fn run_on(tool: Cmd<'_>, files: Vec<&PathBuf>) -> Result<()> {
    if !files.is_empty() {
        tool.args(files).quiet().run()?;
    }
    Ok(())
}
