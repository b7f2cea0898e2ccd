//! Gets rules from the worker as walks need them, and puts them in the cache.

use std::collections::BTreeMap;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use profiler_common::cache::{BLOCK_BYTES, block_key};
use profiler_common::frame::{FileId, FileOffset, Frame, Place};
use profiler_common::record::Ending;
use profiler_common::rule::{Kind, Rule};

use super::tables::{Answer, Block, Exports, Question, Sought, Tables};
use super::{FullRule, Lookup, UnwindCache};
use crate::clock::SECOND;
use crate::process::Binaries;
use crate::worker::{Client, Failure};

/// For one question. Time enough to read from a cold disk, or to index a file with no index.
pub const DEADLINE: u64 = 5 * SECOND;
/// These two keep all unanswered questions within the socket's buffer.
const MAX_UNANSWERED: usize = 16;
const MAX_PER_QUESTION: usize = 64;
/// Hot code lies together, and a round trip to the worker costs as much as converting this much.
const FILL_BYTES: u64 = 4 * BLOCK_BYTES as u64;
const MAX_FULL_RULES: usize = 2048;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Sort {
    Block,
    FullRule,
    Exports,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Want {
    file: FileId,
    sort: Sort,
    offset: u32,
}

pub struct Rules {
    pub cache: UnwindCache,
    worker: Client<Tables>,
    /// By the first frame that each covers. `None` says that this one frame has no rule.
    full_rules: BTreeMap<Frame, Option<FullRule>>,
    /// Not yet answered; `queued` are not yet asked for either.
    wanted: HashSet<Want>,
    queued: Vec<Want>,
    unreadable: HashSet<FileId>,
    costly: HashSet<FileId>,
    sought: Vec<Sought>,
    exports: HashMap<FileId, Option<Rc<Exports>>>,
}

impl Rules {
    pub fn new(
        cache: UnwindCache,
        program: PathBuf,
        poller: Arc<OwnedFd>,
        sought: Vec<Sought>,
    ) -> Self {
        Self {
            cache,
            worker: Client::new(program, DEADLINE, Some(poller)),
            full_rules: BTreeMap::new(),
            wanted: HashSet::default(),
            queued: Vec::new(),
            unreadable: HashSet::default(),
            costly: HashSet::default(),
            sought,
            exports: HashMap::default(),
        }
    }

    #[inline]
    pub fn rule(&mut self, frame: Frame) -> Lookup<Rule> {
        match self.cache.rule(frame) {
            Some(rule) => Lookup::Found(rule),
            None => self.want_block(frame),
        }
    }

    #[cold]
    fn want_block(&mut self, frame: Frame) -> Lookup<Rule> {
        let first = frame.0 & !(FILL_BYTES - 1);
        let is_costly =
            matches!(frame.place(), Place::File(file, _) if self.costly.contains(&file));
        for block in (first..first + FILL_BYTES).step_by(BLOCK_BYTES as usize) {
            if !is_costly && block != block_key(frame) && !self.cache.contains(block) {
                self.want::<()>(Frame(block), Sort::Block);
            }
        }
        self.want(Frame(block_key(frame)), Sort::Block)
    }

    pub fn full_rule(&mut self, frame: Frame) -> Lookup<&FullRule> {
        let covers = |(first, rule): &(&Frame, &Option<FullRule>)| {
            frame.0 - first.0 < rule.as_ref().map_or(1, |rule| rule.offsets.len() as u64)
        };
        let Some((&first, _)) = self.full_rules.range(..=frame).next_back().filter(covers) else {
            return self.want(frame, Sort::FullRule);
        };
        self.full_rules[&first]
            .as_ref()
            .map_or(Lookup::Fails(Ending::UNSUPPORTED_RULE), Lookup::Found)
    }

    /// It fails for a file that has nothing that is sought.
    pub fn exports(&mut self, file: FileId) -> Lookup<Rc<Exports>> {
        match self.exports.get(&file) {
            Some(exports) => exports.clone().map_or(Lookup::Fails(Ending::WHOLE), Lookup::Found),
            None => self.want(Frame::in_file(file, FileOffset(0)), Sort::Exports),
        }
    }

    fn want<T>(&mut self, frame: Frame, sort: Sort) -> Lookup<T> {
        let Place::File(file, FileOffset(offset)) = frame.place() else {
            return Lookup::Fails(Ending::UNSUPPORTED_RULE);
        };
        let want = Want { file, sort, offset };
        if self.wanted.insert(want) {
            self.queued.push(want);
        }
        Lookup::Pending
    }

    /// Asks for what walks are waiting for. Says whether any could be answered at once.
    pub fn ask(&mut self, binaries: &Binaries) -> bool {
        let mut answered = false;
        self.queued.sort_unstable();
        while let Some(&Want { file, .. }) = self.queued.last()
            && self.worker.unanswered() < MAX_UNANSWERED
        {
            let count = self.queued.iter().rev().take_while(|it| it.file == file).count();
            let wants = self.queued.split_off(self.queued.len() - count.min(MAX_PER_QUESTION));
            let offsets =
                |sort| wants.iter().filter(|it| it.sort == sort).map(|it| it.offset).collect();
            let question = Question {
                blocks: offsets(Sort::Block),
                full_rules: offsets(Sort::FullRule),
                sought: wants
                    .iter()
                    .any(|it| it.sort == Sort::Exports)
                    .then(|| self.sought.clone()),
            };
            match binaries.get(&file) {
                Some(binary) if binary.content.is_some() && !self.unreadable.contains(&file) => {
                    self.worker.ask(binary, question, &[]);
                }
                _ => {
                    self.accept(file, Answer::uniform(question, Rule::of(Kind::UNREADABLE)));
                    answered = true;
                }
            }
        }
        answered
    }

    /// Takes in the worker's answers, and says whether there were any.
    pub fn receive(&mut self, binaries: &Binaries) -> bool {
        let mut any = false;
        loop {
            match self.worker.try_answer() {
                Ok(None) => return any,
                Ok(Some((file, Some(answer)))) => self.accept(file, answer),
                Ok(Some((file, None))) => self.give_up(file),
                Err(Failure { file, is_to_blame }) => {
                    if is_to_blame {
                        let path = binaries.get(&file).map_or(Path::new(""), |it| &it.path);
                        log::warn!("gave up reading the unwind tables of {path:?}");
                        self.give_up(file);
                    }
                    self.queued = self.wanted.iter().copied().collect();
                }
            }
            any = true;
        }
    }

    fn give_up(&mut self, file: FileId) {
        self.unreadable.insert(file);
        self.queued.retain(|want| want.file != file);
        self.queued.extend(self.wanted.iter().filter(|want| want.file == file));
    }

    fn accept(&mut self, file: FileId, answer: Answer) {
        let frame = |offset| Frame::in_file(file, FileOffset(offset));
        self.costly.extend(answer.is_costly.then_some(file));
        // The worker has parsed a hostile file, so it is believed only about what it was asked.
        for (offset, mut block) in answer.blocks {
            if block.words.len() > UnwindCache::MAX_WORDS {
                block = Block::encode([(0, Rule::of(Kind::COMPLEX))]);
            }
            if self.wanted.remove(&Want { file, sort: Sort::Block, offset }) {
                self.cache.publish(
                    frame(offset).0,
                    block.rows.min(BLOCK_BYTES).into(),
                    &block.words,
                );
            }
        }
        if let Some(exports) = answer.exports
            && self.wanted.remove(&Want { file, sort: Sort::Exports, offset: 0 })
        {
            self.exports.insert(file, exports.map(Rc::new));
        }
        if self.full_rules.len() > MAX_FULL_RULES && !answer.full_rules.is_empty() {
            self.full_rules.clear();
        }
        for (offset, rule) in answer.full_rules {
            if self.wanted.remove(&Want { file, sort: Sort::FullRule, offset }) {
                let rule = rule.filter(|rule| rule.offsets.contains(&offset));
                self.full_rules
                    .insert(frame(rule.as_ref().map_or(offset, |it| it.offsets.start)), rule);
            }
        }
    }

    pub fn worker_time(&self) -> u64 {
        self.worker.cpu_time()
    }

    pub fn evict(&mut self) {
        self.worker.evict();
    }

    /// When the worker's next answer is overdue.
    pub fn due(&self) -> Option<u64> {
        self.worker.due()
    }

    /// Lets go of every file that is no longer among `binaries`.
    pub fn retain(&mut self, binaries: &Binaries) {
        self.worker.forget(|file| !binaries.contains_key(&file));
        self.exports.retain(|file, _| binaries.contains_key(file));
        self.costly.retain(|file| binaries.contains_key(file));
        self.unreadable.retain(|file| binaries.contains_key(file));
    }
}
