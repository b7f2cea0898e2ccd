//! Users' names for times, in a file beside the segments.

use std::fs::OpenOptions;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use rusqlite::{Connection, OpenFlags, params};

use crate::profile::Mark;

const FILE: &str = "markers.v1.sqlite";
const MAX_MARKERS: u32 = 10_000;

#[derive(Clone)]
pub struct Markers(PathBuf);

impl Markers {
    pub fn in_folder(folder: &Path) -> Self {
        Self(folder.join(FILE))
    }

    fn open(&self) -> Result<Connection> {
        let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NOFOLLOW;
        let connection = Connection::open_with_flags(&self.0, flags)?;
        connection.execute("CREATE TABLE IF NOT EXISTS markers(name, start, end)", [])?;
        Ok(connection)
    }

    pub fn add(&self, mark: &Mark) -> Result<()> {
        let add = || {
            if !self.0.exists() {
                OpenOptions::new().append(true).create(true).mode(0o600).open(&self.0)?;
            }
            let file = self.open()?;
            file.execute(
                "INSERT INTO markers VALUES(?, ?, ?)",
                params![mark.name, mark.times.start, mark.times.end],
            )?;
            file.execute(
                "DELETE FROM markers WHERE rowid <= last_insert_rowid() - ?",
                [MAX_MARKERS],
            )?;
            anyhow::Ok(())
        };
        add().with_context(|| format!("cannot write {}", self.0.display()))
    }

    /// Oldest first.
    pub fn all(&self) -> Result<Vec<Mark>> {
        let read = || {
            let file = self.open()?;
            let mut question =
                file.prepare("SELECT name, start, end FROM markers ORDER BY start, rowid")?;
            let rows = question.query_map([], |it| {
                Ok(Mark { name: it.get(0)?, times: it.get(1)?..it.get(2)?, pid: 0 })
            })?;
            anyhow::Ok(rows.collect::<Result<_, _>>()?)
        };
        if self.0.exists() {
            read().with_context(|| format!("cannot read {}", self.0.display()))
        } else {
            Ok(Vec::new())
        }
    }
}
