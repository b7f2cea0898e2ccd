//! A target's file, through all that the workers ask of it, and walks by the rules that it gives.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::Command;

use bytemuck::Zeroable;
use profiler_common::cache::{BLOCK_BYTES, Range};
use profiler_common::frame::{FileId, FileOffset, Frame};
use profiler_common::record::{Ending, Miss, Piece};
use profiler_common::rule::Rule;

use super::tables::{Question, Tables};
use super::{FullRule, Lookup, Progress, Source, StackCopy, UnwindCache, Walk};
use crate::capture::Chunks;
use crate::fuzzing::{check, file_of};
use crate::symbols::{Names, Sought};
use crate::worker::Service;

const STACK: u64 = 0x10_0000;

/// The file is mapped at address zero.
struct Mapped {
    tables: Tables,
    cache: UnwindCache,
    full_rule: Option<FullRule>,
}

fn frame(offset: u32) -> Frame {
    Frame::in_file(FileId(1), FileOffset(offset))
}

impl Source for Mapped {
    fn range(&mut self, _: u64, _: bool) -> Lookup<Range> {
        Lookup::Found(Range { start: 0, len: BLOCK_BYTES.into(), bias: frame(0).0 })
    }

    fn rule(&mut self, frame: Frame) -> Lookup<Rule> {
        self.cache.rule(frame).map_or(Lookup::Fails(Ending::FILE_UNREADABLE), Lookup::Found)
    }

    fn full_rule(&mut self, frame: Frame) -> Lookup<&FullRule> {
        self.full_rule = self.tables.full_rule(frame.0 as u32);
        self.full_rule.as_ref().map_or(Lookup::Fails(Ending::UNSUPPORTED_RULE), Lookup::Found)
    }
}

fn walk_from(offsets: &[u32], file: &OwnedFd) -> Option<()> {
    let mut tables = Tables::open(file)?;
    let sought = Some(crate::runtimes::sought());
    let question = Question { blocks: vec![0, BLOCK_BYTES], full_rules: Vec::new(), sought };
    let (mut cache, mut piece) = (UnwindCache::new(Chunks::private(1).unwrap()), Piece::zeroed());
    for (offset, block) in tables.answer(question, Vec::new()).blocks {
        cache.publish(frame(offset).0, block.rows.into(), &block.words);
    }
    // Return addresses, and pointers back into the stack.
    let words = offsets.iter().flat_map(|&it| [it.into(), STACK + u64::from(it & 0xf8)]);
    piece.bytes.as_chunks_mut().0.iter_mut().zip(words).for_each(|it| *it.0 = it.1.to_ne_bytes());
    (piece.address, piece.len) = (STACK, piece.bytes.len() as u64);
    let mut source = Mapped { tables, cache, full_rule: None };
    for &offset in offsets {
        let mut miss = Miss::zeroed();
        (miss.cursor.ip, miss.cursor.sp, miss.cursor.fp) = (offset.into(), STACK, STACK + 16);
        miss.cursor.address_mask = u64::MAX;
        let mut walk = Walk { miss, frames: Vec::new(), kernel_frames: 0 };
        let progress = walk.advance(&mut source, &mut StackCopy::new(&miss, &[&piece]));
        assert!(matches!(progress, Progress::Done(_)));
    }
    Some(())
}

fn names_at(offsets: &[u32], file: &OwnedFd) -> Option<String> {
    type Question = <Names as Service>::Question;
    type Answer = <Names as Service>::Answer;
    let mut names = Names::open(file)?;
    names.answer(Question::Inflate, vec![file_of(&[]).into()]);
    names.answer(Question::SkipDwarf, Vec::new());
    for sought in [Sought::Function("leaf".into()), Sought::Usdt("order".into())] {
        names.answer(Question::Find(sought), Vec::new());
    }
    let Answer::Named(named) = names.answer(Question::Name(offsets.into(), 1 << 20), Vec::new())
    else {
        unreachable!()
    };
    assert_eq!(named.counts.len(), offsets.len());
    assert_eq!(named.counts.iter().map(|&it| usize::from(it)).sum::<usize>(), named.lines.len());
    Some(named.strings.join(" "))
}

fn names_in(input: &[u8]) -> String {
    let file = file_of(input).into();
    let offsets: Vec<u32> = (0..input.len() as u32).step_by(input.len() / 200 + 1).collect();
    walk_from(&offsets, &file).and_then(|()| names_at(&offsets, &file)).unwrap_or_default()
}

fn tiny(flags: &str) -> Vec<u8> {
    let output = tempfile::NamedTempFile::new().unwrap();
    let mut gcc = Command::new("gcc");
    gcc.arg(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/tiny.c"))
        .args(["-O1", "-nostdlib", "-Wl,-z,max-page-size=16,-z,noseparate-code,-z,norelro"])
        .args(flags.split(' '));
    assert!(gcc.arg("-o").arg(output.path()).status().unwrap().success());
    std::fs::read(output).unwrap()
}

#[test]
fn elf_files() {
    let seeds = ["-shared -fPIC", "-static -g -gz -fno-asynchronous-unwind-tables"].map(tiny);
    check("elf", &seeds, |input| names_in(input).contains("realigned"));
}

#[test]
fn go_tables() {
    let seed = tiny("-static -s -fno-asynchronous-unwind-tables -DGO");
    check("go", &[seed], |input| names_in(input).contains("main.inlined"));
}

#[test]
fn ready_to_run_assemblies() {
    let listing = Command::new("dotnet").arg("--list-runtimes").output().expect("dotnet");
    let listing = String::from_utf8(listing.stdout).unwrap();
    let line = listing.lines().find_map(|it| it.strip_prefix("Microsoft.NETCore.App ")).unwrap();
    let (version, folder) = line.trim_end_matches(']').split_once(" [").unwrap();
    let seed = std::fs::read(format!("{folder}/{version}/System.Threading.AccessControl.dll"));
    check("assemblies", &[seed.unwrap()], |input| names_in(input).contains("System."));
}
