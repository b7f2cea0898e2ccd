//! A process whose layouts, stack and memory are all an input's. Its memory repeats for ever, so any
//! pointer leads somewhere, and most lead round in circles.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;

use bytemuck::Zeroable;
use profiler_common::cache::Range;
use profiler_common::frame::{FileId, Frame};
use profiler_common::managed::{Note, NoteKind, Walker, Word};
use profiler_common::record::{Miss, Piece};

use super::job::{Job, Segment};
use super::{Kind, Library, News, Runtime, Sighting, Subject, hotspot, python, v8};
use crate::fuzzing::{check, take};
use crate::process::Requester;
use crate::unwind::tables::{Export, Exports};

pub const MADE_UP_PID: u32 = u32::MAX;
const PAGE: usize = 4096;
/// Few enough that most changes to an input matter.
const REPEATED_BYTES: usize = 512;
/// Where the tables are in which HotSpot describes itself.
const TABLES: u64 = 1 << 40;
const READS_PER_INPUT: u32 = 500;

thread_local! {
    static PIECE: RefCell<Piece> = RefCell::new(Piece::zeroed());
    static DESCRIBED: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static READS_LEFT: Cell<u32> = const { Cell::new(0) };
}

/// For whole lines of memory.
pub fn read(address: u64, buffer: &mut [u8]) -> Option<()> {
    READS_LEFT.set(READS_LEFT.get().checked_sub(1)?);
    let mut copy = |from: &[u8]| from.get(..buffer.len()).map(|it| buffer.copy_from_slice(it));
    match address.checked_sub(TABLES) {
        None => PIECE.with_borrow(|it| copy(&it.bytes[address as usize % PAGE..])),
        Some(offset) => DESCRIBED.with_borrow(|it| copy(it.get(offset as usize..)?)),
    }
}

/// Attaches, walks, and names what the walk has found. Says whether it attached.
pub(super) fn exercise(
    runtime: Box<dyn Runtime>,
    walker: Option<Walker>,
    mut input: &[u8],
) -> bool {
    let [ip, sp, fp, thread_pointer, object] = take::<[u32; 5]>(&mut input).map(u64::from);
    let [position, note_check, is_caller] = take::<[u32; 3]>(&mut input).map(u64::from);
    let (mut miss, mut piece) = (Miss::zeroed(), Piece::zeroed());
    (miss.cursor.ip, miss.cursor.sp, miss.cursor.fp) = (ip, sp % PAGE as u64, fp % PAGE as u64);
    (miss.cursor.is_caller, miss.cursor.address_mask) = (is_caller as u16 & 1, u64::MAX >> 17);
    piece.bytes.as_chunks_mut().0.fill(take::<[u8; REPEATED_BYTES]>(&mut input));
    piece.len = PAGE as u64;
    PIECE.set(piece);
    READS_LEFT.set(READS_PER_INPUT);
    let segment = |thread_pointer| {
        let (stack, frames) = ([piece].into(), Vec::new());
        Segment { ticket: 0, miss, stack, frames, ending: None, thread_pointer }
    };
    let ids = Requester { pid: MADE_UP_PID, tid: 0, parent: 0, mount_namespace: 0 };
    let job = Job {
        process_key: 0,
        began: 0,
        runtime,
        subject: Subject { ids, uid: 0, thread_pointer, born: 0, jitdump: None },
        walker,
        refusal: None,
        ranges: vec![Range { start: 0, len: TABLES, bias: Frame::anonymous(0).0 }],
        segments: vec![segment(None), segment(Some(thread_pointer))],
        requests: Vec::new(),
        news: News::default(),
        names: Vec::new(),
    };
    let mut job = job.run();
    assert!(job.walker.is_some() != job.refusal.is_some());

    let walked = job.segments.drain(..).flat_map(|it| it.frames).collect::<Vec<_>>();
    let noted = walked.windows(2).filter_map(|pair| match Word::of(pair[0]) {
        Word::Note(note) => Some(note.with_detail(pair[1])),
        _ => None,
    });
    let any = [NoteKind::NONE, NoteKind::INTERPRETED, NoteKind::COMPILED, NoteKind::STUB]
        .map(|kind| Note::new(kind, object, position, note_check));
    job.requests =
        noted.take(4).chain(any).map(|it| (Sighting::new(ip, it), Default::default())).collect();
    READS_LEFT.set(READS_PER_INPUT);
    job.walker.is_some() && job.run().walker.is_some()
}

fn open(kind: &Kind, symbols: BTreeMap<String, Export>) -> Option<Box<dyn Runtime>> {
    let exports = Exports { found: 0, symbols, function_parts: Vec::new(), undescribed: 0..0 };
    (kind.open)(&Library { exports: &exports, file: FileId(1), base: TABLES }).runtime.ok()
}

fn valued(name: &str, value: &[u8]) -> (String, Export) {
    (name.to_owned(), Export { position: 0, value: value.into() })
}

/// The words in a source's strings, among which are all the names that it asks a runtime for.
fn names_in(source: &str) -> Vec<&str> {
    let words = source.split('"').skip(1).step_by(2).flat_map(|it| it.split(' '));
    itertools::Itertools::unique(
        words.filter(|it| it.contains(|it: char| it.is_uppercase() || it == '_')),
    )
    .collect()
}

/// Pointers to its own start, and then small numbers.
fn seed(head: &[u8], word: u64) -> Vec<u8> {
    let pointers = [0x1_0000u32, 64, 128, 0x10_0000, 0x1_0001, 0, 0, 0];
    [head, bytemuck::cast_slice(&pointers), &word.to_ne_bytes().repeat(REPEATED_BYTES / 8)].concat()
}

#[test]
fn python_structures() {
    let mut sound = seed(&[11; 101], 0x2_0000);
    // The thread's ID, in its state.
    sound[101 + 32 + 152..][..8].copy_from_slice(&0x10_0000u64.to_ne_bytes());
    check("python", &[sound], |mut input| {
        let version = [0, 0, take::<u8>(&mut input) % 16, 3];
        let offsets = take::<[[u8; 25]; 4]>(&mut input).concat();
        let offsets = offsets.into_iter().flat_map(|it| (4 * u64::from(it)).to_ne_bytes());
        let published: Vec<u8> = b"xdebugpy".iter().copied().chain(offsets).collect();
        let symbols = [valued("Py_Version", &version), valued("_PyRuntime", &published)];
        open(&python::KIND, symbols.into()).is_some_and(|it| exercise(it, None, input))
    });
}

#[cfg(target_arch = "x86_64")]
#[test]
fn v8_structures() {
    let names = || names_in(include_str!("v8/layout.rs"));
    let head = [&[12][..], &31i32.to_ne_bytes().repeat(names().len())].concat();
    check("v8", &[seed(&head, 0x1_0001)], |mut input| {
        let major = i32::from(take::<u8>(&mut input)).to_ne_bytes();
        let mut symbols = BTreeMap::from([valued("_ZN2v88internal7Version6major_E", &major)]);
        for name in names_in(include_str!("v8/layout.rs")) {
            let value: [u8; 4] = take(&mut input);
            symbols.extend(["", "class_"].map(|it| valued(&format!("v8dbg_{it}{name}"), &value)));
        }
        open(&v8::KIND, symbols).is_some_and(|it| exercise(it, None, input))
    });
}

/// Lays out both of HotSpot's tables, and gives the exports that lead to them.
#[cfg(target_arch = "x86_64")]
fn describe(values: &[(&str, u32)]) -> BTreeMap<String, Export> {
    const ENTRIES: u64 = 128;
    let (mut words, mut texts) = (vec![u64::MAX; 8 * ENTRIES as usize], Vec::new());
    let mut text = |name: &str| {
        texts.extend(name.bytes().chain([0]));
        TABLES + 64 * ENTRIES + (texts.len() - name.len() - 1) as u64
    };
    for (entry, &(name, value)) in words[16..].chunks_mut(4).zip(values) {
        let (owner, field) = name.split_once("::").unwrap_or((name, ""));
        entry.copy_from_slice(&[text(owner), text(field), 0, value.into()]);
    }
    let exported = [
        ("Structs", TABLES + 128),
        ("StructEntryArrayStride", 32),
        ("StructEntryTypeNameOffset", 0),
        ("StructEntryFieldNameOffset", 8),
        ("StructEntryIsStaticOffset", 16),
        ("StructEntryOffsetOffset", 24),
        ("Types", TABLES + 128),
        ("TypeEntryArrayStride", 32),
        ("TypeEntryTypeNameOffset", 0),
        ("TypeEntrySizeOffset", 24),
    ];
    words.iter_mut().zip(exported).for_each(|(word, it)| *word = it.1);
    DESCRIBED.set([bytemuck::cast_slice(&words), &texts[..], &[0; PAGE]].concat());
    let export = |index: u64| Export { position: 8 * index, value: Vec::new() };
    (0..).zip(exported).map(|(index, it)| (format!("gHotSpotVM{}", it.0), export(index))).collect()
}

#[cfg(target_arch = "x86_64")]
#[test]
fn hotspot_structures() {
    fn names() -> Vec<&'static str> {
        let version = "Abstract_VM_Version::_vm_major_version";
        [vec![version], names_in(include_str!("hotspot/layout.rs"))].concat()
    }
    let head = [&[1, 0, 1, 0, 0][..], &8u32.to_ne_bytes().repeat(names().len() - 1)].concat();
    let mut sound = seed(&head, 0x1_0000);
    sound[head.len() + 32 + 256..][..8].copy_from_slice(&17u64.to_ne_bytes());
    check("hotspot", &[sound], |mut input| {
        let is_older = take::<u8>(&mut input) & 1 == 1;
        let mut values: Vec<_> = names().into_iter().map(|it| (it, take(&mut input))).collect();
        values.retain(|it| !is_older || it.0 != "CodeBlob::_code_offset");
        open(&hotspot::KIND, describe(&values)).is_some_and(|it| exercise(it, None, input))
    });
}
