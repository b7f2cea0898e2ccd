//! `inflight query`.

use anyhow::{Result, ensure};
use clap::Args;

use super::Socket;
use super::output::{self, Outputs};
use crate::api::client::Client;
use crate::profile::Label;
use crate::query;

#[derive(Args)]
#[command(
    after_help = "A TIME is 5m or 1h30m before now, 03:12, \"yesterday 03:12\", or RFC 3339.\n\
    With no -o, prints the top functions."
)]
pub struct Query {
    #[command(flatten)]
    socket: Socket,
    /// From this time [default: the start of the history]
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<u64>,
    /// Up to this time [default: now]
    #[arg(long, value_name = "TIME", value_parser = time)]
    until: Option<u64>,
    /// Only samples with this process, executable, pid, thread, user, container or unit; may be repeated
    #[arg(short, long = "label", value_name = "KEY=VALUE", value_parser = label)]
    labels: Vec<(Label, String)>,
    #[command(flatten)]
    outputs: Outputs,
}

fn time(text: &str) -> Result<u64, String> {
    let instant = query::time::instant(text, &jiff::ZonedDateTime::now())?;
    Ok(instant.as_nanosecond().clamp(0, u64::MAX.into()) as u64)
}

fn label(text: &str) -> Result<(Label, String), String> {
    let (key, value) =
        text.split_once('=').ok_or("write it as KEY=VALUE, such as process=nginx")?;
    Ok((key.parse()?, value.to_owned()))
}

impl Query {
    pub async fn run(self) -> Result<()> {
        let times = self.since.unwrap_or(0)..self.until.unwrap_or(u64::MAX);
        ensure!(times.start <= times.end, "--until is before --since");
        self.outputs.check()?;
        let mut client = Client::connect(&self.socket.path).await?;
        let profile = client.query(query::Query { times, labels: self.labels }).await?;
        if self.outputs.files.is_empty() {
            return Ok(output::print_top(&profile)?);
        }
        if profile.samples.is_empty() {
            log::warn!("no sample matches; `inflight status` shows how far back the history goes");
        }
        self.outputs.write(&profile)
    }
}
