//! A .NET assembly with ReadyToRun code: a PE file that lists its functions, and which method each
//! is the code of.

mod metadata;
mod native_format;
mod signature;

use std::cell::OnceCell;
use std::ops::Range;

use object::LittleEndian as LE;
use object::pe::IMAGE_DIRECTORY_ENTRY_COM_DESCRIPTOR;
use object::read::pe::PeFile64;

use self::metadata::Metadata;
use self::native_format::Reader;

const FUNCTIONS: u32 = 102;
const METHODS: u32 = 103;
const INSTANCES: u32 = 109;
/// Only on x86-64 does an entry say where its function ends.
const FUNCTION_WORDS: usize = if cfg!(target_arch = "x86_64") { 3 } else { 2 };
const MAX_FUNCTION_BYTES: u32 = 256 << 10;

/// Places in the file, whose bytes each method takes.
pub struct Assembly {
    /// What makes the file offset of an address of code.
    code_shift: u32,
    functions: Range<usize>,
    methods: Range<usize>,
    instances: Range<usize>,
    metadata: Range<usize>,
    /// Each method's first function, in order, with its row if the method is this assembly's.
    /// Those that follow it are its exception handlers.
    entries: OnceCell<Vec<(u32, Option<u32>)>>,
}

fn word(bytes: &[u8], index: usize) -> Option<u32> {
    bytes.as_chunks().0.get(index).copied().map(u32::from_le_bytes)
}

impl Assembly {
    pub fn parse(data: &[u8]) -> Option<Self> {
        let file = PeFile64::parse(data).ok()?;
        let span = |address: u32, len: u32| {
            let start = file.section_table().pe_file_range_at(address)?.0 as usize;
            Some(start..start + len as usize).filter(|it| it.end <= data.len())
        };
        let directory =
            |bytes: &[u8], index: usize| span(word(bytes, index)?, word(bytes, index + 1)?);
        let runtime = file.data_directory(IMAGE_DIRECTORY_ENTRY_COM_DESCRIPTOR)?;
        let runtime = &data[span(runtime.virtual_address.get(LE), runtime.size.get(LE))?];
        let header = data[directory(runtime, 16)?].strip_prefix(b"RTR\0")?;
        let section = |kind: u32| {
            let mut entries = header.get(12..)?.chunks_exact(12);
            directory(entries.find(|it| word(it, 0) == Some(kind))?, 1)
        };
        let functions = section(FUNCTIONS)?;
        let first = word(&data[functions.clone()], 0)?;
        Some(Self {
            code_shift: (span(first, 0)?.start as u32).wrapping_sub(first),
            functions,
            methods: section(METHODS)?,
            instances: section(INSTANCES).unwrap_or_default(),
            metadata: directory(runtime, 2)?,
            entries: OnceCell::new(),
        })
    }

    /// The index and the file offsets of each function, from the last that starts by an offset.
    pub fn functions_from<'a>(
        &self,
        data: &'a [u8],
        offset: u32,
    ) -> impl Iterator<Item = (u32, Range<u32>)> + 'a {
        let (table, shift) =
            (data[self.functions.clone()].as_chunks::<{ 4 * FUNCTION_WORDS }>().0, self.code_shift);
        let at = move |entry: &[u8], index| word(entry, index).unwrap_or(0).wrapping_add(shift);
        let first = table.partition_point(|it| at(it, 0) <= offset).saturating_sub(1);
        (first..table.len()).map(move |index| {
            let start = at(&table[index], 0);
            let end = match FUNCTION_WORDS {
                3 => at(&table[index], 1),
                _ => table.get(index + 1).map_or(start, |next| at(next, 0)),
            };
            (index as u32, start..end.clamp(start, start.saturating_add(MAX_FUNCTION_BYTES)))
        })
    }

    fn read_entries(&self, data: &[u8]) -> Vec<(u32, Option<u32>)> {
        let first_function = |mut entry: Reader| {
            // The low bits say where the method's fix-ups are.
            entry.unsigned().map(|id| if id & 1 == 0 { id >> 1 } else { id >> 2 })
        };
        let from = |span: &Range<usize>| Reader { data, position: span.start };
        let methods = from(&self.methods).array(self.methods.len());
        let methods =
            methods.filter_map(|(index, entry)| Some((first_function(entry)?, Some(index + 1))));
        let instances =
            from(&self.instances).hash_table(self.instances.len()).filter_map(|mut entry| {
                let row = signature::method(&mut entry)?;
                Some((first_function(entry)?, row))
            });
        let mut entries: Vec<_> = methods.chain(instances).collect();
        entries.sort_unstable();
        entries
    }

    /// Where the function at an offset starts, and its method's name.
    pub fn method_at(&self, data: &[u8], offset: u32) -> Option<(u32, Option<String>)> {
        let (index, function) =
            self.functions_from(data, offset).next().filter(|it| it.1.contains(&offset))?;
        let entries = self.entries.get_or_init(|| self.read_entries(data));
        let row = entries[..entries.partition_point(|it| it.0 <= index)].last().and_then(|it| it.1);
        Some((
            function.start,
            row.and_then(|row| Metadata::parse(&data[self.metadata.clone()])?.method(row)),
        ))
    }
}
