//! The services of the daemon.

use anyhow::Result;
use inflight_proto::v1::profiler_service_server::{ProfilerService, ProfilerServiceServer};
use inflight_proto::v1::{self, QueryResponse, WatchResponse};
use tokio::net::UnixListener;
use tokio::sync::{mpsc, watch};
use tokio::time::{Duration, timeout};
use tokio_stream::wrappers::{ReceiverStream, UnixListenerStream};
use tonic::{Request, Response, Status};

use super::queries::{Queries, shutting_down};
use super::watch::Watch;
use super::{chunks, status};
use crate::pipeline::Handle;
use crate::query::{self, Cancel};
use crate::store::History;

/// A client that reads nothing for this long loses its query.
const STALLED: Duration = Duration::from_secs(30);

type Reply<T> = Result<Response<T>, Status>;

struct Profiler {
    queries: Queries,
    /// Closed at shutdown.
    is_serving: watch::Receiver<()>,
}

impl Profiler {
    async fn answer<R: Send + 'static, A: Send + 'static>(
        &self,
        request: Request<R>,
        selection: fn(&R) -> &Option<v1::Selection>,
        view: fn(&History, &R, &Cancel) -> Result<A, query::Error>,
    ) -> Reply<A> {
        let request = request.into_inner();
        self.queries.catch_up(selection(&request)).await?;
        let answer = self.queries.run(move |history, cancel| view(history, &request, cancel));
        answer.await.map(Response::new)
    }
}

#[tonic::async_trait]
impl ProfilerService for Profiler {
    type QueryStream = ReceiverStream<Result<QueryResponse, Status>>;
    type WatchStream = ReceiverStream<Result<WatchResponse, Status>>;

    async fn query(&self, request: Request<v1::QueryRequest>) -> Reply<Self::QueryStream> {
        let request = request.into_inner();
        self.queries.catch_up(&request.selection).await?;
        let merged = self.queries.run_in_turn(move |it, cancel| query::merge(it, &request, cancel));
        let ((profile, turn), (sender, receiver)) = (merged.await?, mpsc::channel(2));
        let runtime = tokio::runtime::Handle::current();
        tokio::task::spawn_blocking(move || {
            let send = |chunk| {
                let sent = sender.send(Ok(QueryResponse { chunk: Some(chunk) }));
                runtime.block_on(async { timeout(STALLED, sent).await.ok()?.ok() })
            };
            match chunks::split(&profile, send) {
                Some(()) => drop(sender),
                None => drop(runtime.spawn(async move {
                    sender.send(Err(Status::aborted("the client stopped reading"))).await
                })),
            }
            drop((profile, turn));
        });
        Ok(Response::new(receiver.into()))
    }

    async fn watch(&self, request: Request<v1::WatchRequest>) -> Reply<Self::WatchStream> {
        let watch = Watch::new(self.queries.clone(), request.into_inner()).await?;
        let (mut is_serving, (sender, receiver)) = (self.is_serving.clone(), mpsc::channel(1));
        tokio::spawn(async move {
            let status = tokio::select! {
                Err(status) = watch.send_to(&sender) => status,
                Err(error) = is_serving.changed() => shutting_down(error),
                () = sender.closed() => return,
            };
            let _ = sender.send(Err(status)).await;
        });
        Ok(Response::new(receiver.into()))
    }

    async fn get_top(&self, request: Request<v1::GetTopRequest>) -> Reply<v1::GetTopResponse> {
        self.answer(request, |it| &it.selection, |a, b, c| query::top(a, b, c)).await
    }

    async fn get_callers(
        &self,
        request: Request<v1::GetCallersRequest>,
    ) -> Reply<v1::GetCallersResponse> {
        self.answer(request, |it| &it.selection, |a, b, c| query::callers(a, b, c)).await
    }

    async fn get_diff(&self, request: Request<v1::GetDiffRequest>) -> Reply<v1::GetDiffResponse> {
        self.queries.catch_up(&request.get_ref().base).await?;
        self.answer(request, |it| &it.selection, |a, b, c| query::diff(a, b, c)).await
    }

    async fn get_timeline(
        &self,
        request: Request<v1::GetTimelineRequest>,
    ) -> Reply<v1::GetTimelineResponse> {
        self.answer(request, |it| &it.selection, query::timeline).await
    }

    async fn list_label_names(
        &self,
        request: Request<v1::ListLabelNamesRequest>,
    ) -> Reply<v1::ListLabelNamesResponse> {
        self.answer(request, |it| &it.selection, |a, b, c| query::label_names(a, b, c)).await
    }

    async fn list_label_values(
        &self,
        request: Request<v1::ListLabelValuesRequest>,
    ) -> Reply<v1::ListLabelValuesResponse> {
        self.answer(request, |it| &it.selection, |a, b, c| query::label_values(a, b, c)).await
    }

    async fn get_status(&self, _: Request<v1::GetStatusRequest>) -> Reply<v1::GetStatusResponse> {
        self.queries.flush().await?;
        Ok(Response::new(status::reply(&self.queries.pipeline)))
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
    let (serving, is_serving) = watch::channel(());
    let profiler = Profiler { queries: Queries::new(pipeline), is_serving };
    tonic::transport::Server::builder()
        .add_service(ProfilerServiceServer::new(profiler))
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?)
        .serve_with_incoming_shutdown(UnixListenerStream::new(listener), async {
            shutdown.await;
            drop(serving);
        })
        .await?;
    Ok(())
}
