//! From gimli's rows to our two kinds of rule.

use gimli::{CfaRule, Register, RegisterRule, UnwindExpression, UnwindTableRow};
use profiler_common::arch::{DWARF_FP, DWARF_RETURN_ADDRESS, DWARF_SP, HAS_LINK_REGISTER};
use profiler_common::rule::{Kind, Rule};

use crate::unwind::full_rule::{Operand, Recovery};

type Row = UnwindTableRow<usize>;

pub fn compact(row: &Row) -> Rule {
    let (mut fp, mut return_address, mut moves_sp) = (None, None, false);
    for (register, rule) in row.registers() {
        match register.0 {
            DWARF_FP => fp = Some(rule),
            DWARF_RETURN_ADDRESS => return_address = Some(rule),
            DWARF_SP => moves_sp = true,
            _ => {}
        }
    }
    if return_address == Some(&RegisterRule::Undefined) {
        return Rule::of(Kind::ROOT);
    }
    let slot = |rule: Option<&RegisterRule<usize>>| match rule {
        None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => Some(0),
        Some(&RegisterRule::Offset(offset)) if offset < 0 && offset % 8 == 0 => {
            offset.checked_neg()
        }
        Some(_) => None,
    };
    let plain = || {
        let (kind, base) = match *row.cfa() {
            CfaRule::RegisterAndOffset { register: Register(DWARF_SP), offset } => {
                (Kind::STACK_POINTER, offset)
            }
            CfaRule::RegisterAndOffset { register: Register(DWARF_FP), offset } => {
                (Kind::FRAME_POINTER, offset)
            }
            _ => return None,
        };
        let return_slot = slot(return_address).filter(|&slot| HAS_LINK_REGISTER || slot != 0)?;
        Rule::offsets(kind, base, slot(fp)?, return_slot).filter(|_| !moves_sp && base % 8 == 0)
    };
    plain().unwrap_or(Rule::of(Kind::COMPLEX))
}

/// The base of a row and how it recovers each register. `code` gives an expression's bytes.
pub fn full(
    row: &Row,
    code: impl Fn(&UnwindExpression<usize>) -> Option<Vec<u8>>,
) -> Option<(Operand, Vec<(u16, Recovery)>)> {
    let expression = |expression| code(expression).map(Operand::Expression);
    let base = match row.cfa() {
        CfaRule::RegisterAndOffset { register, offset } => {
            Operand::RegisterPlus(register.0, *offset)
        }
        CfaRule::Expression(it) => expression(it)?,
    };
    let registers = row.registers().map(|(register, rule)| {
        let recovery = match rule {
            RegisterRule::SameValue => Recovery::Is(Operand::RegisterPlus(register.0, 0)),
            RegisterRule::Register(other) => Recovery::Is(Operand::RegisterPlus(other.0, 0)),
            RegisterRule::Offset(offset) => Recovery::SavedAt(Operand::BasePlus(*offset)),
            RegisterRule::ValOffset(offset) => Recovery::Is(Operand::BasePlus(*offset)),
            RegisterRule::Expression(it) => Recovery::SavedAt(expression(it)?),
            RegisterRule::ValExpression(it) => Recovery::Is(expression(it)?),
            _ => Recovery::Unknown,
        };
        Some((register.0, recovery))
    });
    Some((base, registers.collect::<Option<_>>()?))
}
