//! A segment as an SQLite file. SQLite makes each write whole, and our checksums find damage.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::Result;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, ErrorCode, OpenFlags, OptionalExtension, Row, params};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::Window;
use super::bytes::Damaged;
use super::history::Batch;

/// Each row is keyed by the start of its first window. `hours` repeats `windows`, summed and
/// without PIDs. Totals come before stacks, so that SQLite can read them alone.
const SCHEMA: &str = "
    CREATE TABLE IF NOT EXISTS segment(start INTEGER PRIMARY KEY, period, stage);
    CREATE TABLE IF NOT EXISTS series(start INTEGER PRIMARY KEY, is_packed, checksum, bytes);
    CREATE TABLE IF NOT EXISTS code(start INTEGER PRIMARY KEY, is_packed, checksum, bytes);
    CREATE TABLE IF NOT EXISTS windows(
        start INTEGER PRIMARY KEY, end, totals_checksum, totals, stacks_checksum, stacks);
    CREATE TABLE IF NOT EXISTS hours(
        start INTEGER PRIMARY KEY, end, totals_checksum, totals, stacks_checksum, stacks);";
/// SQLite's integers are signed.
pub const END_OF_TIME: u64 = i64::MAX as u64;
/// No packed row that we write holds more.
const MAX_UNPACKED_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// It has a write-ahead log.
    Open,
    /// Packed and summed. It has no log, so that reading it needs no room on the disk.
    Sealed,
    /// Its windows are minutes.
    RolledUp,
}

#[derive(Clone, Copy)]
pub enum Chunks {
    Series,
    Code,
}

#[derive(Clone, Copy)]
pub enum Windows {
    All,
    Hours,
}

impl Chunks {
    fn table(self) -> &'static str {
        ["series", "code"][self as usize]
    }
}

impl Windows {
    fn table(self) -> &'static str {
        ["windows", "hours"][self as usize]
    }
}

pub struct Description {
    pub times: Range<u64>,
    pub period: u64,
    pub stage: Stage,
}

pub struct SegmentFile(pub Connection);

/// Whether trying again cannot help, as it can when the disk is full.
pub fn is_damage(error: &anyhow::Error) -> bool {
    let Some(error) = error.downcast_ref::<rusqlite::Error>() else {
        return error.is::<Damaged>() || error.is::<rusqlite::types::FromSqlError>();
    };
    // With no code, a row was not of its type. "Unknown" is a table that is missing.
    use ErrorCode::{DatabaseCorrupt, NotADatabase, Unknown};
    matches!(error.sqlite_error_code(), None | Some(DatabaseCorrupt | NotADatabase | Unknown))
}

/// What to tell the user of a file that could not be read.
pub fn complaint(path: &Path, error: &anyhow::Error) -> String {
    if !path.exists() {
        return format!("{} has been deleted", path.display());
    }
    let verdict = if is_damage(error) { "is damaged" } else { "cannot be read" };
    format!("{} {verdict} ({error}), so some of its history is missing", path.display())
}

fn checksum(bytes: &[u8], key: u64) -> i64 {
    xxh3_64_with_seed(bytes, key) as i64
}

/// The blob that follows its checksum in a row.
fn checked<'a>(row: &'a Row, column: usize, key: u64) -> Option<&'a [u8]> {
    let bytes = row.get_ref(column + 1).ok()?.as_blob().ok()?;
    (row.get::<_, i64>(column).ok()? == checksum(bytes, key)).then_some(bytes)
}

fn key_of(times: &Range<u64>) -> u64 {
    profiler_common::mix(times.start, times.end.rotate_left(32))
}

impl SegmentFile {
    fn connect(path: &Path, flags: OpenFlags) -> Result<Self> {
        let flags = flags | OpenFlags::SQLITE_OPEN_NO_MUTEX | OpenFlags::SQLITE_OPEN_NOFOLLOW;
        let connection = Connection::open_with_flags(path, flags)?;
        // The log stays until the file is sealed: making it anew would fail on a full disk.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        connection.execute_batch("PRAGMA cache_size = -64; PRAGMA trusted_schema = OFF")?;
        Ok(Self(connection))
    }

    /// Everything that it gives is as of one moment.
    pub fn read(path: &Path) -> Result<Self> {
        let file = Self::connect(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
        file.0.execute_batch("BEGIN")?;
        Ok(file)
    }

    /// Opens a file that is there, and undoes a change that a crash has left half made.
    pub fn recover(path: &Path) -> Result<Self> {
        Self::connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)
    }

    /// Opens a file to write to, and makes it if need be. A draft has no log.
    pub fn write(path: &Path, is_draft: bool) -> Result<Self> {
        // SQLite would let others read it. Its log gets the same mode.
        match File::options().write(true).create_new(true).mode(0o600).open(path) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => return Err(error.into()),
            _ => {}
        }
        let file = Self::connect(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        // A commit then survives a crash of the daemon, and does not wait for the disk.
        file.0.execute_batch(&format!(
            "PRAGMA synchronous = NORMAL; PRAGMA journal_mode = {};
             PRAGMA wal_autocheckpoint = 128; PRAGMA journal_size_limit = 600000;
             BEGIN; {SCHEMA} COMMIT",
            if is_draft { "OFF" } else { "WAL" }
        ))?;
        Ok(file)
    }

    pub fn in_transaction(&self, change: impl FnOnce() -> Result<()>) -> Result<()> {
        let transaction = self.0.unchecked_transaction()?;
        change()?;
        Ok(transaction.commit()?)
    }

    /// `None` if the daemon ended before its first window was in.
    pub fn describe(&self) -> Result<Option<Description>> {
        if !self.0.table_exists(None, "segment")? {
            return Ok(None);
        }
        let question = "SELECT start, (SELECT end FROM windows ORDER BY start DESC), period, stage
                        FROM segment";
        let found = self.0.query_row(question, [], |row| row.try_into()).optional()?;
        let Some((start, end, period, stage)): Option<(u64, u64, u64, usize)> = found else {
            return Ok(None);
        };
        let stage = [Stage::Open, Stage::Sealed, Stage::RolledUp].get(stage).copied();
        let stage = stage.filter(|_| start < end && period != 0).ok_or(Damaged("a bad header"))?;
        Ok(Some(Description { times: start..end, period, stage }))
    }

    pub fn put_header(&self, start: u64, period: u64, stage: Stage) -> Result<()> {
        let change = "INSERT OR REPLACE INTO segment VALUES (?, ?, ?)";
        Ok(self.0.execute(change, params![start, period, stage as u8]).map(drop)?)
    }

    pub fn put_batch(&self, batch: &Batch) -> Result<()> {
        for (table, bytes) in [(Chunks::Series, &batch.series), (Chunks::Code, &batch.code)] {
            if !bytes.is_empty() {
                self.put_chunk(table, batch.window.times.start, false, bytes)?;
            }
        }
        self.put_window(Windows::All, &batch.window)
    }

    pub fn put_chunk(&self, to: Chunks, start: u64, is_packed: bool, bytes: &[u8]) -> Result<()> {
        let change = format!("INSERT OR REPLACE INTO {} VALUES (?, ?, ?, ?)", to.table());
        let values = params![start, is_packed, checksum(bytes, is_packed.into()), bytes];
        Ok(self.0.prepare_cached(&change)?.execute(values).map(drop)?)
    }

    pub fn put_window(&self, to: Windows, window: &Window) -> Result<()> {
        let change = format!("INSERT OR REPLACE INTO {} VALUES (?, ?, ?, ?, ?, ?)", to.table());
        let Window { times, totals, stacks } = window;
        let sums = [totals, stacks].map(|bytes| checksum(bytes, key_of(times)));
        let values = params![times.start, times.end, sums[0], totals, sums[1], stacks];
        Ok(self.0.prepare_cached(&change)?.execute(values).map(drop)?)
    }

    /// The end of the last of them, or zero.
    pub fn end_of(&self, windows: Windows) -> Result<u64> {
        let question = format!("SELECT end FROM {} ORDER BY start DESC", windows.table());
        Ok(self.0.query_row(&question, [], |row| row.get(0)).optional()?.unwrap_or(0))
    }

    /// Gives each row's start, whether it is packed, and its bytes as they are stored.
    pub fn rows(
        &self,
        from: Chunks,
        since: u64,
        mut each: impl FnMut(u64, bool, &[u8]) -> Result<()>,
    ) -> Result<()> {
        let question = format!("SELECT * FROM {} WHERE start >= ? ORDER BY start", from.table());
        let mut statement = self.0.prepare(&question)?;
        let mut rows = statement.query([since])?;
        while let Some(row) = rows.next()? {
            let is_packed: bool = row.get(1)?;
            let bytes = checked(row, 2, is_packed.into()).ok_or(Damaged("names have changed"))?;
            each(row.get(0)?, is_packed, bytes)?;
        }
        Ok(())
    }

    /// Gives all the chunks in order, one or more at a time.
    pub fn chunks(&self, from: Chunks, mut each: impl FnMut(&[u8]) -> Result<()>) -> Result<()> {
        let (mut context, mut unpacked) = (zstd::zstd_safe::DCtx::create(), Vec::new());
        self.rows(from, 0, |_, is_packed, bytes| {
            if !is_packed {
                return each(bytes);
            }
            unpacked.clear();
            let decoder = zstd::Decoder::with_context(bytes, &mut context);
            decoder.take(MAX_UNPACKED_BYTES).read_to_end(&mut unpacked)?;
            each(&unpacked)
        })
    }

    /// Gives the windows that overlap `times` or, of hours, lie within them. A damaged one is `None`.
    pub fn windows(
        &self,
        from: Windows,
        times: &Range<u64>,
        with_stacks: bool,
        mut each: impl FnMut(Option<Window<&[u8]>>) -> Result<()>,
    ) -> Result<()> {
        let condition = match from {
            Windows::Hours => "start >= ?1 AND start < ?2 AND end <= ?2",
            Windows::All => {
                "start >= coalesce((SELECT max(start) FROM windows WHERE start <= ?1), 0)
                 AND start < ?2 AND end > ?1"
            }
        };
        let columns = if with_stacks { "*" } else { "start, end, totals_checksum, totals" };
        let question =
            format!("SELECT {columns} FROM {} WHERE {condition} ORDER BY start", from.table());
        let mut statement = self.0.prepare_cached(&question)?;
        let mut rows = statement.query([times.start, times.end].map(|it| it.min(END_OF_TIME)))?;
        while let Some(row) = rows.next()? {
            let window = || {
                let times = row.get(0).ok()?..row.get(1).ok()?;
                let totals = checked(row, 2, key_of(&times))?;
                let stacks = if with_stacks { checked(row, 4, key_of(&times))? } else { &[] };
                Some(Window { times, totals, stacks })
            };
            each(window())?;
        }
        Ok(())
    }
}
