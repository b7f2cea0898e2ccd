//! Distinct strings, packed end to end.

use std::hash::BuildHasher;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// The default is the empty string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StringId(pub u32);

#[derive(Default)]
pub struct Strings {
    text: String,
    /// Of each string but the empty one.
    ends: Vec<u32>,
    index: HashTable<StringId>,
    hasher: RandomState,
}

fn get<'a>(text: &'a str, ends: &[u32], id: StringId) -> &'a str {
    let end_of = |id: u32| id.checked_sub(1).map_or(0, |at| ends[at as usize] as usize);
    &text[end_of(id.0.saturating_sub(1))..end_of(id.0)]
}

impl Strings {
    pub fn intern(&mut self, string: &str) -> StringId {
        self.find(string).unwrap_or_else(|| {
            let Self { text, ends, index, hasher } = self;
            text.push_str(string);
            ends.push(text.len() as u32);
            let id = StringId(ends.len() as u32);
            index.insert_unique(hasher.hash_one(string), id, |&it| {
                hasher.hash_one(get(text, ends, it))
            });
            id
        })
    }

    pub fn find(&self, string: &str) -> Option<StringId> {
        if string.is_empty() {
            return Some(StringId::default());
        }
        self.index.find(self.hasher.hash_one(string), |&id| &self[id] == string).copied()
    }

    /// With the empty string.
    pub fn count(&self) -> usize {
        self.ends.len() + 1
    }

    /// In the order of their IDs.
    pub fn iter(&self) -> impl Iterator<Item = &str> {
        (0..self.count() as u32).map(|id| &self[StringId(id)])
    }

    pub fn bytes(&self) -> usize {
        self.text.len() + size_of_val(&*self.ends) + self.index.allocation_size()
    }
}

impl std::ops::Index<StringId> for Strings {
    type Output = str;

    fn index(&self, id: StringId) -> &str {
        get(&self.text, &self.ends, id)
    }
}
