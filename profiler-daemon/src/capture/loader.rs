//! Loads the committed BPF object.
//!
//! This goes through `aya_obj` because `aya::EbpfLoader` always builds the tree of the kernel's
//! BTF, which we have no use for, and which would cost more memory than all else in the daemon.

use std::collections::{HashMap, HashSet};
use std::ffi::CStr;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result};
use aya::maps::MapData;
use aya_obj::btf::BtfFeatures;
use aya_obj::{EbpfSectionKind, Object, Program};
use profiler_common::settings::Settings;

use super::syscall::{self, ProgramKind};

#[cfg(target_arch = "x86_64")]
const OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/x86_64.o");
#[cfg(target_arch = "aarch64")]
const OBJECT: &[u8] = aya::include_bytes_aligned!("../../bpf/aarch64.o");

pub struct Loader {
    object: Object,
    /// Each is linked only when it is wanted, as it then has a copy of every function that it calls.
    programs: HashMap<String, Program>,
    code: HashSet<usize>,
    btf: OwnedFd,
    maps: HashMap<String, MapData>,
    /// How many instructions the verifier walked for the largest program so far.
    pub most_verified: u32,
    pub map_bytes: u64,
}

impl Loader {
    /// Creates the maps, those in `sizes` with that many entries. `cache` is made already.
    pub fn new(
        settings: &Settings,
        sizes: &[(&str, u32)],
        cache: BorrowedFd,
        logs: bool,
    ) -> Result<Self> {
        let mut object = Object::parse(OBJECT)?;
        let log_level = [if logs { u8::MAX } else { 0 }];
        object.patch_map_data(HashMap::from([
            ("SETTINGS", (bytemuck::bytes_of(settings), true)),
            (aya_log::LEVEL, (&log_level[..], true)),
        ]))?;
        // What 5.10 accepts, and so every kernel that we run on.
        let features = BtfFeatures::new(true, true, true, false, false, false, false, false);
        let btf = object.fixup_and_sanitize_btf(&features)?.context("the object has no BTF")?;
        let btf = syscall::load_btf(&btf.to_bytes()).context("cannot load BPF type information")?;

        let mut definitions = std::mem::take(&mut object.maps);
        let (mut maps, mut map_bytes) = (HashMap::new(), 0);
        for (name, definition) in definitions.iter_mut().filter(|(name, _)| *name != "CACHE") {
            if let Some(&(_, size)) = sizes.iter().find(|(sized, _)| sized == name) {
                definition.set_max_entries(size);
            }
            let map = create(name, definition)
                .with_context(|| format!("cannot create the BPF map {name}"))?;
            map_bytes +=
                u64::from(definition.max_entries()) * u64::from(definition.value_size().max(1));
            maps.insert(name.clone(), map);
        }
        let code: HashSet<usize> = object.functions.keys().map(|(section, _)| *section).collect();
        let with_descriptors = definitions.iter().map(|(name, definition)| {
            let map = maps.get(name).map_or(cache, |map| map.fd().as_fd());
            (name.as_str(), map.as_raw_fd(), definition)
        });
        object.relocate_maps(with_descriptors, &code)?;
        let programs = std::mem::take(&mut object.programs);
        Ok(Self { object, programs, code, btf, maps, most_verified: 0, map_bytes })
    }

    pub fn program(&mut self, name: &str, kind: ProgramKind) -> Result<OwnedFd> {
        let program = &self.programs[name];
        let unlinked = self.object.functions[&program.function_key()].clone();
        self.object.programs = HashMap::from([(name.to_owned(), program.clone())]);
        self.object.relocate_calls(&self.code)?;
        let function = self.object.functions.insert(program.function_key(), unlinked);
        let function = function.as_ref().expect("it was there before");
        let mut log = vec![0; 1 << 13];
        let loaded = syscall::load_program((program, function), kind, self.btf.as_fd(), &mut log);
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
        log::debug!("verifier on {name}: {log}");
        let verified = log.split_once("processed ").and_then(|(_, rest)| rest.split(' ').next());
        let verified = verified.and_then(|count| count.parse().ok()).unwrap_or(0);
        self.most_verified = self.most_verified.max(verified);
        loaded
            .with_context(|| format!("cannot load the BPF program {name}\n{log}").trim().to_owned())
    }

    pub fn map(&self, name: &str) -> &MapData {
        &self.maps[name]
    }

    /// Programs refer to maps by descriptor until they are loaded, so take maps out last.
    pub fn take_map(&mut self, name: &str) -> MapData {
        self.maps.remove(name).expect("the BPF object declares this map")
    }
}

fn create(name: &str, definition: &aya_obj::Map) -> Result<MapData> {
    let map = MapData::create(definition.clone(), name, None)?;
    if !definition.data().is_empty() {
        syscall::set(map.fd().as_fd(), 0, definition.data())?;
    }
    if definition.section_kind() == EbpfSectionKind::Rodata {
        syscall::freeze(map.fd().as_fd())?;
    }
    Ok(map)
}
