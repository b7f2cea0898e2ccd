//! The names of an assembly's methods, from its tables as ECMA-335 lays them out.

use std::ffi::CStr;

use super::word;

const TYPES: usize = 0x02;
const METHODS: usize = 0x06;
const NESTINGS: usize = 0x29;
const MAX_NESTING: usize = 16;

#[derive(Clone, Copy)]
enum Column {
    Bytes(usize),
    /// An index in the heap with this bit.
    Heap(u8),
    /// A row of one of these tables. The low bits say which, and some of their values are unused.
    Row(&'static [usize], u32),
}

use Column::{Bytes, Heap, Row};

const TEXT: Column = Heap(1);
const GUID: Column = Heap(2);
const BLOB: Column = Heap(4);
const TYPE: Column = Row(&[TYPES], 0);
const FIELD: Column = Row(&[0x04], 0);
const METHOD: Column = Row(&[METHODS], 0);
const PARAMETER: Column = Row(&[0x08], 0);
const EVENT: Column = Row(&[0x14], 0);
const PROPERTY: Column = Row(&[0x17], 0);
const REFERENCE: Column = Row(&[0x23], 0);
const ANY_TYPE: Column = Row(&[TYPES, 0x01, 0x1b], 2);
const ANY_METHOD: Column = Row(&[METHODS, 0x0a], 1);
const IMPLEMENTATION: Column = Row(&[0x26, 0x23, 0x27], 2);
const HAS_ATTRIBUTES: Column = Row(
    &[
        6, 4, 1, 2, 8, 9, 0x0a, 0, 0x0e, 0x17, 0x14, 0x11, 0x1a, 0x1b, 0x20, 0x23, 0x26, 0x27,
        0x28, 0x2a, 0x2c, 0x2b,
    ],
    5,
);

/// By table. All those before the last that is needed must be known, to be passed over.
const COLUMNS: [&[Column]; NESTINGS + 1] = [
    &[Bytes(2), TEXT, GUID, GUID, GUID],
    &[Row(&[0, 0x1a, 0x23, 1], 2), TEXT, TEXT],
    &[Bytes(4), TEXT, TEXT, ANY_TYPE, FIELD, METHOD],
    &[FIELD],
    &[Bytes(2), TEXT, BLOB],
    &[METHOD],
    &[Bytes(8), TEXT, BLOB, PARAMETER],
    &[PARAMETER],
    &[Bytes(4), TEXT],
    &[TYPE, ANY_TYPE],
    &[Row(&[2, 1, 0x1a, 6, 0x1b], 3), TEXT, BLOB],
    &[Bytes(2), Row(&[4, 8, 0x17], 2), BLOB],
    &[HAS_ATTRIBUTES, Row(&[6, 0x0a], 3), BLOB],
    &[Row(&[4, 8], 1), BLOB],
    &[Bytes(2), Row(&[2, 6, 0x20], 2), BLOB],
    &[Bytes(6), TYPE],
    &[Bytes(4), FIELD],
    &[BLOB],
    &[TYPE, EVENT],
    &[EVENT],
    &[Bytes(2), TEXT, ANY_TYPE],
    &[TYPE, PROPERTY],
    &[PROPERTY],
    &[Bytes(2), TEXT, BLOB],
    &[Bytes(2), METHOD, Row(&[0x14, 0x17], 1)],
    &[TYPE, ANY_METHOD, ANY_METHOD],
    &[TEXT],
    &[BLOB],
    &[Bytes(2), Row(&[4, 6], 1), TEXT, Row(&[0x1a], 0)],
    &[Bytes(4), FIELD],
    &[Bytes(8)],
    &[Bytes(4)],
    &[Bytes(16), BLOB, TEXT, TEXT],
    &[Bytes(4)],
    &[Bytes(12)],
    &[Bytes(12), BLOB, TEXT, TEXT, BLOB],
    &[Bytes(4), REFERENCE],
    &[Bytes(12), REFERENCE],
    &[Bytes(4), TEXT, BLOB],
    &[Bytes(8), TEXT, TEXT, IMPLEMENTATION],
    &[Bytes(8), TEXT, IMPLEMENTATION],
    &[TYPE, TYPE],
];

pub struct Metadata<'a> {
    strings: &'a [u8],
    tables: &'a [u8],
    wide_heaps: u8,
    counts: [u32; 64],
    /// Where each table starts, and the bytes of its rows.
    places: [(usize, usize); NESTINGS + 1],
}

fn stream<'a>(root: &'a [u8], wanted: &CStr) -> Option<&'a [u8]> {
    let version_bytes = word(root.strip_prefix(b"BSJB")?, 2)? as usize;
    let mut headers = root.get(20 + version_bytes..)?;
    for _ in 0..8 {
        let name = CStr::from_bytes_until_nul(headers.get(8..)?).ok()?;
        if name == wanted {
            return root.get(word(headers, 0)? as usize..)?.get(..word(headers, 1)? as usize);
        }
        headers = headers.get(8 + (name.count_bytes() + 1).next_multiple_of(4)..)?;
    }
    None
}

impl<'a> Metadata<'a> {
    pub fn parse(root: &'a [u8]) -> Option<Self> {
        let (strings, tables) = (stream(root, c"#Strings")?, stream(root, c"#~")?);
        let present = u64::from_le_bytes(*tables.get(8..)?.first_chunk()?);
        let mut metadata =
            Self { strings, tables, wide_heaps: tables[6], counts: [0; 64], places: [(0, 0); _] };
        for (index, table) in (0..64).filter(|table| present >> table & 1 != 0).enumerate() {
            metadata.counts[table] = word(tables, 6 + index)?;
        }
        let mut start = 24 + 4 * present.count_ones() as usize;
        for (table, columns) in COLUMNS.iter().enumerate() {
            let row_bytes = columns.iter().map(|&it| metadata.width(it)).sum();
            metadata.places[table] = (start, row_bytes);
            start += row_bytes * metadata.counts[table] as usize;
        }
        Some(metadata)
    }

    fn width(&self, column: Column) -> usize {
        let is_wide = match column {
            Bytes(len) => return len,
            Heap(bit) => self.wide_heaps & bit != 0,
            Row(tables, bits) => tables.iter().any(|&it| self.counts[it] >> (16 - bits) != 0),
        };
        if is_wide { 4 } else { 2 }
    }

    /// Rows count from one.
    fn cell(&self, table: usize, row: u32, column: usize) -> Option<u32> {
        let (start, row_bytes) = self.places[table];
        let before: usize = COLUMNS[table][..column].iter().map(|&it| self.width(it)).sum();
        let bytes = self.tables.get(start + row.checked_sub(1)? as usize * row_bytes + before..)?;
        Some(
            bytes
                .get(..self.width(COLUMNS[table][column]))?
                .iter()
                .rfold(0, |value, &byte| value << 8 | u32::from(byte)),
        )
    }

    fn text(&self, table: usize, row: u32, column: usize) -> Option<&str> {
        CStr::from_bytes_until_nul(self.strings.get(self.cell(table, row, column)? as usize..)?)
            .ok()?
            .to_str()
            .ok()
    }

    /// The last row in which a sorted column is at most this.
    fn search(&self, table: usize, column: usize, value: u32) -> Option<u32> {
        let (mut low, mut high) = (0, self.counts[table]);
        while low < high {
            let middle = low + (high - low).div_ceil(2);
            if self.cell(table, middle, column)? <= value {
                low = middle
            } else {
                high = middle - 1
            }
        }
        Some(low)
    }

    /// As `Space.Outer+Inner.Method`.
    pub fn method(&self, row: u32) -> Option<String> {
        let mut class = self.search(TYPES, 5, row)?;
        let mut name = format!("{}.{}", self.text(TYPES, class, 1)?, self.text(METHODS, row, 1)?);
        for _ in 0..MAX_NESTING {
            let nesting = self
                .search(NESTINGS, 0, class)
                .filter(|&it| self.cell(NESTINGS, it, 0) == Some(class));
            let Some(nesting) = nesting else { break };
            class = self.cell(NESTINGS, nesting, 1)?;
            name = format!("{}+{name}", self.text(TYPES, class, 1)?);
        }
        let space = self.text(TYPES, class, 2)?;
        Some(if space.is_empty() { name } else { format!("{space}.{name}") })
    }
}
