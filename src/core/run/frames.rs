//! Where a run stands in its plan: one frame for each node in flight.
//!
//! This is bookkeeping only. What happens next is decided in [`super::interpret`].

use std::collections::{BTreeMap, BTreeSet};

use super::event::{Entry, Failure, Micros, Verdict};
use super::outline::Place;
use super::output::{Channel, Output};
use crate::core::record::Seq;
use crate::template::plan::{NodeId, Scope};

/// How a node ended.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Settled {
    pub failure: Option<Failure>,
    pub stdout: Output,
    pub stderr: Output,
}

#[derive(Debug)]
pub struct Frame {
    /// Its clock moves on as the node's children end.
    pub entry: Entry,
    /// When the present attempt runs out of time.
    pub deadline: Option<Micros>,
    pub attempts: u32,
    /// The present attempt has started a command, or reused one.
    pub has_worked: bool,
    pub phase: Phase,
}

#[derive(Debug)]
pub enum Phase {
    Delayed {
        until_steady_ms: u64,
    },
    Command,
    Group(Children),
    /// An attempt failed, and another is due.
    Failed {
        stdout: Output,
    },
    Recovering,
    Recovered(Settled),
}

#[derive(Debug, Default)]
pub struct Children {
    /// One slot for each child that has started, in order.
    pub results: Vec<Option<Settled>>,
    pub running: u32,
    /// The widest scope that a failed child has carried up.
    pub widest_failure: Option<Scope>,
}

#[derive(Debug, Default)]
pub struct Frames {
    frames: BTreeMap<NodeId, Frame>,
    /// The frames that may have a decision due. Looking only at these keeps a step's cost constant.
    agenda: BTreeSet<NodeId>,
    delays: BTreeSet<(u64, NodeId)>,
    /// How the root node ended.
    pub result: Option<Settled>,
}

impl Settled {
    pub fn of(verdict: &Verdict, seq: Seq) -> Self {
        Self {
            failure: verdict.failure,
            stdout: Output::of(&verdict.stdout, seq, Channel::Stdout),
            stderr: Output::of(&verdict.stderr, seq, Channel::Stderr),
        }
    }
}

impl Frames {
    pub fn get(&self, node: NodeId) -> Option<&Frame> {
        self.frames.get(&node)
    }

    pub fn is_unstarted(&self) -> bool {
        self.frames.is_empty() && self.result.is_none()
    }

    pub fn next_delay_end(&self) -> Option<u64> {
        self.delays.first().map(|&(until, _)| until)
    }

    /// The innermost frame that may have a decision due.
    pub fn next_due(&self, now_steady_ms: u64) -> Option<NodeId> {
        let delay_over = self.delays.first().filter(|&&(until, _)| until <= now_steady_ms);
        self.agenda.last().or(delay_over.map(|(_, node)| node)).copied()
    }

    /// Takes a frame off the agenda until one of its children ends.
    pub fn rest(&mut self, node: NodeId) {
        self.agenda.remove(&node);
    }

    pub fn delay(&mut self, node: NodeId, place: Place, entry: Entry, until_steady_ms: u64) {
        self.enter(node, place);
        self.delays.insert((until_steady_ms, node));
        let phase = Phase::Delayed { until_steady_ms };
        self.frames
            .insert(node, Frame { entry, deadline: None, attempts: 0, has_worked: false, phase });
    }

    pub fn start(
        &mut self,
        node: NodeId,
        place: Place,
        entry: Entry,
        deadline: Option<Micros>,
        phase: Phase,
    ) {
        let attempts = self.enter(node, place).map_or(0, |frame| frame.attempts) + 1;
        if matches!(phase, Phase::Group(_)) {
            self.agenda.insert(node);
        }
        self.frames.insert(node, Frame { entry, deadline, attempts, has_worked: false, phase });
    }

    /// Marks the frames around a command, from the innermost out.
    pub fn note_work(&mut self, lineage: impl Iterator<Item = NodeId>) {
        for node in lineage {
            if self
                .frames
                .get_mut(&node)
                .is_some_and(|frame| std::mem::replace(&mut frame.has_worked, true))
            {
                return;
            }
        }
    }

    /// Opens the frame as if an attempt had just failed, though none counts against it.
    pub fn resume(&mut self, node: NodeId, place: Place, entry: Entry, stdout: Output) {
        self.enter(node, place);
        let phase = Phase::Failed { stdout };
        self.frames
            .insert(node, Frame { entry, deadline: None, attempts: 0, has_worked: false, phase });
        self.agenda.insert(node);
    }

    pub fn conclude(
        &mut self,
        node: NodeId,
        place: Place,
        (clock, retry): (Micros, bool),
        settled: Settled,
    ) {
        match (self.enter(node, place), place.parent()) {
            (Some(mut frame), _) if retry => {
                frame.entry.clock = clock;
                frame.phase = Phase::Failed { stdout: settled.stdout };
                self.frames.insert(node, frame);
                self.agenda.insert(node);
            }
            (_, None) => self.result = Some(settled),
            (_, Some(parent)) => self.hand_up(parent, place, settled, clock),
        }
    }

    /// Takes out the node's frame. A node that has none is new, and its parent is told so.
    fn enter(&mut self, node: NodeId, place: Place) -> Option<Frame> {
        self.agenda.remove(&node);
        if let Some(frame) = self.frames.remove(&node) {
            if let Phase::Delayed { until_steady_ms } = frame.phase {
                self.delays.remove(&(until_steady_ms, node));
            }
            return Some(frame);
        }
        match &mut self.frames.get_mut(&place.parent()?)?.phase {
            Phase::Group(children) => {
                children.results.push(None);
                children.running += 1;
            }
            phase => *phase = Phase::Recovering,
        }
        None
    }

    fn hand_up(&mut self, parent: NodeId, place: Place, settled: Settled, clock: Micros) {
        let Some(frame) = self.frames.get_mut(&parent) else { return };
        frame.entry.clock = frame.entry.clock.max(clock);
        match (&mut frame.phase, place) {
            (Phase::Group(children), Place::Child { index, .. }) => {
                children.results[index as usize] = Some(settled);
                children.running -= 1;
                let carried = settled.failure.map(|failure| failure.scope);
                children.widest_failure = children.widest_failure.max(carried);
            }
            (phase, _) => *phase = Phase::Recovered(settled),
        }
        self.agenda.insert(parent);
    }
}
