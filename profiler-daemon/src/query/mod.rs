//! Questions to history or to a profile, asked and answered in the API's own messages.

mod call_tree;
mod callers;
mod diff;
mod groups;
mod heat;
mod history;
mod labels;
mod merge;
pub mod messages;
mod pids;
mod selection;
mod source;
mod speller;
pub mod time;
mod timeline;
mod top;
mod windows;

pub use call_tree::{CallTree, Side};
pub use callers::callers;
pub use diff::{Comparison, compare, diff, unabridged};
pub use heat::heat;
pub use labels::{label_names, label_values};
pub use merge::{everything, gathered, merge, roots};
pub use selection::{Selection, parse_matcher};
pub use source::{Cancel, Source};
pub use timeline::timeline;
pub use top::{ranking_by, top};
pub use windows::windows_after;

#[derive(Debug)]
pub enum Error {
    Invalid(String),
    /// The answer would not fit in the memory that a query may take.
    TooLarge,
    Cancelled,
}

type Result<T> = std::result::Result<T, Error>;

impl std::fmt::Display for Error {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(match self {
            Self::Invalid(reason) => reason,
            Self::TooLarge => {
                "the answer has too many distinct rows; choose a shorter range, or group by fewer labels"
            }
            Self::Cancelled => "the query was cancelled",
        })
    }
}

impl std::error::Error for Error {}

/// Of samples, label sets or names, in one query.
const MAX_ROWS: usize = 2_000_000;

fn limit(asked: u32) -> usize {
    if asked == 0 { 100 } else { asked as usize }
}
