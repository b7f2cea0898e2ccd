//! `inflight dump`.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use inflight_proto::v1::CaptureRequest;
use itertools::Itertools;
use serde::Serialize;

use super::print;
use super::recording::{Place, Recording};
use super::sampling::Sampling;
use crate::formats::printable;
use crate::pipeline::{MAX_FREQUENCY, event};
use crate::process::procfs;
use crate::profile::{LocationKind, Profile, key};

const NAMED_THREADS: usize = 8;

#[derive(Args)]
pub struct Dump {
    /// The process, which is not stopped
    pid: u32,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    place: Place,
}

#[derive(Serialize)]
struct Frame<'a> {
    function: &'a str,
    file: &'a str,
    line: u32,
    is_kernel: bool,
}

#[derive(Serialize)]
struct Thread<'a> {
    tid: u32,
    name: &'a str,
}

/// The threads that are in one state, with one stack.
#[derive(Serialize)]
struct Group<'a> {
    state: &'a str,
    threads: Vec<Thread<'a>>,
    /// Innermost first.
    frames: Vec<Frame<'a>>,
}

fn frames(profile: &Profile, stack: u32) -> Vec<Frame<'_>> {
    let (dictionary, mut frames) = (&profile.dictionary, Vec::new());
    for (location, lines) in profile.stacks.locations(stack).map(|it| dictionary.location(it)) {
        let is_kernel = location.kind == LocationKind::Kernel;
        frames.extend(lines.iter().map(|it| Frame {
            function: &dictionary.strings[it.function],
            file: &dictionary.strings[it.file],
            line: it.line,
            is_kernel,
        }));
    }
    frames
}

/// Of each thread, its last sample that is not marked as cut, or else its last.
fn groups(profile: &Profile, pid: u32) -> Vec<Group<'_>> {
    let own = profile.samples.iter().zip(&profile.moments).filter(|it| it.1.pid == pid);
    let is_whole = |stack| {
        frames(profile, stack).last().is_none_or(|it| !it.function.starts_with("[truncated"))
    };
    let best = own
        .into_grouping_map_by(|it| it.1.tid)
        .max_by_key(|_, it| (is_whole(it.0.stack), it.1.time));
    let mut by_stack = BTreeMap::<u32, Group>::new();
    for (tid, (sample, _)) in best.into_iter().sorted_by_key(|it| it.0) {
        let labels = profile.labels(sample.label_set);
        let group = by_stack.entry(sample.stack).or_insert_with(|| {
            let (state, mut frames) = (labels.get(key::STATE), frames(profile, sample.stack));
            frames.retain(|it| {
                it.function.strip_prefix('[').and_then(|it| it.strip_suffix(']')) != Some(state)
            });
            Group { state, threads: Vec::new(), frames }
        });
        group.threads.push(Thread { tid, name: labels.get(key::THREAD) });
    }
    by_stack.into_values().sorted_by_key(|it| (it.threads.len(), it.threads[0].tid)).collect()
}

fn text(groups: &[Group], out: &mut dyn Write) -> io::Result<()> {
    for (index, Group { state, threads, frames }) in groups.iter().enumerate() {
        let named = threads
            .iter()
            .take(NAMED_THREADS)
            .map(|it| format!("{} ({})", it.tid, printable(it.name)));
        let named = named.chain((threads.len() > NAMED_THREADS).then(|| "…".to_owned())).join(", ");
        let (gap, plural) =
            (if index == 0 { "" } else { "\n" }, if threads.len() == 1 { "" } else { "s" });
        writeln!(out, "{gap}{} thread{plural}, {state}: {named}", threads.len())?;
        for frame in frames {
            let place = match *frame {
                Frame { is_kernel: true, .. } => "  [kernel]".to_owned(),
                Frame { file: "", .. } => String::new(),
                Frame { file, line: 0, .. } => format!("  {file}"),
                Frame { file, line, .. } => format!("  {file}:{line}"),
            };
            writeln!(out, "    {}", printable(&format!("{}{place}", frame.function)))?;
        }
    }
    Ok(())
}

impl Dump {
    pub async fn run(self) -> Result<ExitCode> {
        let pid = procfs::process_of(self.pid).unwrap_or(self.pid);
        let recording = Recording {
            duration: Some(Duration::ZERO),
            place: self.place,
            sampling: Sampling::of_process(pid, MAX_FREQUENCY),
        };
        let request = CaptureRequest {
            event: event::THREADS.to_owned(),
            keeps_timeline: true,
            ..CaptureRequest::default()
        };
        let report = async |profiles: Vec<Profile>| {
            let groups = groups(&profiles[0], pid);
            ensure!(!groups.is_empty(), "process {pid} has ended, or is in a pod that opted out");
            print::answer(&groups, self.json, |out| text(&groups, out))
        };
        recording.run(vec![request], &[], true, report).await
    }
}
