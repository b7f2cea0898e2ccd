//! Messages between the daemon and a worker: a length, then postcard's encoding. Descriptors ride
//! on a message's first byte.

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recvmsg, sendmsg,
};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::process::Stamp;

pub const LENGTH_BYTES: usize = 4;
const MAX_FILES: usize = 8;

#[derive(Serialize, Deserialize)]
pub struct Request<Q> {
    pub file: u32,
    /// Comes with the file's descriptor, the first time that a worker is asked about it.
    pub stamp: Option<Stamp>,
    pub forget: Vec<u32>,
    pub question: Option<Q>,
}

/// Gives its length.
pub fn send(
    socket: &UnixStream,
    message: &impl Serialize,
    files: &[BorrowedFd],
) -> io::Result<usize> {
    let mut bytes =
        postcard::to_extend(message, vec![0; LENGTH_BYTES]).map_err(io::Error::other)?;
    let len = (bytes.len() - LENGTH_BYTES) as u32;
    bytes[..LENGTH_BYTES].copy_from_slice(&len.to_ne_bytes());
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(files));
    }
    let sent = sendmsg(socket, &[IoSlice::new(&bytes)], &mut control, SendFlags::NOSIGNAL)?;
    { socket }.write_all(&bytes[sent..]).map(|()| bytes.len())
}

/// Blocks for the next message. `None` once the other side has closed.
pub fn receive<T: DeserializeOwned>(socket: &UnixStream) -> io::Result<Option<(T, Vec<OwnedFd>)>> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_FILES))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut len = [0; LENGTH_BYTES];
    if recvmsg(socket, &mut [IoSliceMut::new(&mut len)], &mut control, RecvFlags::WAITALL)?.bytes
        == 0
    {
        return Ok(None);
    }
    let mut files = Vec::new();
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(rights) = message {
            files.extend(rights);
        }
    }
    let mut bytes = vec![0; u32::from_ne_bytes(len) as usize];
    { socket }.read_exact(&mut bytes)?;
    Ok(Some((postcard::from_bytes(&bytes).map_err(io::Error::other)?, files)))
}
