//! `inflight query`.

use anyhow::Result;
use clap::Args;
use inflight_proto::v1::QueryRequest;

use super::backend::Subject;
use super::output::Outputs;
use super::{print, selecting, top};

#[derive(Args)]
#[command(after_help = format!("{}\nWith no -o, prints the top functions.", selecting::HELP))]
pub struct Query {
    #[command(flatten)]
    subject: Subject,
    /// Keep only these labels, and start each stack with their values [default: keep all but pid, and start with process]
    #[arg(short, long, value_name = "KEY", value_delimiter = ',', value_parser = key)]
    group_by: Vec<String>,
    #[command(flatten)]
    outputs: Outputs,
}

fn key(text: &str) -> Result<String, std::convert::Infallible> {
    Ok(text.trim().to_owned())
}

impl Query {
    pub async fn run(self) -> Result<()> {
        self.outputs.check()?;
        let (mut backend, selection) = self.subject.open().await?;
        if self.outputs.files.is_empty() {
            return top::print_summary(backend, selection).await;
        }
        let request = QueryRequest { selection, group_by: self.group_by, max_frames: 0 };
        let profile = backend.merge(request).await?;
        print::warn(&profile.coverage.warnings);
        if profile.samples.is_empty() {
            log::warn!("no sample matches; `inflight status` shows how far back the history goes");
        }
        self.outputs.write(&profile, None)
    }
}
