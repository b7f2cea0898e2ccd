//! Has the kernel name its own addresses, so that the daemon needs no copy of `kallsyms`.

use aya_ebpf::helpers::generated::{bpf_seq_printf, bpf_snprintf};
use aya_ebpf::macros::raw_tracepoint;
use aya_ebpf::programs::RawTracePointContext;
use profiler_common::settings::{KERNEL_NAME_BATCH, KernelName};

use crate::maps::{KERNEL_NAMES, entry};

/// `%pB` takes a return address, so each address is passed plus one. 5.10 has no `%ps`.
static FORMAT: [u8; 5] = *b"%pB\n\0";

/// Fills in the line of each entry of `KERNEL_NAMES`. Run on request, never attached.
#[raw_tracepoint]
pub fn write_names(_: RawTracePointContext) -> u32 {
    for index in 0..KERNEL_NAME_BATCH {
        let Some(name) = entry(&KERNEL_NAMES, index).filter(|name| name.address != 0) else {
            break;
        };
        let mut argument = name.address.wrapping_add(1);
        let (line, len) = (name.line.as_mut_ptr().cast(), name.line.len() as u32);
        // SAFETY: the line and the argument have the given sizes.
        unsafe { bpf_snprintf(line, len, FORMAT.as_ptr().cast(), &raw mut argument, 8) };
    }
    0
}

/// The kernel's `bpf_iter__bpf_map_elem`. The first word of `meta` is the output file.
#[repr(C)]
struct Element {
    meta: *const u64,
    map: u64,
    key: u64,
    value: *const KernelName,
}

/// The same for one entry, as an iterator, since kernels before 5.13 have no `bpf_snprintf`.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/bpf_map_elem")]
extern "C" fn print_name(element: &Element) -> i32 {
    // SAFETY: the kernel passes a valid `meta`, and a `value` that is valid or null. The format
    // and the argument have the given sizes.
    unsafe {
        let Some(name) = element.value.as_ref().filter(|name| name.address != 0) else { return 0 };
        let argument = name.address.wrapping_add(1);
        let (format, len) = (FORMAT.as_ptr().cast(), FORMAT.len() as u32);
        bpf_seq_printf(*element.meta as _, format, len, (&raw const argument).cast(), 8);
    }
    0
}
