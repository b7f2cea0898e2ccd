//! The services of the daemon.

use std::sync::Arc;

use std::time::Duration;

use anyhow::Result;
use axum::Router;
use inflight_proto::v1::profiler_service_server::{
    ProfilerService, ProfilerServiceServer, SERVICE_NAME,
};
use inflight_proto::v1::{self, QueryResponse, WatchResponse};
use tokio::net::UnixListener;
use tokio::sync::{RwLock, mpsc, watch};
use tokio::task::spawn_blocking;
use tokio_stream::wrappers::{ReceiverStream, UnixListenerStream};
use tonic::service::Routes;
use tonic::{Request, Response, Status};

use tonic_health::ServingStatus;

use super::access::controlling;
use super::captures::Captures;
use super::queries::{Queries, shutting_down};
use super::watch::Watch;
use super::{chunks, http, status};
use crate::aggregate::Pods;
use crate::clock;
use crate::export::Progress;
use crate::pipeline::{Handle, event};
use crate::profile::Mark;
use crate::query::messages::nanoseconds;
use crate::query::{self, Cancel};
use crate::store::{History, Markers};
use crate::symbols::DebugSources;

const MAX_MARKER_BYTES: usize = 200;

type Reply<T> = Result<Response<T>, Status>;

struct Profiler {
    queries: Queries,
    captures: Captures,
    markers: Markers,
    /// Held while a capture starts, so that a pause misses none.
    starting: RwLock<()>,
    /// Closed at shutdown.
    is_serving: watch::Receiver<()>,
}

/// What the daemon has set up.
pub struct Served {
    pub pipeline: Handle,
    pub markers: Markers,
    pub current: watch::Receiver<Current>,
    /// Closed at shutdown.
    pub is_serving: watch::Receiver<()>,
}

/// The part of that which changes with the settings.
#[derive(Default)]
pub struct Current {
    /// The pipelines of other events, by name.
    pub others: Vec<(String, Handle)>,
    pub exports: Vec<Progress>,
    pub debug_sources: DebugSources,
    pub pods: Arc<Pods>,
    /// In CPUs.
    pub cpu_limit: f64,
    pub reload_problem: Option<String>,
}

impl Profiler {
    async fn answer<R: Send + Sync + 'static, A: Send + 'static>(
        &self,
        request: Request<R>,
        selection: fn(&mut R) -> &mut Option<v1::Selection>,
        view: fn(&History, &R, &Cancel) -> Result<A, query::Error>,
    ) -> Reply<A> {
        let mut request = request.into_inner();
        let queries = self.queries.of(selection(&mut request)).await?;
        queries.run(move |history, cancel| view(history, &request, cancel)).await.map(Response::new)
    }

    async fn set_paused(&self, is_paused: bool) -> Result<(), Status> {
        let _alone = self.starting.write().await;
        let own = [self.queries.pipeline.clone()]
            .into_iter()
            .chain(self.queries.others().into_iter().map(|it| it.1));
        let replies: Vec<_> =
            own.chain(self.captures.pipelines()).map(|it| it.set_paused(is_paused)).collect();
        for reply in replies {
            // A capture may have ended meanwhile.
            let _ = reply.await;
        }
        Ok(())
    }

    async fn all_markers(&self) -> Result<Vec<v1::Marker>, Status> {
        let markers = self.markers.clone();
        let all = spawn_blocking(move || markers.all()).await.map_err(shutting_down)?;
        Ok(all
            .map_err(|it| Status::internal(format!("{it:#}")))?
            .into_iter()
            .map(Into::into)
            .collect())
    }
}

#[tonic::async_trait]
impl ProfilerService for Profiler {
    type QueryStream = ReceiverStream<Result<QueryResponse, Status>>;
    type CaptureStream = ReceiverStream<Result<v1::CaptureResponse, Status>>;
    type WatchStream = ReceiverStream<Result<WatchResponse, Status>>;

    async fn query(&self, request: Request<v1::QueryRequest>) -> Reply<Self::QueryStream> {
        let mut request = request.into_inner();
        let queries = self.queries.of(&mut request.selection).await?;
        let merged = queries.run_in_turn(move |it, cancel| query::merge(it, &request, cancel));
        let ((profile, turn), (sender, receiver)) = (merged.await?, mpsc::channel(2));
        spawn_blocking(move || {
            chunks::send(&profile, sender, |chunk| QueryResponse { chunk });
            drop((profile, turn));
        });
        Ok(Response::new(receiver.into()))
    }

    async fn watch(&self, request: Request<v1::WatchRequest>) -> Reply<Self::WatchStream> {
        let mut request = request.into_inner();
        let watch = Watch::new(self.queries.chosen_by(&mut request.matchers)?, request).await?;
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
        self.answer(request, |it| &mut it.selection, |a, b, c| query::top(a, b, c)).await
    }

    async fn get_callers(
        &self,
        request: Request<v1::GetCallersRequest>,
    ) -> Reply<v1::GetCallersResponse> {
        self.answer(request, |it| &mut it.selection, |a, b, c| query::callers(a, b, c)).await
    }

    async fn get_diff(
        &self,
        mut request: Request<v1::GetDiffRequest>,
    ) -> Reply<v1::GetDiffResponse> {
        let other = self
            .queries
            .chosen_by(&mut request.get_ref().selection.clone().unwrap_or_default().matchers)?;
        let base = self.queries.of(&mut request.get_mut().base).await?;
        if !Arc::ptr_eq(&base.pipeline.history, &other.pipeline.history) {
            return Err(Status::invalid_argument("both sides must be of the same event"));
        }
        self.answer(request, |it| &mut it.selection, |a, b, c| query::diff(a, b, c)).await
    }

    async fn get_timeline(
        &self,
        request: Request<v1::GetTimelineRequest>,
    ) -> Reply<v1::GetTimelineResponse> {
        let mut reply = self.answer(request, |it| &mut it.selection, query::timeline).await?;
        let timeline = reply.get_mut();
        let start = timeline.start.map_or(0, nanoseconds);
        let end = start + timeline.step_nanoseconds * timeline.duration_nanoseconds.len() as u64;
        let is_within = |it: &v1::Marker| {
            it.start.map_or(0, nanoseconds) < end && it.end.map_or(0, nanoseconds) >= start
        };
        timeline.markers =
            self.all_markers().await.unwrap_or_default().into_iter().filter(is_within).collect();
        Ok(reply)
    }

    async fn list_label_names(
        &self,
        request: Request<v1::ListLabelNamesRequest>,
    ) -> Reply<v1::ListLabelNamesResponse> {
        self.answer(request, |it| &mut it.selection, |a, b, c| query::label_names(a, b, c)).await
    }

    async fn list_label_values(
        &self,
        request: Request<v1::ListLabelValuesRequest>,
    ) -> Reply<v1::ListLabelValuesResponse> {
        self.answer(request, |it| &mut it.selection, |a, b, c| query::label_values(a, b, c)).await
    }

    async fn get_status(&self, _: Request<v1::GetStatusRequest>) -> Reply<v1::GetStatusResponse> {
        self.queries.flush().await?;
        let captures = self.captures.pipelines().len() as u32;
        Ok(Response::new(v1::GetStatusResponse { captures, ..status::reply(&self.queries) }))
    }

    async fn get_capabilities(
        &self,
        _: Request<v1::GetCapabilitiesRequest>,
    ) -> Reply<v1::GetCapabilitiesResponse> {
        let recorded_events = self.queries.others().into_iter().map(|it| it.0).collect();
        let host = spawn_blocking(event::capabilities).await.map_err(shutting_down)?;
        Ok(Response::new(v1::GetCapabilitiesResponse { recorded_events, ..host }))
    }

    async fn capture(&self, request: Request<v1::CaptureRequest>) -> Reply<Self::CaptureStream> {
        let (request, _starting) = (controlling(request)?, self.starting.read().await);
        if self.queries.pipeline.is_paused() {
            return Err(Status::failed_precondition("sampling is paused; run `inflight resume`"));
        }
        Ok(Response::new(self.captures.start(request, self.is_serving.clone()).await?.into()))
    }

    async fn stop_capture(
        &self,
        request: Request<v1::StopCaptureRequest>,
    ) -> Reply<v1::StopCaptureResponse> {
        self.captures
            .stop(controlling(request)?.id)
            .map(|()| Response::new(v1::StopCaptureResponse {}))
    }

    async fn pause(&self, request: Request<v1::PauseRequest>) -> Reply<v1::PauseResponse> {
        controlling(request)?;
        self.set_paused(true).await.map(|()| Response::new(v1::PauseResponse {}))
    }

    async fn resume(&self, request: Request<v1::ResumeRequest>) -> Reply<v1::ResumeResponse> {
        controlling(request)?;
        self.set_paused(false).await.map(|()| Response::new(v1::ResumeResponse {}))
    }

    async fn add_marker(
        &self,
        request: Request<v1::AddMarkerRequest>,
    ) -> Reply<v1::AddMarkerResponse> {
        let (v1::AddMarkerRequest { name, start, end }, markers) =
            (controlling(request)?, self.markers.clone());
        let (is_now, start) =
            (start.or(end).is_none(), start.map_or_else(clock::wall, nanoseconds));
        let mut mark = Mark {
            name: name.trim().to_owned(),
            times: start..end.map_or(start, nanoseconds),
            pid: 0,
        };
        if !(1..=MAX_MARKER_BYTES).contains(&mark.name.len()) || mark.times.end < start {
            let rule = format!(
                "a marker has a name of up to {MAX_MARKER_BYTES} bytes, and does not end before it starts"
            );
            return Err(Status::invalid_argument(rule));
        }
        // A window ends here, so that what comes before the marker is told from what comes after.
        if is_now && !self.queries.pipeline.is_paused() {
            self.queries.flush().await?;
            let boundary = self.queries.pipeline.history.follow().borrow().end;
            mark.times = boundary..boundary;
        }
        let added = spawn_blocking(move || markers.add(&mark)).await.map_err(shutting_down)?;
        added
            .map(|()| Response::new(v1::AddMarkerResponse {}))
            .map_err(|it| Status::internal(format!("{it:#}")))
    }

    async fn list_markers(
        &self,
        _: Request<v1::ListMarkersRequest>,
    ) -> Reply<v1::ListMarkersResponse> {
        Ok(Response::new(v1::ListMarkersResponse { markers: self.all_markers().await? }))
    }
}

/// Tells of a stall within this time more than `/healthz` does.
const HEALTH_INTERVAL: Duration = Duration::from_secs(20);

pub fn routes(Served { pipeline, markers, current, is_serving }: Served) -> Result<Router> {
    let ((health, health_service), watched) =
        (tonic_health::server::health_reporter(), pipeline.clone());
    tokio::spawn(async move {
        loop {
            let status =
                if watched.is_alive() { ServingStatus::Serving } else { ServingStatus::NotServing };
            for name in ["", SERVICE_NAME] {
                health.set_service_status(name, status).await;
            }
            tokio::time::sleep(HEALTH_INTERVAL).await;
        }
    });
    let reflection = || {
        tonic_reflection::server::Builder::configure()
            .register_encoded_file_descriptor_set(inflight_proto::DESCRIPTORS)
            .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
    };
    let queries = Queries::new(pipeline, current.clone());
    let captures = Captures::new(current, markers.clone());
    let profiler = Profiler {
        queries: queries.clone(),
        captures,
        markers,
        starting: RwLock::default(),
        is_serving,
    };
    let grpc = Routes::new(ProfilerServiceServer::new(profiler))
        .add_service(health_service)
        .add_service(reflection().build_v1()?)
        .add_service(reflection().build_v1alpha()?);
    Ok(grpc.into_axum_router().merge(http::routes(queries)))
}

/// Serves until `is_serving` closes and the calls under way have ended.
pub async fn serve(
    listener: UnixListener,
    routes: Router,
    mut is_serving: watch::Receiver<()>,
) -> Result<()> {
    let mut server = tonic::transport::Server::builder().accept_http1(true);
    let shutdown = async move { _ = is_serving.changed().await };
    Ok(server
        .add_routes(routes.into())
        .serve_with_incoming_shutdown(UnixListenerStream::new(listener), shutdown)
        .await?)
}
