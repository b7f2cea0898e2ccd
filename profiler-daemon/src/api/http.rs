//! What is served in plain HTTP: health, metrics, and profiles for scrapers.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Router;
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use inflight_proto::v1::{Export, GetStatusResponse, QueryRequest, Selection};
use serde::Deserialize;
use tonic::Status;

use super::queries::Queries;
use super::status;
use crate::formats::PPROF;
use crate::query::messages::{nanoseconds, timestamp};
use crate::query::{self, Cancel};
use crate::store::History;

const USUAL_SECONDS: u64 = 30;
const MAX_SECONDS: u64 = 3600;

#[derive(Deserialize)]
struct Scrape {
    seconds: Option<u64>,
}

pub fn routes(queries: Queries) -> Router {
    Router::new()
        .route("/healthz", get(health))
        .route("/metrics", get(async |State(it): State<Queries>| metrics(status::reply(&it))))
        .route("/debug/pprof/profile", get(scrape))
        .with_state(queries)
}

async fn health(State(queries): State<Queries>) -> (StatusCode, &'static str) {
    match queries.pipeline.is_alive() {
        true => (StatusCode::OK, "ok\n"),
        false => (StatusCode::SERVICE_UNAVAILABLE, "sampling has stalled\n"),
    }
}

async fn scrape(
    State(queries): State<Queries>,
    Query(Scrape { seconds }): Query<Scrape>,
) -> Response {
    let Some(seconds) = seconds.or(Some(USUAL_SECONDS)).filter(|it| (1..=MAX_SECONDS).contains(it))
    else {
        return (StatusCode::BAD_REQUEST, format!("seconds must be from 1 to {MAX_SECONDS}\n"))
            .into_response();
    };
    match next_profile(&queries, Duration::from_secs(seconds)).await {
        Ok(bytes) => ([(header::CONTENT_TYPE, "application/octet-stream")], bytes).into_response(),
        Err(status) => {
            (StatusCode::SERVICE_UNAVAILABLE, status.message().to_owned()).into_response()
        }
    }
}

/// It comes from history, so a scrape takes no samples of its own.
async fn next_profile(queries: &Queries, duration: Duration) -> Result<Vec<u8>, Status> {
    let boundary = async || {
        queries
            .flush()
            .await
            .map(|()| Some(timestamp(queries.pipeline.history.follow().borrow().end)))
    };
    let (since, ()) = tokio::join!(boundary(), tokio::time::sleep(duration));
    let selection =
        Some(Selection { since: since?, until: boundary().await?, matchers: Vec::new() });
    let request = QueryRequest { selection, ..Default::default() };
    let write = move |history: &History, cancel: &Cancel| {
        let (profile, mut bytes) = (query::merge(history, &request, cancel)?, Vec::new());
        (PPROF.write)(&profile, None, &mut bytes).expect("a vector takes all");
        Ok(bytes)
    };
    queries.run(write).await
}

/// In Prometheus's text format. Every label's value is one of our own words, or a number.
fn metrics(status: GetStatusResponse) -> String {
    let (samples, usage) = (status.samples.unwrap_or_default(), status.usage.unwrap_or_default());
    let one = |value: f64| vec![(String::new(), value)];
    let by_reason = |counts: BTreeMap<String, u64>| {
        counts.into_iter().map(|it| (format!("{{reason=\"{}\"}}", it.0), it.1 as f64)).collect()
    };
    let by_export = |value: fn(&Export) -> f64| {
        (0..)
            .zip(&status.exports)
            .map(|(index, it)| (format!("{{export=\"{index}\"}}"), value(it)))
            .collect()
    };
    let all: [(&str, Vec<(String, f64)>); 13] = [
        ("samples_taken_total", one(samples.taken as f64)),
        ("samples_reported_total", one(samples.reported as f64)),
        ("samples_lost_total", by_reason(samples.lost)),
        ("samples_truncated_total", by_reason(status.truncated)),
        ("cpu_seconds_total", one(usage.cpu_seconds)),
        ("memory_bytes", one(usage.memory_bytes as f64)),
        ("map_bytes", one(usage.map_bytes as f64)),
        ("history_bytes", one(usage.history_bytes as f64)),
        ("paused", one(u8::from(status.is_paused).into())),
        ("problems", one(status.problems.len() as f64)),
        ("export_sent_samples_total", by_export(|it| it.sent_samples as f64)),
        ("export_refused_samples_total", by_export(|it| it.refused_samples as f64)),
        (
            "export_sent_until_timestamp_seconds",
            by_export(|it| it.sent_until.map_or(0, nanoseconds) as f64 / 1e9),
        ),
    ];
    let family = |(name, values): (&str, Vec<(String, f64)>)| {
        let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
        let lines =
            values.into_iter().map(|(labels, value)| format!("inflight_{name}{labels} {value}\n"));
        format!("# TYPE inflight_{name} {kind}\n{}", lines.collect::<String>())
    };
    all.into_iter().map(family).collect()
}
