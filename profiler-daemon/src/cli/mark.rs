//! `inflight mark`.

use anyhow::Result;
use clap::Args;
use inflight_proto::v1::{AddMarkerRequest, Marker};
use prost_types::Timestamp;

use super::selecting::instant;
use super::{Socket, print};
use crate::api::client::Client;

#[derive(Args)]
#[command(after_help = "Other commands then take @NAME as a time.")]
pub struct Mark {
    /// What happened [default: list the markers]
    name: Option<String>,
    /// When it happened, or began [default: now]
    #[arg(long, visible_alias = "since", value_name = "TIME", allow_hyphen_values = true, value_parser = instant, requires = "name")]
    at: Option<Timestamp>,
    /// When it ended, if it took time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = instant, requires = "at")]
    until: Option<Timestamp>,
    /// List them as JSON
    #[arg(long, conflicts_with = "name")]
    json: bool,
    #[command(flatten)]
    socket: Socket,
}

pub fn line(marker: &Marker) -> String {
    let [start, end] =
        [marker.start, marker.end].map(|it| print::local(it).strftime("%F %T").to_string());
    let until = if marker.start == marker.end { String::new() } else { format!(" (until {end})") };
    format!("{start}  @{}{until}", print::shown(&marker.name))
}

impl Mark {
    pub async fn run(self) -> Result<()> {
        let mut client = Client::connect(&self.socket.path).await?;
        if let Some(name) = self.name {
            return client
                .add_marker(AddMarkerRequest { name, start: self.at, end: self.until })
                .await;
        }
        let markers = client.markers().await?;
        print::answer(&markers, self.json, |out| {
            markers.iter().try_for_each(|it| writeln!(out, "{}", line(it)))
        })
    }
}
