//! Counts the samples in a profile that are complete. One rule judges every profiler.

mod debug_symbols;
pub mod folded;
pub mod otlp;
pub mod perf_script;
pub mod pprof;

use std::io::Read;

use anyhow::Result;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Tally {
    pub samples: u64,
    pub complete: u64,
}

impl Tally {
    /// A stack is complete if it reaches an entry point, and is not marked as lacking frames.
    fn add<'a>(&mut self, frames: impl IntoIterator<Item = &'a str>, count: u64) {
        let (mut rooted, mut truncated) = (false, false);
        for frame in frames {
            rooted |= is_entry_point(frame);
            truncated |= ["[truncated", "[unreadable ", "[no "].iter().any(|it| frame.contains(it));
        }
        self.samples += count;
        if rooted && !truncated {
            self.complete += count;
        }
    }

    /// Complete samples as a share of those due, so that a dropped sample counts against it.
    pub fn coverage(self, workload_cpu_s: f64, hz: u32) -> f64 {
        self.complete as f64 / (workload_cpu_s * f64::from(hz))
    }
}

/// Whether a function starts a process or a thread, or is on the kernel's way into or out of
/// one, where there is no user stack.
fn is_entry_point(frame: &str) -> bool {
    // Profilers add suffixes such as `_[k]`, `@GLIBC_2.34` and `.abi0`.
    let frame = frame.split_once("_[").map_or(frame, |(name, _)| name);
    let name = frame.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap_or(frame);
    let bare = name.trim_start_matches('_');
    let bare = bare.strip_prefix("GI_").map_or(bare, |alias| alias.trim_start_matches('_'));
    matches!(name, "_start" | "_dl_init" | "libc_start_main_stage2" | "start_thread")
        || matches!(name, "bprm_execve" | "do_exit" | "ret_from_fork")
        || matches!(bare, "clone" | "clone3")
        || name.starts_with("_dl_start")
        || name.starts_with("__libc_start_")
        || matches!(frame, "runtime.goexit" | "runtime.goexit.abi0")
}

fn gunzip(data: &[u8]) -> Result<Vec<u8>> {
    let mut plain = Vec::new();
    flate2::read::GzDecoder::new(data).read_to_end(&mut plain)?;
    Ok(plain)
}

#[cfg(test)]
mod tests {
    use super::is_entry_point;

    #[test]
    fn entry_points_are_whole_names() {
        for name in ["_start", "do_exit_[k]", "__GI___clone3", "__libc_start_main@@GLIBC_2.34"] {
            assert!(is_entry_point(name), "{name}");
        }
        for name in ["main", "_start_up", "kernel_clone_[k]", "clone_item", "a::clone", ""] {
            assert!(!is_entry_point(name), "{name}");
        }
    }
}
