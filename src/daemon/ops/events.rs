//! Reading the log, a page at a time.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::{Call, Serve};
use crate::api::event::{Event, EventPage, Narrator, ReadEvents};
use crate::core::record::{Caller, Record, Seq, Stream};
use crate::core::views::damaged;
use crate::daemon::blocking;
use crate::daemon::board::lock;
use crate::error::Result;
use crate::store::Snapshot;

const PAGE: usize = 2000;

/// Where a connection's last page ended, and the narrator that can go on from there.
#[derive(Clone, Default)]
pub struct Reading(Arc<Mutex<Option<(Place, Narrator)>>>);

type Place = (Option<Stream>, Seq);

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
        let going_on = lock(&self.reading.0)
            .take()
            .filter(|((read, until), _)| (read, *until) == (&stream, since));
        let mut narrator = going_on.map(|(_, narrator)| narrator).unwrap_or_default();
        let (mut events, mut cursor, mut read) = (VecDeque::new(), since, 0);
        let is_full = |read| last.is_none() && read == PAGE;
        snapshot.walk(stream.as_ref(), since.saturating_add(1)..=Seq::MAX, |record| {
            events.extend(narrate(&mut narrator, &snapshot, &record, &self.caller)?);
            if last.is_some_and(|last| events.len() > last) {
                events.pop_front();
            }
            (cursor, read) = (record.seq, read + 1);
            Ok(!is_full(read))
        })?;
        *lock(&self.reading.0) = Some(((stream, cursor), narrator));
        Ok(EventPage { events: events.into(), cursor, more: is_full(read), ended: false })
    }
}

pub fn narrate(
    narrator: &mut Narrator,
    snapshot: &Snapshot,
    record: &Record,
    viewer: &Caller,
) -> Result<Option<Event>> {
    narrator.tell(record, viewer, |instance| {
        snapshot
            .run_at(instance, record.seq)?
            .ok_or_else(|| damaged(format!("run {instance} is not indexed")))
    })
}
