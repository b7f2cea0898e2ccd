//! The files of history, and how far each has got.

mod upkeep;
mod writing;

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use super::file::{self, Description, SegmentFile, Stage};
use super::{Directory, History, Retention, Segment};
use crate::clock::MINUTE;

const RETRY_AFTER: u64 = MINUTE;

#[derive(Debug)]
pub struct Storage {
    pub directory: Directory,
    pub retention: Retention,
}

struct Stored {
    /// `None` while it cannot be read.
    stage: Option<Stage>,
    bytes: u64,
    retry_at: u64,
}

/// The file that is being written.
struct Writer {
    id: u64,
    file: SegmentFile,
    unpacked_bytes: usize,
    /// The start of the hour of the last window, and of the first that has no sum.
    hour: u64,
    unsummed_hour: u64,
}

pub struct Keeper {
    history: Arc<History>,
    directory: Directory,
    pub retention: Retention,
    /// How much may wait in memory for a disk that takes nothing.
    max_unwritten_bytes: usize,
    files: BTreeMap<u64, Stored>,
    writer: Option<Writer>,
}

impl Keeper {
    /// Enters the files that are there in `history`.
    pub fn new(storage: Storage, history: Arc<History>, max_unwritten_bytes: usize) -> Self {
        let Storage { mut directory, retention } = storage;
        let (found, files) = (std::mem::take(&mut directory.found), BTreeMap::new());
        let mut keeper =
            Self { history, directory, retention, max_unwritten_bytes, files, writer: None };
        for id in found {
            let file = Some(keeper.directory.file(id));
            keeper.history.state().segments.push(Segment { id, file, ..Segment::default() });
            keeper.files.insert(id, Stored { stage: None, bytes: 0, retry_at: 0 });
            keeper.attempt(id, 0, Self::introduce);
        }
        keeper.publish_size();
        keeper
    }

    fn introduce(&mut self, id: u64) -> Result<Option<Stage>> {
        let path = self.directory.file(id);
        let read = SegmentFile::recover(&path).and_then(|file| file.describe());
        let complain = |error: &_| self.history.report_damage(id, file::complaint(&path, error));
        let Some(Description { times, period, stage }) = read.inspect_err(complain)? else {
            return self.remove(id).map(|()| None);
        };
        self.history.update(id, |it| (it.stamped, it.period, it.problem) = (times, period, None));
        Ok(Some(stage))
    }

    /// Does some work on a file, which gives the stage that it has then reached.
    fn attempt(
        &mut self,
        id: u64,
        now: u64,
        work: impl FnOnce(&mut Self, u64) -> Result<Option<Stage>>,
    ) {
        let outcome = work(self, id);
        let Some(stored) = self.files.get_mut(&id) else { return };
        stored.bytes = self.directory.bytes(id).unwrap_or(0);
        match outcome {
            Ok(stage) => stored.stage = stage,
            Err(error) if file::is_damage(&error) => {
                stored.retry_at = u64::MAX;
                self.history.report_damage(id, file::complaint(&self.directory.file(id), &error));
            }
            Err(error) => {
                log::debug!("cannot tidy segment {id} for now: {error}");
                stored.retry_at = now + RETRY_AFTER;
            }
        }
    }

    fn remove(&mut self, id: u64) -> Result<()> {
        self.writer.take_if(|it| it.id == id);
        self.history.state().segments.retain(|it| it.id != id);
        self.files.remove(&id);
        Ok(self.directory.remove(id)?)
    }

    fn publish_size(&self) {
        self.history.state().totals.disk_bytes = self.files.values().map(|it| it.bytes).sum();
    }
}
