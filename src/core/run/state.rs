//! One run, as the fold of its events, and the effects that its state calls for.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::event::{Attempt, Ending, Launch, Micros, RunEvent, Stop, Stopping, Verdict};
use super::frames::{Children, Frames, Phase, Settled};
use super::ledger::Ledger;
use super::outline::Outline;
use super::output::{Channel, Output};
use super::summary::Header;
use crate::bytes::Bytes;
use crate::core::record::{Instance, Mark, Seq, Stamp};
use crate::redact::Redactor;
use crate::template::plan::{NodeId, Plan};

/// Something to do about a run once its events are durable. Each can be repeated without harm.
#[derive(Clone, Debug, PartialEq)]
pub enum Effect {
    Start {
        attempt: Attempt,
        argv: Vec<Bytes>,
        stdin: Output,
        budget: Option<Micros>,
    },
    /// The log has this attempt's report, so the keeper need not keep it.
    Forget(Attempt),
    Sweep(Stopping),
    /// The run has ended.
    Dismiss,
}

#[derive(Clone, Copy, Debug)]
pub struct ActiveStep {
    pub node: NodeId,
    pub since: Stamp,
}

#[derive(Debug)]
pub struct Run {
    pub header: Arc<Header>,
    pub launch: Arc<Launch>,
    pub outline: Outline,
    pub redactor: Redactor,
    pub ledger: Ledger,
    pub active: BTreeMap<Attempt, ActiveStep>,
    pub stopping: Option<Stopping>,
    pub ended: Option<(Mark, Ending)>,
    /// The run's latest event.
    pub last_seq: Seq,
    pub(super) stdin: Output,
    pub(super) frames: Frames,
    pub(super) last_attempt: Attempt,
    /// The latest command to end, which is all that an interrupted run has to show.
    pub(super) last_step: Option<Settled>,
    /// Whether processes were left when the latest command ended.
    pub(super) has_strays: bool,
    /// What stopped the run before its plan was through.
    pub(super) interruption: Option<Stop>,
}

impl Run {
    pub fn new(instance: Instance, spawned: Mark, launch: Arc<Launch>) -> Self {
        let outline = Outline::of(&launch.plan);
        let values = serde_json::from_str(&launch.values).unwrap_or_default();
        let redactor = Redactor::for_values(&values);
        Self {
            header: Arc::new(Header::new(instance, spawned, &launch, values, &redactor)),
            ledger: Ledger::new(&launch.plan, &outline),
            stdin: launch
                .stdin()
                .map_or(Output::Absent, |capture| capture.handle(spawned.seq, Channel::Stdout)),
            outline,
            redactor,
            launch,
            active: BTreeMap::new(),
            stopping: None,
            ended: None,
            last_seq: spawned.seq,
            frames: Frames::default(),
            last_attempt: 0,
            last_step: None,
            has_strays: false,
            interruption: None,
        }
    }

    pub fn plan(&self) -> &Plan {
        &self.launch.plan
    }

    pub fn step_id(&self, node: NodeId) -> String {
        self.outline.id(self.plan(), node)
    }

    pub fn apply(&mut self, mark: Mark, event: &RunEvent) {
        self.last_seq = mark.seq;
        match event {
            RunEvent::Spawned(_) => {}
            &RunEvent::Delayed { node, entry, until_steady_ms } => {
                self.frames.delay(node, self.outline.place(node), entry, until_steady_ms);
            }
            &RunEvent::GroupStarted { node, entry, deadline } => {
                let phase = Phase::Group(Children::default());
                self.frames.start(node, self.outline.place(node), entry, deadline, phase);
                self.ledger.blame(node, None);
            }
            &RunEvent::StepStarted { node, entry, deadline, attempt } => {
                self.frames.start(node, self.outline.place(node), entry, deadline, Phase::Command);
                self.ledger.start(node, attempt, &self.outline);
                self.active.insert(attempt, ActiveStep { node, since: mark.at });
                self.last_attempt = attempt;
            }
            RunEvent::StepEnded { node, attempt, report, verdict } => {
                self.active.remove(attempt);
                self.ledger.end(*node, report, verdict.failure);
                self.has_strays = report.others_alive || report.pipes_held;
                self.last_step = Some(self.conclude(*node, verdict, mark.seq));
            }
            RunEvent::NodeEnded { node, verdict, at_fault } => {
                if *at_fault {
                    self.ledger.blame(*node, verdict.failure);
                }
                self.conclude(*node, verdict, mark.seq);
            }
            RunEvent::Stopping(stopping) => {
                if self.frames.result.is_none() {
                    self.interruption.get_or_insert(stopping.why);
                }
                self.stopping = Some(*stopping);
            }
            RunEvent::Ended(ending) => {
                for step in std::mem::take(&mut self.active).into_values() {
                    self.ledger.abandon(step.node);
                }
                self.ended = Some((mark, ending.clone()));
            }
        }
    }

    fn conclude(&mut self, node: NodeId, verdict: &Verdict, seq: Seq) -> Settled {
        let settled = Settled::of(verdict, seq);
        self.frames.conclude(node, self.outline.place(node), verdict, settled);
        settled
    }

    /// What `event`, just applied, calls for.
    pub(super) fn effect_of(&self, event: &RunEvent) -> Option<Effect> {
        match event {
            RunEvent::StepStarted { attempt, .. } => self.start_effect(*attempt),
            RunEvent::StepEnded { attempt, .. } => Some(Effect::Forget(*attempt)),
            RunEvent::Stopping(stopping) => Some(Effect::Sweep(*stopping)),
            RunEvent::Ended(_) => Some(Effect::Dismiss),
            _ => None,
        }
    }

    /// Everything that may not have been done yet, for a daemon that has just started.
    pub fn outstanding_effects(&self) -> Vec<Effect> {
        match self.stopping {
            Some(stopping) => vec![Effect::Sweep(stopping)],
            None => self.active.keys().filter_map(|&attempt| self.start_effect(attempt)).collect(),
        }
    }

    fn start_effect(&self, attempt: Attempt) -> Option<Effect> {
        let node = self.active.get(&attempt)?.node;
        let frame = self.frames.get(node)?;
        Some(Effect::Start {
            attempt,
            argv: self.plan().node(node).argv()?.to_vec(),
            stdin: frame.entry.input,
            budget: frame.deadline.map(|deadline| deadline - frame.entry.clock),
        })
    }
}
