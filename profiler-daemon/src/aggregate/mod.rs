//! Gathers the samples of one generation into a window, and keeps the books.

mod books;
mod selection;
mod window;

pub use books::{Books, Loss};
pub use selection::CgroupSelection;
pub use window::{Identity, OpenWindow, RawSample, RawWindow};
