//! The core and the store, joined: decide a batch of commands, and commit once.
//!
//! It has no thread and no clock, so that a simulator can drive the very code that the daemon does.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::core::record::{Fact, Instance, Seq, Stamp, Stream};
use crate::core::run::{Effect, Summary};
use crate::core::{Answer, Command, Consequences, Moment, State};
use crate::error::{Code, Result};
use crate::store::{Batch, Store, Tip};

pub struct Engine {
    store: Arc<Store>,
    state: State,
    tip: Tip,
}

/// What a commit has made true, for the world to act on.
#[derive(Debug, Default)]
pub struct Committed {
    /// One for each command, in order.
    pub answers: Vec<Result<Answer>>,
    pub effects: Vec<(Instance, Effect)>,
    /// Each run that has changed, as it is now.
    pub runs: Vec<Summary>,
    pub last_seq: Seq,
}

/// A batch's events, as they are appended and applied.
struct Appender<'a> {
    state: &'a mut State,
    now: Stamp,
    consequences: Consequences,
    touched: BTreeSet<Stream>,
}

impl Engine {
    /// Replays the live streams. All that they still call for comes back as effects to repeat.
    pub fn recover(store: Arc<Store>) -> Result<(Self, Committed)> {
        let mut state = State::default();
        let snapshot = store.read()?;
        for stream in State::live_streams(&snapshot)? {
            let mut records = Vec::new();
            let read = snapshot.walk(Some(&stream), 0..=Seq::MAX, |record| {
                records.push(record);
                Ok(true)
            });
            match read {
                Ok(()) => records
                    .iter()
                    .for_each(|record| state.apply(record, &mut Consequences::default())),
                // One damaged stream must not hold up the others.
                Err(error) if error.code == Code::CorruptLog => {
                    tracing::error!(?stream, %error, "not recovered")
                }
                Err(error) => return Err(error),
            }
        }
        let tip = snapshot.tip()?;
        drop(snapshot);

        let mut recovered = Committed { last_seq: tip.last_seq(), ..Committed::default() };
        for run in state.runs.iter() {
            let effects = run.outstanding_effects().into_iter();
            recovered.effects.extend(effects.map(|effect| (run.header.instance, effect)));
            recovered.runs.push(run.summary());
        }
        Ok((Self { store, state, tip }, recovered))
    }

    pub fn state(&self) -> &State {
        &self.state
    }

    /// After an error the engine is ahead of the disk, and must make way for a recovered one.
    pub fn execute(&mut self, commands: &[Command], now: Stamp) -> Result<Committed> {
        let mut appender = Appender {
            state: &mut self.state,
            now,
            consequences: Consequences::default(),
            touched: BTreeSet::new(),
        };
        let answers = self.store.write(&mut self.tip, |batch| {
            let answers = commands.iter().map(|command| appender.decide(command, batch));
            let answers = answers.collect::<Result<_>>()?;
            while let Some(fact) = appender.state.next_decision(now) {
                appender.append(fact, batch)?;
            }
            Ok(answers)
        })?;

        let Appender {
            consequences: Consequences { effects, ended: mut runs, .. }, touched, ..
        } = appender;
        for stream in touched {
            let Stream::Run(instance) = stream;
            match self.state.runs.get(instance) {
                Some(run) => runs.push(run.summary()),
                None => self.tip.forget(&stream),
            }
        }
        Ok(Committed { answers, effects, runs, last_seq: self.tip.last_seq() })
    }
}

impl Appender<'_> {
    /// The outer error is the store's, and ends the batch. The inner one is a refusal.
    fn decide(&mut self, command: &Command, batch: &mut Batch) -> Result<Result<Answer>> {
        let moment = Moment { now: self.now, seq: batch.next_seq(), cold: batch };
        match self.state.decide(command, moment) {
            Ok(decision) => {
                decision.facts.into_iter().try_for_each(|fact| self.append(fact, batch))?;
                Ok(Ok(decision.answer))
            }
            Err(error) if error.code == Code::Storage => Err(error),
            Err(refusal) => Ok(Err(refusal)),
        }
    }

    fn append(&mut self, fact: Fact, batch: &mut Batch) -> Result<()> {
        let record = fact.into_record(batch.next_seq(), self.now);
        batch.append(&record)?;
        self.state.apply(&record, &mut self.consequences);
        self.touched.insert(record.stream);
        self.consequences.rows.drain(..).try_for_each(|change| batch.change(change))
    }
}
