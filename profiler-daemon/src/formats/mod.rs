//! The files that a profile can be written as, and read from.

mod firefox;
mod flame_graph;
mod folded;
pub mod html;
mod pprof;

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use itertools::Itertools;

use crate::profile::{LocationKind, Profile};

#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub extension: &'static str,
    pub media_type: &'static str,
    /// Takes a profile and, if the format can compare, perhaps its base.
    pub write: fn(&Profile, Option<&Profile>, &mut dyn Write) -> io::Result<()>,
    pub can_compare: bool,
}

pub const FOLDED: Format = Format {
    extension: ".folded",
    media_type: "text/plain",
    write: folded::write,
    can_compare: true,
};
pub const PPROF: Format = Format {
    extension: ".pb.gz",
    media_type: "application/gzip",
    write: pprof::write,
    can_compare: false,
};
pub const FIREFOX: Format = Format {
    extension: ".json",
    media_type: "application/json",
    write: firefox::write,
    can_compare: false,
};
const ALL: [Format; 5] = [
    FIREFOX,
    FOLDED,
    PPROF,
    Format {
        extension: ".svg",
        media_type: "image/svg+xml",
        write: flame_graph::write,
        can_compare: true,
    },
    Format { extension: ".html", media_type: "text/html", write: html::write, can_compare: true },
];

type Reader = fn(&mut dyn Read) -> Result<Profile>;
/// With the names that other tools give their files.
const READERS: [(&[&str], Reader); 2] = [
    (&[".pb.gz", ".pb", ".pprof", ".pprof.gz", ".prof", ".out"], pprof::read),
    (&[".folded", ".collapsed", ".txt"], folded::read),
];

fn has_extension(path: &Path, extension: &str) -> bool {
    path.to_string_lossy().to_lowercase().ends_with(extension)
}

pub fn of_path(path: &Path) -> Result<Format, String> {
    ALL.into_iter().find(|format| has_extension(path, format.extension)).ok_or_else(|| {
        format!("the name must end in one of {}", ALL.map(|format| format.extension).join(", "))
    })
}

pub fn reader_of(path: &Path) -> Result<Reader> {
    let found = READERS.iter().find(|it| it.0.iter().any(|it| has_extension(path, it)));
    let all = || READERS.iter().flat_map(|it| it.0).join(", ");
    found.map(|it| it.1).with_context(|| format!("the name must end in one of {}", all()))
}

pub fn read(path: &Path) -> Result<Profile> {
    let read = || {
        let read = reader_of(path)?;
        // A FIFO would block.
        ensure!(path.metadata()?.is_file(), "it is not a plain file");
        read(&mut File::open(path)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The kind of a location of which a file has kept only the name.
fn kind_of(name: &str) -> LocationKind {
    let is_marker = ["[truncated: ", "[lost: ", "[rare calls]", "[unreadable ", "[no "]
        .iter()
        .any(|it| name.starts_with(it));
    match name {
        "[anonymous code]" => LocationKind::Jit,
        _ if is_marker => LocationKind::Marker,
        _ => LocationKind::Native,
    }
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
