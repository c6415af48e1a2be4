//! Reading the log and the views as they were at one moment.

use std::ops::RangeInclusive;
use std::sync::RwLockReadGuard;

use redb::{Database, ReadOnlyTable, ReadableDatabase, ReadableTable};

use super::log::{self, Link};
use super::{EVENTS, SPANS, Stored, Tip, VIEWS, closed};
use crate::core::record::{Event, Instance, Record, Seq, Stream};
use crate::core::run::Run;
use crate::core::run::event::RunEvent;
use crate::core::views::{Cold, Key};
use crate::error::Result;

pub struct Snapshot<'a> {
    pub(super) events: ReadOnlyTable<u64, &'static [u8]>,
    pub(super) spans: ReadOnlyTable<&'static [u8], ()>,
    pub(super) views: ReadOnlyTable<&'static [u8], &'static [u8]>,
    /// Keeps the database from being closed under the tables, so it is dropped last.
    _open: RwLockReadGuard<'a, Option<Database>>,
}

impl<'a> Snapshot<'a> {
    pub(super) fn new(database: RwLockReadGuard<'a, Option<Database>>) -> Result<Self> {
        let transaction = database.as_ref().ok_or_else(closed)?.begin_read().stored()?;
        Ok(Self {
            events: transaction.open_table(EVENTS).stored()?,
            spans: transaction.open_table(SPANS).stored()?,
            views: transaction.open_table(VIEWS).stored()?,
            _open: database,
        })
    }

    pub fn tip(&self) -> Result<Tip> {
        let Some((seq, stored)) = self.events.last().stored()? else { return Ok(Tip::default()) };
        let link = Link::parse(seq.value(), stored.value())?;
        Ok(Tip { last: Some((link.seq, link.stream()?)), ..Tip::default() })
    }

    pub fn record(&self, seq: Seq) -> Result<Record> {
        let stored =
            self.events.get(seq).stored()?.ok_or_else(|| log::corrupt(seq, "is missing"))?;
        Link::parse(seq, stored.value())?.record()
    }

    /// Visits the events within `range`, of one stream or of all, until `visit` returns false.
    pub fn walk(
        &self,
        stream: Option<&Stream>,
        range: RangeInclusive<Seq>,
        mut visit: impl FnMut(Record) -> Result<bool>,
    ) -> Result<()> {
        if range.is_empty() {
            return Ok(());
        }
        if let Some(stream) = stream {
            let tables = (&self.events, &self.spans);
            return log::walk_stream(tables, stream, range, |link| visit(link.record()?));
        }
        for entry in self.events.range(range).stored()? {
            let (seq, stored) = entry.stored()?;
            if !visit(Link::parse(seq.value(), stored.value())?.record()?)? {
                break;
            }
        }
        Ok(())
    }

    /// The run as it was after event `until`, if it had been spawned by then. `observe` sees each
    /// event with the state that it led to.
    pub fn fold_run(
        &self,
        instance: Instance,
        until: Seq,
        mut observe: impl FnMut(&Run, &Record),
    ) -> Result<Option<Run>> {
        let mut run = None;
        self.walk(Some(&Stream::Run(instance)), 0..=until, |record| {
            let Event::Run(event) = &record.event;
            if let RunEvent::Spawned(launch) = event {
                run = Some(Run::new(instance, record.mark(), launch.clone()));
            }
            if let Some(run) = &mut run {
                run.apply(record.mark(), event);
                observe(run, &record);
            }
            Ok(true)
        })?;
        Ok(run)
    }
}

impl Cold for Snapshot<'_> {
    fn row(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        log::row(&self.views, key)
    }

    fn last_rows(&self, prefix: &Key, limit: usize) -> Result<Vec<Vec<u8>>> {
        log::last_rows(&self.views, prefix, limit)
    }
}
