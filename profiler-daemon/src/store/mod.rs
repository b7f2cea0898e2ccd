//! Named windows, kept in memory within a budget.

mod archiver;
mod history;
mod stacks;

pub use archiver::Archiver;
pub use history::{History, Segment, Totals, Window};
pub use stacks::{Stacks, StacksReader};
