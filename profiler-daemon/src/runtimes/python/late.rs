//! The walk of a thread that is off its CPU, whose memory the kernel cannot read.

use bytemuck::Zeroable;
use profiler_common::managed::python::{self, Chain, Layout, MAX_FRAMES, MAX_TEXT_BYTES};
use profiler_common::managed::{Note, NoteKind, Word};
use profiler_common::record::Excerpt;

use super::name;
use crate::runtimes::SleeperFrames;
use crate::runtimes::{Memory, Name};

const MAX_TABLE_BYTES: u64 = 60 << 10;

fn read_name(memory: &mut Memory, layout: &Layout, note: Note) -> Option<Name> {
    let (code, mut bytes) = (note.object, Vec::new());
    let mut excerpt = Excerpt {
        first_line: memory.get(code, layout.code_first_line)?,
        minor: layout.minor,
        ..Excerpt::zeroed()
    };
    for (part, offset) in [layout.code_qualified_name, layout.code_file].into_iter().enumerate() {
        let string = memory.word(code, offset)?;
        let (data, len, width) = python::text(layout, string, |it| memory.word(it, 0u8))?;
        excerpt.parts[part] = [len.min(MAX_TEXT_BYTES) as u16, width as u16];
        bytes.extend(memory.bytes(data, excerpt.parts[part][0].into())?);
    }
    let table = memory.word(code, layout.code_lines)?;
    excerpt.parts[2] = [memory.word(table, layout.length)?.min(MAX_TABLE_BYTES) as u16, 1];
    bytes.extend(
        memory.bytes(table.wrapping_add(layout.bytes_data.into()), excerpt.parts[2][0].into())?,
    );
    name((&excerpt, &bytes), note.position)
}

/// Gives the words that the kernel would have put before the native frames, and the notes' names.
pub fn walk(memory: &mut Memory, layout: &Layout, thread_pointer: u64) -> Option<SleeperFrames> {
    let mut chain = Chain::of(layout, thread_pointer, |it| memory.word(it, 0u8))?;
    let (mut words, mut names) = (Vec::new(), Vec::new());
    for depth in 0..=MAX_FRAMES {
        if chain.frame == 0 {
            break;
        }
        let copy =
            memory.bytes(chain.frame, layout.frame_bytes as usize).filter(|_| depth < MAX_FRAMES);
        let step = copy.and_then(|copy| {
            let field = |at: u32| {
                copy.get(at as usize..)
                    .and_then(|it| it.first_chunk())
                    .map_or(0, |it| u64::from_le_bytes(*it))
            };
            chain.step(layout, field, |it| memory.word(it, 0u8))
        });
        let Some((note, anchor)) = step else {
            words.extend(Note::new(NoteKind::PYTHON, 0, 0, 0).words());
            break;
        };
        if note.kind != NoteKind::NONE {
            words.extend(note.words());
            names.extend(read_name(memory, layout, note).map(|it| (note, it)));
        }
        words.extend((anchor != 0).then(|| Word::stack_address(anchor)));
    }
    words.push(Word::stack_address(0));
    Some((words, names))
}
