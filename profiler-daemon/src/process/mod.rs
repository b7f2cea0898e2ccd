//! What each process had mapped at each moment, and the files behind those mappings.

mod address_space;
mod binary;
pub mod cgroup;
mod files;
mod jobs;
pub mod open;
pub mod procfs;
mod snapshot;
mod tracker;

pub use address_space::{AddressSpace, MappedFile, Mapping};
pub use binary::{Binaries, Binary, Root, Stamp};
pub use files::{Files, Requester};
pub use jobs::{Jobs, Waker};
pub use snapshot::{Snapshot, vdso};
pub use tracker::{Image, ImageRef, Remap, Tracker};

pub fn comm_text(comm: &profiler_common::record::Comm) -> std::borrow::Cow<'_, str> {
    String::from_utf8_lossy(comm.split(|&byte| byte == 0).next().unwrap_or_default())
}
