//! HotSpot, the JVM of OpenJDK.

mod compiled;
mod compressed;
mod layout;
mod methods;
mod structs;

use foldhash::HashMap;
use profiler_common::frame::Frame;
use profiler_common::managed::{Method, Note, NoteKind, Walker, hotspot};
use profiler_common::record::Ending;
use profiler_common::rule::{self, Rule};
use profiler_common::step::Cursor;

use self::layout::Layout;
use self::methods::Methods;
use self::structs::Structs;
use super::{
    Kind, LateTarget, Library, Line, Memory, Name, News, Opened, Refusal, Runtime, Sighting,
    Subject,
};

pub(super) const KIND: Kind = Kind {
    name: "Java",
    library: "libjvm.",
    symbol: "gHotSpotVMStructs",
    exports: &[structs::PREFIX],
    generates_code: true,
    open,
};

struct HotSpot {
    symbols: structs::Symbols,
    structs: Option<Structs>,
    layout: Option<Layout>,
    methods: Methods,
    /// By `nmethod` and its ID: all that can be told of it once it has gone.
    outermost: HashMap<(u64, u32), Name>,
    version: Option<String>,
}

fn open(library: &Library) -> Opened {
    let symbols = structs::symbols(library);
    let runtime = HotSpot {
        symbols,
        structs: None,
        layout: None,
        methods: Methods::default(),
        outermost: HashMap::default(),
        version: None,
    };
    let runtime = super::require_x86_64().map(|()| Box::new(runtime) as _);
    Opened { version: String::new(), own_code: Vec::new(), runtime }
}

impl Runtime for HotSpot {
    fn attach(&mut self, _: &Subject, memory: &mut Memory) -> Result<Walker, Refusal> {
        let structs = self.structs.take().or_else(|| Structs::read(memory, &self.symbols));
        let structs = self.structs.insert(structs.ok_or(Refusal::NOT_FOUND)?);
        let major = structs.variable::<u32>(memory, "Abstract_VM_Version::_vm_major_version");
        let major = major.filter(|it| *it != 0).ok_or(Refusal::NOT_FOUND)?;
        self.version = Some(major.to_string());
        if !matches!(major, 11..=21 | 25) {
            return Err(Refusal::Problem(
                "only versions 11 to 21, and 25, are supported".to_owned(),
            ));
        }
        let layout = self.layout.insert(Layout::read(memory, structs, major)?);
        self.structs = None;
        Ok(Walker::new(Method::HOTSPOT, layout.frames))
    }

    fn step(
        &mut self,
        _: Frame,
        cursor: &mut Cursor,
        target: &mut LateTarget,
        note: &mut Note,
    ) -> Result<(), Ending> {
        match self.layout.as_ref().filter(|it| it.frames.code_cache.contains(cursor.code_address()))
        {
            Some(layout) => hotspot::step(&layout.frames, cursor, target, note),
            None => cursor.step(Rule::of(rule::Kind::UNDESCRIBED), target),
        }
    }

    fn name(
        &mut self,
        &Sighting { address, note }: &Sighting,
        memory: &mut Memory,
    ) -> Option<Name> {
        const STUB: &str = "[Java stub]";
        let layout = self.layout.as_ref()?;
        match note.kind {
            NoteKind::INTERPRETED => {
                if self.methods.remembered(note.object, note.check).is_none() {
                    self.methods.get(memory, layout, note.object);
                }
                let method = self.methods.remembered(note.object, note.check)?;
                let index =
                    note.position.wrapping_sub(method.bytecode as u32) & Note::POSITION_MASK;
                Some(Name { tier: "[Java interpreted]", lines: vec![method.line(index)] })
            }
            NoteKind::COMPILED => {
                let Some(name) = compiled::name(memory, layout, &mut self.methods, note) else {
                    return self.outermost.get(&(note.object, note.check)).cloned();
                };
                if self.outermost.len() >= methods::REMEMBERED {
                    self.outermost.clear();
                }
                let lines = || {
                    name.lines.last().map(|it| Line { line: 0, ..it.clone() }).into_iter().collect()
                };
                self.outermost
                    .entry((note.object, note.check))
                    .or_insert_with(|| Name { tier: name.tier, lines: lines() });
                Some(name)
            }
            NoteKind::STUB if note.object == 0 => Some(Name::plain(STUB, "Interpreter")),
            NoteKind::STUB if layout.frames.call_stub.contains(address) => {
                Some(Name::plain(STUB, "call_stub"))
            }
            NoteKind::STUB => {
                // Those that are generated in several batches have the batch in brackets.
                let name = memory.text(note.object)?;
                Some(Name::plain(STUB, name.split(" (").next()?))
            }
            _ => None,
        }
    }

    fn take_news(&mut self) -> News {
        News { version: self.version.take(), ..News::default() }
    }
}
