//! Unwind rules for generated code, inferred from each function as it turns up on a stack. The
//! frame pointer alone would skip the caller of any function that has no frame, or none yet.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::ops::Range;

use profiler_common::cache::BLOCK_BYTES;
use profiler_common::frame::Frame;
use profiler_common::managed::{Method, Walker};
use profiler_common::rule::{Kind, Rule};
use profiler_common::step::Cursor;

use crate::runtimes::Memory;
use crate::unwind::tables::{Block, infer_generated, infer_method, infer_stub};

const BLOCK: u64 = BLOCK_BYTES as u64;
const MAX_FUNCTION_BYTES: u64 = 256 << 10;
/// How much is looked at after an address that is in no known function.
const UNKNOWN_BYTES: usize = 128;
const MAX_ROWS: usize = 1 << 17;
/// Has the kernel hand the walk over.
const NOT_INFERRED: Rule = Rule::of(Kind::COMPLEX);

pub struct Inferred {
    is_dotnet: bool,
    salt: u64,
    /// From each address on.
    rows: BTreeMap<u64, Rule>,
    /// The blocks that the kernel lacks.
    unpublished: BTreeSet<u64>,
    is_first_step: bool,
}

impl Inferred {
    pub fn new(is_dotnet: bool) -> Self {
        let salt = std::hash::RandomState::new().hash_one(());
        Self {
            is_dotnet,
            salt,
            rows: BTreeMap::new(),
            unpublished: BTreeSet::new(),
            is_first_step: true,
        }
    }

    pub fn walker(&self) -> Walker {
        let mut walker = Walker::new(Method::RULES, ());
        walker.salt = self.salt;
        walker
    }

    fn at(&self, address: u64) -> Rule {
        self.rows.range(..=address).next_back().map_or(NOT_INFERRED, |it| *it.1)
    }

    /// A published block never changes its meaning, so new code over old takes a new salt.
    pub fn forget(&mut self, addresses: Range<u64>) {
        let is_inferred = || {
            self.at(addresses.start) != NOT_INFERRED
                || self.rows.range(addresses.clone()).any(|it| *it.1 != NOT_INFERRED)
        };
        if !addresses.is_empty() && is_inferred() {
            *self = Self::new(self.is_dotnet);
        }
    }

    pub fn known(&mut self, address: u64) -> Option<Rule> {
        // The kernel may have given up here because it has dropped the block.
        if std::mem::take(&mut self.is_first_step) {
            self.unpublished.insert(address / BLOCK);
        }
        Some(self.at(address)).filter(|it| *it != NOT_INFERRED)
    }

    /// The rule of the cursor's frame, which is in `function` if the map has one there.
    pub fn infer(
        &mut self,
        memory: &mut Memory,
        cursor: &Cursor,
        function: Option<Range<u64>>,
    ) -> Rule {
        let (address, function) =
            (cursor.code_address(), function.filter(|it| it.end - it.start <= MAX_FUNCTION_BYTES));
        let whole = function
            .and_then(|it| Some((memory.bytes(it.start, (it.end - it.start) as usize)?, it)));
        if let Some((code, function)) = whole {
            let infer = if self.is_dotnet { infer_method } else { infer_generated };
            self.insert(function.clone(), infer(&code, function.start));
        } else {
            let code: Vec<u8> = memory.stream(cursor.ip, UNKNOWN_BYTES).collect();
            let infer =
                if self.is_dotnet && cursor.is_caller == 0 { infer_stub } else { infer_generated };
            let rows = infer(&code, cursor.ip);
            self.insert(
                address..address + 1,
                Vec::from_iter(rows.first().map(|it| (address, it.1))),
            );
        }
        self.at(address)
    }

    pub fn insert(&mut self, addresses: Range<u64>, rows: Vec<(u64, Rule)>) {
        if self.rows.len() > MAX_ROWS {
            self.rows.clear();
        }
        self.rows.insert(addresses.end, self.at(addresses.end));
        self.rows.extract_if(addresses.clone(), |_, _| true).for_each(drop);
        self.rows.insert(addresses.start, Rule::of(Kind::UNDESCRIBED));
        self.rows.extend(rows);
        self.unpublished.extend(addresses.start / BLOCK..addresses.end.div_ceil(BLOCK));
    }

    pub fn take_blocks(&mut self) -> Vec<(Frame, Block)> {
        self.is_first_step = true;
        let starts = std::mem::take(&mut self.unpublished).into_iter().map(|it| it * BLOCK);
        let block = |start: u64| {
            let rows = self
                .rows
                .range(start..start + BLOCK)
                .map(|(&at, &rule)| ((at - start) as u16, rule));
            (
                self.walker().rule_key(Frame::anonymous(start)),
                Block::encode([(0, self.at(start))].into_iter().chain(rows)),
            )
        };
        starts.map(block).collect()
    }
}
