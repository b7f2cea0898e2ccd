//! The files that a profile can be written as.

mod flame_graph;
mod folded;
mod pprof;

use std::io::{self, Write};
use std::path::Path;

use crate::profile::Profile;

#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub extension: &'static str,
    pub write: fn(&Profile, &mut dyn Write) -> io::Result<()>,
}

pub const FOLDED: Format = Format { extension: ".folded", write: folded::write };
const ALL: [Format; 3] = [
    FOLDED,
    Format { extension: ".pb.gz", write: pprof::write },
    Format { extension: ".svg", write: flame_graph::write },
];

pub fn of_path(path: &Path) -> Result<Format, String> {
    let name = path.to_string_lossy().to_lowercase();
    ALL.into_iter().find(|format| name.ends_with(format.extension)).ok_or_else(|| {
        format!("the name must end in one of {}", ALL.map(|format| format.extension).join(", "))
    })
}

/// Whether a character could steer a terminal, end a line, reorder text or break XML.
pub fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}')
}

/// Users' text, made safe to print.
pub fn printable(text: &str) -> String {
    text.replace(is_unprintable, "\u{fffd}")
}
