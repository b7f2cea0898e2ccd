//! `inflight timeline`.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, value_parser};
use inflight_proto::v1::{GetTimelineRequest, GetTimelineResponse};

use super::selecting::{self, Selecting};
use super::{Socket, mark, print};
use crate::api::client::Client;
use crate::query::messages::{nanoseconds, timestamp};

const BAR_WIDTH: f64 = 30.0;

#[derive(Args)]
#[command(after_help = selecting::HELP)]
pub struct Timeline {
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    selecting: Selecting,
    /// The label whose busiest value is named in each step
    #[arg(long, value_name = "KEY", default_value = "process")]
    by: String,
    /// At most about this many steps
    #[arg(short = 'n', long, default_value_t = 40, value_parser = value_parser!(u32).range(1..=2000))]
    steps: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

fn table(timeline: &GetTimelineResponse, out: &mut dyn Write) -> io::Result<()> {
    let GetTimelineResponse { duration_nanoseconds: durations, series, others, .. } = timeline;
    let cpus = |values: &[u64], step: usize| {
        values.get(step).map_or(0.0, |&it| it as f64 / durations[step].max(1) as f64)
    };
    let all = |step| {
        series.iter().map(|it| cpus(&it.nanoseconds, step)).sum::<f64>() + cpus(others, step)
    };
    let most = (0..durations.len()).map(all).fold(f64::MIN_POSITIVE, f64::max);
    let mut markers = timeline.markers.iter().peekable();
    writeln!(out, "{:19} {:>6}  {:30}  busiest", "from", print::rate_unit(&timeline.coverage), "")?;
    for (step, &duration) in durations.iter().enumerate() {
        let start = timeline.start.map_or(0, nanoseconds) + step as u64 * timeline.step_nanoseconds;
        while let Some(marker) = markers.next_if(|it| it.start.map_or(0, nanoseconds) < start) {
            writeln!(out, "{}", mark::line(marker))?;
        }
        write!(out, "{} ", print::local(Some(timestamp(start))).strftime("%F %T"))?;
        if duration == 0 {
            writeln!(out, "{:>6}", "-")?;
            continue;
        }
        let bar = "█".repeat((all(step) / most * BAR_WIDTH).round() as usize);
        let busiest = series.iter().map(|it| (cpus(&it.nanoseconds, step), &it.value));
        let busiest = busiest.filter(|it| it.0 > 0.0).max_by(|a, b| a.0.total_cmp(&b.0));
        let busiest = busiest.map(|(cpus, name)| format!("{cpus:.2} {}", print::name(name, 66)));
        writeln!(out, "{:6.2}  {bar:30}  {}", all(step), busiest.unwrap_or_default())?;
    }
    markers.try_for_each(|it| writeln!(out, "{}", mark::line(it)))?;
    Ok(())
}

impl Timeline {
    pub async fn run(self) -> Result<()> {
        let selection = Some(self.selecting.selection(&self.socket).await?);
        let request = GetTimelineRequest {
            selection,
            group_by: self.by,
            max_steps: self.steps,
            max_series: 100,
        };
        let timeline = Client::connect(&self.socket.path).await?.timeline(request).await?;
        print::warn_of(&timeline.coverage);
        print::answer(&timeline, self.json, |out| table(&timeline, out))
    }
}
