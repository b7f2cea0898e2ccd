//! Puts an interpreter's frames where its native frames are.

use std::ops::Range;

use profiler_common::frame::Frame;
use profiler_common::managed::{Note, Word};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Part {
    /// With its note, if it has one.
    Native(Frame, Note),
    Interpreted(Note),
}

/// Its buffers are reused.
#[derive(Default)]
pub struct Splicer {
    /// Each frame of the interpreter's with, if a native call began there, an address in that.
    interpreted: Vec<(Note, Option<u64>)>,
    /// Each with its stack pointer, if that is known.
    native: Vec<(Frame, Note, u64)>,
    /// Leaf first.
    pub parts: Vec<Part>,
}

impl Splicer {
    fn parse(&mut self, words: &[Frame]) {
        self.interpreted.clear();
        self.native.clear();
        let (mut words, mut sp, mut is_native) = (words.iter(), 0, false);
        while let Some(&word) = words.next() {
            match Word::of(word) {
                Word::Frame(frame) => self.native.push((frame, Note::NONE, sp)),
                Word::Note(note) => {
                    let note = words.next().map_or(note, |&detail| note.with_detail(detail));
                    match self.native.last_mut() {
                        Some(last) => last.1 = note,
                        None => self.interpreted.push((note, None)),
                    }
                }
                Word::StackAddress(address) if is_native => sp = address,
                Word::StackAddress(0) => is_native = true,
                Word::StackAddress(address) => {
                    self.interpreted
                        .last_mut()
                        .into_iter()
                        .for_each(|it| _ = it.1.get_or_insert(address));
                }
                Word::Detail | Word::Named(_) => {}
            }
        }
    }

    /// `interpreter` is the function of which each native call runs one or more frames.
    pub fn splice(&mut self, words: &[Frame], interpreter: &[Range<Frame>], is_whole: bool) {
        self.parse(words);
        self.parts.clear();
        let is_interpreter = |frame: &Frame| interpreter.iter().any(|it| it.contains(frame));
        let mut rest = &self.interpreted[..];
        let has_anchors = rest.iter().any(|it| it.1.is_some());
        // The innermost call has no frame while it begins and ends.
        let mut is_early = !has_anchors
            && is_whole
            && self.native.iter().filter(|it| is_interpreter(&it.0)).count() == rest.len() + 1;
        for (index, &(frame, note, sp)) in self.native.iter().enumerate() {
            let (taken, replaces) = if has_anchors {
                let last_end = if is_interpreter(&frame) { u64::MAX } else { 0 };
                let end = self.native.get(index + 1).map_or(last_end, |caller| caller.2);
                let next = rest.iter().enumerate().find_map(|(at, it)| Some((at + 1, it.1?)));
                next.filter(|it| it.1 < end)
                    .map_or((0, false), |(count, anchor)| (count, sp <= anchor))
            } else {
                let runs_one =
                    !rest.is_empty() && is_interpreter(&frame) && !std::mem::take(&mut is_early);
                (runs_one.into(), runs_one)
            };
            let taken = rest.split_off(..taken).unwrap_or_default();
            self.parts.extend(taken.iter().map(|it| Part::Interpreted(it.0)));
            self.parts.extend((!replaces).then_some(Part::Native(frame, note)));
        }
        // Where the native walk was cut, the interpreter's own still tells of the rest.
        self.parts.extend(rest.iter().map(|it| Part::Interpreted(it.0)));
    }
}

#[cfg(test)]
mod tests {
    use profiler_common::managed::NoteKind;
    use proptest::prelude::*;

    use super::*;

    const INTERPRETER: Range<Frame> = Frame(0)..Frame(1);

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        /// Each native frame runs some interpreted ones, or none.
        #[test]
        fn the_true_order_comes_back(calls in prop::collection::vec(0..4u64, 1..12), has_anchors: bool) {
            let (mut interpreted, mut native, mut expected) = (Vec::new(), Vec::new(), Vec::new());
            for (depth, count) in (1..).zip(calls) {
                let frame = if count == 0 { Frame(depth) } else { INTERPRETER.start };
                native.extend([Word::stack_address(100 * depth), frame]);
                expected.extend((count == 0).then_some(Part::Native(frame, Note::NONE)));
                for index in 0..if has_anchors { count } else { count.min(1) } {
                    let note = Note::new(NoteKind::PYTHON, depth, index, u64::MAX - index);
                    interpreted.extend(note.words());
                    expected.push(Part::Interpreted(note));
                }
                interpreted.extend((has_anchors && count != 0).then(|| Word::stack_address(100 * depth + 8)));
            }
            let mut splicer = Splicer::default();
            splicer.splice(&[interpreted, vec![Word::stack_address(0)], native].concat(), &[INTERPRETER], true);
            prop_assert_eq!(splicer.parts, expected);
        }
    }
}
