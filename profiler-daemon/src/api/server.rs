//! The services of the daemon.

use std::sync::Arc;

use anyhow::Result;
use inflight_proto::v1::profiler_service_server::{ProfilerService, ProfilerServiceServer};
use inflight_proto::v1::{GetStatusRequest, GetStatusResponse, QueryRequest, QueryResponse};
use tokio::net::UnixListener;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{Duration, timeout};
use tokio_stream::wrappers::{ReceiverStream, UnixListenerStream};
use tonic::{Request, Response, Status};

use super::{chunks, nanoseconds, status};
use crate::clock;
use crate::pipeline::Handle;
use crate::query::{self, Query};

/// Each holds a whole profile. Later ones wait their turn.
const MAX_QUERIES: usize = 4;
/// A client that reads nothing for this long loses its query.
const STALLED: Duration = Duration::from_secs(30);

struct Profiler {
    pipeline: Handle,
    queries: Arc<Semaphore>,
}

impl Profiler {
    async fn flush(&self) -> Result<(), Status> {
        self.pipeline.flush().await.map_err(|_| Status::unavailable("the daemon is shutting down"))
    }
}

fn parse(request: QueryRequest) -> Result<Query, String> {
    let times = request.since.map_or(0, nanoseconds)..request.until.map_or(u64::MAX, nanoseconds);
    if times.start > times.end {
        return Err("the range ends before it starts".to_owned());
    }
    let labels = request.matchers.into_iter().map(|it| Ok((it.key.parse()?, it.value)));
    Ok(Query { times, labels: labels.collect::<Result<_, String>>()? })
}

#[tonic::async_trait]
impl ProfilerService for Profiler {
    type QueryStream = ReceiverStream<Result<QueryResponse, Status>>;

    async fn query(
        &self,
        request: Request<QueryRequest>,
    ) -> Result<Response<Self::QueryStream>, Status> {
        let query = parse(request.into_inner()).map_err(Status::invalid_argument)?;
        // Older windows have long been stored.
        if query.times.end > clock::wall().saturating_sub(60 * clock::SECOND) {
            self.flush().await?;
        }
        let turn = self.queries.clone().acquire_owned().await;
        let (history, (sender, receiver)) = (self.pipeline.history.clone(), mpsc::channel(1));
        let runtime = tokio::runtime::Handle::current();
        tokio::task::spawn_blocking(move || {
            let send = |chunk| {
                runtime
                    .block_on(async { timeout(STALLED, sender.send(Ok(chunk))).await.ok()?.ok() })
            };
            if chunks::split(&query::merge(&history, &query), send).is_none() {
                // An ended stream would pass for a whole profile.
                runtime.spawn(async move {
                    sender.send(Err(Status::aborted("the client stopped reading"))).await
                });
            }
            drop(turn);
        });
        Ok(Response::new(receiver.into()))
    }

    async fn get_status(
        &self,
        _: Request<GetStatusRequest>,
    ) -> Result<Response<GetStatusResponse>, Status> {
        self.flush().await?;
        Ok(Response::new(status::reply(self.pipeline.history.totals(), self.pipeline.frequency)))
    }
}

/// Serves until `shutdown` resolves and the calls under way have ended.
pub async fn serve(
    listener: UnixListener,
    pipeline: Handle,
    shutdown: impl Future<Output = ()>,
) -> Result<()> {
    let (health, health_service) = tonic_health::server::health_reporter();
    health.set_serving::<ProfilerServiceServer<Profiler>>().await;
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(inflight_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let profiler = Profiler { pipeline, queries: Arc::new(Semaphore::new(MAX_QUERIES)) };
    tonic::transport::Server::builder()
        .add_service(ProfilerServiceServer::new(profiler))
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .serve_with_incoming_shutdown(UnixListenerStream::new(listener), shutdown)
        .await?;
    Ok(())
}
