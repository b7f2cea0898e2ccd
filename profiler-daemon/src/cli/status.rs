//! `inflight status`.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::Args;
use inflight_proto::v1::GetStatusResponse;
use itertools::Itertools;

use super::{Socket, print};
use crate::api::client::Client;
use crate::formats::printable;

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    socket: Socket,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Status {
    pub async fn run(self) -> Result<()> {
        let status = Client::connect(&self.socket.path).await?.status().await?;
        print::answer(&status, self.json, |out| writeln!(out, "{}", as_text(status.clone())))
    }
}

fn breakdown(counts: &BTreeMap<String, u64>) -> String {
    let parts: Vec<String> =
        counts.iter().map(|(reason, count)| format!("{reason}: {count}")).collect();
    if parts.is_empty() {
        "0".to_owned()
    } else {
        format!("{} ({})", counts.values().sum::<u64>(), parts.join(", "))
    }
}

pub fn degraded_text(pid: u32, process: &str, runtime: &str, problem: &str) -> String {
    printable(&format!("process {pid} ({process}) has no frames of {runtime}: {problem}"))
}

fn as_text(status: GetStatusResponse) -> String {
    let (samples, usage) = (status.samples.unwrap_or_default(), status.usage.unwrap_or_default());
    let local = |at: Option<_>| print::local(at).strftime("%F %T %Z").to_string();
    let mib = |bytes: u64| format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20));
    let runtimes =
        status.runtimes.iter().filter(|it| it.problem.is_empty()).map(|it| printable(&it.runtime));
    let rows = [
        (
            "daemon",
            format!(
                "inflight {}, at {} Hz since {}",
                status.version,
                status.frequency,
                local(status.started)
            ),
        ),
        (
            "history",
            format!(
                "since {}, in {} of disk",
                local(status.history_since),
                mib(usage.history_bytes)
            ),
        ),
        ("taken", format!("{} (and {} out of scope)", samples.taken, samples.out_of_scope)),
        (
            "reported",
            format!(
                "{} (finished in the kernel: {}, in the daemon: {})",
                samples.reported, samples.finished_in_kernel, samples.finished_in_daemon
            ),
        ),
        ("lost", breakdown(&samples.lost)),
        ("truncated", breakdown(&status.truncated)),
        ("frames", breakdown(&status.frames)),
        (
            "runtimes",
            breakdown(&runtimes.counts().into_iter().map(|it| (it.0, it.1 as u64)).collect()),
        ),
        ("captures", status.captures.to_string()),
        (
            "cpu",
            format!(
                "{:.2} s; the limit is {}% of one CPU",
                usage.cpu_seconds,
                (100.0 * usage.cpu_limit) as f32
            ),
        ),
        (
            "memory",
            format!(
                "{}, and {} of BPF maps; the limit is {}",
                mib(usage.memory_bytes),
                mib(usage.map_bytes),
                mib(usage.memory_limit_bytes)
            ),
        ),
    ];
    let exports = status.exports.iter().map(|it| {
        let until = it
            .sent_until
            .map_or("nothing yet".to_owned(), |it| format!("up to {}", local(Some(it))));
        (
            "export",
            format!(
                "{}: {until}, {} samples sent, {} refused",
                it.url, it.sent_samples, it.refused_samples
            ),
        )
    });
    let unsent = status.exports.iter().filter(|it| !it.problem.is_empty());
    let degraded = status.runtimes.iter().filter(|it| !it.problem.is_empty());
    let degraded = degraded.map(|it| degraded_text(it.pid, &it.process, &it.runtime, &it.problem));
    let paused = status.is_paused.then(|| "sampling is paused; run `inflight resume`".to_owned());
    let problems = status
        .problems
        .iter()
        .map(|it| printable(it))
        .chain(unsent.map(|it| printable(&format!("cannot export to {}: {}", it.url, it.problem))))
        .chain(degraded)
        .chain(paused)
        .map(|it| ("PROBLEM", it));
    rows.into_iter()
        .chain(exports)
        .chain(problems)
        .map(|(name, value)| format!("{name:<10} {value}"))
        .join("\n")
}
