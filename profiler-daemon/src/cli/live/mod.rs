//! `inflight live`.

mod recent;
mod screen;

use std::io::{IsTerminal, stdout};
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Args;
use inflight_proto::v1::{LabelMatcher, WatchRequest};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use tokio::sync::mpsc;

use self::recent::Recent;
use super::Socket;
use super::signals::Signals;
use crate::api::client::{Client, Windows};
use crate::query::{self, parse_matcher};

#[derive(Args)]
pub struct Live {
    #[command(flatten)]
    socket: Socket,
    /// Only samples whose labels match, as in KEY=VALUE, KEY!=VALUE or KEY=~REGEX; may be repeated
    #[arg(short, long = "label", value_name = "MATCHER", value_parser = parse_matcher)]
    labels: Vec<LabelMatcher>,
    /// The label whose values are listed
    #[arg(long, value_name = "KEY", default_value = "process")]
    by: String,
    /// How often to update
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = query::time::duration)]
    interval: Duration,
    /// How much of the recent past is summed
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = query::time::duration)]
    over: Duration,
    /// Print a line of JSON at each update, and draw nothing
    #[arg(long)]
    json: bool,
}

impl Live {
    pub async fn run(self) -> Result<()> {
        ensure!(
            self.json || stdout().is_terminal(),
            "it needs a terminal; without one, pass --json"
        );
        let key = self.by.trim().to_lowercase();
        let request = WatchRequest {
            matchers: self.labels,
            group_by: vec![key.clone()],
            interval: self.interval.try_into().ok(),
        };
        let windows = Client::connect(&self.socket.path).await?.watch(request).await?;
        let (recent, mut signals) = (Recent::new(key, self.over), Signals::catch()?);
        let shown = async {
            if self.json {
                return print_each(windows, recent).await;
            }
            draw_each(&mut ratatui::try_init()?, windows, recent).await
        };
        let outcome = tokio::select! {
            outcome = shown => outcome,
            _ = signals.next() => Ok(()),
        };
        if !self.json {
            ratatui::restore();
        }
        outcome
    }
}

async fn print_each(mut windows: Windows, mut recent: Recent) -> Result<()> {
    loop {
        recent.add(windows.next().await?);
        let values = recent.values();
        let rows = values.rows.iter().take(20).map(|row| {
            let functions = recent.functions(Some(&row.name), false, 5).rows;
            serde_json::json!({ "name": row.name, "total": row.total, "functions": functions })
        });
        let (coverage, rows) = (&values.coverage, rows.collect::<Vec<_>>());
        super::print::json_line(
            &serde_json::json!({ "coverage": coverage, "total": values.total, "rows": rows }),
        )?;
    }
}

async fn draw_each(
    terminal: &mut DefaultTerminal,
    mut windows: Windows,
    mut recent: Recent,
) -> Result<()> {
    let (sender, mut events) = mpsc::channel(16);
    std::thread::spawn(
        move || while event::read().is_ok_and(|it| sender.blocking_send(it).is_ok()) {},
    );
    let mut screen = screen::Screen::default();
    loop {
        // A window arrives in several messages, so the wait for it must outlive a key.
        let mut next = std::pin::pin!(windows.next());
        let window = loop {
            terminal.draw(|frame| screen.draw(frame, &recent))?;
            let key = tokio::select! {
                window = &mut next => break window?,
                event = events.recv() => match event {
                    Some(Event::Key(key)) => key,
                    Some(_) => continue,
                    None => return Ok(()),
                },
            };
            match key.code {
                KeyCode::Char('q') | KeyCode::Esc => return Ok(()),
                KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => {
                    return Ok(());
                }
                KeyCode::Down | KeyCode::Char('j') => screen.move_by(1, &recent),
                KeyCode::Up | KeyCode::Char('k') => screen.move_by(-1, &recent),
                KeyCode::Char('t') => screen.by_total ^= true,
                KeyCode::Char(' ') => screen.is_paused ^= true,
                _ => {}
            }
        };
        if !screen.is_paused {
            recent.add(window);
        }
    }
}
