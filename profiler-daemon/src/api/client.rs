//! Calls to a running daemon.

use std::io::ErrorKind;
use std::path::Path;

use anyhow::{Result, anyhow};
use inflight_proto::v1::profiler_service_client::ProfilerServiceClient;
use inflight_proto::v1::{GetStatusRequest, GetStatusResponse, LabelMatcher, QueryRequest};
use tonic::transport::Channel;

use super::{chunks, timestamp};
use crate::profile::Profile;
use crate::query::Query;

pub struct Client(ProfilerServiceClient<Channel>);

fn refused(status: tonic::Status) -> anyhow::Error {
    anyhow!("the daemon did not answer: {}", status.message())
}

impl Client {
    pub async fn connect(socket: &Path) -> Result<Self> {
        let connected = ProfilerServiceClient::connect(format!("unix:{}", socket.display())).await;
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

    pub async fn status(&mut self) -> Result<GetStatusResponse> {
        Ok(self.0.get_status(GetStatusRequest {}).await.map_err(refused)?.into_inner())
    }

    pub async fn query(&mut self, query: Query) -> Result<Profile> {
        let matchers = query
            .labels
            .into_iter()
            .map(|(label, value)| LabelMatcher { key: label.key().to_owned(), value });
        let (since, until) = (Some(timestamp(query.times.start)), Some(timestamp(query.times.end)));
        let request = QueryRequest { since, until, matchers: matchers.collect() };
        let mut stream = self.0.query(request).await.map_err(refused)?.into_inner();
        let mut profile = Profile::default();
        while let Some(chunk) = stream.message().await.map_err(refused)? {
            chunks::join(&mut profile, chunk)?;
        }
        Ok(profile)
    }
}
