//! History: named windows, in segments that each have a dictionary and a file of their own.

mod archiver;
mod bytes;
mod code;
mod directory;
mod file;
#[cfg(test)]
mod fuzzing;
mod history;
mod keeper;
mod markers;
mod placement;
mod position;
mod reader;
mod recorder;
mod retention;
mod series;
mod tidy;
mod timeline;
mod window;

pub use archiver::{Archiver, Keeping};
pub use code::Code;
pub use directory::Directory;
pub use history::{History, Segment, Totals};
pub use keeper::Storage;
pub use markers::Markers;
pub use position::Position;
pub use reader::{SegmentReader, Wanted};
pub use recorder::{Pace, Recorder};
pub use retention::Retention;
pub use timeline::Timeline;
pub use window::{Entry, Window};
