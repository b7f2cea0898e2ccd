//! A map that is also the memory of its process.

use super::{Format, PLAIN, Published, jitdump, perf_map};
use crate::fuzzing::{check, file_of};
use crate::runtimes::Runtime;
use crate::runtimes::dotnet::DIALECT;
use crate::runtimes::fuzzing::exercise;

const REGISTERS: [u32; 8] = [0x1004, 64, 128, 0, 0, 0, 0, 0];

fn read(format: Format, input: &[u8]) -> bool {
    let map = input.get(size_of_val(&REGISTERS)..).unwrap_or_default();
    let mut published =
        Published::new(if input.len().is_multiple_of(2) { &PLAIN } else { &DIALECT });
    published.source = Some((file_of(map), format));
    published.refresh();
    let entry = published.entry_at(REGISTERS[0].into());
    assert!(entry.as_ref().is_none_or(|it| it.0.contains(&REGISTERS[0].into())));
    let walker = published.rules.walker();
    exercise(Box::new(published), Some(walker), input) && entry.is_some()
}

#[test]
fn perf_maps() {
    let map = b"1000 40 void [A] B.C::D(int32)[QuickJitted]\r\n0x1020 0x8 stub<1> E\n";
    check("perf-map", &[[bytemuck::cast_slice(&REGISTERS), &map[..]].concat()], |input| {
        read(|reader, position, take| perf_map::read(reader, position, take), input)
    });
}

#[test]
fn jitdumps() {
    let header: [u32; 10] = [0x4a69_5444, 1, 40, 0, 0, 0, 0, 0, 0, 0];
    let load: [u64; 8] = [64 << 32, 0, 0, 0x2000, 0x2000, 0x40, 0, b'f'.into()];
    let moved: [u64; 8] = [64 << 32 | 1, 0, 0, 0x2000, 0x2000, 0x1000, 0x40, 0];
    let records = [load, moved];
    let parts: [&[u8]; 3] =
        [bytemuck::bytes_of(&REGISTERS), bytemuck::bytes_of(&header), bytemuck::bytes_of(&records)];
    check("jitdump", &[parts.concat()], |input| {
        read(|reader, position, take| jitdump::read(reader, position, take), input)
    });
}
