//! What is needed of one JVM's structures, and where its code is.

use bytemuck::Zeroable;
use profiler_common::managed::hotspot::{self, Heap, Span};

use super::structs::Structs;
use crate::runtimes::{Memory, Refusal};

/// Byte offsets, and sizes.
pub struct Layout {
    pub frames: hotspot::Layout,
    /// Whether compressed numbers have no zero bytes.
    pub excludes_zero: bool,
    pub method_constant: u32,
    pub constant_pool: u32,
    pub constant_flags: u32,
    pub constant_code_bytes: u32,
    pub constant_name: u32,
    pub constant_bytes: u32,
    pub pool_bytes: u32,
    pub source_file: SourceFile,
    pub symbol_len: u32,
    pub symbol_text: u32,
    pub nmethod_method: u32,
    pub nmethod_level: u32,
    pub nmethod_sites: u32,
    pub debug_info: DebugInfo,
    pub site_bytes: u32,
    pub site_offset: u32,
    pub site_scope: u32,
}

/// Where the index of a class's file name is.
pub enum SourceFile {
    InClass(u32),
    InPool(u32),
}

/// Where an `nmethod` says that its scopes and their methods are, and that its sites end.
pub enum DebugInfo {
    Inside { scopes: u32, methods: u32, sites_end: u32 },
    Apart { immutable: u32, scopes: u32, mutable: u32, relocation_bytes: u32 },
}

impl Layout {
    pub fn read(memory: &mut Memory, structs: &Structs, major: u32) -> Result<Self, Refusal> {
        let at = |names: &str| {
            structs
                .get(names)
                .ok_or_else(|| Refusal::Problem(format!("it does not describe {names}")))
        };
        let has_offsets = at("CodeBlob::_code_offset").is_ok();
        let frames = hotspot::Layout {
            block_header_bytes: at("HeapBlock")?,
            nmethod_bytes: at("nmethod")?,
            has_offsets: has_offsets.into(),
            blob_name: at("CodeBlob::_name")?,
            blob_header_size: at("CodeBlob::_header_size")?,
            blob_frame_size: at("CodeBlob::_frame_size")?,
            blob_frame_complete: at("CodeBlob::_frame_complete_offset")?,
            blob_code: at("CodeBlob::_code_offset CodeBlob::_code_begin")?,
            compile_id: at("nmethod::_compile_id")?,
            deopt_handlers: [
                at("nmethod::_deopt_handler_offset CompiledMethod::_deopt_handler_begin")?,
                at("nmethod::_deopt_mh_handler_offset CompiledMethod::_deopt_mh_handler_begin")?,
            ],
            original_ip: at("nmethod::_orig_pc_offset")?,
            cache_pool: at("ConstantPoolCache::_constant_pool")?,
            pool_holder: at("ConstantPool::_pool_holder")?,
            class_name: at("Klass::_name")?,
            // It shares the first six bytes with the length and a count of references.
            symbol_hash: if at("Symbol::_length")? == 4 { 2 } else { 4 },
            ..hotspot::Layout::zeroed()
        };
        let debug_info = if has_offsets {
            DebugInfo::Apart {
                immutable: at("nmethod::_immutable_data")?,
                scopes: at("nmethod::_scopes_data_offset")?,
                mutable: at("CodeBlob::_mutable_data")?,
                relocation_bytes: at("CodeBlob::_relocation_size")?,
            }
        } else {
            DebugInfo::Inside {
                scopes: at("CompiledMethod::_scopes_data_begin")?,
                methods: at("nmethod::_metadata_offset")?,
                sites_end: at("nmethod::_dependencies_offset")?,
            }
        };
        let in_pool = at("ConstantPool::_source_file_name_index").map(SourceFile::InPool);
        Ok(Self {
            excludes_zero: major >= 20,
            method_constant: at("Method::_constMethod")?,
            constant_pool: at("ConstMethod::_constants")?,
            constant_flags: at("ConstMethod::_flags._flags ConstMethod::_flags")?,
            constant_code_bytes: at("ConstMethod::_code_size")?,
            constant_name: at("ConstMethod::_name_index")?,
            constant_bytes: at("ConstMethod")?,
            pool_bytes: at("ConstantPool")?,
            source_file: in_pool.or_else(|_| {
                at("InstanceKlass::_source_file_name_index").map(SourceFile::InClass)
            })?,
            symbol_len: at("Symbol::_length")?,
            symbol_text: at("Symbol::_body")?,
            nmethod_method: at("nmethod::_method CompiledMethod::_method")?,
            nmethod_level: at("nmethod::_comp_level")?,
            nmethod_sites: at("nmethod::_scopes_pcs_offset")?,
            debug_info,
            site_bytes: at("PcDesc")?,
            site_offset: at("PcDesc::_pc_offset")?,
            site_scope: at("PcDesc::_scope_decode_offset")?,
            frames: with_code(memory, structs, frames).ok_or(Refusal::NOT_FOUND)?,
        })
    }
}

fn span(start: u64, end: u64) -> Span {
    Span { start, len: end.saturating_sub(start) }
}

/// Adds the addresses of the code, once the JVM has generated its interpreter.
fn with_code(
    memory: &mut Memory,
    structs: &Structs,
    mut frames: hotspot::Layout,
) -> Option<hotspot::Layout> {
    const CALL_STUB_REACH: u64 = 192;
    let queue = structs.variable(memory, "AbstractInterpreter::_code")?;
    let start = memory.word(queue, structs.get("StubQueue::_stub_buffer")?)?;
    let [used, len] = ["StubQueue::_queue_end", "StubQueue::_buffer_limit"]
        .map(|it| memory.get::<u32>(queue, structs.get(it)?));
    // It gives back the room that it has not used when it is done.
    (len?.checked_sub(used?)? < 1024).then_some(())?;
    frames.interpreter = Span { start, len: len?.into() };
    let returns_to: u64 = structs.variable(memory, "StubRoutines::_call_stub_return_address")?;
    frames.call_stub =
        Span { start: returns_to.checked_sub(CALL_STUB_REACH)?, len: 2 * CALL_STUB_REACH };
    let [low, high] =
        ["CodeCache::_low_bound", "CodeCache::_high_bound"].map(|it| structs.variable(memory, it));
    frames.code_cache = span(low?, high?);

    let list = structs.variable(memory, "CodeCache::_heaps")?;
    let count: u32 =
        memory.get(list, structs.get("GrowableArrayBase::_len GenericGrowableArray::_len")?)?;
    let heaps = memory.word(list, structs.get("GrowableArray<int>::_data")?)?;
    for (index, known) in (0..count).zip(&mut frames.heaps) {
        let heap = memory.word(heaps, 8 * index)?;
        let mut bound = |space: &str, bound: &str| {
            memory.word(heap.wrapping_add(structs.get(space)?.into()), structs.get(bound)?)
        };
        let start = bound("CodeHeap::_memory", "VirtualSpace::_low")?;
        let end = bound("CodeHeap::_memory", "VirtualSpace::_high_boundary")?;
        *known = Heap {
            memory: span(start, end),
            segment_map: bound("CodeHeap::_segmap", "VirtualSpace::_low")?,
        };
        frames.segment_shift = memory.get(heap, structs.get("CodeHeap::_log2_segment_size")?)?;
    }
    Some(frames)
}
