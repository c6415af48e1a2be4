//! A keeper that keeps the real one's promises, and whose commands do what the seed says.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use actorctl::core::run::Happening;
use actorctl::core::run::event::{Attempt, Exit, Micros, StepReport, Stopping};
use actorctl::core::run::output::{Capture, EVIDENCE_MARKER};
use fastrand::Rng;

use crate::plans::TICK_MS;

#[derive(Default)]
pub struct Keeper {
    pub is_dead: bool,
    last_attempt: Attempt,
    is_stopped: bool,
    has_strays: bool,
    /// By the time at which each ends.
    running: BTreeMap<(u64, Attempt), StepReport>,
    unconfirmed: Vec<Happening>,
    sent: usize,
}

/// What the `nth` execution of a command does. Its output shows what it read, and which it was.
pub fn fate(seed: u64, command: &str, nth: usize, stdin: &[u8]) -> (StepReport, bool) {
    let hash = |of: &dyn Fn(&mut DefaultHasher)| {
        let mut hasher = DefaultHasher::new();
        of(&mut hasher);
        hasher.finish()
    };
    let mut rng = Rng::with_seed(hash(&|hasher| (seed, command, nth).hash(hasher)));
    let stdout = match rng.u8(..8) {
        0 => String::new(),
        kind => {
            let marker = if kind > 3 { EVIDENCE_MARKER } else { "" };
            format!("{marker}\n{command} #{nth} read {:x}\n", hash(&|hasher| stdin.hash(hasher)))
        }
    };
    let exits = [Exit::Code(3), Exit::Signal(9), Exit::NotStarted];
    let report = StepReport {
        exit: exits.get(rng.usize(..12)).cloned().unwrap_or(Exit::Code(0)),
        duration: rng.u64(..4) * TICK_MS * 1000,
        stdout: Capture::Inline(stdout.into()),
        stderr: Capture::Inline(
            if rng.bool() { format!("{command} complains") } else { String::new() }.into(),
        ),
        pipes_held: false,
        others_alive: false,
    };
    (report, rng.u8(..10) == 0)
}

impl Keeper {
    pub fn would_start(&self, attempt: Attempt) -> bool {
        !self.is_dead && !self.is_stopped && attempt > self.last_attempt
    }

    pub fn start(
        &mut self,
        attempt: Attempt,
        (mut report, strays): (StepReport, bool),
        budget: Option<Micros>,
        now: u64,
    ) {
        if let Some(budget) = budget.filter(|&budget| budget < report.duration) {
            (report.exit, report.duration) = (Exit::TimedOut, budget);
        }
        (self.last_attempt, self.has_strays) = (attempt, self.has_strays || strays);
        self.running.insert((now + report.duration / 1000, attempt), report);
    }

    pub fn sweep(&mut self, stopping: Stopping) {
        self.is_stopped = true;
        for ((_, attempt), report) in std::mem::take(&mut self.running) {
            let report = Box::new(StepReport { exit: Exit::Stopped(143), ..report });
            self.unconfirmed.push(Happening::StepReported { attempt, report });
        }
        self.unconfirmed.push(Happening::Swept { why: stopping.why, survivors: Vec::new() });
    }

    pub fn forget(&mut self, confirmed: Attempt) {
        let is_it = |it: &Happening| matches!(it, Happening::StepReported { attempt, .. } if *attempt == confirmed);
        if let Some(index) = self.unconfirmed[..self.sent].iter().position(is_it) {
            self.unconfirmed.remove(index);
            self.sent -= 1;
        }
    }

    pub fn die(&mut self) {
        if !self.is_dead {
            *self =
                Self { is_dead: true, unconfirmed: vec![Happening::KeeperLost], ..Self::default() };
        }
    }

    pub fn has_work(&self) -> bool {
        !self.running.is_empty()
    }

    pub fn next_time(&self) -> Option<u64> {
        self.running.keys().next().map(|&(time, _)| time)
    }

    pub fn advance(&mut self, now: u64) {
        while let Some(ended) = self.running.first_entry().filter(|entry| entry.key().0 <= now) {
            let ((_, attempt), report) = ended.remove_entry();
            let report =
                Box::new(StepReport { others_alive: self.has_strays || self.has_work(), ..report });
            self.unconfirmed.push(Happening::StepReported { attempt, report });
        }
    }

    pub fn has_news(&self) -> bool {
        self.sent < self.unconfirmed.len()
    }

    pub fn next_news(&mut self) -> Option<Happening> {
        let news = self.unconfirmed.get(self.sent).cloned()?;
        self.sent += 1;
        Some(news)
    }

    pub fn meet_new_daemon(&mut self) {
        self.sent = 0;
    }
}
