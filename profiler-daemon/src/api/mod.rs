//! The gRPC server and its client.

mod chunks;
pub mod client;
mod server;
pub mod socket;
mod status;

use prost_types::Timestamp;
pub use server::serve;

use crate::clock::SECOND;

fn timestamp(nanoseconds: u64) -> Timestamp {
    Timestamp { seconds: (nanoseconds / SECOND) as i64, nanos: (nanoseconds % SECOND) as i32 }
}

/// Times before the epoch, or centuries after, are clamped.
fn nanoseconds(time: Timestamp) -> u64 {
    let exact = i128::from(time.seconds) * i128::from(SECOND) + i128::from(time.nanos);
    exact.clamp(0, u64::MAX.into()) as u64
}
