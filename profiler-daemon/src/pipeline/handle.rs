//! Reaching a running pipeline from any thread.

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};

use tokio::sync::{oneshot, watch};

use super::collector::Command;
use super::window_clock::WINDOW;
use crate::process::Waker;
use crate::store::History;
use crate::{clock, lock};

/// It stays good when the pipeline is replaced.
#[derive(Clone)]
pub struct Handle {
    pub(super) shared: Arc<Shared>,
    pub history: Arc<History>,
    /// On the wall clock.
    pub started: u64,
}

#[derive(Default)]
pub(super) struct Shared {
    pub collector: Mutex<Option<(mpsc::Sender<Command>, Waker)>>,
    pub frequency: AtomicU32,
    /// What sampling has given up to stay within its limits.
    pub restraint: Mutex<Option<String>>,
    pub is_paused: AtomicBool,
    /// When the collector last came by.
    pub heartbeat: AtomicU64,
    pub has_failed: watch::Sender<bool>,
}

impl Handle {
    pub fn frequency(&self) -> u32 {
        self.shared.frequency.load(Ordering::Relaxed)
    }

    pub fn restraint(&self) -> Option<String> {
        lock(&self.shared.restraint).clone()
    }

    pub fn is_paused(&self) -> bool {
        self.shared.is_paused.load(Ordering::Relaxed)
    }

    /// Whether the kernel's buffers are being emptied, as they are in a pause too.
    pub fn is_alive(&self) -> bool {
        clock::monotonic() < self.shared.heartbeat.load(Ordering::Relaxed) + 3 * WINDOW
    }

    /// Resolves when every sample up to now is in the history. Fails if sampling has ended.
    pub fn flush(&self) -> oneshot::Receiver<()> {
        let (stored, receiver) = oneshot::channel();
        self.send(Command::Flush(stored));
        receiver
    }

    /// Resolves when sampling has stopped and all is in the history, or has been taken up again.
    pub fn set_paused(&self, is_paused: bool) -> oneshot::Receiver<()> {
        let (done, receiver) = oneshot::channel();
        self.shared.is_paused.store(is_paused, Ordering::Relaxed);
        self.send(if is_paused { Command::Pause(done) } else { Command::Resume(done) });
        receiver
    }

    /// Resolves if sampling ends on an error.
    pub async fn ended(&self) {
        let _ = self.shared.has_failed.subscribe().wait_for(|it| *it).await;
    }

    pub(super) fn send(&self, command: Command) {
        if let Some((commands, waker)) = &*lock(&self.shared.collector)
            && commands.send(command).is_ok()
        {
            waker.wake();
        }
    }
}
