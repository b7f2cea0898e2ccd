//! `inflight top`.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, ValueEnum};
use inflight_proto::v1::{GetTopRequest, GetTopResponse, Ranking, RowKind, Selection};

use super::backend::Subject;
use super::{print, selecting};
use crate::api::Backend;
use crate::profile::Weight;
use crate::query::ranking_by;

const SUMMARY_ROWS: u32 = 15;

#[derive(Args)]
#[command(after_help = selecting::HELP)]
pub struct Top {
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    rows: Rows,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Sort {
    /// Time in the row itself
    #[value(name = "self")]
    Own,
    /// Time in it and in all that it calls
    Total,
}

/// The options that `top` and `diff` share.
#[derive(Args)]
pub struct Rows {
    /// What the rows are: function, line, tier, binary, or the name of a label
    #[arg(long, value_name = "KIND", default_value = "function")]
    by: String,
    /// What to rank by
    #[arg(long, value_enum, ignore_case = true, default_value = "self")]
    sort: Sort,
    /// Only rows whose names contain this, in any letter case
    #[arg(long, value_name = "TEXT")]
    find: Option<String>,
    /// How many rows, or 0 for all
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 20)]
    limit: u32,
}

pub fn all_if_zero(limit: u32) -> u32 {
    if limit == 0 { u32::MAX } else { limit }
}

impl Rows {
    pub fn ranking(&self) -> Ranking {
        Ranking {
            by_total: self.sort == Sort::Total,
            containing: self.find.clone().unwrap_or_default(),
            limit: all_if_zero(self.limit),
            ..ranking_by(&self.by)
        }
    }
}

/// The title of the column of names.
pub fn title(ranking: &Ranking) -> String {
    match ranking.kind() {
        RowKind::Unspecified | RowKind::Function => "function".to_owned(),
        RowKind::Line => "line".to_owned(),
        RowKind::Tier => "function and tier".to_owned(),
        RowKind::Binary => "binary".to_owned(),
        RowKind::Label => print::name(&ranking.label, 0),
    }
}

fn table(top: &GetTopResponse, ranking: &Ranking, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "{}", print::heading(&top.coverage, top.total))?;
    if !top.rows.is_empty() {
        let amount = print::amount_unit(&top.coverage, top.total.into());
        writeln!(out, "{amount:>10}   self  total  {}", title(ranking))?;
    }
    top.rows.iter().try_for_each(|row| {
        let amount = print::amount(if ranking.by_total { row.total } else { row.self_ });
        let [own, total] = [row.self_, row.total].map(|it| print::percent(it, top.total));
        writeln!(out, "{amount:>10} {own} {total}  {}", print::name(&row.name, 26))
    })
}

impl Top {
    pub async fn run(self) -> Result<()> {
        let ((mut backend, selection), ranking) = (self.subject.open().await?, self.rows.ranking());
        let top = backend.top(GetTopRequest { selection, ranking: Some(ranking.clone()) }).await?;
        print::warn_of(&top.coverage);
        print::answer(&top, self.json, |out| table(&top, &ranking, out))
    }
}

/// The few functions with most time of their own.
pub async fn print_summary(mut backend: Backend, selection: Option<Selection>) -> Result<()> {
    let ranking = Ranking { limit: SUMMARY_ROWS, ..Ranking::default() };
    let mut top = backend.top(GetTopRequest { selection, ranking: Some(ranking.clone()) }).await?;
    top.rows.retain(|row| Weight::from(row.self_).value() != 0);
    print::warn_of(&top.coverage);
    print::answer(&top, false, |out| table(&top, &ranking, out))
}
