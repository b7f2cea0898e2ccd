//! What a file exports, by which a runtime is recognised and its layouts are learnt.

use std::collections::BTreeMap;
use std::ops::Range;

use itertools::Itertools;
use object::LittleEndian as LE;
use object::elf::{SHT_DYNSYM, STT_FUNC};
use object::read::elf::{Sym, VersionTable};
use serde::{Deserialize, Serialize};

use super::cfi::Cfi;
use crate::worker::elf::{Elf, ElfAddress};

const MAX_SYMBOLS: usize = 4096;
const MAX_VALUE_BYTES: usize = 1024;
const MAX_FUNCTION_BYTES: usize = 1 << 20;

/// A symbol to look for and, in a file that has it, the beginnings of the names to report.
pub type Sought = (String, Vec<String>);

/// Positions are file offsets for code, and for data as far from the code as they are in memory.
#[derive(Serialize, Deserialize)]
pub struct Exports {
    /// The index of what was sought and found.
    pub found: usize,
    pub symbols: BTreeMap<String, Export>,
    /// If the sought symbol is a function: itself, and the part that the compiler has set aside.
    pub function_parts: Vec<Range<u64>>,
    /// The longest stretch of code with no call-frame information.
    pub undescribed: Range<u64>,
}

#[derive(Serialize, Deserialize)]
pub struct Export {
    pub position: u64,
    /// How a variable starts out.
    pub value: Vec<u8>,
}

impl Exports {
    pub fn int(&self, name: &str) -> Option<i32> {
        self.symbols.get(name)?.value.first_chunk().copied().map(i32::from_le_bytes)
    }

    /// Most files have none of the sought symbols, which their hash table tells at once.
    pub(super) fn read(elf: &Elf, cfi: &Cfi, sought: &[Sought]) -> Option<Self> {
        let (sections, data) = (elf.sections(), elf.data());
        let table = sections.symbols(LE, data, SHT_DYNSYM).ok()?;
        let name_of = |symbol| str::from_utf8(table.symbol_name(LE, symbol).ok()?).ok();
        let defined = || table.iter().filter(|it| !it.is_undefined(LE));
        let hashes = sections.gnu_hash(LE, data).ok()?;
        let find = |name: &str| match &hashes {
            Some((hashes, _)) => {
                let (hash, versions) =
                    (object::elf::gnu_hash(name.as_bytes()), VersionTable::default());
                let found = hashes.find(LE, name.as_bytes(), hash, None, &table, &versions);
                found.map(|it| it.1).filter(|it| !it.is_undefined(LE))
            }
            None => defined().find(|it| name_of(it) == Some(name)),
        };
        let (found, symbol) =
            sought.iter().enumerate().find_map(|(index, it)| Some((index, find(&it.0)?)))?;

        let code = elf.segments.iter().filter(|it| it.is_code).max_by_key(|it| it.len)?;
        let position = |address: u64| address.wrapping_sub(code.address).wrapping_add(code.offset);
        let positions = |addresses: Range<u64>| position(addresses.start)..position(addresses.end);
        let symbols = defined().filter_map(|symbol| {
            let name = name_of(symbol)
                .filter(|it| sought[found].1.iter().any(|start| it.starts_with(start)))?;
            let len = if symbol.st_type() == STT_FUNC { 0 } else { symbol.st_size(LE) as usize };
            // What the file does not hold starts out as zeros.
            let mut value = vec![0; len.min(MAX_VALUE_BYTES)];
            value
                .iter_mut()
                .zip(elf.bytes_from(symbol.st_value(LE)))
                .for_each(|(to, from)| *to = *from);
            Some((name.to_owned(), Export { position: position(symbol.st_value(LE)), value }))
        });
        let function = cfi.function_at(elf, ElfAddress(symbol.st_value(LE)));
        let cold = function.as_ref().and_then(|it| cold_part(elf, cfi, it));
        Some(Self {
            found,
            symbols: symbols.take(MAX_SYMBOLS).collect(),
            function_parts: function.into_iter().chain(cold).map(positions).collect(),
            undescribed: positions(cfi.longest_gap(elf)),
        })
    }
}

/// The entry to which most of a function's conditional jumps lead that leave it. Only compilers for
/// x86-64 split functions by default, and a stripped file has no name for the part.
fn cold_part(elf: &Elf, cfi: &Cfi, function: &Range<u64>) -> Option<Range<u64>> {
    const MANY_JUMPS: usize = 16;
    let code = elf.bytes_from(function.start);
    let len = (function.end.saturating_sub(function.start) as usize).min(MAX_FUNCTION_BYTES);
    let targets =
        (function.start + 6..).zip(code.get(..len)?.windows(6)).filter_map(|(next, bytes)| {
            let [0x0f, 0x80..=0x8f, distance @ ..] = bytes else { return None };
            Some(next.wrapping_add_signed(i32::from_le_bytes(distance.try_into().ok()?).into()))
        });
    let entries = targets
        .filter(|it| !function.contains(it))
        .filter_map(|it| cfi.function_at(elf, ElfAddress(it)));
    let most = entries.counts().into_iter().max_by_key(|it| it.1);
    most.filter(|it| cfg!(target_arch = "x86_64") && it.1 >= MANY_JUMPS).map(|it| it.0)
}
