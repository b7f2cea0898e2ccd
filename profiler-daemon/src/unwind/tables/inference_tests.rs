//! Both analysers on functions that are assembled here, whose frames are known at each instruction.

use profiler_common::rule::{Kind, Rule};
use proptest::prelude::*;

use super::Rows;

/// The arm64 one needs no library, so it is tested on either machine.
#[cfg(not(target_arch = "aarch64"))]
#[path = "inference_aarch64.rs"]
mod aarch64;
#[cfg(target_arch = "aarch64")]
use super::inference as aarch64;

const START: u64 = 0x1000;

#[derive(Clone, Debug)]
struct Shape {
    has_frame_pointer: bool,
    saved_registers: u8,
    /// In units of 16 bytes.
    locals: u8,
    /// Whether each instruction of the body is a call.
    body: Vec<bool>,
    has_early_return: bool,
}

fn shapes() -> impl Strategy<Value = Vec<Shape>> {
    let parts =
        (any::<bool>(), 0..4u8, 0..7u8, prop::collection::vec(any::<bool>(), 0..4), any::<bool>());
    let shape =
        parts.prop_map(|(has_frame_pointer, saved_registers, locals, body, has_early_return)| {
            Shape { has_frame_pointer, saved_registers, locals, body, has_early_return }
        });
    prop::collection::vec(shape, 1..6)
}

/// Distances below the frame's base, as the machine would have them. Zero is unset, or unsaved.
#[derive(Clone, Copy, Debug, Default)]
struct Frame {
    sp: u64,
    fp: u64,
    fp_slot: u64,
    return_slot: u64,
}

#[derive(Default)]
struct Program {
    code: Vec<u8>,
    frame: Frame,
    before_each: Vec<(u64, Frame)>,
}

impl Program {
    fn emit(&mut self, bytes: &[u8], effect: impl FnOnce(&mut Frame)) {
        self.before_each.push((START + self.code.len() as u64, self.frame));
        self.code.extend(bytes);
        effect(&mut self.frame);
    }

    fn check(&self, rows: &Rows) {
        for &(address, frame) in &self.before_each {
            let rule: Rule = rows.iter().rfind(|row| row.0 <= address).unwrap().1;
            let base = match rule.kind() {
                Kind::STACK_POINTER => frame.sp,
                Kind::FRAME_POINTER if frame.fp != 0 => frame.fp,
                kind => panic!("{kind:?} at {address:#x}, in {frame:?}"),
            };
            let found = [rule.base(), rule.fp_slot(), rule.return_slot()];
            assert_eq!(found, [base, frame.fp_slot, frame.return_slot], "at {address:#x}");
        }
    }
}

fn assemble_aarch64(shape: &Shape, out: &mut Program) {
    let mut emit = |word: u32, effect: &dyn Fn(&mut Frame)| out.emit(&word.to_le_bytes(), effect);
    let (locals, pairs) = (16 * u32::from(shape.locals), u32::from(shape.saved_registers));
    let is_leaf = !shape.body.contains(&true) && !shape.has_frame_pointer;
    if shape.has_early_return {
        // cbnz x0, past the ret
        [0xb500_0040, 0xd65f_03c0].into_iter().for_each(|word| emit(word, &|_| ()));
    }
    if !is_leaf {
        emit(0xa9bf_7bfd, &|it| (it.sp, it.fp_slot, it.return_slot) = (16, 16, 8));
    }
    if shape.has_frame_pointer {
        emit(0x9100_03fd, &|it| it.fp = it.sp);
    }
    (0..pairs).for_each(|_| emit(0xa9bf_53f3, &|it| it.sp += 16));
    emit(0xd100_03ff | locals << 10, &|it| it.sp += u64::from(locals));
    shape
        .body
        .iter()
        .for_each(|&calls| emit(if calls { 0x9410_0000 } else { 0x9100_0400 }, &|_| ()));
    emit(0x9100_03ff | locals << 10, &|it| it.sp -= u64::from(locals));
    (0..pairs).for_each(|_| emit(0xa8c1_53f3, &|it| it.sp -= 16));
    if !is_leaf {
        emit(0xa8c1_7bfd, &|it| *it = Frame::default());
    }
    emit(0xd65f_03c0, &|_| ());
}

#[cfg(target_arch = "x86_64")]
fn assemble_x86_64(shape: &Shape, out: &mut Program) {
    let entry = Frame { sp: 8, return_slot: 8, ..Frame::default() };
    out.frame = entry;
    if shape.has_early_return {
        // test edi, edi; jne past the ret
        [&[0x85, 0xff][..], &[0x75, 1], &[0xc3]].into_iter().for_each(|it| out.emit(it, |_| ()));
    }
    if shape.has_frame_pointer {
        out.emit(&[0x55], |it| (it.sp, it.fp_slot) = (16, 16));
        out.emit(&[0x48, 0x89, 0xe5], |it| it.fp = 16);
    }
    (0..shape.saved_registers).for_each(|number| out.emit(&[0x41, 0x54 + number], |it| it.sp += 8));
    let locals = 16 * shape.locals + (out.frame.sp % 16) as u8;
    out.emit(&[0x48, 0x83, 0xec, locals], |it| it.sp += u64::from(locals));
    for &calls in &shape.body {
        out.emit(if calls { &[0xe8, 0, 0, 0x10, 0] } else { &[0x48, 0xff, 0xc0] }, |_| ());
    }
    out.emit(&[0x48, 0x83, 0xc4, locals], |it| it.sp -= u64::from(locals));
    (0..shape.saved_registers).rev().for_each(|it| out.emit(&[0x41, 0x5c + it], |it| it.sp -= 8));
    if shape.has_frame_pointer {
        out.emit(&[0x5d], |it| *it = entry);
    }
    out.emit(&[0xc3], |_| ());
}

proptest! {
    #![proptest_config(crate::testing::seeded())]
    #[test]
    fn each_arm64_instruction_gets_its_true_frame(shapes in shapes()) {
        let mut program = Program::default();
        shapes.iter().for_each(|shape| assemble_aarch64(shape, &mut program));
        program.check(&aarch64::infer(&program.code, START));
    }

    #[cfg(target_arch = "x86_64")]
    #[test]
    fn each_x86_64_instruction_gets_its_true_frame(shapes in shapes()) {
        let mut program = Program::default();
        shapes.iter().for_each(|shape| assemble_x86_64(shape, &mut program));
        program.check(&super::inference::infer(&program.code, START));
    }

    #[test]
    fn any_bytes_give_ordered_rows_inside_them(code in prop::collection::vec(any::<u8>(), 0..400)) {
        for rows in [super::inference::infer(&code, START), aarch64::infer(&code, START)] {
            prop_assert!(rows.is_sorted_by(|a, b| a.0 < b.0));
            prop_assert!(rows.iter().all(|row| (START..START + code.len() as u64).contains(&row.0)));
        }
    }
}
