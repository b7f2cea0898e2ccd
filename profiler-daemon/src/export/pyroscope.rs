//! Pyroscope's push API: a pprof profile for each series, over Connect.

use anyhow::anyhow;
use axum::http::{HeaderMap, HeaderValue, Request, Uri, header};
use foldhash::HashMap;
use http_body_util::{BodyExt, Full, Limited};
use itertools::Itertools;
use prost::Message;

use super::batches::Series;
use super::destination::{Connection, Failure, host_name};
use crate::formats::PPROF;
use crate::profile::{
    DictionaryBuilder, Labels, Line, Location, Profile, ROOT, Sample, StacksBuilder, Strings, key,
};

#[derive(Message)]
struct Push {
    #[prost(message, repeated, tag = "1")]
    series: Vec<RawSeries>,
}

#[derive(Message)]
struct RawSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<Label>,
    #[prost(message, required, tag = "2")]
    sample: RawSample,
}

#[derive(Message)]
struct Label {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawSample {
    #[prost(bytes = "vec", tag = "1")]
    pprof: Vec<u8>,
}

/// Only what these samples need of the window.
fn extract(window: &Profile, samples: &[Sample]) -> Profile {
    let (mut dictionary, mut stacks, mut label_sets) =
        (DictionaryBuilder::default(), StacksBuilder::default(), Strings::default());
    let (source, mut copied) = (&window.dictionary, HashMap::default());
    let mut copy = |index: u32| {
        let (location, lines) = source.location(index);
        let mut string = |id| dictionary.string(&source.strings[id]);
        let lines: Vec<_> = lines
            .iter()
            .map(|it| Line { function: string(it.function), file: string(it.file), line: it.line })
            .collect();
        let info = source.binaries[location.binary as usize];
        let binary = dictionary.binary(&source.strings[info.path], &source.strings[info.build_id]);
        dictionary.add_location(Location { binary, ..location }, &lines)
    };
    let sample = |sample: &Sample| {
        let locations = window.stacks.locations(sample.stack).collect_vec().into_iter().rev();
        let stack = locations.fold(ROOT, |caller, it| {
            stacks.push(caller, *copied.entry(it).or_insert_with(|| copy(it)))
        });
        let thread =
            Labels::join([(key::THREAD, window.labels(sample.label_set).get(key::THREAD))]);
        Sample { label_set: label_sets.intern(&thread).0, stack, ..*sample }
    };
    let samples = samples.iter().map(sample).collect();
    Profile {
        dictionary: dictionary.finish(),
        stacks: stacks.stacks,
        label_sets: label_sets.into_texts(),
        samples,
        coverage: window.coverage.clone(),
        ..Profile::default()
    }
}

pub fn encode(window: &Profile, batch: &[Series], more_labels: &[(&str, &str)]) -> Vec<u8> {
    let host = host_name();
    let series = batch.iter().map(|series| {
        let own =
            [("__name__", "process_cpu"), ("service_name", series.service()), ("host", &host)];
        let labels = more_labels.iter().copied().chain(own).chain(Labels(&series.labels).iter());
        let labels = labels
            .map(|(name, value)| Label { name: key::plain(name), value: format!("{value:.500}") });
        let mut pprof = Vec::new();
        (PPROF.write)(&extract(window, &series.samples), None, &mut pprof)
            .expect("a vector takes all");
        RawSeries {
            labels: labels.unique_by(|it| it.name.clone()).collect(),
            sample: RawSample { pprof },
        }
    });
    Push { series: series.collect() }.encode_to_vec()
}

pub async fn send(
    connection: &Connection,
    url: Uri,
    headers: HeaderMap,
    body: Vec<u8>,
) -> Result<(), Failure> {
    let url = format!("{}/push.v1.PusherService/Push", url.to_string().trim_end_matches('/'));
    let mut request = Request::post(url).body(tonic::body::Body::new(Full::from(body)))?;
    *request.headers_mut() = headers;
    request
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("application/proto"));
    let response = connection.request(request).await?;
    let status = response.status();
    let body = Limited::new(response.into_body(), 64 << 10)
        .collect()
        .await
        .map(|it| it.to_bytes())
        .unwrap_or_default();
    let reason = format!("{status}: {:.300}", String::from_utf8_lossy(&body));
    match status.as_u16() {
        200..300 => Ok(()),
        400 | 413 | 422 => Err(Failure::Refused(reason)),
        _ => Err(anyhow!(reason).into()),
    }
}
