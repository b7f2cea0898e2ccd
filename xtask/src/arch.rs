//! The architectures that inflight runs on.

use std::fmt;

use anyhow::{Context, Result};
use clap::ValueEnum;

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum Arch {
    #[value(name = "x86_64")]
    X86_64,
    Aarch64,
}

impl Arch {
    pub const ALL: [Self; 2] = [Self::X86_64, Self::Aarch64];

    pub fn host() -> Result<Self> {
        Self::ALL.into_iter().find(|arch| arch.is_host()).context("not an x86-64 or arm64 machine")
    }

    pub fn is_host(self) -> bool {
        self.to_string() == std::env::consts::ARCH
    }

    pub fn rust_target(self) -> String {
        format!("{self}-unknown-linux-gnu")
    }

    /// The prefix of Debian's compilers and binutils, and the name of its library folder.
    pub fn gnu_triplet(self) -> String {
        format!("{self}-linux-gnu")
    }

    pub fn debian_name(self) -> &'static str {
        match self {
            Self::X86_64 => "amd64",
            Self::Aarch64 => "arm64",
        }
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::X86_64 => "x86_64",
            Self::Aarch64 => "aarch64",
        })
    }
}
