//! Names of kernel addresses, asked of the kernel itself.
//!
//! Reading `/proc/kallsyms` takes 60 ms and megabytes to keep, goes stale as modules and BPF
//! programs come and go, and gives no addresses under `kptr_restrict`.

use std::ffi::CStr;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::Result;
use profiler_common::settings::{KERNEL_NAME_BATCH, KernelName};

use super::SharedWords;
use super::loader::Loader;
use super::syscall::{self, ProgramKind};

const ENTRY_WORDS: usize = size_of::<KernelName>() / 8;

pub struct KernelNames {
    printer: Printer,
    entries: SharedWords,
}

enum Printer {
    /// A program that fills in each entry's line.
    Program(OwnedFd),
    /// Before 5.13, the link of an iterator that prints them.
    Iterator(OwnedFd),
}

#[derive(Debug, PartialEq, Eq)]
pub struct KernelSymbol<'a> {
    pub name: &'a str,
    /// How far into the function the address is.
    pub offset: u32,
    pub module: Option<&'a str>,
}

impl KernelNames {
    pub(super) fn load(loader: &mut Loader, iterator: Option<u32>) -> Result<Self> {
        let program = match iterator {
            None => loader.program("write_names", ProgramKind::RawTracepoint)?,
            Some(id) => loader.program("print_name", ProgramKind::Iterator(id))?,
        };
        let map = loader.map("KERNEL_NAMES");
        let printer = match iterator {
            None => Printer::Program(program),
            Some(_) => {
                Printer::Iterator(syscall::link_iterator(program.as_fd(), map.fd().as_fd())?)
            }
        };
        let bytes = KERNEL_NAME_BATCH as usize * size_of::<KernelName>();
        Ok(Self { printer, entries: SharedWords::map(map.fd(), bytes)? })
    }

    /// Calls `found` once for each address, in order.
    pub fn resolve(
        &mut self,
        addresses: &[u64],
        mut found: impl FnMut(Option<KernelSymbol>),
    ) -> io::Result<()> {
        for batch in addresses.chunks(KERNEL_NAME_BATCH as usize) {
            let entries = self.entries.chunks_exact(ENTRY_WORDS);
            for (index, entry) in entries.clone().enumerate() {
                entry[0].store(batch.get(index).copied().unwrap_or(0), Ordering::Relaxed);
            }
            let text = match &self.printer {
                Printer::Program(program) => {
                    syscall::run_once(program.as_fd())?;
                    entries.take(batch.len()).map(line_of).collect()
                }
                Printer::Iterator(link) => {
                    io::read_to_string(File::from(syscall::start_iterator(link.as_fd())?))?
                }
            };
            let mut lines = text.lines();
            batch.iter().for_each(|_| found(lines.next().and_then(parse)));
        }
        Ok(())
    }
}

fn line_of(entry: &[AtomicU64]) -> String {
    let words: [u64; ENTRY_WORDS] = std::array::from_fn(|at| entry[at].load(Ordering::Relaxed));
    let entry: KernelName = bytemuck::cast(words);
    let line = CStr::from_bytes_until_nul(&entry.line).unwrap_or_default().to_string_lossy();
    line.trim_end().to_owned() + "\n"
}

/// Reads `name+0x1f/0x80 [module]`, whose offset is that of the next byte.
fn parse(line: &str) -> Option<KernelSymbol<'_>> {
    let (name, rest) = line.split_once("+0x")?;
    let offset = u32::from_str_radix(rest.split_once('/')?.0, 16).ok()?.checked_sub(1)?;
    let module = rest.split_once('[').and_then(|(_, module)| module.split([']', ' ']).next());
    Some(KernelSymbol { name, offset, module })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_give_names_offsets_and_modules() {
        let symbol = |name, offset, module| Some(KernelSymbol { name, offset, module });
        assert_eq!(parse("do_exit+0x1/0x9a0"), symbol("do_exit", 0, None));
        assert_eq!(
            parse("nft_do_chain+0x21/0x40 [nf_tables]"),
            symbol("nft_do_chain", 32, Some("nf_tables"))
        );
        assert_eq!(parse("0xffffffffc0001000"), None);
    }
}
