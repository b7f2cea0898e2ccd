//! Reading folded stacks. A line's first frame is also its `process` label.

use std::io::{self, BufRead, BufReader, Read};

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

use crate::formats::kind_of;
use crate::profile::{
    DictionaryBuilder, Labels, Line, Location, LocationKind, Profile, ROOT, Sample, StacksBuilder,
    Strings, Weight, key,
};

const MAX_LINE_BYTES: u64 = 64 << 20;
const MAX_FRAMES: u32 = 100_000_000;
const MAX_NAME_BYTES: usize = 2 << 30;
const INLINED: &str = "_[i]";

/// A line ends in a line feed, a carriage return, or both.
fn read_line(file: &mut impl BufRead, line: &mut Vec<u8>) -> io::Result<usize> {
    loop {
        let buffer = file.fill_buf()?;
        let end = memchr::memchr2(b'\n', b'\r', buffer);
        let len = end.map_or(buffer.len(), |at| at + 1);
        line.extend_from_slice(&buffer[..len]);
        file.consume(len);
        if line.ends_with(b"\r") && file.fill_buf()?.starts_with(b"\n") {
            file.consume(1);
        }
        if end.is_some() || len == 0 {
            return Ok(line.len());
        }
    }
}

/// Some tools write fractions.
fn without_count(line: &str) -> Option<(&str, u64)> {
    let (stack, count) = line.rsplit_once([' ', '\t'])?;
    let fraction = || count.parse().ok().filter(|it: &f64| (0.0..1e19).contains(it));
    Some((stack.trim_end(), count.parse().ok().or_else(|| Some(fraction()?.round() as u64))?))
}

#[derive(Default)]
struct Reader {
    dictionary: DictionaryBuilder,
    tree: StacksBuilder,
    lines: Vec<Line>,
}

impl Reader {
    fn stack(&mut self, text: &str) -> u32 {
        let (mut stack, mut names) = (ROOT, text.split(';').peekable());
        while let Some(name) = names.next() {
            let (name, kind) = match (name.strip_suffix("_[k]"), name.strip_suffix("_[j]")) {
                (Some(name), _) => (name, LocationKind::Kernel),
                (_, Some(name)) => (name, LocationKind::Jit),
                _ => (name, kind_of(name)),
            };
            let inlined = std::iter::from_fn(|| names.next_if(|it| it.ends_with(INLINED)));
            let functions =
                [name].into_iter().chain(inlined.filter_map(|it| it.strip_suffix(INLINED)));
            self.lines.clear();
            self.lines.extend(
                functions
                    .map(|it| Line { function: self.dictionary.string(it), ..Line::default() }),
            );
            self.lines.reverse();
            stack =
                self.tree.push(stack, self.dictionary.location(Location::bare(kind), &self.lines));
        }
        stack
    }
}

pub fn read(file: &mut dyn Read) -> Result<Profile> {
    let mut file = BufReader::new(DecodeReaderBytesBuilder::new().strip_bom(true).build(file));
    let (mut reader, mut label_sets, mut samples) = (Reader::default(), Strings::default(), vec![]);
    let (mut bytes, mut all_have_two_counts) = (Vec::new(), true);
    for number in 1u64.. {
        bytes.clear();
        let len = read_line(&mut (&mut file).take(MAX_LINE_BYTES), &mut bytes)? as u64;
        ensure!(len < MAX_LINE_BYTES, "line {number} is longer than {} MiB", MAX_LINE_BYTES >> 20);
        let line = String::from_utf8_lossy(bytes.trim_ascii());
        if len == 0 {
            break;
        } else if line.is_empty() || line == "#" || line.starts_with("# ") {
            continue;
        }
        let (stack, count) = without_count(&line).with_context(|| {
            format!("line {number} does not end in a count, as in \"main;parse 12\"")
        })?;
        all_have_two_counts &= without_count(stack).is_some();
        let process = stack.split(';').next().unwrap_or_default();
        let label_set = label_sets.intern(&Labels::join([(key::PROCESS, process)])).0;
        samples.push(Sample {
            label_set,
            stack: reader.stack(stack),
            weight: Weight::of(count, 0),
        });
        ensure!(
            reader.tree.stacks.count() < MAX_FRAMES
                && reader.dictionary.dictionary().strings.bytes() < MAX_NAME_BYTES,
            "it has over {MAX_FRAMES} distinct frames, or 2 GiB of names"
        );
    }
    ensure!(
        samples.len() < 2 || !all_have_two_counts,
        "every line has two counts, as in a comparison; give the profiles that it was made from"
    );
    Ok(Profile {
        dictionary: reader.dictionary.finish(),
        stacks: reader.tree.stacks,
        label_sets: label_sets.into_texts(),
        samples,
        ..Profile::default()
    })
}
