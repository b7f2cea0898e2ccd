//! The names, files and lines of JavaScript functions.

use std::sync::Arc;

use foldhash::HashMap;

use super::heap::{FIRST_FIELD, Heap};
use crate::runtimes::Line;

const MAX_SOURCE_UNITS: u32 = 64 << 20;
const REMEMBERED_FUNCTIONS: usize = 4096;
/// Each script counts as some lines more than it has.
const REMEMBERED_LINES: usize = 1 << 20;
const LINES_PER_SCRIPT: usize = 64;

struct Script {
    file: Arc<str>,
    first_line: u32,
    line_ends: Box<[u32]>,
}

struct Function {
    name: Arc<str>,
    script: Arc<Script>,
    start: u32,
}

/// Each is known by its address and by what tells it from others that have had that.
#[derive(Default)]
pub struct Functions {
    functions: HashMap<(u64, u32), Function>,
    scripts: HashMap<(u64, i32), Arc<Script>>,
    lines: usize,
}

impl Script {
    fn read(heap: &mut Heap, script: u64) -> Option<Self> {
        let layout = heap.layout;
        let name = heap
            .object(script, layout.script_name)
            .and_then(|it| heap.text(it))
            .unwrap_or_default();
        let (mut line_ends, mut position, mut last) = (Vec::new(), 0u32, 0);
        let source = heap.object(script, layout.script_source)?;
        let has_text = heap.has_text(source);
        let was_read = heap.visit(source, MAX_SOURCE_UNITS, |units| {
            for &unit in units {
                if matches!(unit, 0x0a | 0x0d | 0x2028 | 0x2029)
                    && (last, unit) != (0x0d, 0x0a)
                    && line_ends.len() < REMEMBERED_LINES
                {
                    line_ends.push(position);
                }
                (position, last) = (position.wrapping_add(1), unit);
            }
        });
        // Otherwise it has moved, and the next try will find it.
        was_read.or((!has_text).then_some(()))?;
        let lines_before = heap.small_integer(script, layout.script_name.wrapping_add(8))?;
        Some(Self {
            file: name.strip_prefix("file://").unwrap_or(&name).into(),
            first_line: was_read.map_or(0, |()| lines_before.saturating_add(1).max(1) as u32),
            line_ends: was_read.map(|()| line_ends.into()).unwrap_or_default(),
        })
    }

    fn line(&self, position: u32) -> u32 {
        self.first_line.saturating_add(self.line_ends.partition_point(|&end| end < position) as u32)
    }
}

/// The name of the function that has this `ScopeInfo`, and where it starts. After its variables a
/// scope has its name, and then the name that V8 has inferred from where it is assigned.
fn read_scope(heap: &mut Heap, scope: u64) -> Option<(String, u32)> {
    const MAX_INLINE_NAMES: u32 = 75;
    let slot = |index: u32| FIRST_FIELD.wrapping_add(index.wrapping_mul(8));
    let has_early_position = heap.layout.first_variable > 3;
    let flags = heap.memory.word(scope, slot(0))? >> if has_early_position { 0 } else { 32 };
    let variables = u32::from(u16::try_from(heap.small_integer(scope, slot(2))?).ok()?);
    let names = if variables < MAX_INLINE_NAMES { variables } else { 1 };
    let own = heap.layout.first_variable.wrapping_add(names + variables);
    let inferred = own.wrapping_add(if flags >> 12 & 3 != 0 { 2 } else { 0 });
    let after = inferred.wrapping_add(flags as u32 >> 14 & 1);
    let mut name_in = |index: u32| {
        heap.object(scope, slot(index)).and_then(|it| heap.text(it)).filter(|it| !it.is_empty())
    };
    let name = [(own, inferred), (inferred, after)]
        .into_iter()
        .filter(|it| it.0 != it.1)
        .find_map(|it| name_in(it.0));
    let start = heap.small_integer(scope, slot(if has_early_position { 3 } else { after }))?;
    Some((name.unwrap_or_default(), start as u32))
}

impl Function {
    fn line(&self, position: Option<u32>) -> Line {
        let line = self.script.line(position.unwrap_or(self.start));
        Line { function: self.name.clone(), file: self.script.file.clone(), line }
    }
}

impl Functions {
    /// With no position, that is the line at which the function starts.
    pub fn line(&mut self, heap: &mut Heap, shared: u64, position: Option<u32>) -> Option<Line> {
        let key = (shared, heap.identity(shared)?);
        if !self.functions.contains_key(&key) {
            let function = self.read(heap, shared)?;
            if self.functions.len() >= REMEMBERED_FUNCTIONS {
                self.functions.clear();
            }
            self.functions.insert(key, function);
        }
        Some(self.functions[&key].line(position))
    }

    /// For one that has moved since, or whose process has gone.
    pub fn remembered(&self, shared: u64, identity: u32) -> Option<Line> {
        self.functions.get(&(shared, identity)).map(|it| it.line(None))
    }

    fn read(&mut self, heap: &mut Heap, shared: u64) -> Option<Function> {
        let layout = heap.layout;
        let scope = heap
            .object(shared, layout.shared_name)
            .filter(|&it| heap.type_of(it) == Some(layout.scope_info))?;
        let (name, start) = read_scope(heap, scope)?;
        let address = heap.object(shared, layout.frames.shared_script)?;
        let key = (address, heap.small_integer(address, layout.frames.script_id)?);
        if !self.scripts.contains_key(&key) {
            let script = Script::read(heap, address)?;
            if self.lines > REMEMBERED_LINES {
                *self = Self::default();
            }
            self.lines += script.line_ends.len() + LINES_PER_SCRIPT;
            self.scripts.insert(key, Arc::new(script));
        }
        let script = self.scripts[&key].clone();
        let name = match &*name {
            "" => Line::placed(
                "(anonymous)",
                &script.file,
                Some(script.line(start)).filter(|it| *it != 0),
            ),
            name => name.into(),
        };
        Some(Function { name, script, start })
    }
}
