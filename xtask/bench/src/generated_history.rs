//! The history of a large, busy host, drawn from recordings of the benchmark's workloads.

use std::fs::{self, File};
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use flate2::Compression;
use inflight_proto::v1::{QueryRequest, Selection};
use profiler_daemon::aggregate::Books;
use profiler_daemon::clock::SECOND;
use profiler_daemon::formats::{self, PPROF};
use profiler_daemon::profile::{Labels, LocationCopier, Profile, key};
use profiler_daemon::query::messages::timestamp;
use profiler_daemon::query::{self, Cancel};
use profiler_daemon::store::{Directory, History, Recorder, Retention, Storage};

use crate::process;
use crate::workload::Workload;

pub const WINDOW: u64 = 10 * SECOND;
const HZ: u32 = 19;
const RECORDED_SECONDS: u64 = 20;
/// Each with its share of 64 CPUs, its number of containers, and whether its processes are brief.
const MIX: [(Workload, u64, u64, bool); 5] = [
    (Workload::Postgres, 32, 16, false),
    (Workload::Chain, 4, 4, false),
    (Workload::Build, 10, 2, true),
    (Workload::Large, 9, 2, true),
    (Workload::Rustc, 9, 2, true),
];
/// How many of its innermost frames make a stack new.
const NEW_FRAMES: usize = 4;

struct Recording {
    profile: Profile,
    /// The index of each sample, as often as it was seen.
    draws: Vec<u32>,
    pids: Vec<u32>,
}

/// Records each workload at 997 Hz, unless `folder` has it already.
fn record(inflight: &Path, workload: Workload, folder: &Path) -> Result<Recording> {
    let file = folder.join(format!("{workload}.pb.gz"));
    if !file.exists() {
        let mut work = workload.prepare(RECORDED_SECONDS)?;
        let mut record = Command::new(inflight);
        let record =
            process::Process::spawn(record.args(["record", "-F", "997", "-o"]).arg(&file))?;
        process::run(&mut work)?;
        record.interrupt();
        while record.try_reap()?.is_none() {
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }
    let profile = formats::read(&file)?;
    let copies =
        (0..).zip(&profile.samples).map(|(index, it)| vec![index; it.weight.samples as usize]);
    let pids = profile.label_sets.iter().map(|it| Labels(it).get(key::PID).parse().unwrap_or(0));
    Ok(Recording { draws: copies.flatten().collect(), pids: pids.collect(), profile })
}

struct Random(u64);

impl Random {
    fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        ((self.0 >> 32) * bound) >> 32
    }
}

/// What one recording's indexes have become in the current segment.
struct Placed<'a> {
    copier: LocationCopier<'a>,
    stacks: Vec<Option<Vec<u32>>>,
    series: Vec<Option<u32>>,
}

/// Writes history for `times` through the daemon's own recorder. Of the builds' samples,
/// `percent_new` get a stack that was never seen before.
pub fn generate(
    inflight: &Path,
    folder: &Path,
    times: Range<u64>,
    percent_new: u64,
) -> Result<Recorder> {
    let recordings =
        MIX.iter().map(|it| record(inflight, it.0, folder)).collect::<Result<Vec<_>>>()?;
    let directory = Directory::open(&folder.join(crate::daemon::HISTORY))?;
    let storage =
        Storage { directory, retention: Retention { nanoseconds: u64::MAX, bytes: 1 << 30 } };
    let mut recorder = Recorder::new(Some(storage), HZ, MIX.iter().map(|it| it.1 as usize).sum());
    let (mut random, mut placed, mut varied) = (Random(1), Vec::new(), Vec::new());
    for (number, start) in (0u32..).zip(times.step_by(WINDOW as usize)) {
        if recorder.begin(start..start + WINDOW) {
            placed.clear();
            placed.extend(recordings.iter().zip(MIX).map(|(it, (_, _, containers, _))| Placed {
                copier: LocationCopier::from(&it.profile.dictionary),
                stacks: vec![None; it.profile.samples.len()],
                series: vec![None; it.pids.len() * containers as usize],
            }));
        }
        for ((recording, placed), (workload, cpus, containers, is_brief)) in
            recordings.iter().zip(&mut placed).zip(MIX)
        {
            let Recording { profile, draws, pids } = recording;
            for _ in 0..cpus * u64::from(HZ) * WINDOW / SECOND {
                let index = draws[random.below(draws.len() as u64) as usize] as usize;
                let (sample, container) = (profile.samples[index], random.below(containers));
                let slot = u64::from(sample.label_set) * containers + container;
                let series = *placed.series[slot as usize].get_or_insert_with(|| {
                    let id = format!("{:064x}", (workload as u64 * 100 + container + 1).pow(7));
                    let is_kept = |it: &(&str, &str)| ![key::PID, key::CONTAINER].contains(&it.0);
                    let labels = profile.labels(sample.label_set).iter().filter(is_kept);
                    recorder.series(&Labels::join(labels.chain([(key::CONTAINER, &*id)])))
                });
                let mut copy = |location| placed.copier.location(location, recorder.dictionary());
                let mut stack = &*placed.stacks[index].get_or_insert_with(|| {
                    profile.stacks.locations(sample.stack).map(&mut copy).collect()
                });
                if is_brief && random.below(100) < percent_new {
                    varied.clone_from(stack);
                    let count = profile.dictionary.location_count().into();
                    varied
                        .iter_mut()
                        .take(NEW_FRAMES)
                        .for_each(|it| *it = copy(random.below(count) as u32));
                    stack = &varied;
                }
                let first_pid =
                    if is_brief { number * 3000 % 4_000_000 } else { container as u32 * 100 };
                let pid = first_pid + pids[sample.label_set as usize];
                recorder.add(series, pid, stack.iter().rev().copied(), 1);
            }
        }
        recorder.commit(&Books::default(), 0);
        recorder.tidy();
    }
    Ok(recorder)
}

/// Saves each window in `times` as pprof at gzip's usual level, without the PIDs that history keeps.
pub fn export(history: &History, times: Range<u64>, folder: &Path) -> Result<()> {
    fs::create_dir(folder)?;
    for start in times.step_by(WINDOW as usize) {
        let [since, until] = [start, start + WINDOW].map(|it| Some(timestamp(it)));
        let selection = Some(Selection { since, until, matchers: Vec::new() });
        let request = QueryRequest { selection, ..Default::default() };
        let (mut quick, mut plain) = (Vec::new(), Vec::new());
        (PPROF.write)(&query::merge(history, &request, &Cancel::default())?, None, &mut quick)?;
        flate2::read::GzDecoder::new(&*quick).read_to_end(&mut plain)?;
        let mut packed = flate2::read::GzEncoder::new(&*plain, Compression::default());
        io::copy(&mut packed, &mut File::create(folder.join(format!("{start}.pb.gz")))?)?;
    }
    Ok(())
}
