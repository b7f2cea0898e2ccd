//! A row of call-frame information with nothing left out, for what the compact rule cannot say.

use gimli::{EndianSlice, EvaluationResult, LittleEndian, Location, Value};
use profiler_common::arch::{self, DWARF_FP, DWARF_REGISTERS, DWARF_RETURN_ADDRESS, DWARF_SP};
use profiler_common::record::Ending;
use profiler_common::step::{Cursor, Stack};
use serde::{Deserialize, Serialize};

/// Expressions come from untrusted files. The longest that linkers write has a dozen.
const MAX_OPERATIONS: u32 = 32;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Operand {
    RegisterPlus(u16, i64),
    /// From the frame's base.
    BasePlus(i64),
    /// Starts with the frame's base on its stack, once that is known.
    Expression(Vec<u8>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Recovery {
    Unknown,
    Is(Operand),
    SavedAt(Operand),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct FullRule {
    /// The file offsets that it covers.
    pub offsets: std::ops::Range<u32>,
    pub base: Operand,
    /// Registers that are not listed keep their value.
    pub registers: Vec<(u16, Recovery)>,
}

/// The registers of a frame by their DWARF numbers, where known.
#[derive(Clone, Copy)]
pub struct Known([Option<u64>; DWARF_REGISTERS.len()]);

impl Known {
    pub fn all(registers: &arch::Registers) -> Self {
        Self(DWARF_REGISTERS.map(|index| Some(registers.0[index])))
    }

    /// Those that every walk follows.
    pub fn of_cursor(cursor: &Cursor) -> Self {
        let mut known = Self([None; _]);
        known.0[usize::from(DWARF_SP)] = Some(cursor.sp);
        known.0[usize::from(DWARF_FP)] = Some(cursor.fp);
        known.0[usize::from(DWARF_RETURN_ADDRESS)] = match arch::HAS_LINK_REGISTER {
            true => (cursor.is_caller == 0).then_some(cursor.link),
            false => Some(cursor.ip),
        };
        known
    }

    pub fn get(&self, register: u16) -> Result<u64, Ending> {
        self.0.get(usize::from(register)).copied().flatten().ok_or(Ending::UNSUPPORTED_RULE)
    }
}

impl FullRule {
    /// The caller's registers. Its instruction pointer is in the return address register.
    pub fn apply(&self, known: &Known, stack: &mut impl Stack) -> Result<Known, Ending> {
        let base = evaluate(&self.base, None, known, stack)?;
        let mut caller = *known;
        caller.0[usize::from(DWARF_SP)] = Some(base);
        for (register, recovery) in &self.registers {
            let Some(slot) = caller.0.get_mut(usize::from(*register)) else { continue };
            let value = match recovery {
                Recovery::Unknown => Err(Ending::UNSUPPORTED_RULE),
                Recovery::Is(operand) => evaluate(operand, Some(base), known, stack),
                Recovery::SavedAt(operand) => evaluate(operand, Some(base), known, stack)
                    .and_then(|address| stack.read(address).ok_or(Ending::STACK_UNREADABLE)),
            };
            if *register == DWARF_RETURN_ADDRESS {
                value?;
            }
            *slot = value.ok();
        }
        Ok(caller)
    }
}

fn evaluate(
    operand: &Operand,
    base: Option<u64>,
    known: &Known,
    stack: &mut impl Stack,
) -> Result<u64, Ending> {
    const UNSUPPORTED: Ending = Ending::UNSUPPORTED_RULE;
    let code = match operand {
        Operand::RegisterPlus(register, offset) => {
            return Ok(known.get(*register)?.wrapping_add_signed(*offset));
        }
        Operand::BasePlus(offset) => {
            return Ok(base.ok_or(UNSUPPORTED)?.wrapping_add_signed(*offset));
        }
        Operand::Expression(code) => EndianSlice::new(code, LittleEndian),
    };
    let encoding = gimli::Encoding { address_size: 8, format: gimli::Format::Dwarf32, version: 4 };
    let mut evaluation = gimli::Expression(code).evaluation(encoding);
    evaluation.set_max_iterations(MAX_OPERATIONS);
    if let Some(base) = base {
        evaluation.set_initial_value(base);
    }
    let mut state = evaluation.evaluate();
    loop {
        state = match state.map_err(|_| UNSUPPORTED)? {
            EvaluationResult::Complete => break,
            EvaluationResult::RequiresRegister { register, .. } => {
                evaluation.resume_with_register(Value::Generic(known.get(register.0)?))
            }
            EvaluationResult::RequiresMemory { address, size: size @ 1..=8, .. } => {
                let word = stack.read(address).ok_or(Ending::STACK_UNREADABLE)?;
                evaluation.resume_with_memory(Value::Generic(word & u64::MAX >> (64 - 8 * size)))
            }
            _ => return Err(UNSUPPORTED),
        };
    }
    match evaluation.as_result() {
        [gimli::Piece { location: Location::Address { address }, .. }] => Ok(*address),
        _ => Err(UNSUPPORTED),
    }
}
