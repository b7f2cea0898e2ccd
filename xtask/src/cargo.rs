//! Calls cargo, and reads its JSON output.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::Cmd;

/// Selects every package that builds for Linux.
pub const HOST_PACKAGES: [&str; 3] = ["--workspace", "--exclude", "profiler-ebpf"];

pub const AS_JSON: &str = "--message-format=json-render-diagnostics";

/// Runs a `cargo build`, and returns the executables of the named targets.
pub fn executables<const N: usize>(build: Cmd<'_>, names: [&str; N]) -> Result<[PathBuf; N]> {
    executables_in(&build.arg(AS_JSON).read()?, names)
}

/// For what a build with [`AS_JSON`] has printed.
pub fn executables_in<const N: usize>(messages: &str, names: [&str; N]) -> Result<[PathBuf; N]> {
    let messages: Vec<Value> =
        messages.lines().map(serde_json::from_str).collect::<Result<_, _>>()?;
    let mut paths = names.map(|_| PathBuf::new());
    for (name, found) in names.into_iter().zip(&mut paths) {
        let artifact = messages
            .iter()
            .find(|message| message["target"]["name"] == name && message["executable"].is_string())
            .with_context(|| format!("cargo built no executable called {name}"))?;
        *found = path(artifact, "executable")?;
    }
    Ok(paths)
}

pub fn path(object: &Value, key: &str) -> Result<PathBuf> {
    object[key].as_str().map(PathBuf::from).with_context(|| format!("cargo reported no {key}"))
}
