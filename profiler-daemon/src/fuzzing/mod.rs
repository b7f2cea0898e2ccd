//! Feeding arbitrary bytes to a parser. In the tests those are its seeds, all that fuzzing has ever
//! found, and a few seeded mutations. Under `cargo xtask fuzz`, libFuzzer makes them.

#[cfg(fuzzing)]
mod guided;
mod texts;

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use bytemuck::Pod;
use inflight_proto::v1;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::TestRunner;
use rustix::fs::{MemfdFlags, memfd_create};

use crate::formats::{FOLDED, PPROF};
use crate::query::{self, Cancel, Source};
use crate::testing::{seeded, written};

/// It panics at a fault, and otherwise says whether the input was taken for sound.
pub type Target = fn(&[u8]) -> bool;

fn findings(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/findings").join(name)
}

pub fn check(name: &str, seeds: &[impl AsRef<[u8]>], target: Target) {
    let seeds: Vec<&[u8]> = seeds.iter().map(AsRef::as_ref).collect();
    for (index, seed) in seeds.iter().enumerate() {
        assert!(target(seed), "seed {index} is refused");
    }
    for finding in std::fs::read_dir(findings(name)).into_iter().flatten() {
        let path = finding.unwrap().path();
        println!("{}", path.display());
        target(&std::fs::read(path).unwrap());
    }
    #[cfg(fuzzing)]
    guided::run(name, &seeds, target);
    let changes = prop::collection::vec(any::<(Index, u8)>(), 1..9);
    let outcome = TestRunner::new(seeded()).run(&(any::<Index>(), changes), |(seed, changes)| {
        let mut input = seed.get(&seeds).to_vec();
        changes.into_iter().for_each(|(at, byte)| *at.get_mut(&mut input) = byte);
        target(&input);
        Ok(())
    });
    outcome.unwrap();
}

/// Takes a value off the front of an input, which goes on with zeros.
pub fn take<T: Pod>(input: &mut &[u8]) -> T {
    let mut value = T::zeroed();
    let bytes = input.split_off(..input.len().min(size_of::<T>())).unwrap();
    bytemuck::bytes_of_mut(&mut value)[..bytes.len()].copy_from_slice(bytes);
    value
}

pub fn file_of(input: &[u8]) -> File {
    let mut file = File::from(memfd_create("input", MemfdFlags::CLOEXEC).unwrap());
    file.write_all(input).unwrap();
    file
}

/// Whatever has been read must do for every view, and they must agree. Gives the samples.
pub fn ask_everything(source: &dyn Source) -> u64 {
    let cancel = &Cancel::default();
    let top = query::top(source, &v1::GetTopRequest::default(), cancel).unwrap();
    for row in top.rows.iter().take(1) {
        let request = v1::GetCallersRequest { function: row.name.clone(), ..Default::default() };
        let _ = query::callers(source, &request, cancel);
    }
    let _ = query::diff(source, &v1::GetDiffRequest::default(), cancel);
    let profile = query::merge(source, &v1::QueryRequest::default(), cancel).unwrap();
    for format in [FOLDED, PPROF] {
        written(&profile, format);
    }
    assert_eq!(top.total.unwrap_or_default().samples, profile.total().samples);
    profile.total().samples
}
