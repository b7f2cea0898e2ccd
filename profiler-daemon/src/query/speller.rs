//! Turns the locations of one part into the names that a view shows, each once.

use std::fmt::Write;

use crate::profile::{Dictionary, Line, Location, LocationKind, Strings};

/// FlameGraph's marks of a kernel, an inlined and a JIT frame.
const SUFFIXES: [&str; 4] = ["", "_[k]", "_[i]", "_[j]"];

#[derive(Clone, Copy, PartialEq)]
pub enum Style {
    /// A function is one row, whether or not it was inlined.
    Function,
    /// With all the suffixes.
    Frame,
    Line,
    Binary,
}

pub struct Speller<'a> {
    dictionary: &'a Dictionary,
    style: Style,
    /// By location, a range of `words`, which is empty until it is spelled.
    spans: Vec<[u32; 2]>,
    words: Vec<u32>,
    /// By function and suffix, or by binary; zero if not spelled yet.
    known: Vec<[u32; SUFFIXES.len()]>,
    text: String,
}

impl<'a> Speller<'a> {
    pub fn new(dictionary: &'a Dictionary, style: Style) -> Self {
        let spans = vec![[0; 2]; dictionary.location_count() as usize];
        let known = vec![Default::default(); dictionary.strings.count() as usize];
        Self { dictionary, style, spans, words: Vec::new(), known, text: String::new() }
    }

    /// Indexes into `names`, outermost function first.
    #[inline]
    pub fn words(&mut self, location: u32, names: &mut Strings) -> &[u32] {
        if self.spans[location as usize][1] == 0 {
            self.spell(location, names);
        }
        let [start, end] = self.spans[location as usize];
        &self.words[start as usize..end as usize]
    }

    fn spell(&mut self, index: u32, names: &mut Strings) {
        let (start, (location, lines)) = (self.words.len() as u32, self.dictionary.location(index));
        let shown = if self.style == Style::Binary { 1 } else { lines.len() };
        for (depth, line) in lines.iter().rev().take(shown).enumerate() {
            let word = self.word(location, line, depth != 0, names);
            self.words.push(word);
        }
        self.spans[index as usize] = [start, self.words.len() as u32];
    }

    fn word(
        &mut self,
        location: Location,
        line: &Line,
        is_inlined: bool,
        names: &mut Strings,
    ) -> u32 {
        let strings = &self.dictionary.strings;
        let (name, suffix) = match (self.style, location.kind) {
            (Style::Binary, LocationKind::Marker) => (line.function, 0),
            (Style::Binary, _) => (self.dictionary.binaries[location.binary as usize].path, 0),
            (Style::Frame, _) if is_inlined => (line.function, 2),
            (Style::Frame, LocationKind::Jit) => (line.function, 3),
            (_, kind) => (line.function, usize::from(kind == LocationKind::Kernel)),
        };
        let has_place = self.style == Style::Line && !strings[line.file].is_empty();
        let known = &mut self.known[name.0 as usize][suffix];
        if *known != 0 && !has_place {
            return *known;
        }
        self.text.clear();
        self.text += if strings[name].is_empty() { "[unknown]" } else { &strings[name] };
        self.text += SUFFIXES[suffix];
        if has_place {
            let _ = write!(self.text, " {}:{}", &strings[line.file], line.line);
            return names.intern(&self.text).0;
        }
        *known = names.intern(&self.text).0;
        *known
    }
}
