//! Copies a file's compressed DWARF into a scratch file, inflated. This runs in a worker.
//!
//! Distributions compress their debug files. Inflated on the heap, libc's alone would double the
//! profiler's memory; in a file it is page cache, which the kernel takes back when it likes.

use std::fs::File;
use std::io::{self, Read, Write};

use object::elf::SectionHeader64;
use object::read::elf::{CompressionHeader, FileHeader, SectionHeader};
use object::{LittleEndian as LE, U16, U32, U64, bytes_of, bytes_of_slice};

use crate::worker::elf::{Elf, Header};

/// What names, lines and inlined calls are read from.
const NEEDED: [&str; 11] = [
    ".shstrtab",
    ".debug_abbrev",
    ".debug_addr",
    ".debug_aranges",
    ".debug_info",
    ".debug_line",
    ".debug_line_str",
    ".debug_ranges",
    ".debug_rnglists",
    ".debug_str",
    ".debug_str_offsets",
];
const MAX_BYTES: u64 = 2 << 30;
/// Real DWARF shrinks to a third or a tenth.
const MAX_RATIO: u64 = 100;

/// What [`write`] would write, if the DWARF is compressed.
pub fn inflated_bytes(elf: &Elf) -> Option<u64> {
    let lengths = NEEDED.into_iter().filter_map(|name| elf.section(name)).map(|section| {
        let compression = section.compression(LE, elf.data()).ok().flatten();
        (compression.map_or(section.sh_size(LE), |it| it.0.ch_size(LE)), compression.is_some())
    });
    let (bytes, is_compressed) = lengths.reduce(|a, b| (a.0.saturating_add(b.0), a.1 || b.1))?;
    is_compressed.then_some(bytes)
}

pub fn is_bomb(elf: &Elf, inflated_bytes: u64) -> bool {
    inflated_bytes > MAX_BYTES.min(MAX_RATIO * elf.data().len() as u64)
}

/// Writes an ELF file that has only those sections.
pub fn write(elf: &Elf, scratch: &File) -> io::Result<()> {
    let sections: Vec<_> = NEEDED.into_iter().filter_map(|name| elf.section(name)).collect();
    let mut header = *Header::parse(elf.data()).map_err(io::Error::other)?;
    (header.e_phoff, header.e_phnum) = (U64::new(LE, 0), U16::new(LE, 0));
    header.e_shoff = U64::new(LE, size_of::<Header>() as u64);
    (header.e_shnum, header.e_shstrndx) =
        (U16::new(LE, sections.len() as u16 + 1), U16::new(LE, 1));

    let mut table = vec![*elf.sections().iter().next().ok_or(io::ErrorKind::InvalidData)?];
    let mut end =
        (size_of::<Header>() + (sections.len() + 1) * size_of::<SectionHeader64<LE>>()) as u64;
    for section in &sections {
        let compression = section.compression(LE, elf.data()).map_err(io::Error::other)?;
        let len = compression.map_or(section.sh_size(LE), |it| it.0.ch_size(LE));
        let (sh_offset, sh_size) = (U64::new(LE, end), U64::new(LE, len));
        table.push(SectionHeader64 {
            sh_offset,
            sh_size,
            sh_flags: U64::new(LE, 0),
            sh_link: U32::new(LE, 0),
            ..**section
        });
        end = end
            .checked_add(len)
            .filter(|&end| end <= MAX_BYTES)
            .ok_or(io::ErrorKind::FileTooLarge)?;
    }

    let mut out = io::BufWriter::with_capacity(64 << 10, scratch);
    out.write_all(bytes_of(&header))?;
    out.write_all(bytes_of_slice(&table))?;
    for (section, placed) in sections.iter().zip(&table[1..]) {
        let mut content =
            elf.reader(section).ok_or(io::ErrorKind::InvalidData)?.take(placed.sh_size(LE));
        if io::copy(&mut content, &mut out)? != placed.sh_size(LE) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    out.flush()
}
