//! The tables in which HotSpot describes its own types and variables.

use bytemuck::Pod;
use foldhash::HashMap;

use crate::runtimes::{Library, Memory};

pub const PREFIX: &str = "gHotSpotVM";
const MAX_ENTRIES: u64 = 4096;

/// The addresses of the exported variables, by their names after [`PREFIX`].
pub type Symbols = HashMap<String, u64>;

pub fn symbols(library: &Library) -> Symbols {
    let all = library.exports.symbols.iter();
    all.filter_map(|(name, it)| {
        Some((name.strip_prefix(PREFIX)?.to_owned(), library.base.wrapping_add(it.position)))
    })
    .collect()
}

/// By `Type::field` its offset, or its address if it is static; and by `Type` its size.
pub struct Structs(HashMap<String, u64>);

impl Structs {
    pub fn read(memory: &mut Memory, symbols: &Symbols) -> Option<Self> {
        let mut exported = |name: &str| memory.word(*symbols.get(name)?, 0u8);
        let [
            fields,
            field_bytes,
            owner,
            name,
            is_static,
            offset,
            address,
            types,
            type_bytes,
            type_name,
            size,
        ] = [
            "Structs",
            "StructEntryArrayStride",
            "StructEntryTypeNameOffset",
            "StructEntryFieldNameOffset",
            "StructEntryIsStaticOffset",
            "StructEntryOffsetOffset",
            "StructEntryAddressOffset",
            "Types",
            "TypeEntryArrayStride",
            "TypeEntryTypeNameOffset",
            "TypeEntrySizeOffset",
        ]
        .map(|it| exported(it).unwrap_or(0));
        let entries = |first: u64, bytes: u64| {
            (0..MAX_ENTRIES).map(move |it| first.wrapping_add(it.wrapping_mul(bytes)))
        };
        let text = |memory: &mut Memory, entry, offset: u64| {
            let address = memory.word(entry, offset)?;
            memory.text(address)
        };
        let mut known: HashMap<String, u64> = entries(fields, field_bytes)
            .map_while(|entry| {
                let key =
                    format!("{}::{}", text(memory, entry, owner)?, text(memory, entry, name)?);
                let value =
                    if memory.get::<u32>(entry, is_static)? != 0 { address } else { offset };
                Some((key, memory.word(entry, value)?))
            })
            .collect();
        known.extend(
            entries(types, type_bytes)
                .map_while(|it| Some((text(memory, it, type_name)?, memory.word(it, size)?))),
        );
        (field_bytes != 0 && type_bytes != 0 && !known.is_empty()).then_some(Self(known))
    }

    /// An offset or a size, under the first of these names that there is.
    pub fn get(&self, names: &str) -> Option<u32> {
        names.split(' ').find_map(|name| self.0.get(name)).map(|&it| it as u32)
    }

    pub fn variable<T: Pod>(&self, memory: &mut Memory, name: &str) -> Option<T> {
        memory.get(*self.0.get(name)?, 0u8)
    }
}
