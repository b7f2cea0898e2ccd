//! Which mappings are believed to have stayed as they were while side-band records were lost. Any
//! other library may have been swapped for another at its address, and even swapped back.

use std::rc::Rc;

use super::{Image, MappedFile, Mapping};
use crate::clock::SECOND;

/// A library that has been seen in place for this long is not one that its process swaps.
const SETTLED: u64 = 5 * SECOND;
/// How their names start. These are never unloaded.
const PERMANENT: [&[u8]; 6] = [b"libc.so", b"libc-", b"ld-", b"libpthread", b"libm.so", b"[vdso]"];

/// Settled libraries, each by its address and its inode's number. Sorted.
#[derive(Default)]
pub(super) struct Trusted(Vec<(u64, u64)>);

impl Trusted {
    /// For the image that follows `image`, which has been watched since `since`, after a loss at `time`.
    pub fn after(image: &Image, since: u64, time: u64) -> Self {
        if image.is_partial {
            return Self(image.trusted.0.clone());
        }
        let is_settled = |it: &&Mapping| {
            (since.max(it.time) + SETTLED < time || image.trusted.has(it))
                && !image.space.was_reused(it)
        };
        Self(image.space.mappings().filter(is_settled).filter_map(key).collect())
    }

    fn has(&self, mapping: &Mapping) -> bool {
        key(mapping).is_some_and(|it| self.0.binary_search(&it).is_ok())
    }

    pub fn covers(&self, mapping: &Mapping, executable: Option<&Rc<MappedFile>>) -> bool {
        mapping.file.as_ref().is_none_or(|file| {
            executable
                .is_some_and(|it| it.inode.number == file.inode.number && it.path == file.path)
                || PERMANENT.iter().any(|it| file.name().starts_with(it))
                || self.has(mapping)
        })
    }
}

fn key(mapping: &Mapping) -> Option<(u64, u64)> {
    mapping.file.as_ref().map(|it| (mapping.start, it.inode.number))
}
