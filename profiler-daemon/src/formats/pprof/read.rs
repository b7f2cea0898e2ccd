//! Reading pprof, ours and other tools'.

use std::borrow::Cow;
use std::io::Read;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use prost::Message;

use super::messages as pprof;
use super::unpack::{NOT_PPROF, fields, unpack};
use crate::clock::{MILLISECOND, SECOND};
use crate::formats::kind_of;
use crate::profile::{
    Coverage, DictionaryBuilder, Labels, Line, Location, LocationKind, Profile, ROOT, Sample,
    StacksBuilder, Strings, Weight, key,
};
use crate::symbols::demangle;

/// Other than samples. A day of a large host has a tenth of this.
const MAX_ENTRIES: usize = 8_000_000;
/// Each use of a string copies it, so these bound what a small file can stand for.
const MAX_STRING_BYTES: usize = 16 << 10;
const MAX_FILE_NAME_BYTES: usize = 255;
const MAX_LABELS: usize = 256;
const MAX_TEXT_BYTES: usize = 1 << 30;
const TOO_MUCH_TEXT: &str = "it stands for over 1 GiB of names or labels";
const SAMPLE_TAG: u32 = 2;
const DANGLING: &str = "it refers to an entry that it does not have";
/// Mappings in brackets that are not the kernel or one of its modules.
const NOT_KERNEL: [&str; 6] = ["[vdso", "[vsyscall", "[anon", "[heap", "[stack", "[unknown"];

struct File(pprof::Profile);

/// Which of a sample's values to take.
struct Columns {
    main: usize,
    /// Of the main value, if it is a time.
    unit: Option<u64>,
    counts: Option<usize>,
    period: u64,
}

pub fn read(file: &mut dyn Read) -> Result<Profile> {
    let (bytes, mut tables) = (unpack(file)?, pprof::Profile::default());
    // Samples are most of a file, and are decoded one at a time.
    let others = fields(&bytes).filter(|it| !it.as_ref().is_ok_and(|it| it.tag == SAMPLE_TAG));
    for (count, field) in others.enumerate() {
        ensure!(count < MAX_ENTRIES, "it has over {MAX_ENTRIES} names and locations");
        tables.merge(field?.whole).ok().context(NOT_PPROF)?;
    }
    ensure!(!tables.sample_types.is_empty(), NOT_PPROF);
    let samples = fields(&bytes).map_while(Result::ok).filter(|it| it.tag == SAMPLE_TAG);
    File(tables).convert(samples.map(|it| pprof::Sample::decode(it.content).ok()))
}

impl File {
    fn string(&self, index: u32) -> Result<Cow<'_, str>> {
        let bytes = self.0.strings.get(index as usize).context(DANGLING)?;
        Ok(String::from_utf8_lossy(&bytes[..bytes.len().min(MAX_STRING_BYTES)]))
    }

    fn time_unit(&self, value: &pprof::ValueType) -> Option<u64> {
        let units = [("nanos", 1), ("micros", 1000), ("millis", MILLISECOND), ("second", SECOND)];
        let name = self.string(value.unit).ok()?;
        units.into_iter().find(|it| name.starts_with(it.0)).map(|it| it.1)
    }

    fn columns(&self) -> Columns {
        let types = &self.0.sample_types;
        let preferred =
            types.iter().position(|it| it.kind != 0 && it.kind == self.0.default_sample_type);
        let main = preferred.unwrap_or(types.len() - 1);
        let is_count = |it: &pprof::ValueType| self.string(it.unit).is_ok_and(|it| it == "count");
        let period_unit = self.0.period_type.and_then(|it| self.time_unit(&it)).unwrap_or(0);
        let period = (self.0.period.max(0) as u64).saturating_mul(period_unit);
        let unit = self.time_unit(&types[main]);
        Columns {
            main,
            unit,
            counts: types.iter().position(is_count),
            period: if unit.is_some() || is_count(&types[main]) { period } else { 0 },
        }
    }

    /// Gives the index of each location by its ID.
    fn add_locations(&self, dictionary: &mut DictionaryBuilder) -> Result<HashMap<u64, u32>> {
        let mut functions = HashMap::default();
        for function in &self.0.functions {
            let name = self.string(
                Some(function.name).filter(|&it| it != 0).unwrap_or(function.system_name),
            )?;
            let ids = [&*demangle::function_name(&name), &self.string(function.file)?];
            ensure!(dictionary.dictionary().strings.bytes() < MAX_TEXT_BYTES, TOO_MUCH_TEXT);
            functions.insert(function.id, (ids.map(|it| dictionary.string(it)), kind_of(&name)));
        }
        let mut mappings = HashMap::default();
        for mapping in &self.0.mappings {
            let path = self.string(mapping.path)?;
            // A runtime's tier is a name, where the kernel's modules are in lower case.
            let kind = match path.as_bytes() {
                [b'[', b'A'..=b'Z' | b'.', ..] => Some(LocationKind::Jit),
                [b'[', ..] if !NOT_KERNEL.iter().any(|it| path.starts_with(it)) => {
                    Some(LocationKind::Kernel)
                }
                _ => None,
            };
            let binary = dictionary.binary(&path, &self.string(mapping.build_id)?);
            mappings.insert(
                mapping.id,
                (binary, mapping.offset.wrapping_sub(mapping.start), kind, path),
            );
        }
        let (mut locations, mut lines) = (HashMap::default(), Vec::new());
        for location in &self.0.locations {
            let unmapped = (0, 0, None, Cow::from(""));
            let (binary, bias, mapped_kind, path) =
                mappings.get(&location.mapping).unwrap_or(&unmapped);
            let (offset, mut kind) = (location.address.wrapping_add(*bias), LocationKind::Native);
            lines.clear();
            for line in &location.lines {
                let [function, file];
                ([function, file], kind) = *functions.get(&line.function).context(DANGLING)?;
                lines.push(Line { function, file, line: line.line.try_into().unwrap_or(0) });
            }
            if lines.is_empty() {
                let file = path
                    .rsplit('/')
                    .next()
                    .filter(|it| (1..=MAX_FILE_NAME_BYTES).contains(&it.len()));
                let name =
                    format!("{}{offset:#x}", file.map(|it| format!("{it}+")).unwrap_or_default());
                lines.push(Line { function: dictionary.string(&name), ..Line::default() });
            }
            let kind = mapped_kind.unwrap_or(kind);
            let place = Location { kind, binary: *binary, offset: offset as u32 };
            locations.insert(location.id, dictionary.location(place, &lines));
        }
        Ok(locations)
    }

    fn labels(&self, sample: &pprof::Sample) -> Result<String> {
        let pair = |label: &pprof::Label| {
            let value = match label.value {
                0 if label.number != 0 => label.number.to_string().into(),
                value => self.string(value)?,
            };
            Ok((self.string(label.key)?, value))
        };
        ensure!(sample.labels.len() <= MAX_LABELS, "a sample has over {MAX_LABELS} labels");
        let mut pairs = sample.labels.iter().map(pair).collect::<Result<Vec<_>>>()?;
        pairs.sort();
        Ok(Labels::join(pairs.iter().map(|(key, value)| (&**key, &**value))))
    }

    fn convert(&self, stored: impl Iterator<Item = Option<pprof::Sample>>) -> Result<Profile> {
        let (columns, mut dictionary) = (self.columns(), DictionaryBuilder::default());
        let locations = self.add_locations(&mut dictionary)?;
        let (mut tree, mut label_sets) = (StacksBuilder::default(), Strings::default());
        let (mut samples, mut by_labels, mut text_bytes) = (Vec::new(), HashMap::default(), 0);
        for sample in stored {
            let sample = sample.context(NOT_PPROF)?;
            let mut stack = ROOT;
            for id in sample.locations.iter().rev() {
                stack = tree.push(stack, *locations.get(id).context(DANGLING)?);
            }
            let label_set = match by_labels.get(&sample.labels) {
                Some(&known) => known,
                None => {
                    let text = self.labels(&sample)?;
                    text_bytes += text.len();
                    ensure!(text_bytes < MAX_TEXT_BYTES, TOO_MUCH_TEXT);
                    *by_labels.entry(sample.labels).or_insert(label_sets.intern(&text).0)
                }
            };
            samples.push(Sample { label_set, stack, weight: columns.weight(&sample.values)? });
        }
        let total: Weight = samples.iter().map(|it| it.weight).sum();
        let [start, duration] = [self.0.time, self.0.duration].map(|it| it.max(0) as u64);
        let stated = Some(columns.period).filter(|&it| it != 0);
        let period = stated.or(total.nanoseconds.checked_div(total.samples)).unwrap_or(0);
        let has_processes = label_sets.iter().any(|it| !Labels(it).get(key::PROCESS).is_empty());
        Ok(Profile {
            dictionary: dictionary.finish(),
            stacks: tree.stacks,
            label_sets: label_sets.into_texts(),
            samples,
            coverage: Coverage {
                times: start..start + duration,
                duration,
                period,
                event: self.event(&columns)?,
                warnings: vec![],
            },
            roots: Vec::from_iter(has_processes.then(|| key::PROCESS.to_owned())),
            ..Profile::default()
        })
    }

    /// What the main column measures. Empty for CPU time.
    fn event(&self, columns: &Columns) -> Result<String> {
        Ok(match &*self.string(self.0.sample_types[columns.main].kind)? {
            "cpu" | "samples" => String::new(),
            "alloc_space" => "alloc".to_owned(),
            name => name.to_owned(),
        })
    }
}

impl Columns {
    fn weight(&self, values: &[i64]) -> Result<Weight> {
        let value = |column: usize| {
            u64::try_from(*values.get(column).context("a sample lacks a value")?)
                .ok()
                .context("it has negative values, as in a comparison; give the profiles that it was made from")
        };
        let main = value(self.main)?;
        let Some(unit) = self.unit else { return Ok(Weight::of(main, self.period)) };
        let nanoseconds = main.saturating_mul(unit);
        let samples = match self.counts {
            Some(column) => value(column)?,
            None if self.period != 0 => nanoseconds.div_ceil(self.period),
            None => main,
        };
        Ok(Weight { samples, nanoseconds })
    }
}
