//! Runs: their commands, events, interpreter and views.

pub mod event;
mod frames;
mod interpret;
mod join;
pub mod ledger;
mod lifecycle;
pub mod outline;
pub mod output;
pub mod rows;
mod state;
mod summary;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use self::event::{Attempt, Launch, RequestKey, RunEvent, StepReport, Stop, Survivor};
pub use self::state::{Effect, Run};
pub use self::summary::{Header, NamedStep, Summary};
use super::record::{Caller, Cause, Event, Fact, Instance, Mark, Stamp, Stream};
use super::views::{Cold, RowChange};
use super::{Answer, Consequences, Decision, Moment};
use crate::error::{Code, Error, Result};

/// The time between SIGTERM and SIGKILL.
pub const DEFAULT_GRACE_MS: u64 = 2000;

/// Every command may be sent again after a crash; a repeat decides nothing.
#[derive(Clone, Debug)]
pub struct RunCommand {
    pub instance: Instance,
    pub action: Action,
}

#[derive(Clone, Debug)]
pub enum Action {
    Spawn { launch: Arc<Launch>, naming: Naming },
    Kill { caller: Caller, grace_ms: u64 },
    StepReported { attempt: Attempt, report: StepReport },
    Swept { why: Stop, survivors: Vec<Survivor> },
    KeeperLost,
}

/// Where a run's id came from, which decides whose place it may take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    /// The caller chose it: it may follow any finished run that the caller can reach.
    Chosen,
    /// It is the recipe's name: it may follow the same owner's finished run.
    AfterRecipe,
    /// We made it up: it must be new.
    Generated,
}

/// The live runs.
#[derive(Debug, Default)]
pub struct Runs {
    live: BTreeMap<Instance, Run>,
    /// Runs that may have a decision due.
    restless: BTreeSet<Instance>,
    wakeups: BTreeSet<(u64, Instance)>,
}

impl Runs {
    pub fn get(&self, instance: Instance) -> Option<&Run> {
        self.live.get(&instance)
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &Run> {
        self.live.values()
    }

    pub(super) fn decide(&self, command: &RunCommand, moment: Moment) -> Result<Decision> {
        let instance = command.instance;
        let run = self.get(instance);
        let mut cause = Cause::Runtime;
        let event = match &command.action {
            Action::Spawn { launch, naming } => {
                let earlier = earlier_spawn(moment.cold, instance, &launch.owner, launch.key())?;
                if let Some(earlier) = earlier {
                    return Ok(Decision { facts: Vec::new(), answer: Answer::Run(earlier) });
                }
                check_id_is_free(moment.cold, launch, *naming)?;
                cause = Cause::Caller(launch.owner.clone());
                Some(RunEvent::Spawned(launch.clone()))
            }
            Action::Kill { caller, grace_ms } => {
                cause = Cause::Caller(caller.clone());
                run.and_then(|run| run.kill(*grace_ms))
            }
            Action::StepReported { attempt, report } => {
                run.and_then(|run| run.judge_step(*attempt, report, moment.seq))
            }
            Action::Swept { why, survivors } => {
                run.and_then(|run| run.swept(*why, survivors, moment.now))
            }
            Action::KeeperLost => run.and_then(Run::lose_keeper),
        };
        let facts = event.map(|event| fact(instance, cause, event)).into_iter().collect();
        Ok(Decision { facts, answer: Answer::Run(instance) })
    }

    pub(super) fn next_decision(&mut self, now: Stamp) -> Option<Fact> {
        if let Some(&(_, instance)) = self.wakeups.first().filter(|(due, _)| *due <= now.steady_ms)
        {
            self.restless.insert(instance);
        }
        while let Some(instance) = self.restless.pop_first() {
            if let Some(event) = self.live.get_mut(&instance).and_then(|run| run.next_event(now)) {
                return Some(fact(instance, Cause::Runtime, event));
            }
        }
        None
    }

    pub(super) fn next_wakeup(&self) -> Option<u64> {
        self.wakeups.first().map(|&(due, _)| due)
    }

    pub(super) fn apply(
        &mut self,
        instance: Instance,
        mark: Mark,
        event: &RunEvent,
        out: &mut Consequences,
    ) {
        if let RunEvent::Spawned(launch) = event {
            let run = Run::new(instance, mark, launch.clone());
            let summary = run.summary();
            out.rows.extend(rows::identity_rows(&summary));
            out.rows.extend(rows::status_rows(&summary));
            out.rows.push(rows::summary_row(&summary));
            self.live.insert(instance, run);
        }
        let Some(run) = self.live.get_mut(&instance) else { return };
        if let Some(due) = run.next_wakeup() {
            self.wakeups.remove(&(due, instance));
        }
        run.apply(mark, event);
        out.effects.extend(run.effect_of(event).map(|effect| (instance, effect)));

        if run.ended.is_none() {
            self.wakeups.extend(run.next_wakeup().map(|due| (due, instance)));
            self.restless.insert(instance);
            return;
        }
        let summary = run.summary();
        let while_live = Summary { ended: None, ..summary.clone() };
        out.rows.extend(rows::status_rows(&while_live).into_iter().map(RowChange::undone));
        out.rows.extend(rows::status_rows(&summary));
        out.rows.push(rows::summary_row(&summary));
        out.ended.push(summary);
        self.live.remove(&instance);
        self.restless.remove(&instance);
    }
}

fn fact(instance: Instance, cause: Cause, event: RunEvent) -> Fact {
    Fact { stream: Stream::Run(instance), cause, event: Event::Run(event) }
}

/// The run that this very request has already started, under its instance or its key.
pub fn earlier_spawn(
    cold: &dyn Cold,
    instance: Instance,
    owner: &Caller,
    key: Option<&RequestKey>,
) -> Result<Option<Instance>> {
    if let Some(run) = rows::get(cold, instance)? {
        let is_theirs = run.header.owner == *owner;
        return is_theirs.then_some(Some(instance)).ok_or_else(|| rows::not_yours(&run.header.id));
    }
    let Some(key) = key else { return Ok(None) };
    match rows::keyed(cold, owner, &key.key)? {
        Some(run) if run.header.key.as_ref() != Some(key) => {
            let message = format!(
                "the key `{}` already stands for a different request, which started run `{}`",
                key.key, run.header.id
            );
            Err(Error::new(Code::KeyReused, message)
                .hint("give each distinct request its own --key"))
        }
        run => Ok(run.map(|run| run.header.instance)),
    }
}

fn check_id_is_free(cold: &dyn Cold, launch: &Launch, naming: Naming) -> Result<()> {
    let id = &launch.id;
    let Some(previous) = rows::named(cold, id)? else { return Ok(()) };
    let may_follow = match naming {
        Naming::Chosen => launch.owner.may_reach(&previous.header.owner),
        Naming::AfterRecipe => launch.owner == previous.header.owner,
        Naming::Generated => false,
    };
    if !may_follow {
        let message = format!("the run id `{id}` is taken by another owner's run");
        return Err(Error::new(Code::RunIdTaken, message).hint("choose another id with --as"));
    }
    if previous.ended.is_none() {
        return Err(Error::new(Code::RunIdTaken, format!("run `{id}` is still running"))
            .hint(format!("choose another id with --as, or end it first: actorctl kill {id}")));
    }
    Ok(())
}
