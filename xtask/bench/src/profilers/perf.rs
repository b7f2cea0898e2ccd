//! perf in DWARF mode: `record` copies stacks to a file, and `script` unwinds and names them.

use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::{Output, Setup};
use crate::stacks::perf_script;

const STACKS: &str = "perf.txt";

pub fn set_up(program: &Path, hz: u32) -> Result<Setup> {
    let mut command = Command::new(program);
    // `:I` skips idle CPUs. The default copy of 8 KiB would cut most of a compiler's stacks.
    command.args(["record", "-a", "-e", "cpu-clock:I", "--call-graph", "dwarf,32768"]);
    // Build IDs would cost a second pass over the file, and a cache in the home directory.
    command.args(["--no-buildid", "--no-buildid-cache", "-F", &hz.to_string()]);
    let mut script = Command::new(program);
    script.args(["script", "-F", "pid,ip,sym", "--no-inline", "--max-stack", "1024"]);
    script.args(["-i", "perf.data"]).stdout(File::create(STACKS)?);
    let read = || Ok(perf_script::tally(&String::from_utf8_lossy(&fs::read(STACKS)?)));
    Ok(Setup { command, output: Output::File(Box::new(read)), post_process: Some(script) })
}
