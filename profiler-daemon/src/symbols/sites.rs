//! Finds a function or a USDT probe in a file by its name. This runs in a worker.

use std::ffi::CStr;

use object::LittleEndian as LE;
use object::read::elf::SectionHeader;
use serde::{Deserialize, Serialize};

use super::demangle::function_name;
use super::symtab::SymbolTable;
use crate::capture::Site;
use crate::worker::elf::Elf;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Sought {
    /// As the linker spells it, or as profiles show it.
    Function(String),
    /// With or without its provider.
    Usdt(String),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Sites {
    pub found: Vec<Site>,
    /// If there are none, the names that are most like it.
    pub near: Vec<String>,
}

/// The few names that someone who typed `wanted` may have meant.
pub fn nearest(wanted: &str, names: impl Iterator<Item = impl AsRef<str>>) -> Vec<String> {
    let wanted = wanted.to_lowercase();
    let likeness = |name: &str| {
        let name = name.to_lowercase();
        let share = if name.contains(&wanted) {
            0.8 + 0.2 * wanted.len() as f64 / name.len() as f64
        } else {
            0.0
        };
        let is_comparable = name.len() <= 2 * wanted.len();
        if is_comparable {
            strsim::normalized_damerau_levenshtein(&wanted, &name).max(share)
        } else {
            share
        }
    };
    // The last part of a name, as of a tracepoint or a method, is often all that is typed.
    let best =
        |name: &str| likeness(name).max(name.rsplit_once(':').map_or(0.0, |it| likeness(it.1)));
    let scored =
        names.map(|it| ((best(it.as_ref()) * -1000.0) as i32, it)).filter(|it| it.0 <= -600);
    let scored: std::collections::BTreeSet<_> =
        scored.map(|it| (it.0, it.1.as_ref().to_owned())).collect();
    scored.into_iter().take(5).map(|it| it.1).collect()
}

fn offset_of(elf: &Elf, address: u64) -> Option<u64> {
    elf.span_from(address).map(|span| span.start as u64)
}

/// Each as `provider:name`.
fn probes(elf: &Elf) -> Vec<(String, Site)> {
    let notes = elf.section(".note.stapsdt").and_then(|it| it.notes(LE, elf.data()).ok()?);
    let probes = notes.into_iter().flat_map(|it| it.map_while(Result::ok)).filter_map(|note| {
        let (addresses, names) = note.desc().split_first_chunk::<24>()?;
        let [address, _, semaphore] = bytemuck::cast::<_, [u64; 3]>(*addresses);
        let provider = CStr::from_bytes_until_nul(names).ok()?;
        let name = CStr::from_bytes_until_nul(&names[provider.count_bytes() + 1..]).ok()?;
        let semaphore = offset_of(elf, semaphore).filter(|_| semaphore != 0).unwrap_or(0);
        Some((
            format!("{}:{}", provider.to_str().ok()?, name.to_str().ok()?),
            Site { offset: offset_of(elf, address)?, semaphore },
        ))
    });
    probes.collect()
}

/// `symbols` is the file itself, or its debug file.
pub fn find(elf: &Elf, symbols: &Elf, sought: &Sought) -> Sites {
    let mut sites = Sites::default();
    match sought {
        Sought::Usdt(wanted) => {
            let probes = probes(elf);
            let is_it = |name: &str| {
                name == wanted || name.split_once(':').is_some_and(|it| it.1 == wanted)
            };
            sites.found.extend(probes.iter().filter(|it| is_it(&it.0)).map(|it| it.1));
            sites.near = nearest(
                wanted,
                probes.iter().flat_map(|it| [Some(&*it.0), it.0.split(':').nth(1)]).flatten(),
            );
        }
        Sought::Function(wanted) => {
            let table = SymbolTable::new(symbols);
            // A part that the compiler has set aside is jumped to, not called.
            let all = || {
                table
                    .all(symbols)
                    .filter_map(|it| Some((str::from_utf8(it.name).ok()?, it.address)))
                    .filter(|it| !it.0.contains(".cold") && !it.0.contains(".part"))
            };
            let last_word = wanted
                .rsplit("::")
                .next()
                .unwrap_or_default()
                .split('<')
                .next()
                .unwrap_or_default();
            let found = all().filter(|it| {
                it.0 == wanted || it.0.contains(last_word) && function_name(it.0) == *wanted
            });
            sites.found.extend(
                found.filter_map(|it| Some(Site { offset: offset_of(elf, it.1)?, semaphore: 0 })),
            );
            if sites.found.is_empty() {
                sites.near = nearest(wanted, all().map(|it| function_name(it.0)));
            }
        }
    }
    sites.found.sort_unstable();
    sites.found.dedup();
    sites
}
