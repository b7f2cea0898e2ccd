//! Works out unwind rules for arm64 code that has none, such as the vDSO and start-up files. The
//! frame pointer alone would skip the caller of a leaf, which is only in the link register.
//!
//! Each instruction that nothing has reached is tried as a function's entry. The guess stands if
//! every path from there saves the link register before a call, and returns with an empty frame.

use std::collections::BTreeMap;

use profiler_common::rule::{Kind, Rule};

use super::Rows;

const FP: u32 = 29;
const LR: u32 = 30;
const SP: u32 = 31;
/// Bounds the work of guesses that fail.
const MAX_FUNCTION_INSTRUCTIONS: usize = 2048;

/// Distances below the frame's base, just before an instruction runs. A slot of zero is unsaved.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Layout {
    sp: Option<i64>,
    fp: Option<i64>,
    fp_slot: i64,
    return_slot: i64,
}

const ENTRY: Layout = Layout { sp: Some(0), fp: None, fp_slot: 0, return_slot: 0 };

fn bits(word: u32, low: u32, count: u32) -> u32 {
    word >> low & ((1 << count) - 1)
}

fn signed(word: u32, low: u32, count: u32) -> i64 {
    i64::from((word << (32 - low - count)) as i32 >> (32 - count))
}

/// A load or store at the stack pointer.
struct Access {
    /// General registers, lowest address first.
    registers: [Option<u32>; 2],
    is_load: bool,
    offset: i64,
    /// What it then adds to the stack pointer.
    moves: i64,
}

fn access(word: u32) -> Option<Access> {
    let (first, is_vector) = (bits(word, 0, 5), bits(word, 26, 1) == 1);
    let (second, mode, amount) = match bits(word, 27, 3) {
        _ if bits(word, 5, 5) != SP || bits(word, 25, 1) == 1 => return None,
        0b101 => {
            let size = if is_vector { 4 << bits(word, 30, 2) } else { 4 << bits(word, 31, 1) };
            (Some(bits(word, 10, 5)), bits(word, 23, 2), size * signed(word, 15, 7))
        }
        0b111 if bits(word, 24, 1) == 1 => {
            (None, 0, i64::from(bits(word, 10, 12) << bits(word, 30, 2)))
        }
        0b111 if bits(word, 21, 1) == 0 => (None, bits(word, 10, 2), signed(word, 12, 9)),
        _ => return None,
    };
    let is_general = |_: &u32| !is_vector && bits(word, 31, 1) == 1;
    Some(Access {
        registers: [Some(first).filter(is_general), second.filter(is_general)],
        is_load: bits(word, 22, 1) == 1,
        // Modes 1 and 3 move the stack pointer, after and before the access.
        offset: if mode == 1 { 0 } else { amount },
        moves: if mode & 1 == 1 { amount } else { 0 },
    })
}

impl Layout {
    /// `None` if the instruction makes no sense with this layout.
    fn after(mut self, word: u32) -> Option<Self> {
        if let Some(Access { registers, is_load, offset, moves }) = access(word) {
            for (index, register) in (0..).zip(registers) {
                let slot = match register {
                    Some(FP) => &mut self.fp_slot,
                    Some(LR) => &mut self.return_slot,
                    _ => continue,
                };
                let here = self.sp.map(|sp| sp - offset - 8 * index);
                match (is_load, *slot) {
                    (true, 0) => return None,
                    (true, saved) if here == Some(saved) => *slot = 0,
                    (false, 0) => *slot = here.filter(|&it| it > 0)?,
                    _ => {}
                }
            }
            self.fp = self.fp.filter(|_| self.fp_slot != 0);
            self.sp = self.sp.map(|sp| sp - moves);
        } else if word & 0xbf80_0000 == 0x9100_0000 {
            let amount = i64::from(bits(word, 10, 12) << (12 * bits(word, 22, 1)));
            let added = if bits(word, 30, 1) == 0 { amount } else { -amount };
            let source = match bits(word, 5, 5) {
                SP => self.sp,
                FP => self.fp,
                _ => None,
            };
            match bits(word, 0, 5) {
                SP => self.sp = source.map(|it| it - added),
                FP => self.fp = source.map(|it| it - added),
                _ => {}
            }
        } else if word & 0xbfe0_001f == 0x8b20_001f || word & 0xff80_001f == 0x9200_001f {
            // A register is added to the stack pointer, or it is realigned.
            self.sp = None;
        }
        Some(self).filter(|it| it.sp.or(it.fp).is_some_and(|base| base >= 0))
    }

    fn rule(&self) -> Option<Rule> {
        let by_fp = self.fp.map(|base| (Kind::FRAME_POINTER, base));
        let (kind, base) = by_fp.or(self.sp.map(|base| (Kind::STACK_POINTER, base)))?;
        Rule::offsets(kind, base, self.fp_slot, self.return_slot)
    }
}

/// The layouts of a function that starts at `entry`, if one can.
fn follow(
    words: &[u32],
    entry: usize,
    known: &[Option<Layout>],
) -> Option<BTreeMap<usize, Layout>> {
    let (mut found, mut work) = (BTreeMap::new(), vec![(entry, ENTRY)]);
    while let Some((index, layout)) = work.pop() {
        let Some(&word) = words.get(index) else { continue };
        if known[index].is_some() || found.contains_key(&index) {
            continue;
        }
        found.insert(index, layout);
        let after = layout.after(word).filter(|_| found.len() <= MAX_FUNCTION_INSTRUCTIONS)?;
        let (jump, falls_through) = match word {
            _ if word & 0xffff_f000 == 0xd65f_0000 && layout != ENTRY => return None,
            _ if word & 0xfc00_0000 == 0x9400_0000 || word & 0xfeff_f000 == 0xd63f_0000 => {
                // A call overwrites the link register.
                (layout.return_slot != 0).then_some((None, true))?
            }
            _ if word & 0xfe00_0000 == 0xd600_0000
                || word & 0xffe0_0000 == 0xd420_0000
                || word == 0 =>
            {
                (None, false)
            }
            _ if word & 0xfc00_0000 == 0x1400_0000 => (Some(signed(word, 0, 26)), false),
            _ if word & 0xff00_0000 == 0x5400_0000 || word & 0x7e00_0000 == 0x3400_0000 => {
                (Some(signed(word, 5, 19)), true)
            }
            _ if word & 0x7e00_0000 == 0x3600_0000 => (Some(signed(word, 5, 14)), true),
            _ => (None, true),
        };
        let distances = falls_through.then_some(1).into_iter().chain(jump);
        work.extend(
            distances.filter_map(|it| Some((index.checked_add_signed(it as isize)?, after))),
        );
    }
    Some(found)
}

// Their first instruction is tried as an entry in any case.
#[cfg(target_arch = "aarch64")]
pub use {infer as infer_generated, infer as infer_method, infer as infer_stub};

/// Rows for all of `code`. Where nothing can be told, the frame pointer is all there is to go by.
pub fn infer(code: &[u8], start: u64) -> Rows {
    let words: Vec<u32> = code.as_chunks().0.iter().map(|&it| u32::from_le_bytes(it)).collect();
    let mut layouts = vec![None; words.len()];
    // A function starts after a jump, a return, or a call that does not.
    let ends_flow =
        |word: u32| word & 0x7c00_0000 == 0x1400_0000 || word >> 26 == 0x35 || word == 0;
    for entry in (0..words.len()).filter(|&it| it == 0 || ends_flow(words[it - 1])) {
        for (index, layout) in follow(&words, entry, &layouts).unwrap_or_default() {
            layouts[index] = Some(layout);
        }
    }
    let rule = |layout: &Option<Layout>| {
        layout.and_then(|it| it.rule()).unwrap_or(Rule::of(Kind::UNDESCRIBED))
    };
    (start..).step_by(4).zip(layouts.iter().map(rule)).collect()
}
