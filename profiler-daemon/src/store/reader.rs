//! Reads one segment: its file, and then what has not been written to that yet.
//!
//! Trouble with the file ends no query. What can be read is given, and the rest is a warning.

use std::ops::Range;

use anyhow::Result;

use super::bytes::Damaged;
use super::file::{self, Chunks, SegmentFile, Windows};
use super::history::Batch;
use super::{Code, History, Segment, Window, code, series};
use crate::profile::Texts;

const UNSOUND: Damaged = Damaged("names are missing");

pub struct Wanted {
    pub times: Range<u64>,
    pub stacks: bool,
    /// Whether sums of whole hours will do. They have no PIDs.
    pub hours: bool,
}

pub struct SegmentReader<'a> {
    history: &'a History,
    segment: &'a Segment,
    file: Option<SegmentFile>,
    /// The end of the file's last window.
    written: u64,
    pub warning: Option<String>,
}

impl<'a> SegmentReader<'a> {
    pub fn open(history: &'a History, segment: &'a Segment) -> Self {
        let mut reader = Self { history, segment, file: None, written: 0, warning: None };
        let open = |path| {
            let file = SegmentFile::read(path)?;
            Ok((file.end_of(Windows::All)?, Some(file)))
        };
        match segment.file.as_deref().map(open) {
            Some(Ok(opened)) => (reader.written, reader.file) = opened,
            Some(Err(error)) => reader.note(Err(error)),
            None => {}
        }
        reader
    }

    fn note(&mut self, outcome: Result<()>) {
        let (Err(error), Some(path)) = (outcome, &self.segment.file) else { return };
        let warning = file::complaint(path, &error);
        if file::is_damage(&error) || !path.exists() {
            self.history.report_damage(self.segment.id, warning.clone());
        }
        // It may just have expired.
        if self.history.update(self.segment.id, |_| ()).is_some() {
            self.warning.get_or_insert(warning);
        }
    }

    fn unwritten(&self) -> impl Iterator<Item = &'a Batch> + use<'a> {
        let written = self.written;
        self.segment
            .unwritten
            .iter()
            .map(|it| &**it)
            .filter(move |it| it.window.times.end > written)
    }

    fn chunks(&mut self, table: Chunks, mut decode: impl FnMut(&[u8]) -> Option<()>) {
        let mut each = |chunk: &[u8]| Ok(decode(chunk).ok_or(UNSOUND)?);
        let stored = self.file.as_ref().map_or(Ok(()), |file| file.chunks(table, &mut each));
        let outcome = stored.and_then(|()| {
            self.unwritten().try_for_each(|batch| match table {
                Chunks::Series => each(&batch.series),
                Chunks::Code => each(&batch.code),
            })
        });
        self.note(outcome);
    }

    /// After damage, windows may refer to more series than these.
    pub fn series(&mut self) -> Texts {
        let mut all = Texts::default();
        self.chunks(Chunks::Series, |chunk| series::decode(chunk, &mut all));
        all
    }

    /// After damage, windows may refer to more stacks than these.
    pub fn code(&mut self) -> Code {
        let mut all = Code::default();
        self.chunks(Chunks::Code, |chunks| code::decode(chunks, &mut all));
        all
    }

    /// Gives each window that overlaps the wanted times, in no order. Fails only if `each` does.
    pub fn windows<E: std::error::Error + Send + Sync + 'static>(
        &mut self,
        wanted: &Wanted,
        mut each: impl FnMut(Window<&[u8]>) -> Result<(), E>,
    ) -> Result<(), E> {
        let shift = self.segment.shift;
        let stamped =
            wanted.times.start.saturating_add(shift)..wanted.times.end.saturating_add(shift);
        let mut place = |window: Window<&[u8]>| {
            let [start, end] =
                [window.times.start, window.times.end].map(|it| it.saturating_sub(shift));
            each(Window { times: start..end, ..window })
        };
        let stored = self.file.as_ref().map(|it| stored_windows(it, &stamped, wanted, &mut place));
        if let Some(Err(error)) = stored {
            match error.downcast() {
                Ok(refusal) => return Err(refusal),
                Err(trouble) => self.note(Err(trouble)),
            }
        }
        let windows = self.unwritten().map(|batch| batch.window.borrowed());
        windows
            .filter(|it| it.times.start < stamped.end && stamped.start < it.times.end)
            .try_for_each(place)
    }
}

fn stored_windows<E: std::error::Error + Send + Sync + 'static>(
    file: &SegmentFile,
    times: &Range<u64>,
    wanted: &Wanted,
    each: &mut impl FnMut(Window<&[u8]>) -> Result<(), E>,
) -> Result<()> {
    let (mut gaps, mut from, mut outcome) = (Vec::new(), times.start, Ok(()));
    let changed = || Err(Damaged("a window has changed").into());
    if wanted.hours {
        let read = file.windows(Windows::Hours, times, wanted.stacks, |hour| {
            // Its own windows stand in for a damaged one.
            let Some(hour) = hour else {
                outcome = changed();
                return Ok(());
            };
            gaps.push(std::mem::replace(&mut from, hour.times.end)..hour.times.start);
            Ok(each(hour)?)
        });
        match read {
            Err(error) if error.is::<E>() => return Err(error),
            read => outcome = outcome.and(read),
        }
    }
    for gap in gaps.into_iter().chain(std::iter::once(from..times.end)).filter(|it| !it.is_empty())
    {
        file.windows(Windows::All, &gap, wanted.stacks, |window| {
            match window {
                Some(window) => each(window)?,
                None => outcome = changed(),
            }
            Ok(())
        })?;
    }
    outcome
}
