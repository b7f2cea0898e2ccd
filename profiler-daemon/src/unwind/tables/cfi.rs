//! Call-frame information: finding the entries for some addresses without reading the rest.

use std::cell::RefCell;
use std::ops::Range;

use gimli::{
    BaseAddresses, CieOrFde, CommonInformationEntry, DebugFrame, EhFrame, EhFrameHdr, EndianSlice,
    LittleEndian, UnwindContext, UnwindSection, Vendor,
};
use object::LittleEndian as LE;
use object::elf::PT_GNU_EH_FRAME;
use object::read::elf::ProgramHeader;
use profiler_common::arch::HAS_LINK_REGISTER;
use profiler_common::rule::{Kind, Rule};

use super::{Rows, compact, gaps};
use crate::unwind::full_rule::{Operand, Recovery};
use crate::worker::elf::{Elf, ElfAddress};

type Reader<'a> = EndianSlice<'a, LittleEndian>;
type Fde<'a> = gimli::FrameDescriptionEntry<Reader<'a>>;

/// A version, and the encodings that every linker uses: the table is pairs of 32-bit offsets.
const USUAL_HEADER: [u8; 4] = [1, 0x1b, 0x03, 0x3b];
const HEADER_BYTES: usize = 12;

thread_local! {
    /// Tens of kilobytes, so it is made once.
    static CONTEXT: RefCell<UnwindContext<usize>> = RefCell::default();
}

/// Where an entry is, and the first address that it covers.
#[derive(Clone, Copy)]
struct Entry {
    start: u64,
    offset: usize,
    in_debug_frame: bool,
}

enum Index {
    /// The linker's own: its address, and the table's place in the file.
    Header(u64, Range<usize>),
    Built(Vec<Entry>),
}

pub struct Cfi {
    /// Its address, and its place in the file.
    eh_frame: (u64, Range<usize>),
    debug_frame: Vec<u8>,
    index: Index,
}

/// The two sections, ready to be parsed.
struct Sections<'a> {
    eh_frame: EhFrame<Reader<'a>>,
    debug_frame: DebugFrame<Reader<'a>>,
    bases: BaseAddresses,
    /// Neighbouring entries mostly share their common part.
    last_common: Option<(bool, CommonInformationEntry<Reader<'a>>)>,
}

/// Runs the same code on whichever section an entry is in. Their types differ.
macro_rules! in_section {
    ($sections:expr, $in_debug_frame:expr, |$section:ident| $body:expr) => {
        if $in_debug_frame {
            let $section = &$sections.debug_frame;
            $body
        } else {
            let $section = &$sections.eh_frame;
            $body
        }
    };
}

impl Cfi {
    pub fn new(elf: &Elf) -> Self {
        let header = linker_index(elf);
        let section = elf.section(".eh_frame").map(Elf::addresses_of);
        let address =
            header.as_ref().map(|it| it.1).or(section.as_ref().map(|it| it.start)).unwrap_or(0);
        let mut span = elf.span_from(address).filter(|_| address != 0).unwrap_or_default();
        if let Some(section) = section.filter(|it| it.start == address) {
            span.end =
                span.end.min(span.start.saturating_add((section.end - section.start) as usize));
        }
        // Go's own table says the same as its `.debug_frame`, and needs no inflating.
        let debug_frame =
            elf.section(".debug_frame").filter(|_| elf.section(".go.buildinfo").is_none());
        let debug_frame = debug_frame.and_then(|it| elf.content(it)).unwrap_or_default();
        let mut cfi =
            Self { eh_frame: (address, span), debug_frame, index: Index::Built(Vec::new()) };
        cfi.index = match header {
            Some((index, _)) if cfi.debug_frame.is_empty() => index,
            _ => Index::Built(cfi.sections(elf).all_entries()),
        };
        cfi
    }

    /// Whether it is too small to describe most of the code. A tenth of its size is usual.
    pub(super) fn is_scant(&self, elf: &Elf) -> bool {
        let code = elf.segments.iter().filter(|it| it.is_code).map(|it| it.len).max().unwrap_or(0);
        ((self.eh_frame.1.len() + self.debug_frame.len()) as u64) < code / 100
    }

    fn sections<'a>(&'a self, elf: &'a Elf) -> Sections<'a> {
        let mut eh_frame = EhFrame::new(&elf.data()[self.eh_frame.1.clone()], LittleEndian);
        let mut debug_frame = DebugFrame::new(&self.debug_frame, LittleEndian);
        let vendor = if HAS_LINK_REGISTER { Vendor::AArch64 } else { Vendor::Default };
        eh_frame.set_vendor(vendor);
        debug_frame.set_vendor(vendor);
        let bases = BaseAddresses::default().set_eh_frame(self.eh_frame.0);
        Sections { eh_frame, debug_frame, bases, last_common: None }
    }

    /// The entries in order, from the last that starts at or before `address`.
    fn entries_from<'a>(
        &'a self,
        elf: &'a Elf,
        address: u64,
    ) -> Box<dyn Iterator<Item = Entry> + 'a> {
        match &self.index {
            Index::Built(entries) => {
                let first = entries.partition_point(|it| it.start <= address).saturating_sub(1);
                Box::new(entries[first..].iter().copied())
            }
            Index::Header(base, span) => {
                let entry = move |pair: &[u8; 8]| {
                    let [start, fde] = bytemuck::cast::<_, [i32; 2]>(*pair)
                        .map(|it| base.wrapping_add_signed(it.into()));
                    Entry {
                        start,
                        offset: fde.wrapping_sub(self.eh_frame.0) as usize,
                        in_debug_frame: false,
                    }
                };
                let pairs = elf.data()[span.clone()].as_chunks().0;
                let first =
                    pairs.partition_point(|pair| entry(pair).start <= address).saturating_sub(1);
                Box::new(pairs[first..].iter().map(entry))
            }
        }
    }

    /// Appends the rows for these addresses. `describe_gap` gets each whole stretch with no entry.
    pub(super) fn rows(
        &self,
        elf: &Elf,
        addresses: Range<u64>,
        rows: &mut Rows,
        describe_gap: &dyn Fn(Range<u64>, &mut Rows),
    ) {
        let mut sections = self.sections(elf);
        let (mut covered, mut next_start) = (0, u64::MAX);
        for entry in self.entries_from(elf, addresses.start) {
            if entry.start >= addresses.end {
                next_start = entry.start;
                break;
            }
            let Some(fde) = sections.parse(entry) else { continue };
            if covered < entry.start && addresses.start < entry.start {
                describe_gap(covered..entry.start, rows);
            }
            covered = covered.max(fde.end_address());
            if fde.end_address() > addresses.start {
                sections.append_rows(entry, &fde, addresses.end, rows);
                gaps::refine_stubs(elf, entry.start..fde.end_address(), &addresses, rows);
            }
        }
        if covered < addresses.end {
            describe_gap(covered..next_start, rows);
        }
    }

    fn entry_at<'a>(
        &self,
        elf: &Elf,
        sections: &mut Sections<'a>,
        address: u64,
    ) -> Option<(Entry, Fde<'a>)> {
        let entry = self.entries_from(elf, address).next()?;
        sections.parse(entry).filter(|fde| fde.contains(address)).map(|fde| (entry, fde))
    }

    /// The addresses of the function around `address`, if it has an entry.
    pub fn function_at(&self, elf: &Elf, address: ElfAddress) -> Option<Range<u64>> {
        let (_, fde) = self.entry_at(elf, &mut self.sections(elf), address.0)?;
        Some(fde.initial_address()..fde.end_address())
    }

    /// Where the stretch with no entry starts that holds `address`.
    pub fn gap_start(&self, elf: &Elf, address: ElfAddress) -> u64 {
        let before = self.entries_from(elf, address.0).next().filter(|it| it.start <= address.0);
        before.and_then(|entry| self.sections(elf).parse(entry)).map_or(0, |fde| fde.end_address())
    }

    /// The longest stretch between two entries.
    pub(super) fn longest_gap(&self, elf: &Elf) -> Range<u64> {
        let pairs = itertools::Itertools::tuple_windows(self.entries_from(elf, 0));
        let farthest =
            pairs.max_by_key(|(one, next): &(Entry, Entry)| next.start.wrapping_sub(one.start));
        let gap = farthest
            .and_then(|(one, next)| Some(self.sections(elf).parse(one)?.end_address()..next.start));
        gap.unwrap_or_default()
    }

    pub(super) fn full_row(&self, elf: &Elf, address: ElfAddress) -> Option<FullRow> {
        let mut sections = self.sections(elf);
        let (entry, fde) = self.entry_at(elf, &mut sections, address.0)?;
        CONTEXT.with_borrow_mut(|context| {
            in_section!(sections, entry.in_debug_frame, |section| {
                let row = fde
                    .unwind_info_for_address(section, &sections.bases, context, address.0)
                    .ok()?;
                let (base, registers) =
                    compact::full(row, |it| Some(it.get(section).ok()?.0.to_vec()))?;
                Some((row.start_address()..row.end_address(), base, registers))
            })
        })
    }
}

/// The addresses that a row covers, its base, and its registers.
type FullRow = (Range<u64>, Operand, Vec<(u16, Recovery)>);

/// The index in `.eh_frame_hdr`, and the address of `.eh_frame`.
fn linker_index(elf: &Elf) -> Option<(Index, u64)> {
    let segment = elf.program_headers().iter().find(|it| it.p_type(LE) == PT_GNU_EH_FRAME)?;
    let (address, span) = (segment.p_vaddr(LE), elf.span_from(segment.p_vaddr(LE))?);
    let bytes = Some(&elf.data()[span.clone()]).filter(|bytes| bytes.starts_with(&USUAL_HEADER))?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(address);
    let header = EhFrameHdr::new(bytes, LittleEndian).parse(&bases, 8).ok()?;
    let count: u32 = bytemuck::pod_read_unaligned(bytes.get(8..HEADER_BYTES)?);
    let table = span.start + HEADER_BYTES..span.start + HEADER_BYTES + 8 * count as usize;
    (table.end <= span.end)
        .then_some((Index::Header(address, table), header.eh_frame_ptr().direct().ok()?))
}

impl<'a> Sections<'a> {
    fn parse(&mut self, entry: Entry) -> Option<Fde<'a>> {
        let last = &mut self.last_common;
        in_section!(self, entry.in_debug_frame, |section| {
            let fde = section.fde_from_offset(
                &self.bases,
                entry.offset.into(),
                |section, bases, offset| match last {
                    Some((debug, it))
                        if (*debug, it.offset()) == (entry.in_debug_frame, offset.0) =>
                    {
                        Ok(it.clone())
                    }
                    _ => Ok(last
                        .insert((entry.in_debug_frame, section.cie_from_offset(bases, offset)?))
                        .1
                        .clone()),
                },
            );
            fde.ok()
        })
    }

    fn all_entries(&mut self) -> Vec<Entry> {
        let mut entries = Vec::new();
        for in_debug_frame in [false, true] {
            in_section!(self, in_debug_frame, |section| {
                for found in section.entries(&self.bases).map_while(Result::ok) {
                    if let CieOrFde::Fde(partial) = found {
                        entries.push(Entry { start: 0, offset: partial.offset(), in_debug_frame });
                    }
                }
            });
        }
        // The linker leaves the entries of discarded functions behind, at address zero.
        entries.retain_mut(|entry| {
            entry.start =
                self.parse(*entry).filter(|it| it.len() != 0).map_or(0, |it| it.initial_address());
            entry.start != 0
        });
        entries.sort_by_key(|entry| entry.start);
        entries.dedup_by_key(|entry| entry.start);
        entries
    }

    fn append_rows(&self, entry: Entry, fde: &Fde<'a>, until: u64, rows: &mut Rows) {
        if fde.is_signal_trampoline() {
            return rows.push((entry.start, Rule::of(Kind::SIGNAL)));
        }
        let mut understood = entry.start;
        CONTEXT.with_borrow_mut(|context| {
            let table = in_section!(self, entry.in_debug_frame, |section| fde.rows(
                section,
                &self.bases,
                context
            ));
            let Ok(mut table) = table else { return };
            while understood < until
                && let Ok(Some(row)) = table.next_row()
            {
                rows.push((row.start_address(), compact::compact(row)));
                understood = row.end_address();
            }
        });
        if understood < fde.end_address().min(until) {
            rows.push((understood, Rule::of(Kind::COMPLEX)));
        }
    }
}
