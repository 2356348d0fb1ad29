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
    /// The branch and the lock to go on from, in the last of `pending`: one transaction may have millions.
    resume: (usize, usize),
    /// How much this step has looked at.
    work: usize,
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
        let mut search = Self { query, pending, resume: (0, 0), work: 0, best: BTreeMap::new(), matched: 0 };
        for tx in core.recent.iter().filter(|_| with_settled) {
            while search.consider(core, tx, sight).is_none() {}
            search.resume = (0, 0);
        }
        search
    }

    /// Returns the result after the last step.
    pub fn step(&mut self, core: &Core, sight: Sight) -> Option<TransactionList> {
        self.work = 0;
        while let Some(id) = self.pending.last() {
            if let Some(tx) = core.transactions.get(id) {
                self.consider(core, tx, sight)?;
            }
            self.pending.pop();
            self.resume = (0, 0);
            if self.work >= STEP {
                return None;
            }
        }
        let mut page = std::mem::take(&mut self.best);
        let more = page.len() > page_size(self.query.limit) && page.pop_last().is_some();
        let next = page.values().next_back().filter(|_| more).map(|(born, _)| *born);
        let transactions = page.into_values().map(|(_, summary)| summary).collect();
        Some(TransactionList { transactions, matched: self.matched, next })
    }

    /// `None` if it has to go on with `tx` in the next step.
    fn consider(&mut self, core: &Core, tx: &Transaction, sight: Sight) -> Option<()> {
        let TransactionQuery { xid, name, state, problem, .. } = &self.query;
        self.work += 1 + if *problem { tx.branches.len() } else { 0 };
        let fits = state.is_none_or(|state| state == tx.state())
            && has(&tx.opened.xid, xid)
            && has(&tx.opened.name, name)
            && (!problem || core.problem(tx).is_some());
        if fits && self.has_rows(core, tx, sight)? {
            self.add(core, tx);
        }
        Some(())
    }

    fn add(&mut self, core: &Core, tx: &Transaction) {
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

    /// Whether a branch has the resource, table and key. `None` if this step ends before that is known.
    fn has_rows(&mut self, core: &Core, tx: &Transaction, sight: Sight) -> Option<bool> {
        let TransactionQuery { resource, table, key, .. } = &self.query;
        if table.is_none() && key.is_none() {
            self.work += resource.as_ref().map_or(0, |_| tx.branches.len());
            return Some(resource.is_none() || tx.branches.iter().any(|it| has(&it.resource, resource)));
        }
        let (filter, (number, lock)) = (LockFilter { resource, table, key, sight }, &mut self.resume);
        while let Some(branch) = tx.branches.get(*number) {
            let unread = branch.locks.get(*lock..).unwrap_or_default();
            let held = &unread[..unread.len().min(STEP)];
            self.work += 1 + held.len() + branch.freed.len();
            if held.iter().any(|&need| filter.matches(core.locks.describe(need).0))
                || (branch.locks.is_empty() && core.lock_names(branch).any(|names| filter.matches(names)))
            {
                return Some(true);
            }
            (*number, *lock) =
                if held.len() < unread.len() { (*number, *lock + STEP) } else { (*number + 1, 0) };
            if self.work >= STEP {
                return None;
            }
        }
        // A lock may spell its key as a collation's weights, but a difference has it as it is stored.
        Some(tx.stuck.iter().any(|stuck| {
            let resource = &tx.branches[stuck.branch as usize].resource;
            self.work += stuck.conflicts.len();
            stuck.conflicts.iter().any(|row| filter.matches([resource, &row.table, "", &row.key]))
        }))
    }
}
