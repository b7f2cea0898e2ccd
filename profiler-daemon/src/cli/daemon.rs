//! `inflight daemon`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use inflight_proto::v1::CaptureRequest;
use itertools::Itertools;
use tokio::net::UnixListener;
use tokio::sync::oneshot;

use super::Socket;
use super::sampling::{self, Sampling};
use super::signals::Signals;
use crate::pipeline::event;
use crate::store::{Directory, Markers, Retention, Storage};
use crate::{api, query};

const FREQUENCY: u32 = 19;
/// How long calls that are under way get to finish.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Daemon {
    #[command(flatten)]
    socket: Socket,
    /// Where history is kept
    #[arg(long, value_name = "DIR", env = "INFLIGHT_DATA_DIR", default_value = Directory::DEFAULT_PATH)]
    data_dir: PathBuf,
    /// How long history is kept
    #[arg(long, value_name = "DURATION", default_value = "7d", value_parser = age)]
    keep: u64,
    /// How much of the disk it may take, of which the oldest goes first
    #[arg(long, value_name = "SIZE", default_value = "1GiB", value_parser = size)]
    max_size: u64,
    /// Keep history of time off the CPU too, which views take as -l event=off-cpu
    #[arg(long)]
    off_cpu: bool,
    /// The same for time both on and off the CPU, as -l event=wall
    #[arg(long)]
    wall: bool,
    /// The same for the stacks of an event, as `inflight count` takes it; may be repeated
    #[arg(short, long = "event", value_name = "EVENT")]
    events: Vec<String>,
    /// The same for an event's count, with no stacks; may be repeated
    #[arg(long = "count", value_name = "EVENT")]
    counters: Vec<String>,
    #[command(flatten)]
    sampling: Sampling,
}

fn age(text: &str) -> Result<u64, String> {
    // A bare 7 would be seconds, and would delete a week of history.
    if text.trim().parse::<f64>().is_ok() {
        return Err("give a unit, as in 7d or 12h".to_owned());
    }
    let duration = Some(query::time::duration(text)?).filter(|it| it.as_secs() != 0);
    Ok(duration.ok_or("it must be at least 1s")?.as_nanos().try_into().unwrap_or(u64::MAX))
}

fn size(text: &str) -> Result<u64, &'static str> {
    let size: ByteSize = text.trim().parse().map_err(|_| "give a size such as 500MiB or 2GB")?;
    if size < ByteSize::mib(4) { Err("it must be at least 4MiB") } else { Ok(size.as_u64()) }
}

impl Daemon {
    pub async fn run(self) -> Result<()> {
        let mut signals = Signals::catch()?;
        let (listener, _file) = api::socket::bind(&self.socket.path)?;
        let flags = [(self.off_cpu, event::OFF_CPU), (self.wall, event::WALL)];
        let with_stacks = flags
            .iter()
            .filter(|it| it.0)
            .map(|it| it.1)
            .chain(self.events.iter().map(|it| it.trim()));
        let events = with_stacks
            .map(|it| (it, false))
            .chain(self.counters.iter().map(|it| (it.trim(), true)));
        let events: Vec<_> = events.unique_by(|it| it.0).filter(|it| it.0 != event::CPU).collect();
        let retention =
            Retention { nanoseconds: self.keep, bytes: self.max_size / (events.len() as u64 + 1) };
        let start = |directory, event: &str, skips_stacks| {
            let request = CaptureRequest {
                event: event.to_owned(),
                frequency: FREQUENCY,
                skips_stacks,
                ..CaptureRequest::default()
            };
            self.sampling.start(
                &self.sampling.complete(request),
                None,
                Some(Storage { directory, retention }),
            )
        };
        let directory = Directory::open(&self.data_dir)?;
        let folder = directory.path().to_owned();
        let (pipeline, mut others) = (start(directory, "", false)?, Vec::new());
        for (event, skips_stacks) in events {
            // Any text can be an event's name, and few can be a folder's.
            let name = format!("event-{:016x}", xxhash_rust::xxh3::xxh3_64(event.as_bytes()));
            others.push((event, start(Directory::open(&folder.join(name))?, event, skips_stacks)?));
        }
        log::info!(
            "sampling at {} Hz into {}, listening on {}",
            pipeline.handle.frequency,
            folder.display(),
            self.socket.path.display()
        );

        let parts = api::Served {
            pipeline: pipeline.handle.clone(),
            others: others.iter().map(|it| (it.0.to_owned(), it.1.handle.clone())).collect(),
            markers: Markers::in_folder(&folder),
            debug_sources: self.sampling.debug_sources(),
        };
        let (shut_down, shutdown) = oneshot::channel();
        let served =
            api::serve(UnixListener::from_std(listener)?, parts, async { _ = shutdown.await });
        let until_told = async {
            tokio::select! {
                _ = signals.next() => {}
                () = pipeline.handle.ended() => {}
            }
            let _ = shut_down.send(());
            tokio::time::sleep(GRACE).await;
        };
        let served = tokio::select! {
            outcome = served => outcome,
            () = until_told => Ok(()),
        };
        log::info!("{}", sampling::summary(&pipeline.stop()?.history.totals().books));
        others.into_iter().try_for_each(|it| it.1.stop().map(drop))?;
        served
    }
}
