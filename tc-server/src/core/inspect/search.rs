//! Finds transactions, a step at a time.

use std::collections::BTreeMap;

use super::{LockFilter, STEP, Sight, has, page_size};
use crate::core::{
    Core, TxId,
    transaction::Transaction,
    view::{State, Summary, TransactionList, TransactionQuery},
};

/// A search that has begun. A transaction that settles meanwhile may be missed.
pub struct Search {
    query: TransactionQuery,
    pending: Vec<TxId>,
    /// The page, and one more, by their places in the order asked for.
    best: BTreeMap<u64, (u64, Summary)>,
    matched: usize,
}

impl Search {
    /// Looks at the settled transactions, and notes the open ones.
    pub fn new(core: &Core, query: TransactionQuery, sight: Sight) -> Self {
        let is_stuck = query.state == Some(State::NeedsAttention);
        let pending = match is_stuck {
            true => core.needs_attention.iter().copied().collect(),
            false => core.transactions.keys().copied().collect(),
        };
        let with_settled = !(is_stuck || query.open || query.problem);
        let mut search = Self { query, pending, best: BTreeMap::new(), matched: 0 };
        core.recent.iter().filter(|_| with_settled).for_each(|tx| search.consider(core, tx, sight));
        search
    }

    /// Returns the result after the last step.
    pub fn step(&mut self, core: &Core, sight: Sight) -> Option<TransactionList> {
        let mut work = 0;
        while let Some(id) = self.pending.pop() {
            if let Some(tx) = core.transactions.get(&id) {
                self.consider(core, tx, sight);
                work += 1 + if self.reads_locks() {
                    tx.branches.iter().map(|it| it.locks.len()).sum()
                } else {
                    0
                };
            }
            if work >= STEP {
                return None;
            }
        }
        let mut page = std::mem::take(&mut self.best);
        let more = page.len() > page_size(self.query.limit) && page.pop_last().is_some();
        let next = page.values().next_back().filter(|_| more).map(|(born, _)| *born);
        let transactions = page.into_values().map(|(_, summary)| summary).collect();
        Some(TransactionList { transactions, matched: self.matched, next })
    }

    fn reads_locks(&self) -> bool {
        self.query.table.is_some() || self.query.key.is_some()
    }

    fn consider(&mut self, core: &Core, tx: &Transaction, sight: Sight) {
        if !self.matches(core, tx, sight) {
            return;
        }
        self.matched += 1;
        let place_of = |born: u64| if self.query.oldest { born } else { !born };
        let (born, room) = (tx.owner.born, page_size(self.query.limit) + 1);
        let place = place_of(born);
        let is_early =
            self.best.len() < room || self.best.keys().next_back().is_some_and(|&last| place < last);
        if is_early && self.query.after.is_none_or(|after| place > place_of(after)) {
            self.best.insert(place, (born, core.summary(tx)));
            if self.best.len() > room {
                self.best.pop_last();
            }
        }
    }

    fn matches(&self, core: &Core, tx: &Transaction, sight: Sight) -> bool {
        let TransactionQuery { xid, name, state, resource, table, key, problem, .. } = &self.query;
        let filter = LockFilter { resource, table, key, sight };
        let in_branches = || {
            let mut branches = tx.branches.iter().filter(|branch| has(&branch.resource, resource));
            branches.any(|branch| {
                !self.reads_locks() || core.lock_names(branch).any(|names| filter.matches(names))
            })
        };
        state.is_none_or(|state| state == tx.state())
            && has(&tx.opened.xid, xid)
            && has(&tx.opened.name, name)
            && ((resource.is_none() && !self.reads_locks()) || in_branches())
            && (!problem || core.problem(tx).is_some())
    }
}
