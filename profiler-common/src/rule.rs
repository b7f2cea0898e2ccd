//! The compact unwind rule: how to get from a frame to its caller, in one word.

use bytemuck::{Pod, Zeroable};

/// How a rule finds the caller. A plain number, so that BPF reads one without a range check.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Kind(u8);

impl Kind {
    /// The frame's base (DWARF's CFA) is the stack pointer plus an offset.
    pub const STACK_POINTER: Self = Self(1);
    /// The frame's base is the frame pointer plus an offset.
    pub const FRAME_POINTER: Self = Self(2);
    /// Nothing describes this code, so follow the chain of frame pointers.
    pub const UNDESCRIBED: Self = Self(3);
    /// A thread starts here.
    pub const ROOT: Self = Self(4);
    /// Padding. Only a planted return address, such as a fiber's, points just past it.
    pub const PLANTED: Self = Self(5);
    /// The trampoline that a signal handler returns to.
    pub const SIGNAL: Self = Self(6);
    /// Just after `clone`: a root in the child, and `STACK_POINTER` in the parent.
    pub const CLONE: Self = Self(7);
    /// One word cannot say it. The daemon evaluates the full rule.
    pub const COMPLEX: Self = Self(8);
    /// The file could not be read.
    pub const UNREADABLE: Self = Self(9);
    /// As `FRAME_POINTER`, where the function has since moved to another stack.
    pub const OTHER_STACK: Self = Self(10);
    /// Go's `morestack`, whose caller is known only to the goroutine that needs more stack.
    pub const GO_MORE_STACK: Self = Self(11);
}

/// From the low bits up: the kind, then the three offsets of [`Rule::offsets`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(transparent)]
pub struct Rule(pub u64);

impl Rule {
    /// No rule is at hand.
    pub const ABSENT: Self = Self(0);

    #[inline(always)]
    pub const fn of(kind: Kind) -> Self {
        Self(kind.0 as u64)
    }

    /// A rule whose frame base is `base` bytes above the register of `kind`, with the caller's
    /// frame pointer and the return address saved that many bytes below the base. Zero means still
    /// in its register. `None` if an offset does not fit.
    pub const fn offsets(kind: Kind, base: i64, fp_slot: i64, return_slot: i64) -> Option<Self> {
        const SLOT_LIMIT: i64 = 1 << 17;
        let fits = 0 <= base && base < 1 << 26;
        let slots = fp_slot | return_slot;
        if !fits || slots < 0 || slots >= SLOT_LIMIT {
            return None;
        }
        Some(Self(kind.0 as u64 | (base << 4 | fp_slot << 30 | return_slot << 47) as u64))
    }

    #[inline(always)]
    pub const fn kind(self) -> Kind {
        Kind(self.0 as u8 & 0xf)
    }

    #[inline(always)]
    pub const fn base(self) -> u64 {
        self.0 >> 4 & 0x3ff_ffff
    }

    #[inline(always)]
    pub const fn fp_slot(self) -> u64 {
        self.0 >> 30 & 0x1_ffff
    }

    #[inline(always)]
    pub const fn return_slot(self) -> u64 {
        self.0 >> 47
    }
}
