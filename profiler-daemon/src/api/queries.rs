//! Runs queries off the server's thread, a few at a time, and only while someone is waiting.

use std::sync::Arc;
use std::time::Duration;

use inflight_proto::v1::{LabelMatcher, MatchKind, Selection};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot, watch};
use tonic::Status;

use super::Current;
use crate::clock::{self, MINUTE};
use crate::heap;
use crate::pipeline::footprint::{Fullness, Tide, anonymous_bytes};
use crate::pipeline::{Handle, event};
use crate::profile::key;
use crate::query::messages::nanoseconds;
use crate::query::{self, Cancel};
use crate::store::History;

/// Each holds a segment and its own sums. Later ones wait their turn.
const MAX_QUERIES: u32 = 4;
const MEMORY_CHECK: Duration = Duration::from_millis(3);
/// A query that adds less than this is answered however full memory is.
const SMALL_BYTES: u64 = 2 << 20;

#[derive(Clone)]
pub struct Queries {
    pub pipeline: Handle,
    pub current: watch::Receiver<Current>,
    turns: Arc<Semaphore>,
}

pub trait View<T>:
    Fn(&History, &Cancel) -> Result<T, query::Error> + Send + Sync + 'static
{
}

impl<T, F: Fn(&History, &Cancel) -> Result<T, query::Error> + Send + Sync + 'static> View<T> for F {}

/// A query's place among those that may hold memory.
pub struct Turn(#[expect(dead_code, reason = "held until dropped")] OwnedSemaphorePermit);

impl Drop for Turn {
    fn drop(&mut self) {
        heap::release_free_memory();
    }
}

/// tonic drops a call at its deadline, and when its client cancels it or goes away.
struct CancelOnDrop(Cancel);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.set();
    }
}

/// Resolves when memory has grown by much, and is nearly full.
async fn overflow() {
    tokio::time::sleep(MEMORY_CHECK).await;
    let small = anonymous_bytes() + SMALL_BYTES;
    while !Fullness::now().reaches(Tide::Queries) || anonymous_bytes() < small {
        tokio::time::sleep(MEMORY_CHECK).await;
    }
}

pub fn shutting_down<E>(_: E) -> Status {
    Status::unavailable("the daemon is shutting down")
}

impl From<query::Error> for Status {
    fn from(error: query::Error) -> Self {
        match error {
            query::Error::Invalid(reason) => Self::invalid_argument(reason),
            query::Error::TooLarge => Self::resource_exhausted(error.to_string()),
            query::Error::Cancelled => Self::cancelled(error.to_string()),
        }
    }
}

impl Queries {
    pub fn new(pipeline: Handle, current: watch::Receiver<Current>) -> Self {
        Self { pipeline, current, turns: Arc::new(Semaphore::new(MAX_QUERIES as usize)) }
    }

    /// The pipelines of the other events that are recorded, by name.
    pub fn others(&self) -> Vec<(String, Handle)> {
        self.current.borrow().others.clone()
    }

    /// Those to the history that the matchers choose. It takes that choice out of them.
    pub fn chosen_by(&self, matchers: &mut Vec<LabelMatcher>) -> Result<Self, Status> {
        let is_choice = |it: &mut LabelMatcher| it.key.trim().eq_ignore_ascii_case(key::EVENT);
        let choice = matchers.extract_if(.., is_choice).last();
        let is_equal =
            |it: &LabelMatcher| matches!(it.kind(), MatchKind::Unspecified | MatchKind::Equal);
        let Some(choice) = choice.filter(|it| it.value != event::CPU || !is_equal(it)) else {
            return Ok(self.clone());
        };
        let others = self.others();
        let found = others.iter().find(|it| it.0 == choice.value && is_equal(&choice));
        found.map(|it| Self { pipeline: it.1.clone(), ..self.clone() }).ok_or_else(|| {
            let names: Vec<&str> =
                [event::CPU].into_iter().chain(others.iter().map(|it| &*it.0)).collect();
            Status::invalid_argument(format!(
                "event must equal one that the daemon records: {names:?}"
            ))
        })
    }

    /// As [`Self::chosen_by`], when that history has caught up.
    pub async fn of(&self, selection: &mut Option<Selection>) -> Result<Self, Status> {
        let queries = self.chosen_by(&mut selection.get_or_insert_default().matchers)?;
        queries.catch_up(selection).await.map(|()| queries)
    }

    pub async fn flush(&self) -> Result<(), Status> {
        self.pipeline.flush().await.map_err(shutting_down)
    }

    /// Brings history up to now, unless the selection ends among windows that have long been stored.
    async fn catch_up(&self, selection: &Option<Selection>) -> Result<(), Status> {
        let until = selection.as_ref().and_then(|it| it.until).map_or(u64::MAX, nanoseconds);
        if until > clock::wall().saturating_sub(MINUTE) { self.flush().await } else { Ok(()) }
    }

    /// Gives nothing if memory has run out.
    async fn try_in_turn<T: Send + 'static>(
        &self,
        places: u32,
        view: Arc<impl View<T>>,
    ) -> Result<Option<(T, Arc<Turn>)>, Status> {
        let places = self.turns.clone().acquire_many_owned(places).await;
        let turn = Arc::new(Turn(places.map_err(shutting_down)?));
        let (guard, (sender, answer)) = (CancelOnDrop(Cancel::default()), oneshot::channel());
        let (history, cancel, working) =
            (self.pipeline.history.clone(), guard.0.clone(), turn.clone());
        tokio::task::spawn_blocking(move || {
            let _ = sender.send(view(&history, &cancel));
            drop(working);
        });
        tokio::select! {
            biased;
            answer = answer => Ok(Some((answer.map_err(shutting_down)??, turn))),
            () = overflow() => Ok(None),
        }
    }

    /// The answer comes with the turn, for a caller that goes on holding much memory.
    pub async fn run_in_turn<T: Send + 'static>(
        &self,
        view: impl View<T>,
    ) -> Result<(T, Arc<Turn>), Status> {
        let view = Arc::new(view);
        // What does not fit beside others may fit alone.
        for places in [1, MAX_QUERIES] {
            if let Some(answer) = self.try_in_turn(places, view.clone()).await? {
                return Ok(answer);
            }
        }
        Err(Status::resource_exhausted(
            "the answer does not fit in the daemon's memory_limit; choose a shorter range, or fewer processes",
        ))
    }

    pub async fn run<T: Send + 'static>(&self, view: impl View<T>) -> Result<T, Status> {
        self.run_in_turn(view).await.map(|(answer, _)| answer)
    }
}
