//! Google's pprof format: gzipped protobuf, written an entry at a time.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use prost::Message;
use prost::encoding::{message, string, uint64};

use crate::profile::{Label, Profile, StringId};

/// The field numbers of the `Profile` message.
mod field {
    pub const SAMPLE_TYPE: u32 = 1;
    pub const SAMPLE: u32 = 2;
    pub const MAPPING: u32 = 3;
    pub const LOCATION: u32 = 4;
    pub const FUNCTION: u32 = 5;
    pub const STRING: u32 = 6;
    pub const TIME: u32 = 9;
    pub const DURATION: u32 = 10;
    pub const PERIOD_TYPE: u32 = 11;
    pub const PERIOD: u32 = 12;
}

#[derive(Message)]
struct ValueType {
    #[prost(uint32, tag = 1)]
    kind: u32,
    #[prost(uint32, tag = 2)]
    unit: u32,
}

#[derive(Message)]
struct Sample {
    #[prost(uint32, repeated, tag = 1)]
    locations: Vec<u32>,
    #[prost(uint64, repeated, tag = 2)]
    values: Vec<u64>,
    #[prost(message, repeated, tag = 3)]
    labels: Vec<SampleLabel>,
}

#[derive(Message)]
struct SampleLabel {
    #[prost(uint32, tag = 1)]
    key: u32,
    #[prost(uint32, tag = 2)]
    value: u32,
}

/// Every mapping starts at zero, so that a location's address is its offset in the file.
#[derive(Message)]
struct Mapping {
    #[prost(uint32, tag = 1)]
    id: u32,
    #[prost(uint64, tag = 3)]
    limit: u64,
    #[prost(uint32, tag = 5)]
    path: u32,
    #[prost(uint32, tag = 6)]
    build_id: u32,
    /// Keeps readers from looking for the binary to name its frames again.
    #[prost(bool, tag = 7)]
    has_functions: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint32, tag = 1)]
    id: u32,
    #[prost(uint32, tag = 2)]
    mapping: u32,
    #[prost(uint32, tag = 3)]
    address: u32,
    #[prost(message, repeated, tag = 4)]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint32, tag = 1)]
    function: u32,
    #[prost(uint32, tag = 2)]
    line: u32,
}

#[derive(Message)]
struct Function {
    #[prost(uint32, tag = 1)]
    id: u32,
    #[prost(uint32, tag = 2)]
    name: u32,
    #[prost(uint32, tag = 4)]
    file: u32,
}

/// Our own strings, which follow the profile's in the table, and the label keys after them.
const WORDS: [&str; 4] = ["samples", "count", "cpu", "nanoseconds"];

struct Writer<W> {
    out: W,
    buffer: Vec<u8>,
}

impl<W: Write> Writer<W> {
    fn put(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        encode(&mut self.buffer);
        if self.buffer.len() >= 32 << 10 { self.flush() } else { Ok(()) }
    }

    fn message(&mut self, field: u32, value: &impl Message) -> io::Result<()> {
        self.put(|buffer| message::encode(field, value, buffer))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.write_all(self.buffer.drain(..).as_slice())
    }
}

pub fn write(profile: &Profile, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = Writer { out: GzEncoder::new(out, Compression::fast()), buffer: Vec::new() };
    let dictionary = &profile.dictionary;
    let word = |index: usize| (dictionary.strings.count() + index) as u32;
    let cpu_time = ValueType { kind: word(2), unit: word(3) };
    writer.message(field::SAMPLE_TYPE, &ValueType { kind: word(0), unit: word(1) })?;
    writer.message(field::SAMPLE_TYPE, &cpu_time)?;
    writer.message(field::PERIOD_TYPE, &cpu_time)?;
    let duration = profile.times.end - profile.times.start;
    for (field, value) in [
        (field::TIME, profile.times.start),
        (field::DURATION, duration),
        (field::PERIOD, profile.period),
    ] {
        writer.put(|buffer| uint64::encode(field, &value, buffer))?;
    }

    for sample in &profile.samples {
        let label = |(label, value): (Label, StringId)| SampleLabel {
            key: word(WORDS.len() + label as usize),
            value: value.0,
        };
        let encoded = Sample {
            locations: profile.stack(sample).iter().rev().map(|location| location + 1).collect(),
            values: vec![sample.count, sample.count.saturating_mul(profile.period)],
            labels: profile.labels(sample).iter().map(label).collect(),
        };
        writer.message(field::SAMPLE, &encoded)?;
    }
    for (id, binary) in (0..).zip(&dictionary.binaries).skip(1) {
        let (path, build_id) = (binary.path.0, binary.build_id.0);
        writer.message(
            field::MAPPING,
            &Mapping { id, limit: 1 << 32, path, build_id, has_functions: true },
        )?;
    }
    let mut functions: IndexSet<(StringId, StringId), RandomState> = IndexSet::default();
    for (id, (location, lines)) in (1..).zip(dictionary.locations()) {
        let lines = lines.iter().map(|it| Line {
            function: functions.insert_full((it.function, it.file)).0 as u32 + 1,
            line: it.line,
        });
        let encoded = Location {
            id,
            mapping: location.binary,
            address: location.offset,
            lines: lines.collect(),
        };
        writer.message(field::LOCATION, &encoded)?;
    }
    for (id, (name, file)) in (1..).zip(functions) {
        writer.message(field::FUNCTION, &Function { id, name: name.0, file: file.0 })?;
    }
    for text in dictionary.strings.iter().chain(WORDS).chain(Label::ALL.map(Label::key)) {
        writer.put(|buffer| string::encode(field::STRING, &text.to_owned(), buffer))?;
    }
    writer.flush()?;
    writer.out.finish().map(drop)
}
