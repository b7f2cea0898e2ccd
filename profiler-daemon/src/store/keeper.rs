//! Writes segments to the disk, tidies them, and removes them when their time or room is up.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;

use super::bytes::Damaged;
use super::file::{self, Description, SegmentFile, Stage};
use super::history::Batch;
use super::{Directory, History, Segment, tidy};
use crate::aggregate::Loss;
use crate::clock::{HOUR, MINUTE};

/// Code is packed when this much has come. A query has to demangle the rest.
const UNPACKED_BYTES: usize = 192 << 10;
const ROLLED_UP_AFTER: u64 = 24 * HOUR;
/// A clock that has just been set, as at boot, is not trusted with deleting anything.
const SETTLED_AFTER: u64 = 10 * MINUTE;
const RETRY_AFTER: u64 = MINUTE;

#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub nanoseconds: u64,
    pub bytes: u64,
}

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

fn unwritten_bytes(segment: &Segment) -> usize {
    segment.unwritten.iter().map(|batch| batch.bytes()).sum()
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

    /// Whether the next window should start a segment, as this one is large or cannot be written.
    pub fn has_had_enough(&mut self, id: u64) -> bool {
        if let Some(stored) = self.files.get_mut(&id) {
            match self.directory.bytes(id) {
                Ok(bytes) => stored.bytes = bytes,
                Err(error) => {
                    let complaint = file::complaint(&self.directory.file(id), &error.into());
                    self.history.report_damage(id, complaint);
                }
            }
        }
        let is_stuck = |it: &mut Segment| {
            it.is_cut || it.problem.is_some() || unwritten_bytes(it) > self.max_unwritten_bytes / 2
        };
        self.history.update(id, is_stuck).unwrap_or(true)
            || self.files.get(&id).is_some_and(|it| it.bytes > self.segment_bytes())
    }

    /// The oldest goes whole, so this is how far under its budget history can fall.
    fn segment_bytes(&self) -> u64 {
        self.retention.bytes / 8
    }

    /// Writes all that is waiting, as far as the disk takes it.
    pub fn write(&mut self) {
        let waiting = |it: &&Segment| !it.unwritten.is_empty() && it.problem.is_none();
        let segments: Vec<Segment> =
            self.history.state().segments.iter().filter(waiting).cloned().collect();
        let mut failure = None;
        for segment in &segments {
            match self.write_segment(segment) {
                Err(error) if file::is_damage(&error) => {
                    let complaint = file::complaint(&self.directory.file(segment.id), &error);
                    self.history.report_damage(segment.id, complaint);
                }
                Err(error) => {
                    let folder = self.directory.path().display();
                    failure = Some(format!("cannot write history to {folder}: {error}"));
                    break;
                }
                Ok(()) => {}
            }
        }
        if !segments.is_empty() {
            let before =
                std::mem::replace(&mut self.history.state().totals.write_failure, failure.clone());
            match (before, failure) {
                (None, Some(failure)) => log::warn!("{failure}; the latest stays in memory"),
                (Some(_), None) => log::info!("history is being written again"),
                _ => {}
            }
        }
        self.drop_unwritten_beyond(self.max_unwritten_bytes);
    }

    fn write_segment(&mut self, segment: &Segment) -> Result<()> {
        let (id, hour) = (segment.id, segment.stamped.start / HOUR * HOUR);
        let writer = match self.writer.take().filter(|it| it.id == id) {
            Some(writer) => writer,
            None => {
                self.directory.claim()?;
                let file = SegmentFile::write(&self.directory.file(id), false)?;
                self.files.entry(id).or_insert(Stored {
                    stage: Some(Stage::Open),
                    bytes: 0,
                    retry_at: 0,
                });
                Writer { id, file, unpacked_bytes: 0, hour, unsummed_hour: hour }
            }
        };
        let Writer { file, unpacked_bytes, hour, .. } = self.writer.insert(writer);
        // One at a time, so that a disk with a little room takes a little.
        for (index, batch) in segment.unwritten.iter().enumerate() {
            let is_first = index == 0 && segment.file.is_none();
            file.in_transaction(|| {
                if is_first {
                    file.put_header(segment.stamped.start, segment.period, Stage::Open)?;
                }
                file.put_batch(batch)
            })?;
            *unpacked_bytes += batch.code.len();
            *hour = batch.window.times.start / HOUR * HOUR;
            self.history.update(id, |it| {
                it.unwritten.remove(0);
                it.file.get_or_insert_with(|| self.directory.file(id));
            });
        }
        Ok(())
    }

    /// Gives up the oldest windows that are still in memory, and counts their samples as lost.
    pub fn drop_unwritten_beyond(&mut self, bytes: usize) {
        let state = &mut *self.history.state();
        let mut waiting: usize = state.segments.iter().map(unwritten_bytes).sum();
        state.segments.retain_mut(|segment| {
            let Some(first) = segment.unwritten.first().filter(|_| waiting > bytes) else {
                return true;
            };
            segment.stamped.end = first.window.times.start;
            waiting -= unwritten_bytes(segment);
            let samples =
                |batch: Arc<Batch>| batch.window.counts().map(|it| it.samples).sum::<u64>();
            let lost = segment.unwritten.drain(..).map(samples).sum();
            state.totals.books.reported -= lost;
            state.totals.books.lose(Loss::Unwritable, lost);
            self.writer.take_if(|it| it.id == segment.id);
            segment.is_cut = true;
            segment.file.is_some()
        });
    }

    /// Does what is due for the segment that is being written, and one job on an older one.
    /// The clock has run evenly from `steady_since` to `now`.
    pub fn tidy(&mut self, current: Option<u64>, steady_since: u64, now: u64) {
        if let Some(Writer { id, unpacked_bytes, hour, unsummed_hour, .. }) = self.writer
            && (unpacked_bytes > UNPACKED_BYTES || hour > unsummed_hour)
            && self.files.get(&id).is_some_and(|it| it.retry_at <= now)
        {
            self.attempt(id, now, Self::tidy_writer);
        }
        self.expire(
            current,
            now - steady_since >= SETTLED_AFTER.min(self.retention.nanoseconds),
            now,
        );
        let due = self.files.iter().rev().find_map(|(&id, stored)| {
            let (end, is_done) =
                self.history.update(id, |it| (it.stamped.end, it.unwritten.is_empty()))?;
            let work = match stored.stage {
                None => Self::introduce,
                Some(Stage::Open) if Some(id) != current && is_done => Self::seal,
                Some(Stage::Sealed) if end + ROLLED_UP_AFTER < now && current.is_some() => {
                    Self::roll_up
                }
                _ => return None,
            };
            (stored.retry_at <= now).then_some((id, work))
        });
        if let Some((id, work)) = due {
            self.attempt(id, now, work);
        }
        self.publish_size();
    }

    fn tidy_writer(&mut self, _: u64) -> Result<Option<Stage>> {
        if let Some(writer) = &mut self.writer {
            tidy::pack(&writer.file)?;
            if writer.hour > writer.unsummed_hour {
                tidy::sum_hours(&writer.file, writer.hour)?;
            }
            (writer.unpacked_bytes, writer.unsummed_hour) = (0, writer.hour);
        }
        Ok(Some(Stage::Open))
    }

    fn seal(&mut self, id: u64) -> Result<Option<Stage>> {
        self.writer.take_if(|it| it.id == id);
        let file = SegmentFile::write(&self.directory.file(id), false)?;
        let about = file.describe()?.ok_or(Damaged("it is empty"))?;
        tidy::seal(file, &about).map(|()| Some(Stage::Sealed))
    }

    fn roll_up(&mut self, id: u64) -> Result<Option<Stage>> {
        let path = self.directory.file(id);
        let about = SegmentFile::read(&path)?.describe()?.ok_or(Damaged("it is empty"))?;
        tidy::roll_up(&path, &self.directory.draft(id), &about).map(|()| Some(Stage::RolledUp))
    }

    fn expire(&mut self, current: Option<u64>, trusts_clock: bool, now: u64) {
        let Retention { nanoseconds: kept, bytes: budget } = self.retention;
        // Some room is left for the next window, and for the draft of a roll-up.
        let (mut expired, mut bytes, mut later) = (Vec::new(), self.segment_bytes(), 0);
        for segment in self.history.state().segments.iter().rev() {
            let Segment { id, stamped, .. } = segment;
            let own = self.files.get(id).map_or(0, |it| it.bytes);
            let is_old =
                trusts_clock && !stamped.is_empty() && stamped.end.saturating_add(kept) < now;
            bytes += own;
            let is_over = bytes > budget || later >= kept || is_old;
            let is_gone = segment.problem.is_some()
                && segment.unwritten.is_empty()
                && segment.file.as_ref().is_some_and(|it| !it.exists());
            expired.extend((is_gone || (is_over && Some(*id) != current)).then_some(*id));
            later += stamped.end - stamped.start;
        }
        let known = |id: &u64| self.history.update(*id, |_| ()).is_some();
        expired.extend(self.files.keys().filter(|id| !known(id)));
        for id in expired {
            if let Err(error) = self.remove(id) {
                log::warn!("cannot remove {}: {error}", self.directory.file(id).display());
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
