//! Where things are.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde_json::Value;
use xshell::{Shell, cmd};

use crate::cargo;

pub struct Workspace {
    /// Runs commands in `root`, with `tools` on `PATH`.
    pub sh: Shell,
    pub root: PathBuf,
    /// Cargo's target folder, wherever it is configured to be.
    pub target: PathBuf,
    /// Downloads that outlive a clone.
    pub cache: PathBuf,
    /// Programs that only the tests call.
    pub tools: PathBuf,
}

impl Workspace {
    pub fn open() -> Result<Self> {
        let sh = Shell::new()?;
        let metadata = cmd!(sh, "cargo metadata --format-version 1 --no-deps").read()?;
        let metadata: Value = serde_json::from_str(&metadata)?;
        let root = cargo::path(&metadata, "workspace_root")?;
        let target = cargo::path(&metadata, "target_directory")?;
        let cache = cache_home()?.join("inflight-dev");
        let tools = cache.join("bin");

        let inherited = env::var_os("PATH").unwrap_or_default();
        let path = [tools.clone()].into_iter().chain(env::split_paths(&inherited));
        sh.set_var("PATH", env::join_paths(path)?);
        // A relative value would come to mean another folder once we change directory.
        sh.set_var("CARGO_TARGET_DIR", &target);
        sh.change_dir(&root);
        Ok(Self { sh, root, target, cache, tools })
    }
}

fn cache_home() -> Result<PathBuf> {
    match env::var_os("XDG_CACHE_HOME").map(PathBuf::from) {
        Some(dir) if dir.is_absolute() => Ok(dir),
        _ => Ok(env::home_dir().context("set HOME or XDG_CACHE_HOME")?.join(".cache")),
    }
}
