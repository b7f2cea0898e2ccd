//! Any JIT compiler that publishes its functions for `perf`, in a perf map or a jitdump.

mod code_map;
#[cfg(test)]
mod fuzzing;
mod inferred;
mod jitdump;
mod open;
mod perf_map;

use std::fs::File;
use std::io::{self, BufReader, Seek};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use profiler_common::frame::Frame;
use profiler_common::managed::{Note, Walker};
use profiler_common::record::Ending;
use profiler_common::rule::{self, Rule};
use profiler_common::step::Cursor;

use self::code_map::{CodeMap, Function};
use self::inferred::Inferred;
use super::{Kind, LateTarget, Memory, Name, News, Opened, Refusal, Runtime, Sighting, Subject};
use crate::symbols::demangle::function_name;

pub(super) const NO_MAP: &str = "it has no perf map or jitdump";

/// It has no file by which to know it.
const KIND: Kind = Kind {
    name: "JIT",
    library: "",
    symbol: "",
    exports: &[],
    generates_code: true,
    open: |_| open().1,
};

const PLAIN: Dialect = Dialect {
    no_map: NO_MAP,
    is_dotnet: false,
    is_function: |_| true,
    name: |entry| Name::plain("[JIT]", &function_name(entry)),
};

/// What differs between the compilers.
pub(super) struct Dialect {
    pub no_map: &'static str,
    /// More is known of how its code is entered and left.
    pub is_dotnet: bool,
    /// Otherwise the entry is of a block of stubs.
    pub is_function: fn(&str) -> bool,
    pub name: fn(&str) -> Name,
}

/// Reads the whole entries from a position on, and gives the position after them.
type Format = fn(&mut BufReader<&File>, u64, &mut dyn FnMut(Entry)) -> io::Result<u64>;

#[derive(Debug, PartialEq)]
enum Entry {
    Loaded(u64, Function),
    Moved { from: u64, to: u64 },
}

pub(super) struct Published {
    dialect: &'static Dialect,
    source: Option<(File, Format)>,
    position: u64,
    map: CodeMap,
    rules: Inferred,
}

pub(super) fn open() -> (&'static Kind, Opened) {
    (
        &KIND,
        Opened {
            version: String::new(),
            own_code: Vec::new(),
            runtime: Ok(Box::new(Published::new(&PLAIN))),
        },
    )
}

impl Published {
    pub fn new(dialect: &'static Dialect) -> Self {
        Self {
            dialect,
            source: None,
            position: 0,
            map: CodeMap::default(),
            rules: Inferred::new(dialect.is_dotnet),
        }
    }

    fn entry_at(&self, address: u64) -> Option<(Range<u64>, String)> {
        let (start, function) = self.map.find(address)?;
        let mut entry = vec![0; function.name_len.into()];
        self.source.as_ref()?.0.read_exact_at(&mut entry, function.name_at).ok()?;
        Some((start..function.end, String::from_utf8_lossy(&entry).into()))
    }

    fn read_on(&mut self) -> io::Result<()> {
        let Some((file, format)) = &self.source else { return Ok(()) };
        let len = file.metadata()?.len();
        if len < self.position {
            (self.position, self.map) = (0, CodeMap::default());
            self.rules.forget(0..u64::MAX);
        }
        if len > self.position {
            let mut reader = BufReader::with_capacity(64 << 10, file);
            reader.seek(io::SeekFrom::Start(self.position))?;
            let (map, rules) = (&mut self.map, &mut self.rules);
            self.position =
                format(&mut reader, self.position, &mut |it| rules.forget(map.apply(it)))?;
        }
        Ok(())
    }
}

impl Runtime for Published {
    fn attach(&mut self, process: &Subject, _: &mut Memory) -> Result<Walker, Refusal> {
        let source = open::source(process).map_err(Refusal::Problem)?;
        self.source = Some(source.ok_or(Refusal::NotYet(self.dialect.no_map))?);
        Ok(self.rules.walker())
    }

    fn refresh(&mut self) {
        if let Err(error) = self.read_on() {
            log::debug!("cannot read a map of generated code: {error}");
        }
    }

    fn step(
        &mut self,
        _: Frame,
        cursor: &mut Cursor,
        target: &mut LateTarget,
        _: &mut Note,
    ) -> Result<(), Ending> {
        let address = cursor.code_address();
        // A function that is returned to at its start, with no frame, ends a stack of Erlang's.
        if (cursor.is_caller, cursor.fp) == (1, 0)
            && self.map.find(cursor.ip).is_some_and(|it| it.0 == cursor.ip)
        {
            self.rules.insert(address..cursor.ip, vec![(address, Rule::of(rule::Kind::ROOT))]);
        }
        let rule = self.rules.known(address).unwrap_or_else(|| {
            let entry = self.entry_at(address).filter(|it| (self.dialect.is_function)(&it.1));
            self.rules.infer(target.memory, cursor, entry.map(|it| it.0))
        });
        cursor.step(rule, target)
    }

    fn name(&mut self, sighting: &Sighting, _: &mut Memory) -> Option<Name> {
        self.entry_at(sighting.address).map(|it| (self.dialect.name)(&it.1))
    }

    fn take_news(&mut self) -> News {
        let walker = self.source.as_ref().map(|_| self.rules.walker());
        News { walker, rules: self.rules.take_blocks(), ..News::default() }
    }
}
