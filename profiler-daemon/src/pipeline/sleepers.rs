//! Copies the stacks of threads that the kernel has found off their CPUs.

use std::collections::BTreeMap;
use std::io::Read;

use bytemuck::Zeroable;
use profiler_common::arch::RED_ZONE;
use profiler_common::record::{Ending, Miss, PIECE_BYTES, Piece, Sample};

use crate::clock::{self, SECOND};
use crate::process::{Jobs, Waker};
use crate::runtimes::Memory;

const MAX_STACK_BYTES: u64 = 1 << 20;
/// Of a stack whose top is not known.
const BLIND_BYTES: u64 = 32 << 10;
const PATIENCE: u64 = 2 * SECOND;

pub struct Sleeper {
    pub sample: Sample,
    pub miss: Miss,
    pub stack: Vec<Piece>,
    /// Leaf first.
    pub kernel_functions: Vec<String>,
}

pub struct Sleepers {
    jobs: Jobs<(u64, Vec<Sleeper>)>,
    queued: Vec<(Sample, Miss)>,
    /// By ticket, with the time at which it is given up.
    running: BTreeMap<u64, (u64, Vec<Sample>)>,
    last_ticket: u64,
}

fn copy_stack(sample: &Sample, miss: &mut Miss) -> Vec<Piece> {
    let start = miss.cursor.sp.wrapping_sub(RED_ZONE) & !7;
    // Above a process's first frame lie its arguments and environment, which are secret.
    let to_top = miss
        .cursor
        .process_stack
        .wrapping_sub(start)
        .min(sample.thread_pointer.wrapping_sub(start));
    let len = match to_top {
        _ if start.wrapping_sub(miss.cursor.process_stack) < PIECE_BYTES => 0,
        ..MAX_STACK_BYTES => to_top & !7,
        _ => BLIND_BYTES,
    };
    (miss.copy_start, miss.copy_end, miss.copy_pauses, miss.copy_resumes) =
        (start, start.saturating_add(len), 0, 0);
    let (mut memory, mut pieces, mut address) = (Memory::of(sample.tid), Vec::new(), start);
    while address < miss.copy_end {
        let len = (PIECE_BYTES - address % PIECE_BYTES).min(miss.copy_end - address);
        let mut piece = Piece { address, len, ..Piece::zeroed() };
        pieces.extend(memory.read_once(address, &mut piece.bytes[..len as usize]).map(|()| piece));
        address += len;
    }
    pieces
}

fn copy(mut sample: Sample, mut miss: Miss) -> Sleeper {
    let read = |name: &str| {
        let mut bytes = [0; 8 << 10];
        let file = std::fs::File::open(format!("/proc/{}/{name}", sample.tid));
        // These files come whole, and asking for their sizes or their ends would take as long again.
        let len = file.and_then(|mut it| it.read(&mut bytes)).unwrap_or(0);
        String::from_utf8_lossy(&bytes[..len]).into_owned()
    };
    let function = |line: &str| Some(line.split_once("] ")?.1.split('+').next()?.to_owned());
    let mut kernel_functions: Vec<String> = read("stack").lines().filter_map(function).collect();
    let stack = if sample.ending == Ending::UNFINISHED {
        copy_stack(&sample, &mut miss)
    } else {
        Vec::new()
    };
    // The kernel counts each time that a thread gets a CPU.
    let arrivals =
        read("schedstat").split_whitespace().nth(2).and_then(|it| it.parse::<u64>().ok());
    if arrivals.is_none_or(|it| it as u32 != miss.cpu) {
        kernel_functions.clear();
        sample.ending = Ending::WOKE_UP;
    }
    Sleeper { sample, miss, stack, kernel_functions }
}

impl Sleepers {
    pub fn new(waker: Waker) -> Self {
        Self {
            jobs: Jobs::new(waker, 0),
            queued: Vec::new(),
            running: BTreeMap::new(),
            last_ticket: 0,
        }
    }

    pub fn add(&mut self, sample: &Sample, miss: &Miss) {
        self.queued.push((*sample, *miss));
    }

    /// One job for each process, since a read of its memory may block.
    pub fn start(&mut self) {
        for threads in std::mem::take(&mut self.queued).chunk_by(|a, b| a.0.pid == b.0.pid) {
            self.last_ticket += 1;
            let (ticket, own) = (self.last_ticket, threads.to_vec());
            let copy_all = move || own.into_iter().map(|it| copy(it.0, it.1)).collect();
            if self.jobs.start(move |report| report((ticket, copy_all())))
                || self.running.is_empty()
            {
                self.running.insert(
                    ticket,
                    (clock::monotonic() + PATIENCE, threads.iter().map(|it| it.0).collect()),
                );
            } else {
                self.queued.extend(threads);
            }
        }
    }

    pub fn finished(&mut self) -> Vec<Sleeper> {
        let mut all = Vec::new();
        while let Some((ticket, sleepers)) = self.jobs.finished() {
            all.extend(self.running.remove(&ticket).map(|_| sleepers).into_iter().flatten());
        }
        let late =
            self.running.extract_if(.., |_, it| it.0 <= clock::monotonic()).flat_map(|it| it.1.1);
        all.extend(late.map(|sample| Sleeper {
            sample: Sample { ending: Ending::TIMED_OUT, ..sample },
            miss: Miss::zeroed(),
            stack: Vec::new(),
            kernel_functions: Vec::new(),
        }));
        all
    }

    pub fn waits_for(&self, generation: u32) -> bool {
        let running = self.running.values().flat_map(|it| it.1.first());
        running.chain(self.queued.iter().map(|it| &it.0)).any(|it| it.generation == generation)
    }

    pub fn due(&self) -> Option<u64> {
        self.running.values().next().map(|it| it.0)
    }
}
