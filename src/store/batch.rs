//! The events and views of one commit, while it is being filled.

use std::collections::HashMap;
use std::ops::RangeInclusive;

use redb::{Table, WriteTransaction};

use super::log::{self, Hash};
use super::{EVENTS, SPANS, Stored, VIEWS};
use crate::core::record::{Record, Seq, Stream};
use crate::core::views::{Cold, Key, Order, RowChange, Visit};
use crate::error::Result;

const CACHED_HEADS: usize = 4096;

/// The end of the log, as the one writer remembers it between commits. Void after a failed one.
#[derive(Debug, Default)]
pub struct Tip {
    pub(super) last: Option<(Seq, Stream)>,
    /// A cache: a stream that is not here is looked up.
    pub(super) heads: HashMap<Stream, Hash>,
}

impl Tip {
    pub fn last_seq(&self) -> Seq {
        self.last.as_ref().map_or(0, |(seq, _)| *seq)
    }
}

pub struct Batch<'a> {
    events: Table<'a, u64, &'static [u8]>,
    spans: Table<'a, &'static [u8], ()>,
    views: Table<'a, &'static [u8], &'static [u8]>,
    tip: &'a mut Tip,
}

impl<'a> Batch<'a> {
    pub(super) fn new(transaction: &'a WriteTransaction, tip: &'a mut Tip) -> Result<Self> {
        Ok(Self {
            events: transaction.open_table(EVENTS).stored()?,
            spans: transaction.open_table(SPANS).stored()?,
            views: transaction.open_table(VIEWS).stored()?,
            tip,
        })
    }

    pub fn next_seq(&self) -> Seq {
        self.tip.last_seq() + 1
    }

    /// Returns the record's hash.
    pub fn append(&mut self, record: &Record) -> Result<Hash> {
        let Record { seq, stream, .. } = record;
        assert!(*seq > self.tip.last_seq(), "sequence numbers only rise");
        let previous = match self.tip.heads.get(stream) {
            Some(head) => *head,
            None => log::head((&self.events, &self.spans), stream)?,
        };
        let (hash, stored) = log::seal(record, &previous);
        self.events.insert(seq, &stored[..]).stored()?;
        if log::starts_span(self.tip.last.as_ref(), *seq, stream) {
            self.spans.insert(&log::span_key(stream, *seq)[..], ()).stored()?;
        }
        if self.tip.heads.len() >= CACHED_HEADS {
            self.tip.heads.clear();
        }
        self.tip.heads.insert(stream.clone(), hash);
        self.tip.last = Some((*seq, stream.clone()));
        Ok(hash)
    }

    /// Takes a stream out of the log. It must not hold the last event, whose number would be reused.
    pub fn erase(&mut self, stream: &Stream) -> Result<()> {
        assert!(
            self.tip.last.as_ref().is_some_and(|(_, last)| last != stream),
            "a tombstone comes first"
        );
        let mut stretches: Vec<RangeInclusive<Seq>> = Vec::new();
        log::walk_stream((&self.events, &self.spans), stream, 0..=Seq::MAX, |link| {
            let first = stretches
                .pop_if(|last| last.end() + 1 == link.seq)
                .map_or(link.seq, |last| *last.start());
            stretches.push(first..=link.seq);
            Ok(true)
        })?;
        for stretch in stretches {
            self.events.retain_in(stretch, |_, _| false).stored()?;
        }
        let (first, last) = (log::span_key(stream, 0), log::span_key(stream, Seq::MAX));
        self.tip.heads.remove(stream);
        self.spans.retain_in(&first[..]..=&last[..], |_, ()| false).stored()
    }

    pub fn change(&mut self, change: RowChange) -> Result<()> {
        change_row(&mut self.views, change)
    }
}

pub(super) fn change_row(
    views: &mut Table<&'static [u8], &'static [u8]>,
    change: RowChange,
) -> Result<()> {
    match change.applied(|key| log::row(views, key))? {
        (key, Some(row)) => views.insert(&key.0[..], &row[..]).stored().map(drop),
        (key, None) => views.remove(&key.0[..]).stored().map(drop),
    }
}

impl Cold for Batch<'_> {
    fn row(&self, key: &Key) -> Result<Option<Vec<u8>>> {
        log::row(&self.views, key)
    }

    fn scan(&self, prefix: &Key, order: Order, visit: Visit) -> Result<()> {
        log::scan(&self.views, prefix, order, visit)
    }

    fn event(&self, seq: Seq) -> Result<Option<Record>> {
        log::event(&self.events, seq)
    }

    fn events(&self, stream: &Stream, visit: &mut dyn FnMut(Record, &[u8; 32])) -> Result<()> {
        log::events((&self.events, &self.spans), stream, visit)
    }
}
