//! Questions to the history.

mod merge;
pub mod time;
mod top;

pub use merge::{Query, merge};
pub use top::{FunctionCost, top_functions};
