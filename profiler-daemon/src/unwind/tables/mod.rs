//! Turns a file's unwind information into rules, a block at a time. This runs in a worker.

mod block;
pub mod cfi;
mod compact;
mod exports;
mod gaps;
pub mod go;
#[cfg_attr(target_arch = "x86_64", path = "inference_x86_64.rs")]
#[cfg_attr(target_arch = "aarch64", path = "inference_aarch64.rs")]
mod inference;
#[cfg(test)]
mod inference_tests;

use std::ops::Range;
use std::os::fd::OwnedFd;

pub use block::Block;
pub use exports::{Export, Exports, Sought};
pub use inference::{infer_generated, infer_method, infer_stub};
use profiler_common::cache::BLOCK_BYTES;
use profiler_common::frame::FileOffset;
use profiler_common::rule::{Kind, Rule};
use serde::{Deserialize, Serialize};

use self::cfi::Cfi;
use self::go::GoTable;
use super::FullRule;
use crate::worker::Service;
use crate::worker::assembly::Assembly;
use crate::worker::elf::Elf;

/// From each address on, a rule applies until the next. Later rows take the place of earlier ones.
type Rows = Vec<(u64, Rule)>;

/// File offsets: of the first bytes of blocks, and of frames whose full rule is needed.
#[derive(Serialize, Deserialize)]
pub struct Question {
    pub blocks: Vec<u32>,
    pub full_rules: Vec<u32>,
    pub sought: Option<Vec<Sought>>,
}

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub blocks: Vec<(u32, Block)>,
    pub full_rules: Vec<(u32, Option<FullRule>)>,
    /// If anything was sought, what was found.
    pub exports: Option<Option<Exports>>,
    /// Whether the file's rules are inferred from its code, which is too slow to do ahead of need.
    pub is_costly: bool,
}

impl Answer {
    /// One rule for every frame.
    pub fn uniform(question: Question, rule: Rule) -> Self {
        Self {
            blocks: question
                .blocks
                .into_iter()
                .map(|it| (it, Block::encode([(0, rule)])))
                .collect(),
            full_rules: question.full_rules.into_iter().map(|it| (it, None)).collect(),
            exports: question.sought.map(|_| None),
            is_costly: false,
        }
    }
}

pub struct Tables {
    elf: Elf,
    cfi: Cfi,
    go: Option<GoTable>,
    assembly: Option<Assembly>,
}

impl Service for Tables {
    const NAME: &'static str = "rules";
    type Question = Question;
    type Answer = Answer;

    fn open(file: &OwnedFd) -> Option<Self> {
        let elf = Elf::open(file)?;
        Some(Self {
            cfi: Cfi::new(&elf),
            go: GoTable::find(&elf),
            assembly: Assembly::parse(elf.data()),
            elf,
        })
    }

    fn answer(&mut self, question: Question, _: Vec<OwnedFd>) -> Answer {
        Answer {
            blocks: question.blocks.into_iter().map(|it| (it, self.block(it))).collect(),
            full_rules: question
                .full_rules
                .into_iter()
                .map(|it| (it, self.full_rule(it)))
                .collect(),
            exports: question.sought.map(|it| Exports::read(&self.elf, &self.cfi, &it)),
            is_costly: self.assembly.is_some() || self.go.is_none() && self.cfi.is_scant(&self.elf),
        }
    }
}

impl Tables {
    /// The rules of the block that starts at this file offset.
    pub fn block(&self, first: u32) -> Block {
        let block = u64::from(first)..u64::from(first) + u64::from(BLOCK_BYTES);
        let mut in_block = vec![(0, Rule::of(Kind::UNDESCRIBED))];
        if let Some(assembly) = &self.assembly {
            let rows =
                self.ready_to_run(assembly, &block).into_iter().filter(|row| row.0 < block.end);
            in_block.extend(
                rows.map(|(offset, rule)| (offset.saturating_sub(block.start) as u16, rule)),
            );
        }
        let mut segments: Vec<_> = self.elf.segments.iter().filter(|it| it.is_code).collect();
        segments.sort_by_key(|segment| segment.offset);
        for segment in segments.into_iter().filter(|_| self.elf.is_64_bit()) {
            let offsets =
                block.start.max(segment.offset)..block.end.min(segment.offset + segment.len);
            if offsets.is_empty() {
                continue;
            }
            let start = offsets.start - segment.offset + segment.address;
            let addresses = start..start + (offsets.end - offsets.start);
            let rows = self.rows(addresses.clone()).into_iter().filter(|row| row.0 < addresses.end);
            let offset =
                |address: u64| (address.saturating_sub(start) + offsets.start - block.start) as u16;
            in_block.extend(rows.map(|(address, rule)| (offset(address), rule)));
        }
        Block::encode(in_block)
    }

    /// Rows by file offset, inferred from each function.
    fn ready_to_run(&self, assembly: &Assembly, offsets: &Range<u64>) -> Rows {
        let (data, mut rows) = (self.elf.data(), Rows::new());
        let functions = assembly.functions_from(data, offsets.start as u32).map(|it| it.1);
        for function in functions.take_while(|it| u64::from(it.start) < offsets.end) {
            let code = data.get(function.start as usize..function.end as usize).unwrap_or_default();
            rows.extend(infer_method(code, function.start.into()));
            rows.push((function.end.into(), Rule::of(Kind::UNDESCRIBED)));
        }
        rows
    }

    /// Each source of rules fills the gaps that those before it leave.
    fn rows(&self, addresses: Range<u64>) -> Rows {
        let mut rows = Rows::new();
        let undescribed =
            |gap: Range<u64>, rows: &mut Rows| gaps::describe(&self.elf, gap, &addresses, rows);
        let by_cfi =
            |part: Range<u64>, rows: &mut Rows| self.cfi.rows(&self.elf, part, rows, &undescribed);
        match &self.go {
            Some(go) => go.rows(&self.elf, addresses.clone(), &mut rows, &by_cfi),
            None => by_cfi(addresses.clone(), &mut rows),
        }
        rows
    }

    pub fn full_rule(&self, offset: u32) -> Option<FullRule> {
        let address = self.elf.address_of(FileOffset(offset))?;
        let (addresses, base, registers) = self.cfi.full_row(&self.elf, address)?;
        let to_offset =
            |at: u64| u32::try_from(at.wrapping_sub(address.0).wrapping_add(offset.into())).ok();
        Some(FullRule {
            offsets: to_offset(addresses.start)?..to_offset(addresses.end)?,
            base,
            registers,
        })
    }
}
