//! CPython. The kernel walks its frames and sends what names them, so all that is read of a process
//! is where its threads keep their state.

mod late;
mod layout;
mod lines;
mod slots;

use profiler_common::managed::python::Layout;
use profiler_common::managed::{Method, Walker};
use profiler_common::record::Excerpt;

use super::{Kind, Library, Line, Memory, Name, Opened, Refusal, Runtime, Subject};
use crate::runtimes::SleeperFrames;

pub(super) const KIND: Kind = Kind {
    name: "Python",
    library: "libpython",
    symbol: "_PyEval_EvalFrameDefault",
    exports: &["Py_Version", "_PyRuntime", "Py_NewRef", "PyCMethod_New", "_Py_ForgetReference"],
    generates_code: false,
    open,
};

struct Python(Layout);

fn open(library: &Library) -> Opened {
    let (version, layout) = layout::of(library.exports);
    let own_code = library.exports.function_parts.iter().map(|it| library.frames(it)).collect();
    Opened { version, own_code, runtime: layout.map(|it| Box::new(Python(it)) as _) }
}

impl Runtime for Python {
    fn attach(&mut self, process: &Subject, memory: &mut Memory) -> Result<Walker, Refusal> {
        let slots =
            slots::find(memory, process.thread_pointer, &self.0).ok_or(Refusal::NOT_FOUND)?;
        Ok(Walker::new(Method::PYTHON, Layout { slots, ..self.0 }))
    }

    fn walk_sleeper(
        &mut self,
        walker: &Walker,
        thread_pointer: u64,
        memory: &mut Memory,
    ) -> Option<SleeperFrames> {
        late::walk(memory, walker.layout(), thread_pointer)
    }
}

fn text(bytes: &[u8], width: u16) -> Option<String> {
    let character = |code: &[u8]| {
        let code = code.iter().rfold(0, |code, &byte| code << 8 | u32::from(byte));
        char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER)
    };
    matches!(width, 1 | 2 | 4).then(|| bytes.chunks_exact(width.into()).map(character).collect())
}

/// Names a position in the code object of which the kernel has sent an excerpt.
pub(super) fn name((excerpt, mut bytes): (&Excerpt, &[u8]), position: u32) -> Option<Name> {
    const TIER: &str = "[Python]";
    let [function, file, table] =
        excerpt.parts.map(|[len, width]| bytes.split_off(..usize::from(len)).map(|it| (it, width)));
    let [function, file] = [function?, file?].map(|(bytes, width)| text(bytes, width));
    let (function, file) = (function?, file?);
    // The interpreter's own frame, which checks what `__init__` returns.
    if function == "__init__" && file == function {
        return Some(Name { tier: TIER, lines: Vec::new() });
    }
    let line = lines::find(table?.0, excerpt.minor, excerpt.first_line, position);
    let function = match &*function {
        "<module>" => Line::placed(&function, &file, None),
        _ if function.starts_with('<') => Line::placed(&function, &file, Some(excerpt.first_line)),
        _ => function.into(),
    };
    Some(Name { tier: TIER, lines: vec![Line { function, file: file.into(), line }] })
}
