//! Keeps the events open on every CPU that is online.

use std::collections::BTreeMap;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use anyhow::{Context, Result, anyhow};
use rustix::event::epoll;

use super::perf::{self, SidebandRing};
use super::sideband::{Event, Merger};
use super::{Options, PerfEvent};

struct Cpu {
    sideband: SidebandRing,
    clock: Option<OwnedFd>,
}

pub struct Cpus {
    /// None if nothing is counted on each CPU by itself.
    pub program: Option<OwnedFd>,
    pub frequency: u32,
    /// In place of the clock.
    event: Option<PerfEvent>,
    has_stacks: bool,
    online: BTreeMap<u32, Cpu>,
    merger: Merger,
}

pub fn online() -> Result<Vec<u32>> {
    aya::util::online_cpus().map_err(|(path, error)| anyhow!("cannot read {path}: {error}"))
}

/// One more than the highest number that a CPU can ever have.
pub fn possible() -> Result<u32> {
    const PATH: &str = "/sys/devices/system/cpu/possible";
    let list = std::fs::read_to_string(PATH).with_context(|| format!("cannot read {PATH}"))?;
    Ok(list.trim().rsplit(['-', ',']).next().unwrap_or_default().parse::<u32>()? + 1)
}

impl Cpus {
    pub fn new(program: Option<OwnedFd>, options: &Options, event: Option<PerfEvent>) -> Self {
        let (frequency, has_stacks) = (options.frequency, !options.skips_stacks);
        Self {
            program,
            frequency,
            event,
            has_stacks,
            online: BTreeMap::new(),
            merger: Merger::default(),
        }
    }

    /// Starts sampling on each CPU that is new or has been offline. `poller` watches its side-band.
    pub fn refresh(&mut self, poller: BorrowedFd) -> Result<()> {
        let is_first = self.online.is_empty();
        self.online.retain(|_, cpu| !cpu.sideband.has_stopped());
        let mut new = online()?;
        new.retain(|cpu| !self.online.contains_key(cpu));
        // Processes must be tracked on every CPU before they are sampled on any.
        for &cpu in &new {
            let sideband = SidebandRing::open(cpu, self.has_stacks)
                .with_context(|| format!("cannot open a perf event on CPU {cpu}"))?;
            epoll::add(poller, &sideband, epoll::EventData::new_u64(0), epoll::EventFlags::IN)?;
            self.online.insert(cpu, Cpu { sideband, clock: None });
        }
        if !new.is_empty() && !is_first {
            self.merger.add_gap();
        }
        let Some(program) = &self.program else { return Ok(()) };
        for (&number, cpu) in self.online.iter_mut().filter(|(_, cpu)| cpu.clock.is_none()) {
            let clock = match &self.event {
                Some(event) => perf::open_counter(Some(number), event),
                None => perf::open_clock(number, self.frequency),
            };
            let clock = clock
                .and_then(|clock| perf::start(clock.as_fd(), program.as_fd()).map(|()| clock))
                .with_context(|| format!("cannot start the clock of CPU {number}"))?;
            cpu.clock = Some(clock);
        }
        Ok(())
    }

    pub fn has_clocks(&self) -> bool {
        self.online.values().any(|cpu| cpu.clock.is_some())
    }

    pub fn stop_clocks(&mut self) {
        self.online.values_mut().for_each(|cpu| cpu.clock = None);
    }

    pub fn read_sideband(&mut self, apply: impl FnMut(u64, Event)) -> u64 {
        self.merger.read(self.online.values_mut().map(|cpu| &mut cpu.sideband), apply)
    }
}
