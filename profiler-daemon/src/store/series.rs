//! A segment's series: its distinct sets of labels, without `pid`. They are kept apart from its
//! code, which a timeline does not need.
//!
//! A chunk is the number of series before it, and then the text of each.

use super::bytes::{Cursor, Put};
use crate::profile::Texts;

pub fn encode(before: u32, series: &Texts) -> Vec<u8> {
    let mut out = Vec::new();
    if series.count() != 0 {
        out.number(before);
        series.iter().for_each(|text| out.bytes(text.as_bytes()));
    }
    out
}

pub fn decode(chunk: &[u8], series: &mut Texts) -> Option<()> {
    let mut cursor = Cursor(chunk);
    (chunk.is_empty() || cursor.number()? == series.count()).then_some(())?;
    while !cursor.0.is_empty() {
        series.push(cursor.text()?);
    }
    Some(())
}
