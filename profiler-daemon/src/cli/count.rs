//! `inflight count`.

use std::ffi::OsString;
use std::process::ExitCode;

use anyhow::Result;
use clap::Args;
use inflight_proto::v1::{CaptureRequest, GetTopRequest, Ranking, RowKind};
use serde::Serialize;

use super::print;
use super::recording::Recording;
use crate::pipeline::event;
use crate::profile::{Profile, Weight};
use crate::query::{self, Cancel};

pub const HELP: &str = "An EVENT is FILE:FUNCTION, a FUNCTION of the command, usdt:FILE:NAME, a tracepoint such as \
    sched:sched_switch, or one such as page-faults. With none, those of this machine are listed.";

#[derive(Args)]
#[command(after_help = HELP)]
pub struct Count {
    /// What to count
    #[arg(value_name = "EVENT", num_args = 0..=16)]
    events: Vec<String>,
    /// A command to run and count in, with its descendants
    #[arg(last = true)]
    command: Vec<OsString>,
    /// The label by whose values each count is split
    #[arg(long, value_name = "KEY", default_value = "process")]
    by: String,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    recording: Recording,
}

#[derive(Serialize)]
struct Counted {
    event: String,
    count: u64,
    /// Highest first.
    by: Vec<(String, u64)>,
}

fn counted(profile: Profile, label: &str) -> Result<Counted> {
    let (event, count) = (profile.coverage.event.clone(), profile.total().samples);
    let ranking = Some(Ranking {
        kind: RowKind::Label.into(),
        label: label.to_owned(),
        ..Ranking::default()
    });
    let top = (count != 0).then(|| {
        query::top(&vec![profile], &GetTopRequest { selection: None, ranking }, &Cancel::default())
    });
    let rows = top.transpose()?.unwrap_or_default().rows;
    Ok(Counted {
        event,
        count,
        by: rows.into_iter().map(|it| (it.name, Weight::from(it.total).samples)).collect(),
    })
}

impl Count {
    pub async fn run(self) -> Result<ExitCode> {
        if self.events.is_empty() {
            let host = event::capabilities();
            let names = host.events.iter().chain(&host.tracepoints);
            print::answer(&host, self.json, |out| {
                names.clone().try_for_each(|it| writeln!(out, "{it}"))
            })?;
            return Ok(ExitCode::SUCCESS);
        }
        let request = |event: &String| CaptureRequest {
            event: event.clone(),
            skips_stacks: true,
            ..CaptureRequest::default()
        };
        let report = async |profiles: Vec<Profile>| {
            let counts: Vec<Counted> =
                profiles.into_iter().map(|it| counted(it, &self.by)).collect::<Result<_>>()?;
            print::answer(&counts, self.json, |out| {
                counts.iter().try_for_each(|Counted { event, count, by }| {
                    writeln!(out, "{count:>14}  {}", print::shown(event))?;
                    by.iter().try_for_each(|(name, count)| {
                        writeln!(out, "{count:>14}    {}", print::name(name, 18))
                    })
                })
            })
        };
        self.recording
            .run(self.events.iter().map(request).collect(), &self.command, true, report)
            .await
    }
}
