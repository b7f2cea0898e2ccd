//! Queries, disk and flame graphs, on a day of history for a busy 64-CPU host.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use inflight_proto::v1::{QueryRequest, Selection};
use profiler_daemon::api::client::Client;
use profiler_daemon::clock::{self, HOUR, MINUTE};
use profiler_daemon::query::messages::timestamp;
use serde::{Deserialize, Serialize};

use crate::daemon::{Daemon, HISTORY};
use crate::generated_history::{self, WINDOW};
use crate::meter::mib;
use crate::namespace::{self, Job};
use crate::process::{self, proc_field};
use crate::stats::median;
use crate::table::{self, verdict};

const RUNS: usize = 7;
const DRAWN_STACKS: usize = 100_000;
const EXPORTED: &str = "windows";
const END: &str = "end";

#[derive(clap::Args, Serialize, Deserialize)]
pub struct Options {
    /// How much history to generate
    #[arg(long, default_value_t = 24, value_parser = clap::value_parser!(u64).range(2..=168))]
    hours: u64,
    /// The share of the builds' samples whose stacks are new, beyond what was recorded
    #[arg(long, value_name = "PERCENT", default_value_t = 0)]
    new_stacks: u64,
    /// Keep the recordings and the history here, and use those that are there
    #[arg(long, value_name = "DIR")]
    keep_in: Option<PathBuf>,
    /// Google's pprof [default: leave out the comparisons with files]
    #[arg(long, value_name = "PATH")]
    pprof: Option<PathBuf>,
}

#[derive(Serialize, Deserialize)]
pub struct History {
    inflight: PathBuf,
    options: Options,
}

pub fn main(inflight: PathBuf, mut options: Options) -> Result<()> {
    options.keep_in = options.keep_in.map(std::path::absolute).transpose()?;
    let rows = namespace::run(&History { inflight, options })?;
    table::header(&["figure", "ours", "target", ""]);
    rows.iter().for_each(|row| table::row(row));
    Ok(())
}

#[derive(Default)]
struct Rows(Vec<[String; 4]>);

impl Rows {
    fn add(&mut self, figure: &str, ours: String, target: Option<(String, bool)>) {
        let (target, met) = target.map_or((String::new(), ""), |it| (it.0, verdict(it.1)));
        self.0.push([figure.to_owned(), ours, target, met.to_owned()]);
    }

    fn time(&mut self, figure: &str, ms: f64, limit: Option<f64>) {
        self.add(figure, format!("{ms:.0} ms"), limit.map(|it| (format!("< {it} ms"), ms < it)));
    }
}

fn median_ms(runs: usize, mut run: impl FnMut() -> Result<()>) -> Result<f64> {
    let mut once = |_| {
        let start = Instant::now();
        run().map(|()| start.elapsed().as_secs_f64() * 1e3)
    };
    median((0..runs).map(&mut once).collect::<Result<Vec<_>>>()?).context("no runs")
}

fn command_ms(runs: usize, command: &mut Command) -> Result<f64> {
    median_ms(runs, || process::run(command).map(drop))
}

fn files_in(folder: &Path) -> Result<(Vec<PathBuf>, u64)> {
    let files: Vec<_> = fs::read_dir(folder)?.flatten().map(|it| it.path()).collect();
    let bytes = files.iter().flat_map(fs::metadata).map(|it| it.len()).sum();
    Ok((files, bytes))
}

/// An hour that is no hour of the clock, and so gains nothing from the hourly sums.
fn some_hour(end: u64) -> std::ops::Range<u64> {
    let start = end / HOUR * HOUR - HOUR - 23 * MINUTE;
    start..start + HOUR
}

impl History {
    /// Gives the time at which the history ends.
    fn prepare(&self, folder: &Path) -> Result<u64> {
        if !folder.join(END).exists() {
            fs::create_dir_all(folder)?;
            let end = clock::wall() / WINDOW * WINDOW;
            let times = end - self.options.hours * HOUR..end;
            let recorder = generated_history::generate(
                &self.inflight,
                folder,
                times,
                self.options.new_stacks,
            )?;
            if self.options.pprof.is_some() {
                generated_history::export(
                    recorder.history(),
                    some_hour(end),
                    &folder.join(EXPORTED),
                )?;
            }
            // The last segment is left as a running daemon has it.
            fs::write(folder.join(END), end.to_string())?;
        }
        Ok(fs::read_to_string(folder.join(END))?.parse()?)
    }

    fn time_queries(&self, daemon: &Daemon, end: u64, rows: &mut Rows) -> Result<()> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let mut client = runtime.block_on(Client::connect(&daemon.socket))?;
        let hour = some_hour(end);
        for (name, since, until, limit) in [
            ("last 5 minutes", end - 5 * MINUTE, None, 50.0),
            ("an hour", hour.start, Some(timestamp(hour.end)), 200.0),
            (
                &*format!("all {} hours", self.options.hours),
                end - self.options.hours * HOUR,
                None,
                1000.0,
            ),
        ] {
            let since = Some(timestamp(since));
            let time = |view: &str| {
                let mut words = view.split(' ');
                let mut command = daemon.subcommand(words.next().unwrap_or_default());
                let times = [("--since", since), ("--until", until)];
                command.args(times.iter().filter_map(|it| Some(format!("{}={}", it.0, it.1?))));
                command_ms(RUNS, command.args(words))
            };
            let selection = Some(Selection { since, until, matchers: Vec::new() });
            let request = QueryRequest { selection, ..Default::default() };
            let merge = || runtime.block_on(client.merge(request.clone())).map(drop);
            rows.time(&format!("{name}: `top`"), time("top")?, Some(limit));
            rows.time(&format!("{name}: `callers`"), time("callers malloc")?, Some(limit));
            rows.time(&format!("{name}: `timeline`"), time("timeline")?, Some(limit));
            rows.time(
                &format!("{name}: the merged profile, over gRPC"),
                median_ms(RUNS, merge)?,
                Some(limit),
            );
            let saved = time("query -o merged.pb.gz")?;
            rows.time(&format!("{name}: saved as pprof"), saved, None);
            if let Some(pprof) = self.options.pprof.as_ref().filter(|_| until.is_some()) {
                let (files, _) = files_in(Path::new(EXPORTED))?;
                let mut command = Command::new(pprof);
                command.args(["-symbolize=none", "-proto", "-output=theirs.pb.gz"]).args(files);
                let theirs = command_ms(1, &mut command)?;
                let figure = format!("{saved:.0} ms against {theirs:.0}: {:.0}×", theirs / saved);
                let target = ("≥ 10×".to_owned(), theirs >= 10.0 * saved);
                rows.add("an hour, saved, beside `pprof` merging its files", figure, Some(target));
            }
        }
        Ok(())
    }

    fn time_flame_graph(&self, daemon: &Daemon, rows: &mut Rows) -> Result<()> {
        let folded =
            process::run(daemon.subcommand("query").args(["-g", "container,process", "-o", "-"]))?;
        let lines: Vec<&str> = folded.split_inclusive('\n').take(DRAWN_STACKS).collect();
        ensure!(lines.len() == DRAWN_STACKS, "there are only {} stacks", lines.len());
        fs::write("large.folded", lines.concat())?;
        process::run(Command::new(&self.inflight).args([
            "query",
            "large.folded",
            "-o",
            "large.html",
        ]))?;
        let draw = |_| {
            let mut browser = Command::new("unshare");
            browser.args(["--net", "chromium", "--headless", "--no-sandbox", "--disable-gpu"]);
            browser.args(["--user-data-dir=browser", "--window-size=1600,1000", "--dump-dom"]);
            let page = process::run(
                browser.arg(format!("file://{}", std::path::absolute("large.html")?.display())),
            )?;
            let stamp =
                page.split("data-first-drawn=\"").nth(1).and_then(|it| it.split('"').next());
            Ok(stamp.context("the page drew nothing")?.parse()?)
        };
        let times = (0..3).map(draw).collect::<Result<Vec<f64>>>()?;
        rows.time(
            "flame graph of 100,000 stacks, from opening to drawn",
            median(times).unwrap_or_default(),
            Some(1000.0),
        );
        Ok(())
    }
}

impl Job for History {
    const NAME: &str = "history";
    type Outcome = Vec<[String; 4]>;

    fn perform(&self) -> Result<Self::Outcome> {
        let folder = self.options.keep_in.clone().unwrap_or(std::path::absolute("generated")?);
        let (end, mut rows) = (self.prepare(&folder)?, Rows::default());
        for name in [HISTORY, EXPORTED] {
            std::os::unix::fs::symlink(folder.join(name), name)?;
        }
        let ours = files_in(Path::new(HISTORY))?.1;
        rows.add("disk", format!("{:.0} MiB", mib(ours)), None);
        if self.options.pprof.is_some() {
            let ratio =
                ours as f64 / (files_in(Path::new(EXPORTED))?.1 * self.options.hours) as f64;
            let target = ("≤ 0.2".to_owned(), ratio <= 0.2);
            rows.add(
                "disk, beside a gzipped pprof for each window",
                format!("{ratio:.3}"),
                Some(target),
            );
        }

        let daemon = Daemon::new(&self.inflight)?;
        let running = daemon.start(None, |_| true)?;
        rows.time(
            "`status`, which is a drain and nothing else",
            command_ms(RUNS, &mut daemon.subcommand("status"))?,
            None,
        );
        self.time_queries(&daemon, end, &mut rows)?;
        self.time_flame_graph(&daemon, &mut rows)?;
        let status = fs::read_to_string(format!("/proc/{}/status", running.pid()))?;
        let [peak, now] =
            ["VmHWM", "RssAnon"].map(|it| mib(proc_field(&status, it).unwrap_or(0) << 10));
        rows.add(
            "the daemon's memory at its peak, and afterwards",
            format!("{peak:.0} and {now:.1} MiB"),
            None,
        );
        let lost: u64 = daemon.samples()?.lost.values().sum();
        rows.add("samples lost meanwhile", lost.to_string(), Some(("0".to_owned(), lost == 0)));
        running.stop().map(|()| rows.0)
    }
}
