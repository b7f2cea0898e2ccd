//! `inflight status`.

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::Result;
use clap::Args;
use inflight_proto::v1::GetStatusResponse;
use jiff::Timestamp;
use serde_json::json;

use super::Socket;
use crate::api::client::Client;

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
        let text = if self.json { format!("{:#}", as_json(status)) } else { as_text(status) };
        Ok(writeln!(io::stdout(), "{text}")?)
    }
}

fn time(time: Option<prost_types::Timestamp>) -> Timestamp {
    Timestamp::from_second(time.unwrap_or_default().seconds).unwrap_or_default()
}

fn as_json(status: GetStatusResponse) -> serde_json::Value {
    let (samples, usage) = (status.samples.unwrap_or_default(), status.usage.unwrap_or_default());
    json!({
        "version": status.version,
        "frequency": status.frequency,
        "started": time(status.started).to_string(),
        "history_since": time(status.history_since).to_string(),
        "samples": {
            "taken": samples.taken,
            "reported": samples.reported,
            "lost": samples.lost,
            "out_of_scope": samples.out_of_scope,
            "finished_in_kernel": samples.finished_in_kernel,
            "finished_in_daemon": samples.finished_in_daemon,
        },
        "frames": status.frames,
        "truncated": status.truncated,
        "usage": {
            "cpu_seconds": usage.cpu_seconds,
            "memory_bytes": usage.memory_bytes,
            "map_bytes": usage.map_bytes,
            "history_bytes": usage.history_bytes,
        },
    })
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

fn as_text(status: GetStatusResponse) -> String {
    let (samples, usage) = (status.samples.unwrap_or_default(), status.usage.unwrap_or_default());
    let local = |at| {
        time(at).to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T %Z").to_string()
    };
    let mib = |bytes: u64| format!("{:.1} MiB", bytes as f64 / f64::from(1 << 20));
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
            format!("since {}, in {}", local(status.history_since), mib(usage.history_bytes)),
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
        ("cpu", format!("{:.2} s", usage.cpu_seconds)),
        (
            "memory",
            format!("{}, and {} of BPF maps", mib(usage.memory_bytes), mib(usage.map_bytes)),
        ),
    ];
    rows.map(|(name, value)| format!("{name:<10} {value}")).join("\n")
}
