//! The gRPC server and its client.

mod chunks;
pub mod client;
mod queries;
mod server;
pub mod socket;
mod status;
mod watch;

pub use server::serve;
