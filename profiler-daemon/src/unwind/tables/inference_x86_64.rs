//! Works out unwind rules for x86-64 code that has none, such as musl, start-up files and
//! hand-written assembly, by following what its instructions do to the stack.
//!
//! The frame is known at each `ret`, and is carried backwards from there. Then it is carried
//! forwards, from those places and from the starts of functions, into code that never returns.

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpAccess, OpKind, Register,
};
use profiler_common::rule::{Kind, Rule};

use super::Rows;

/// Distances below the frame's base, just before an instruction runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Layout {
    sp: Option<i32>,
    fp: Option<i32>,
    /// Of the caller's frame pointer. Zero if that is still in its register.
    fp_slot: i32,
    is_root: bool,
}

const ENTRY: Layout = Layout { sp: Some(8), fp: None, fp_slot: 0, is_root: false };
const ROOT: Layout = Layout { sp: None, fp: None, fp_slot: 0, is_root: true };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Effect {
    None,
    /// The stack grows by this many bytes.
    Grow(i32),
    PushFp,
    PopFp,
    /// To or from this far above the stack pointer.
    SaveFp(i32),
    RestoreFp(i32),
    /// One register becomes the other plus this.
    FpFromSp(i32),
    SpFromFp(i32),
    Leave,
    ZeroFp,
    ClobberFp,
    ClobberSp,
    Call,
    TakeAddress,
    Syscall,
    Test,
    Return,
    Padding,
}

struct Step {
    address: u64,
    effect: Effect,
    falls_through: bool,
    /// Of a direct jump or call, or the address that is taken.
    target: Option<u64>,
}

impl Step {
    /// Whether the code does not tell where it goes on.
    fn leaves(&self) -> bool {
        !self.falls_through && self.target.is_none() && self.effect == Effect::None
    }

    fn enters_target(&self) -> bool {
        matches!(self.effect, Effect::Call | Effect::TakeAddress)
    }
}

fn effect(it: &Instruction, factory: &mut iced_x86::InstructionInfoFactory) -> Effect {
    use Register::{EBP, RBP, RSP};
    let is_watched = |operand| matches!(it.op_register(operand).full_register(), RSP | RBP);
    let is_special = matches!(
        it.mnemonic(),
        Mnemonic::Push
            | Mnemonic::Pop
            | Mnemonic::Pushfq
            | Mnemonic::Popfq
            | Mnemonic::Lea
            | Mnemonic::Leave
            | Mnemonic::Call
            | Mnemonic::Syscall
            | Mnemonic::Test
            | Mnemonic::Ret
            | Mnemonic::Nop
            | Mnemonic::Int3
    );
    if !(is_special || is_watched(0) || is_watched(1)) {
        return Effect::None;
    }
    let register =
        |operand| (it.op_kind(operand) == OpKind::Register).then(|| it.op_register(operand));
    let displaced = |operand, base| {
        let is_plain = it.memory_base() == base && it.memory_index() == Register::None;
        (it.op_kind(operand) == OpKind::Memory && is_plain)
            .then(|| it.memory_displacement64() as i32)
    };
    let immediate = it.try_immediate(1).ok().filter(|_| it.op_count() == 2).map(|it| it as i32);
    let (to, from) = (register(0), register(1));
    let known = match (it.mnemonic(), to, from) {
        (Mnemonic::Push, Some(RBP), _) => Some(Effect::PushFp),
        (Mnemonic::Pop, Some(RBP), _) => Some(Effect::PopFp),
        (Mnemonic::Pop, Some(RSP), _) => Some(Effect::ClobberSp),
        (Mnemonic::Push | Mnemonic::Pop | Mnemonic::Pushfq | Mnemonic::Popfq, ..) => {
            Some(Effect::Grow(-it.stack_pointer_increment()))
        }
        (Mnemonic::Sub, Some(RSP), _) => immediate.map(Effect::Grow),
        (Mnemonic::Add, Some(RSP), _) => immediate.map(|it| Effect::Grow(it.wrapping_neg())),
        (Mnemonic::Lea, Some(RSP), _) => displaced(1, RSP)
            .map(|it| Effect::Grow(it.wrapping_neg()))
            .or(displaced(1, RBP).map(Effect::SpFromFp)),
        (Mnemonic::Lea, Some(RBP), _) => displaced(1, RSP).map(Effect::FpFromSp),
        (Mnemonic::Mov, Some(RBP), Some(RSP)) => Some(Effect::FpFromSp(0)),
        (Mnemonic::Mov, Some(RSP), Some(RBP)) => Some(Effect::SpFromFp(0)),
        (Mnemonic::Mov, None, Some(RBP)) => displaced(0, RSP).map(Effect::SaveFp),
        (Mnemonic::Mov, Some(RBP), None) => displaced(1, RSP).map(Effect::RestoreFp),
        (Mnemonic::Xor, Some(EBP | RBP), _) if to == from => Some(Effect::ZeroFp),
        (Mnemonic::Lea, Some(to), _) if it.is_ip_rel_memory_operand() && to != RBP => {
            Some(Effect::TakeAddress)
        }
        (Mnemonic::Leave, ..) => Some(Effect::Leave),
        (Mnemonic::Call, ..) => Some(Effect::Call),
        (Mnemonic::Syscall, ..) => Some(Effect::Syscall),
        (Mnemonic::Test, Some(Register::EAX | Register::RAX), _) => Some(Effect::Test),
        (Mnemonic::Ret, ..) => Some(Effect::Return),
        (Mnemonic::Nop | Mnemonic::Int3, ..) => Some(Effect::Padding),
        _ => None,
    };
    known.unwrap_or_else(|| {
        let mut writes = |wanted: Register| {
            (0..it.op_count().min(2)).any(|operand| {
                register(operand).is_some_and(|it| it.full_register() == wanted)
                    && !matches!(
                        factory.info(it).op_access(operand),
                        OpAccess::Read | OpAccess::CondRead
                    )
            })
        };
        match (writes(RSP), writes(RBP)) {
            (true, _) => Effect::ClobberSp,
            (_, true) => Effect::ClobberFp,
            _ => Effect::None,
        }
    })
}

fn decode(code: &[u8], start: u64) -> Vec<Step> {
    let mut factory = iced_x86::InstructionInfoFactory::new();
    let steps = Decoder::with_ip(64, code, start, DecoderOptions::NONE).into_iter().map(|it| {
        let stops = matches!(
            it.flow_control(),
            FlowControl::UnconditionalBranch
                | FlowControl::IndirectBranch
                | FlowControl::Return
                | FlowControl::Exception
        );
        let effect = effect(&it, &mut factory);
        let target = if effect == Effect::TakeAddress {
            it.ip_rel_memory_address()
        } else {
            it.near_branch_target()
        };
        Step {
            address: it.ip(),
            effect,
            falls_through: !stops && !matches!(it.mnemonic(), Mnemonic::Hlt | Mnemonic::Int3),
            target: Some(target).filter(|&target| target != 0),
        }
    });
    steps.collect()
}

fn shifted(distance: Option<i32>, by: i32) -> Option<i32> {
    distance?.checked_add(by)
}

impl Layout {
    fn is_usable(&self) -> bool {
        self.is_root || self.fp.is_some() || self.sp.is_some_and(|sp| sp >= 8)
    }

    /// The slot this far above the stack pointer.
    fn slot(&self, above: i32) -> Option<i32> {
        self.sp?.checked_sub(above).filter(|&slot| slot > 8)
    }

    fn after(mut self, effect: Effect) -> Option<Self> {
        if self.is_root {
            return Some(self);
        }
        match effect {
            Effect::Grow(bytes) => self.sp = shifted(self.sp, bytes),
            Effect::PushFp => return self.after(Effect::Grow(8))?.after(Effect::SaveFp(0)),
            Effect::PopFp => return self.after(Effect::RestoreFp(0))?.after(Effect::Grow(-8)),
            Effect::Leave => return self.after(Effect::SpFromFp(0))?.after(Effect::PopFp),
            Effect::SaveFp(above) if self.fp_slot == 0 => self.fp_slot = self.slot(above)?,
            Effect::RestoreFp(above) if self.slot(above) == Some(self.fp_slot) => {
                (self.fp, self.fp_slot) = (None, 0)
            }
            Effect::FpFromSp(offset) => self.fp = shifted(self.sp, offset.checked_neg()?),
            Effect::SpFromFp(offset) => self.sp = shifted(self.fp, offset.checked_neg()?),
            // Only code with no caller may drop the caller's frame pointer.
            Effect::ZeroFp if self.fp_slot == 0 => return Some(ROOT),
            Effect::ZeroFp | Effect::ClobberFp | Effect::RestoreFp(_) => self.fp = None,
            Effect::ClobberSp => self.sp = None,
            _ => {}
        }
        Some(self).filter(Self::is_usable)
    }

    fn before(mut self, effect: Effect) -> Option<Self> {
        match effect {
            Effect::Grow(bytes) => self.sp = shifted(self.sp, bytes.checked_neg()?),
            Effect::PushFp => return self.before(Effect::SaveFp(0))?.before(Effect::Grow(8)),
            Effect::PopFp => return self.before(Effect::Grow(-8))?.before(Effect::RestoreFp(0)),
            Effect::Leave => return self.before(Effect::PopFp)?.before(Effect::SpFromFp(0)),
            Effect::SaveFp(above) if self.slot(above) == Some(self.fp_slot) => self.fp_slot = 0,
            Effect::RestoreFp(above) if self.fp_slot == 0 => {
                (self.fp, self.fp_slot) = (None, self.slot(above)?)
            }
            Effect::FpFromSp(offset) => {
                (self.sp, self.fp) = (self.sp.or(shifted(self.fp, offset)), None)
            }
            Effect::SpFromFp(offset) => {
                (self.sp, self.fp) = (None, self.fp.or(shifted(self.sp, offset)))
            }
            Effect::ZeroFp | Effect::ClobberFp if self.fp_slot == 0 => return None,
            Effect::ZeroFp | Effect::ClobberFp | Effect::RestoreFp(_) => self.fp = None,
            Effect::ClobberSp => self.sp = None,
            // What follows a call that never returns is another function. The stack is aligned at
            // a call and not at an entry, which tells the two apart.
            Effect::Call if self.sp.is_some_and(|sp| sp % 16 != 0) => return None,
            _ => {}
        }
        Some(self).filter(Self::is_usable)
    }

    fn rule(&self, prefers_sp: bool) -> Option<Rule> {
        let (kind, base) = match (self.fp, self.sp) {
            _ if self.is_root => return Some(Rule::of(Kind::ROOT)),
            (_, Some(sp)) if prefers_sp => (Kind::STACK_POINTER, sp),
            (Some(fp), _) => (Kind::FRAME_POINTER, fp),
            (None, sp) => (Kind::STACK_POINTER, sp?),
        };
        Rule::offsets(kind, base.into(), self.fp_slot.into(), 8)
            .filter(|_| (base | self.fp_slot) % 8 == 0)
    }
}

struct Flow {
    steps: Vec<Step>,
    layouts: Vec<Option<Layout>>,
    /// The index of each step's target.
    targets: Vec<Option<u32>>,
    work: Vec<(usize, Layout)>,
}

impl Flow {
    fn new(code: &[u8], start: u64) -> Self {
        let (steps, mut by_offset) = (decode(code, start), vec![None; code.len()]);
        (0..)
            .zip(&steps)
            .for_each(|(index, it)| by_offset[(it.address - start) as usize] = Some(index));
        let target = |step: &Step| *by_offset.get(step.target?.wrapping_sub(start) as usize)?;
        let targets = steps.iter().map(target).collect();
        Self { layouts: vec![None; steps.len()], steps, targets, work: Vec::new() }
    }

    fn jump_from(&self, index: usize) -> Option<usize> {
        self.targets[index].filter(|_| !self.steps[index].enters_target()).map(|it| it as usize)
    }

    fn carry_backwards(&mut self) {
        let all = 0..self.steps.len();
        // The jumps to each step, as a list: the first, and after each jump the next.
        let (mut first, mut next) = (vec![None; all.len()], vec![None; all.len()]);
        for from in all.clone().rev() {
            next[from] = self.jump_from(from).and_then(|to| first[to].replace(from as u32));
        }
        let returns = all.filter(|&index| self.steps[index].effect == Effect::Return);
        self.work.extend(returns.map(|index| (index, ENTRY)));
        while let Some((index, layout)) = self.work.pop() {
            if self.layouts[index].is_some() {
                continue;
            }
            self.layouts[index] = Some(layout);
            let jumping = std::iter::successors(first[index], |&it| next[it as usize]);
            let falling = index.checked_sub(1).filter(|&it| self.steps[it].falls_through);
            for from in jumping.map(|it| it as usize).chain(falling) {
                self.work.extend(layout.before(self.steps[from].effect).map(|it| (from, it)));
            }
        }
    }

    /// Gives `layout` to the instruction, if it has none, and on to those that follow.
    fn carry_forwards(&mut self, from: usize, layout: Layout) {
        self.work.push((from, layout));
        while let Some((index, layout)) = self.work.pop() {
            if index != from && self.layouts[index].is_some() {
                continue;
            }
            let layout = *self.layouts[index].get_or_insert(layout);
            let step = &self.steps[index];
            let Some(after) = layout.after(step.effect) else { continue };
            let next = self.steps.get(index + 1).filter(|_| step.falls_through);
            // Padding after a call means that it does not return.
            let next =
                next.filter(|next| step.effect != Effect::Call || next.effect != Effect::Padding);
            let successors = self.jump_from(index).into_iter().chain(next.map(|_| index + 1));
            self.work
                .extend(successors.filter(|&it| self.layouts[it].is_none()).map(|it| (it, after)));
        }
    }

    fn rows(&self, prefers_sp: bool) -> Rows {
        let rows = self.steps.iter().enumerate().map(|(index, step)| {
            let rule = match self.layouts[index] {
                Some(ENTRY) if self.follows_clone(index) => Rule::offsets(Kind::CLONE, 8, 0, 8),
                layout => layout.and_then(|layout| layout.rule(prefers_sp)),
            };
            (step.address, rule.unwrap_or(Rule::of(Kind::UNDESCRIBED)))
        });
        let mut rows: Rows = rows.collect();
        rows.dedup_by_key(|row| row.1);
        rows
    }

    /// Instructions that are called, or have their address taken.
    fn called(&self) -> Vec<usize> {
        let called = self.steps.iter().zip(&self.targets).filter(|it| it.0.enters_target());
        called.filter_map(|it| Some((*it.1)? as usize)).collect()
    }

    /// Carries the frame from returns, from `entries`, and from where a frame pointer is set up.
    fn carry_everywhere(&mut self, entries: Vec<usize>) {
        self.carry_backwards();
        let prologues = self.steps.windows(2).enumerate().filter_map(|(index, pair)| {
            ([pair[0].effect, pair[1].effect] == [Effect::PushFp, Effect::FpFromSp(0)])
                .then_some(index)
        });
        for index in entries.into_iter().chain(prologues) {
            self.layouts[index].get_or_insert(ENTRY);
        }
        for index in 0..self.steps.len() {
            let is_open = |it: usize| self.layouts.get(it).is_some_and(Option::is_none);
            if (is_open(index + 1) || self.jump_from(index).is_some_and(is_open))
                && let Some(layout) = self.layouts[index]
            {
                self.carry_forwards(index, layout);
            }
        }
    }

    /// Whether this instruction is the test of `clone`'s result, where the child's stack is empty.
    fn follows_clone(&self, index: usize) -> bool {
        let rest = &self.steps[index..];
        let child_starts =
            || rest.len() <= 4 || rest.iter().take(6).any(|it| it.effect == Effect::ZeroFp);
        index > 0
            && (self.steps[index - 1].effect, rest[0].effect) == (Effect::Syscall, Effect::Test)
            && child_starts()
    }
}

/// Rows for all of `code`. Where nothing can be told, the frame pointer is all there is to go by.
pub fn infer(code: &[u8], start: u64) -> Rows {
    let mut flow = Flow::new(code, start);
    flow.carry_everywhere(flow.called());
    flow.rows(false)
}

/// As [`infer`], for a JIT compiler's code, which takes the addresses of its labels too.
pub fn infer_generated(code: &[u8], start: u64) -> Rows {
    let mut flow = Flow::new(code, start);
    flow.carry_everywhere(Vec::new());
    flow.rows(false)
}

/// As [`infer`], for one function of .NET's, with its exception handlers.
pub fn infer_method(code: &[u8], start: u64) -> Rows {
    let mut flow = Flow::new(code, start);
    flow.carry_everywhere((0..flow.steps.len()).take(1).collect());
    // What is left is a handler, which has a prologue, or a case of a `switch`.
    let jumps = flow.steps.iter().zip(&flow.layouts).filter(|it| it.0.leaves());
    let in_switch = jumps.filter_map(|it| *it.1).find(|it| it.sp != ENTRY.sp);
    for index in 0..flow.steps.len() {
        let layout = match flow.steps[index].effect {
            Effect::PushFp | Effect::Grow(1..) => Some(ENTRY),
            Effect::Padding => None,
            _ => in_switch,
        };
        if let Some(layout) = layout.filter(|_| flow.layouts[index].is_none()) {
            flow.carry_forwards(index, layout);
        }
    }
    // When a running method is replaced, the new code does not save the old one's frame pointer.
    let moves_sp =
        |it: &Step| matches!(it.effect, Effect::SpFromFp(_) | Effect::Leave | Effect::ClobberSp);
    flow.rows(!flow.steps.iter().any(moves_sp))
}

/// As [`infer`], from the middle of a stub, which has an empty frame when it jumps on.
pub fn infer_stub(code: &[u8], start: u64) -> Rows {
    let mut flow = Flow::new(code, start);
    if let Some(last) = flow.steps.iter_mut().find(|it| !it.falls_through) {
        last.effect = Effect::Return;
    }
    flow.carry_backwards();
    flow.rows(false)
}
