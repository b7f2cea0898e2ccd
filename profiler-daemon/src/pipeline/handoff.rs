//! The queue of closed windows. Sending never blocks: past its bound, samples are counted as lost.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use tokio::sync::oneshot;

use super::governor::Restraint;
use crate::aggregate::{Loss, RawWindow};
use crate::store::Archiver;
use crate::{clock, heap, memory_limit};

/// Minutes of windows at the usual rates, while a worker is slow on some giant file.
const LEAST_BYTES: usize = 16 << 20;

pub struct Item {
    pub window: RawWindow,
    pub map_bytes: u64,
    pub restraint: Restraint,
    /// They are told when the window has been stored.
    pub waiters: Vec<oneshot::Sender<()>>,
}

#[derive(Default)]
struct Gauges {
    queued_bytes: AtomicUsize,
    cpu_time: AtomicU64,
}

pub struct Sender {
    items: mpsc::Sender<Item>,
    gauges: Arc<Gauges>,
    max_bytes: usize,
}

pub struct Receiver {
    items: mpsc::Receiver<Item>,
    gauges: Arc<Gauges>,
}

pub fn channel(ring_bytes: usize) -> (Sender, Receiver) {
    let ((sender, receiver), gauges) = (mpsc::channel(), Arc::<Gauges>::default());
    let max_bytes = LEAST_BYTES.max(4 * ring_bytes).min(memory_limit::share(4));
    (
        Sender { items: sender, gauges: gauges.clone(), max_bytes },
        Receiver { items: receiver, gauges },
    )
}

fn bytes(window: &RawWindow) -> usize {
    size_of_val(&*window.frames) + size_of_val(&*window.samples)
}

impl Sender {
    pub fn send(&self, mut item: Item) {
        if self.gauges.queued_bytes.load(Ordering::Relaxed) > self.max_bytes {
            item.window.abandon(Loss::NamingBehind);
        }
        self.gauges.queued_bytes.fetch_add(bytes(&item.window), Ordering::Relaxed);
        // The receiver outlives this.
        let _ = self.items.send(item);
    }

    /// That of the receiver's thread and its worker.
    pub fn cpu_time(&self) -> u64 {
        self.gauges.cpu_time.load(Ordering::Relaxed)
    }
}

fn follow(before: Restraint, after: Restraint, archiver: &mut Archiver) {
    if after.frequency != before.frequency {
        archiver.recorder.set_frequency(after.frequency);
    }
    if (after.evictions, after.skips_lines) != (before.evictions, before.skips_lines) {
        archiver.namer.evict(after.skips_lines);
        heap::release_free_memory();
    }
}

impl Receiver {
    /// Runs until the sender has gone.
    pub fn feed(self, archiver: &mut Archiver, frequency: u32) {
        let mut last = Restraint::none(frequency);
        for Item { window, map_bytes, restraint, waiters } in self.items {
            self.gauges.queued_bytes.fetch_sub(bytes(&window), Ordering::Relaxed);
            follow(std::mem::replace(&mut last, restraint), restraint, archiver);
            archiver.store(window, map_bytes);
            // A client that has stopped waiting is no error.
            waiters.into_iter().for_each(|waiter| _ = waiter.send(()));
            archiver.recorder.tidy();
            let cpu_time = clock::of_thread() + archiver.namer.worker_time();
            self.gauges.cpu_time.store(cpu_time, Ordering::Relaxed);
        }
    }
}
