//! Reading the log, a page at a time.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, PoisonError};

use super::{Call, Serve};
use crate::api::event::{Event, EventPage, ReadEvents};
use crate::core::record::{self, Instance, Record, Seq, Stream};
use crate::core::run::event::RunEvent;
use crate::core::run::{Run, rows};
use crate::core::views::damaged;
use crate::daemon::blocking;
use crate::error::Result;
use crate::store::Snapshot;

const PAGE: usize = 2000;

/// The plans that name the steps of the runs that a connection is in the middle of reading.
#[derive(Clone, Default)]
pub struct Names(Arc<Mutex<HashMap<Instance, Run>>>);

impl Serve for ReadEvents {
    async fn serve(mut self, call: Call) -> Result<EventPage> {
        let mut target = match &self.target {
            Some(name) => Some(call.find(name).await?),
            None => None,
        };
        let mut published = call.daemon.board.published.subscribe();
        loop {
            let run = target.as_mut().map(|run| run.now());
            let stream = run.as_ref().map(|run| Stream::Run(run.header.instance));
            let reader = call.clone();
            let mut page =
                blocking(move || reader.read_page(stream, self.since, self.last)).await?;
            page.ended = !page.more && run.is_some_and(|run| run.ended.is_some());
            if !self.wait || page.ended || page.more || !page.events.is_empty() {
                return Ok(page);
            }
            self.since = page.cursor;
            match &mut target {
                Some(run) => {
                    drop(run.until(|run| run.last_seq > page.cursor || run.ended.is_some()).await)
                }
                None => drop(published.wait_for(|&seq| seq > page.cursor).await),
            }
        }
    }
}

impl Call {
    fn read_page(
        &self,
        stream: Option<Stream>,
        since: Seq,
        last: Option<usize>,
    ) -> Result<EventPage> {
        let snapshot = self.daemon.store.read()?;
        let (mut events, mut cursor, mut read) = (VecDeque::new(), since, 0);
        let is_full = |read| last.is_none() && read == PAGE;
        snapshot.walk(stream.as_ref(), since.saturating_add(1)..=Seq::MAX, |record| {
            events.extend(self.describe(&snapshot, &record)?);
            if last.is_some_and(|last| events.len() > last) {
                events.pop_front();
            }
            (cursor, read) = (record.seq, read + 1);
            Ok(!is_full(read))
        })?;
        Ok(EventPage { events: events.into(), cursor, more: is_full(read), ended: false })
    }

    /// `None` for an event that the caller may not see.
    fn describe(&self, snapshot: &Snapshot, record: &Record) -> Result<Option<Event>> {
        let (Stream::Run(instance), record::Event::Run(event)) = (&record.stream, &record.event);
        let mut names = self.names.0.lock().unwrap_or_else(PoisonError::into_inner);
        let run = match (names.entry(*instance), event) {
            (Entry::Occupied(known), _) => known.into_mut(),
            (Entry::Vacant(slot), RunEvent::Spawned(launch)) => {
                slot.insert(Run::new(*instance, record.mark(), launch.clone()))
            }
            (Entry::Vacant(slot), _) => {
                let spawned = rows::referenced(snapshot, *instance)?.header.started.seq;
                let run = snapshot.fold_run(*instance, spawned, |_, _| {})?;
                slot.insert(run.ok_or_else(|| damaged(format!("run {instance} has no events")))?)
            }
        };
        let described = self.caller.may_reach(&run.header.owner).then(|| Event::of(record, run));
        if matches!(event, RunEvent::Ended(_)) {
            names.remove(instance);
        }
        Ok(described)
    }
}
