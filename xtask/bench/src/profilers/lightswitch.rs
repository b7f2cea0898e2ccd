//! lightswitch 0.7, with local symbols and an empty cache of unwind tables.

use std::fs;
use std::path::{Path, absolute};
use std::process::Command;

use anyhow::Result;

use super::{Output, Setup};
use crate::process;
use crate::stacks::pprof;

const PROFILE: &str = "lightswitch.pb";

pub fn set_up(program: &Path, hz: u32) -> Result<Setup> {
    let cache = absolute("lightswitch-cache")?;
    fs::create_dir(&cache)?;
    let mut command = Command::new(program);
    command.args(["--sample-freq", &hz.to_string()]);
    command.args(["--profile-format", "pprof", "--profile-name", PROFILE]);
    // Its maps then take only the memory that they use.
    command.arg("--no-prealloc-bpf-hash-maps");
    command.arg("--cache-dir-base").arg(cache);
    if !Path::new("/proc/modules").exists() {
        fs::write("no_modules.c", include_str!("../../sources/no_modules.c"))?;
        let library = absolute("no_modules.so")?;
        let flags = ["-O2", "-shared", "-fPIC", "no_modules.c", "-ldl", "-o"];
        process::run(Command::new("gcc").args(flags).arg(&library))?;
        command.env("LD_PRELOAD", library);
    }
    let output = Output::File(Box::new(|| pprof::tally(&fs::read(PROFILE)?)));
    Ok(Setup { command, output, post_process: None })
}
