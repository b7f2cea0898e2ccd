//! A small map from 64-bit keys to indexes, for what is remembered only by its hash.

use hashbrown::HashTable;

/// An entry takes 13 bytes, where one with an aligned key would take 17.
#[derive(Default)]
pub struct Memo(HashTable<[u32; 3]>);

fn key_of(entry: &[u32; 3]) -> u64 {
    u64::from(entry[0]) | u64::from(entry[1]) << 32
}

fn spread(key: u64) -> u64 {
    let product = u128::from(key) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

impl Memo {
    #[inline]
    pub fn get(&self, key: u64) -> Option<u32> {
        self.0.find(spread(key), |it| key_of(it) == key).map(|it| it[2])
    }

    #[inline]
    pub fn get_or_insert_with(&mut self, key: u64, index: impl FnOnce() -> u32) -> u32 {
        let entry = self.0.entry(spread(key), |it| key_of(it) == key, |it| spread(key_of(it)));
        entry.or_insert_with(|| [key as u32, (key >> 32) as u32, index()]).get()[2]
    }

    pub fn remove(&mut self, key: u64) {
        let _ = self.0.find_entry(spread(key), |it| key_of(it) == key).map(|it| it.remove());
    }

    /// Forgets everything if it holds more than this.
    pub fn keep_within(&mut self, entries: usize) {
        if self.0.len() > entries {
            self.0.clear();
        }
    }
}
