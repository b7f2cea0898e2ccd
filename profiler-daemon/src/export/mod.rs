//! Sends history to a backend. History is the queue: all that is kept beside it is a position.

mod batches;
mod destination;
mod otlp;
mod pyroscope;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use inflight_proto::v1;
use tokio::sync::{mpsc, oneshot};
use tokio::task::spawn_blocking;

pub use self::destination::Destination;
use self::destination::{Connection, Failure};
use crate::back_off::BackOff;
use crate::query::messages::timestamp;
use crate::store::{History, Position};
use crate::{lock, query};

pub type Progress = Arc<Mutex<v1::Export>>;

enum Step {
    Send {
        body: Vec<u8>,
        samples: u64,
    },
    /// All up to here has been given.
    Reach(Position),
}

pub struct Exporter {
    destination: Arc<Destination>,
    history: Arc<History>,
    file: PathBuf,
    position: Position,
    /// How many requests of the window after the position have been sent.
    sent: usize,
    pub progress: Progress,
}

fn save(file: &Path, position: Position) -> Result<()> {
    let mut draft = tempfile::NamedTempFile::new_in(file.parent().context("it is in no folder")?)?;
    draft.write_all(&serde_json::to_vec(&position)?)?;
    Ok(draft.persist(file).map(drop)?)
}

impl Exporter {
    /// A destination that is new gets what is recorded from now on.
    pub fn new(destination: Destination, history: Arc<History>, folder: &Path) -> Self {
        let url = destination.url().unwrap_or_default().to_string();
        let file =
            folder.join(format!("export-{:016x}.json", xxhash_rust::xxh3::xxh3_64(url.as_bytes())));
        let progress = Arc::new(Mutex::new(v1::Export { url, ..v1::Export::default() }));
        Self {
            destination: Arc::new(destination),
            position: history.end(),
            history,
            file,
            sent: 0,
            progress,
        }
    }

    async fn reach(&mut self, position: Position) {
        (self.position, self.sent) = (position, 0);
        let file = self.file.clone();
        if let Ok(Err(error)) = spawn_blocking(move || save(&file, position)).await {
            log::debug!("cannot write {}: {error:#}", self.file.display());
        }
    }

    /// Encodes on another thread, one request ahead.
    fn steps(&self) -> mpsc::Receiver<Step> {
        let (history, destination, from) =
            (self.history.clone(), self.destination.clone(), self.position);
        let (sender, steps) = mpsc::channel(1);
        spawn_blocking(move || {
            let give = |step| sender.blocking_send(step).map_err(|_| query::Error::Cancelled);
            let end = query::windows_after(&history, from, |window, end| {
                for batch in batches::of(window) {
                    let samples =
                        batch.iter().flat_map(|it| &it.samples).map(|it| it.weight.samples).sum();
                    give(Step::Send { body: destination.encode(window, &batch), samples })?;
                }
                give(Step::Reach(end))
            });
            end.and_then(|it| give(Step::Reach(it)))
        });
        steps
    }

    async fn catch_up(&mut self, connection: &mut Option<Connection>) -> Result<()> {
        let (mut steps, mut passed) = (self.steps(), 0);
        while let Some(step) = steps.recv().await {
            match step {
                Step::Send { .. } if passed < self.sent => passed += 1,
                Step::Send { body, samples } => {
                    let open = connection.take().map_or_else(|| self.destination.connect(), Ok)?;
                    let refusal = match self.destination.send(&open, body).await {
                        Ok(()) => None,
                        Err(Failure::Refused(reason)) => Some(reason),
                        Err(Failure::Passing(error)) => return Err(error),
                    };
                    let mut progress = lock(&self.progress);
                    if refusal.is_some() {
                        progress.refused_samples += samples
                    } else {
                        progress.sent_samples += samples
                    }
                    refusal.iter().for_each(|it| {
                        log::warn!("{} refused some of {samples} samples: {it:.300?}", progress.url)
                    });
                    (*connection, self.sent, passed) = (Some(open), self.sent + 1, passed + 1);
                }
                Step::Reach(position) => {
                    lock(&self.progress).sent_until =
                        Some(timestamp(position.time)).filter(|_| position.time != 0);
                    passed = 0;
                    if position != self.position {
                        self.reach(position).await;
                    }
                }
            }
        }
        Ok(())
    }

    /// When `last` resolves, it makes one more attempt and ends.
    pub async fn run(mut self, mut last: oneshot::Receiver<()>) {
        let saved =
            std::fs::read(&self.file).map(|it| serde_json::from_slice(&it).unwrap_or_default());
        self.reach(saved.unwrap_or(self.position)).await;
        let (mut back_off, mut connection, mut is_last) = (BackOff::default(), None, false);
        loop {
            let outcome = self.catch_up(&mut connection).await;
            let problem = outcome.err().map(|it| format!("{it:#}")).unwrap_or_default();
            let wait = if problem.is_empty() {
                back_off = BackOff::default();
                self.destination.interval()
            } else {
                back_off.next()
            };
            {
                let mut progress = lock(&self.progress);
                if progress.problem.is_empty() && !problem.is_empty() {
                    log::warn!(
                        "cannot export to {}, and will try again: {problem:.300?}",
                        progress.url
                    );
                }
                progress.problem = problem;
            }
            if is_last {
                return;
            }
            is_last = tokio::time::timeout(wait, &mut last).await.is_ok();
        }
    }
}
