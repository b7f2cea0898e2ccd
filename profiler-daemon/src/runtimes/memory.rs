//! Reading a live process. Any read may block, and any value may be hostile.

use std::io;

use bytemuck::Pod;
use foldhash::HashMap;

/// Nearby fields then cost one system call, and a line never straddles a page.
const LINE_BYTES: usize = 1024;
const MAX_LINES: usize = 512;
const MAX_TEXT_BYTES: usize = 1024;
/// About a second of them. Structures that lead round in circles get no further.
const MAX_READS: u32 = 1 << 20;

/// It remembers what it has read, so it is made anew for each batch of samples.
pub struct Memory {
    pid: u32,
    lines: HashMap<u64, Option<Box<[u8; LINE_BYTES]>>>,
    reads_left: u32,
    pub is_denied: bool,
}

impl Memory {
    pub fn of(pid: u32) -> Self {
        Self { pid, lines: HashMap::default(), reads_left: MAX_READS, is_denied: false }
    }

    pub fn forget(&mut self) {
        self.lines.clear();
    }

    pub fn read_once(&mut self, address: u64, buffer: &mut [u8]) -> Option<()> {
        self.reads_left = self.reads_left.checked_sub(1)?;
        #[cfg(test)]
        if self.pid == super::fuzzing::MADE_UP_PID {
            return super::fuzzing::read(address, buffer);
        }
        let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
        let remote = libc::iovec { iov_base: address as _, iov_len: buffer.len() };
        // SAFETY: the local vector is the buffer, and the kernel checks the remote one.
        let len = unsafe { libc::process_vm_readv(self.pid as i32, &local, 1, &remote, 1, 0) };
        self.is_denied |=
            len < 0 && io::Error::last_os_error().kind() == io::ErrorKind::PermissionDenied;
        (len == buffer.len() as isize).then_some(())
    }

    /// The bytes from an address to the end of its line.
    fn line_from(&mut self, address: u64) -> Option<&[u8]> {
        let offset = address as usize % LINE_BYTES;
        let start = address - offset as u64;
        if !self.lines.contains_key(&start) {
            if self.lines.len() >= MAX_LINES {
                self.lines.clear();
            }
            let mut line = Box::new([0; LINE_BYTES]);
            let line = self.read_once(start, &mut *line).map(|()| line);
            self.lines.insert(start, line);
        }
        self.lines[&start].as_ref().map(|line| &line[offset..])
    }

    pub fn read(&mut self, mut address: u64, mut buffer: &mut [u8]) -> Option<()> {
        while !buffer.is_empty() {
            let line = self.line_from(address)?;
            let part = buffer.split_off_mut(..line.len().min(buffer.len()))?;
            part.copy_from_slice(&line[..part.len()]);
            address = address.wrapping_add(part.len() as u64);
        }
        Some(())
    }

    pub fn get<T: Pod>(&mut self, base: u64, offset: impl Into<u64>) -> Option<T> {
        let mut value = T::zeroed();
        self.read(base.wrapping_add(offset.into()), bytemuck::bytes_of_mut(&mut value))?;
        Some(value)
    }

    pub fn word(&mut self, base: u64, offset: impl Into<u64>) -> Option<u64> {
        self.get(base, offset)
    }

    /// `len` must have been bounded.
    pub fn bytes(&mut self, address: u64, len: usize) -> Option<Vec<u8>> {
        let mut bytes = vec![0; len];
        self.read(address, &mut bytes).map(|()| bytes)
    }

    /// The bytes from an address on, for as long as they can be read.
    pub fn stream(&mut self, address: u64, at_most: usize) -> impl Iterator<Item = u8> {
        (0..at_most as u64).map_while(move |offset| self.get(address, offset))
    }

    /// One that ends in a zero byte.
    pub fn text(&mut self, address: u64) -> Option<String> {
        let mut bytes = Vec::new();
        while bytes.len() < MAX_TEXT_BYTES {
            let line = self.line_from(address.wrapping_add(bytes.len() as u64))?;
            let end = memchr::memchr(0, line);
            bytes.extend(&line[..end.unwrap_or(line.len())]);
            if end.is_some() {
                return Some(String::from_utf8_lossy(&bytes).into());
            }
        }
        None
    }
}
