//! The library behind the `inflight` binary.
//!
//! Data flows down this list, and a module uses only those above it.

mod back_off;
pub mod clock;
mod heap;
mod memory_limit;
pub mod profile;
mod text_file;
mod tls;

pub mod capture;

pub mod process;

pub mod worker;

pub mod unwind;

pub mod symbols;

pub mod runtimes;

pub mod aggregate;

pub mod store;

pub mod pipeline;

pub mod query;

pub mod formats;

pub mod export;
pub mod kubernetes;

pub mod api;

pub mod ui;

pub mod cli;

#[cfg(test)]
mod fuzzing;
#[cfg(test)]
mod testing;

/// A panic ends the whole process, so no lock is ever found poisoned.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
