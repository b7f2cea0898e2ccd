//! What `live` draws: the values of a label, beside the functions of the chosen one.

use inflight_proto::v1::{self, GetTopResponse};
use ratatui::Frame;
use ratatui::layout::Constraint::{Fill, Length};
use ratatui::layout::{Layout, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Cell, Row, Table, TableState};

use super::recent::Recent;
use crate::cli::print::{self, shown};
use crate::formats::printable;
use crate::profile::Weight;

const KEYS: &str = " ↑↓ choose   t self or total   space pause   q quit";
const BAR_WIDTH: u16 = 10;

#[derive(Default)]
pub struct Screen {
    /// It stays chosen as the order changes. `None` is all of them.
    chosen: Option<String>,
    pub by_total: bool,
    pub is_paused: bool,
}

fn bar(part: Option<v1::Weight>, whole: Option<v1::Weight>) -> Cell<'static> {
    let [part, whole] = [part, whole].map(|it| Weight::from(it).value() as f64);
    let eighths = (8.0 * f64::from(BAR_WIDTH) * part / whole.max(1.0)).round() as usize;
    let tip = ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8];
    Cell::from("█".repeat(eighths / 8) + tip).yellow()
}

impl Screen {
    /// The row of the chosen value, after the row for all.
    fn position(&self, values: &GetTopResponse) -> Option<usize> {
        let Some(chosen) = &self.chosen else { return Some(0) };
        values.rows.iter().position(|row| row.name == *chosen).map(|index| index + 1)
    }

    pub fn move_by(&mut self, rows: isize, recent: &Recent) {
        let values = recent.values();
        let position = self.position(&values).unwrap_or(0).saturating_add_signed(rows);
        let index = position.min(values.rows.len()).checked_sub(1);
        self.chosen = index.map(|index| values.rows[index].name.clone());
    }

    pub fn draw(&self, frame: &mut Frame, recent: &Recent) {
        let [top, middle, bottom] =
            Layout::vertical([Length(1), Fill(1), Length(1)]).areas(frame.area());
        let [left, right] = Layout::horizontal([Fill(2), Fill(3)]).areas(middle);
        let values = recent.values();
        let paused = if self.is_paused { " (paused)" } else { "" };
        let heading = format!(" {}{paused}", print::heading(&values.coverage, values.total));
        frame.render_widget(Line::from(heading).bold(), top);
        frame.render_widget(Line::from(KEYS).dim(), bottom);
        self.draw_values(frame, left, &values, &recent.key);
        self.draw_functions(frame, right, recent);
    }

    fn draw_values(&self, frame: &mut Frame, area: Rect, values: &GetTopResponse, key: &str) {
        let duration = values.coverage.as_ref().map_or(0, |it| it.duration_nanoseconds).max(1);
        let row = |name: String, weight: Option<v1::Weight>| {
            let cpus = Weight::from(weight).nanoseconds as f64 / duration as f64;
            Row::new([format!("{cpus:6.2}").into(), bar(weight, values.total), name.into()])
        };
        let each = values.rows.iter().map(|it| row(shown(&it.name), it.total));
        let rows = [row("(all)".to_owned(), values.total)].into_iter().chain(each);
        let table = Table::new(rows, [Length(6), Length(BAR_WIDTH), Fill(1)])
            .header(Row::new(["  cpus", "", key]).dim())
            .row_highlight_style(Style::new().reversed())
            .block(Block::bordered());
        let mut state = TableState::default().with_selected(self.position(values));
        frame.render_stateful_widget(table, area, &mut state);
    }

    fn draw_functions(&self, frame: &mut Frame, area: Rect, recent: &Recent) {
        let top =
            recent.functions(self.chosen.as_deref(), self.by_total, area.height.max(1).into());
        let rows = top.rows.iter().map(|row| {
            let [own, total] =
                [row.self_, row.total].map(|it| print::percent(it, top.total).into());
            let ranked = if self.by_total { row.total } else { row.self_ };
            Row::new([own, total, bar(ranked, top.total), printable(&row.name).into()])
        });
        let title = self.chosen.as_deref().map_or("(all)".to_owned(), shown);
        let columns = if self.by_total { ["  self", "▾total"] } else { [" ▾self", " total"] };
        let table = Table::new(rows, [Length(6), Length(6), Length(BAR_WIDTH), Fill(1)])
            .header(Row::new([columns[0], columns[1], "", "function"]).dim())
            .block(Block::bordered().title(format!(" {title} ")));
        frame.render_widget(table, area);
    }
}
