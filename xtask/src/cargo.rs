//! Reads cargo's JSON output.

use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::Cmd;

/// Runs a `cargo build`, and returns the executable of its target called `name`.
pub fn executable(build: Cmd<'_>, name: &str) -> Result<PathBuf> {
    for line in build.arg("--message-format=json-render-diagnostics").read()?.lines() {
        let message: Value = serde_json::from_str(line)?;
        if message["target"]["name"] == name && message["executable"].is_string() {
            return path(&message, "executable");
        }
    }
    anyhow::bail!("cargo built no executable called {name}")
}

pub fn path(object: &Value, key: &str) -> Result<PathBuf> {
    object[key].as_str().map(PathBuf::from).with_context(|| format!("cargo reported no {key}"))
}
