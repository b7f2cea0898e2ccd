//! `inflight daemon`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use clap::Args;
use tokio::net::UnixListener;
use tokio::sync::oneshot;

use super::Socket;
use super::sampling::{self, Sampling};
use super::signals::Signals;
use crate::store::{Directory, Retention, Storage};
use crate::{api, query};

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
        let storage = Storage {
            directory: Directory::open(&self.data_dir)?,
            retention: Retention { nanoseconds: self.keep, bytes: self.max_size },
        };
        let folder = storage.directory.path().to_owned();
        let pipeline = self.sampling.start(self.sampling.selection()?, 19, Some(storage))?;
        log::info!(
            "sampling at {} Hz into {}, listening on {}",
            pipeline.handle.frequency,
            folder.display(),
            self.socket.path.display()
        );

        let (shut_down, shutdown) = oneshot::channel();
        let served =
            api::serve(UnixListener::from_std(listener)?, pipeline.handle.clone(), async {
                _ = shutdown.await
            });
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
        log::info!("{}", sampling::summary(&pipeline.stop()?.totals().books));
        served
    }
}
