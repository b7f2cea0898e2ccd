//! The server of `inflight ui`: the page's files, and its questions, which go on to the daemon.

mod question;
mod routes;
mod sources;

use std::io;
use std::sync::Arc;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use itertools::Itertools;
use rustix::rand::{GetRandomFlags, getrandom};
use subtle::ConstantTimeEq;

use crate::api::client::Client;

macro_rules! files {
    ($($name:literal)*) => { [$(($name, include_str!(concat!("../../web/", $name)))),*] };
}

const FILES: &[(&str, &str)] = &files!(
    "index.html" "theme.css" "flame.css" "app.css" "api.js" "app.js" "controls.js" "dom.js"
    "drag.js" "flame.js" "flame-painter.js" "flame-tree.js" "format.js" "heat-map.js" "state.js"
    "tables.js" "timeline.js"
);

/// The page runs only its own scripts, and its address, which holds the token, goes nowhere.
const HEADERS: [(header::HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    ),
    (header::REFERRER_POLICY, "no-referrer"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

pub fn new_token() -> io::Result<String> {
    let mut bytes = [0u8; 16];
    getrandom(&mut bytes, GetRandomFlags::empty())?;
    Ok(format!("{:02x}", bytes.iter().format("")))
}

/// Every path starts with the token. A cookie would also be sent to other ports of this host.
pub fn router(client: Client, token: String) -> Router {
    let home = format!("/{token}/");
    Router::new()
        .route("/{token}", get(async move || Redirect::temporary(&home)))
        .route("/{token}/", get(async || file("index.html")))
        .route("/{token}/{name}", get(async |Path((_, name)): Path<(String, String)>| file(&name)))
        .route("/{token}/api/{view}", get(routes::view))
        .route("/{token}/api/capture", post(routes::capture))
        .route("/{token}/download/{name}", get(routes::download))
        .with_state(sources::Sources::new(client))
        .layer(middleware::from_fn_with_state(Arc::from(token), guard))
}

async fn guard(State(token): State<Arc<str>>, request: Request, next: Next) -> Response {
    let given = request.uri().path().split('/').nth(1).unwrap_or_default();
    if given.as_bytes().ct_ne(token.as_bytes()).into() {
        return (StatusCode::FORBIDDEN, "Open the address that `inflight ui` printed.\n")
            .into_response();
    }
    let mut response = next.run(request).await;
    response
        .headers_mut()
        .extend(HEADERS.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}

fn file(name: &str) -> Response {
    let Some(&(_, text)) = FILES.iter().find(|it| it.0 == name) else {
        return StatusCode::NOT_FOUND.into_response();
    };
    let kind = name.rsplit('.').next().filter(|&it| it != "js").unwrap_or("javascript");
    ([(header::CONTENT_TYPE, format!("text/{kind}; charset=utf-8"))], text).into_response()
}
