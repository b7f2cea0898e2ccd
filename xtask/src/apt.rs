//! Installs Debian packages.

use std::collections::HashSet;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::root;

/// Needs neither root nor the network if all of `packages` are there.
pub fn install_missing(sh: &Shell, packages: &[&str]) -> Result<()> {
    let format = "${db:Status-Status} ${Package}\n";
    let known = cmd!(sh, "dpkg-query --show --showformat={format}")
        .read()
        .with_context(|| format!("not Debian: install the likes of {}", packages.join(", ")))?;
    let installed: HashSet<&str> =
        known.lines().filter_map(|line| line.strip_prefix("installed ")).collect();
    let missing: Vec<&&str> = packages.iter().filter(|name| !installed.contains(*name)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    root::command(sh, "apt-get")?.args(["-q", "update"]).run()?;
    root::command(sh, "apt-get")?
        .args(["-q", "-o", "DPkg::Lock::Timeout=300", "install", "-y", "--no-install-recommends"])
        .args(missing)
        .env("DEBIAN_FRONTEND", "noninteractive")
        .run()?;
    Ok(())
}
