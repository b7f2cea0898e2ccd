//! The stream of new windows.

use std::time::Duration;

use inflight_proto::v1::{QueryRequest, Selection, WatchRequest, WatchResponse};
use tokio::sync::mpsc;
use tokio::time::{Instant, MissedTickBehavior, interval_at};
use tonic::Status;

use super::chunks;
use super::queries::{Queries, shutting_down};
use crate::profile::Profile;
use crate::query::{self, messages::timestamp};

/// Each window costs a drain and a write.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(200);
const LONGEST_INTERVAL: Duration = Duration::from_secs(3600);

pub type Sender = mpsc::Sender<Result<WatchResponse, Status>>;

pub struct Watch {
    queries: Queries,
    request: WatchRequest,
}

impl Watch {
    /// Fails now for a request that could never be answered.
    pub async fn new(queries: Queries, request: WatchRequest) -> Result<Self, Status> {
        let watch = Self { queries, request };
        watch.profile(0..0).await.map(|_| watch)
    }

    async fn profile(&self, times: std::ops::Range<u64>) -> Result<Profile, Status> {
        let WatchRequest { matchers, group_by, .. } = self.request.clone();
        let [since, until] = [times.start, times.end].map(|it| Some(timestamp(it)));
        let selection = Some(Selection { since, until, matchers });
        let request = QueryRequest { selection, group_by, max_frames: 0 };
        self.queries.run(move |history, cancel| query::merge(history, &request, cancel)).await
    }

    pub async fn send_to(&self, sender: &Sender) -> Result<(), Status> {
        let asked = self.request.interval.map(|it| Duration::try_from(it).unwrap_or_default());
        let every = asked.unwrap_or(LONGEST_INTERVAL).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
        let mut ticks = interval_at(Instant::now() + every, every);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        self.queries.flush().await?;
        let mut windows = self.queries.pipeline.history.follow();
        let mut sent_until = windows.borrow_and_update().end;
        loop {
            tokio::select! {
                changed = windows.changed() => changed.map_err(shutting_down)?,
                _ = ticks.tick() => self.queries.flush().await?,
            }
            let latest = windows.borrow_and_update().clone();
            // The clock may have been set back.
            let since = std::mem::replace(&mut sent_until, latest.end).min(latest.start);
            let mut messages = Vec::new();
            chunks::split(&self.profile(since..latest.end).await?, |chunk| {
                messages.push(WatchResponse { chunk: Some(chunk) });
                Some(())
            });
            for message in messages {
                sender
                    .send(Ok(message))
                    .await
                    .map_err(|_| Status::cancelled("the client has gone"))?;
            }
        }
    }
}
