//! A backend, and the way to it.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use axum::http::{HeaderMap, HeaderName, HeaderValue, Uri};
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use rustls::ClientConfig;
use serde::{Deserialize, Deserializer, de};

use super::batches::Series;
use super::{otlp, pyroscope};
use crate::profile::Profile;
use crate::{query, text_file, tls};

const INTERVAL: Duration = Duration::from_secs(15);
const TIMEOUT: Duration = Duration::from_secs(30);

pub type Connection = Client<HttpsConnector<HttpConnector>, tonic::body::Body>;

pub enum Failure {
    /// Sending it again would not help.
    Refused(String),
    Passing(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Passing(error.into())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Destination {
    otlp: Option<String>,
    pyroscope: Option<String>,
    #[serde(deserialize_with = "interval")]
    interval: Option<Duration>,
    labels: BTreeMap<String, String>,
    headers: Option<PathBuf>,
    ca: Option<PathBuf>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
}

fn interval<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Option<Duration>, D::Error> {
    let duration =
        query::time::duration(&String::deserialize(deserializer)?).map_err(de::Error::custom)?;
    Ok(Some(duration.max(Duration::from_secs(1))))
}

impl Destination {
    pub fn files(&mut self) -> [&mut Option<PathBuf>; 4] {
        [&mut self.headers, &mut self.ca, &mut self.certificate, &mut self.key]
    }

    pub(super) fn interval(&self) -> Duration {
        self.interval.unwrap_or(INTERVAL)
    }

    pub fn url(&self) -> Result<Uri> {
        let ((Some(text), None) | (None, Some(text))) = (&self.otlp, &self.pyroscope) else {
            bail!("each [[export]] has either `otlp` or `pyroscope`");
        };
        ensure!(
            !text.contains('@'),
            "an export's password goes in its `headers` file, not in its URL"
        );
        let url = text.trim().trim_end_matches('/').parse::<Uri>().ok();
        url.filter(|it| matches!(it.scheme_str(), Some("http" | "https")) && it.query().is_none())
            .with_context(|| format!("{text:?} is no URL such as https://HOST:PORT"))
    }

    /// They are read for each request, since credentials are rotated.
    fn read_headers(&self) -> Result<HeaderMap> {
        let Some(path) = &self.headers else { return Ok(HeaderMap::new()) };
        let parse = |line: &str| {
            let (name, value) = line.split_once(':')?;
            Some((
                HeaderName::try_from(name.trim()).ok()?,
                HeaderValue::try_from(value.trim()).ok()?,
            ))
        };
        let text = text_file::read(path)?;
        let headers = text_file::lines(&text).map(|(number, line)| {
            parse(line).with_context(|| {
                format!("{}, line {number}: a header is written Name: value", path.display())
            })
        });
        headers.collect()
    }

    /// Reads every file. Nothing is sent yet.
    pub fn connect(&self) -> Result<Connection> {
        self.read_headers()?;
        let mut authorities = tls::authorities(&self.ca)?;
        if self.url()?.scheme_str() == Some("https") && self.ca.is_none() {
            authorities.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let config = ClientConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(authorities);
        let config = match tls::identity(&self.certificate, &self.key)? {
            Some((chain, key)) => config.with_client_auth_cert(chain, key)?,
            None => config.with_no_client_auth(),
        };
        let connector = HttpsConnectorBuilder::new()
            .with_tls_config(config)
            .https_or_http()
            .enable_all_versions()
            .build();
        Ok(Client::builder(TokioExecutor::new()).http2_only(self.otlp.is_some()).build(connector))
    }

    pub(super) fn encode(&self, window: &Profile, batch: &[Series]) -> Vec<u8> {
        let labels: Vec<_> = self.labels.iter().map(|it| (&**it.0, &**it.1)).collect();
        (if self.otlp.is_some() { otlp::encode } else { pyroscope::encode })(window, batch, &labels)
    }

    pub(super) async fn send(&self, connection: &Connection, body: Vec<u8>) -> Result<(), Failure> {
        let (url, headers) = (self.url()?, self.read_headers()?);
        let sent = async {
            match self.otlp {
                Some(_) => otlp::send(connection, url, headers, body).await,
                None => pyroscope::send(connection, url, headers, body).await,
            }
        };
        tokio::time::timeout(TIMEOUT, sent)
            .await
            .map_err(|_| anyhow!("no answer in {TIMEOUT:?}"))?
    }
}

pub fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}
