//! Waits that grow with each failure, and differ from host to host.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

const FIRST: Duration = Duration::from_millis(500);
const LONGEST: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct BackOff(Duration);

impl BackOff {
    pub fn next(&mut self) -> Duration {
        self.0 = (2 * self.0).clamp(FIRST, LONGEST);
        self.0 * (512 + RandomState::new().hash_one(0) as u32 % 512) / 1024
    }
}
