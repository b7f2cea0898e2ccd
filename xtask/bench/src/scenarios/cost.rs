//! Each profiler's whole bill on each workload, with its coverage.

use std::fs::File;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::{ValueEnum, value_parser};
use serde::{Deserialize, Serialize};

use crate::meter::{HEAD_START, Meter, mib};
use crate::namespace::{self, Job};
use crate::process::anchored;
use crate::profilers::{Output, Profiler, Setup};
use crate::report;
use crate::stacks::Tally;
use crate::workload::{self, Watched, Workload};

const ATTEMPTS: usize = 2;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {
    #[arg(
        long,
        value_delimiter = ',',
        default_value = "chain,build,large,runtimes,idle,postgres,rustc"
    )]
    workloads: Vec<Workload>,
    /// Sampling rates in Hz
    #[arg(long, value_delimiter = ',', default_value = "19,97", value_parser = value_parser!(u32).range(1..))]
    rates: Vec<u32>,
    /// [default: all, less the peers whose path is not given]
    #[arg(long, value_delimiter = ',')]
    profilers: Vec<Profiler>,
    /// How long each workload runs
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u64).range(3..=86400))]
    seconds: u64,
    /// Runs behind each median
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    runs: u32,
    /// lightswitch's binary
    #[arg(long, value_name = "PATH")]
    lightswitch: Option<PathBuf>,
    /// The OpenTelemetry eBPF profiler's binary, built with PIDNamespaceTranslation set
    #[arg(long, value_name = "PATH")]
    otel: Option<PathBuf>,
    /// Append each run to this file, as a line of JSON
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
}

impl Options {
    fn programs(&self, inflight: &Path) -> Result<Vec<(Profiler, PathBuf)>> {
        let all = self.profilers.is_empty();
        let mut programs = Vec::new();
        for &profiler in if all { Profiler::value_variants() } else { &self.profilers } {
            let program = match profiler {
                Profiler::Daemon | Profiler::Fleet | Profiler::Record => Some(inflight),
                Profiler::Lightswitch => self.lightswitch.as_deref(),
                Profiler::Otel => self.otel.as_deref(),
                Profiler::Perf => Some(Path::new("perf")),
            };
            match program {
                Some(program) => programs.push((profiler, anchored(program)?)),
                None if all => eprintln!("Leaving out {profiler}: no --{profiler} PATH."),
                None => bail!("{profiler} needs --{profiler} PATH"),
            }
        }
        Ok(programs)
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Case {
    pub workload: Workload,
    pub hz: u32,
    pub seconds: u64,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Figures {
    pub workload_cpu_s: f64,
    /// Processes and BPF programs, from start to exit.
    pub cpu_ms: f64,
    /// The same over the last two thirds of the workload.
    pub steady_cpu_ms_per_s: f64,
    pub bpf_ms: f64,
    pub sampler_runs: u64,
    /// Of the sampling programs alone, over the last two thirds of the workload.
    pub bpf_us_per_sample: Option<f64>,
    /// The peak of anonymous and shared memory, plus BPF maps.
    pub memory_mib: f64,
    pub bpf_maps_mib: f64,
    pub stacks: Tally,
}

/// One line of the JSON file.
#[derive(Serialize, Deserialize)]
pub struct Run {
    #[serde(flatten)]
    pub case: Case,
    pub profiler: Profiler,
    pub figures: Option<Figures>,
    /// Why the run counts in no median.
    pub excluded: Option<String>,
}

pub fn main(inflight: &Path, options: &Options) -> Result<()> {
    let programs = options.programs(inflight)?;
    let open = |path: &PathBuf| {
        let file = File::options().create(true).append(true).open(path);
        file.with_context(|| format!("cannot open {}", path.display()))
    };
    let mut json = options.json.as_ref().map(open).transpose()?;
    let mut jobs = Vec::new();
    for &workload in &options.workloads {
        for &hz in &options.rates {
            let case = Case { workload, hz, seconds: options.seconds };
            let job = |(profiler, program)| Cost { case, profiler, program };
            jobs.extend(programs.iter().cloned().map(job));
        }
    }
    let mut runs = Vec::new();
    // Rounds are outermost, so that a noisy spell spoils only one run of any median.
    for job in (0..options.runs).flat_map(|_| &jobs) {
        for _ in 0..ATTEMPTS {
            let run = job.attempt();
            if let Some(file) = &mut json {
                writeln!(file, "{}", serde_json::to_string(&run)?)?;
            }
            let counts = run.excluded.is_none();
            runs.push(run);
            if counts {
                break;
            }
        }
    }
    report::print(&runs);
    ensure!(runs.iter().any(|run| run.excluded.is_none()), "no run succeeded");
    Ok(())
}

#[derive(Serialize, Deserialize)]
pub struct Cost {
    case: Case,
    profiler: Profiler,
    program: PathBuf,
}

impl Cost {
    fn attempt(&self) -> Run {
        let Self { case, profiler, .. } = *self;
        eprint!("{} at {} Hz, {profiler}: ", case.workload, case.hz);
        let outcome = namespace::run(self);
        let excluded = match &outcome {
            Err(error) => Some(format!("{error:#}")),
            // A profiler that unwinds nothing is cheap for no good reason.
            Ok(figures) if case.workload.is_busy() && figures.stacks.complete == 0 => {
                Some(format!("no complete stack in {} samples", figures.stacks.samples))
            }
            Ok(Figures { steady_cpu_ms_per_s: steady, memory_mib, .. }) => {
                eprintln!("{steady:.2} ms/s, {memory_mib:.1} MiB");
                None
            }
        };
        if let Some(reason) = &excluded {
            eprintln!("excluded: {reason}");
        }
        Run { case, profiler, figures: outcome.ok(), excluded }
    }
}

impl Job for Cost {
    const NAME: &str = "cost";
    type Outcome = Figures;

    fn perform(&self) -> Result<Figures> {
        let Case { workload, hz, seconds } = self.case;
        let mut work = workload.prepare(seconds)?;
        let Setup { mut command, output, post_process } =
            self.profiler.set_up(&self.program, hz, workload)?;
        let mut meter = Meter::start(&mut command)?;
        meter.watch(HEAD_START)?;
        let Watched { workload_cpu_s, warm, end } =
            workload::watch(&mut meter, &mut work, seconds)?;
        let mut peak_bytes = meter.peak_private_bytes;
        let (stacks, process_s) = match output {
            Output::Service(read_stacks) => {
                let stacks = read_stacks()?;
                let unbilled_s = meter.read().process_s - end.process_s;
                (stacks, meter.stop()?.cpu_s - unbilled_s)
            }
            Output::File(read_stacks) => {
                let mut process_s = meter.stop()?.cpu_s;
                peak_bytes = meter.peak_private_bytes;
                if let Some(mut command) = post_process {
                    let mut meter = Meter::start(&mut command)?;
                    let exit = meter.finish()?;
                    ensure!(exit.status.success(), "{command:?} failed ({})", exit.status);
                    process_s += exit.cpu_s;
                    peak_bytes = peak_bytes.max(meter.peak_private_bytes);
                }
                (read_stacks().context("cannot read the profile")?, process_s)
            }
        };
        Ok(Figures {
            workload_cpu_s,
            cpu_ms: (process_s + end.bpf.all_s) * 1e3,
            steady_cpu_ms_per_s: end.cpu_ms_per_s_since(&warm),
            bpf_ms: end.bpf.all_s * 1e3,
            sampler_runs: end.bpf.sampler_runs,
            bpf_us_per_sample: end.bpf_us_per_sample_since(&warm),
            memory_mib: mib(peak_bytes + end.map_bytes),
            bpf_maps_mib: mib(end.map_bytes),
            stacks,
        })
    }
}
