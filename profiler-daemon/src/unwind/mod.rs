//! Finishing the walks that the kernel could not, and filling its cache so that it can next time.

mod cache;
mod full_rule;
#[cfg(test)]
mod fuzzing;
mod installed;
mod rules;
mod stack_copy;
pub mod tables;
mod walk;

pub use cache::UnwindCache;
pub use full_rule::FullRule;
pub use installed::{Installed, Stale};
pub use rules::{DEADLINE, Rules};
pub use stack_copy::StackCopy;
pub use walk::{Lookup, Progress, Source, Walk};
