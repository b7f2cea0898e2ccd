//! The daemon's Unix socket.

use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rustix::fs::Mode;
use rustix::process::umask;

pub const DEFAULT_PATH: &str = "/run/inflight/inflight.sock";

/// Removes the socket's file when dropped.
pub struct SocketFile(PathBuf);

impl Drop for SocketFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Binds a socket that only its owner and group can open. Call it before any thread starts, as it
/// changes the umask for a moment.
pub fn bind(path: &Path) -> Result<(UnixListener, SocketFile)> {
    if let Ok(existing) = fs::symlink_metadata(path) {
        if !existing.file_type().is_socket() {
            bail!(
                "{} exists and is not a socket; choose another path with --socket",
                path.display()
            );
        }
        if UnixStream::connect(path).is_ok() {
            bail!("a daemon is already listening on {}; stop it, or pass --socket", path.display());
        }
        fs::remove_file(path).with_context(|| format!("cannot replace {}", path.display()))?;
    }
    let listener = path.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| {
        let usual = umask(Mode::from_raw_mode(0o117));
        let listener = UnixListener::bind(path);
        umask(usual);
        listener
    });
    let listener = listener.with_context(|| {
        format!("cannot listen on {} (run with sudo, or pass --socket)", path.display())
    })?;
    listener.set_nonblocking(true)?;
    Ok((listener, SocketFile(path.to_owned())))
}
