//! Tests of the `inflight` binary on the real kernel. They need root, and each runs in a PID
//! namespace of its own. `core`, `events` and `guest` are those that `cargo xtask vm` runs on other kernels.

mod access;
mod api;
mod budgets;
mod captures;
mod chaos;
mod containers;
mod core;
mod events;
mod export;
mod files;
mod fixtures;
mod folded;
mod guest;
mod harness;
mod history;
mod host;
mod hostile;
mod mock;
mod pods;
mod processes;
mod record;
mod runtimes;
mod settings;
mod unwinding;
mod views;
