//! Writing pprof, a few entries at a time.

use std::io::{self, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use foldhash::fast::RandomState;
use indexmap::IndexSet;
use itertools::Itertools;
use prost::Message;

use super::messages as pprof;
use crate::profile::{Profile, StringId, Strings, Weight};

const BATCH: usize = 128;

struct Writer<W> {
    out: W,
    buffer: Vec<u8>,
}

impl<W: Write> Writer<W> {
    fn put(&mut self, part: pprof::Profile) -> io::Result<()> {
        self.buffer.clear();
        part.encode(&mut self.buffer)?;
        self.out.write_all(&self.buffer)
    }

    fn list<T>(
        &mut self,
        field: fn(&mut pprof::Profile) -> &mut Vec<T>,
        items: impl Iterator<Item = T>,
    ) -> io::Result<()> {
        items.chunks(BATCH).into_iter().try_for_each(|batch| {
            let mut part = pprof::Profile::default();
            field(&mut part).extend(batch);
            self.put(part)
        })
    }
}

pub fn write(profile: &Profile, _: Option<&Profile>, out: &mut dyn Write) -> io::Result<()> {
    let mut writer = Writer { out: GzEncoder::new(out, Compression::fast()), buffer: Vec::new() };
    let Profile { dictionary, coverage, .. } = profile;
    // Our own words and the labels follow the dictionary's strings.
    let mut words = Strings::default();
    let mut word = |text: &str| dictionary.strings.count() + words.intern(text).0 - 1;
    let event = if coverage.event.is_empty() { "cpu" } else { &coverage.event };
    let counted = match event {
        "alloc" => ["alloc_space", "bytes"],
        "cpu" => ["samples", "count"],
        _ => [if coverage.period == 0 { event } else { "samples" }, "count"],
    };
    let [counts, cpu_time] = [counted, [event, "nanoseconds"]]
        .map(|[kind, unit]| pprof::ValueType { kind: word(kind), unit: word(unit) });
    // A folded file has no times.
    let columns = if coverage.period == 0 && !profile.samples.is_empty() { 1 } else { 2 };
    writer.put(pprof::Profile {
        sample_types: [counts, cpu_time][..columns].into(),
        period_type: Some(cpu_time),
        period: coverage.period as i64,
        time: coverage.times.start as i64,
        duration: coverage.duration as i64,
        ..Default::default()
    })?;

    let mut label = |(key, value)| (word(key), word(value));
    let label_sets: Vec<Vec<(u32, u32)>> = (0..profile.label_sets.count())
        .map(|it| profile.labels(it).iter().filter(|it| !it.0.is_empty()).map(&mut label).collect())
        .collect();
    let samples = profile.samples.iter().map(|sample| {
        let Weight { samples, nanoseconds } = sample.weight;
        let label = |&(key, value)| pprof::Label { key, value, number: 0 };
        let mut locations = Vec::with_capacity(64);
        locations.extend(profile.stacks.locations(sample.stack).map(|it| u64::from(it) + 1));
        pprof::Sample {
            locations,
            values: [samples, nanoseconds].map(|it| it.min(i64::MAX as u64) as i64)[..columns]
                .into(),
            labels: label_sets[sample.label_set as usize].iter().map(label).collect(),
        }
    });
    writer.list(|it| &mut it.samples, samples)?;

    // Every mapping starts at zero, so that a location's address is its offset in the file.
    let mappings = (0..).zip(&dictionary.binaries).skip(1).map(|(id, binary)| pprof::Mapping {
        id,
        limit: 1 << 32,
        path: binary.path.0,
        build_id: binary.build_id.0,
        has_functions: true,
        ..Default::default()
    });
    writer.list(|it| &mut it.mappings, mappings)?;
    let mut functions: IndexSet<(StringId, StringId), RandomState> = IndexSet::default();
    let locations = (1..).zip(dictionary.locations()).map(|(id, (location, lines))| {
        let lines = lines.iter().map(|it| pprof::Line {
            function: functions.insert_full((it.function, it.file)).0 as u64 + 1,
            line: it.line.into(),
        });
        let (mapping, address) = (location.binary.into(), location.offset.into());
        pprof::Location { id, mapping, address, lines: lines.collect() }
    });
    writer.list(|it| &mut it.locations, locations)?;
    let functions = (1..).zip(functions).map(|(id, (name, file))| pprof::Function {
        id,
        name: name.0,
        system_name: 0,
        file: file.0,
    });
    writer.list(|it| &mut it.functions, functions)?;
    let strings = dictionary.strings.iter().chain(words.iter().skip(1));
    writer.list(|it| &mut it.strings, strings.map(Vec::from))?;
    writer.out.finish().map(drop)
}
