//! The eBPF programs of inflight.
//!
//! Functions marked `#[unsafe(no_mangle)] #[inline(never)]` are global to the verifier, which
//! checks each once instead of at every call. 5.10 allows them only scalar arguments, so they
//! take the CPU's number and look its scratch space up again.
#![no_std]
#![no_main]
#![feature(asm_experimental_arch)]

mod calibrate;
mod cgroup;
mod copy;
mod events;
mod excerpt;
mod glance;
mod kernel_names;
mod managed;
mod maps;
mod memory;
mod python;
mod sampler;
mod selection;
mod send;
mod task;
mod threads;
mod waits;
mod walk;

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // The verifier refuses this loop, so a reachable panic fails at load time.
    loop {}
}
