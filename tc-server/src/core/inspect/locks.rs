//! Finds locks, a step at a time.

use std::{cmp::Reverse, collections::BTreeMap};

use super::{LockFilter, STEP, Sight, lock_name, page_size};
use crate::core::{
    Core,
    locks::{Glance, Interest},
    view::{HotRow, Lock, LockList, LockQuery, Party},
};

const SHOWN_PARTIES: usize = 20;
const SHOWN_HOT_ROWS: usize = 20;

/// A search that has begun. A lock that is taken meanwhile may be missed.
pub struct LockSearch {
    query: LockQuery,
    slot: usize,
    best: BTreeMap<(Reverse<usize>, usize), Lock>,
    matched: usize,
}

impl LockSearch {
    /// It has looked at nothing yet.
    pub fn new(query: LockQuery) -> Self {
        Self { query, slot: 0, best: BTreeMap::new(), matched: 0 }
    }

    /// Returns the result after the last step.
    pub fn step(&mut self, core: &Core, sight: Sight) -> Option<LockList> {
        let LockQuery { resource, table, key, limit } = &self.query;
        let (filter, room) = (LockFilter { resource, table, key, sight }, page_size(*limit));
        for slot in self.slot..self.slot + STEP {
            let Some(lock) = core.locks.glance(slot).filter(|lock| filter.matches(lock.names())) else {
                continue;
            };
            self.matched += 1;
            let place = (Reverse(lock.waiter_count()), slot);
            if self.best.len() < room || self.best.keys().next_back().is_some_and(|&last| place < last) {
                self.best.insert(place, core.describe_lock(&lock, sight));
                if self.best.len() > room {
                    self.best.pop_last();
                }
            }
        }
        self.slot += STEP;
        (self.slot >= core.locks.slots()).then(|| LockList {
            locks: std::mem::take(&mut self.best).into_values().collect(),
            matched: self.matched,
            hottest: core.hottest(&filter),
        })
    }
}

impl Core {
    fn describe_lock(&self, lock: &Glance, sight: Sight) -> Lock {
        let party = |Interest { tx, ticket, shared }| {
            let tx = self.transactions.get(&tx);
            let waiting_since = ticket.and_then(|ticket| Some(self.waits.get(&ticket)?.since_unix_ms));
            Party {
                xid: tx.map(|tx| tx.opened.xid.clone()),
                name: tx.map(|tx| tx.opened.name.clone()).unwrap_or_default(),
                state: tx.map(|tx| tx.state()),
                shared,
                since_ms: waiting_since.or(tx.map(|tx| tx.opened.began_unix_ms)).unwrap_or_default(),
            }
        };
        Lock {
            resource: lock.names()[0].into(),
            name: lock_name(lock.names(), sight),
            holders: lock.holders().take(SHOWN_PARTIES).map(party).collect(),
            holder_count: lock.holders().count(),
            waiters: lock.waiters().take(SHOWN_PARTIES).map(party).collect(),
            waiter_count: lock.waiter_count(),
        }
    }

    fn hottest(&self, filter: &LockFilter) -> Vec<HotRow> {
        let mut rows: Vec<_> =
            self.hot_rows.iter(self.now.unix_ms).filter(|row| filter.matches(row.label.parts())).collect();
        rows.sort_unstable_by_key(|row| Reverse((row.waits, row.waited_ms, row.last_unix_ms)));
        let shown = rows.into_iter().take(SHOWN_HOT_ROWS).map(|row| HotRow {
            resource: row.label.parts()[0].into(),
            name: lock_name(row.label.parts(), filter.sight),
            waits: row.waits,
            waited_ms: row.waited_ms,
            last_ms: row.last_unix_ms,
        });
        shown.collect()
    }
}
