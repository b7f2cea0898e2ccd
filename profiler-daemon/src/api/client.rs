//! Calls to a running daemon.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use inflight_proto::v1::profiler_service_client::ProfilerServiceClient;
use inflight_proto::v1::{self, ProfileChunk};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tonic::transport::{Channel, Endpoint};
use tonic::{Code, Response, Status, Streaming};
use tonic_health::pb::health_check_response::ServingStatus;
use tonic_health::pb::health_client::HealthClient;

use super::chunks;
use crate::profile::Profile;
use crate::query;

/// Of a ranking with no limit.
const MAX_MESSAGE_BYTES: usize = 1 << 30;

#[derive(Clone)]
pub struct Client(Channel);

/// The windows that the daemon closes.
pub struct Windows(Streaming<v1::WatchResponse>);

/// One that is running in the daemon, until this is dropped.
pub struct Capture {
    client: Client,
    id: u64,
    /// The daemon may end it at any time, and does not wait long for a reader.
    reading: JoinSet<Result<Profile>>,
    is_running: watch::Receiver<()>,
}

fn refused(status: Status) -> anyhow::Error {
    match status.code() {
        Code::InvalidArgument
        | Code::ResourceExhausted
        | Code::PermissionDenied
        | Code::FailedPrecondition
        | Code::Internal => anyhow!("{}", status.message()),
        _ => anyhow!("the daemon did not answer: {}", status.message()),
    }
}

fn reply<T>(outcome: Result<Response<T>, Status>) -> Result<T> {
    outcome.map(Response::into_inner).map_err(refused)
}

async fn next_profile<T>(
    stream: &mut Streaming<T>,
    chunk_of: fn(T) -> Option<ProfileChunk>,
) -> Result<Profile> {
    let mut profile = Profile::default();
    loop {
        let chunk = stream.message().await.map_err(refused)?.and_then(chunk_of);
        let chunk = chunk.context("the daemon has stopped")?;
        let is_last = chunk.is_last;
        chunks::join(&mut profile, chunk)?;
        if is_last {
            return Ok(profile);
        }
    }
}

impl Windows {
    pub async fn next(&mut self) -> Result<Profile> {
        next_profile(&mut self.0, |it| it.chunk).await
    }
}

impl Capture {
    /// Ends it, unless its time has.
    pub async fn finish(self) -> Result<Profile> {
        let _ = self.client.service().stop_capture(v1::StopCaptureRequest { id: self.id }).await;
        self.wait().await
    }

    pub async fn ended(&self) {
        let _ = self.is_running.clone().changed().await;
    }

    pub async fn wait(mut self) -> Result<Profile> {
        let profile = self.reading.join_next().await.context("it is not being read")???;
        Ok(Profile { roots: query::roots(&[]), ..profile })
    }
}

impl Client {
    pub async fn connect(socket: &Path) -> Result<Self> {
        let connected = Endpoint::new(format!("unix:{}", socket.display()))?.connect().await;
        connected.map(Self).map_err(|error| {
            let error = anyhow!(error);
            let cause = error.root_cause();
            let cure = match cause.downcast_ref::<std::io::Error>().map(std::io::Error::kind) {
                Some(ErrorKind::PermissionDenied) => "run with sudo, or join the socket's group",
                _ => "start `inflight daemon`, or pass its --socket",
            };
            anyhow!("cannot reach a daemon at {}: {cause}\n  To fix it: {cure}.", socket.display())
        })
    }

    fn service(&self) -> ProfilerServiceClient<Channel> {
        ProfilerServiceClient::new(self.0.clone()).max_decoding_message_size(MAX_MESSAGE_BYTES)
    }

    pub async fn check_health(self) -> Result<()> {
        let answer = reply(
            HealthClient::new(self.0).check(tonic_health::pb::HealthCheckRequest::default()).await,
        )?;
        (answer.status() == ServingStatus::Serving).then_some(()).context("sampling has stalled")
    }

    pub async fn status(&mut self) -> Result<v1::GetStatusResponse> {
        reply(self.service().get_status(v1::GetStatusRequest {}).await)
    }

    /// Sampling has begun when this returns.
    pub async fn capture(self, request: v1::CaptureRequest) -> Result<Capture> {
        let mut stream = reply(self.service().capture(request).await)?;
        let id = stream.message().await.map_err(refused)?.context("the daemon has stopped")?.id;
        let (running, is_running) = watch::channel(());
        let reading = JoinSet::from_iter([async move {
            let _running = running;
            next_profile(&mut stream, |it| it.chunk).await
        }]);
        Ok(Capture { client: self, id, reading, is_running })
    }

    pub async fn pause(&mut self) -> Result<()> {
        reply(self.service().pause(v1::PauseRequest {}).await).map(drop)
    }

    pub async fn resume(&mut self) -> Result<()> {
        reply(self.service().resume(v1::ResumeRequest {}).await).map(drop)
    }

    pub async fn add_marker(&mut self, request: v1::AddMarkerRequest) -> Result<()> {
        reply(self.service().add_marker(request).await).map(drop)
    }

    pub async fn markers(&mut self) -> Result<Vec<v1::Marker>> {
        reply(self.service().list_markers(v1::ListMarkersRequest {}).await).map(|it| it.markers)
    }

    pub async fn merge(&mut self, request: v1::QueryRequest) -> Result<Profile> {
        let roots = query::roots(&request.group_by);
        let profile =
            next_profile(&mut reply(self.service().query(request).await)?, |it| it.chunk).await?;
        Ok(Profile { roots, ..profile })
    }

    pub async fn watch(&mut self, request: v1::WatchRequest) -> Result<Windows> {
        reply(self.service().watch(request).await).map(Windows)
    }

    pub async fn top(&mut self, request: v1::GetTopRequest) -> Result<v1::GetTopResponse> {
        reply(self.service().get_top(request).await)
    }

    pub async fn callers(
        &mut self,
        request: v1::GetCallersRequest,
    ) -> Result<v1::GetCallersResponse> {
        reply(self.service().get_callers(request).await)
    }

    pub async fn diff(&mut self, request: v1::GetDiffRequest) -> Result<v1::GetDiffResponse> {
        reply(self.service().get_diff(request).await)
    }

    pub async fn timeline(
        &mut self,
        request: v1::GetTimelineRequest,
    ) -> Result<v1::GetTimelineResponse> {
        reply(self.service().get_timeline(request).await)
    }

    pub async fn label_names(
        &mut self,
        request: v1::ListLabelNamesRequest,
    ) -> Result<v1::ListLabelNamesResponse> {
        reply(self.service().list_label_names(request).await)
    }

    pub async fn label_values(
        &mut self,
        request: v1::ListLabelValuesRequest,
    ) -> Result<v1::ListLabelValuesResponse> {
        reply(self.service().list_label_values(request).await)
    }
}
