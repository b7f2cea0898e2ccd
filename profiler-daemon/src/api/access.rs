//! Who may do what. A profile shows what every user runs, and a capture can attach probes.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use rustls::pki_types::{CertificateDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::server::danger::ClientCertVerifier;
use rustls::{RootCertStore, ServerConfig};
use serde::Deserialize;
use subtle::ConstantTimeEq;
use tonic::transport::server::UdsConnectInfo;
use tonic::{Request, Status};

use crate::{text_file, tls};

const SHORTEST_TOKEN: usize = 16;

/// A capture returns a profile, so control includes reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Right {
    Read,
    Control,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Listen {
    /// With none, there is only the Unix socket.
    pub address: Option<SocketAddr>,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    read_tokens: Option<PathBuf>,
    control_tokens: Option<PathBuf>,
    read_ca: Option<PathBuf>,
    control_ca: Option<PathBuf>,
}

/// What the files of a [`Listen`] held.
pub struct Policy {
    pub tls: Option<Arc<ServerConfig>>,
    tokens: Vec<(Right, String)>,
    authorities: Vec<(Right, Arc<dyn ClientCertVerifier>)>,
}

impl Listen {
    pub fn files(&mut self) -> [&mut Option<PathBuf>; 6] {
        let Self { certificate, key, read_tokens, control_tokens, read_ca, control_ca, .. } = self;
        [certificate, key, read_tokens, control_tokens, read_ca, control_ca]
    }

    pub(super) fn policy(&self) -> Result<Policy> {
        let identity = tls::identity(&self.certificate, &self.key)?;
        let authorities = [(Right::Read, &self.read_ca), (Right::Control, &self.control_ca)];
        let paths = || authorities.iter().flat_map(|it| it.1);
        ensure!(
            identity.is_some() || self.address.is_none_or(|it| it.ip().is_loopback()),
            "a listener off loopback needs TLS: give `certificate` and `key` under [listen]"
        );
        ensure!(
            identity.is_some() || paths().next().is_none(),
            "client certificates need TLS: give `certificate` and `key` under [listen]"
        );
        let verifier = |roots: RootCertStore| {
            WebPkiClientVerifier::builder_with_provider(roots.into(), tls::provider())
        };
        let mut policy = Policy { tls: None, tokens: Vec::new(), authorities: Vec::new() };
        for (right, path) in
            [(Right::Read, &self.read_tokens), (Right::Control, &self.control_tokens)]
        {
            let Some(path) = path else { continue };
            for (number, token) in text_file::lines(&text_file::read(path)?) {
                ensure!(
                    token.len() >= SHORTEST_TOKEN,
                    "{}, line {number}: a token has at least {SHORTEST_TOKEN} characters",
                    path.display()
                );
                policy.tokens.push((right, token.to_owned()));
            }
        }
        for (right, path) in authorities.iter().filter(|it| it.1.is_some()) {
            policy.authorities.push((*right, verifier(tls::authorities(*path)?).build()?));
        }
        if let Some((chain, key)) = identity {
            let verifier = match paths().next() {
                Some(_) => verifier(tls::authorities(paths())?).allow_unauthenticated().build()?,
                None => WebPkiClientVerifier::no_client_auth(),
            };
            let mut config = ServerConfig::builder_with_provider(tls::provider())
                .with_safe_default_protocol_versions()?
                .with_client_cert_verifier(verifier)
                .with_single_cert(chain, key)?;
            config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
            policy.tls = Some(Arc::new(config));
        }
        Ok(policy)
    }
}

/// The token in an `Authorization` header.
pub fn bearer(authorization: &str) -> Option<&str> {
    let (scheme, token) = authorization.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

impl Policy {
    /// `chain` is one whose key the client has proved to hold.
    pub fn right_of(&self, token: &str, chain: &[CertificateDer]) -> Option<Right> {
        let by_token =
            self.tokens.iter().filter(|it| it.1.as_bytes().ct_eq(token.as_bytes()).into());
        let by_certificate = self.authorities.iter().filter(|it| {
            chain.split_first().is_some_and(|(own, others)| {
                it.1.verify_client_cert(own, others, UnixTime::now()).is_ok()
            })
        });
        by_token.map(|it| it.0).chain(by_certificate.map(|it| it.0)).max()
    }
}

/// On the Unix socket, whoever can open it may read, and root and the daemon's own user may control.
pub fn controlling<T>(request: Request<T>) -> Result<T, Status> {
    let peer = request.extensions().get::<UdsConnectInfo>().and_then(|it| it.peer_cred);
    let is_own =
        peer.is_some_and(|it| [0, rustix::process::geteuid().as_raw()].contains(&it.uid()));
    match request.extensions().get::<Right>() {
        Some(Right::Control) => Ok(request.into_inner()),
        Some(Right::Read) => Err(Status::permission_denied("these credentials may only read")),
        None if is_own => Ok(request.into_inner()),
        None => Err(Status::permission_denied(
            "only root and the daemon's own user may do that; run it with sudo",
        )),
    }
}
