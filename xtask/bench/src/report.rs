//! The tables of `cost`: medians, then inflight against its targets.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use anyhow::{Context, Result};

use crate::profilers::Profiler::{self, Daemon, Record};
use crate::scenarios::cost::{Case, Figures, Run};
use crate::stats::median;
use crate::table::{self, number, percent, verdict};
use crate::workload::Workload;

type Figure = fn(&Figures) -> Option<f64>;

const STEADY: Figure = |figures| Some(figures.steady_cpu_ms_per_s);
const WHOLE_RUN: Figure = |figures| Some(figures.cpu_ms);
const MEMORY: Figure = |figures| Some(figures.memory_mib);
const PER_SAMPLE: Figure = |figures| figures.bpf_us_per_sample;

/// BPF time to walk 30 frames from one copy of the stack and do nothing else, on an AMD EPYC.
const BARE_WALK_US: f64 = 1.7;
const LEAST_COVERAGE: f64 = 0.99;
const LOW_HZ: u32 = 19;
const HIGH_HZ: u32 = 97;

pub fn print_file(path: &Path) -> Result<()> {
    let context = || format!("cannot read {}", path.display());
    let text = std::fs::read_to_string(path).with_context(context)?;
    let runs = serde_json::Deserializer::from_str(&text).into_iter().collect::<Result<Vec<_>, _>>();
    print(&runs.with_context(context)?);
    Ok(())
}

pub fn print(runs: &[Run]) {
    let results = Results::new(runs);
    results.print_medians();
    results.print_targets();
    for Run { case, profiler, excluded, .. } in runs {
        if let Some(reason) = excluded {
            let reason = reason.lines().last().unwrap_or_default();
            println!("\nExcluded: {profiler} on {} at {} Hz: {reason}", case.workload, case.hz);
        }
    }
}

/// The runs that count. A profiler with none keeps its row, so that the gap shows.
struct Results<'a>(BTreeMap<(Case, Profiler), Vec<&'a Figures>>);

impl<'a> Results<'a> {
    fn new(runs: &'a [Run]) -> Self {
        let mut groups = BTreeMap::<_, Vec<_>>::new();
        for run in runs {
            let counted = run.figures.as_ref().filter(|_| run.excluded.is_none());
            groups.entry((run.case, run.profiler)).or_default().extend(counted);
        }
        Self(groups)
    }

    fn median(&self, case: Case, profiler: Profiler, figure: Figure) -> Option<f64> {
        median(self.0.get(&(case, profiler))?.iter().filter_map(|figures| figure(figures)))
    }

    fn coverage(&self, case: Case, profiler: Profiler) -> Option<f64> {
        let runs = self.0.get(&(case, profiler)).filter(|_| case.workload.is_busy())?;
        median(runs.iter().map(|run| run.stacks.coverage(run.workload_cpu_s, case.hz)))
    }

    /// The lowest median among the eBPF peers. Each figure has its own best peer.
    fn best_peer(&self, case: Case, figure: Figure) -> Option<(String, f64)> {
        let peers = self.0.keys().filter(|key| key.0 == case && key.1.is_ebpf_peer());
        peers
            .filter_map(|&(_, peer)| Some((peer.to_string(), self.median(case, peer, figure)?)))
            .min_by(|a, b| a.1.total_cmp(&b.1))
    }

    fn print_medians(&self) {
        table::header(&[
            "workload",
            "Hz",
            "profiler",
            "runs",
            "steady CPU, ms/s",
            "whole run, CPU ms",
            "peak memory, MiB",
            "BPF, µs a sample",
            "coverage",
        ]);
        for (&(case, profiler), runs) in &self.0 {
            let cell = |figure, decimals| number(self.median(case, profiler, figure), decimals);
            table::row(&[
                case.workload.to_string(),
                case.hz.to_string(),
                profiler.to_string(),
                format!("{} × {} s", runs.len(), case.seconds),
                cell(STEADY, 2),
                cell(WHOLE_RUN, 0),
                cell(MEMORY, 1),
                cell(PER_SAMPLE, 1),
                percent(self.coverage(case, profiler)),
            ]);
        }
    }

    fn print_targets(&self) {
        let cases: BTreeSet<Case> = self.0.keys().map(|&(case, _)| case).collect();
        let rows: Vec<_> = cases.into_iter().flat_map(|case| self.targets(case)).collect();
        if !rows.is_empty() {
            let columns = ["workload", "Hz", "figure", "ours", "against", "ratio", "target", ""];
            table::header(&columns);
            rows.iter().for_each(|row| table::row(row));
        }
    }

    fn targets(&self, case: Case) -> Vec<Vec<String>> {
        let ratio = |name: &str, ours, figure, against: Option<(String, f64)>, limit: f64| {
            let (ours, (peer, theirs)) = (self.median(case, ours, figure)?, against?);
            Some([
                name.to_owned(),
                format!("{ours:.2}"),
                format!("{theirs:.2} ({peer})"),
                format!("{:.3}", ours / theirs),
                format!("≤ {limit:.3}"),
                verdict(ours / theirs <= limit).to_owned(),
            ])
        };
        let versus_peer = |name, ours, figure, limit| {
            ratio(name, ours, figure, self.best_peer(case, figure), limit)
        };
        let has_runtimes = case.workload == Workload::Runtimes;
        let [steady, other] = if has_runtimes { [1.0 / 2.0; 2] } else { [1.0 / 4.0, 1.0 / 3.0] };
        let mut rows = vec![
            versus_peer("daemon, steady CPU, ms/s", Daemon, STEADY, steady),
            versus_peer("record, whole run, CPU ms", Record, WHOLE_RUN, other),
            versus_peer("daemon, peak memory, MiB", Daemon, MEMORY, other),
            versus_peer("record, peak memory, MiB", Record, MEMORY, other),
        ];
        if case.workload == Workload::Chain {
            let (name, bare) = ("daemon, BPF, µs a sample", ("a bare walk".into(), BARE_WALK_US));
            rows.push(versus_peer(name, Daemon, PER_SAMPLE, 1.0 / 4.0));
            rows.push(ratio(name, Daemon, PER_SAMPLE, Some(bare), 2.0));
        }
        if case.hz == HIGH_HZ && !has_runtimes {
            let slow = self.best_peer(Case { hz: LOW_HZ, ..case }, STEADY);
            let slow = slow.map(|(peer, cost)| (format!("{peer} at {LOW_HZ} Hz"), cost));
            rows.push(ratio("daemon, steady CPU, ms/s", Daemon, STEADY, slow, 1.0));
        }
        rows.extend([Daemon, Record].map(|ours| {
            let coverage = self.coverage(case, ours)?;
            Some([
                format!("{ours}, coverage"),
                percent(Some(coverage)),
                String::new(),
                String::new(),
                format!("≥ {}", percent(Some(LEAST_COVERAGE))),
                verdict(coverage >= LEAST_COVERAGE).to_owned(),
            ])
        }));
        let label = [case.workload.to_string(), case.hz.to_string()];
        rows.into_iter().flatten().map(|row| [&label[..], &row[..]].concat()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn targets_use_the_cheapest_ebpf_peer_that_counts() {
        let case = Case { workload: Workload::Idle, hz: LOW_HZ, seconds: 30 };
        let run = |profiler, steady_cpu_ms_per_s, excluded: Option<&str>| Run {
            case,
            profiler,
            figures: Some(Figures { steady_cpu_ms_per_s, ..Figures::default() }),
            excluded: excluded.map(String::from),
        };
        let runs = [
            run(Daemon, 1.0, None),
            run(Profiler::Lightswitch, 8.0, None),
            run(Profiler::Otel, 5.0, None),
            run(Profiler::Otel, 0.1, Some("no stacks")),
            run(Profiler::Perf, 0.1, None),
        ];
        let steady = &Results::new(&runs).targets(case)[0];
        assert_eq!(steady[3..], ["1.00", "5.00 (otel)", "0.200", "≤ 0.250", "met"]);
    }
}
