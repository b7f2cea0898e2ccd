//! One module for each command. Its `main` runs outside the namespace, and its job inside.

pub mod cost;
pub mod events;
pub mod history;
pub mod sleepers;
pub mod slowdown;
pub mod soak;
pub mod startup;
pub mod stress;

use anyhow::{Result, bail};
use serde_json::Value;

use crate::namespace::Job;

pub fn dispatch(name: &str, job: Value) -> Result<Value> {
    match name {
        cost::Cost::NAME => perform::<cost::Cost>(job),
        events::Events::NAME => perform::<events::Events>(job),
        history::History::NAME => perform::<history::History>(job),
        sleepers::Sleepers::NAME => perform::<sleepers::Sleepers>(job),
        slowdown::Slowdown::NAME => perform::<slowdown::Slowdown>(job),
        soak::Soak::NAME => perform::<soak::Soak>(job),
        startup::Startup::NAME => perform::<startup::Startup>(job),
        stress::Stress::NAME => perform::<stress::Stress>(job),
        _ => bail!("no job is called {name}"),
    }
}

fn perform<J: Job>(job: Value) -> Result<Value> {
    Ok(serde_json::to_value(serde_json::from_value::<J>(job)?.perform()?)?)
}
