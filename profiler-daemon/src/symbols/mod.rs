//! Names for frames: from symbol tables, DWARF, Go's table and the kernel.

mod debug_files;
pub mod demangle;
mod dwarf;
mod inflate;
mod namer;
mod names;
mod symtab;

pub use debug_files::DebugSources;
pub use namer::Namer;
pub use names::Names;
