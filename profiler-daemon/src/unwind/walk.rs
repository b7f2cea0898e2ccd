//! The daemon's walk of a copied stack, which can stop for want of a rule and go on later.

use profiler_common::arch::{DWARF_FP, DWARF_RETURN_ADDRESS, DWARF_SP};
use profiler_common::cache::Range;
use profiler_common::frame::{Frame, Place};
use profiler_common::managed::Word;
use profiler_common::record::{Ending, MAX_USER_FRAMES, MAX_USER_WORDS, Miss};
use profiler_common::rule::{Kind, Rule};
use profiler_common::step::Cursor;

use super::StackCopy;
use super::full_rule::{FullRule, Known};

/// An answer that may not be there yet.
pub enum Lookup<T> {
    Found(T),
    /// There is none, and this is what that means for the stack.
    Fails(Ending),
    Pending,
}

/// Where a walk gets its mappings and rules.
pub trait Source {
    /// The mapping of an address. `is_sure` unless the address came from a guess.
    fn range(&mut self, address: u64, is_sure: bool) -> Lookup<Range>;
    fn rule(&mut self, frame: Frame) -> Lookup<Rule>;
    fn full_rule(&mut self, frame: Frame) -> Lookup<&FullRule>;

    /// Whether only the process's runtime can step over a frame.
    fn is_managed(&self, _frame: Frame) -> bool {
        false
    }
}

pub enum Progress {
    Done(Ending),
    Waiting,
    /// The cursor is at a frame for which [`Source::is_managed`].
    InRuntime,
}

macro_rules! found {
    ($lookup:expr) => {
        match $lookup {
            Lookup::Found(value) => value,
            Lookup::Fails(ending) => return Err(Progress::Done(ending)),
            Lookup::Pending => return Err(Progress::Waiting),
        }
    };
}

/// How many frames the last replay went over, and the registers there. The next goes on from that.
type Replayed = Option<Box<(usize, Known)>>;

#[derive(Clone)]
pub struct Walk {
    pub miss: Miss,
    /// The kernel's frames, then the user frames so far.
    pub frames: Vec<Frame>,
    pub kernel_frames: usize,
}

impl Walk {
    pub fn advance(&mut self, source: &mut impl Source, stack: &mut StackCopy) -> Progress {
        let (mut range, mut replayed) = (Range { start: 0, len: 0, bias: 0 }, None);
        loop {
            match self.step(source, stack, &mut range, &mut replayed) {
                Ok(()) => {}
                Err(Progress::Done(ending)) => return Progress::Done(stack.explain(ending)),
                Err(progress) => return progress,
            }
        }
    }

    #[inline]
    fn step(
        &mut self,
        source: &mut impl Source,
        stack: &mut StackCopy,
        range: &mut Range,
        replayed: &mut Replayed,
    ) -> Result<(), Progress> {
        // Notes come before a stack's native frames only where those need their addresses.
        let words = &self.frames[self.kernel_frames..];
        let has_addresses = words.first().is_some_and(|it| it.place() == Place::Runtime);
        if words.len() >= MAX_USER_FRAMES
            && (words.len() >= MAX_USER_WORDS
                || words.iter().all(|it| it.place() != Place::Runtime))
        {
            return Err(Progress::Done(Ending::TOO_DEEP));
        }
        let cursor = self.miss.cursor;
        if range.frame(cursor.code_address()).is_none() {
            *range = found!(source.range(cursor.code_address(), cursor.came_by_chain == 0));
        }
        let frame =
            range.frame(cursor.code_address()).ok_or(Progress::Done(Ending::UNKNOWN_CODE))?;
        if self.miss.registers.is_32_bit() {
            self.frames.push(frame);
            return Err(Progress::Done(Ending::NOT_64_BIT));
        }
        if source.is_managed(frame) {
            return Err(Progress::InRuntime);
        }
        let rule = match frame.place() {
            Place::File(..) => found!(source.rule(frame)),
            _ => Rule::of(Kind::UNDESCRIBED),
        };
        let outcome = match rule.kind() {
            Kind::COMPLEX => self.step_by_full_rule(frame, source, stack, replayed),
            _ => self.miss.cursor.step(rule, stack).map_err(Progress::Done),
        };
        if !matches!(outcome, Err(Progress::Waiting)) {
            self.frames.extend(has_addresses.then(|| Word::stack_address(cursor.sp)));
            self.frames.push(cursor.reported(frame, rule));
        }
        outcome
    }

    fn step_by_full_rule(
        &mut self,
        frame: Frame,
        source: &mut impl Source,
        stack: &mut StackCopy,
        replayed: &mut Replayed,
    ) -> Result<(), Progress> {
        let followed = Known::of_cursor(&self.miss.cursor);
        let caller = match found!(source.full_rule(frame)).apply(&followed, stack) {
            Err(Ending::UNSUPPORTED_RULE) => {
                let known = self.replay(source, stack, replayed.as_deref())?;
                *replayed = Some(Box::new((self.frames.len(), known)));
                found!(source.full_rule(frame)).apply(&known, stack)
            }
            caller => caller,
        };
        let mut land = |caller: Known| {
            let (ip, sp) = (caller.get(DWARF_RETURN_ADDRESS)?, caller.get(DWARF_SP)?);
            let cursor: &mut Cursor = &mut self.miss.cursor;
            // A rule may switch stacks, as `longjmp` does, but it must lead somewhere.
            if (ip, sp) == (cursor.ip, cursor.sp) {
                return Err(Ending::BAD_FRAME);
            }
            cursor.land(ip, sp, caller.get(DWARF_FP).unwrap_or(0))
        };
        caller.and_then(&mut land).map_err(Progress::Done)
    }

    /// Recovers every register of the current frame, by going over the frames below it again.
    fn replay(
        &self,
        source: &mut impl Source,
        stack: &mut StackCopy,
        last: Option<&(usize, Known)>,
    ) -> Result<Known, Progress> {
        let (start, mut known) =
            last.copied().unwrap_or((self.kernel_frames, Known::all(&self.miss.registers)));
        let below = self.frames[start..].iter().filter(|it| it.place() != Place::Runtime);
        // Ask for all of their rules at once.
        let pending = below.clone().filter(|&&it| matches!(source.full_rule(it), Lookup::Pending));
        if pending.count() != 0 {
            return Err(Progress::Waiting);
        }
        for &frame in below {
            known = found!(source.full_rule(frame)).apply(&known, stack).map_err(Progress::Done)?;
        }
        match known.get(DWARF_SP) == Ok(self.miss.cursor.sp) {
            true => Ok(known),
            false => Err(Progress::Done(Ending::UNSUPPORTED_RULE)),
        }
    }
}
