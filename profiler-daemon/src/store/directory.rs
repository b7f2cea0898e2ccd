//! The folder of history: its lock, and the names of its files, which carry the format's version.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

const VERSION: u32 = 1;
const SEGMENT: &str = "sqlite";
/// SQLite's own files beside a segment's, and our draft of a new one.
const COMPANIONS: [&str; 4] = ["sqlite-wal", "sqlite-shm", "sqlite-journal", DRAFT];
const DRAFT: &str = "draft";

#[derive(Debug)]
pub struct Directory {
    path: PathBuf,
    lock: Option<File>,
    /// The segments that were there at the start, oldest first.
    pub(super) found: Vec<u64>,
}

/// The ID, the version and the extension in a name such as `00000012.v1.sqlite`.
fn parse(name: &str) -> Option<(u64, u32, &str)> {
    let (id, rest) = name.split_once(".v")?;
    let (version, extension) = rest.split_once('.')?;
    Some((id.parse::<u32>().ok()?.into(), version.parse().ok()?, extension))
}

impl Directory {
    pub const DEFAULT_PATH: &str = "/var/lib/inflight";

    /// Takes a folder for this process alone, and changes nothing in it.
    pub fn open(path: &Path) -> Result<Self> {
        let mut directory = Self { path: std::path::absolute(path)?, lock: None, found: vec![] };
        match directory.claim() {
            Err(error) if error.kind() == ErrorKind::WouldBlock => bail!(
                "another daemon keeps its history in {}; stop it, or pass --data-dir",
                path.display()
            ),
            // It is tried again at each window.
            Err(error) if error.kind() == ErrorKind::StorageFull => return Ok(directory),
            outcome => outcome.with_context(|| {
                format!(
                    "cannot keep history in {} (run with sudo, or pass --data-dir)",
                    path.display()
                )
            })?,
        }
        for entry in fs::read_dir(path)? {
            let name = entry?.file_name();
            let Some((id, version, extension)) = name.to_str().and_then(parse) else { continue };
            ensure!(
                version <= VERSION,
                "{} holds history in format {version}, and this inflight reads up to format \
                 {VERSION}; upgrade it, or pass another --data-dir",
                path.display()
            );
            let is_segment = extension == SEGMENT && directory.file(id).ends_with(&name);
            directory.found.extend(is_segment.then_some(id));
        }
        directory.found.sort_unstable();
        Ok(directory)
    }

    /// Makes and locks the folder, unless that is done and it is still there.
    pub(super) fn claim(&mut self) -> io::Result<()> {
        if self.lock.as_ref().is_some_and(|it| it.metadata().is_ok_and(|it| it.nlink() != 0)) {
            return Ok(());
        }
        self.path.parent().map_or(Ok(()), fs::create_dir_all)?;
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        // SQLite is told to follow no links.
        self.path = self.path.canonicalize()?;
        rustix::fs::accessat(
            rustix::fs::CWD,
            &self.path,
            rustix::fs::Access::WRITE_OK,
            rustix::fs::AtFlags::EACCESS,
        )?;
        let folder = File::open(&self.path)?;
        folder.try_lock().map_err(|error: TryLockError| io::Error::from(error))?;
        self.lock = Some(folder);
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn file(&self, id: u64) -> PathBuf {
        self.path.join(format!("{id:08}.v{VERSION}.{SEGMENT}"))
    }

    pub(super) fn draft(&self, id: u64) -> PathBuf {
        self.file(id).with_extension(DRAFT)
    }

    /// Of a segment's file and its companions. Fails if the file has gone.
    pub(super) fn bytes(&self, id: u64) -> io::Result<u64> {
        let file = self.file(id);
        let beside = COMPANIONS[..2].iter().flat_map(|it| fs::metadata(file.with_extension(it)));
        Ok(fs::metadata(&file)?.len() + beside.map(|it| it.len()).sum::<u64>())
    }

    pub(super) fn remove(&self, id: u64) -> io::Result<()> {
        let file = self.file(id);
        COMPANIONS.into_iter().chain([SEGMENT]).try_for_each(|extension| {
            match fs::remove_file(file.with_extension(extension)) {
                Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
                outcome => outcome,
            }
        })
    }
}
