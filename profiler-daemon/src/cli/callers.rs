//! `inflight callers`.

use std::io::{self, Write};

use anyhow::{Result, bail};
use clap::Args;
use inflight_proto::v1::{
    GetCallersRequest, GetCallersResponse, GetTopRequest, Ranking, Selection,
};
use itertools::Itertools;

use super::backend::Subject;
use super::{print, selecting, top};
use crate::api::Backend;
use crate::profile::Weight;

#[derive(Args)]
#[command(after_help = selecting::HELP)]
pub struct Callers {
    /// Its name, or a part that only one name has
    function: String,
    #[command(flatten)]
    subject: Subject,
    /// How many callers, and callees, or 0 for all
    #[arg(short = 'n', long, value_name = "ROWS", default_value_t = 20)]
    limit: u32,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
}

/// The one function that a user means by some text which is not the name of any.
async fn find(backend: &mut Backend, selection: Option<Selection>, text: &str) -> Result<String> {
    // As it would be copied from folded stacks.
    let text = text.trim().trim_end_matches("_[i]").trim_end_matches("_[j]");
    let ranking =
        Ranking { containing: text.to_owned(), by_total: true, limit: 1000, ..Default::default() };
    let rows = backend.top(GetTopRequest { selection, ranking: Some(ranking) }).await?.rows;
    let names = || rows.iter().map(|row| &row.name);
    let is_whole = |name: &&String| name.trim_end_matches("_[k]").eq_ignore_ascii_case(text);
    match names().filter(is_whole).exactly_one().ok().or(names().exactly_one().ok()) {
        Some(name) => Ok(name.clone()),
        None if rows.is_empty() => bail!("no sample has a function whose name contains {text:?}"),
        None => {
            let busiest = names().take(10).map(|name| print::name(name, 2)).join("\n  ");
            bail!("several functions match {text:?}; give one in full, such as\n  {busiest}")
        }
    }
}

fn table(answer: &GetCallersResponse, out: &mut dyn Write) -> io::Result<()> {
    let function = answer.function.clone().unwrap_or_default();
    writeln!(out, "{}\n", print::heading(&answer.coverage, answer.total))?;
    let [total, own] = [function.total, function.self_].map(|it| {
        format!("{} ({} of all)", print::amount(it), print::percent(it, answer.total).trim())
    });
    writeln!(out, "{}\n  total {total}, self {own}", print::name(&function.name, 0))?;
    for (title, list) in [("called by", &answer.callers), ("calls", &answer.callees)] {
        writeln!(
            out,
            "\n{title}{}",
            if list.is_empty() { " nothing that was sampled" } else { "" }
        )?;
        for it in list {
            let (amount, share) =
                (print::amount(it.weight), print::percent(it.weight, function.total));
            writeln!(out, "{amount:>10} {share}  {}", print::name(&it.name, 19))?;
        }
    }
    Ok(())
}

impl Callers {
    pub async fn run(self) -> Result<()> {
        let ((mut backend, selection), limit) =
            (self.subject.open().await?, top::all_if_zero(self.limit));
        let mut request = GetCallersRequest { selection, function: self.function, limit };
        let mut answer = backend.callers(request.clone()).await?;
        print::warn_of(&answer.coverage);
        if answer.function.as_ref().is_none_or(|it| Weight::from(it.total).value() == 0) {
            request.function =
                find(&mut backend, request.selection.clone(), &request.function).await?;
            answer = backend.callers(request).await?;
        }
        print::answer(&answer, self.json, |out| table(&answer, out))
    }
}
