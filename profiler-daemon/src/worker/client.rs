//! The daemon's side of a worker. It starts one when asked, and another if that one fails.

use std::collections::VecDeque;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use foldhash::HashSet;
use profiler_common::frame::FileId;
use rustix::event::{PollFd, PollFlags, Timespec, epoll, poll};
use rustix::net::{RecvFlags, recv};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::Service;
use super::blame::{Blame, Fate};
use super::protocol::{self, LENGTH_BYTES, Request};
use crate::process::Binary;
use crate::{clock, memory_limit};

const MAX_ANSWER_BYTES: usize = 64 << 20;
const LEAST_HEAP_BYTES: usize = 16 << 20;
const READ_BYTES: usize = 32 << 10;
/// A worker that has had no question for this long is stopped, which frees all that it holds.
const IDLE: u64 = 300 * clock::SECOND;

/// The PIDs of the workers, whose cost is the daemon's.
pub fn running() -> MutexGuard<'static, Vec<u32>> {
    static RUNNING: Mutex<Vec<u32>> = Mutex::new(Vec::new());
    crate::lock(&RUNNING)
}

/// The worker crashed, ran out of memory or missed its deadline on a question about this file.
/// The later questions are lost with it.
#[derive(Debug)]
pub struct Failure {
    pub file: FileId,
    /// If not, it is worth asking again.
    pub is_to_blame: bool,
}

/// A file, and the answer about it, which is `None` if the file cannot be read.
type Reply<S> = (FileId, Option<<S as Service>::Answer>);

pub struct Client<S: Service> {
    program: PathBuf,
    deadline: u64,
    poller: Option<Arc<OwnedFd>>,
    process: Option<Process>,
    /// The files of the unanswered questions, oldest first.
    asked: VecDeque<FileId>,
    /// When the worker last answered, or got work after having none.
    last_activity: u64,
    blame: Blame,
    /// The CPU time of the workers before this one.
    spent: u64,
    service: std::marker::PhantomData<fn() -> S>,
}

struct Process {
    child: Option<Child>,
    socket: UnixStream,
    inbox: Vec<u8>,
    has_file: HashSet<FileId>,
}

impl<S: Service> Client<S> {
    /// `program` is the `inflight` binary. `poller`, if any, becomes readable with an answer.
    pub fn new(program: PathBuf, deadline: u64, poller: Option<Arc<OwnedFd>>) -> Self {
        let (asked, service) = (VecDeque::new(), std::marker::PhantomData);
        Self {
            program,
            deadline,
            poller,
            process: None,
            asked,
            last_activity: 0,
            blame: Blame::default(),
            spent: 0,
            service,
        }
    }

    pub fn cpu_time(&self) -> u64 {
        let child = self.process.as_ref().and_then(|it| it.child.as_ref());
        self.spent + child.map_or(0, |it| clock::of_process(it.id()))
    }

    /// Frees all that the worker holds, unless it owes an answer.
    pub fn evict(&mut self) {
        if self.asked.is_empty() {
            self.end_process();
        }
    }

    fn end_process(&mut self) -> Option<ExitStatus> {
        self.spent = self.cpu_time();
        self.process.take()?.end()
    }

    pub fn unanswered(&self) -> usize {
        self.asked.len()
    }

    /// When [`Self::try_answer`] will give up on the oldest question.
    pub fn due(&self) -> Option<u64> {
        self.asked.front().map(|_| self.last_activity + self.deadline)
    }

    /// Whether the running worker has been handed this file.
    pub fn has_file(&self, file: FileId) -> bool {
        self.process.as_ref().is_some_and(|process| process.has_file.contains(&file))
    }

    /// Sends a question. Any error comes out of [`Self::try_answer`], in its turn.
    pub fn ask(&mut self, binary: &Binary, question: S::Question, attached: &[BorrowedFd]) {
        if self.asked.is_empty() {
            self.last_activity = clock::monotonic();
            if self.process.as_mut().is_some_and(Process::has_died) {
                self.end_process();
            }
        }
        let is_first = self.asked.is_empty();
        self.asked.push_back(binary.id);
        if self.process.is_none() && is_first {
            let started = Process::start(&self.program, S::NAME, self.poller.as_deref());
            self.process =
                started.inspect_err(|error| log::error!("cannot start a worker: {error}")).ok();
        }
        let Some(process) = &mut self.process else { return };
        let handed = binary.content.as_ref().filter(|_| process.has_file.insert(binary.id));
        let files: Vec<_> =
            attached.iter().copied().chain(handed.map(|it| it.readable.as_fd())).collect();
        let stamp = handed.and_then(|it| it.readable_stamp());
        let request =
            Request { file: binary.id.0, stamp, forget: Vec::new(), question: Some(question) };
        process.send(&request, &files);
    }

    /// Has the worker close these files. Stops it if it has long been idle.
    pub fn forget(&mut self, is_released: impl Fn(FileId) -> bool) {
        if clock::monotonic() - self.last_activity > IDLE {
            self.evict();
        }
        let Some(process) = &mut self.process else { return };
        let forget: Vec<u32> =
            process.has_file.extract_if(|id| is_released(*id)).map(|id| id.0).collect();
        if !forget.is_empty() {
            process.send(
                &Request::<S::Question> { file: 0, stamp: None, forget, question: None },
                &[],
            );
        }
    }

    /// The answer to the oldest question if it has come.
    pub fn try_answer(&mut self) -> Result<Option<Reply<S>>, Failure> {
        let Some(&file) = self.asked.front() else {
            // A worker that dies while idle would keep its poller awake.
            if self.process.as_mut().is_some_and(Process::has_died) {
                self.end_process();
            }
            return Ok(None);
        };
        let message = self.process.as_mut().map_or(Ok(None), Process::take_message);
        let now = clock::monotonic();
        match message {
            Ok(Some(answer)) => {
                self.asked.pop_front();
                self.last_activity = now;
                Ok(Some((file, answer)))
            }
            Ok(None) if now < self.last_activity + self.deadline => Ok(None),
            failed => {
                let was_stopped = self.process.as_ref().is_none_or(Process::is_stopped);
                let signal = self.end_process().and_then(|it| it.signal());
                let fate = match failed {
                    Ok(_) if !was_stopped => Fate::TooSlow,
                    Err(_) if signal != Some(libc::SIGKILL) => Fate::Crashed,
                    _ => Fate::Disturbed,
                };
                self.asked.clear();
                Err(Failure { file, is_to_blame: self.blame.falls_on(file, fate) })
            }
        }
    }

    /// Asks, and blocks for the answer.
    pub fn call(
        &mut self,
        binary: &Binary,
        question: S::Question,
        attached: &[BorrowedFd],
    ) -> Result<Option<S::Answer>, Failure> {
        self.ask(binary, question, attached);
        loop {
            if let Some(due) = self.due() {
                let left = Duration::from_nanos(due.saturating_sub(clock::monotonic()));
                let socket = self.process.as_ref().map(|it| PollFd::new(&it.socket, PollFlags::IN));
                // An interrupted wait only comes round again.
                let _ = poll({ socket }.as_mut_slice(), Timespec::try_from(left).ok().as_ref());
            }
            if let Some((_, answer)) = self.try_answer()? {
                return Ok(answer);
            }
        }
    }
}

impl Process {
    fn start(program: &PathBuf, service: &str, poller: Option<&OwnedFd>) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        // Questions fit in the socket's buffer, so only a worker that is stuck can reach this.
        socket.set_write_timeout(Some(Duration::from_millis(100)))?;
        if let Some(poller) = poller {
            epoll::add(poller, &socket, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
        }
        // In a group of its own, so that Ctrl-C leaves it to finish the profile.
        let child = Command::new(program)
            .arg0("inflight")
            .args(["worker", service, &memory_limit::share(2).max(LEAST_HEAP_BYTES).to_string()])
            .env_clear()
            .current_dir("/")
            .process_group(0)
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        running().push(child.id());
        Ok(Self { child: Some(child), socket, inbox: Vec::new(), has_file: HashSet::default() })
    }

    fn send(&self, request: &impl serde::Serialize, files: &[BorrowedFd]) {
        if protocol::send(&self.socket, request, files).is_err() {
            // The next read then fails, after the answers that did come.
            let _ = self.socket.shutdown(std::net::Shutdown::Both);
        }
    }

    /// Only for a worker that owes no answer.
    fn has_died(&mut self) -> bool {
        !matches!(self.take_message::<()>(), Ok(None)) || !self.inbox.is_empty()
    }

    fn take_message<T: serde::de::DeserializeOwned>(&mut self) -> io::Result<Option<T>> {
        loop {
            if let Some((len, body)) = self.inbox.split_first_chunk::<LENGTH_BYTES>() {
                let len = u32::from_ne_bytes(*len) as usize;
                if len > MAX_ANSWER_BYTES {
                    return Err(io::ErrorKind::InvalidData.into());
                }
                if let Some(body) = body.get(..len) {
                    let message = postcard::from_bytes(body).map_err(io::Error::other)?;
                    self.inbox.drain(..LENGTH_BYTES + len);
                    self.inbox.shrink_to(4 * READ_BYTES);
                    return Ok(Some(message));
                }
            }
            self.inbox.reserve(READ_BYTES);
            match recv(
                &self.socket,
                rustix::buffer::spare_capacity(&mut self.inbox),
                RecvFlags::DONTWAIT,
            ) {
                Ok((0, _)) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(_) => {}
                Err(rustix::io::Errno::AGAIN) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
        }
    }

    fn is_stopped(&self) -> bool {
        let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG;
        let stop = |child| waitid(WaitId::Pid(Pid::from_child(child)), options).ok()?;
        self.child.as_ref().and_then(stop).is_some()
    }

    fn end(&mut self) -> Option<ExitStatus> {
        let mut child = self.child.take()?;
        running().retain(|&pid| pid != child.id());
        // Without CAP_KILL this fails, and the worker leaves when it finds its socket closed.
        let _ = child.kill();
        let _ = self.socket.shutdown(std::net::Shutdown::Both);
        // One that is stuck in a file system may never die, so wait for it only briefly here.
        let (done, reaped) = std::sync::mpsc::channel();
        let _ = std::thread::Builder::new().spawn(move || done.send(child.wait()));
        reaped.recv_timeout(Duration::from_millis(50)).ok()?.ok()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.end();
    }
}
