//! History over days of made-up windows, through the recorder and the queries. No privileges.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Range;
use std::path::{Path, PathBuf};

use inflight_proto::v1::{GetTimelineRequest, GetTopRequest, QueryRequest, Selection};
use profiler_daemon::aggregate::Books;
use profiler_daemon::clock::{HOUR, MINUTE, SECOND};
use profiler_daemon::formats::FOLDED;
use profiler_daemon::profile::{Labels, Line, Location, LocationKind};
use profiler_daemon::query::messages::timestamp;
use profiler_daemon::query::{self, Cancel, parse_matcher};
use profiler_daemon::store::{Directory, History, Recorder, Retention, Storage};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tempfile::TempDir;

const WINDOW: u64 = 10 * SECOND;
const DAY: u64 = 24 * HOUR;
/// 2020-01-01 00:00 UTC.
const START: u64 = 1_577_836_800 * SECOND;
const FOREVER: Retention = Retention { nanoseconds: 1000 * DAY, bytes: 1 << 30 };

type Counts = BTreeMap<String, u64>;

fn open(folder: &Path, retention: Retention, frequency: u32) -> Recorder {
    let directory = Directory::open(folder).unwrap();
    Recorder::new(Some(Storage { directory, retention }), frequency, 1)
}

/// The process, PID, functions and count of each sample in the window that starts then.
fn samples_at(start: u64) -> [(&'static str, u32, Vec<String>, u64); 3] {
    let number = start / WINDOW;
    let deep = (0..number % 11).map(|it| format!("step{}", (number * it) % 3));
    [
        ("server", 7, vec!["main".into(), "serve".into()], 1 + number % 5),
        ("job", 100 + (number % 3) as u32, ["main".into()].into_iter().chain(deep).collect(), 2),
        ("job", 99, vec!["main".into(), format!("task{}", number % 500)], 1),
    ]
}

fn record(recorder: &mut Recorder, times: Range<u64>) {
    for start in times.step_by(WINDOW as usize) {
        recorder.begin(start..start + WINDOW);
        for (process, pid, functions, count) in samples_at(start) {
            let dictionary = recorder.dictionary();
            let mut locate = |name: &String| {
                let line = Line {
                    function: dictionary.symbol(&format!("_Z{}{name}v", name.len())),
                    ..Line::default()
                };
                dictionary.location(Location::bare(LocationKind::Native), &[line])
            };
            let stack: Vec<u32> = functions.iter().map(&mut locate).collect();
            let series = recorder.series(&Labels::join([("process", process)]));
            recorder.add(series, pid, stack.into_iter(), count);
        }
        recorder.commit(&Books::default(), 0);
        recorder.tidy();
    }
}

fn expected(times: Range<u64>, pid: Option<u32>) -> Counts {
    let mut counts = Counts::new();
    let samples = times.step_by(WINDOW as usize).flat_map(samples_at);
    for (process, _, functions, count) in samples.filter(|it| pid.is_none_or(|pid| pid == it.1)) {
        *counts.entry(format!("{process};{}", functions.join(";"))).or_default() += count;
    }
    counts
}

fn selection(times: &Range<u64>, pid: Option<u32>) -> Option<Selection> {
    let matchers = Vec::from_iter(pid.map(|it| parse_matcher(&format!("pid={it}")).unwrap()));
    Some(Selection {
        since: Some(timestamp(times.start)),
        until: Some(timestamp(times.end)),
        matchers,
    })
}

fn stored(history: &History, times: Range<u64>, pid: Option<u32>) -> Counts {
    let request = QueryRequest { selection: selection(&times, pid), ..Default::default() };
    let mut folded = Vec::new();
    (FOLDED.write)(
        &query::merge(history, &request, &Cancel::default()).unwrap(),
        None,
        &mut folded,
    )
    .unwrap();
    let lines = str::from_utf8(&folded).unwrap().lines().map(|it| it.rsplit_once(' ').unwrap());
    lines.map(|(stack, count)| (stack.into(), count.parse().unwrap())).collect()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|it| it.unwrap().path()).collect();
    files.sort();
    files
}

fn copy_of(folder: &Path) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    files(folder)
        .iter()
        .for_each(|it| _ = fs::copy(it, copy.path().join(it.file_name().unwrap())).unwrap());
    copy
}

fn oldest(history: &History) -> u64 {
    history.overlapping(&(0..u64::MAX))[0].times().start
}

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

#[test]
fn any_range_has_exactly_its_windows_through_packing_sums_and_roll_ups() {
    let folder = tempfile::tempdir().unwrap();
    let mut recorder = open(folder.path(), FOREVER, 19);
    record(&mut recorder, START..START + 33 * HOUR + 5 * MINUTE);
    let history = recorder.history();
    proptest!(seeded(24), |(first in 0..30 * 60u64, minutes in 1..185u64, pid in prop::option::of(99..103u32))| {
        let times = START + first * MINUTE..START + (first + minutes) * MINUTE;
        prop_assert_eq!(stored(history, times.clone(), pid), expected(times, pid));
    });
    // A second of yesterday is in a minute by now, and a second of today in a window.
    for (start, length) in [(START + HOUR, MINUTE), (START + 30 * HOUR, WINDOW)] {
        assert_eq!(
            stored(history, start + SECOND..start + 2 * SECOND, None),
            expected(start..start + length, None)
        );
    }

    let times = START + 7 * HOUR..START + 9 * HOUR;
    let request = GetTimelineRequest {
        selection: selection(&times, None),
        group_by: "pid".into(),
        max_steps: 720,
        max_series: 1,
    };
    let timeline = query::timeline(history, &request, &Cancel::default()).unwrap();
    let samples = |times: &[u64]| times.iter().sum::<u64>() / (SECOND / 19);
    let [all, server] =
        [None, Some(7)].map(|pid| expected(times.clone(), pid).values().sum::<u64>());
    assert_eq!(
        (&*timeline.series[0].value, &timeline.duration_nanoseconds[..]),
        ("7", &[WINDOW; 720][..])
    );
    assert_eq!(
        [samples(&timeline.series[0].nanoseconds), samples(&timeline.others)],
        [server, all - server]
    );
}

#[test]
fn old_history_goes_but_not_at_a_jump_of_the_clock() {
    let folder = tempfile::tempdir().unwrap();
    let mut recorder = open(folder.path(), Retention { nanoseconds: 2 * HOUR, ..FOREVER }, 19);
    let now = START + 5 * HOUR + 10 * MINUTE;
    record(&mut recorder, START..now);
    assert_eq!(oldest(recorder.history()), START + 3 * HOUR);
    let later = now + 300 * DAY;
    record(&mut recorder, later..later + 5 * MINUTE);
    assert_eq!(stored(recorder.history(), 0..now, None), expected(START + 3 * HOUR..now, None));
    record(&mut recorder, later + 5 * MINUTE..later + 11 * MINUTE);
    assert_eq!(oldest(recorder.history()), later);
    recorder.finish();
    assert_eq!(files(folder.path()).len(), 1);
}

#[test]
fn each_rate_keeps_its_own_weight() {
    let folder = tempfile::tempdir().unwrap();
    for (frequency, start) in [(10, START), (100, START + HOUR)] {
        let mut recorder = open(folder.path(), FOREVER, frequency);
        record(&mut recorder, start..start + 5 * WINDOW);
        recorder.finish();
    }
    let recorder = open(folder.path(), FOREVER, 19);
    let top =
        query::top(&**recorder.history(), &GetTopRequest::default(), &Cancel::default()).unwrap();
    let serve = top.rows.iter().find(|it| it.name == "serve").unwrap().total.unwrap();
    assert_eq!((serve.samples, serve.nanoseconds), (30, 1_650_000_000));
    assert_eq!(top.coverage.unwrap().duration_nanoseconds, 10 * WINDOW);
}

#[test]
fn a_cancelled_query_stops() {
    let mut recorder = Recorder::new(None, 19, 1);
    record(&mut recorder, START..START + MINUTE);
    let cancel = Cancel::default();
    cancel.set();
    let outcome = query::top(&**recorder.history(), &GetTopRequest::default(), &cancel);
    assert!(matches!(outcome, Err(query::Error::Cancelled)));
}

#[test]
fn damage_to_a_file_invents_nothing_and_costs_no_other_file() {
    let original = tempfile::tempdir().unwrap();
    let mut recorder = open(original.path(), FOREVER, 19);
    let [first, second] = [START + 2 * HOUR..START + 4 * HOUR, START + 4 * HOUR..START + 5 * HOUR];
    record(&mut recorder, first.start..second.end);
    recorder.finish();
    let [whole, other] = [&first, &second].map(|it| expected(it.clone(), None));
    proptest!(seeded(150), |(at: prop::sample::Index, len in 1..3000usize, byte: u8, is_cut in prop::bool::weighted(0.1))| {
        let folder = copy_of(original.path());
        let victim = &files(folder.path())[0];
        let mut bytes = fs::read(victim).unwrap();
        let at = at.index(bytes.len()).max(1);
        if is_cut { bytes.truncate(at) } else { bytes.iter_mut().skip(at).take(len).for_each(|it| *it = byte) }
        fs::write(victim, bytes).unwrap();

        let mut recorder = open(folder.path(), FOREVER, 19);
        let left = stored(recorder.history(), first.clone(), None);
        let is_true = |(stack, count): (&String, &u64)| stack.ends_with("[lost: history damaged]") || whole.get(stack) >= Some(count);
        prop_assert!(left.iter().all(is_true), "{:?}", left);
        prop_assert!(left == whole || !recorder.history().problems().is_empty());
        record(&mut recorder, START + 3 * DAY..START + 3 * DAY + MINUTE);
        prop_assert_eq!(&stored(recorder.history(), second.clone(), None), &other);
    });
}

/// What the folder of each released format holds. The last segment is as `kill -9` leaves it.
const KEPT: [Range<u64>; 3] = [
    START..START + 3 * MINUTE,
    START + 2 * DAY..START + 2 * DAY + 3 * MINUTE,
    START + 2 * DAY + HOUR..START + 2 * DAY + HOUR + WINDOW,
];

#[test]
fn every_released_format_opens_whole() {
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    if let Some(new) = std::env::var_os("INFLIGHT_WRITE_FORMAT") {
        let mut recorder = open(&fixtures.join(new), FOREVER, 19);
        KEPT.into_iter().for_each(|times| record(&mut recorder, times));
    }
    let released =
        files(&fixtures).into_iter().filter(|it| it.to_string_lossy().contains("/history-v"));
    let opened = released.map(|folder| {
        let copy = copy_of(&folder);
        let recorder = open(copy.path(), FOREVER, 19);
        for (times, pid) in KEPT.into_iter().flat_map(|it| [(it.clone(), None), (it, Some(99))]) {
            assert_eq!(stored(recorder.history(), times.clone(), pid), expected(times, pid));
        }
    });
    assert_ne!(opened.count(), 0);
}
