//! `inflight doctor`.

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;

use crate::capture::checks::{self, Check};

/// The highest default rate.
const FREQUENCY: u32 = 997;

pub fn run() -> Result<ExitCode> {
    let mut code = ExitCode::SUCCESS;
    for Check { name, outcome, optional } in checks::all(FREQUENCY) {
        let (verdict, text) = match outcome {
            Ok(found) => ("ok", found),
            Err(problem) if optional => ("warn", format!("{problem:#}")),
            Err(problem) => {
                code = ExitCode::FAILURE;
                ("FAIL", format!("{problem:#}"))
            }
        };
        writeln!(io::stdout(), "{verdict:<5} {name}: {text}")?;
    }
    Ok(code)
}
