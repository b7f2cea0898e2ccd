//! Markdown tables.

pub fn header(columns: &[&str]) {
    println!("\n| {} |", columns.join(" | "));
    println!("|{}", " --- |".repeat(columns.len()));
}

pub fn row(cells: &[String]) {
    println!("| {} |", cells.join(" | "));
}

pub fn number(value: Option<f64>, decimals: usize) -> String {
    value.map_or("–".into(), |value| format!("{value:.decimals$}"))
}

pub fn percent(fraction: Option<f64>) -> String {
    fraction.map_or("–".into(), |fraction| format!("{:.1}%", fraction * 100.0))
}

pub fn verdict(met: bool) -> &'static str {
    if met { "met" } else { "**missed**" }
}
