//! The reply to `GetStatus`.

use inflight_proto::v1;

use super::queries::Queries;
use crate::pipeline::{Handle, footprint};
use crate::process::procfs;
use crate::query::messages::timestamp;
use crate::runtimes::Report;
use crate::{lock, memory_limit, worker};

fn runtime(Report { pid, process, runtime, problem }: Report) -> v1::Runtime {
    v1::Runtime { pid, process, runtime, problem: problem.unwrap_or_default() }
}

pub fn reply(Queries { pipeline, current, .. }: &Queries) -> v1::GetStatusResponse {
    let (Handle { history, started, .. }, current) = (pipeline, current.borrow());
    let oldest = history.start_before(u64::MAX);
    let totals = history.totals();
    let books = totals.books;
    let truncated = books
        .truncated
        .iter()
        .filter_map(|(ending, &count)| Some((ending.truncation()?.to_owned(), count)));
    let mut usage = v1::Usage {
        map_bytes: totals.map_bytes,
        history_bytes: totals.disk_bytes,
        memory_bytes: footprint::anonymous_bytes(),
        memory_limit_bytes: memory_limit::bytes(),
        cpu_limit: current.cpu_limit,
        cpu_seconds: 0.0,
    };
    for &pid in worker::running().iter().chain(&[std::process::id()]) {
        // User and system time, of the process and of the children that it has reaped.
        let ticks: u64 = (14..=17).filter_map(|field| procfs::stat_field(pid, field)).sum();
        usage.cpu_seconds += ticks as f64 / rustix::param::clock_ticks_per_second() as f64;
    }
    let without_lines = Some(totals.files_without_lines).filter(|it| *it != 0).map(|count| {
        format!("files whose lines and inlined calls take too much memory or time to read: {count}")
    });
    v1::GetStatusResponse {
        version: env!("CARGO_PKG_VERSION").to_owned(),
        frequency: pipeline.frequency(),
        is_paused: pipeline.is_paused(),
        exports: current.exports.iter().map(|it| lock(it).clone()).collect(),
        started: Some(timestamp(*started)),
        history_since: Some(timestamp(oldest.unwrap_or(*started))),
        samples: Some(v1::SampleCounts {
            taken: books.taken,
            reported: books.reported,
            lost: books
                .lost
                .iter()
                .map(|(loss, &count)| (loss.reason().to_owned(), count))
                .collect(),
            out_of_scope: books.out_of_scope,
            finished_in_kernel: books.finished_in_kernel,
            finished_in_daemon: books.finished_in_daemon,
        }),
        frames: [
            ("tables".to_owned(), books.frames_by_table),
            ("frame pointer".to_owned(), books.frames_by_chain),
        ]
        .into(),
        truncated: truncated.collect(),
        usage: Some(usage),
        problems: history
            .problems()
            .into_iter()
            .chain(pipeline.restraint())
            .chain(without_lines)
            .chain(current.pods.problem())
            .chain(current.reload_problem.clone())
            .collect(),
        runtimes: totals.runtimes.into_iter().map(runtime).collect(),
        ..Default::default()
    }
}
