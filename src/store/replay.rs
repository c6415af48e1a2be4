//! Deriving the views from the events alone: to check the stored ones, or to replace them.

use std::collections::{BTreeMap, HashMap};

use redb::{ReadableTable, ReadableTableMetadata, WriteTransaction};

use super::batch::change_row;
use super::log::{self, Events, GENESIS, Hash, Link};
use super::{EVENTS, SPANS, Snapshot, Stored, VIEWS};
use crate::core::record::{Seq, Stream};
use crate::core::views::{Key, RowChange};
use crate::core::{Consequences, State};
use crate::error::{Code, Error, Result};

#[derive(Debug, PartialEq, Eq)]
pub struct Verification {
    pub events: u64,
    /// Covers every event, so two homes with one digest have one history.
    pub digest: blake3::Hash,
    pub divergence: Option<Divergence>,
}

/// The first place at which the store is not what its events say.
#[derive(Debug, PartialEq, Eq)]
pub struct Divergence {
    pub seq: Seq,
    pub fault: String,
    /// Only something derived is wrong, so a rebuild mends it.
    pub is_repairable: bool,
}

/// What an event adds to the derived tables.
enum Derived {
    Span(Vec<u8>),
    Row(RowChange),
}

/// A walk through the log that checks each hash chain as it goes.
#[derive(Default)]
struct Fold {
    state: State,
    heads: HashMap<Stream, Hash>,
    last: Option<(Seq, Stream)>,
    events: u64,
    digest: blake3::Hasher,
}

impl Fold {
    fn last_seq(&self) -> Seq {
        self.last.as_ref().map_or(0, |(seq, _)| *seq)
    }

    fn run(
        &mut self,
        events: &impl Events,
        mut derive: impl FnMut(Seq, Derived) -> Result<()>,
    ) -> Result<()> {
        let mut consequences = Consequences::default();
        for entry in events.iter().stored()? {
            let (seq, stored) = entry.stored()?;
            let seq = seq.value();
            if seq != self.last_seq() + 1 {
                return Err(log::corrupt(self.last_seq() + 1, "is missing"));
            }
            let link = Link::parse(seq, stored.value())?;
            let record = link.record()?;
            let previous = self.heads.insert(record.stream.clone(), *link.hash);
            if !link.follows(&previous.unwrap_or(GENESIS)) {
                return Err(log::corrupt(seq, "does not match its hash"));
            }
            if log::starts_span(self.last.as_ref(), seq, &record.stream) {
                derive(seq, Derived::Span(log::span_key(&record.stream, seq)))?;
            }
            self.state.apply(&record, &mut consequences);
            consequences.rows.drain(..).try_for_each(|row| derive(seq, Derived::Row(row)))?;
            consequences.effects.clear();
            consequences.ended.clear();
            self.digest.update(link.hash);
            self.events += 1;
            self.last = Some((seq, record.stream));
        }
        Ok(())
    }
}

/// The derived tables as they should be.
#[derive(Default)]
struct Expected {
    /// Each row, if it should exist, and the last event that changed it.
    rows: BTreeMap<Key, (Option<Vec<u8>>, Seq)>,
    spans: u64,
    first_unindexed: Option<Seq>,
}

impl Snapshot<'_> {
    pub fn verify(&self) -> Result<Verification> {
        let mut fold = Fold::default();
        let mut expected = Expected::default();
        let folded =
            fold.run(&self.events, |seq, derived| self.expect(&mut expected, seq, derived));
        let divergence = match folded {
            Ok(()) => self.compare(expected, fold.last_seq())?,
            Err(Error { code: Code::CorruptLog, message, .. }) => {
                Some(Divergence { seq: fold.last_seq() + 1, fault: message, is_repairable: false })
            }
            Err(error) => return Err(error),
        };
        Ok(Verification { events: fold.events, digest: fold.digest.finalize(), divergence })
    }

    fn expect(&self, expected: &mut Expected, seq: Seq, derived: Derived) -> Result<()> {
        match derived {
            Derived::Span(key) => {
                expected.spans += 1;
                if self.spans.get(&key[..]).stored()?.is_none() {
                    expected.first_unindexed.get_or_insert(seq);
                }
            }
            Derived::Row(change) => {
                let before =
                    |key: &Key| Ok(expected.rows.get(key).and_then(|(row, _)| row.clone()));
                let (key, row) = change.applied(before)?;
                expected.rows.insert(key, (row, seq));
            }
        }
        Ok(())
    }

    fn compare(&self, mut expected: Expected, last_seq: Seq) -> Result<Option<Divergence>> {
        let mut faults = Vec::new();
        faults.extend(
            expected.first_unindexed.map(|seq| (seq, "is missing from its stream's index")),
        );
        if self.spans.len().stored()? > expected.spans {
            faults.push((last_seq + 1, "is indexed, but is not in the log"));
        }
        for entry in self.views.iter().stored()? {
            let (key, stored) = entry.stored()?;
            match expected.rows.remove(&Key(key.value().to_vec())) {
                Some((Some(row), _)) if row == stored.value() => {}
                Some((Some(_), seq)) => {
                    faults.push((seq, "gives a row that differs from the stored one"))
                }
                Some((None, seq)) => faults.push((seq, "removes a row that is still stored")),
                None => faults.push((last_seq + 1, "is not in the log, but a stored row needs it")),
            }
        }
        let missing = expected.rows.into_values().filter(|(row, _)| row.is_some());
        faults.extend(missing.map(|(_, seq)| (seq, "gives a row that is not stored")));
        Ok(faults.into_iter().min().map(|(seq, fault)| Divergence {
            seq,
            fault: format!("event {seq} {fault}"),
            is_repairable: true,
        }))
    }
}

pub(super) fn rebuild(transaction: &WriteTransaction) -> Result<()> {
    transaction.delete_table(SPANS).stored()?;
    transaction.delete_table(VIEWS).stored()?;
    let mut spans = transaction.open_table(SPANS).stored()?;
    let mut views = transaction.open_table(VIEWS).stored()?;
    Fold::default().run(&transaction.open_table(EVENTS).stored()?, |_, derived| match derived {
        Derived::Span(key) => spans.insert(&key[..], ()).stored().map(drop),
        Derived::Row(change) => change_row(&mut views, change),
    })
}
