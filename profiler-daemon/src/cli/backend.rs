//! The options that say what a view asks: the daemon, or a saved profile.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use clap::{Args, ValueHint};
use inflight_proto::v1::Selection;

use super::Socket;
use super::selecting::Selecting;
use crate::api::Backend;
use crate::api::client::Client;
use crate::formats;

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
        let selection = self.selecting.selection(&self.socket).await?;
        Ok((open(self.file.as_deref(), &self.socket, &selection).await?, Some(selection)))
    }
}

pub async fn open(file: Option<&Path>, socket: &Socket, selection: &Selection) -> Result<Backend> {
    let Some(file) = file else { return Client::connect(&socket.path).await.map(Backend::Daemon) };
    ensure!(
        selection.since.or(selection.until).is_none(),
        "{} does not say when each sample was taken, so times cannot select from it",
        file.display()
    );
    Ok(Backend::File(vec![formats::read(file)?].into()))
}
