//! OTLP's dictionary: each table starts with its zero value, and has no entry twice or unused.

use std::hash::Hash;

use foldhash::HashMap;
use foldhash::fast::RandomState;
use indexmap::IndexSet;

use super::messages as otlp;
use crate::profile::{LocationKind, Profile};

struct Table<T>(IndexSet<T, RandomState>);

impl<T: Default + Hash + Eq> Default for Table<T> {
    fn default() -> Self {
        Self([T::default()].into_iter().collect())
    }
}

impl<T: Hash + Eq> Table<T> {
    fn index(&mut self, entry: T) -> u32 {
        self.0.insert_full(entry).0 as u32
    }

    fn into_list(self) -> Vec<T> {
        self.0.into_iter().collect()
    }
}

#[derive(Default)]
pub struct Tables<'a> {
    mappings: Table<otlp::Mapping>,
    locations: Table<otlp::Location>,
    functions: Table<otlp::Function>,
    strings: Table<&'a str>,
    attributes: Table<otlp::Attribute>,
    stacks: Table<otlp::Stack>,
    /// By their indexes in the window.
    copied_locations: HashMap<u32, u32>,
}

/// By the start of the name of its tier.
fn frame_type(kind: LocationKind, binary: &str) -> &'static str {
    const RUNTIMES: [(&str, &str); 4] =
        [("[Python", "cpython"), ("[Java ", "jvm"), ("[JavaScript", "v8js"), ("[.NET", "dotnet")];
    match kind {
        LocationKind::Kernel => "kernel",
        LocationKind::Jit => {
            RUNTIMES.iter().find(|it| binary.starts_with(it.0)).map_or("native", |it| it.1)
        }
        LocationKind::Native | LocationKind::Marker => "native",
    }
}

impl<'a> Tables<'a> {
    pub fn string(&mut self, text: &'a str) -> u32 {
        self.strings.index(text)
    }

    /// None for an empty value.
    pub fn attribute(&mut self, key: &'a str, value: &str) -> Option<u32> {
        let value = Some(otlp::Text { text: Some(value).filter(|it| !it.is_empty())?.to_owned() });
        let key = self.string(key);
        Some(self.attributes.index(otlp::Attribute { key, value }))
    }

    fn location(&mut self, window: &'a Profile, index: u32) -> u32 {
        if let Some(&copied) = self.copied_locations.get(&index) {
            return copied;
        }
        let (strings, (location, lines)) =
            (&window.dictionary.strings, window.dictionary.location(index));
        let binary = window.dictionary.binaries[location.binary as usize];
        let mapping = otlp::Mapping {
            // Every mapping starts at zero, so that an address is an offset in the file.
            limit: if location.binary == 0 { 0 } else { 1 << 32 },
            file: self.string(&strings[binary.path]),
            attributes: Vec::from_iter(
                self.attribute("process.executable.build_id.gnu", &strings[binary.build_id]),
            ),
        };
        let lines = lines.iter().map(|it| {
            let [name, file] = [it.function, it.file].map(|it| self.strings.index(&strings[it]));
            otlp::Line {
                function: self.functions.index(otlp::Function { name, file }),
                line: it.line,
            }
        });
        let copy =
            otlp::Location {
                lines: lines.collect(),
                mapping: self.mappings.index(mapping),
                address: location.offset.into(),
                attributes: Vec::from_iter(self.attribute(
                    "profile.frame.type",
                    frame_type(location.kind, &strings[binary.path]),
                )),
            };
        *self.copied_locations.entry(index).or_insert(self.locations.index(copy))
    }

    pub fn stack(&mut self, window: &'a Profile, stack: u32) -> u32 {
        let locations =
            window.stacks.locations(stack).map(|it| self.location(window, it)).collect();
        self.stacks.index(otlp::Stack { locations })
    }

    pub fn finish(self) -> otlp::Dictionary {
        otlp::Dictionary {
            mappings: self.mappings.into_list(),
            locations: self.locations.into_list(),
            functions: self.functions.into_list(),
            links: vec![otlp::Link {}],
            strings: self.strings.0.into_iter().map(str::to_owned).collect(),
            attributes: self.attributes.into_list(),
            stacks: self.stacks.into_list(),
        }
    }
}
