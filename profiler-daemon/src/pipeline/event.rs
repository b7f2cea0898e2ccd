//! What a pipeline measures, by the name that users give it.

use std::ffi::CString;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use inflight_proto::v1::GetCapabilitiesResponse;

use crate::capture::tracepoints::{self, Tracefs};
use crate::capture::{PERF_EVENTS, Trigger, hooks, perf};
use crate::symbols::{Sought, nearest};

pub const CPU: &str = "cpu";
pub const OFF_CPU: &str = "off-cpu";
pub const WALL: &str = "wall";
pub const ALLOC: &str = "alloc";
pub const THREADS: &str = "threads";
const KINDS: [(&str, Trigger); 5] = [
    (CPU, Trigger::Clock),
    (OFF_CPU, Trigger::Waits),
    (WALL, Trigger::ClockAndWaits),
    (ALLOC, Trigger::Allocations),
    (THREADS, Trigger::Threads),
];

#[derive(Clone, Debug)]
pub struct Event {
    pub name: String,
    pub trigger: Trigger,
    /// For uprobes.
    pub place: Option<(PathBuf, Sought)>,
}

impl Default for Event {
    fn default() -> Self {
        Self { name: CPU.to_owned(), trigger: Trigger::Clock, place: None }
    }
}

pub fn did_you_mean(near: &[String]) -> String {
    if near.is_empty() {
        String::new()
    } else {
        format!("; did you mean {}?", near.join(", ").replace(char::is_control, "\u{fffd}"))
    }
}

/// The names that work on this host, but for those of tracepoints and of places in files.
fn supported() -> Vec<String> {
    let kinds = KINDS.iter().filter(|it| match it.1 {
        Trigger::Waits | Trigger::ClockAndWaits => hooks::can_see_waits(),
        Trigger::Allocations => hooks::has_uprobes(),
        _ => true,
    });
    let counted = PERF_EVENTS.iter().filter(|it| perf::is_supported(it)).map(|it| it.name);
    kinds.map(|it| it.0).chain(counted).map(str::to_owned).collect()
}

pub fn names() -> impl Iterator<Item = String> {
    supported().into_iter().chain(tracepoints::all())
}

pub fn capabilities() -> GetCapabilitiesResponse {
    GetCapabilitiesResponse {
        events: supported(),
        tracepoints: tracepoints::all(),
        has_uprobes: hooks::has_uprobes(),
        recorded_events: Vec::new(),
    }
}

/// A path, or a program on `PATH`.
fn file(name: &str) -> Option<PathBuf> {
    let folders = std::env::var_os("PATH").filter(|_| !name.contains('/')).unwrap_or_default();
    let on_path = std::env::split_paths(&folders).map(|it| it.join(name));
    on_path.chain([name.into()]).find(|it| it.is_file()).and_then(|it| std::path::absolute(it).ok())
}

impl Event {
    /// A function with no file is sought in `command`.
    pub fn parse(text: &str, command: Option<&Path>) -> Result<Self> {
        let name = text.trim().to_owned();
        let plain = name.to_lowercase();
        let perf = PERF_EVENTS.into_iter().map(|it| (it.name, Trigger::Perf(it)));
        if let Some((name, trigger)) = KINDS.into_iter().chain(perf).find(|it| it.0 == plain) {
            let is_supported = !matches!(&trigger, Trigger::Perf(it) if !perf::is_supported(it));
            ensure!(
                is_supported,
                "this machine cannot count {name}: its processor's counters are not available"
            );
            return Ok(Self { name: name.to_owned(), trigger, place: None });
        }
        let (rest, sought): (_, fn(String) -> Sought) =
            name.strip_prefix("usdt:").map_or((&*name, Sought::Function), |it| (it, Sought::Usdt));
        let in_file = |path, what: &str| {
            Ok(Self {
                name: name.clone(),
                trigger: Trigger::Uprobes,
                place: Some((path, sought(what.to_owned()))),
            })
        };
        let (first, second) =
            rest.split_once(':').filter(|it| !it.1.starts_with(':')).unwrap_or(("", rest));
        let raw = || {
            tracepoints::raw()
                .iter()
                .any(|it| it == second)
                .then(|| CString::new(second).ok().map(Trigger::RawTracepoint))?
        };
        let listed = || Tracefs::open()?.id(&name).map(Trigger::Tracepoint);
        if !first.contains('/')
            && let Some(trigger) = raw().or_else(listed)
        {
            return Ok(Self { trigger, place: None, name });
        }
        match (file(first), command.and_then(|it| file(it.to_str()?))) {
            (Some(path), _) => in_file(path, second),
            (None, _) if first.contains('/') => bail!("there is no file {first:?}"),
            (None, Some(path)) if first.is_empty() || name.starts_with("usdt:") => {
                in_file(path, rest)
            }
            _ => {
                let near = nearest(&name, names());
                bail!(
                    "there is no event {name:?}, and a function is written FILE:NAME{}",
                    did_you_mean(&near)
                )
            }
        }
    }
}
