//! Views of the ring buffer's records, in which each miss is joined with its pieces.

use bytemuck::Pod;
use profiler_common::frame::Frame;
use profiler_common::record::{Cgroup, Excerpt, Miss, Piece, Sample, Tag};

use crate::clock::{self, SECOND};

pub enum Record<'a> {
    /// The frames are the kernel's and then the user's, leaf first.
    Sample(&'a Sample, &'a [Frame]),
    /// The same, with the pieces of the stack, lowest first.
    Miss(&'a Sample, &'a [Frame], &'a Miss, &'a [&'a Piece]),
    /// With the names on its path, leaf first, each ending in a zero byte.
    Cgroup(&'a Cgroup, &'a [u8]),
    /// One that is off its CPU.
    Thread(&'a Sample, &'a Miss),
    /// With its parts.
    Excerpt(&'a Excerpt, &'a [u8]),
}

/// Hands over a batch of records. `unclaimed` carries the pieces whose miss is yet to come.
pub(super) fn read<'a>(
    records: impl Iterator<Item = &'a [u8]>,
    unclaimed: &mut Vec<Piece>,
    mut take: impl FnMut(Record),
) {
    let (mut pieces, mut own): (Vec<&Piece>, Vec<&Piece>) =
        (unclaimed.iter().collect(), Vec::new());
    let mut dispatch = |bytes: &'a [u8]| {
        match *split::<Tag>(bytes)?.0 {
            Tag::SAMPLE => {
                stack(bytes).map(|(sample, frames)| take(Record::Sample(sample, frames)))?
            }
            Tag::PIECE => pieces.push(split(bytes)?.0),
            Tag::MISS => {
                let (miss, rest) = split::<Miss>(bytes)?;
                let (sample, frames) = stack(rest)?;
                own.clear();
                own.extend(
                    pieces
                        .extract_if(.., |it| it.cpu == miss.cpu)
                        .filter(|it| it.time == sample.time),
                );
                take(Record::Miss(sample, frames, miss, &own));
            }
            Tag::CGROUP => {
                split(bytes).map(|(cgroup, names)| take(Record::Cgroup(cgroup, names)))?
            }
            Tag::THREAD => {
                let (miss, rest) = split::<Miss>(bytes)?;
                take(Record::Thread(split(rest)?.0, miss));
            }
            Tag::EXCERPT => split(bytes).map(|(it, parts)| take(Record::Excerpt(it, parts)))?,
            _ => return None,
        }
        Some(())
    };
    for bytes in records {
        dispatch(bytes).expect("the sampler sends only whole records");
    }
    // The miss of older ones did not fit in the ring.
    let is_awaited = |piece: &&Piece| piece.time + SECOND > clock::monotonic();
    *unclaimed = pieces.into_iter().filter(is_awaited).copied().collect();
}

fn stack(bytes: &[u8]) -> Option<(&Sample, &[Frame])> {
    let (sample, frames) = split::<Sample>(bytes)?;
    Some((sample, bytemuck::try_cast_slice(frames).ok()?))
}

fn split<T: Pod>(bytes: &[u8]) -> Option<(&T, &[u8])> {
    let (head, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::try_from_bytes(head).ok()?, rest))
}
