//! The work on a segment's file that is too slow to do at each window.

use std::fs;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use zstd::bulk::Compressor;
use zstd::zstd_safe::CParameter;

use super::bytes::Damaged;
use super::file::{Chunks, Description, END_OF_TIME, SegmentFile, Stage, Windows};
use super::{Window, code};
use crate::clock::{HOUR, MINUTE};

/// The windows that one merge holds in memory, at most.
const MERGED_BYTES: usize = 32 << 20;

/// Makes one compressed row of the code that has come since the last, with its symbols demangled.
pub fn pack(file: &SegmentFile) -> Result<()> {
    let question = "SELECT min(start) FROM code WHERE NOT is_packed";
    let Some(first): Option<u64> = file.0.query_row(question, [], |row| row.get(0))? else {
        return Ok(());
    };
    let mut plain = Vec::new();
    file.rows(Chunks::Code, first, |_, _, chunk| {
        Ok(code::demangle_into(chunk, &mut plain).ok_or(Damaged("names cannot be read"))?)
    })?;
    let mut compressor = Compressor::new(3)?;
    // The usual tables would be a tenth of the daemon's memory.
    compressor.set_parameter(CParameter::HashLog(14))?;
    compressor.set_parameter(CParameter::ChainLog(13))?;
    let packed = compressor.compress(&plain)?;
    drop((compressor, plain));
    file.in_transaction(|| {
        file.0.execute("DELETE FROM code WHERE start >= ?", [first])?;
        file.put_chunk(Chunks::Code, first, true, &packed)
    })
}

/// Merges the windows that start in the same `span` of the clock.
fn merge_by(
    file: &SegmentFile,
    times: &Range<u64>,
    span: u64,
    keeps_pids: bool,
    mut each: impl FnMut(Window) -> Result<()>,
) -> Result<()> {
    let (mut group, mut bytes) = (Vec::<Window>::new(), 0);
    file.windows(Windows::All, times, true, |window| {
        let Window { times, totals, stacks } = window.ok_or(Damaged("a window has changed"))?;
        if let Some(first) = group.first()
            && (first.times.start / span != times.start / span || bytes > MERGED_BYTES)
        {
            each(Window::merge(&std::mem::take(&mut group), keeps_pids))?;
            bytes = 0;
        }
        bytes += stacks.len();
        group.push(Window { times, totals: totals.into(), stacks: stacks.into() });
        Ok(())
    })?;
    if group.is_empty() { Ok(()) } else { each(Window::merge(&group, keeps_pids)) }
}

/// Sums by the hour the windows before `until` that are in no sum yet.
pub fn sum_hours(file: &SegmentFile, until: u64) -> Result<()> {
    let times = file.end_of(Windows::Hours)?..until;
    file.in_transaction(|| {
        merge_by(file, &times, HOUR, false, |hour| file.put_window(Windows::Hours, &hour))
    })
}

/// Finishes a file that will get no more windows. Fails for now if a query has it open.
pub fn seal(file: SegmentFile, about: &Description) -> Result<()> {
    pack(&file)?;
    sum_hours(&file, END_OF_TIME)?;
    file.0.execute_batch("PRAGMA journal_mode = DELETE")?;
    file.put_header(about.times.start, about.period, Stage::Sealed)
}

/// Puts a copy with one window for each minute in the place of a sealed file.
pub fn roll_up(path: &Path, draft: &Path, about: &Description) -> Result<()> {
    let copy = || {
        let (old, new) = (SegmentFile::read(path)?, SegmentFile::write(draft, true)?);
        new.in_transaction(|| {
            for table in [Chunks::Series, Chunks::Code] {
                old.rows(table, 0, |start, packed, it| new.put_chunk(table, start, packed, it))?;
            }
            let put = |minute| new.put_window(Windows::All, &minute);
            merge_by(&old, &(0..END_OF_TIME), MINUTE, true, put)?;
            new.put_header(about.times.start, about.period, Stage::RolledUp)
        })?;
        sum_hours(&new, END_OF_TIME)?;
        drop(new);
        fs::File::open(draft)?.sync_all()?;
        Ok(fs::rename(draft, path)?)
    };
    // There may be one from a crash.
    let _ = fs::remove_file(draft);
    copy().inspect_err(|_| _ = fs::remove_file(draft))
}
