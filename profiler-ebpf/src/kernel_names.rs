//! Has the kernel name its own addresses, so that the daemon needs no copy of `kallsyms`.

use aya_ebpf::helpers::generated::bpf_seq_printf;

/// The kernel's `bpf_iter__bpf_map_elem`. The first word of `meta` is the output file.
#[repr(C)]
struct Element {
    meta: *const u64,
    map: u64,
    key: u64,
    value: *const u64,
}

/// Prints a line for each non-zero element of `KERNEL_ADDRESSES`.
#[unsafe(no_mangle)]
#[unsafe(link_section = "iter/bpf_map_elem")]
extern "C" fn kernel_names(element: &Element) -> i32 {
    // `%pB` takes a return address. Unlike `%ps`, it exists in 5.10.
    let format = core::hint::black_box(u64::from_ne_bytes(*b"%pB\n\0\0\0\0"));
    // SAFETY: the kernel passes a valid `meta`, and a `value` that is valid or null. The format
    // and the argument are on the stack, with the given sizes.
    unsafe {
        let Some(&address) = element.value.as_ref().filter(|address| **address != 0) else {
            return 0;
        };
        let argument = address.wrapping_add(1);
        let (format, argument) = (&raw const format, &raw const argument);
        bpf_seq_printf(*element.meta as _, format.cast(), 5, argument.cast(), 8);
    }
    0
}
