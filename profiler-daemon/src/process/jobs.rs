//! Work that may block on a target's file system, kept off the thread that drains samples.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, Weak};

use rustix::event::{EventfdFlags, eventfd};

use crate::{clock, lock};

/// Jobs are rare and short, so this many at once means that some are stuck.
const MAX_RUNNING: usize = 256;

/// Wakes the thread that polls it, and adds up the CPU time of that thread's jobs.
#[derive(Clone)]
pub struct Waker(Arc<OwnedFd>, Arc<AtomicU64>);

impl Waker {
    pub fn new() -> io::Result<Self> {
        let event = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        Ok(Self(Arc::new(event), Arc::default()))
    }

    pub fn time_of_jobs(&self) -> u64 {
        self.1.load(Ordering::Relaxed)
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

type Task = Box<dyn FnOnce() + Send>;

/// Runs each job on a thread of its own, so that one which is stuck holds up no other.
pub struct Jobs<T> {
    sender: Sender<T>,
    results: Receiver<T>,
    waker: Waker,
    /// The threads that wait for another job. Each thread holds a weak reference.
    idle: Arc<Mutex<Vec<Sender<Task>>>>,
    kept_threads: usize,
}

impl<T: Send + 'static> Jobs<T> {
    /// Keeping threads is for jobs that come all the time.
    pub fn new(waker: Waker, kept_threads: usize) -> Self {
        let (sender, results) = channel();
        Self { sender, results, waker, idle: Arc::default(), kept_threads }
    }

    /// Says whether the job could be started. It may report any number of results.
    pub fn start(&self, job: impl FnOnce(&dyn Fn(T)) + Send + 'static) -> bool {
        let (sender, waker) = (self.sender.clone(), self.waker.clone());
        self.run(Box::new(move || {
            job(&|result| {
                if sender.send(result).is_ok() {
                    waker.wake();
                }
            });
        }))
    }

    /// For a job whose one result is not worth a wake-up.
    pub fn start_quietly(&self, job: impl FnOnce() -> T + Send + 'static) -> bool {
        let sender = self.sender.clone();
        self.run(Box::new(move || _ = sender.send(job())))
    }

    fn run(&self, task: Task) -> bool {
        if let Some(thread) = lock(&self.idle).pop() {
            return thread.send(task).is_ok();
        }
        let (idle, kept): (Weak<_>, _) = (Arc::downgrade(&self.idle), self.kept_threads);
        let next = move || {
            let (sender, receiver) = channel();
            Some(lock(&*idle.upgrade()?)).filter(|idle| idle.len() < kept)?.push(sender);
            receiver.recv().ok()
        };
        let (spent, mut before) = (self.waker.1.clone(), 0);
        let serve = move || {
            for task in [task].into_iter().chain(std::iter::from_fn(next)) {
                task();
                let now = clock::of_thread();
                spent.fetch_add(now - std::mem::replace(&mut before, now), Ordering::Relaxed);
            }
        };
        Arc::weak_count(&self.idle) <= MAX_RUNNING
            && std::thread::Builder::new().name("inflight-open".into()).spawn(serve).is_ok()
    }

    pub fn finished(&self) -> Option<T> {
        self.results.try_recv().ok()
    }
}
