//! The main loop of a worker.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;

use anyhow::Result;
use foldhash::HashMap;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::protocol::{self, Request};
use super::sandbox;
use crate::process::Stamp;
use crate::{clock, heap};

const SHRINK_INTERVAL: u64 = 30 * clock::SECOND;
/// The heap would keep the room that such a one took, and that counts against the daemon's limit.
const LARGE_ANSWER_BYTES: usize = 256 << 10;

/// What a worker knows of one file, and the questions that it answers about it.
pub trait Service: Sized {
    /// The argument of `inflight worker` that runs it.
    const NAME: &'static str;
    type Question: Serialize + DeserializeOwned;
    type Answer: Serialize + DeserializeOwned;

    fn open(file: &OwnedFd) -> Option<Self>;

    /// `attached` are the further files that came with the question.
    fn answer(&mut self, question: Self::Question, attached: Vec<OwnedFd>) -> Self::Answer;

    /// Drops what is no longer worth its memory, and says whether there was any.
    fn shrink(&mut self, _now: u64) -> bool {
        false
    }
}

/// Answers on standard input, which is a socket, until the daemon closes it.
pub fn serve<S: Service>(heap_bytes: u64) -> Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    rustix::thread::set_name(&CString::new(format!("inflight-{}", S::NAME))?)?;
    sandbox::enter(heap_bytes)?;
    let mut files: HashMap<u32, (S, OwnedFd, Stamp)> = HashMap::default();
    let mut shrunk = clock::monotonic();
    while let Some((request, mut attached)) = protocol::receive::<Request<S::Question>>(&socket)? {
        for file in &request.forget {
            files.remove(file);
        }
        if let Some(stamp) = request.stamp
            && let Some(file) = attached.pop()
            && let Some(service) = S::open(&file)
        {
            files.insert(request.file, (service, file, stamp));
        }
        let Some(question) = request.question else { continue };
        // Of a file that has been rewritten, no answer is better than the new content's.
        let answer = files.get_mut(&request.file).and_then(|(service, file, stamp)| {
            let is_intact = || Stamp::of(file.as_fd()) == Some(*stamp);
            is_intact().then(|| service.answer(question, attached)).filter(|_| is_intact())
        });
        if protocol::send(&socket, &{ answer }, &[])? > LARGE_ANSWER_BYTES {
            heap::release_free_memory();
        }
        let now = clock::monotonic();
        if now > shrunk + SHRINK_INTERVAL {
            shrunk = now;
            if files.values_mut().map(|it| usize::from(it.0.shrink(now))).sum::<usize>() != 0 {
                heap::release_free_memory();
            }
        }
    }
    Ok(())
}
