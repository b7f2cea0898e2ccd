//! The daemon's servers, and the gRPC client.

mod access;
mod backend;
mod captures;
mod chunks;
pub mod client;
mod http;
mod queries;
mod server;
pub mod socket;
mod status;
pub mod tcp;
mod watch;

pub use access::Listen;
pub use backend::Backend;
pub use server::{Current, Served, routes, serve};
