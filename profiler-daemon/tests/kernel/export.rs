//! Sending history to backends: to mocks, and with `--ignored` to a real Collector and Parca.

use std::io::Read;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode, Uri};
use itertools::Itertools;
use prost::encoding::{WireType, decode_key, decode_varint};
use serde_json::Value;

use crate::fixtures::portable;
use crate::harness::*;
use crate::mock;

/// The fields of a protobuf message that have this number, and are no varints.
fn fields(mut message: &[u8], number: u32) -> Vec<&[u8]> {
    let mut found = Vec::new();
    while !message.is_empty() {
        let (tag, kind) = decode_key(&mut message).unwrap();
        let len = if kind == WireType::SixtyFourBit {
            8
        } else {
            decode_varint(&mut message).unwrap() as usize
        };
        let field = message.split_off(..if kind == WireType::Varint { 0 } else { len }).unwrap();
        found.extend((tag == number).then_some(field));
    }
    found
}

fn nested<'a>(message: &'a [u8], path: &[u32]) -> Vec<&'a [u8]> {
    path.iter()
        .fold(vec![message], |all, &number| all.iter().flat_map(|it| fields(it, number)).collect())
}

/// The start and the samples of each profile.
fn of_otlp(body: &[u8]) -> Vec<(u64, u64)> {
    let mut request = Vec::new();
    flate2::read::GzDecoder::new(&body[5..]).read_to_end(&mut request).unwrap();
    for table in [1, 2, 3, 4, 5, 6, 7].map(|it| nested(&request, &[2, it])) {
        assert!(table[0].is_empty() && table.iter().all_unique());
    }
    let profile = |it: &&[u8]| {
        let counts = nested(it, &[2, 4]).into_iter().map(|mut it| decode_varint(&mut it).unwrap());
        (u64::from_le_bytes(fields(it, 3)[0].try_into().unwrap()), counts.sum())
    };
    nested(&request, &[1, 2, 2]).iter().map(profile).collect()
}

fn of_pyroscope(body: &[u8]) -> Vec<(u64, u64)> {
    let profile = |pprof: &&[u8]| {
        std::fs::write("pushed.pb.gz", pprof).unwrap();
        let profile = profiler_daemon::formats::read("pushed.pb.gz".as_ref()).unwrap();
        (profile.coverage.times.start, profile.total().samples)
    };
    nested(body, &[1, 2, 1]).iter().map(profile).collect()
}

#[derive(Default)]
struct Backend {
    failure: Option<StatusCode>,
    received: [Vec<(u64, u64)>; 2],
}

#[test]
fn every_window_arrives_once_and_in_order_through_an_outage_and_a_restart() {
    isolated(|| {
        let backend = Arc::new(Mutex::new(Backend::default()));
        let state = backend.clone();
        let url = mock::serve(axum::Router::new().fallback(
            async move |uri: Uri, headers: HeaderMap, body: Bytes| {
                let mut backend = state.lock().unwrap();
                assert_eq!(headers["x-scope-orgid"], "team");
                backend.failure.map_or(Ok(()), Err)?;
                let is_otlp = uri.path().ends_with("/Export");
                backend.received[usize::from(is_otlp)].extend(if is_otlp {
                    of_otlp(&body)
                } else {
                    of_pyroscope(&body)
                });
                let trailers = HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())]);
                let body = http_body_util::BodyExt::with_trailers(
                    axum::body::Body::from(vec![0; 5]),
                    async { Some(Ok(trailers)) },
                );
                Ok::<_, StatusCode>((
                    [("content-type", "application/grpc"), ("grpc-encoding", "gzip")],
                    axum::body::Body::new(body),
                ))
            },
        ));
        write("headers", "X-Scope-OrgID : team\r\n");
        let rest = "interval = '1s'\nheaders = 'headers'";
        write(
            "c.toml",
            &format!(
                "[[export]]\notlp = '{url}'\n{rest}\n[[export]]\npyroscope = '{url}/p'\n{rest}"
            ),
        );
        let work = |daemon: &Daemon| {
            sh(&format!("{} 150", portable("first")));
            daemon.status();
        };
        let daemon = Daemon::start("-F 997 --config c.toml");
        work(&daemon);
        wait_until(|| backend.lock().unwrap().received.iter().all(|it| !it.is_empty()));
        backend.lock().unwrap().failure = Some(StatusCode::SERVICE_UNAVAILABLE);
        (0..3).for_each(|_| work(&daemon));
        wait_until(|| sh("inflight status").matches("cannot export").count() == 2);
        daemon.stop();
        let daemon = Daemon::start("-F 499 --config c.toml");
        work(&daemon);
        backend.lock().unwrap().failure = None;
        daemon.stop();

        let reader = Daemon::start("--process none");
        let top: Value = serde_json::from_str(&sh("inflight top --json")).unwrap();
        for received in &backend.lock().unwrap().received {
            assert!(received.is_sorted_by_key(|it| it.0));
            assert_eq!(top["total"]["samples"], received.iter().map(|it| it.1).sum::<u64>());
        }
        drop(reader);

        backend.lock().unwrap().failure = Some(StatusCode::BAD_REQUEST);
        let daemon = Daemon::start("-F 997 --config c.toml");
        work(&daemon);
        wait_until(|| daemon.status()["exports"][1]["refused_samples"].as_u64() > Some(100));
    });
}

/// Gives the samples that `first` has in the daemon, once all have been exported.
fn export_some_work(export: &str, milliseconds: u32) -> u64 {
    write("c.toml", &format!("[[export]]\ninterval = '1s'\n{export}"));
    let daemon = Daemon::start("-F 997 --config c.toml");
    sh(&format!("{0} 500; inflight status; {0} {milliseconds}; inflight pause", portable("first")));
    wait_until(|| {
        let status = daemon.status();
        status["exports"][0]["sent_samples"] == status["samples"]["reported"]
    });
    daemon.query("-l process=first").total()
}

#[test]
#[ignore = "it needs otelcol, with the OTLP receiver and the file exporter"]
fn the_opentelemetry_collector_gets_our_totals_over_mutual_tls() {
    isolated(|| {
        ["server", "client"].into_iter().for_each(certificate);
        let address = format!("127.0.0.1:{}", free_port());
        let tls = "{cert_file: server.pem, key_file: server.key, client_ca_file: client-ca.pem}";
        write(
            "collector.yaml",
            &format!(
                "receivers: {{otlp: {{protocols: {{grpc: {{endpoint: '{address}', tls: {tls}}}}}}}}}\nexporters: {{file: {{path: out.json}}}}\n\
             service: {{telemetry: {{metrics: {{level: none}}}}, pipelines: {{profiles: {{receivers: [otlp], exporters: [file]}}}}}}"
            ),
        );
        let collector = Running::start(
            "otelcol --feature-gates service.profilesSupport --config collector.yaml 2>&1",
        );
        let ours = export_some_work(
            &format!(
                "otlp = 'https://{address}'\nca = 'server-ca.pem'\ncertificate = 'client.pem'\nkey = 'client.key'"
            ),
            500,
        );
        collector.signal(rustix::process::Signal::TERM);
        collector.wait();
        let (text, mut theirs) = (sh("cat out.json"), 0);
        for request in text.lines().map(|it| serde_json::from_str::<Value>(it).unwrap()) {
            let strings = request["dictionary"]["stringTable"].as_array().unwrap();
            let Some(name) = strings.iter().position(|it| it == "first") else { continue };
            let name = format!(r#""stringValueStrindex":{name}}}"#);
            let resources = request["resourceProfiles"].as_array().unwrap().iter();
            for resource in resources.filter(|it| it["resource"].to_string().contains(&name)) {
                let samples =
                    resource["scopeProfiles"][0]["profiles"][0]["samples"].as_array().unwrap();
                theirs += samples
                    .iter()
                    .map(|it| it["values"][0].as_str().unwrap().parse::<u64>().unwrap())
                    .sum::<u64>();
            }
        }
        assert!(theirs == ours && ours > 900 && text.contains("first_work"), "{theirs} {ours}");
    });
}

#[test]
#[ignore = "it needs parca"]
fn parca_gets_our_totals_over_otlp_and_scrapes_with_a_token() {
    isolated(|| {
        let [theirs, ours] = [free_port(), free_port()].map(|it| format!("127.0.0.1:{it}"));
        write("tokens", "a-token-that-may-read");
        let scrape = format!(
            "{{job_name: hosts, scrape_interval: 2s, authorization: {{credentials_file: tokens}}, static_configs: [{{targets: ['{ours}']}}]}}"
        );
        write(
            "parca.yaml",
            &format!(
                "object_storage: {{bucket: {{type: FILESYSTEM, config: {{directory: data}}}}}}\nscrape_configs: [{scrape}]"
            ),
        );
        let _parca = Running::start(&format!(
            "parca --http-address {theirs} --debuginfod-upstream-servers= 2>&1"
        ));
        let samples = export_some_work(
            &format!(
                "otlp = 'http://{theirs}'\n[listen]\naddress = '{ours}'\nread_tokens = 'tokens'"
            ),
            12_000,
        );
        let merged = |query: &str| {
            let range = serde_json::json!({ "query": query, "start": "2020-01-01T00:00:00Z", "end": jiff::Timestamp::now().to_string() });
            write(
                "request",
                &format!(
                    r#"{{"mode": "MODE_MERGE", "report_type": "REPORT_TYPE_PPROF", "merge": {range}}}"#
                ),
            );
            let call = format!(
                "grpcurl -plaintext -d @ {theirs} parca.query.v1alpha1.QueryService/Query <request"
            );
            sh(&format!("{call} | grep pprof | cut -d'\"' -f4 | base64 -d >merged.pb"));
            serde_json::from_str::<Value>(&sh("inflight top --json merged.pb")).unwrap()
        };
        let pushed = merged(
            r#"inflight:samples:count:cpu:nanoseconds:delta{process_executable_name="first"}"#,
        );
        assert_eq!(pushed["total"]["nanoseconds"], samples * (1_000_000_000 / 997));
        // Of OTLP, Parca takes each function's name from the entry before it.
        let scraped = merged("process_cpu:cpu:nanoseconds:cpu:nanoseconds:delta{}");
        assert_eq!(scraped["rows"][0]["name"], "first_work");
    });
}
