//! The maps. The daemon sizes those that are declared with one entry.

use core::mem::MaybeUninit;

use aya_ebpf::bindings::BPF_F_MMAPABLE;
use aya_ebpf::btf_maps::{self, ArrayOfMaps};
use aya_ebpf::macros::{btf_map, map};
use aya_ebpf::maps::{Array, HashMap, RingBuf};
use profiler_common::cache::{self, CHUNK_WORDS, MAX_CHUNKS, Range};
use profiler_common::frame::Frame;
use profiler_common::inflight::Table;
use profiler_common::managed::{Note, Walker};
use profiler_common::record::{Cgroup, Miss, PIECE_BYTES, Sample};
use profiler_common::rule::Rule;
use profiler_common::settings::{Control, KERNEL_NAME_BATCH, KernelName, Settings};

use crate::memory::masked;
use crate::python;
use crate::waits::{Budget, Wait};

/// Room for every frame of a sample; a power of two, so that a mask bounds an index.
pub const FRAME_SLOTS: usize = 4096;
pub const RECENT_RULES: usize = 2048;
pub const SENT_CGROUPS: usize = 64;
pub const CGROUP_PATH_BYTES: usize = 1024;
pub const MAX_NAME_BYTES: usize = 256;
pub const SEEN_PROGRAMS: u32 = 1024;
pub const SENT_EXCERPTS: u32 = 2048;

#[unsafe(no_mangle)]
pub static SETTINGS: MaybeUninit<Settings> = MaybeUninit::zeroed();

/// Reads a field of [`SETTINGS`], which the loader fills in.
macro_rules! setting {
    ($($field:tt)+) => {{
        let settings = $crate::maps::SETTINGS.as_ptr();
        // SAFETY: every bit pattern is valid, and a volatile read keeps LLVM from assuming zero.
        unsafe { (&raw const (*settings).$($field)+).read_volatile() }
    }};
}
pub(crate) use setting;

#[map]
pub static RECORDS: RingBuf = RingBuf::with_byte_size(1, 0);
#[map]
static CONTROL: Array<Control> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static TABLES: Array<Table> = Array::with_max_entries(1, BPF_F_MMAPABLE);
/// The chunks of the unwind cache, each an array of one value, which the daemon adds as it needs.
#[btf_map]
static CACHE: ArrayOfMaps<
    btf_maps::Array<Words, 1, { BPF_F_MMAPABLE as usize }>,
    { MAX_CHUNKS as usize },
> = ArrayOfMaps::new();
/// One bit for each PID of the daemon's namespace.
#[map]
pub static SELECTED_PIDS: Array<u64> = Array::with_max_entries(1, BPF_F_MMAPABLE);
#[map]
pub static KERNEL_NAMES: Array<KernelName> =
    Array::with_max_entries(KERNEL_NAME_BATCH, BPF_F_MMAPABLE);
#[map]
pub static PROGRAMS_SEEN: Array<u64> = Array::with_max_entries(SEEN_PROGRAMS, 0);
#[map]
pub static EXCERPTS_SENT: Array<u64> = Array::with_max_entries(SENT_EXCERPTS, 0);
/// By the kernel's own thread ID.
#[map]
pub static WAITS: HashMap<u32, Wait> = HashMap::with_max_entries(1, 0);
/// By CPU and level. A per-CPU array would cap its values at 32 KiB.
#[map]
static SCRATCH: Array<Scratch> = Array::with_max_entries(1, 0);

/// The sampler's working memory on one CPU. What every sample touches lies together.
#[repr(C, align(64))]
pub struct Scratch {
    /// The rest of it is stale if its method is none, and that is its last word.
    pub walker: Walker,
    /// The cache entry with the process's mappings.
    pub mappings: u32,
    pub may_have_walker: u32,
    /// The mapping of the last frame, which most often holds the next one too.
    pub range: Range,
    pub hash: u64,
    /// How many of `frames` the last walk left.
    pub last_depth: u64,
    /// `window` holds these addresses of the stack, each at its offset in its piece.
    pub window_start: u64,
    pub window_len: u64,
    /// The `task_struct` that is being sampled, and two of its pointers.
    pub task: u64,
    pub kernel_stack: u64,
    pub cgroups: u64,
    /// The key of the last sample, or zero if it was out of scope.
    pub last_key: u64,
    /// The record is sent from here or from `sample` on, so these three must not be parted.
    pub miss: Miss,
    pub sample: Sample,
    pub frames: [u64; FRAME_SLOTS],
    pub window: Window,
    pub recent_rules: [(Frame, Rule); RECENT_RULES],
    /// Of the frame that a runtime's step has just left.
    pub note: Note,
    pub python: python::Walk,
    /// How many programs have it, or are trying to.
    pub claims: u64,
    /// A hash of the task that had the last event.
    pub last_task: u64,
    pub budget: Budget,
    pub sent_cgroups: [u64; SENT_CGROUPS],
    pub cgroup_path_len: u64,
    /// These two are one record.
    pub cgroup: Cgroup,
    pub cgroup_path: [u8; CGROUP_PATH_BYTES + MAX_NAME_BYTES],
}

/// Twice the size that is used, for the verifier, which bounds offset and length apart. Copies
/// between whole cache lines are several times faster on some processors.
#[repr(C, align(64))]
pub struct Window(pub [u8; 2 * PIECE_BYTES as usize]);

#[inline(always)]
pub fn scratch(cpu: u32) -> Option<&'static mut Scratch> {
    entry(&SCRATCH, cpu)
}

#[inline(always)]
pub fn control() -> Option<&'static mut Control> {
    entry(&CONTROL, 0)
}

#[inline(always)]
pub fn entry<T>(array: &Array<T>, index: u32) -> Option<&'static mut T> {
    // SAFETY: array values live as long as the program, and the kernel never nests two runs of
    // the sampler on one CPU. A global function may write through a reference of its own: LLVM
    // sees that, as both come from the same opaque helper.
    array.get_ptr_mut(index).map(|value| unsafe { &mut *value })
}

/// The unwind cache that the daemon fills.
pub struct Cache;

#[repr(C)]
struct Words([u64; CHUNK_WORDS as usize]);

impl cache::Cache for Cache {
    #[inline(always)]
    fn chunk(&self, number: u32) -> Option<impl cache::Chunk> {
        CACHE.get(number)?.get(0)
    }
}

impl cache::Chunk for &Words {
    #[inline(always)]
    fn word(&self, index: u32) -> u64 {
        self.0[masked::<{ CHUNK_WORDS as u64 - 1 }>(index.into()) as usize]
    }
}
