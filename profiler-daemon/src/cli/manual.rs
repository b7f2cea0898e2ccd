//! `inflight completions` and `inflight man`, both made from the command line's own definition.

use std::io::{self, Write};

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

pub fn completions(mut command: Command, shell: Shell) -> io::Result<()> {
    // The generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "inflight", &mut script);
    io::stdout().write_all(&script)
}

/// One page, with a section for each command.
pub fn page(command: Command) -> io::Result<()> {
    let (mut command, out) = (command.disable_help_subcommand(true), &mut io::stdout().lock());
    command.build();
    let whole = Man::new(command.clone());
    whole.render_title(out)?;
    whole.render_name_section(out)?;
    whole.render_synopsis_section(out)?;
    for command in command.get_subcommands() {
        let (part, mut text) = (Man::new(command.clone()), Vec::new());
        part.render_description_section(&mut text)?;
        writeln!(text, ".PP")?;
        part.render_synopsis_section(&mut text)?;
        part.render_options_section(&mut text)?;
        writeln!(text, ".PP")?;
        part.render_extra_section(&mut text)?;
        writeln!(out, ".SH \"INFLIGHT {}\"", command.get_name().to_uppercase())?;
        for line in String::from_utf8_lossy(&text).lines() {
            match line.strip_prefix(".SH ") {
                Some("DESCRIPTION" | "SYNOPSIS" | "OPTIONS" | "EXTRA") => {}
                Some(heading) => writeln!(out, ".SS {heading}")?,
                None => writeln!(out, "{line}")?,
            }
        }
    }
    Ok(())
}
