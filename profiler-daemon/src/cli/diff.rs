//! `inflight diff`.

use std::io::{self, Write};
use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueHint};
use inflight_proto::v1::{self, Change, GetDiffRequest, GetDiffResponse, LabelMatcher, Selection};

use super::backend;
use super::output::Outputs;
use super::selecting::{self, Selecting, When, time};
use super::top::{self, Rows};
use super::{Socket, print};
use crate::query::messages::{nanoseconds, timestamp};
use crate::query::{self, parse_matcher};

const BASE: &str = "The base (by default, the same length of time just before)";

#[derive(Args)]
#[command(after_help = selecting::HELP)]
pub struct Diff {
    /// Two files, the base first; or one, to compare with the daemon or, with -L, with itself
    #[arg(value_name = "FILE", num_args = 0..=2, value_hint = ValueHint::FilePath)]
    inputs: Vec<PathBuf>,
    #[command(flatten)]
    socket: Socket,
    #[command(flatten)]
    selecting: Selecting,
    #[command(flatten)]
    rows: Rows,
    #[command(flatten)]
    outputs: Outputs,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// From this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = time, help_heading = BASE)]
    base_since: Option<When>,
    /// Up to this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = time, help_heading = BASE)]
    base_until: Option<When>,
    /// The minute that starts at this time
    #[arg(long, value_name = "TIME", allow_hyphen_values = true, value_parser = time, help_heading = BASE)]
    #[arg(conflicts_with_all = ["base_since", "base_until"])]
    base_at: Option<When>,
    /// In place of any -l with the same key; alone, it compares over the same time
    #[arg(short = 'L', long = "base-label", value_name = "MATCHER", value_parser = parse_matcher, help_heading = BASE)]
    base_labels: Vec<LabelMatcher>,
}

impl Diff {
    async fn base(&self, selection: &Selection) -> Result<Selection> {
        let is_replaced = |it: &LabelMatcher| {
            self.base_labels.iter().any(|new| new.key.eq_ignore_ascii_case(&it.key))
        };
        let kept = selection.matchers.iter().filter(|it| !is_replaced(it));
        let matchers = kept.chain(&self.base_labels).cloned().collect();
        let end = nanoseconds(
            selection
                .until
                .map_or_else(|| selecting::instant("now"), Ok)
                .map_err(anyhow::Error::msg)?,
        );
        let length = selection.since.map(|since| end.saturating_sub(nanoseconds(since)));
        let before = |until| Some(timestamp(nanoseconds(until).saturating_sub(length?)));
        let after = |since| Some(timestamp(nanoseconds(since).saturating_add(length?)));
        let (since, until) = match selecting::times(
            [&self.base_since, &self.base_until, &self.base_at],
            &self.socket,
        )
        .await?
        {
            (None, None) if !self.inputs.is_empty() => (None, None),
            (None, None) if !self.base_labels.is_empty() => (selection.since, selection.until),
            _ if length.is_none() && self.inputs.is_empty() => bail!(
                "say what to compare: a range with --at or --since, labels with -l and -L, or two files"
            ),
            (None, None) => (selection.since.and_then(before), selection.since),
            (None, Some(until)) => (before(until), Some(until)),
            (Some(since), None) => (Some(since), after(since)),
            both => both,
        };
        Ok(Selection { since, until, matchers })
    }

    pub async fn run(self) -> Result<()> {
        self.outputs.check_comparing()?;
        let is_quiet = self.outputs.takes_standard_output();
        ensure!(!(is_quiet && self.json), "--json and -o - cannot share the standard output");
        let selection = self.selecting.selection(&self.socket).await?;
        let (base, files) =
            (self.base(&selection).await?, [0, 1].map(|it| self.inputs.get(it).map(|it| &**it)));
        let is_one_source =
            files[0].is_none() || (files[1].is_none() && !self.base_labels.is_empty());
        let mut backend =
            backend::open(files[usize::from(!is_one_source)], &self.socket, &selection).await?;
        let mut base_backend = match is_one_source {
            true => None,
            false => Some(backend::open(files[0], &self.socket, &base).await?),
        };

        let ranking = self.rows.ranking();
        let request = GetDiffRequest {
            selection: Some(selection),
            base: Some(base),
            ranking: Some(ranking.clone()),
        };
        let diff = match &mut base_backend {
            None => backend.diff(request.clone()).await?,
            Some(base_backend) => {
                let [before, after] = query::unabridged(&request);
                query::compare(
                    [base_backend.top(before).await?, backend.top(after).await?],
                    &request,
                )?
            }
        };
        [&diff.base_coverage, &diff.coverage].into_iter().for_each(print::warn_of);
        if !self.outputs.files.is_empty() {
            let profile = backend.merge(as_covered(request.selection, &diff.coverage)).await?;
            let question = as_covered(request.base, &diff.base_coverage);
            let base = base_backend.unwrap_or(backend).merge(question).await?;
            self.outputs.write(&profile, Some(&base))?;
        }
        if is_quiet {
            Ok(())
        } else {
            print::answer(&diff, self.json, |out| table(&diff, &ranking, out))
        }
    }
}

/// Asks for the very windows that the table is made of.
fn as_covered(selection: Option<Selection>, coverage: &Option<v1::Coverage>) -> v1::QueryRequest {
    let v1::Coverage { start: since, end: until, .. } = coverage.clone().unwrap_or_default();
    let selection = Some(Selection { since, until, ..selection.unwrap_or_default() });
    v1::QueryRequest { selection, ..Default::default() }
}

fn table(diff: &GetDiffResponse, ranking: &v1::Ranking, out: &mut dyn Write) -> io::Result<()> {
    for (side, coverage) in [("before", &diff.base_coverage), ("after ", &diff.coverage)] {
        print::range(coverage).map_or(Ok(()), |range| writeln!(out, "{side}  {range}"))?;
    }
    let (unit, scale) = match diff.is_share {
        true => ("percent of each profile", 100.0),
        false => ("ms of CPU for each second", 1000.0),
    };
    let kind = if ranking.by_total { "Total" } else { "Self" };
    writeln!(out, "{kind} time, in {unit}. Sampling alone could explain a change marked ~.")?;
    writeln!(out, "   change     before     after  {}", top::title(ranking))?;
    let all = diff
        .total
        .clone()
        .filter(|_| !diff.is_share)
        .map(|it| Change { name: "(all)".into(), ..it });
    all.iter().chain(&diff.rows).try_for_each(|row| {
        let [change, before, after] = [row.change, row.before, row.after].map(|it| it * scale);
        let mark = if row.is_noise { '~' } else { ' ' };
        writeln!(
            out,
            "{change:+9.1}{mark} {before:9.1} {after:9.1}  {}",
            print::name(&row.name, 32)
        )
    })
}
