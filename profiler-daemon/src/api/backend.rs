//! What a view asks: the daemon, or a profile that is at hand.

use std::sync::Arc;

use anyhow::Result;
use inflight_proto::v1;

use super::client::Client;
use crate::profile::Profile;
use crate::query::{self, Cancel};

#[derive(Clone)]
pub enum Backend {
    Daemon(Client),
    File(Arc<Vec<Profile>>),
}

/// Each view has one name in the client and in `query`.
macro_rules! views {
    ($($name:ident($request:ty) -> $response:ty;)*) => {$(
        pub async fn $name(&mut self, request: $request) -> Result<$response> {
            match self {
                Self::Daemon(client) => client.$name(request).await,
                Self::File(profile) => Ok(query::$name(&**profile, &request, &Cancel::default())?),
            }
        }
    )*};
}

impl Backend {
    views! {
        merge(v1::QueryRequest) -> Profile;
        top(v1::GetTopRequest) -> v1::GetTopResponse;
        callers(v1::GetCallersRequest) -> v1::GetCallersResponse;
        diff(v1::GetDiffRequest) -> v1::GetDiffResponse;
        label_names(v1::ListLabelNamesRequest) -> v1::ListLabelNamesResponse;
        label_values(v1::ListLabelValuesRequest) -> v1::ListLabelValuesResponse;
    }
}
