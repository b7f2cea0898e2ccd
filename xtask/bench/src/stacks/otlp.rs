//! OTLP profile exports (`profiles.v1development`, as of opentelemetry-proto 1.11).
//!
//! Native frames arrive as a build ID and an address. They are named here as a backend would,
//! from installed debug files, so that the rule for a complete stack is the same as for the rest.

use anyhow::{Context, Result, bail};
use prost::Message;

use super::debug_symbols::DebugSymbols;
use super::{Tally, gunzip};

const BUILD_ID_KEY: &str = "process.executable.build_id.gnu";

#[derive(Message)]
struct Export {
    #[prost(message, repeated, tag = "1")]
    resources: Vec<Resource>,
    #[prost(message, required, tag = "2")]
    dictionary: Dictionary,
}

#[derive(Message)]
struct Resource {
    #[prost(message, repeated, tag = "2")]
    scopes: Vec<Scope>,
}

#[derive(Message)]
struct Scope {
    #[prost(message, repeated, tag = "2")]
    profiles: Vec<Profile>,
}

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
}

#[derive(Message)]
struct Sample {
    #[prost(uint32, tag = "1")]
    stack: u32,
    /// One for each time that the stack was seen.
    #[prost(fixed64, repeated, tag = "5")]
    timestamps: Vec<u64>,
}

#[derive(Message)]
struct Dictionary {
    #[prost(message, repeated, tag = "1")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "2")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "3")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "5")]
    strings: Vec<String>,
    #[prost(message, repeated, tag = "6")]
    attributes: Vec<Attribute>,
    #[prost(message, repeated, tag = "7")]
    stacks: Vec<Stack>,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint32, repeated, tag = "5")]
    attributes: Vec<u32>,
}

#[derive(Message)]
struct Location {
    #[prost(uint32, tag = "1")]
    mapping: u32,
    #[prost(uint64, tag = "2")]
    address: u64,
    #[prost(message, repeated, tag = "3")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint32, tag = "1")]
    function: u32,
}

#[derive(Message)]
struct Function {
    #[prost(uint32, tag = "1")]
    name: u32,
}

#[derive(Message)]
struct Attribute {
    #[prost(uint32, tag = "1")]
    key: u32,
    #[prost(message, required, tag = "2")]
    value: AnyValue,
}

#[derive(Message)]
struct AnyValue {
    #[prost(string, tag = "1")]
    text: String,
}

#[derive(Message)]
struct Stack {
    #[prost(uint32, repeated, tag = "1")]
    locations: Vec<u32>,
}

fn entry<T>(table: &[T], index: u32) -> Result<&T> {
    table.get(index as usize).context("bad index in an export: has the OTLP schema changed?")
}

impl Dictionary {
    fn name(&self, location: &Location, symbols: &mut DebugSymbols) -> Result<String> {
        if let Some(line) = location.lines.first() {
            return entry(&self.strings, entry(&self.functions, line.function)?.name).cloned();
        }
        for &index in &entry(&self.mappings, location.mapping)?.attributes {
            let attribute = entry(&self.attributes, index)?;
            if entry(&self.strings, attribute.key)? == BUILD_ID_KEY {
                let name = symbols.name(&attribute.value.text, location.address)?;
                return Ok(name.unwrap_or_default().to_owned());
            }
        }
        Ok(String::new())
    }
}

/// Counts the samples in the bodies of gRPC requests.
pub fn tally(requests: &[Vec<u8>]) -> Result<Tally> {
    let mut tally = Tally::default();
    let mut symbols = DebugSymbols::default();
    for request in requests {
        // gRPC puts a compression flag and a length before the message.
        let Export { resources, dictionary } = match request.as_slice() {
            [0, _, _, _, _, message @ ..] => Export::decode(message)?,
            [1, _, _, _, _, message @ ..] => Export::decode(&*gunzip(message)?)?,
            _ => bail!("not a gRPC message"),
        };
        let names = dictionary.locations.iter().map(|l| dictionary.name(l, &mut symbols));
        let names = names.collect::<Result<Vec<_>>>()?;
        let profiles = resources.iter().flat_map(|r| &r.scopes).flat_map(|s| &s.profiles);
        for sample in profiles.flat_map(|profile| &profile.samples) {
            let locations = entry(&dictionary.stacks, sample.stack)?.locations.iter();
            let frames = locations.map(|&index| entry(&names, index).map(String::as_str));
            tally.add(frames.collect::<Result<Vec<_>>>()?, sample.timestamps.len() as u64);
        }
    }
    Ok(tally)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_timestamp_is_a_sample() {
        let samples = vec![
            Sample { stack: 0, timestamps: vec![1] },
            Sample { stack: 1, timestamps: vec![2, 3] },
        ];
        let export = Export {
            resources: vec![Resource {
                scopes: vec![Scope { profiles: vec![Profile { samples }] }],
            }],
            dictionary: Dictionary {
                locations: vec![Location { lines: vec![Line::default()], ..Location::default() }],
                functions: vec![Function::default()],
                strings: vec!["do_exit".into()],
                stacks: vec![Stack::default(), Stack { locations: vec![0] }],
                ..Dictionary::default()
            },
        };
        let request = [vec![0; 5], export.encode_to_vec()].concat();
        assert_eq!(tally(&[request]).unwrap(), Tally { samples: 3, complete: 2 });
        assert!(tally(&[vec![0]]).is_err());
    }
}
