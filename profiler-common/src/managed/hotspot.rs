//! The step over a frame of HotSpot's on x86-64. It looks each address up in the code cache as
//! that is at the moment, so it holds through recompilation and reuse.

use bytemuck::{Pod, Zeroable};

use super::prologue::{follows_call, occurs, return_slot, starts_with};
use super::{Code, Note, NoteKind, Target, land_in_code, return_from_frame, return_from_slot};
use crate::record::Ending;
use crate::step::Cursor;

/// In words from an interpreted frame's pointer.
const SENDER_SP: i64 = -1;
const METHOD: i64 = -3;
const POOL_CACHE: i64 = -6;
const BYTECODE_POINTER: i64 = -8;
const R13: usize = 2;
const RBX: usize = 5;
const RAX: usize = 10;
/// Each goes back by up to 254 segments, of 64 bytes at the least.
const MAX_HOPS: usize = 48;
/// How many words code may have pushed beyond its frame.
const PUSHED_WORDS: u64 = 24;

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Span {
    pub start: u64,
    pub len: u64,
}

#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Heap {
    pub memory: Span,
    /// A byte for each segment, which says how far back to look for the start of its block.
    pub segment_map: u64,
}

/// Addresses, and then sizes and byte offsets.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Layout {
    pub code_cache: Span,
    pub interpreter: Span,
    /// The stub through which native code calls Java.
    pub call_stub: Span,
    pub heaps: [Heap; 4],
    pub segment_shift: u32,
    pub block_header_bytes: u32,
    pub nmethod_bytes: u32,
    /// Whether the code and the deoptimisation handlers are given as offsets in their blob.
    pub has_offsets: u32,
    pub blob_name: u32,
    pub blob_header_size: u32,
    pub blob_frame_size: u32,
    pub blob_frame_complete: u32,
    pub blob_code: u32,
    pub compile_id: u32,
    pub deopt_handlers: [u32; 2],
    pub original_ip: u32,
    pub cache_pool: u32,
    pub pool_holder: u32,
    pub class_name: u32,
    /// Of the 16 random bits that each `Symbol` has.
    pub symbol_hash: u64,
}

impl Layout {
    /// What tells a class from one that had its place, and whose name had its name's place.
    #[inline(always)]
    pub fn class_check(&self, read: impl FnOnce(u64) -> Option<u16>, name: u64) -> Option<u32> {
        Some(name as u32 ^ u32::from(read(name.wrapping_add(self.symbol_hash))?) << 16)
    }
}

impl Span {
    #[inline(always)]
    pub const fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.start) < self.len
    }
}

impl Layout {
    /// The `CodeBlob` that holds an address.
    #[inline(always)]
    pub fn blob(&self, mut read: impl FnMut(u64) -> Option<u64>, address: u64) -> Option<u64> {
        const FREE: u8 = 0xff;
        let heap = self.heaps.iter().find(|it| it.memory.contains(address))?;
        let (start, map) = (heap.memory.start, heap.segment_map);
        let mut segment = address.wrapping_sub(start).wrapping_shr(self.segment_shift);
        for _ in 0..MAX_HOPS {
            match read(map.wrapping_add(segment))? as u8 {
                FREE => break,
                0 => {
                    let block = start.wrapping_add(segment.wrapping_shl(self.segment_shift));
                    return Some(block.wrapping_add(self.block_header_bytes.into()));
                }
                back => segment = segment.wrapping_sub(back.into()),
            }
        }
        None
    }

    /// The address that a blob's field stands for, given the field's word.
    #[inline(always)]
    pub const fn address_in(&self, blob: u64, field: u64) -> u64 {
        if self.has_offsets != 0 { blob.wrapping_add(field as u32 as u64) } else { field }
    }
}

/// A frame's size in words, with its return address.
#[derive(Clone, Copy)]
struct Blob {
    address: u64,
    frame_words: u64,
}

struct Step<'a, T> {
    layout: &'a Layout,
    cursor: &'a mut Cursor,
    target: &'a mut T,
}

/// Moves to the caller of a frame in the code cache.
#[inline(always)]
pub fn step(
    layout: &Layout,
    cursor: &mut Cursor,
    target: &mut impl Target,
    note: &mut Note,
) -> Result<(), Ending> {
    let address = cursor.code_address();
    let mut step = Step { layout, cursor, target };
    if layout.interpreter.contains(address) {
        return step.interpreted(note);
    }
    let blob = layout.blob(|it| step.target.word(it), address).ok_or(Ending::NO_UNWIND_INFO)?;
    let frame_words = (step.field(blob, layout.blob_frame_size)? as i32).max(0) as u64;
    let is_method =
        step.field(blob, layout.blob_header_size)? as u16 == layout.nmethod_bytes as u16;
    let blob = Blob { address: blob, frame_words };
    if is_method { step.compiled(blob, note) } else { step.stub(blob, note) }
}

impl<T: Target> Step<'_, T> {
    #[inline(always)]
    fn field(&mut self, base: u64, offset: u32) -> Result<u64, Ending> {
        self.target.field(base, offset).ok_or(Ending::NO_UNWIND_INFO)
    }

    #[inline(always)]
    fn code(&mut self) -> u64 {
        self.target.word(self.cursor.ip).unwrap_or(0)
    }

    /// The word at an address of the stack, if it could be a return address into Java.
    #[inline(always)]
    fn return_address(&mut self, at: u64) -> Option<u64> {
        self.target.read(at).filter(|it| self.layout.code_cache.contains(*it))
    }

    /// Only the code cache calls into the code cache, but for the call stub.
    #[inline(always)]
    fn land(&mut self, ip: u64, sp: u64, fp: u64) -> Result<(), Ending> {
        if !self.layout.code_cache.contains(ip) {
            return Err(Ending::BAD_FRAME);
        }
        land_in_code(self.cursor, ip, sp, fp)
    }

    #[inline(always)]
    fn interpreted(&mut self, note: &mut Note) -> Result<(), Ending> {
        *note = Note::new(NoteKind::STUB, 0, 0, 0);
        let is_leaf = self.cursor.is_caller == 0;
        if is_leaf && let Some((ip, sp, fp)) = self.entering().or_else(|| self.leaving()) {
            // The caller's stack pointer can be the callee's, while the return address is off it.
            self.cursor.sp = 0;
            return self.land(ip, sp, fp);
        }
        let fp = self.cursor.fp;
        if fp.wrapping_sub(self.cursor.sp) >= 8 * BYTECODE_POINTER.unsigned_abs() {
            let saved = self.target.slot(fp, BYTECODE_POINTER)?;
            // A running frame has it in a register.
            let live = self.target.register(R13);
            let position = if is_leaf && live.abs_diff(saved) < 1 << 16 { live } else { saved };
            let (method, cache) =
                (self.target.slot(fp, METHOD)?, self.target.slot(fp, POOL_CACHE)?);
            let pool = self.field(cache, self.layout.cache_pool)?;
            let class = self.field(pool, self.layout.pool_holder)?;
            let name = self.field(class, self.layout.class_name)?;
            let read = |address| self.target.word(address).map(|it| it as u16);
            let check = self.layout.class_check(read, name).unwrap_or(0);
            *note = Note::new(NoteKind::INTERPRETED, method, position, check.into());
        }
        let (caller_fp, ip) = (self.target.slot(fp, 0)?, self.target.slot(fp, 1)?);
        let sp = self.target.slot(fp, SENDER_SP)?;
        self.land(ip, sp, caller_fp)
    }

    /// The caller, from when it puts its stack pointer in `r13` until the new frame has saved that.
    #[inline(always)]
    fn entering(&mut self) -> Option<(u64, u64, u64)> {
        let (sp, fp, sender_sp) = (self.cursor.sp, self.cursor.fp, self.target.register(R13));
        if sender_sp.wrapping_sub(sp) >= 1 << 16 {
            return None;
        }
        if fp.wrapping_sub(sp) <= 24 {
            return Some((self.target.slot(fp, 1).ok()?, sender_sp, self.target.read(fp)?));
        }
        let has_pushed_fp = self.target.read(sp)? == fp;
        let stacked = self.return_address(sp.wrapping_add(if has_pushed_fp { 8 } else { 0 }));
        let popped =
            Some(self.target.register(RAX)).filter(|it| self.layout.code_cache.contains(*it));
        Some((stacked.or(popped)?, sender_sp, fp))
    }

    /// The caller, during the `pop r13; mov rsp, rbx; jmp r13` that follow `leave`.
    #[inline(always)]
    fn leaving(&mut self) -> Option<(u64, u64, u64)> {
        let (code, Cursor { sp, fp, .. }) = (self.code(), *self.cursor);
        let (popped, sender_sp) = (self.target.register(R13), self.target.register(RBX));
        if starts_with(code, [0x41, 0x5d, 0x48, 0x8b, 0xe3]) {
            return Some((self.target.read(sp)?, sender_sp, fp));
        }
        let has_popped = starts_with(code, [0x48, 0x8b, 0xe3, 0x41, 0xff, 0xe5])
            || starts_with(code, [0x41, 0xff, 0xe5]);
        has_popped.then_some((popped, sender_sp, fp))
    }

    #[inline(always)]
    fn compiled(&mut self, blob: Blob, note: &mut Note) -> Result<(), Ending> {
        let (layout, mut address) = (self.layout, self.cursor.code_address());
        if self.cursor.is_caller != 0 && self.was_deoptimised(blob)? {
            let saved_at = self.field(blob.address, layout.original_ip)? as u32;
            let original = self.target.slot(self.cursor.sp.wrapping_add(saved_at.into()), 0)?;
            address = original.wrapping_sub(1);
        }
        let (position, id) =
            (address.wrapping_sub(blob.address), self.field(blob.address, layout.compile_id)?);
        *note = Note::new(NoteKind::COMPILED, blob.address, position, id);
        if self.cursor.is_caller == 0 {
            let code = self.code();
            // `pop rbp`, after `add rsp`.
            if code as u8 == 0x5d {
                return self.leave_frame(2);
            }
            if let Some(slot) = self.unframed(blob, code)? {
                let at = self.cursor.sp.wrapping_add(8 * slot);
                let ip = self.target.slot(at, 0)?;
                return self.land(ip, at.wrapping_add(8), self.cursor.fp);
            }
        }
        self.leave_frame(blob.frame_words)
    }

    /// Whether the frame's return address has been replaced by a handler's.
    #[inline(always)]
    fn was_deoptimised(&mut self, blob: Blob) -> Result<bool, Ending> {
        let [one, other] = self.layout.deopt_handlers;
        let [one, other] = [self.field(blob.address, one)?, self.field(blob.address, other)?];
        let is_here = |field| self.layout.address_in(blob.address, field) == self.cursor.ip;
        Ok(is_here(one) || is_here(other))
    }

    /// How many words up the return address is, if the caller's frame pointer is in its register.
    #[inline(always)]
    fn unframed(&mut self, blob: Blob, code: u64) -> Result<Option<u64>, Ending> {
        // The safepoint poll before `ret`: `cmp rsp, [r15 + x]; ja`, or in 11 a load and a `test`.
        let is_leaving = code as u8 == 0xc3
            || starts_with(code, [0x49, 0x3b, 0xa7])
            || starts_with(code, [0x49, 0x3b, 0x67])
            || starts_with(code, [0x0f, 0x87]) && (code >> 48) as u8 == 0xc3
            || starts_with(code, [0x41, 0x85, 0x02, 0xc3])
            || starts_with(code, [0x4d, 0x8b, 0x97]) && {
                let next = self.target.word(self.cursor.ip.wrapping_add(7));
                next.is_some_and(|it| starts_with(it, [0x41, 0x85, 0x02, 0xc3]))
            };
        if is_leaving || blob.frame_words == 0 {
            return Ok(Some(0));
        }
        let (layout, ip) = (self.layout, self.cursor.ip);
        let start = layout.address_in(blob.address, self.field(blob.address, layout.blob_code)?);
        let complete = self.field(blob.address, layout.blob_frame_complete)? as i16;
        if ip.wrapping_sub(start) as i64 >= complete.into() {
            return Ok(None);
        }
        let grows =
            |code| starts_with(code, [0x48, 0x83, 0xec]) || starts_with(code, [0x48, 0x81, 0xec]);
        if occurs::<30>(self.target, ip.wrapping_sub(30), grows) {
            return Ok(Some(blob.frame_words.wrapping_sub(1)));
        }
        let follows_push = self.target.word(ip.wrapping_sub(1)).is_some_and(|it| it as u8 == 0x55);
        Ok(Some((follows_push && (grows(code) || return_slot(code) == Some(1))).into()))
    }

    /// Slow paths and intrinsics push a few words, which puts the frame's end further up.
    #[inline(always)]
    fn leave_frame(&mut self, words: u64) -> Result<(), Ending> {
        let last = self.cursor.sp.wrapping_add(8 * words).wrapping_sub(8);
        let found = self.return_address(last).map(|ip| (ip, last));
        let (ip, at) = found.or_else(|| self.search(last)).ok_or(Ending::BAD_FRAME)?;
        let fp = self.target.slot(at, -1)?;
        self.land(ip, at.wrapping_add(8), fp)
    }

    /// The first return address from a place on the stack up, with its own place. The interpreter
    /// pushes its return addresses and jumps.
    #[inline(always)]
    fn search(&mut self, from: u64) -> Option<(u64, u64)> {
        (0..PUSHED_WORDS).map(|pushed| from.wrapping_add(8 * pushed)).find_map(|at| {
            let ip = self.return_address(at)?;
            (self.layout.interpreter.contains(ip) || follows_call(self.target, ip))
                .then_some((ip, at))
        })
    }

    #[inline(always)]
    fn stub(&mut self, blob: Blob, note: &mut Note) -> Result<(), Ending> {
        let name = self.field(blob.address, self.layout.blob_name)?;
        *note = Note::new(NoteKind::STUB, name, 0, 0);
        let is_call_stub = self.layout.call_stub.contains(self.cursor.ip);
        if self.cursor.is_caller != 0 {
            return match blob.frame_words {
                0 if is_call_stub || self.has_own_frame() => {
                    return_from_frame(self.cursor, self.target)
                }
                0 => Err(Ending::NO_UNWIND_INFO),
                words => self.leave_frame(words),
            };
        }
        let is_adapter = self.target.word(name).is_some_and(|it| starts_with(it, *b"I2C/"));
        if is_adapter && let Some((ip, sp, fp)) = self.entering() {
            self.cursor.sp = 0;
            return self.land(ip, sp, fp);
        }
        match return_slot(self.code()) {
            Some(slot) => return_from_slot(self.cursor, self.target, slot),
            None if is_call_stub || self.has_own_frame() => {
                return_from_frame(self.cursor, self.target)
            }
            None => self.leave_frameless(),
        }
    }

    /// Compiled code may leave the frame pointer at the nearest interpreted frame, which is known
    /// by its sender's stack pointer.
    #[inline(always)]
    fn has_own_frame(&mut self) -> bool {
        let Cursor { sp, fp, .. } = *self.cursor;
        let is_near = |sender_sp: u64| sender_sp.wrapping_sub(fp) < 1 << 12;
        fp.wrapping_sub(sp) < 1 << 12
            && self.return_address(fp.wrapping_add(8)).is_some()
            && (fp.wrapping_sub(sp) < 64 || !self.target.slot(fp, SENDER_SP).is_ok_and(is_near))
    }

    #[inline(always)]
    fn leave_frameless(&mut self) -> Result<(), Ending> {
        let Cursor { sp, fp, .. } = *self.cursor;
        // The JVM's own code calls a few stubs, such as the one that flushes new code.
        let top = self.target.slot(sp, 0)?;
        if self.target.code_at(top) == Code::NATIVE {
            return return_from_slot(self.cursor, self.target, 0);
        }
        let (ip, at) = self.search(sp).ok_or(Ending::BAD_FRAME)?;
        self.land(ip, at.wrapping_add(8), fp)
    }
}
