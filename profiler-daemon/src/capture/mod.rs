//! Everything that talks to the kernel's BPF and perf interfaces.

mod btf;
pub mod checks;
mod chunks;
mod cpus;
mod event;
pub mod hooks;
mod kernel_names;
mod layout;
mod loader;
pub mod perf;
pub mod records;
mod ring;
mod sampler;
mod shared;
pub mod sideband;
mod syscall;
pub mod tables;
pub mod tracepoints;

pub use chunks::Chunks;
pub use cpus::online as online_cpus;
pub use event::{PERF_EVENTS, PerfEvent, Trigger};
pub use hooks::Site;
pub use kernel_names::{KernelNames, KernelSymbol};
pub use ring::Ring;
pub use sampler::{Capture, Options, Sampler, SelectedPids, Targets, address_mask};
pub use shared::SharedWords;
