//! A mapped ELF file. Only workers use this: a file that shrinks kills whoever reads its mapping.

use std::io::Read;
use std::ops::Range;
use std::os::fd::OwnedFd;

use memmap2::Mmap;
use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, ProgramHeader64, SectionHeader64};
use object::read::elf::{
    CompressionHeader, FileHeader, ProgramHeader, SectionHeader, SectionTable,
};
use profiler_common::frame::FileOffset;

pub type Header = FileHeader64<LE>;

/// Longer names are cut.
pub const MAX_NAME_BYTES: usize = 16 << 10;

/// The name that starts at a position, and ends before a zero byte.
pub fn name_at(data: &[u8], position: usize) -> Option<&[u8]> {
    let rest = data.get(position..)?;
    let rest = &rest[..rest.len().min(MAX_NAME_BYTES)];
    Some(&rest[..memchr::memchr(0, rest).unwrap_or(rest.len())])
}

/// An address as the file's own tables give it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ElfAddress(pub u64);

/// The bytes of a file that are loaded at one address.
#[derive(Clone, Copy)]
pub struct Segment {
    pub offset: u64,
    pub address: u64,
    pub len: u64,
    pub is_code: bool,
}

pub struct Elf {
    map: Mmap,
    pub segments: Vec<Segment>,
}

fn segments<H: FileHeader<Endian = LE>>(data: &[u8]) -> Option<Vec<Segment>> {
    let headers = H::parse(data).ok()?.program_headers(LE, data).ok()?;
    let loaded = headers.iter().filter(|header| header.p_type(LE) == elf::PT_LOAD);
    let segments = loaded.map(|header| Segment {
        offset: header.p_offset(LE).into(),
        address: header.p_vaddr(LE).into(),
        len: header.p_filesz(LE).into(),
        is_code: header.p_flags(LE) & elf::PF_X != 0,
    });
    // Sums of these then cannot overflow.
    Some(segments.filter(|it| (it.offset | it.address | it.len) >> 62 == 0).collect())
}

impl Elf {
    /// A file that is not ELF has no segments, and a 32-bit one no sections.
    pub fn open(file: &OwnedFd) -> Option<Self> {
        // SAFETY: a change to the file can only mislead or kill this worker, which the daemon expects.
        let map = unsafe { Mmap::map(file) }.ok()?;
        let found = segments::<Header>(&map).or_else(|| segments::<elf::FileHeader32<LE>>(&map));
        Some(Self { segments: found.unwrap_or_default(), map })
    }

    pub fn data(&self) -> &[u8] {
        &self.map
    }

    pub fn is_64_bit(&self) -> bool {
        Header::parse(self.data()).is_ok()
    }

    pub fn address_of(&self, offset: FileOffset) -> Option<ElfAddress> {
        let offset = u64::from(offset.0);
        let segment = self.segments.iter().find(|it| offset.wrapping_sub(it.offset) < it.len)?;
        Some(ElfAddress(offset - segment.offset + segment.address))
    }

    /// The positions in [`Self::data`] from an address to the end of its segment.
    pub fn span_from(&self, address: u64) -> Option<Range<usize>> {
        let segment = self.segments.iter().find(|it| address.wrapping_sub(it.address) < it.len)?;
        let span = (address - segment.address + segment.offset) as usize
            ..(segment.offset + segment.len) as usize;
        self.data().get(span.clone()).map(|_| span)
    }

    /// The loaded bytes from an address to the end of its segment.
    pub fn bytes_from(&self, address: u64) -> &[u8] {
        self.span_from(address).map_or(&[], |span| &self.data()[span])
    }

    pub fn program_headers(&self) -> &[ProgramHeader64<LE>] {
        Header::parse(self.data())
            .and_then(|it| it.program_headers(LE, self.data()))
            .unwrap_or_default()
    }

    pub fn sections(&self) -> SectionTable<'_, Header> {
        Header::parse(self.data()).and_then(|it| it.sections(LE, self.data())).unwrap_or_default()
    }

    /// A section that has content in this file.
    pub fn section(&self, name: &str) -> Option<&SectionHeader64<LE>> {
        let found = self.sections().section_by_name(LE, name.as_bytes());
        found.map(|(_, section)| section).filter(|it| it.sh_type(LE) != elf::SHT_NOBITS)
    }

    /// Where the section around an address starts, or the address itself if there is none.
    pub fn section_start(&self, address: ElfAddress) -> u64 {
        let loaded = self
            .sections()
            .iter()
            .filter(|it| it.sh_flags(LE) & u64::from(elf::SHF_EXECINSTR) != 0);
        loaded
            .map(Self::addresses_of)
            .find(|it| it.contains(&address.0))
            .map_or(address.0, |it| it.start)
    }

    pub fn addresses_of(section: &SectionHeader64<LE>) -> Range<u64> {
        section.sh_addr(LE)..section.sh_addr(LE).saturating_add(section.sh_size(LE))
    }

    /// Reads a section's content, inflating it if need be.
    pub fn reader(&self, section: &SectionHeader64<LE>) -> Option<Box<dyn Read + '_>> {
        let Some((header, offset, len)) = section.compression(LE, self.data()).ok()? else {
            return Some(Box::new(section.data(LE, self.data()).ok()?));
        };
        let data = self.data().get(offset as usize..)?.get(..len as usize)?;
        match header.ch_type(LE) {
            elf::ELFCOMPRESS_ZLIB => Some(Box::new(flate2::bufread::ZlibDecoder::new(data))),
            elf::ELFCOMPRESS_ZSTD => Some(Box::new(zstd::Decoder::with_buffer(data).ok()?)),
            _ => None,
        }
    }

    pub fn content(&self, section: &SectionHeader64<LE>) -> Option<Vec<u8>> {
        let mut content = Vec::new();
        self.reader(section)?.read_to_end(&mut content).ok().map(|_| content)
    }

    pub fn build_id(&self) -> Option<&[u8]> {
        let data = self.data();
        let in_segments = self.program_headers().iter().filter_map(|it| it.notes(LE, data).ok()?);
        // A separate debug file keeps its program headers, but not their offsets.
        let in_sections =
            self.section(".note.gnu.build-id").and_then(|it| it.notes(LE, data).ok()?);
        let mut notes = in_sections
            .into_iter()
            .chain(in_segments)
            .flat_map(|notes| notes.map_while(Result::ok));
        let is_id = |note: &object::read::elf::Note<Header>| {
            note.name() == elf::ELF_NOTE_GNU && note.n_type(LE) == elf::NT_GNU_BUILD_ID
        };
        notes.find(is_id).map(|note| note.desc()).filter(|id| (2..=64).contains(&id.len()))
    }
}
