//! The daemon's settings: its flags and environment, over its file.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use itertools::Itertools;

use super::file::File;
use crate::api::{self, Listen};
use crate::cli::sampling::Sampling;
use crate::clock::HOUR;
use crate::export::Destination;
use crate::kubernetes::Kubernetes;
use crate::pipeline::event;
use crate::store::{Directory, Retention};
use crate::{capture, query};

const FREQUENCY: u32 = 19;
const MEMORY_LIMIT: u64 = 512 << 20;
/// The share of the host's CPUs, up to this rate. Above it, the share grows with the rate.
const CPU_LIMIT: (f64, u32) = (0.05, 97);
const RETENTION: Retention = Retention { nanoseconds: 7 * 24 * HOUR, bytes: 1 << 30 };

#[derive(Args)]
#[command(
    after_help = "Flags override the environment, and that overrides the file. SIGHUP reads the file again.",
    mut_arg("frequency", |it| it.env("INFLIGHT_FREQUENCY")),
    mut_arg("debuginfod", |it| it.env("INFLIGHT_DEBUGINFOD")),
)]
pub struct Daemon {
    /// A TOML file of settings
    #[arg(long, value_name = "FILE", env = "INFLIGHT_CONFIG")]
    config: Option<PathBuf>,
    /// Only check the settings and the files that they name
    #[arg(long)]
    pub(super) check: bool,
    /// The Unix socket to listen on [default: /run/inflight/inflight.sock]
    #[arg(long, value_name = "PATH", env = "INFLIGHT_SOCKET")]
    socket: Option<PathBuf>,
    /// Listen on TCP too, with the credentials under [listen] in the file
    #[arg(long, value_name = "IP:PORT", env = "INFLIGHT_LISTEN")]
    listen: Option<std::net::SocketAddr>,
    /// Where history is kept [default: /var/lib/inflight]
    #[arg(long, value_name = "DIR", env = "INFLIGHT_DATA_DIR")]
    data_dir: Option<PathBuf>,
    /// How long history is kept [default: 7d]
    #[arg(long, value_name = "DURATION", env = "INFLIGHT_KEEP", value_parser = age)]
    keep: Option<u64>,
    /// How much of the disk it may take, of which the oldest goes first [default: 1GiB]
    #[arg(long, value_name = "SIZE", env = "INFLIGHT_MAX_SIZE", value_parser = size)]
    max_size: Option<u64>,
    /// How much memory it may take, with its workers and maps [default: 512MiB]
    #[arg(long, value_name = "SIZE", env = "INFLIGHT_MEMORY_LIMIT", value_parser = memory_size)]
    memory_limit: Option<u64>,
    /// How much of one CPU the CPU profile may take, such as 2% [default: 5% for each CPU]
    #[arg(long, value_name = "PERCENT", env = "INFLIGHT_CPU_LIMIT", value_parser = cpus)]
    cpu_limit: Option<f64>,
    /// Label samples with the pods of this Kubernetes node
    #[arg(long, value_name = "NAME", env = "INFLIGHT_NODE")]
    node: Option<String>,
    /// Keep history of time off the CPU too, which views take as -l event=off-cpu
    #[arg(long)]
    off_cpu: bool,
    /// The same for time both on and off the CPU, as -l event=wall
    #[arg(long)]
    wall: bool,
    /// The same for the stacks of an event, as `inflight count` takes it; may be repeated
    #[arg(short, long = "event", value_name = "EVENT")]
    events: Vec<String>,
    /// The same for an event's count, with no stacks; may be repeated
    #[arg(long = "count", value_name = "EVENT")]
    counters: Vec<String>,
    #[command(flatten)]
    sampling: Sampling,
}

/// All that one pipeline is made from.
#[derive(Clone, PartialEq)]
pub struct Measure {
    pub event: String,
    pub skips_stacks: bool,
    pub sampling: Sampling,
    pub retention: Retention,
    pub is_exported: bool,
    pub cpu_limit: Option<f64>,
}

pub struct Settings {
    pub socket: PathBuf,
    pub data_dir: PathBuf,
    pub memory_limit: u64,
    pub cpu: Measure,
    pub others: Vec<Measure>,
    pub kubernetes: Kubernetes,
    pub listen: Listen,
    pub exports: Vec<Destination>,
}

pub fn age(text: &str) -> Result<u64, String> {
    // A bare 7 would be seconds, and would delete a week of history.
    if text.trim().parse::<f64>().is_ok() {
        return Err("give a unit, as in 7d or 12h".to_owned());
    }
    let duration = Some(query::time::duration(text)?).filter(|it| it.as_secs() != 0);
    Ok(duration.ok_or("it must be at least 1s")?.as_nanos().try_into().unwrap_or(u64::MAX))
}

fn size_from(least: ByteSize, text: &str) -> Result<u64, String> {
    let size: ByteSize = text.trim().parse().map_err(|_| "give a size such as 500MiB or 2GB")?;
    if size < least { Err(format!("it must be at least {least}")) } else { Ok(size.as_u64()) }
}

pub fn size(text: &str) -> Result<u64, String> {
    size_from(ByteSize::mib(4), text)
}

pub fn memory_size(text: &str) -> Result<u64, String> {
    size_from(ByteSize::mib(16), text)
}

pub fn cpus(text: &str) -> Result<f64, String> {
    let percent = text.trim().strip_suffix('%').and_then(|it| it.trim().parse::<f64>().ok());
    let percent = percent.filter(|it| (0.001..=1e6).contains(it));
    Ok(percent.ok_or("give a share of one CPU, such as 2% or 0.5%")? / 100.0)
}

impl Daemon {
    pub(super) fn settings(&self) -> Result<Settings> {
        let file = self.config.as_deref().map(File::read).transpose()?.unwrap_or_default();
        let mut sampling = self.sampling.clone();
        sampling.frequency = sampling.frequency.or(file.frequency).or(Some(FREQUENCY));
        sampling.debuginfod = sampling.debuginfod.or(file.debuginfod);
        if sampling.targets() == Default::default() {
            (sampling.names, sampling.cgroups) = (file.processes, file.cgroups);
            (sampling.units, sampling.containers) = (file.units, file.containers);
        }

        let flags =
            [(self.off_cpu || file.off_cpu, event::OFF_CPU), (self.wall || file.wall, event::WALL)];
        let [events, counters] = [(&self.events, &file.events), (&self.counters, &file.counters)]
            .map(|(given, filed)| {
                (if given.is_empty() { filed } else { given }).iter().map(|it| it.trim())
            });
        let with_stacks = flags.into_iter().filter(|it| it.0).map(|it| it.1).chain(events);
        let events = with_stacks.map(|it| (it, false)).chain(counters.map(|it| (it, true)));
        let events = events
            .unique_by(|it| it.0)
            .filter(|it| !["", event::CPU].contains(&it.0))
            .collect_vec();
        let retention = Retention {
            nanoseconds: self.keep.or(file.keep).unwrap_or(RETENTION.nanoseconds),
            bytes: self.max_size.or(file.max_size).unwrap_or(RETENTION.bytes)
                / (events.len() as u64 + 1),
        };
        let rate = f64::from(sampling.frequency.unwrap_or(FREQUENCY)) / f64::from(CPU_LIMIT.1);
        let usual_cpus = CPU_LIMIT.0 * capture::online_cpus()?.len() as f64 * rate.max(1.0).round();
        let cpu_limit = self.cpu_limit.or(file.cpu_limit).unwrap_or(usual_cpus);
        let measure = |(event, skips_stacks): (&str, bool)| Measure {
            event: event.to_owned(),
            skips_stacks,
            sampling: sampling.clone(),
            retention,
            is_exported: event == event::CPU && !file.export.is_empty(),
            cpu_limit: (event == event::CPU).then_some(cpu_limit),
        };
        let (cpu, others) =
            (measure((event::CPU, false)), events.into_iter().map(measure).collect());

        let urls: Vec<_> = file.export.iter().map(Destination::url).try_collect()?;
        ensure!(urls.iter().all_unique(), "two exports have the same URL");
        let (mut kubernetes, mut listen) = (file.kubernetes, file.listen);
        kubernetes.node = self.node.clone().or(kubernetes.node);
        listen.address = self.listen.or(listen.address);
        Ok(Settings {
            socket: self.socket.clone().or(file.socket).unwrap_or(api::socket::DEFAULT_PATH.into()),
            data_dir: self
                .data_dir
                .clone()
                .or(file.data_dir)
                .unwrap_or(Directory::DEFAULT_PATH.into()),
            memory_limit: self.memory_limit.or(file.memory_limit).unwrap_or(MEMORY_LIMIT),
            cpu,
            others,
            kubernetes,
            listen,
            exports: file.export,
        })
    }
}
