//! The Firefox Profiler's Gecko format: a track for each thread, with each sample at its time.

use std::collections::BTreeMap;
use std::io::{self, Write};

use foldhash::fast::RandomState;
use indexmap::IndexSet;
use profiler_common::record::State;
use serde_json::{Value, json};

use crate::profile::{Labels, LocationKind, Mark, Profile, ROOT, key};

const VERSION: u32 = 24;
const CATEGORIES: [(&str, &str); 5] = [
    ("Other", "grey"),
    ("Native", "yellow"),
    ("Kernel", "orange"),
    ("Runtime", "green"),
    ("Waiting", "lightblue"),
];
/// The format has no weights, so a long wait is as many samples as it lasted, up to this in all.
const MAX_SAMPLES: u64 = 4 << 20;

/// Each thread has tables of its own.
#[derive(Default)]
struct Thread<'a> {
    strings: IndexSet<&'a str, RandomState>,
    /// A name and a category.
    frames: IndexSet<(usize, usize), RandomState>,
    /// A caller and a frame.
    stacks: IndexSet<(Option<usize>, usize), RandomState>,
    known: foldhash::HashMap<u32, Option<usize>>,
    /// A stack, a time and the CPU time that it stands for.
    samples: Vec<(Option<usize>, f64, u64)>,
    label_set: u32,
}

impl<'a> Thread<'a> {
    fn stack(&mut self, profile: &'a Profile, stack: u32, is_waiting: bool) -> Option<usize> {
        let mut path = vec![stack];
        while let Some(&last) =
            path.last().filter(|it| **it != ROOT && !self.known.contains_key(it))
        {
            path.push(profile.stacks.0[last as usize].caller);
        }
        let mut caller = path.pop().and_then(|it| *self.known.get(&it)?);
        for frame in path.into_iter().rev() {
            let (location, lines) =
                profile.dictionary.location(profile.stacks.0[frame as usize].location);
            let kinds = [LocationKind::Marker, LocationKind::Native, LocationKind::Kernel];
            let category = if is_waiting {
                CATEGORIES.len() - 1
            } else {
                kinds.iter().take_while(|it| **it != location.kind).count()
            };
            for line in lines.iter().rev() {
                let name = self.strings.insert_full(&profile.dictionary.strings[line.function]).0;
                caller = Some(
                    self.stacks
                        .insert_full((caller, self.frames.insert_full((name, category)).0))
                        .0,
                );
            }
            self.known.insert(frame, caller);
        }
        caller
    }

    fn finish(
        mut self,
        profile: &'a Profile,
        (pid, tid): (u32, u32),
        marks: impl Iterator<Item = &'a Mark>,
    ) -> Value {
        let at = |time: u64| milliseconds(profile, time);
        let marks: Vec<Value> = marks
            .map(|Mark { name, times, .. }| {
                let name = self.strings.insert_full(name).0;
                json!([name, at(times.start), at(times.end), u8::from(!times.is_empty()), 0, null])
            })
            .collect();
        self.samples.sort_by(|a, b| a.1.total_cmp(&b.1));
        let labels: Labels = profile.labels(self.label_set);
        json!({
            "name": labels.get(key::THREAD), "processName": labels.get(key::PROCESS), "processType": "default",
            "pid": pid, "tid": tid, "registerTime": 0, "unregisterTime": null,
            "samples": { "schema": { "stack": 0, "time": 1, "threadCPUDelta": 2, "eventDelay": 3 }, "data": self.samples },
            "markers": { "schema": { "name": 0, "startTime": 1, "endTime": 2, "phase": 3, "category": 4, "data": 5 }, "data": marks },
            "frameTable": {
                "schema": { "location": 0, "category": 1, "relevantForJS": 2, "innerWindowID": 3, "implementation": 4, "line": 5, "column": 6, "subcategory": 7 },
                "data": self.frames.iter().map(|it| json!([it.0, it.1, false, 0, null, null, null, 0])).collect::<Value>(),
            },
            "stackTable": { "schema": { "prefix": 0, "frame": 1 }, "data": Vec::from_iter(&self.stacks) },
            "stringTable": Vec::from_iter(&self.strings),
        })
    }
}

fn milliseconds(profile: &Profile, time: u64) -> f64 {
    time.saturating_sub(profile.coverage.times.start) as f64 / 1e6
}

pub fn write(profile: &Profile, _: Option<&Profile>, out: &mut dyn Write) -> io::Result<()> {
    if profile.moments.len() != profile.samples.len() {
        return Err(io::Error::other("only `inflight record` keeps the time of each sample"));
    }
    let period = profile.coverage.period;
    let stride = if period == 0 { 1 } else { profile.total().samples.div_ceil(MAX_SAMPLES).max(1) };
    let (mut threads, mut passed) = (BTreeMap::<_, Thread>::new(), 0u64);
    for (sample, moment) in profile.samples.iter().zip(&profile.moments) {
        let thread = threads.entry((moment.pid, moment.tid)).or_default();
        let is_waiting = !["", State::RUNNING.name()]
            .contains(&profile.labels(sample.label_set).get(key::STATE));
        let cpu = if is_waiting { 0 } else { period * stride };
        let (stack, count) = (
            thread.stack(profile, sample.stack, is_waiting),
            if period == 0 { 1 } else { sample.weight.samples },
        );
        thread.label_set = sample.label_set;
        // A wait ends at its time.
        let earlier = (passed.next_multiple_of(stride) - passed..count).step_by(stride as usize);
        thread.samples.extend(earlier.map(|it| {
            (stack, milliseconds(profile, moment.time.saturating_sub(it * period)), cpu)
        }));
        passed += count;
    }
    let category =
        |(name, color)| json!({ "name": name, "color": color, "subcategories": ["Other"] });
    let meta = json!({
        "version": VERSION, "product": "inflight", "startTime": profile.coverage.times.start as f64 / 1e6, "shutdownTime": null,
        "interval": if period == 0 { 1.0 } else { (period * stride) as f64 / 1e6 },
        "processType": 0, "stackwalk": 1, "debug": 0, "gcpoison": 0, "asyncstack": 0, "presymbolicated": true,
        "categories": CATEGORIES.map(category), "markerSchema": [],
        "sampleUnits": { "time": "ms", "eventDelay": "ms", "threadCPUDelta": "ns" },
    });
    write!(out, r#"{{"meta":{meta},"libs":[],"processes":[],"pausedRanges":[],"threads":["#)?;
    let mut last_pid = None;
    for ((pid, tid), thread) in threads {
        // A process's marks go on its first thread, and the host's on the first of all.
        let marks = profile.marks.iter().filter(move |it| {
            last_pid != Some(pid) && (it.pid == pid || it.pid == 0 && last_pid.is_none())
        });
        let comma = if last_pid.replace(pid).is_some() { "," } else { "" };
        write!(out, "{comma}{}", thread.finish(profile, (pid, tid), marks))?;
    }
    out.write_all(b"]}\n")
}
