//! A window with its names and series, whose checksums would be right.

use std::sync::Arc;

use super::history::Batch;
use super::{History, Recorder, Segment, Window, code};
use crate::aggregate::Books;
use crate::fuzzing::{ask_everything, check, take};
use crate::profile::{Location, LocationKind};
use crate::query;

fn seed() -> Vec<u8> {
    let mut recorder = Recorder::new(None, 19, 1);
    recorder.begin(5..9);
    let native = Location::bare(LocationKind::Native);
    let frames = ["main", "f", "g"].map(|it| recorder.dictionary().named(native, it));
    for (depth, labels) in [(3, "process\0a\0"), (2, "process\0b\0user\0c\0")] {
        let series = recorder.series(labels);
        recorder.add(series, 7, frames.into_iter().take(depth), depth as u64);
    }
    recorder.commit(&Books::default(), 0);
    let batch = recorder.history().state().segments[0].unwritten[0].clone();
    let parts = [&batch.series, &batch.window.totals, &batch.window.stacks, &batch.code];
    parts.iter().flat_map(|it| [&[it.len() as u8], &it[..]].concat()).collect()
}

#[test]
fn stored_data() {
    check("stored", &[seed()], |mut input| {
        let [series, totals, stacks, code] = [(); 4].map(|()| {
            let len = usize::from(take::<u8>(&mut input)).min(input.len());
            input.split_off(..len).unwrap().to_vec()
        });
        code::demangle_into(&code, &mut Vec::new());
        let window = Window { times: 5..9, totals, stacks };
        Window::merge(&[window.clone(), window.clone()], true);
        let (history, unwritten) =
            (History::default(), vec![Arc::new(Batch { series, code, window })]);
        let segment = Segment { period: 1, stamped: 5..9, unwritten, ..Segment::default() };
        history.state().segments.push(segment);
        let _ = query::timeline(&history, &Default::default(), &Default::default());
        query::windows_after(&history, Default::default(), |_, _| Ok(())).unwrap();
        ask_everything(&history) == 5
    });
}
