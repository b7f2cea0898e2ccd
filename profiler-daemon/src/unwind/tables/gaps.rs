//! Rules for code that no table describes, from the code itself.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::SHF_EXECINSTR;
use object::read::elf::SectionHeader;
use profiler_common::arch::HAS_LINK_REGISTER;
use profiler_common::rule::{Kind, Rule};

use super::Rows;
use crate::worker::elf::Elf;

/// How far outside the wanted addresses the functions that cross their edges are followed.
const MARGIN: u64 = 3 << 10;
const STUB_BYTES: u64 = 16;

#[cfg(target_arch = "x86_64")]
const SIGRETURN: &[u8] = b"\x48\xc7\xc0\x0f\x00\x00\x00\x0f\x05";
#[cfg(target_arch = "aarch64")]
const SIGRETURN: &[u8] = b"\x68\x11\x80\xd2\x01\x00\x00\xd4";

/// The rule at a function's first instruction, after `pushed` more bytes.
pub fn at_entry(pushed: i64) -> Rule {
    let return_slot = if HAS_LINK_REGISTER { 0 } else { 8 };
    Rule::offsets(Kind::STACK_POINTER, return_slot + pushed, 0, return_slot).unwrap_or(Rule::ABSENT)
}

fn overlap(a: &Range<u64>, b: &Range<u64>) -> Range<u64> {
    a.start.max(b.start)..a.end.min(b.end)
}

fn code<'a>(elf: &'a Elf, addresses: &Range<u64>) -> &'a [u8] {
    let bytes = elf.bytes_from(addresses.start);
    &bytes[..bytes.len().min(addresses.end.saturating_sub(addresses.start) as usize)]
}

/// The parts of `addresses` that are code, in order, each with its whole section if that holds stubs.
fn code_parts(elf: &Elf, addresses: &Range<u64>) -> Vec<(Range<u64>, Option<Range<u64>>)> {
    let sections = elf.sections();
    let executable = sections.iter().filter(|it| it.sh_flags(LE) & u64::from(SHF_EXECINSTR) != 0);
    let mut parts: Vec<_> = executable
        .map(|section| {
            let name = sections.section_name(LE, section).unwrap_or_default();
            let whole = Elf::addresses_of(section);
            (
                overlap(&whole, addresses),
                (name.starts_with(b".plt") || name == b".iplt").then_some(whole),
            )
        })
        .collect();
    if sections.is_empty() {
        let segments = elf.segments.iter().filter(|it| it.is_code);
        parts.extend(
            segments.map(|it| (overlap(&(it.address..it.address + it.len), addresses), None)),
        );
    }
    parts.retain(|(part, _)| !part.is_empty());
    parts.sort_by_key(|(part, _)| part.start);
    parts
}

/// Appends rows for a stretch with no table, as far as it bears on the `wanted` addresses.
pub fn describe(elf: &Elf, gap: Range<u64>, wanted: &Range<u64>, rows: &mut Rows) {
    // Between functions. Not reading these spares a page fault on the code of every block.
    if gap.end - gap.start < 8 && gap.end.is_multiple_of(8) {
        return rows.push((gap.start, Rule::of(Kind::PLANTED)));
    }
    rows.push((gap.start, Rule::of(Kind::UNDESCRIBED)));
    if gap.end - gap.start < 64 && is_padding(code(elf, &gap)) {
        return rows.push((gap.start, Rule::of(Kind::PLANTED)));
    }
    let near = overlap(&gap, &(wanted.start.saturating_sub(MARGIN)..wanted.end + MARGIN));
    for (part, stubs) in code_parts(elf, &near) {
        match stubs {
            _ if overlap(&part, wanted).is_empty() => continue,
            Some(section) => append_stubs(elf, &section, &overlap(&part, wanted), rows),
            None => append_functions(code(elf, &part), part.start, rows),
        }
        rows.push((part.end, Rule::of(Kind::UNDESCRIBED)));
    }
}

fn is_padding(mut bytes: &[u8]) -> bool {
    while !bytes.is_empty() {
        let len = match *bytes {
            [0x1f, 0x20, 0x03, 0xd5, ..] | [0, 0, 0, 0, ..] if HAS_LINK_REGISTER => 4,
            _ if HAS_LINK_REGISTER => return false,
            [0x66 | 0x2e | 0x90 | 0xcc, ..] => 1,
            [0x0f, 0x1f, 0x00, ..] => 3,
            [0x0f, 0x1f, 0x40, ..] => 4,
            [0x0f, 0x1f, 0x44, ..] => 5,
            [0x0f, 0x1f, 0x80, ..] => 7,
            [0x0f, 0x1f, 0x84, ..] => 8,
            _ => return false,
        };
        bytes = bytes.get(len..).unwrap_or_default();
    }
    true
}

fn append_functions(code: &[u8], start: u64, rows: &mut Rows) {
    let mut inferred = super::inference::infer(code, start);
    // A handler returns to the trampoline's first byte, so the byte before it gets its rule too.
    if let Some(at) = memchr::memmem::find(code, SIGRETURN) {
        let trampoline =
            (start + at as u64).saturating_sub(1)..start + (at + SIGRETURN.len()) as u64;
        let after =
            inferred.iter().rfind(|row| row.0 <= trampoline.end).map(|row| (trampoline.end, row.1));
        inferred.retain(|row| !trampoline.contains(&row.0));
        inferred.extend([(trampoline.start, Rule::of(Kind::SIGNAL))].into_iter().chain(after));
        inferred.sort_by_key(|row| row.0);
    }
    rows.extend(inferred);
}

/// Linkers describe stubs with an expression or not at all. Plain rows keep them in the kernel.
pub fn refine_stubs(elf: &Elf, function: Range<u64>, wanted: &Range<u64>, rows: &mut Rows) {
    if rows.last().is_some_and(|row| row.1.kind() == Kind::COMPLEX)
        && let [(part, Some(section))] = &code_parts(elf, &function)[..]
    {
        append_stubs(elf, section, &overlap(part, wanted), rows);
    }
}

fn append_stubs(elf: &Elf, section: &Range<u64>, wanted: &Range<u64>, rows: &mut Rows) {
    let first = wanted.start - (wanted.start - section.start) % STUB_BYTES;
    for stub in (first..wanted.end).step_by(STUB_BYTES as usize) {
        let is_first = stub == section.start;
        // Each pair is an offset in the stub, and the bytes pushed from there on.
        let steps: &[(u64, i64)] = match *elf.bytes_from(stub) {
            // The way into the dynamic loader first saves two registers.
            [0xf0, 0x7b, 0xbf, 0xa9, ..] if HAS_LINK_REGISTER && is_first => &[(0, 0), (4, 16)],
            _ if HAS_LINK_REGISTER
                && stub == section.start + STUB_BYTES
                && rows.last().is_some_and(|it| it.1 == at_entry(16)) =>
            {
                &[(0, 16)]
            }
            _ if HAS_LINK_REGISTER => &[(0, 0)],
            [0xff, 0x35, ..] if is_first => &[(0, 8), (6, 16)],
            [0xff, 0x25, _, _, _, _, 0x68, ..] => &[(0, 0), (11, 8)],
            [0xf3, 0x0f, 0x1e, 0xfa, 0x68, ..] => &[(0, 0), (9, 8)],
            _ => &[(0, 0)],
        };
        rows.extend(steps.iter().map(|&(offset, pushed)| (stub + offset, at_entry(pushed))));
    }
}
