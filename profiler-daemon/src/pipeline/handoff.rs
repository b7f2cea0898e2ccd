//! The queue of closed windows. Sending never blocks: past its bound, samples are counted as lost.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use tokio::sync::oneshot;

use crate::aggregate::{Loss, RawWindow};
use crate::store::Archiver;

/// Minutes of windows at the usual rates, while a worker is slow on some giant file.
const LEAST_BYTES: usize = 16 << 20;

struct Item {
    window: RawWindow,
    map_bytes: u64,
    waiters: Vec<oneshot::Sender<()>>,
}

pub struct Sender {
    items: mpsc::Sender<Item>,
    queued_bytes: Arc<AtomicUsize>,
    max_bytes: usize,
}

pub struct Receiver {
    items: mpsc::Receiver<Item>,
    queued_bytes: Arc<AtomicUsize>,
}

pub fn channel(ring_bytes: usize) -> (Sender, Receiver) {
    let ((sender, receiver), queued_bytes) = (mpsc::channel(), Arc::<AtomicUsize>::default());
    let max_bytes = LEAST_BYTES.max(4 * ring_bytes);
    (
        Sender { items: sender, queued_bytes: queued_bytes.clone(), max_bytes },
        Receiver { items: receiver, queued_bytes },
    )
}

fn bytes(window: &RawWindow) -> usize {
    size_of_val(&*window.frames) + size_of_val(&*window.samples)
}

impl Sender {
    /// `waiters` are told when the window has been stored.
    pub fn send(&self, mut window: RawWindow, map_bytes: u64, waiters: Vec<oneshot::Sender<()>>) {
        if self.queued_bytes.load(Ordering::Relaxed) > self.max_bytes {
            window.abandon(Loss::NamingBehind);
        }
        self.queued_bytes.fetch_add(bytes(&window), Ordering::Relaxed);
        // The receiver outlives this.
        let _ = self.items.send(Item { window, map_bytes, waiters });
    }
}

impl Receiver {
    /// Runs until the sender has gone.
    pub fn feed(self, archiver: &mut Archiver) {
        for Item { window, map_bytes, waiters } in self.items {
            self.queued_bytes.fetch_sub(bytes(&window), Ordering::Relaxed);
            archiver.store(window, map_bytes);
            // A client that has stopped waiting is no error.
            waiters.into_iter().for_each(|waiter| _ = waiter.send(()));
            archiver.recorder.tidy();
        }
    }
}
