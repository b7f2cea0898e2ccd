//! `inflight daemon`.

use std::time::Duration;

use anyhow::Result;
use clap::{Args, value_parser};
use tokio::net::UnixListener;
use tokio::sync::oneshot;

use super::Socket;
use super::sampling::{self, Sampling};
use super::signals::Signals;
use crate::api;

/// How long calls that are under way get to finish.
const GRACE: Duration = Duration::from_secs(3);

#[derive(Args)]
pub struct Daemon {
    #[command(flatten)]
    socket: Socket,
    /// Memory for history, of which the oldest goes first [default: 2 for each CPU, at least 4]
    #[arg(long, value_name = "MIB", value_parser = value_parser!(u32).range(1..=4096))]
    history_mib: Option<u32>,
    #[command(flatten)]
    sampling: Sampling,
}

impl Daemon {
    pub async fn run(self) -> Result<()> {
        let mut signals = Signals::catch()?;
        let (listener, _file) = api::socket::bind(&self.socket.path)?;
        let cpus = aya::util::online_cpus().map_or(1, |online| online.len());
        let history_mib = self.history_mib.map_or((2 * cpus).max(4), |mib| mib as usize);
        let pipeline = self.sampling.start(self.sampling.selection()?, 19, history_mib << 20)?;
        log::info!(
            "sampling at {} Hz, listening on {}",
            pipeline.handle.frequency,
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
