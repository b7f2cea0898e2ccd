//! What a view asks: the daemon, or a saved profile.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, ValueHint};
use inflight_proto::v1::{self, Selection};

use super::Socket;
use super::selecting::Selecting;
use crate::api::client::Client;
use crate::formats;
use crate::profile::Profile;
use crate::query::{self, Cancel};

#[derive(Args)]
pub struct Subject {
    /// A .pb.gz or .folded file to read [default: ask the daemon]
    #[arg(value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    selecting: Selecting,
}

impl Subject {
    pub async fn open(&self) -> Result<(Backend, Option<Selection>)> {
        let selection = self.selecting.selection()?;
        Ok((Backend::open(self.file.as_deref(), &self.socket, &selection).await?, Some(selection)))
    }
}

pub enum Backend {
    Daemon(Client),
    File(Vec<Profile>),
}

/// Each view has one name in the client and in `query`.
macro_rules! views {
    ($($name:ident($request:ty) -> $response:ty;)*) => {$(
        pub async fn $name(&mut self, request: $request) -> Result<$response> {
            match self {
                Self::Daemon(client) => client.$name(request).await,
                Self::File(profile) => Ok(query::$name(profile, &request, &Cancel::default())?),
            }
        }
    )*};
}

impl Backend {
    pub async fn open(file: Option<&Path>, socket: &Socket, selection: &Selection) -> Result<Self> {
        let Some(file) = file else { return Client::connect(&socket.path).await.map(Self::Daemon) };
        ensure!(
            selection.since.or(selection.until).is_none(),
            "{} does not say when each sample was taken, so times cannot select from it",
            file.display()
        );
        Ok(Self::File(vec![formats::read(file)?]))
    }

    views! {
        merge(v1::QueryRequest) -> Profile;
        top(v1::GetTopRequest) -> v1::GetTopResponse;
        callers(v1::GetCallersRequest) -> v1::GetCallersResponse;
        diff(v1::GetDiffRequest) -> v1::GetDiffResponse;
        label_names(v1::ListLabelNamesRequest) -> v1::ListLabelNamesResponse;
        label_values(v1::ListLabelValuesRequest) -> v1::ListLabelValuesResponse;
    }
}
