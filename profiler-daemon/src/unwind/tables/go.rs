//! Go's `.gopclntab`, which survives stripping: frame sizes, names, lines and inlined calls.
//! This reads the layouts of Go 1.18 and later.

use std::ops::Range;

use profiler_common::arch::HAS_LINK_REGISTER;
use profiler_common::rule::{Kind, Rule};

use super::Rows;
use crate::worker::elf::{Elf, name_at as string};

const GO_1_18: u32 = 0xffff_fff0;
const GO_1_20: u32 = 0xffff_fff1;
const FLAG_TOP_FRAME: u8 = 1;
/// The function sets the stack pointer in ways that its table does not follow.
const FLAG_WRITES_SP: u8 = 2;
const PCDATA_INLINE_INDEX: u32 = 2;
const FUNCDATA_INLINE_TREE: u32 = 3;
const MAX_INLINE_DEPTH: usize = 64;

/// Positions are in the file.
pub struct GoTable {
    magic: u32,
    quantum: u64,
    function_count: usize,
    text: u64,
    names: usize,
    units: usize,
    files: usize,
    values: usize,
    functions: usize,
    /// The address that functions' inline trees are relative to.
    function_data: Option<u64>,
}

struct Function {
    addresses: Range<u64>,
    /// Of its `_func` structure.
    at: usize,
}

/// A function, and the place in its source.
pub struct GoLine<'a> {
    pub function: &'a [u8],
    pub file: &'a [u8],
    pub line: u32,
}

fn number<T: bytemuck::Pod>(data: &[u8], at: usize) -> Option<T> {
    data.get(at..)?.get(..size_of::<T>()).map(bytemuck::pod_read_unaligned)
}

/// Decodes a table of values: each with the address at which it stops applying.
fn values(mut bytes: &[u8], mut address: u64, quantum: u64) -> impl Iterator<Item = (u64, i32)> {
    let (mut value, mut is_first) = (-1i32, true);
    let mut varint = move || prost::encoding::decode_varint(&mut bytes).ok().map(|it| it as u32);
    std::iter::from_fn(move || {
        let zigzag = varint().filter(|&it| it != 0 || is_first)?;
        value = value.wrapping_add((zigzag >> 1) as i32 ^ -((zigzag & 1) as i32));
        address = address.checked_add(u64::from(varint()?) * quantum)?;
        is_first = false;
        Some((address, value))
    })
}

impl GoTable {
    pub fn find(elf: &Elf) -> Option<Self> {
        elf.section(".go.buildinfo")?;
        let named =
            [".gopclntab", ".data.rel.ro.gopclntab"].into_iter().find_map(|it| elf.section(it));
        // An external linker folds the table into the other relocated constants.
        let addresses = Elf::addresses_of(named.or_else(|| elf.section(".data.rel.ro"))?);
        addresses
            .step_by(8)
            .take(if named.is_some() { 1 } else { usize::MAX })
            .find_map(|it| Self::at(elf, it))
    }

    fn at(elf: &Elf, address: u64) -> Option<Self> {
        let (data, start) = (elf.data(), elf.span_from(address)?.start);
        let magic = number(data, start).filter(|it| [GO_1_18, GO_1_20].contains(it))?;
        let [0, 0, quantum @ (1 | 4), 8]: [u8; 4] = number(data, start + 4)? else { return None };
        let [function_count, _, text, parts @ ..]: [u64; 8] = number(data, start + 8)?;
        let [names, units, files, values, functions] =
            parts.map(|it| start + it.min(u32::MAX.into()) as usize);
        let module = module_data(elf, address, address.wrapping_add(parts[0]));
        let word = |index: usize| module.and_then(|at| number::<u64>(data, at + 8 * index));
        // Since 1.26 the header no longer says where the text starts.
        let text = Some(text).filter(|&it| it != 0).or_else(|| word(22));
        let text = text.or_else(|| elf.section(".text").map(|it| Elf::addresses_of(it).start))?;
        // The fields before `gofunc` have changed, but it still follows `rodata`.
        let rodata = elf.section(".rodata").map(Elf::addresses_of);
        let is_rodata = |index: &usize| {
            word(*index).zip(rodata.as_ref()).is_some_and(|(it, all)| all.contains(&it))
        };
        let first = if magic == GO_1_18 { 37 } else { 39 };
        let function_data = (first..first + 3).filter(is_rodata).find_map(|index| word(index + 1));
        let function_count = function_count.min(data.len() as u64 / 8) as usize;
        let quantum = quantum.into();
        Some(Self {
            magic,
            quantum,
            function_count,
            text,
            names,
            units,
            files,
            values,
            functions,
            function_data,
        })
    }

    /// The functions in order, from the last that starts at or before `address`.
    fn functions_from<'a>(
        &'a self,
        data: &'a [u8],
        address: u64,
    ) -> impl Iterator<Item = Function> + 'a {
        let table = data.get(self.functions..).unwrap_or_default().as_chunks::<8>().0;
        let table = &table[..table.len().min(self.function_count + 1)];
        let fields = |pair: &[u8; 8]| bytemuck::cast::<_, [u32; 2]>(*pair);
        let start = move |pair: &[u8; 8]| self.text.saturating_add(fields(pair)[0].into());
        let first = table.partition_point(|pair| start(pair) <= address).saturating_sub(1);
        table[first..].windows(2).map(move |pair| Function {
            addresses: start(&pair[0])..start(&pair[1]),
            at: self.functions + fields(&pair[0])[1] as usize,
        })
    }

    /// The 32-bit field at `index` of a function's structure.
    fn field(&self, data: &[u8], function: &Function, index: usize) -> Option<u32> {
        number(data, function.at + 4 * index)
    }

    /// The index of the word that holds the flags. The lists of tables follow it.
    fn last_field(&self) -> usize {
        if self.magic == GO_1_18 { 9 } else { 10 }
    }

    fn table<'a>(
        &self,
        data: &'a [u8],
        function: &Function,
        offset: u32,
    ) -> impl Iterator<Item = (u64, i32)> + 'a {
        let bytes = data.get(self.values + offset as usize..).filter(|_| offset != 0);
        values(bytes.unwrap_or_default(), function.addresses.start, self.quantum)
    }

    /// Appends the rows for these addresses. `others` gets the parts that are not Go's.
    pub(super) fn rows(
        &self,
        elf: &Elf,
        addresses: Range<u64>,
        rows: &mut Rows,
        others: &dyn Fn(Range<u64>, &mut Rows),
    ) {
        let mut covered = addresses.start;
        for function in self.functions_from(elf.data(), addresses.start) {
            if function.addresses.start >= addresses.end {
                break;
            }
            let mut own = Rows::new();
            if function.addresses.end > covered
                && self.append_rows(elf.data(), &function, &mut own).is_some()
            {
                if covered < function.addresses.start {
                    others(covered..function.addresses.start, rows);
                }
                rows.extend(own);
                covered = function.addresses.end;
            }
        }
        if covered < addresses.end {
            let mut rest = Rows::new();
            others(covered..addresses.end, &mut rest);
            rows.extend(rest.into_iter().map(|(address, rule)| (address.max(covered), rule)));
        }
    }

    fn append_rows(&self, data: &[u8], function: &Function, rows: &mut Rows) -> Option<()> {
        let flags = self.field(data, function, self.last_field())?.to_le_bytes()[1];
        let name = string(data, self.names + self.field(data, function, 1)? as usize)?;
        let mut start = function.addresses.start;
        for (end, size) in self.table(data, function, self.field(data, function, 4)?) {
            rows.push((start, rule(name, flags, size.into())));
            start = end;
            if start >= function.addresses.end {
                break;
            }
        }
        (!rows.is_empty()).then_some(())
    }

    /// The calls that are under way at an address, innermost first.
    pub fn lines<'a>(&self, elf: &'a Elf, mut address: u64) -> Option<Vec<GoLine<'a>>> {
        let data = elf.data();
        let function = self
            .functions_from(data, address)
            .next()
            .filter(|it| it.addresses.contains(&address))?;
        let field = |index: usize| self.field(data, &function, index);
        let value_at = |table: Option<u32>, address: u64| {
            let mut values = self.table(data, &function, table?);
            values.find(|&(end, _)| address < end).and_then(|(_, value)| u32::try_from(value).ok())
        };
        // C code that Go's linker placed has an entry with no tables.
        value_at(field(4), address)?;
        let (pc_tables, data_count) = (field(7)?, field(self.last_field())? >> 24);
        let listed = |index: u32| field(self.last_field() + 1 + index as usize);
        let inline_indexes =
            listed(PCDATA_INLINE_INDEX).filter(|_| PCDATA_INLINE_INDEX < pc_tables);
        let tree = listed(pc_tables.saturating_add(FUNCDATA_INLINE_TREE))
            .filter(|&offset| FUNCDATA_INLINE_TREE < data_count && offset != u32::MAX)
            .and_then(|offset| {
                Some(elf.bytes_from(self.function_data?.checked_add(offset.into())?))
            });
        let (call_bytes, name_at, parent_at) =
            if self.magic == GO_1_18 { (20, 12, 16) } else { (16, 4, 8) };

        let mut lines = Vec::new();
        loop {
            let call = value_at(inline_indexes, address)
                .filter(|_| lines.len() < MAX_INLINE_DEPTH)
                .and_then(|index| {
                    let call = tree?.get(index as usize * call_bytes..)?;
                    Some((number::<u32>(call, name_at)?, number::<u32>(call, parent_at)?))
                });
            let file = value_at(field(5), address).zip(field(8)).and_then(|(index, unit)| {
                let offset: u32 = number(data, self.units + 4 * (unit as usize + index as usize))?;
                string(data, self.files + offset as usize)
            });
            let name = call.map(|call| call.0).or(field(1))?;
            lines.push(GoLine {
                function: string(data, self.names + name as usize)?,
                file: file.unwrap_or_default(),
                line: value_at(field(6), address).unwrap_or(0),
            });
            let Some((_, parent)) = call else { return Some(lines) };
            address = function.addresses.start.saturating_add(parent.into());
        }
    }
}

/// The position of the runtime's `moduledata`, which starts with these two addresses.
fn module_data(elf: &Elf, table: u64, names: u64) -> Option<usize> {
    let sections = [".go.module", ".noptrdata"].into_iter().filter_map(|name| elf.section(name));
    sections.map(Elf::addresses_of).find_map(|addresses| {
        let span = elf.span_from(addresses.start)?;
        let words = elf.data()[span.clone()].as_chunks::<8>().0;
        let mut pairs = words.windows(2).take((addresses.end - addresses.start) as usize / 8);
        let index = pairs.position(|pair| pair == [table.to_le_bytes(), names.to_le_bytes()])?;
        Some(span.start + 8 * index)
    })
}

/// The rule where a function's frame has this size.
fn rule(name: &[u8], flags: u8, size: i64) -> Rule {
    let plain = match (HAS_LINK_REGISTER, size) {
        (false, 0) => Rule::offsets(Kind::STACK_POINTER, 8, 0, 8),
        (false, _) => Rule::offsets(Kind::STACK_POINTER, size + 8, 16, 8),
        (true, 0) => Rule::offsets(Kind::STACK_POINTER, 0, 0, 0),
        (true, _) => Rule::offsets(Kind::STACK_POINTER, size, size + 8, size),
    };
    let switched = match HAS_LINK_REGISTER {
        false => Rule::offsets(Kind::OTHER_STACK, 16, 16, 8),
        true => Rule::offsets(Kind::OTHER_STACK, size + 8, size + 8, size),
    };
    match name {
        b"runtime.sigreturn__sigaction" | b"runtime.sigreturn" => Rule::of(Kind::SIGNAL),
        b"runtime.sigtramp" => plain.unwrap_or(Rule::of(Kind::UNDESCRIBED)),
        _ if flags & FLAG_TOP_FRAME != 0 => Rule::of(Kind::ROOT),
        // The scheduler runs on behalf of no goroutine.
        b"runtime.mcall" | b"runtime.clone" => Rule::of(Kind::ROOT),
        b"runtime.morestack" => Rule::of(Kind::GO_MORE_STACK),
        _ if flags & FLAG_WRITES_SP != 0 && size != 0 => {
            switched.unwrap_or(Rule::of(Kind::UNDESCRIBED))
        }
        _ => plain.unwrap_or(Rule::of(Kind::UNDESCRIBED)),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn tables_of_values_round_trip(steps in prop::collection::vec((1..1u32 << 20, (-9999..9999i32).prop_filter("", |it| *it != 0)), 0..20)) {
            let (mut bytes, mut expected, mut last) = (Vec::new(), Vec::new(), (100, -1));
            for (len, change) in steps {
                prost::encoding::encode_varint(u64::from((change << 1 ^ change >> 31) as u32), &mut bytes);
                prost::encoding::encode_varint(len.into(), &mut bytes);
                last = (last.0 + 4 * u64::from(len), last.1 + change);
                expected.push(last);
            }
            bytes.push(0);
            prop_assert_eq!(values(&bytes, 100, 4).collect::<Vec<_>>(), expected);
        }
    }
}
