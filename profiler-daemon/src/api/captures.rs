//! Pipelines that clients start beside the daemon's own. Each has its own programs and maps, so
//! none changes another's counts.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use foldhash::HashMap;
use inflight_proto::v1::{CaptureRequest, CaptureResponse};
use tokio::sync::{Semaphore, mpsc, oneshot, watch};
use tokio::task::spawn_blocking;
use tonic::Status;

use super::queries::shutting_down;
use super::{Current, chunks};
use crate::pipeline::footprint::{Fullness, Tide};
use crate::pipeline::{Config, Handle, Pipeline};
use crate::store::Markers;
use crate::{heap, lock, query};

const MAX_CAPTURES: usize = 16;
const LONGEST: Duration = Duration::from_secs(3600);
const MEMORY_CHECK: Duration = Duration::from_millis(500);

#[derive(Default)]
struct Running {
    last_id: u64,
    /// Dropping a sender stops its capture.
    by_id: HashMap<u64, (Handle, oneshot::Sender<()>)>,
}

pub struct Captures {
    running: Arc<Mutex<Running>>,
    places: Arc<Semaphore>,
    current: watch::Receiver<Current>,
    markers: Markers,
}

pub fn invalid(error: anyhow::Error) -> Status {
    Status::invalid_argument(format!("{error:#}"))
}

/// Resolves when memory stays nearly full, as it does not for a query, which gives way first.
async fn lack_of_memory() {
    let mut times = 0;
    while times < 2 {
        tokio::time::sleep(MEMORY_CHECK).await;
        times = if Fullness::now().reaches(Tide::Captures) { times + 1 } else { 0 };
    }
}

impl Captures {
    pub fn new(current: watch::Receiver<Current>, markers: Markers) -> Self {
        Self {
            running: Arc::default(),
            places: Arc::new(Semaphore::new(MAX_CAPTURES)),
            current,
            markers,
        }
    }

    pub fn pipelines(&self) -> Vec<Handle> {
        lock(&self.running).by_id.values().map(|it| it.0.clone()).collect()
    }

    pub fn stop(&self, id: u64) -> Result<(), Status> {
        let found = lock(&self.running).by_id.remove(&id);
        found.map(drop).ok_or_else(|| Status::not_found(format!("no capture {id} is running")))
    }

    /// `is_serving` closes at shutdown, which ends the capture as its time would.
    pub async fn start(
        &self,
        request: CaptureRequest,
        mut is_serving: watch::Receiver<()>,
    ) -> Result<mpsc::Receiver<Result<CaptureResponse, Status>>, Status> {
        let duration = request
            .duration
            .map_or(Ok(LONGEST), Duration::try_from)
            .ok()
            .filter(|it| *it <= LONGEST);
        let duration =
            duration.ok_or_else(|| Status::invalid_argument("a capture lasts up to an hour"))?;
        if Fullness::now().reaches(Tide::NewCaptures) {
            return Err(Status::resource_exhausted(
                "the daemon's memory_limit leaves no room for a capture",
            ));
        }
        let place = self.places.clone().try_acquire_owned();
        let place = place.map_err(|_| {
            Status::resource_exhausted(format!("{MAX_CAPTURES} captures are running"))
        })?;
        let (running, markers) = (self.running.clone(), self.markers.clone());
        let (sources, pods) = {
            let current = self.current.borrow();
            (current.debug_sources.clone(), current.pods.clone())
        };
        let ((sender, receiver), (started, start)) = (mpsc::channel(2), oneshot::channel());
        // A task of its own stops the pipeline even if this call is dropped meanwhile.
        tokio::spawn(async move {
            let pipeline = spawn_blocking(move || {
                Pipeline::start(Config { pods, ..Config::new(&request, None, sources)? })
            })
            .await;
            let pipeline = match pipeline.map_err(shutting_down).and_then(|it| it.map_err(invalid))
            {
                Ok(pipeline) => pipeline,
                Err(status) => return drop(started.send(Err(status))),
            };
            let (stop, stopped) = oneshot::channel();
            let id = {
                let Running { last_id, by_id } = &mut *lock(&running);
                *last_id += 1;
                by_id.insert(*last_id, (pipeline.handle.clone(), stop));
                *last_id
            };
            let _ =
                (sender.try_send(Ok(CaptureResponse { id, chunk: None })), started.send(Ok(())));
            let mut warning = None;
            tokio::select! {
                () = tokio::time::sleep(duration) => {}
                () = lack_of_memory() => {
                    warning = Some("the capture ended early, at the daemon's memory_limit".to_owned());
                }
                _ = stopped => {}
                () = sender.closed() => {}
                _ = is_serving.changed() => {}
            }
            lock(&running).by_id.remove(&id);
            spawn_blocking(move || {
                match pipeline.stop().and_then(|it| Ok(query::gathered(it)?)) {
                    Ok(mut profile) => {
                        profile.coverage.warnings.extend(warning);
                        let (times, has_times) =
                            (profile.coverage.times.clone(), !profile.moments.is_empty());
                        let marks = markers.all().unwrap_or_default().into_iter();
                        profile.marks.extend(marks.filter(|it| {
                            has_times && it.times.start < times.end && times.start <= it.times.end
                        }));
                        chunks::send(&profile, sender, |chunk| CaptureResponse { id: 0, chunk });
                    }
                    Err(error) => {
                        drop(sender.blocking_send(Err(Status::internal(format!("{error:#}")))))
                    }
                }
                heap::release_free_memory();
                drop(place);
            });
        });
        start.await.map_err(shutting_down)?.map(|()| receiver)
    }
}
