//! Asks a worker where to put probes.

use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use profiler_common::frame::FileId;

use super::names::{Answer, Names, Question};
use super::sites::{Sites, Sought};
use super::{debug_files, namer};
use crate::process::Binary;
use crate::worker::Client;

pub struct Finder {
    worker: Client<Names>,
    last_id: u32,
}

impl Finder {
    pub fn new(program: PathBuf) -> Self {
        Self { worker: Client::new(program, namer::DEADLINE, None), last_id: 0 }
    }

    pub fn open(&mut self, path: &Path) -> Option<Binary> {
        self.worker.forget(|_| true);
        self.last_id = self.last_id.wrapping_add(1);
        Binary::open(FileId(self.last_id), path)
    }

    pub fn find(&mut self, binary: &Binary, sought: &Sought) -> Sites {
        if !self.worker.has_file(binary.id)
            && let Ok(Some(Answer::Description(description))) =
                self.worker.call(binary, Question::Describe, &[])
        {
            for file in debug_files::local(binary, &description) {
                let _ = self.worker.call(binary, Question::UseDebugFile, &[file.as_fd()]);
            }
        }
        match self.worker.call(binary, Question::Find(sought.clone()), &[]) {
            Ok(Some(Answer::Sites(sites))) => sites,
            _ => Sites::default(),
        }
    }
}
