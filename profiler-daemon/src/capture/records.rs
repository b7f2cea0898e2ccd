//! Views of the ring buffer's records.

use bytemuck::Pod;
use profiler_common::frame::Frame;
use profiler_common::record::{Cgroup, Miss, Sample, Tag};

pub enum Record<'a> {
    /// The frames are the kernel's and then the user's, leaf first.
    Sample(&'a Sample, &'a [Frame]),
    /// The same, with the copy of the stack.
    Miss(&'a Sample, &'a [Frame], &'a Miss, &'a [u8]),
    /// With the names on its path, leaf first, each ending in a zero byte.
    Cgroup(&'a Cgroup, &'a [u8]),
}

impl<'a> Record<'a> {
    pub fn parse(bytes: &'a [u8]) -> Option<Self> {
        match *split::<Tag>(bytes)?.0 {
            Tag::SAMPLE => stack(bytes).map(|(sample, frames, _)| Self::Sample(sample, frames)),
            Tag::MISS => {
                let (miss, rest) = split(bytes)?;
                stack(rest).map(|(sample, frames, copy)| Self::Miss(sample, frames, miss, copy))
            }
            Tag::CGROUP => split(bytes).map(|(cgroup, names)| Self::Cgroup(cgroup, names)),
            _ => None,
        }
    }
}

fn stack(bytes: &[u8]) -> Option<(&Sample, &[Frame], &[u8])> {
    let (sample, rest) = split::<Sample>(bytes)?;
    let count = usize::from(sample.kernel_frames) + usize::from(sample.user_frames);
    let (frames, rest) = rest.split_at_checked(count * size_of::<Frame>())?;
    Some((sample, bytemuck::try_cast_slice(frames).ok()?, rest))
}

fn split<T: Pod>(bytes: &[u8]) -> Option<(&T, &[u8])> {
    let (head, rest) = bytes.split_at_checked(size_of::<T>())?;
    Some((bytemuck::try_from_bytes(head).ok()?, rest))
}
