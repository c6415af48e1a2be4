//! The views of runs: which rows a run has, and the questions that they answer.
//!
//! Rows change when a run starts and when it ends. Steps touch none, which keeps their commits
//! small; a live run's progress is read from memory.

use super::event::Status;
use super::summary::Summary;
use crate::core::record::{Caller, Instance};
use crate::core::views::{Cold, Key, RowChange, View, damaged};
use crate::error::{Code, Error, Result, nearest};

/// How many recent runs a mistyped id is compared with.
const TYPO_CANDIDATES: usize = 200;

/// The rows that stay as they are for the whole life of a run.
pub(super) fn identity_rows(run: &Summary) -> Vec<RowChange> {
    let header = &run.header;
    let name = Key::of(View::RunNames).and(&header.id).ordered(header.started.seq);
    let mut rows = vec![RowChange::put(name, header.instance)];
    if let Some(key) = &header.key {
        let key = Key::of(View::RunKeys).and(&header.owner).and(&key.key);
        rows.push(RowChange::put(key, header.instance));
    }
    rows
}

/// The rows that list and count a run under its present status.
pub(super) fn status_rows(run: &Summary) -> Vec<RowChange> {
    let header = &run.header;
    let Some((end, ending)) = &run.ended else {
        return vec![RowChange::put(Key::of(View::LiveRuns).and(header.instance), header.instance)];
    };
    let owning_session = header.owner.session().map(|_| &header.owner);
    let viewers = [&Caller::Operator].into_iter().chain(owning_session);
    viewers
        .flat_map(|viewer| {
            let listed = Key::of(View::EndedRuns).and(viewer).ordered(end.seq);
            [
                RowChange::put(listed, header.instance),
                RowChange::Add(total(viewer, ending.status), 1),
            ]
        })
        .collect()
}

pub(super) fn summary_row(run: &Summary) -> RowChange {
    RowChange::put(Key::of(View::Runs).and(run.header.instance), run)
}

fn total(viewer: &Caller, status: Status) -> Key {
    Key::of(View::RunTotals).and(viewer).and(status)
}

pub fn live(cold: &dyn Cold) -> Result<Vec<Instance>> {
    cold.last(&Key::of(View::LiveRuns), usize::MAX)
}

pub fn get(cold: &dyn Cold, instance: Instance) -> Result<Option<Summary>> {
    cold.get(&Key::of(View::Runs).and(instance))
}

/// The run that another row or an event refers to.
pub fn referenced(cold: &dyn Cold, instance: Instance) -> Result<Summary> {
    get(cold, instance)?.ok_or_else(|| damaged(format!("run {instance} has no row")))
}

/// The latest run with this id.
pub fn named(cold: &dyn Cold, id: &str) -> Result<Option<Summary>> {
    let latest = cold.last(&Key::of(View::RunNames).and(id), 1)?.pop();
    latest.map(|instance| referenced(cold, instance)).transpose()
}

pub fn keyed(cold: &dyn Cold, owner: &Caller, key: &str) -> Result<Option<Summary>> {
    let instance = cold.get(&Key::of(View::RunKeys).and(owner).and(key))?;
    instance.map(|instance| referenced(cold, instance)).transpose()
}

/// The ended runs that `viewer` may see, latest first.
pub fn ended(cold: &dyn Cold, viewer: &Caller, limit: usize) -> Result<Vec<Summary>> {
    let instances = cold.last(&Key::of(View::EndedRuns).and(viewer), limit)?;
    instances.into_iter().map(|instance| referenced(cold, instance)).collect()
}

/// How many ended runs with this status `viewer` may see.
pub fn count(cold: &dyn Cold, viewer: &Caller, status: Status) -> Result<u64> {
    Ok(cold.get::<i64>(&total(viewer, status))?.map_or(0, i64::unsigned_abs))
}

/// The run that a user means by `build`, `run:build` or an instance id, if they may reach it.
pub fn find(cold: &dyn Cold, caller: &Caller, name: &str) -> Result<Summary> {
    let id = name.strip_prefix("run:").unwrap_or(name);
    let by_instance = id.parse().ok().map(|instance| get(cold, instance)).transpose()?.flatten();
    let found = match by_instance {
        Some(run) => Some(run),
        None => named(cold, id)?,
    };
    match found {
        Some(run) if caller.may_reach(&run.header.owner) => Ok(run),
        Some(_) => Err(not_yours(id)),
        None => Err(unknown(cold, caller, id)?),
    }
}

pub(super) fn not_yours(id: &str) -> Error {
    Error::new(Code::SessionMismatch, format!("run `{id}` does not belong to this session"))
        .hint("list this session's runs: actorctl ls")
}

fn unknown(cold: &dyn Cold, caller: &Caller, id: &str) -> Result<Error> {
    let mut known = ended(cold, caller, TYPO_CANDIDATES)?;
    for instance in live(cold)? {
        known.push(referenced(cold, instance)?);
    }
    let reachable = known.iter().filter(|run| caller.may_reach(&run.header.owner));
    let hint = match nearest(id, reachable.map(|run| run.header.id.as_str())) {
        Some(meant) => format!("did you mean `{meant}`?"),
        None => "list the runs: actorctl ls --all".into(),
    };
    Ok(Error::new(Code::UnknownRun, format!("there is no run `{id}`")).hint(hint))
}
