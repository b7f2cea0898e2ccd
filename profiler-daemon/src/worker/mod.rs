//! Processes with no privileges that parse targets' files for the daemon.
//!
//! Any user can hand a root daemon a hostile file, or one that is truncated while it is mapped, or
//! that never finishes reading. A worker gets only descriptors, so such a file costs a restart.

pub mod assembly;
mod blame;
mod client;
pub mod elf;
mod protocol;
mod sandbox;
mod server;

pub use client::{Client, Failure, running};
pub use sandbox::path_of;
pub use server::{Service, serve};
