//! Turns the locations of a dictionary into the names that a view shows.

use std::fmt::Write;

use crate::profile::{Dictionary, LocationKind, StringId, Strings};

/// FlameGraph's marks of a kernel, an inlined and a JIT frame.
const SUFFIXES: [&str; 4] = ["", "_[k]", "_[i]", "_[j]"];

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// A function is one row, whether or not it was inlined.
    Function,
    /// With all the suffixes.
    Frame,
    Line,
    Tier,
    Binary,
}

pub struct Speller {
    /// By location: its one word and zero, which spares a look-up, or else a range of `words`.
    spans: Vec<[u32; 2]>,
    words: Vec<u32>,
}

impl Speller {
    /// Spells them all. In order, that is quicker than spelling half of them as a walk meets them.
    pub fn new(dictionary: &Dictionary, style: Style, names: &mut Strings) -> Self {
        let strings = &dictionary.strings;
        // By string and suffix; zero if not spelled yet.
        let mut known = vec![[0; SUFFIXES.len()]; strings.count() as usize];
        let (mut words, mut text) = (Vec::new(), String::new());
        let mut spell = |name: StringId, suffix: usize, place: Option<(&str, Option<u32>)>| {
            let known = &mut known[name.0 as usize][suffix];
            if *known != 0 && place.is_none() {
                return *known;
            }
            text.clear();
            text += if strings[name].is_empty() { "[unknown]" } else { &strings[name] };
            text += SUFFIXES[suffix];
            if let Some((file, line)) = place {
                text.extend([" ", file]);
                line.into_iter().for_each(|line| _ = write!(text, ":{line}"));
                return names.intern(&text).0;
            }
            *known = names.intern(&text).0;
            *known
        };
        let spans = dictionary.locations().map(|(location, lines)| {
            let (start, shown) =
                (words.len(), if style == Style::Binary { 1 } else { lines.len() });
            words.extend(lines.iter().rev().take(shown).enumerate().map(|(depth, line)| {
                let (name, suffix) = match (style, location.kind) {
                    (Style::Binary, LocationKind::Marker) => (line.function, 0),
                    (Style::Binary, _) => (dictionary.binaries[location.binary as usize].path, 0),
                    (Style::Frame, _) if depth != 0 => (line.function, 2),
                    (Style::Frame, LocationKind::Jit) => (line.function, 3),
                    (_, kind) => (line.function, usize::from(kind == LocationKind::Kernel)),
                };
                let place = match (style, location.kind) {
                    (Style::Line, _) => (&strings[line.file], Some(line.line)),
                    (Style::Tier, LocationKind::Jit) => {
                        (&strings[dictionary.binaries[location.binary as usize].path], None)
                    }
                    _ => ("", None),
                };
                spell(name, suffix, Some(place).filter(|it| !it.0.is_empty()))
            }));
            words.pop_if(|_| shown == 1).map_or([start as u32, words.len() as u32], |it| [it, 0])
        });
        Self { spans: spans.collect(), words }
    }

    /// At least one index into the names, outermost function first.
    #[inline]
    pub fn words(&self, location: u32) -> &[u32] {
        match &self.spans[location as usize] {
            [word, 0] => std::slice::from_ref(word),
            &[start, end] => &self.words[start as usize..end as usize],
        }
    }
}
