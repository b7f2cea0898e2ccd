//! Gathers the samples of one generation into a window, and keeps the books.

mod books;
mod pods;
mod selection;
mod window;

pub use books::{Books, Loss};
pub use pods::{Pod, Pods};
pub use selection::CgroupSelection;
pub use window::{Identity, OpenWindow, RawSample, RawWindow};
