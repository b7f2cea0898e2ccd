//! The methods at an address of compiled code, from what the JVM keeps to deoptimise it.

use profiler_common::managed::Note;

use super::compressed::Numbers;
use super::layout::{DebugInfo, Layout};
use super::methods::Methods;
use crate::runtimes::{Memory, Name};

const MAX_INLINED: usize = 128;

/// The addresses of an `nmethod`'s tables.
struct Tables {
    /// Its calls and safepoints, in order.
    sites: u64,
    site_count: u64,
    scopes: u64,
    methods: u64,
}

impl Tables {
    fn read(memory: &mut Memory, layout: &Layout, nmethod: u64) -> Option<Self> {
        let from = |memory: &mut Memory, base: u64, field: u32| {
            Some(base.wrapping_add(memory.get::<u32>(nmethod, field)?.into()))
        };
        let (sites, sites_end, scopes, methods) = match layout.debug_info {
            DebugInfo::Inside { scopes, methods, sites_end } => (
                from(memory, nmethod, layout.nmethod_sites)?,
                from(memory, nmethod, sites_end)?,
                memory.word(nmethod, scopes)?,
                from(memory, nmethod, methods)?,
            ),
            DebugInfo::Apart { immutable, scopes, mutable, relocation_bytes } => {
                let (immutable, mutable) =
                    (memory.word(nmethod, immutable)?, memory.word(nmethod, mutable)?);
                let scopes = from(memory, immutable, scopes)?;
                (
                    from(memory, immutable, layout.nmethod_sites)?,
                    scopes,
                    scopes,
                    from(memory, mutable, relocation_bytes)?,
                )
            }
        };
        let site_count = sites_end.checked_sub(sites)?.checked_div(layout.site_bytes.into())?;
        Some(Self { sites, site_count, scopes, methods })
    }

    /// The scope of the first site past an offset, or else of the last before it. A caller is at
    /// its call, so that is exact. For a leaf it is the nearest that the JVM knows of.
    fn scope(&self, memory: &mut Memory, layout: &Layout, offset: i32) -> Option<u32> {
        let site =
            |index: u64| self.sites.wrapping_add(index.wrapping_mul(layout.site_bytes.into()));
        let (mut low, mut high) = (0, self.site_count);
        while low < high {
            let middle = low.midpoint(high);
            if memory.get::<i32>(site(middle), layout.site_offset)? <= offset {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        let near = (low..self.site_count).take(2).chain(low.checked_sub(1));
        near.filter_map(|index| memory.get(site(index), layout.site_scope))
            .find(|scope| *scope != 0)
    }
}

pub fn name(
    memory: &mut Memory,
    layout: &Layout,
    methods: &mut Methods,
    note: Note,
) -> Option<Name> {
    let (frames, nmethod) = (&layout.frames, note.object);
    let address = nmethod.wrapping_add(note.position.into());
    let is_there = frames.blob(|it| memory.word(it, 0u8), address) == Some(nmethod);
    (is_there && memory.get::<u32>(nmethod, frames.compile_id)? == note.check).then_some(())?;
    let tier = match memory.get::<u8>(nmethod, layout.nmethod_level)? {
        0 => "[Java native wrapper]",
        1..=3 => "[Java C1]",
        _ => "[Java C2]",
    };
    let offset = address
        .wrapping_sub(frames.address_in(nmethod, memory.word(nmethod, frames.blob_code)?))
        as i32;
    let has_begun = offset >= memory.get::<i16>(nmethod, frames.blob_frame_complete)?.into();
    let tables = Tables::read(memory, layout, nmethod)?;
    let (mut scope, mut lines) =
        (tables.scope(memory, layout, offset).filter(|_| has_begun).unwrap_or(0), Vec::new());
    while scope != 0 && lines.len() < MAX_INLINED {
        let bytes = memory.stream(tables.scopes.wrapping_add(scope.into()), 15);
        let mut numbers = Numbers { bytes, excludes_zero: layout.excludes_zero };
        // The last two count from one.
        let (caller, method, index) =
            (numbers.unsigned()?, numbers.unsigned()?, numbers.unsigned()?);
        drop(numbers);
        let method = memory.word(tables.methods, 8 * u64::from(method.checked_sub(1)?))?;
        lines.push(methods.get(memory, layout, method)?.line(index.wrapping_sub(1)));
        scope = caller;
    }
    if lines.is_empty() {
        let method = memory.word(nmethod, layout.nmethod_method)?;
        lines.push(methods.get(memory, layout, method)?.line(0));
    }
    Some(Name { tier, lines })
}
