//! What differs between processors.

use bytemuck::{Pod, Zeroable};

pub use native::*;

/// A thread's user registers, laid out as the head of the kernel's `pt_regs`.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Registers(pub [u64; REGISTER_COUNT]);

/// Where the kernel saved the interrupted registers, from the stack pointer at `sigreturn`.
pub struct SignalFrame {
    pub fp: u64,
    pub link: u64,
    pub sp: u64,
    pub ip: u64,
}

#[cfg(any(target_arch = "x86_64", bpf_target_arch = "x86_64"))]
mod native {
    use super::{Registers, SignalFrame};

    pub const HAS_LINK_REGISTER: bool = false;
    pub const REGISTER_COUNT: usize = 21;
    pub const IP: usize = 16;
    pub const SP: usize = 19;
    pub const FP: usize = 4;
    /// With no link register, this slot follows `rax`, which tells `clone`'s child from its parent.
    pub const LINK: usize = 10;
    pub const FOURTH_SYSCALL_ARGUMENT: usize = 7;
    /// A function's first three.
    pub const ARGUMENTS: [usize; 3] = [14, 13, 12];
    /// Where Go code keeps its goroutine.
    pub const GOROUTINE: usize = 1;
    /// Bytes below the stack pointer that signal handlers leave alone.
    pub const RED_ZONE: u64 = 128;
    pub const SIGNAL_FRAME: SignalFrame = SignalFrame { fp: 120, link: 144, sp: 160, ip: 168 };

    /// The index in [`Registers`] of each DWARF register.
    pub const DWARF_REGISTERS: [usize; 17] =
        [10, 12, 11, 5, 13, 14, 4, 19, 9, 8, 7, 6, 3, 2, 1, 0, 16];
    pub const DWARF_FP: u16 = 6;
    pub const DWARF_SP: u16 = 7;
    pub const DWARF_RETURN_ADDRESS: u16 = 16;

    impl Registers {
        #[inline(always)]
        pub const fn is_32_bit(&self) -> bool {
            const USER32_CS: u16 = 0x23;
            self.0[17] as u16 == USER32_CS
        }
    }
}

#[cfg(any(target_arch = "aarch64", bpf_target_arch = "aarch64"))]
mod native {
    use super::{Registers, SignalFrame};

    pub const HAS_LINK_REGISTER: bool = true;
    pub const REGISTER_COUNT: usize = 34;
    pub const IP: usize = 32;
    pub const SP: usize = 31;
    pub const FP: usize = 29;
    pub const LINK: usize = 30;
    pub const FOURTH_SYSCALL_ARGUMENT: usize = 3;
    /// A function's first three.
    pub const ARGUMENTS: [usize; 3] = [0, 1, 2];
    /// Where Go code keeps its goroutine.
    pub const GOROUTINE: usize = 28;
    /// Bytes below the stack pointer that may hold a saved frame pointer: Go keeps it there.
    pub const RED_ZONE: u64 = 16;
    pub const SIGNAL_FRAME: SignalFrame = SignalFrame { fp: 544, link: 552, sp: 560, ip: 568 };

    /// The index in [`Registers`] of each DWARF register.
    pub const DWARF_REGISTERS: [usize; 32] = [
        0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
        25, 26, 27, 28, 29, 30, 31,
    ];
    pub const DWARF_FP: u16 = 29;
    pub const DWARF_SP: u16 = 31;
    pub const DWARF_RETURN_ADDRESS: u16 = 30;

    impl Registers {
        #[inline(always)]
        pub const fn is_32_bit(&self) -> bool {
            const PSR_MODE32_BIT: u64 = 0x10;
            self.0[33] & PSR_MODE32_BIT != 0
        }
    }
}
