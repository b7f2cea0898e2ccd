//! The TCP listener, which serves what the Unix socket does to those who have the right.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use axum::Router;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use rustls::pki_types::CertificateDer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::access::{Listen, Policy, Right, bearer};
use crate::lock;

const MAX_CONNECTIONS: usize = 256;
/// A connection that has shown no credentials is closed after this.
const PROBATION: Duration = Duration::from_secs(20);
/// Certificates and tokens are rotated with no signal to us.
const REREAD_AFTER: Duration = Duration::from_secs(60);
/// How long a stream goes on once its credentials have been withdrawn.
const RECHECK_AFTER: Duration = Duration::from_secs(2);
/// These hold nothing about any process.
const OPEN_PATHS: [&str; 3] = ["/healthz", "/metrics", "/grpc.health.v1.Health/Check"];

/// Settings whose files have been read.
pub struct Rules {
    listen: Listen,
    policy: Arc<Policy>,
    read_at: Instant,
}

impl Rules {
    pub fn read(listen: &Listen) -> Result<Self> {
        Ok(Self {
            listen: listen.clone(),
            policy: Arc::new(listen.policy()?),
            read_at: Instant::now(),
        })
    }

    fn current(&mut self) -> Arc<Policy> {
        if self.read_at.elapsed() > REREAD_AFTER {
            self.read_at = Instant::now();
            match self.listen.policy() {
                Ok(policy) => self.policy = Arc::new(policy),
                Err(error) => log::warn!("keeping the old credentials: {error:#}"),
            }
        }
        self.policy.clone()
    }
}

pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.with_context(|| format!("cannot listen on {address}"))
}

/// Dropping it closes every connection.
pub async fn serve(listener: TcpListener, rules: Arc<Mutex<Rules>>, routes: Router) {
    let mut connections = JoinSet::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(Duration::from_millis(100)).await;
            continue;
        };
        while connections.try_join_next().is_some() {}
        if connections.len() < MAX_CONNECTIONS {
            connections.spawn(open(stream, rules.clone(), routes.clone()));
        }
    }
}

async fn open(stream: TcpStream, rules: Arc<Mutex<Rules>>, routes: Router) -> Result<()> {
    stream.set_nodelay(true)?;
    let Some(tls) = lock(&rules).current().tls.clone() else {
        return converse(stream, Vec::new(), rules, routes).await;
    };
    let stream = timeout(PROBATION, tokio_rustls::TlsAcceptor::from(tls).accept(stream)).await??;
    let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
    converse(stream, chain, rules, routes).await
}

fn unauthenticated(request: &Request) -> Response {
    const REASON: &str = "this needs a token or a client certificate";
    let kind = request.headers().get(header::CONTENT_TYPE);
    match kind.is_some_and(|it| it.as_bytes().starts_with(b"application/grpc")) {
        true => tonic::Status::unauthenticated(REASON).into_http(),
        false => (StatusCode::UNAUTHORIZED, [(header::WWW_AUTHENTICATE, "Bearer")], REASON)
            .into_response(),
    }
}

/// What one connection has shown.
struct Credentials {
    rules: Arc<Mutex<Rules>>,
    chain: Vec<CertificateDer<'static>>,
    /// Each right that it was given, with the token, or an empty one if the certificate gave it.
    granted: Mutex<BTreeSet<(Right, String)>>,
}

impl Credentials {
    fn grant(&self, request: &Request) -> Option<Right> {
        let policy = lock(&self.rules).current();
        let token = request.headers().get(header::AUTHORIZATION);
        let token = token.and_then(|it| bearer(it.to_str().ok()?));
        let token = token.filter(|it| policy.right_of(it, &[]).is_some()).unwrap_or_default();
        let right = policy.right_of(token, &self.chain)?;
        lock(&self.granted).insert((right, token.to_owned()));
        Some(right)
    }

    fn still_hold(&self) -> bool {
        let policy = lock(&self.rules).current();
        lock(&self.granted).iter().all(|it| policy.right_of(&it.1, &self.chain) >= Some(it.0))
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
    chain: Vec<CertificateDer<'static>>,
    rules: Arc<Mutex<Rules>>,
    routes: Router,
) -> Result<()> {
    let credentials = Arc::new(Credentials { rules, chain, granted: Mutex::default() });
    let (shown, began) = (credentials.clone(), Instant::now());
    let guard = move |mut request: Request, next: Next| {
        let right = shown.grant(&request);
        async move {
            match right {
                Some(right) => _ = request.extensions_mut().insert(right),
                None if OPEN_PATHS.contains(&request.uri().path()) => {}
                None => return unauthenticated(&request),
            }
            next.run(request).await
        }
    };
    let service = TowerToHyperService::new(routes.layer(middleware::from_fn(guard)));
    let mut builder = auto::Builder::new(TokioExecutor::new());
    builder.http1().timer(TokioTimer::new());
    builder.http2().timer(TokioTimer::new()).keep_alive_interval(REREAD_AFTER);
    let mut served = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    while timeout(RECHECK_AFTER, &mut served).await.is_err() && credentials.still_hold() {
        if began.elapsed() > PROBATION && lock(&credentials.granted).is_empty() {
            served.as_mut().graceful_shutdown();
            let _ = timeout(Duration::from_secs(1), served).await;
            break;
        }
    }
    Ok(())
}
