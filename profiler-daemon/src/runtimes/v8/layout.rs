//! Where V8 keeps things. It publishes most of that as `v8dbg_` constants, whose names change with
//! its C++ types, and the rest is known by version.

use profiler_common::managed::v8;

use crate::unwind::tables::Exports;

pub const PREFIX: &str = "v8dbg_";
pub const MAJOR: &str = "_ZN2v88internal7Version6major_E";
pub const MINOR: &str = "_ZN2v88internal7Version6minor_E";

/// Byte offsets from tagged pointers, but where it says otherwise.
pub struct Layout {
    pub major: i32,
    pub frames: v8::Layout,
    pub map_type: u32,
    /// These three are types.
    pub first_non_string: u16,
    pub scope_info: u16,
    pub code: u16,
    pub shared_name: u32,
    pub script_source: u32,
    pub script_name: u32,
    pub bytecode_data: u32,
    pub bytecode_positions: u32,
    /// Of its data for deoptimising or, in baseline code, of its bytecode.
    pub code_data: u32,
    pub code_positions: u32,
    pub code_start: u32,
    pub code_flags: u32,
    pub code_size: u32,
    /// In bytes, before the first instruction.
    pub stream_header: u32,
    /// The kind of baseline code. Maglev's and TurboFan's follow.
    pub baseline: u32,
    /// These are indexes in the data for deoptimising.
    pub literals: u32,
    pub inlinings: u32,
    pub function: u32,
    pub is_function_wrapped: bool,
    /// The index of a scope's first variable.
    pub first_variable: u32,
}

impl Layout {
    /// The version as users know it, and the layout or why there is none.
    pub fn of(exports: &Exports) -> (String, Result<Self, String>) {
        let [major, minor] = [MAJOR, MINOR].map(|it| exports.int(it).unwrap_or(0));
        let layout = match major {
            11..=14 => Self::published(exports, major),
            _ => Err("only V8 11 to 14 are supported, as in Node.js 20 to 26".to_owned()),
        };
        (format!("(V8 {major}.{minor})"), layout)
    }

    fn published(exports: &Exports, major: i32) -> Result<Self, String> {
        let constant = |start: &str| {
            let start = format!("{PREFIX}{start}");
            let name = exports
                .symbols
                .range(start.clone()..)
                .next()
                .map(|it| it.0)
                .filter(|it| it.starts_with(&start));
            name.and_then(|it| exports.int(it))
                .map(|it| it as u32)
                .ok_or(format!("it lacks {start}"))
        };
        let field = |name: &str| constant(&format!("class_{name}")).map(|it| it.wrapping_sub(1));
        if constant("SmiShiftSize")? != 31 {
            return Err("builds with compressed pointers are not supported".to_owned());
        }
        let wrapped_function = constant("DeoptimizationDataWrappedSharedFunctionInfoIndex");
        // V8 11 describes `Code` as it was before it lost its instructions.
        let code_field =
            |name: &str, in_11: u32| if major == 11 { Ok(in_11 - 1) } else { field(name) };
        Ok(Self {
            major,
            frames: v8::Layout {
                function_shared: field("JSFunction__shared__")?,
                shared_flags: field("SharedFunctionInfo__flags__")?,
                shared_script: field("SharedFunctionInfo__script_")?,
                script_id: field("Script__line_ends__")?.wrapping_add(8),
            },
            map_type: field("Map__instance_type__")?,
            first_non_string: constant("FirstNonstringType")? as u16,
            scope_info: constant("type_ScopeInfo__")? as u16,
            code: constant("type_Code__")? as u16,
            shared_name: field("SharedFunctionInfo__name_or_scope_info__")?,
            script_source: field("Script__source__")?,
            script_name: field("Script__name__")?,
            bytecode_data: field("BytecodeArray__data__")?,
            bytecode_positions: if major == 11 { 31 } else { 23 },
            code_data: if major == 11 { 15 } else { 7 },
            code_positions: if major == 11 { 23 } else { 15 },
            code_start: code_field("Code__instruction_start__", 40)?,
            code_flags: code_field("Code__flags__", 48)?,
            code_size: code_field("Code__instruction_size__", 56)?,
            stream_header: constant("class_InstructionStream__instruction_start__")?,
            baseline: constant("CodeKindBaseline")?,
            literals: constant("DeoptimizationDataLiteralArrayIndex")?,
            inlinings: constant("DeoptimizationDataInliningPositionsIndex")?,
            is_function_wrapped: wrapped_function.is_ok(),
            function: wrapped_function
                .or_else(|_| constant("DeoptimizationDataSharedFunctionInfoIndex"))?,
            first_variable: constant("scopeinfo_idx_first_vars")?,
        })
    }
}
