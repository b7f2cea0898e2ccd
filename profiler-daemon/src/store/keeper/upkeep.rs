//! Decides when each file is packed, sealed, rolled up and removed.

use std::ops::Range;

use anyhow::Result;

use super::{Keeper, Writer};
use crate::clock::HOUR;
use crate::store::bytes::Damaged;
use crate::store::file::{SegmentFile, Stage};
use crate::store::{Segment, tidy};

/// Code is packed when this much has come. A query has to demangle the rest.
const UNPACKED_BYTES: usize = 192 << 10;
const ROLLED_UP_AFTER: u64 = 24 * HOUR;

impl Keeper {
    /// Does what is due for the segment that is being written, and one job on an older one.
    /// The clock has run evenly from `steady_since` to `now`.
    pub fn tidy(&mut self, current: Option<u64>, steady_since: u64, now: u64) {
        if let Some(Writer { id, unpacked_bytes, hour, unsummed_hour, .. }) = self.writer
            && (unpacked_bytes > UNPACKED_BYTES || hour > unsummed_hour)
            && self.files.get(&id).is_some_and(|it| it.retry_at <= now)
        {
            self.attempt(id, now, Self::tidy_writer);
        }
        self.expire(current, steady_since..now);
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

    fn expire(&mut self, current: Option<u64>, steady: Range<u64>) {
        let state = self.history.state();
        let size = |it: &Segment| self.files.get(&it.id).map_or(0, |it| it.bytes);
        let is_deleted = |it: &&Segment| {
            it.problem.is_some()
                && it.unwritten.is_empty()
                && it.file.as_ref().is_some_and(|it| !it.exists())
        };
        let over = self.retention.exceeded_by(&state.segments, size, steady);
        let over = over
            .filter(|it| Some(it.id) != current)
            .chain(state.segments.iter().filter(is_deleted));
        // A segment that was given up before its first write may have left an empty file.
        let orphans = self.files.keys().filter(|&&id| state.segments.iter().all(|it| it.id != id));
        let expired: Vec<u64> = over.map(|it| it.id).chain(orphans.copied()).collect();
        drop(state);
        for id in expired {
            if let Err(error) = self.remove(id) {
                log::warn!("cannot remove {}: {error}", self.directory.file(id).display());
            }
        }
    }
}
