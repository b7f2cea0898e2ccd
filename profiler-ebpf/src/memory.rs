//! Reading kernel and user memory, and bounding indexes in a way that the verifier follows.

use core::arch::asm;
use core::mem::MaybeUninit;

use aya_ebpf::helpers::generated;

/// The value at `offset` in a kernel structure, or zero if it cannot be read.
#[inline(always)]
pub fn field<T: Copy>(base: u64, offset: u32) -> T {
    let mut value = MaybeUninit::<T>::uninit();
    read_kernel(&mut value, base.wrapping_add(offset.into()));
    // SAFETY: the helper fills the buffer even when it fails, and `T` is only ever an integer.
    unsafe { value.assume_init() }
}

/// Fills `value` from a kernel address, or with zeros.
#[inline(always)]
pub fn read_kernel<T>(value: &mut T, address: u64) {
    let target = core::ptr::from_mut(value).cast();
    // SAFETY: the buffer has the given size, and the helper checks the source.
    unsafe { generated::bpf_probe_read_kernel(target, size_of::<T>() as u32, address as _) };
}

/// Copies `len` bytes of the current process.
///
/// # Safety
/// `target` must have room for them.
#[inline(always)]
pub unsafe fn read_user(target: *mut u8, len: u64, address: u64) -> bool {
    // SAFETY: the caller vouches for the buffer, and the helper checks the source.
    unsafe { generated::bpf_probe_read_user(target.cast(), len as u32, address as _) == 0 }
}

/// A word of the current process, at any alignment.
#[inline(always)]
pub fn user_word(address: u64) -> Option<u64> {
    let mut word = MaybeUninit::<u64>::uninit();
    // SAFETY: the buffer has room, and the helper fills it.
    unsafe { read_user(word.as_mut_ptr().cast(), 8, address).then(|| word.assume_init()) }
}

/// Starts to load a word of a map, so that the wait for it overlaps others.
#[inline(always)]
pub fn touch(word: *const u64) {
    // SAFETY: the verifier checks the address. The read is volatile because its value is not used.
    unsafe { word.read_volatile() };
}

/// The only atomic operation of 5.10.
#[inline(always)]
pub fn add_atomically(word: &mut u64, amount: u64) {
    // SAFETY: the word is valid.
    unsafe {
        asm!("lock *(u64 *)({0} + 0) += {1}", in(reg) word, in(reg) amount, options(nostack))
    };
}

/// `value & MASK`. LLVM drops a mask that it can prove idle, and 5.10's verifier cannot follow.
#[inline(always)]
pub fn masked<const MASK: u64>(mut value: u64) -> u64 {
    // SAFETY: the instruction touches only its register, and leaves it at most `MASK`.
    unsafe {
        asm!("{0} &= {mask}", inout(reg) value, mask = const MASK, options(nomem, nostack));
        core::hint::assert_unchecked(value <= MASK);
    }
    value
}

/// `value.min(LIMIT)`, on the very register that is then used, for the same reason.
#[inline(always)]
pub fn at_most<const LIMIT: u64>(mut value: u64) -> u64 {
    // SAFETY: the instructions touch only their register, and leave it at most `LIMIT`.
    unsafe {
        asm!(
            "if {0} <= {limit} goto +1",
            "{0} = {limit}",
            inout(reg) value,
            limit = const LIMIT,
            options(nomem, nostack),
        );
        core::hint::assert_unchecked(value <= LIMIT);
    }
    value
}
