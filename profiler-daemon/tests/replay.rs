//! The unwinder without the kernel, so without privileges.

#[expect(dead_code, reason = "shared with the kernel tests")]
#[path = "support/fixtures.rs"]
mod fixtures;
#[path = "support/snapshot.rs"]
mod snapshot;

use std::fs::File;
use std::process::Command;
use std::time::Duration;

use gimli::{CfaRule, RegisterRule, UnwindSection};
use object::{Object, ObjectSection, ObjectSymbol};
use profiler_common::arch::{DWARF_FP, DWARF_RETURN_ADDRESS, DWARF_SP};
use profiler_common::cache::block_key;
use profiler_common::frame::{FileId, FileOffset, Frame};
use profiler_common::record::Ending;
use profiler_common::rule::{Kind, Rule};
use profiler_daemon::capture::Chunks;
use profiler_daemon::unwind::UnwindCache;
use profiler_daemon::unwind::tables::Tables;
use profiler_daemon::worker::Service;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use rustix::process::{Pid, Signal, kill_process};
use snapshot::{Replayer, Snapshot};

/// Stops a non-PIE program many times, and gives the program's own functions on each stack.
fn replay(program: &str, arguments: &[&str], stops: u64) -> Vec<String> {
    let mut child = Command::new(program).args(arguments).spawn().unwrap();
    let pid = Pid::from_child(&child);
    std::thread::sleep(Duration::from_millis(300));
    let snapshots: Vec<Snapshot> = (0..stops)
        .map(|stop| {
            std::thread::sleep(Duration::from_micros(200 + stop * 37 % 500));
            kill_process(pid, Signal::STOP).unwrap();
            let snapshot = Snapshot::take(child.id()).unwrap();
            kill_process(pid, Signal::CONT).unwrap();
            snapshot
        })
        .collect();
    child.kill().and_then(|()| child.wait()).unwrap();

    let data = std::fs::read(program).unwrap();
    let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*data).unwrap();
    let name = |address: &u64| {
        file.symbols()
            .find(|it| (it.address()..it.address() + it.size()).contains(address))?
            .name()
            .ok()
    };
    let mut replayer = Replayer::default();
    let stack = |snapshot: &Snapshot| {
        let (addresses, ending) = replayer.walk(snapshot);
        let names: Vec<&str> = addresses.iter().rev().filter_map(name).collect();
        assert_eq!(
            ending,
            Ending::WHOLE,
            "{names:?}, at {}",
            snapshot.describe(addresses[addresses.len() - 1])
        );
        names.join(";")
    };
    snapshots.iter().map(stack).collect()
}

fn unwinding() -> String {
    fixtures::build("unwinding-fixed", "gcc", "unwinding.c", "-fno-builtin -no-pie")
}

#[test]
fn stops_in_prologues_stubs_and_leaves_replay_whole() {
    let stacks = replay(&unwinding(), &["edges"], 400);
    let possible = ["", ";saves_registers", ";saves_registers;tiny"]
        .map(|it| format!("_start;main;edges{it}"));
    assert!(stacks.iter().all(|stack| possible.contains(stack)), "{stacks:?}");
    assert!(stacks.contains(&possible[1]));
}

#[test]
fn a_signal_handler_replays_through_the_interrupted_code() {
    assert_eq!(replay(&unwinding(), &["signal"], 1), ["_start;main;interrupted;handler;spin"]);
}

#[cfg(target_arch = "x86_64")]
#[test]
fn rules_that_need_other_registers_replay() {
    let program = fixtures::build("assembly-fixed", "gcc", "assembly.c", "-no-pie");
    for function in ["by_expression", "by_register", "undescribed"] {
        assert_eq!(replay(&program, &[function], 1), [format!("_start;main;{function};spin")]);
    }
}

/// What gimli's row means, if one word can say it.
fn expected(row: &gimli::UnwindTableRow<usize>) -> Option<Rule> {
    let slot = |register| match row.register(gimli::Register(register)) {
        None | Some(RegisterRule::SameValue) => Some(0),
        Some(RegisterRule::Offset(offset)) => Some(-offset),
        Some(_) => None,
    };
    if row.register(gimli::Register(DWARF_RETURN_ADDRESS)) == Some(RegisterRule::Undefined) {
        return Some(Rule::of(Kind::ROOT));
    }
    let CfaRule::RegisterAndOffset { register, offset } = *row.cfa() else { return None };
    let kinds = [(DWARF_SP, Kind::STACK_POINTER), (DWARF_FP, Kind::FRAME_POINTER)];
    let (_, kind) = kinds.into_iter().find(|it| it.0 == register.0)?;
    Rule::offsets(kind, offset, slot(DWARF_FP)?, slot(DWARF_RETURN_ADDRESS)?)
        .filter(|_| slot(DWARF_SP) == Some(0))
}

#[test]
fn compact_rules_agree_with_gimli_in_real_libraries() {
    for library in ["libc.so.6", "libm.so.6", "libstdc++.so.6", "libcrypto.so.3", "libLLVM-22.so"] {
        let path = format!("/usr/lib/{}-linux-gnu/{library}", std::env::consts::ARCH);
        let data = std::fs::read(&path).expect(&path);
        let file = object::read::elf::ElfFile64::<object::LittleEndian>::parse(&*data).unwrap();
        let [text, frames, header] =
            [".text", ".eh_frame", ".eh_frame_hdr"].map(|it| file.section_by_name(it).unwrap());
        let bases = gimli::BaseAddresses::default()
            .set_eh_frame(frames.address())
            .set_eh_frame_hdr(header.address());
        let frames = gimli::EhFrame::new(frames.data().unwrap(), gimli::LittleEndian);
        let header = gimli::EhFrameHdr::new(header.data().unwrap(), gimli::LittleEndian)
            .parse(&bases, 8)
            .unwrap();
        let tables = Tables::open(&File::open(&path).unwrap().into()).unwrap();
        let cache = std::cell::RefCell::new(UnwindCache::new(Chunks::private(64).unwrap()));
        let compared = std::cell::Cell::new(0);

        let config = Config {
            cases: 10_000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        let outcome = TestRunner::new(config).run(&(0..text.size()), |within| {
            let address = text.address() + within;
            let found = header.table().unwrap().fde_for_address(
                &frames,
                &bases,
                address,
                gimli::EhFrame::cie_from_offset,
            );
            let Some(fde) = found.ok().filter(|it| !it.is_signal_trampoline()) else {
                return Ok(());
            };
            let mut context = gimli::UnwindContext::new();
            let row = fde.unwind_info_for_address(&frames, &bases, &mut context, address).ok();

            let frame = Frame::in_file(
                FileId(1),
                FileOffset((text.file_range().unwrap().0 + within) as u32),
            );
            let mut cache = cache.borrow_mut();
            if cache.rule(frame).is_none() {
                let block = tables.block(block_key(frame) as u32);
                cache.publish(block_key(frame), block.rows.into(), &block.words);
            }
            let expected = row.and_then(expected).unwrap_or(Rule::of(Kind::COMPLEX));
            proptest::prop_assert_eq!(
                cache.rule(frame),
                Some(expected),
                "{} at {:#x}",
                library,
                address
            );
            compared.set(compared.get() + 1);
            Ok(())
        });
        outcome.unwrap();
        assert!(compared.get() > 5_000, "{library}: {}", compared.get());
    }
}
