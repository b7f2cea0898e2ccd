//! V8, as Node.js builds it.

mod code;
mod functions;
mod heap;
mod layout;
mod positions;

use std::ops::Range;

use profiler_common::cache;
use profiler_common::frame::{Frame, Place};
use profiler_common::managed::{Method, Note, NoteKind, Target, Walker, v8};
use profiler_common::record::Ending;
use profiler_common::step::Cursor;

use self::code::Code;
use self::functions::Functions;
use self::heap::Heap;
use self::layout::Layout;
use super::{Kind, LateTarget, Library, Memory, Name, Opened, Refusal, Runtime, Sighting, Subject};

pub(super) const KIND: Kind = Kind {
    name: "JavaScript",
    library: "libnode.",
    symbol: "v8dbg_SmiTag",
    exports: &[layout::PREFIX, layout::MAJOR, layout::MINOR],
    generates_code: true,
    open,
};

/// Of a function whose code has gone.
const UNKNOWN_TIER: &str = "[JavaScript]";

const PAGE: u64 = 4096;
const PADDING_PAGES: u64 = 4;

struct V8 {
    layout: Layout,
    builtins: Range<Frame>,
    functions: Functions,
}

fn open(library: &Library) -> Opened {
    // They are megabytes of code in one piece, which a stripped file has no name for.
    let builtins = library.frames(&library.exports.undescribed);
    let (version, layout) = Layout::of(library.exports);
    let runtime =
        |layout| V8 { layout, builtins: builtins.clone(), functions: Functions::default() };
    let runtime = super::require_x86_64().and(layout).map(|it| Box::new(runtime(it)) as _);
    Opened { version, own_code: vec![builtins], runtime }
}

impl Runtime for V8 {
    fn attach(&mut self, _: &Subject, memory: &mut Memory) -> Result<Walker, Refusal> {
        memory.word(0, 0u8);
        if memory.is_denied {
            return Err(Refusal::NOT_FOUND);
        }
        let mut walker = Walker::new(Method::V8, self.layout.frames);
        (walker.code_start, walker.code_len) =
            (self.builtins.start.0, self.builtins.end.0.saturating_sub(self.builtins.start.0));
        Ok(walker)
    }

    /// V8 maps its builtins again near the code that it generates. On overlayfs it copies them.
    fn find_copy(&self, mappings: &[cache::Range], memory: &mut Memory) -> Option<(u64, u64)> {
        let first = self.builtins.start.0.next_multiple_of(PAGE);
        let len = self.builtins.end.0.checked_sub(first)?;
        let original = mappings.iter().find_map(|it| {
            Some(first.wrapping_sub(it.bias)).filter(|&at| it.frame(at).is_some())
        })?;
        let is_anonymous =
            |it: &cache::Range| it.frame(it.start) == Some(Frame::anonymous(it.start));
        let alike = mappings.iter().filter(|it| is_anonymous(it) && it.len.abs_diff(len) < len / 2);
        let mut head = |address| memory.get::<[u64; 32]>(address, 0u8);
        // They begin at a page, after some padding.
        let origins = (0..PADDING_PAGES).map(|page| original + page * PAGE);
        itertools::iproduct!(alike.map(|it| it.start), origins)
            .find(|&(copy, origin)| head(copy).is_some_and(|it| Some(it) == head(origin)))
    }

    /// A young function moves within milliseconds, and another may be where the stack points. So it
    /// is believed only if it has the frame's bytecode. Optimised code tells its function itself.
    fn step(
        &mut self,
        frame: Frame,
        cursor: &mut Cursor,
        target: &mut LateTarget,
        note: &mut Note,
    ) -> Result<(), Ending> {
        let (fp, is_builtin) = (cursor.fp, matches!(frame.place(), Place::File(..)));
        let outcome = v8::step(&self.layout.frames, cursor, target, is_builtin, note);
        if note.object != 0 {
            let in_frame = target.slot(fp, v8::BYTECODE).ok();
            let own = Heap { memory: target.memory, layout: &self.layout }.bytecode_of(note.object);
            if own.is_none() || own != in_frame {
                *note = Note::new(note.kind, 0, 0, 0);
            }
        } else if !is_builtin && note.kind == NoteKind::NONE {
            *note = Note::new(NoteKind::COMPILED, 0, 0, 0);
        }
        outcome
    }

    fn name(
        &mut self,
        &Sighting { address, note }: &Sighting,
        memory: &mut Memory,
    ) -> Option<Name> {
        let heap = &mut Heap { memory, layout: &self.layout };
        let shared = Some(note.object).filter(|it| *it != 0);
        if let Some(shared) = shared.filter(|&it| heap.identity(it) != Some(note.check)) {
            return Some(Name {
                tier: UNKNOWN_TIER,
                lines: vec![self.functions.remembered(shared, note.check)?],
            });
        }
        if note.kind == NoteKind::INTERPRETED {
            let position = heap.position_in_bytecode(shared?, note.position);
            let lines = vec![self.functions.line(heap, shared?, position)?];
            return Some(Name { tier: "[JavaScript interpreted]", lines });
        }
        // With no function, a leaf's check is the code that it was at.
        let is_same = shared.is_some()
            || note.check == 0
            || heap.memory.get(address, 0u8) == Some(note.check);
        let code = Code::around(heap, address).filter(|_| is_same);
        code.and_then(|it| it.name(heap, &mut self.functions, shared)).or_else(|| {
            Some(Name {
                tier: UNKNOWN_TIER,
                lines: vec![self.functions.line(heap, shared?, None)?],
            })
        })
    }
}
