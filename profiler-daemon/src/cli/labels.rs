//! `inflight labels`.

use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, ValueHint};
use inflight_proto::v1::{ListLabelNamesRequest, ListLabelValuesRequest};

use super::backend;
use super::selecting::{self, Selecting};
use super::{Socket, print, top};

#[derive(Args)]
#[command(after_help = selecting::HELP)]
pub struct Labels {
    /// The label whose values to list, the busiest first [default: list the labels]
    key: Option<String>,
    /// A .pb.gz or .folded file to read [default: ask the daemon]
    #[arg(long, value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    selecting: Selecting,
    /// How many values, or 0 for all
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 0)]
    limit: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

impl Labels {
    pub async fn run(self) -> Result<()> {
        let selection = self.selecting.selection(&self.socket).await?;
        let mut backend = backend::open(self.file.as_deref(), &self.socket, &selection).await?;
        let (selection, limit) = (Some(selection), top::all_if_zero(self.limit));
        let Some(label) = self.key else {
            let answer = backend.label_names(ListLabelNamesRequest { selection }).await?;
            return print::answer(&answer, self.json, |out| {
                answer.names.iter().try_for_each(|name| writeln!(out, "{}", print::name(name, 0)))
            });
        };
        let answer =
            backend.label_values(ListLabelValuesRequest { selection, label, limit }).await?;
        print::answer(&answer, self.json, |out| {
            answer.values.iter().try_for_each(|it| writeln!(out, "{}", print::name(&it.name, 0)))
        })
    }
}
