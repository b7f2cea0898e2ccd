//! The gRPC server and its client.

mod backend;
mod captures;
mod chunks;
pub mod client;
mod queries;
mod server;
pub mod socket;
mod status;
mod watch;

pub use backend::Backend;
pub use server::{Served, serve};
