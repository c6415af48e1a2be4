//! One attempt of one command, from its start to its report.

use std::time::{Duration, Instant};

use super::drain::Drain;
use super::purge::Purge;
use crate::core::run::DEFAULT_GRACE_MS;
use crate::core::run::event::{Exit, Micros, StepReport};
use crate::os::process::Process;
use crate::os::spawn::Death;

/// How long pipes are still read after the main process has exited, if a child holds them.
const LINGER: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Interruption {
    Timeout,
    Kill,
}

pub struct Step {
    pub pid: u32,
    pub drains: [Drain; 2],
    /// The ending of its tree, after a timeout.
    purge: Option<Purge>,
    started: Instant,
    deadline: Option<Instant>,
    interruption: Option<Interruption>,
    death: Option<(Death, Instant)>,
    /// Its tree was purged, and the main process outlived even SIGKILL.
    is_abandoned: bool,
    /// Looked up only once it has timed out.
    pub started_ticks: u64,
}

impl Step {
    pub fn new(pid: u32, drains: [Drain; 2], budget: Option<Micros>, started: Instant) -> Self {
        let deadline = budget.and_then(|budget| started.checked_add(Duration::from_micros(budget)));
        Self {
            pid,
            drains,
            purge: None,
            started,
            deadline,
            interruption: None,
            death: None,
            is_abandoned: false,
            started_ticks: u64::MAX,
        }
    }

    pub fn is_running(&self) -> bool {
        self.death.is_none()
    }

    pub fn died(&mut self, death: Death, now: Instant) {
        self.death = Some((death, now));
        self.deadline = None;
    }

    /// The whole run is being ended, which takes care of this step's processes too.
    pub fn stop(&mut self) {
        if self.is_running() {
            self.interruption.get_or_insert(Interruption::Kill);
        }
        self.deadline = None;
        self.purge = None;
    }

    pub fn check_deadline(&mut self, now: Instant) {
        if self.deadline.take_if(|deadline| *deadline <= now).is_some() {
            self.interruption = Some(Interruption::Timeout);
            self.purge = Some(Purge::new(DEFAULT_GRACE_MS, now));
            self.started_ticks =
                Process::read(self.pid).map_or(u64::MAX, |main| main.id.start_ticks);
        }
    }

    pub fn is_timing_out(&self) -> bool {
        self.purge.is_some()
    }

    pub fn press(&mut self, everyone: &[Process], is_its: impl Fn(&Process) -> bool, now: Instant) {
        if self.purge.take_if(|purge| purge.press(everyone, is_its, now)).is_some() {
            self.is_abandoned = self.is_running();
        }
    }

    pub fn next_wakeup(&self) -> Option<Instant> {
        let own = match &self.purge {
            Some(purge) => Some(purge.next_look),
            None => self.deadline.or(self.death.map(|(_, at)| at + LINGER)),
        };
        self.drains.iter().filter_map(|drain| drain.spill_at).chain(own).min()
    }

    /// A step that timed out is over only when its tree is, so that a retry cannot overlap it.
    pub fn is_over(&self, now: Instant) -> bool {
        let pipes_closed = !self.drains.iter().any(Drain::is_open);
        self.purge.is_none()
            && match self.death {
                Some((_, at)) => pipes_closed || now >= at + LINGER,
                None => self.is_abandoned,
            }
    }

    pub fn report(&mut self, others_alive: bool, buffer: &mut [u8], now: Instant) -> StepReport {
        let [stdout, stderr] = self.drains.each_mut().map(|drain| drain.seal(buffer, now));
        let fault = self.drains.iter().find_map(|drain| drain.fault.as_ref());
        let (death, ended) = self.death.unwrap_or((Death::Code(1), now));
        let exit = match (self.interruption, fault, death) {
            (Some(Interruption::Timeout), ..) => Exit::TimedOut,
            (Some(Interruption::Kill), _, Death::Code(code)) => Exit::Stopped(code),
            (Some(Interruption::Kill), _, Death::Signal(signal)) => Exit::Stopped(128 + signal),
            (None, Some(fault), _) => Exit::Unrecorded(format!("cannot store the output: {fault}")),
            (None, None, Death::Code(code)) => Exit::Code(code),
            (None, None, Death::Signal(signal)) => Exit::Signal(signal),
        };
        StepReport {
            exit,
            duration: (ended - self.started).as_micros() as Micros,
            stdout,
            stderr,
            pipes_held: self.drains.iter().any(Drain::is_open),
            others_alive,
        }
    }
}
