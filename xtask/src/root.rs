//! Runs programs as root, while builds stay with the user.

use std::ffi::OsStr;

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

/// The words that make the command after them run as root: none if we are root already.
pub fn prefix(sh: &Shell) -> Result<Vec<String>> {
    if cmd!(sh, "id -u").read()? == "0" {
        return Ok(Vec::new());
    }
    // sudo replaces PATH even with -E.
    let path = sh.var("PATH").context("cannot pass PATH through sudo")?;
    Ok(vec!["sudo".into(), "-E".into(), "env".into(), format!("PATH={path}")])
}

pub fn command(sh: &Shell, program: impl AsRef<OsStr>) -> Result<Cmd<'_>> {
    Ok(match prefix(sh)?.split_first() {
        Some((sudo, words)) => sh.cmd(sudo).args(words).arg(program),
        None => sh.cmd(program.as_ref()),
    })
}
