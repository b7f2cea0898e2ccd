//! The unwind step. It runs in BPF on live memory, and in the daemon on a copy of the stack.

use bytemuck::{Pod, Zeroable};

use crate::arch::{self, HAS_LINK_REGISTER, Registers, SIGNAL_FRAME};
use crate::frame::Frame;
use crate::record::Ending;
use crate::rule::{Kind, Rule};

/// A frame pointer further than this above the stack pointer is taken to be some other value.
const LARGEST_UNDESCRIBED_FRAME: u64 = 1 << 20;
/// How far start-up code moves the stack pointer before its first call.
const ENTRY_SLACK: u64 = 32;

/// Reads words of a thread's stack.
pub trait Stack {
    fn read(&mut self, address: u64) -> Option<u64>;
}

/// The state of a walk: the registers as they were in one frame.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Cursor {
    pub ip: u64,
    pub sp: u64,
    pub fp: u64,
    /// Valid only in an interrupted frame.
    pub link: u64,
    /// The leaf's goroutine, should it be Go code.
    pub goroutine: u64,
    /// The stack pointer with which the process started.
    pub process_stack: u64,
    /// Clears the signature from a signed return address.
    pub address_mask: u64,
    /// 1 if `ip` is a return address, 0 if the frame was interrupted at `ip`.
    pub is_caller: u16,
    /// 1 if the step to this frame followed the frame pointer.
    pub came_by_chain: u16,
    /// How many steps have followed the frame pointer.
    pub chain_steps: u32,
}

impl Cursor {
    #[inline(always)]
    pub const fn new(registers: &Registers, process_stack: u64, address_mask: u64) -> Self {
        Self {
            ip: registers.0[arch::IP],
            sp: registers.0[arch::SP],
            fp: registers.0[arch::FP],
            link: registers.0[arch::LINK],
            goroutine: registers.0[arch::GOROUTINE],
            process_stack,
            address_mask,
            is_caller: 0,
            came_by_chain: 0,
            chain_steps: 0,
        }
    }

    /// The address whose rule and name apply. A call can be its function's last instruction, so
    /// a return address is moved back into the call.
    #[inline(always)]
    pub const fn code_address(&self) -> u64 {
        self.ip.wrapping_sub(self.is_caller as u64)
    }

    /// The frame to report, given the one at [`Self::code_address`] and its rule.
    #[inline(always)]
    pub fn reported(&self, frame: Frame, rule: Rule) -> Frame {
        let no_call_precedes = rule.kind() == Kind::SIGNAL || rule.kind() == Kind::PLANTED;
        if no_call_precedes { Frame(frame.0.wrapping_add(self.is_caller as u64)) } else { frame }
    }

    /// Moves to the caller, or says why the walk ends here and leaves the cursor as it was.
    #[inline(always)]
    pub fn step(&mut self, rule: Rule, stack: &mut impl Stack) -> Result<(), Ending> {
        let (mut fp_slot, mut return_slot) = (rule.fp_slot(), rule.return_slot());
        let base = match rule.kind() {
            // A frame record need not top its frame on arm64, so the chain loses the stack pointer.
            Kind::STACK_POINTER if HAS_LINK_REGISTER && self.came_by_chain != 0 => {
                if fp_slot == 0 {
                    return Err(Ending::NO_UNWIND_INFO);
                }
                self.fp.wrapping_add(fp_slot)
            }
            Kind::STACK_POINTER => self.sp.wrapping_add(rule.base()),
            Kind::FRAME_POINTER | Kind::OTHER_STACK => self.fp.wrapping_add(rule.base()),
            Kind::UNDESCRIBED => {
                self.check_chain()?;
                (fp_slot, return_slot) = (16, 8);
                self.fp.wrapping_add(16)
            }
            Kind::CLONE if self.link != 0 => self.sp.wrapping_add(rule.base()),
            Kind::ROOT | Kind::CLONE => return Err(Ending::WHOLE),
            Kind::PLANTED if self.is_caller != 0 => return Err(Ending::WHOLE),
            Kind::PLANTED => return Err(Ending::NO_UNWIND_INFO),
            Kind::SIGNAL => return self.leave_signal_handler(stack),
            Kind::GO_MORE_STACK => return self.return_to_goroutine(stack),
            Kind::UNREADABLE => return Err(Ending::FILE_UNREADABLE),
            _ => return Err(Ending::UNFINISHED),
        };
        let mut saved = |slot: u64, unsaved: u64| match slot {
            0 => Ok(unsaved),
            _ => stack.read(base.wrapping_sub(slot)).ok_or(Ending::STACK_UNREADABLE),
        };
        if return_slot == 0 && (!HAS_LINK_REGISTER || self.is_caller != 0) {
            return Err(Ending::BAD_FRAME);
        }
        let fp = saved(fp_slot, self.fp)?;
        let return_address = saved(return_slot, self.link)?;
        // Only an interrupted frame can be empty, so a walk climbs its stack and cannot loop.
        if base < self.sp.wrapping_add(self.is_caller as u64) && rule.kind() != Kind::OTHER_STACK {
            return Err(Ending::BAD_FRAME);
        }
        self.land(return_address, base, fp)?;
        if rule.kind() == Kind::UNDESCRIBED {
            self.came_by_chain = 1;
            self.chain_steps = self.chain_steps.wrapping_add(1);
        }
        Ok(())
    }

    /// Moves to a caller with these registers.
    #[inline(always)]
    pub fn land(&mut self, return_address: u64, sp: u64, fp: u64) -> Result<(), Ending> {
        if return_address == 0 {
            return Err(Ending::WHOLE);
        }
        self.ip =
            if HAS_LINK_REGISTER { return_address & self.address_mask } else { return_address };
        (self.sp, self.fp) = (sp, fp);
        (self.is_caller, self.came_by_chain) = (1, 0);
        Ok(())
    }

    #[inline(always)]
    fn check_chain(&self) -> Result<(), Ending> {
        let from_entry = self.process_stack.wrapping_add(ENTRY_SLACK).wrapping_sub(self.sp);
        if from_entry <= 2 * ENTRY_SLACK || (self.fp == 0 && self.came_by_chain != 0) {
            return Err(Ending::WHOLE);
        }
        if self.fp.wrapping_sub(self.sp) > LARGEST_UNDESCRIBED_FRAME || self.fp & 7 != 0 {
            return Err(Ending::NO_UNWIND_INFO);
        }
        Ok(())
    }

    #[inline(always)]
    fn leave_signal_handler(&mut self, stack: &mut impl Stack) -> Result<(), Ending> {
        // On arm64 the kernel tops its frame with a frame record, which the chain leads to.
        if HAS_LINK_REGISTER && self.came_by_chain != 0 {
            return Err(Ending::NO_UNWIND_INFO);
        }
        let mut saved =
            |offset: u64| stack.read(self.sp.wrapping_add(offset)).ok_or(Ending::STACK_UNREADABLE);
        let (fp, link) = (saved(SIGNAL_FRAME.fp)?, saved(SIGNAL_FRAME.link)?);
        let (sp, ip) = (saved(SIGNAL_FRAME.sp)?, saved(SIGNAL_FRAME.ip)?);
        self.resume(ip, sp, fp, link)
    }

    /// Follows `g.m.curg.sched`. Go 1.25 dropped a word from the saved context, which moved the
    /// last two, so both layouts are tried: the right one's goroutine points back to its thread.
    #[inline(always)]
    fn return_to_goroutine(&mut self, memory: &mut impl Stack) -> Result<(), Ending> {
        const G_THREAD: u64 = 48;
        const G_CONTEXT: u64 = 56;
        const M_CURRENT: u64 = 184;
        if self.is_caller == 0 {
            return Err(Ending::NO_UNWIND_INFO);
        }
        let mut field = |base: u64, offset: u64| {
            memory.read(base.wrapping_add(offset)).ok_or(Ending::STACK_UNREADABLE)
        };
        let thread = field(self.goroutine, G_THREAD)?;
        let mut extra = 0;
        let mut current = field(thread, M_CURRENT)?;
        if current == 0 || field(current, G_THREAD)? != thread {
            extra = 8;
            current = field(thread, M_CURRENT + 8)?;
            // The goroutine has been put aside, and the scheduler runs on behalf of none.
            if field(current, G_THREAD) != Ok(thread) {
                return Err(Ending::WHOLE);
            }
        }
        let context = current.wrapping_add(G_CONTEXT);
        let (sp, ip) = (field(context, 0)?, field(context, 8)?);
        let (link, fp) = (field(context, 32 + extra)?, field(context, 40 + extra)?);
        self.resume(ip, sp, fp, link)
    }

    #[inline(always)]
    fn resume(&mut self, ip: u64, sp: u64, fp: u64, link: u64) -> Result<(), Ending> {
        (self.ip, self.sp, self.fp, self.link) = (ip, sp, fp, link);
        (self.is_caller, self.came_by_chain) = (0, 0);
        Ok(())
    }
}
