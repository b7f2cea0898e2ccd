//! Names for frames: from symbol tables, DWARF, Go's table and the kernel.

mod debug_files;
pub mod demangle;
mod dwarf;
mod finder;
mod inflate;
mod namer;
mod names;
mod sites;
mod symtab;

pub use debug_files::DebugSources;
pub use finder::Finder;
pub use namer::{HIDDEN, Namer};
pub use names::Names;
pub use sites::{Sought, nearest};
