//! Keeps glibc's allocator from holding memory that is not in use.

/// It would give each thread a heap of its own, and keep large freed buffers.
pub fn keep_small() {
    #[cfg(target_env = "gnu")]
    // SAFETY: these only set parameters.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 1 << 20);
    }
}

/// Gives back the free pages in the middle of the heap too, as after a query.
pub fn release_free_memory() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it touches only memory that is free.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Right up to 4 GiB. Zero without glibc.
pub fn bytes_in_use() -> usize {
    #[cfg(target_env = "gnu")]
    {
        // SAFETY: it only reads the allocator's counters.
        let counters = unsafe { libc::mallinfo() };
        counters.uordblks as u32 as usize + counters.hblkhd as u32 as usize
    }
    #[cfg(not(target_env = "gnu"))]
    0
}
