//! OTLP profiles over gRPC.

mod messages;
mod tables;

use anyhow::anyhow;
use axum::http::uri::PathAndQuery;
use axum::http::{HeaderMap, Uri};
use itertools::Itertools;
use prost::Message;
use prost::bytes::BufMut;
use tonic::codec::{Codec, CompressionEncoding, EncodeBuf, Encoder};
use tonic::metadata::MetadataMap;
use tonic::{Code, Status};
use tonic_prost::ProstDecoder;

use self::messages as otlp;
use self::tables::Tables;
use super::batches::Series;
use super::destination::{Connection, Failure, host_name};
use crate::profile::{Labels, Profile, key};

const METHOD: &str = "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export";
/// What the semantic conventions call our labels.
const NAMES: [(&str, &str); 9] = [
    (key::PROCESS, "process.executable.name"),
    (key::EXECUTABLE, "process.executable.path"),
    (key::USER, "process.real_user.name"),
    (key::CONTAINER, "container.id"),
    (key::UNIT, "systemd.unit"),
    (key::NODE, "k8s.node.name"),
    (key::NAMESPACE, "k8s.namespace.name"),
    (key::POD, "k8s.pod.name"),
    (key::CONTAINER_NAME, "k8s.container.name"),
];

fn resource(series: &Series, more_labels: &[(&str, &str)]) -> otlp::Resource {
    let (labels, host) = (Labels(&series.labels), host_name());
    let name = |label: &str| match label.strip_prefix(key::OF_POD) {
        Some(own) => Some(format!("k8s.pod.label.{own}")),
        None if label == key::WORKLOAD => {
            Some(format!("k8s.{}.name", labels.get(key::WORKLOAD_KIND).to_lowercase()))
        }
        None => NAMES.iter().find(|it| it.0 == label).map(|it| it.1.to_owned()),
    };
    let given = more_labels
        .iter()
        .copied()
        .chain([("service.name", series.service()), ("host.name", &host)]);
    let all = given
        .map(|it| (it.0.to_owned(), it.1))
        .chain(labels.iter().filter_map(|it| Some((name(it.0)?, it.1))));
    let pair = |(key, text): (String, &str)| otlp::KeyValue {
        key,
        value: otlp::Text { text: text.to_owned() },
    };
    otlp::Resource { attributes: all.unique_by(|it| it.0.clone()).map(pair).collect() }
}

pub fn encode(window: &Profile, batch: &[Series], more_labels: &[(&str, &str)]) -> Vec<u8> {
    let (mut tables, coverage) = (Tables::default(), &window.coverage);
    let [sample_type, period_type] =
        [["samples", "count"], ["cpu", "nanoseconds"]].map(|[kind, unit]| otlp::ValueType {
            kind: tables.string(kind),
            unit: tables.string(unit),
        });
    let resources = batch.iter().map(|series| {
        let samples = series.samples.iter().map(|it| otlp::Sample {
            stack: tables.stack(window, it.stack),
            attributes: Vec::from_iter(
                tables.attribute("thread.name", window.labels(it.label_set).get(key::THREAD)),
            ),
            values: vec![it.weight.samples],
        });
        let (resource, time) = (resource(series, more_labels), coverage.times.start);
        let (sample_type, period_type) = (sample_type.clone(), period_type.clone());
        let mut profile = otlp::Profile {
            sample_type,
            samples: samples.collect(),
            time,
            duration: coverage.duration,
            period_type,
            period: coverage.period,
            id: Vec::new(),
        };
        // One that is sent again has the same ID.
        profile.id = xxhash_rust::xxh3::xxh3_128(
            &[resource.encode_to_vec(), profile.encode_to_vec()].concat(),
        )
        .to_be_bytes()
        .into();
        let scope = otlp::Scope {
            name: "inflight".to_owned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
        };
        otlp::ResourceProfiles { resource, scope: otlp::ScopeProfiles { scope, profile } }
    });
    otlp::Request { resources: resources.collect(), dictionary: tables.finish() }.encode_to_vec()
}

/// For a request that is encoded already.
struct Encoded;

impl Encoder for Encoded {
    type Item = Vec<u8>;
    type Error = Status;

    fn encode(&mut self, request: Vec<u8>, buffer: &mut EncodeBuf<'_>) -> Result<(), Status> {
        buffer.put_slice(&request);
        Ok(())
    }
}

impl Codec for Encoded {
    type Encode = Vec<u8>;
    type Decode = otlp::Response;
    type Encoder = Self;
    type Decoder = ProstDecoder<otlp::Response>;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self::Decoder {
        ProstDecoder::default()
    }
}

pub async fn send(
    connection: &Connection,
    url: Uri,
    headers: HeaderMap,
    body: Vec<u8>,
) -> Result<(), Failure> {
    let mut client = tonic::client::Grpc::with_origin(connection.clone(), url)
        .send_compressed(CompressionEncoding::Gzip)
        .accept_compressed(CompressionEncoding::Gzip);
    let request =
        tonic::Request::from_parts(MetadataMap::from_headers(headers), Default::default(), body);
    client.ready().await?;
    match client
        .unary(request, PathAndQuery::from_static(METHOD), Encoded)
        .await
        .map(|it| it.into_inner().partial_success)
    {
        Ok(answer) if answer.rejected_profiles == 0 => Ok(()),
        Ok(answer) => Err(Failure::Refused(answer.reason)),
        Err(status) if matches!(status.code(), Code::InvalidArgument | Code::OutOfRange) => {
            Err(Failure::Refused(status.message().to_owned()))
        }
        Err(status) => {
            let cause = anyhow::Chain::new(&status).skip(1).last().map(|it| format!(": {it}"));
            let (code, cause) = (status.code(), cause.unwrap_or_default());
            Err(anyhow!("{code:?}: {:.300}{cause}", status.message()).into())
        }
    }
}
