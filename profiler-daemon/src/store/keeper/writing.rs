//! Moves windows from memory to the disk, and copes with a disk that takes none.

use std::sync::Arc;

use anyhow::Result;

use super::{Keeper, Stored, Writer};
use crate::aggregate::Loss;
use crate::clock::HOUR;
use crate::store::Segment;
use crate::store::file::{self, SegmentFile, Stage};
use crate::store::history::Batch;

fn unwritten_bytes(segment: &Segment) -> usize {
    segment.unwritten.iter().map(|batch| batch.bytes()).sum()
}

impl Keeper {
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
            || self.files.get(&id).is_some_and(|it| it.bytes > self.retention.segment_bytes())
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
            // One sample of a hardware event is stored as many.
            let lost: u64 = segment.unwritten.drain(..).map(samples).sum();
            let lost = lost.min(state.totals.books.reported);
            state.totals.books.reported -= lost;
            state.totals.books.lose(Loss::Unwritable, lost);
            self.writer.take_if(|it| it.id == segment.id);
            segment.is_cut = true;
            segment.file.is_some()
        });
    }
}
