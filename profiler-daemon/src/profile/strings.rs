//! Strings, packed end to end.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// The default is the empty string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StringId(pub u32);

/// A list that may hold a string twice.
#[derive(Clone, Default)]
pub struct Texts {
    text: String,
    ends: Vec<u32>,
}

impl Texts {
    pub fn push(&mut self, string: &str) -> u32 {
        self.text.push_str(string);
        self.ends.push(self.text.len() as u32);
        self.ends.len() as u32 - 1
    }

    pub fn get(&self, index: u32) -> &str {
        let start = index.checked_sub(1).map_or(0, |before| self.ends[before as usize]);
        &self.text[start as usize..self.ends[index as usize] as usize]
    }

    pub fn count(&self) -> u32 {
        self.ends.len() as u32
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.count()).map(|index| self.get(index))
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + size_of_val(&*self.ends)
    }
}

impl std::ops::Index<StringId> for Texts {
    type Output = str;

    fn index(&self, id: StringId) -> &str {
        self.get(id.0)
    }
}

/// Distinct strings, of which the first is empty.
pub struct Strings {
    texts: Texts,
    /// With their hashes, so that growing reads no text.
    index: HashTable<(StringId, u32)>,
    hasher: RandomState,
}

impl Default for Strings {
    fn default() -> Self {
        let mut strings =
            Self { texts: Texts::default(), index: HashTable::new(), hasher: Default::default() };
        strings.intern("");
        strings
    }
}

impl Strings {
    pub fn intern(&mut self, string: &str) -> StringId {
        let Self { texts, index, hasher } = self;
        let hash = hasher.hash_one(string) as u32;
        let widen = |hash: u32| u64::from(hash) << 32 | u64::from(hash);
        let entry = index.entry(widen(hash), |it| texts[it.0] == *string, |it| widen(it.1));
        entry.or_insert_with(|| (StringId(texts.push(string)), hash)).get().0
    }

    pub fn into_texts(self) -> Texts {
        self.texts
    }
}

impl std::ops::Deref for Strings {
    type Target = Texts;

    fn deref(&self) -> &Texts {
        &self.texts
    }
}
