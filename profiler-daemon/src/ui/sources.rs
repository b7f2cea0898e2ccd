//! What the page's questions are about: the daemon's history, or the page's latest capture.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use inflight_proto::v1::CaptureRequest;

use super::question::Question;
use crate::api::Backend;
use crate::api::client::Client;
use crate::lock;
use crate::profile::Profile;

/// Some ten samples of a busy CPU in each cell of the heat map.
const FREQUENCY: u32 = 499;

#[derive(Clone)]
pub struct Sources {
    pub client: Client,
    captured: Arc<Mutex<Arc<Vec<Profile>>>>,
}

fn id_of(capture: &Profile) -> String {
    capture.coverage.times.start.to_string()
}

impl Sources {
    pub fn new(client: Client) -> Self {
        Self { client, captured: Arc::default() }
    }

    /// Gives the ID of the new capture.
    pub async fn capture(&self, duration: Duration) -> Result<String> {
        let request = CaptureRequest {
            frequency: FREQUENCY,
            duration: Some(duration.try_into()?),
            keeps_timeline: true,
            ..CaptureRequest::default()
        };
        let profile = self.client.clone().capture(request).await?.wait().await?;
        let id = id_of(&profile);
        *lock(&self.captured) = Arc::new(vec![profile]);
        Ok(id)
    }

    /// It is one profile.
    pub fn captured(&self, question: &Question) -> Result<Arc<Vec<Profile>>> {
        let is_wanted =
            |it: &Arc<Vec<Profile>>| it.first().map(id_of) == Some(question.text("capture"));
        Some(lock(&self.captured).clone())
            .filter(is_wanted)
            .context("only the latest capture is kept")
    }

    pub fn backend(&self, question: &Question) -> Result<Backend> {
        match question.text("capture").is_empty() {
            true => Ok(Backend::Daemon(self.client.clone())),
            false => self.captured(question).map(Backend::File),
        }
    }
}
