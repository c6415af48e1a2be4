//! The latest state of every step of a run, with running totals.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::event::{Attempt, Failure, Micros, StepReport};
use super::outline::Outline;
use crate::template::plan::{NodeId, Plan};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Progress {
    pub active: u32,
    /// Steps whose latest attempt is over, for better or worse.
    pub completed: u32,
    /// Steps whose latest attempt failed, and groups that failed although their steps did not.
    pub failures: u32,
    /// A `recover` step counts from the time that it is needed.
    pub total: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum StepStatus {
    #[default]
    Pending,
    Running,
    Done,
    Failed(Failure),
    /// The run ended with no word of this attempt.
    Abandoned,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Step {
    pub status: StepStatus,
    pub attempts: u32,
    pub last_attempt: Attempt,
    pub duration: Micros,
}

#[derive(Debug)]
pub struct Ledger {
    /// Indexed by node.
    steps: Vec<Step>,
    failed: BTreeSet<NodeId>,
    progress: Progress,
    /// Output past the limit, in bytes.
    pub dropped: u64,
}

impl Ledger {
    pub fn new(plan: &Plan, outline: &Outline) -> Self {
        let commands = (0..).zip(&plan.nodes).filter(|(_, node)| node.argv().is_some());
        let total = commands.filter(|&(id, _)| !outline.is_recovery(id)).count() as u32;
        Self {
            steps: vec![Step::default(); plan.nodes.len()],
            failed: BTreeSet::new(),
            progress: Progress { total, ..Progress::default() },
            dropped: 0,
        }
    }

    pub fn step(&self, node: NodeId) -> Step {
        self.steps[node as usize]
    }

    pub fn progress(&self) -> Progress {
        Progress { failures: self.failed.len() as u32, ..self.progress }
    }

    pub fn failed(&self) -> impl Iterator<Item = NodeId> {
        self.failed.iter().copied()
    }

    pub fn start(&mut self, node: NodeId, attempt: Attempt, outline: &Outline) {
        let step = &mut self.steps[node as usize];
        if step.attempts > 0 {
            self.progress.completed -= 1;
        } else if outline.is_recovery(node) {
            self.progress.total += 1;
        }
        step.attempts += 1;
        step.last_attempt = attempt;
        self.progress.active += 1;
        self.set_status(node, StepStatus::Running);
    }

    pub fn end(&mut self, node: NodeId, report: &StepReport, failure: Option<Failure>) {
        self.steps[node as usize].duration = report.duration;
        self.dropped += report.stdout.dropped() + report.stderr.dropped();
        self.close(node, failure.map_or(StepStatus::Done, StepStatus::Failed));
    }

    pub fn abandon(&mut self, node: NodeId) {
        self.close(node, StepStatus::Abandoned);
    }

    /// Notes, or clears, a failure that no command's attempt accounts for.
    pub fn blame(&mut self, node: NodeId, failure: Option<Failure>) {
        self.set_status(node, failure.map_or(StepStatus::Pending, StepStatus::Failed));
    }

    fn close(&mut self, node: NodeId, status: StepStatus) {
        self.progress.active -= 1;
        self.progress.completed += 1;
        self.set_status(node, status);
    }

    fn set_status(&mut self, node: NodeId, status: StepStatus) {
        self.steps[node as usize].status = status;
        if matches!(status, StepStatus::Failed(_)) {
            self.failed.insert(node);
        } else {
            self.failed.remove(&node);
        }
    }
}
