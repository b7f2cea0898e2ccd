//! The names and lines of Java methods.

use std::sync::Arc;

use foldhash::HashMap;

use super::compressed::Numbers;
use super::layout::{Layout, SourceFile};
use crate::runtimes::{Line, Memory};

pub const REMEMBERED: usize = 4096;
const MAX_SYMBOL_BYTES: usize = 1024;
const MAX_TABLE_BYTES: usize = 16 << 10;
const HAS_LINES: u8 = 1;

pub struct Method {
    /// As a walk makes it, from the address of the class's name.
    pub check: u32,
    /// Its address.
    pub bytecode: u64,
    function: Arc<str>,
    file: Arc<str>,
    lines: Box<[(u16, u16)]>,
}

/// By the address of each.
#[derive(Default)]
pub struct Methods(HashMap<u64, Method>);

impl Method {
    pub fn line(&self, bytecode_index: u32) -> Line {
        let before = self.lines.iter().filter(|it| u32::from(it.0) <= bytecode_index);
        // One that is past the end is a frame's that has not begun.
        let found = before.max_by_key(|it| it.0).filter(|_| bytecode_index <= u16::MAX.into());
        let line = found.or(self.lines.first()).map_or(0, |it| it.1.into());
        Line { function: self.function.clone(), file: self.file.clone(), line }
    }
}

fn symbol(memory: &mut Memory, layout: &Layout, address: u64) -> Option<String> {
    let len = usize::from(memory.get::<u16>(address, layout.symbol_len)?);
    let bytes =
        memory.bytes(address.wrapping_add(layout.symbol_text.into()), len.min(MAX_SYMBOL_BYTES))?;
    (!bytes.is_empty() && !bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into())
}

/// Without what the JVM adds to a class that it generates, which differs from run to run.
fn stable_name(class: &str) -> &str {
    let end = class.find("$$Lambda").map(|start| start + "$$Lambda".len());
    &class[..end.or(class.find("+0x")).unwrap_or(class.len())]
}

impl Methods {
    /// For one that has been unloaded since, or whose process has gone.
    pub fn remembered(&self, address: u64, check: u32) -> Option<&Method> {
        self.0.get(&address).filter(|it| it.check == check)
    }

    pub fn get(&mut self, memory: &mut Memory, layout: &Layout, address: u64) -> Option<&Method> {
        let constant = memory.word(address, layout.method_constant)?;
        let pool = memory.word(constant, layout.constant_pool)?;
        let class = memory.word(pool, layout.frames.pool_holder)?;
        let class_name = memory.word(class, layout.frames.class_name)?;
        let check = layout.frames.class_check(|at| memory.get(at, 0u8), class_name)?;
        let bytecode = constant.wrapping_add(layout.constant_bytes.into());
        // The method that was here may have been unloaded.
        if self.0.get(&address).is_some_and(|it| (it.check, it.bytecode) == (check, bytecode)) {
            return self.0.get(&address);
        }

        let pooled = |memory: &mut Memory, base: u64, offset: u32| {
            let index = u64::from(memory.get::<u16>(base, offset).filter(|it| *it != 0)?);
            let address = memory.word(pool, u64::from(layout.pool_bytes) + 8 * index)?;
            symbol(memory, layout, address)
        };
        let (class_name, name) =
            (symbol(memory, layout, class_name)?, pooled(memory, constant, layout.constant_name)?);
        let file = match layout.source_file {
            SourceFile::InClass(offset) => pooled(memory, class, offset),
            SourceFile::InPool(offset) => pooled(memory, pool, offset),
        };
        let package = &class_name[..class_name.rfind('/').map_or(0, |it| it + 1)];
        let has_lines = memory.get::<u8>(constant, layout.constant_flags)? & HAS_LINES != 0;
        let table =
            bytecode.wrapping_add(memory.get::<u16>(constant, layout.constant_code_bytes)?.into());
        let bytes = memory.stream(table, if has_lines { MAX_TABLE_BYTES } else { 0 });
        let method = Method {
            check,
            bytecode,
            function: format!("{}.{name}", stable_name(&class_name).replace('/', ".")).into(),
            file: file.map(|it| format!("{package}{it}").into()).unwrap_or_default(),
            lines: Numbers { bytes, excludes_zero: layout.excludes_zero }.lines().collect(),
        };
        if self.0.len() >= REMEMBERED {
            self.0.clear();
        }
        Some(self.0.entry(address).insert_entry(method).into_mut())
    }
}
