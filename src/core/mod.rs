//! The pure core: commands in, events out, and state that is nothing but a fold of events.
//!
//! Invariant: `decide` may refuse and changes nothing; `apply` cannot refuse, and is all that
//! recovery and replay run.
//! Invariant: time, ids and exit codes come in as data, and cold state through [`Cold`].

pub mod record;
pub mod retention;
pub mod run;
pub mod views;

use self::record::{Event, Fact, Instance, Record, Seq, Stamp, Stream};
use self::retention::RetentionCommand;
use self::run::{Action, Effect, RunCommand, Runs};
use self::views::{Cold, RowChange};
use crate::error::Result;

#[derive(Clone, Debug)]
pub enum Command {
    Run(RunCommand),
    Retention(RetentionCommand),
}

/// What the sender of a command hears once its events are durable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Done,
    /// The run that a start stands for, which an earlier request may have started.
    Run(Instance),
}

#[derive(Debug)]
pub struct Decision {
    pub facts: Vec<Fact>,
    /// Streams to take out of the log after the facts, each with its share of the views.
    pub erasures: Vec<(Stream, Vec<RowChange>)>,
    pub answer: Answer,
}

impl Decision {
    fn new(facts: impl IntoIterator<Item = Fact>, answer: Answer) -> Self {
        Self { facts: facts.into_iter().collect(), erasures: Vec::new(), answer }
    }
}

impl Command {
    /// Whether it brings new work, which a failing store can simply refuse.
    pub fn starts_work(&self) -> bool {
        matches!(
            self,
            Self::Run(RunCommand { action: Action::Spawn { .. } | Action::Retry(_), .. })
        )
    }

    /// Whether it tells of something that has happened, or will whatever the store does.
    pub fn must_be_recorded(&self) -> bool {
        matches!(self, Self::Run(RunCommand { action: Action::During { .. }, .. }))
    }
}

/// What applying events asks of the world.
#[derive(Debug, Default)]
pub struct Consequences {
    /// To be written in the same transaction as the events.
    pub rows: Vec<RowChange>,
    /// To be carried out once the events are durable.
    pub effects: Vec<(Instance, Effect)>,
    /// Runs that have left the state, as they were at their end.
    pub ended: Vec<run::Summary>,
}

#[derive(Debug, Default)]
pub struct State {
    pub runs: Runs,
}

/// What a decision may know besides the state.
#[derive(Clone, Copy)]
pub struct Moment<'a> {
    pub now: Stamp,
    /// The sequence number that the decision's first event will get.
    pub seq: Seq,
    pub cold: &'a dyn Cold,
}

impl State {
    pub fn decide(&self, command: &Command, moment: Moment) -> Result<Decision> {
        match command {
            Command::Run(command) => self.runs.decide(command, moment),
            Command::Retention(command) => retention::decide(command, moment.cold),
        }
    }

    /// The next thing that follows from the state and the time alone. The caller must apply it
    /// before asking again.
    pub fn next_decision(&mut self, now: Stamp) -> Option<Fact> {
        self.runs.next_decision(now)
    }

    /// The steady time at which [`Self::next_decision`] will have something new to say.
    pub fn next_wakeup(&self) -> Option<u64> {
        self.runs.next_wakeup()
    }

    pub fn apply(&mut self, record: &Record, out: &mut Consequences) {
        match (&record.stream, &record.event) {
            (Stream::Run(instance), Event::Run(event)) => {
                self.runs.apply(*instance, record.mark(), event, out)
            }
            (_, Event::Retention(event)) => retention::apply(event, out),
            (Stream::Retention, Event::Run(_)) => {}
        }
    }

    /// The streams that start-up must replay to get this state back.
    pub fn live_streams(cold: &dyn Cold) -> Result<Vec<Stream>> {
        Ok(run::rows::live(cold)?.into_iter().map(Stream::Run).collect())
    }
}
