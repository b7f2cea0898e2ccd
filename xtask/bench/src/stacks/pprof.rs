//! pprof profiles, gzipped or not. Only the fields that lead to function names are declared.

use std::collections::HashMap;

use anyhow::Result;
use prost::Message;

use super::{Tally, gunzip};

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated, tag = "1")]
    locations: Vec<u64>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
}

pub fn tally(data: &[u8]) -> Result<Tally> {
    let profile = match data {
        [0x1f, 0x8b, ..] => Profile::decode(&*gunzip(data)?)?,
        _ => Profile::decode(data)?,
    };
    let name = |function: &Function| profile.strings.get(function.name as usize);
    let names: HashMap<_, _> =
        profile.functions.iter().filter_map(|f| Some((f.id, name(f)?.as_str()))).collect();
    let lines: HashMap<_, _> = profile.locations.iter().map(|l| (l.id, &l.lines)).collect();
    let mut tally = Tally::default();
    for sample in &profile.samples {
        let lines = sample.locations.iter().filter_map(|id| lines.get(id).copied()).flatten();
        let frames = lines.filter_map(|line| names.get(&line.function).copied());
        tally.add(frames, sample.values.first().copied().unwrap_or(0));
    }
    Ok(tally)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_value_is_the_count() {
        let sample =
            |location, count| Sample { locations: vec![location], values: vec![count, 99] };
        let profile = Profile {
            samples: vec![sample(5, 3), sample(6, 1)],
            locations: vec![Location { id: 5, lines: vec![Line { function: 8 }] }],
            functions: vec![Function { id: 8, name: 1 }],
            strings: vec![String::new(), "_start".into()],
        };
        assert_eq!(tally(&profile.encode_to_vec()).unwrap(), Tally { samples: 4, complete: 3 });
    }
}
