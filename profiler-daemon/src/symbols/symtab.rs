//! An ELF symbol table, indexed by address. This runs in a worker.

use std::ops::Range;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader32};
use object::read::elf::{FileHeader, SectionHeader, Sym};

use crate::worker::elf::{Elf, ElfAddress, Header, name_at};

/// How many aliases and labels a search goes past.
const NEIGHBOURS: usize = 24;

/// The symbols stay in the mapped file: only their order is kept.
#[derive(Default)]
pub struct SymbolTable {
    symbols: Range<usize>,
    names: Range<usize>,
    is_64_bit: bool,
    /// The low half of each function's address, counted from `base`, and its index. Sorted.
    order: Vec<(u32, u32)>,
    base: u64,
}

pub struct Symbol<'a> {
    pub name: &'a [u8],
    pub address: u64,
    /// Zero for a bare label.
    pub size: u64,
    binding: u8,
}

impl SymbolTable {
    /// The full table if there is one, or else that of the exported symbols.
    pub fn new(elf: &Elf) -> Self {
        let read = |kind| {
            Self::read::<Header>(elf.data(), kind)
                .or_else(|| Self::read::<FileHeader32<LE>>(elf.data(), kind))
        };
        read(elf::SHT_SYMTAB).or_else(|| read(elf::SHT_DYNSYM)).unwrap_or_default()
    }

    fn read<H: FileHeader<Endian = LE>>(data: &[u8], kind: u32) -> Option<Self> {
        let sections = H::parse(data).ok()?.sections(LE, data).ok()?;
        let section = sections.iter().find(|it| it.sh_type(LE) == kind)?;
        let span = |section: &H::SectionHeader| {
            let (start, len) = section.file_range(LE)?;
            Some(start as usize..start.checked_add(len)? as usize).filter(|it| it.end <= data.len())
        };
        let is_code = |index: u16| {
            let section = sections.section(object::SectionIndex(index.into()));
            section.is_ok_and(|it| it.sh_flags(LE).into() & u64::from(elf::SHF_EXECINSTR) != 0)
        };
        let symbols: &[H::Sym] = section.data_as_array(LE, data).ok()?;
        let functions = (0u32..).zip(symbols).filter(|(_, it)| match it.st_type() {
            elf::STT_FUNC | elf::STT_GNU_IFUNC => it.st_shndx(LE) != elf::SHN_UNDEF,
            // Assembly often leaves the type out.
            elf::STT_NOTYPE => is_code(it.st_shndx(LE)),
            _ => false,
        });
        let code = sections.iter().enumerate().filter(|(index, _)| is_code(*index as u16));
        let base = code.map(|(_, it)| it.sh_addr(LE).into()).min()?;
        let distance =
            |symbol: &H::Sym| u32::try_from(symbol.st_value(LE).into().checked_sub(base)?).ok();
        let mut order: Vec<_> =
            functions.filter_map(|(index, it)| Some((distance(it)?, index))).collect();
        order.sort_unstable_by_key(|it| it.0);
        let names = span(sections.section(section.link(LE)).ok()?)?;
        Some(Self { symbols: span(section)?, names, is_64_bit: H::is_type_64_sized(), order, base })
    }

    fn symbol<'a>(&self, elf: &'a Elf, index: u32) -> Option<Symbol<'a>> {
        fn fields<S: Sym<Endian = LE>>(table: &[u8], index: u32) -> Option<(u32, u64, u64, u8)> {
            let (it, _) =
                object::from_bytes::<S>(table.get(index as usize * size_of::<S>()..)?).ok()?;
            Some((it.st_name(LE), it.st_value(LE).into(), it.st_size(LE).into(), it.st_bind()))
        }
        let table = &elf.data()[self.symbols.clone()];
        let read = if self.is_64_bit { fields::<elf::Sym64<LE>> } else { fields::<elf::Sym32<LE>> };
        let (name, address, size, binding) = read(table, index)?;
        let name = name_at(&elf.data()[self.names.clone()], name as usize)?;
        // A version follows an at sign.
        let name = &name[..memchr::memchr(b'@', name).unwrap_or(name.len())];
        (!name.is_empty()).then_some(())?;
        Some(Symbol { name, address, size, binding })
    }

    pub fn all<'a>(&self, elf: &'a Elf) -> impl Iterator<Item = Symbol<'a>> {
        self.order.iter().filter_map(|&(_, index)| self.symbol(elf, index))
    }

    /// The symbol that holds an address, or the bare label before it. Of aliases, it is the one
    /// that a programmer would call: `malloc`, not `__GI___libc_malloc`.
    pub fn find<'a>(&self, elf: &'a Elf, address: ElfAddress) -> Option<Symbol<'a>> {
        let distance = u32::try_from(address.0.checked_sub(self.base)?).ok()?;
        let before = &self.order[..self.order.partition_point(|it| it.0 <= distance)];
        // arm64 marks code and data with symbols that start with a dollar sign.
        let near =
            before.iter().rev().take(NEIGHBOURS).filter_map(|&(_, index)| self.symbol(elf, index));
        let mut near = near.filter(|it| !it.name.starts_with(b"$")).peekable();
        let nearest = near.peek()?.address;
        // Bare labels may lie inside a function, but a function ends the search.
        let mut function = None;
        let near = near.take_while(|it| {
            function = function.or((it.size != 0).then_some(it.address));
            function.is_none_or(|start| start == it.address)
        });
        let holding = near.filter(|it| {
            if it.size == 0 { it.address == nearest } else { address.0 - it.address < it.size }
        });
        holding.min_by_key(|it| {
            let underscores = it.name.iter().take_while(|&&byte| byte == b'_').count();
            let is_obsolete = it.name == b"cfree";
            (
                it.size == 0,
                it.binding == elf::STB_LOCAL,
                is_obsolete,
                underscores,
                it.name.len(),
                it.name,
            )
        })
    }
}
