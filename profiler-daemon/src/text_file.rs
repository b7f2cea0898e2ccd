//! Small files that people write: settings, tokens and headers.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;

const MAX_BYTES: u64 = 1 << 20;

pub fn read(path: &Path) -> Result<String> {
    let read = || {
        // A FIFO would block.
        let metadata = path.metadata()?;
        ensure!(
            metadata.is_file() && metadata.len() <= MAX_BYTES,
            "it must be a plain file of at most 1 MiB"
        );
        let mut text = String::new();
        DecodeReaderBytesBuilder::new()
            .strip_bom(true)
            .build(File::open(path)?)
            .read_to_string(&mut text)?;
        Ok(text)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// With their numbers, and without blank ones and comments.
pub fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    (1..).zip(text.lines().map(str::trim)).filter(|it| !it.1.is_empty() && !it.1.starts_with('#'))
}
