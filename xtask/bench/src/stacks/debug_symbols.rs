//! Function names from the debug files installed for a build ID, such as glibc's.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::process;

type Symbol = (Range<u64>, String);

#[derive(Default)]
pub struct DebugSymbols(HashMap<String, Vec<Symbol>>);

impl DebugSymbols {
    pub fn name(&mut self, build_id: &str, address: u64) -> Result<Option<&str>> {
        if !self.0.contains_key(build_id) {
            self.0.insert(build_id.to_owned(), load(build_id)?);
        }
        Ok(find(&self.0[build_id], address))
    }
}

fn load(build_id: &str) -> Result<Vec<Symbol>> {
    let Some((folder, file)) = build_id.split_at_checked(2) else { return Ok(Vec::new()) };
    let path = format!("/usr/lib/debug/.build-id/{folder}/{file}.debug");
    if !Path::new(&path).exists() {
        return Ok(Vec::new());
    }
    let listing = process::run(Command::new("nm").args(["--numeric-sort", "--print-size", &path]))?;
    Ok(listing.lines().filter_map(parse).collect())
}

fn parse(line: &str) -> Option<Symbol> {
    let [start, size, _, name] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
    let hex = |text| u64::from_str_radix(text, 16).ok();
    Some((hex(start)?..hex(start)? + hex(size)?, name.to_owned()))
}

fn find(symbols: &[Symbol], address: u64) -> Option<&str> {
    let after = symbols.partition_point(|(range, _)| range.start <= address);
    let (range, name) = symbols[..after].last()?;
    range.contains(&address).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_named_only_inside_a_symbol() {
        let listing = "     U import\n0010 0008 t first\n0018 t sizeless\n0020 0010 T second";
        let symbols: Vec<_> = listing.lines().filter_map(parse).collect();
        let names = [0x0f, 0x17, 0x18, 0x20].map(|address| find(&symbols, address));
        assert_eq!(names, [None, Some("first"), None, Some("second")]);
    }
}
