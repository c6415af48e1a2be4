//! When claims and leases run out. That is kept in memory only: after a restart each gets a new term.

use std::collections::{BTreeMap, BTreeSet};

use super::record::Stamp;

#[derive(Debug)]
pub struct Terms<T> {
    ends: BTreeMap<T, u64>,
    soonest: BTreeSet<(u64, T)>,
}

impl<T> Default for Terms<T> {
    fn default() -> Self {
        Self { ends: BTreeMap::new(), soonest: BTreeSet::new() }
    }
}

impl<T: Copy + Ord> Terms<T> {
    /// In place of any term that it had.
    pub fn start(&mut self, of: T, since: Stamp, term_ms: u64) {
        self.end(of);
        let end = since.steady_ms.saturating_add(term_ms);
        self.ends.insert(of, end);
        self.soonest.insert((end, of));
    }

    pub fn end(&mut self, of: T) {
        if let Some(end) = self.ends.remove(&of) {
            self.soonest.remove(&(end, of));
        }
    }

    pub fn left_ms(&self, of: T, now: Stamp) -> u64 {
        self.ends.get(&of).map_or(0, |end| end.saturating_sub(now.steady_ms))
    }

    pub fn next_end(&self) -> Option<u64> {
        self.soonest.first().map(|&(end, _)| end)
    }

    pub fn expired(&self, now: Stamp) -> Option<T> {
        self.soonest.first().filter(|&&(end, _)| end <= now.steady_ms).map(|&(_, of)| of)
    }
}
