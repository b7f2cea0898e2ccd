//! `inflight daemon`.

mod file;
mod running;
mod settings;

use std::time::Duration;

use anyhow::Result;
use sd_notify::NotifyState;
use tokio::net::UnixListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

use self::running::Running;
pub use self::settings::Daemon;
use super::signals::Signals;
use crate::api;
use crate::pipeline::Handle;

/// How long calls that are under way get to finish.
const GRACE: Duration = Duration::from_secs(3);

/// Outside systemd, it does nothing.
fn notify(states: &[NotifyState]) {
    if let Err(error) = sd_notify::notify(states) {
        log::warn!("cannot notify systemd: {error}");
    }
}

async fn feed_watchdog(pipeline: Handle, patience: Duration) {
    loop {
        if pipeline.is_alive() {
            notify(&[NotifyState::Watchdog]);
        }
        tokio::time::sleep(patience / 3).await;
    }
}

impl Daemon {
    pub async fn run(self) -> Result<()> {
        let (mut signals, mut hang_ups) = (Signals::catch()?, signal(SignalKind::hangup())?);
        let settings = self.settings()?;
        if self.check {
            return running::check(&settings).map(drop);
        }
        let (listener, _file) = api::socket::bind(&settings.socket)?;
        let (serving, is_serving) = watch::channel(());
        let mut running = Running::start(settings, is_serving.clone()).await?;
        let served = tokio::spawn(api::serve(
            UnixListener::from_std(listener)?,
            running.routes.clone(),
            is_serving,
        ));
        let pipeline = running.pipeline.handle.clone();
        sd_notify::watchdog_enabled().map(|it| tokio::spawn(feed_watchdog(pipeline.clone(), it)));
        loop {
            notify(&[NotifyState::Ready]);
            tokio::select! {
                _ = signals.next() => break,
                () = pipeline.ended() => break,
                _ = hang_ups.recv() => {}
            }
            notify(&[NotifyState::Reloading]);
            let outcome = async { running.reload(self.settings()?).await }.await;
            running.note_reload(outcome);
        }
        notify(&[NotifyState::Stopping]);
        drop(serving);
        let served = tokio::time::timeout(GRACE, served).await;
        running.stop().await?;
        served.map_or(Ok(()), |it| it?)
    }
}
