//! Work that may block on a target's file system, kept off the thread that drains samples.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Weak};

use rustix::event::{EventfdFlags, eventfd};

/// Jobs are rare and short, so this many at once means that some are stuck.
const MAX_RUNNING: usize = 256;

/// Wakes the thread that polls it.
#[derive(Clone)]
pub struct Waker(Arc<OwnedFd>);

impl Waker {
    pub fn new() -> io::Result<Self> {
        Ok(Self(Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?)))
    }

    /// Poll it edge-triggered: it is never read.
    pub fn wake(&self) {
        // It fails only after 2^64 calls.
        let _ = rustix::io::write(&self.0, &1u64.to_ne_bytes());
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Runs each job on a thread of its own, so that one which is stuck holds up no other.
pub struct Jobs<T> {
    sender: Sender<T>,
    results: Receiver<T>,
    waker: Waker,
    /// Each running job holds a weak reference.
    running: Arc<()>,
}

impl<T: Send + 'static> Jobs<T> {
    pub fn new(waker: Waker) -> Self {
        let (sender, results) = channel();
        Self { sender, results, waker, running: Arc::default() }
    }

    /// Says whether the job could be started. It may report any number of results.
    pub fn start(&self, job: impl FnOnce(&dyn Fn(T)) + Send + 'static) -> bool {
        let (sender, waker) = (self.sender.clone(), self.waker.clone());
        let running: Weak<()> = Arc::downgrade(&self.running);
        let run = move || {
            job(&|result| {
                if sender.send(result).is_ok() {
                    waker.wake();
                }
            });
            drop(running);
        };
        Arc::weak_count(&self.running) <= MAX_RUNNING
            && std::thread::Builder::new().name("inflight-open".into()).spawn(run).is_ok()
    }

    pub fn finished(&self) -> Option<T> {
        self.results.try_recv().ok()
    }
}
