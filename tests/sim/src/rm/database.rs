//! A database: rows with values, local transactions with row locks, and undo rows.
//!
//! A fence row is an undo row without changes. For XA, it stands for the prepared transaction too.

use std::{collections::BTreeMap, fmt, mem};

use super::Resource;
use crate::{
    client::ProcessId,
    oracle::BranchId,
    situations::Situation,
    tasks::TaskId,
    world::{World, trace},
};

pub type DatabaseId = usize;

/// On a row, in the database and at the coordinator alike. A shared one stands for a foreign key's parent.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Lock {
    pub row: usize,
    pub shared: bool,
}

impl Lock {
    pub fn conflicts_with(self, others: &[Self]) -> bool {
        others.iter().any(|other| other.row == self.row && !(other.shared && self.shared))
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}r{}", if self.shared { "shared " } else { "" }, self.row)
    }
}

/// No value is written twice, so each tells who wrote it.
#[derive(Clone, Copy)]
pub struct RowChange {
    pub row: usize,
    pub before: u64,
    pub after: u64,
}

impl fmt::Debug for RowChange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "r{}: {} to {}", self.row, self.before, self.after)
    }
}

pub struct UndoRow {
    pub changes: Vec<RowChange>,
    pub done: bool,
}

/// Names a local transaction, which the database may have ended.
#[derive(Clone, Copy)]
pub struct Local {
    pub db: DatabaseId,
    number: u64,
}

struct Open {
    process: ProcessId,
    xid: Option<String>,
    locks: Vec<Lock>,
    changes: Vec<RowChange>,
    /// Its undo row, not committed yet.
    fence: Option<BranchId>,
}

#[derive(Default)]
pub struct Database {
    pub values: Vec<u64>,
    pub undo_rows: BTreeMap<BranchId, UndoRow>,
    pub down_until: u64,
    open: BTreeMap<u64, Open>,
    /// Woken when any local transaction ends.
    pub waiting: Vec<TaskId>,
}

impl Database {
    pub fn new(rows: usize) -> Self {
        Self { values: vec![0; rows], ..Self::default() }
    }

    pub fn is_locked(&self, lock: Lock) -> bool {
        self.open.values().any(|open| lock.conflicts_with(&open.locks))
    }

    pub fn is_fenced(&self, branch: BranchId) -> bool {
        self.open.values().any(|open| open.fence == Some(branch))
    }
}

impl World {
    pub(super) fn is_up(&self, db: DatabaseId) -> bool {
        self.now >= self.databases[db].down_until
    }

    pub(super) fn begin_local(&mut self, db: DatabaseId, process: ProcessId, xid: Option<&str>) -> Local {
        let number = self.unique();
        if self.is_up(db) {
            let open =
                Open { process, xid: xid.map(Into::into), locks: vec![], changes: vec![], fence: None };
            self.databases[db].open.insert(number, open);
        }
        Local { db, number }
    }

    /// Locks a row that `local` has not locked yet, and may write it. None while another has it, and false
    /// if `local` has ended.
    pub(super) fn try_row(&mut self, local: Local, lock: Lock, write: bool) -> Option<bool> {
        let (after, db) = (self.unique(), &mut self.databases[local.db]);
        let taken = db.is_locked(lock);
        let Some(open) = db.open.get_mut(&local.number) else { return Some(false) };
        if taken {
            db.waiting.push(self.running);
            return None;
        }
        open.locks.push(lock);
        open.changes.extend(write.then_some(RowChange { row: lock.row, before: db.values[lock.row], after }));
        Some(true)
    }

    pub(super) fn open_branch(&mut self, xid: &str, resource: Resource, locks: &[Lock]) -> BranchId {
        let branch = self.oracle.new_branch(xid, resource, locks);
        self.draw_ailment(branch, resource.kind);
        branch
    }

    pub(super) fn store_undo(&mut self, local: Local, xid: &str, resource: Resource) -> Option<BranchId> {
        let locks = self.databases[local.db].open.get(&local.number)?.locks.clone();
        let branch = self.open_branch(xid, resource, &locks);
        self.databases[local.db].open.get_mut(&local.number)?.fence = Some(branch);
        Some(branch)
    }

    fn end_local(&mut self, local: Local) -> Option<Open> {
        let open = self.databases[local.db].open.remove(&local.number)?;
        for task in mem::take(&mut self.databases[local.db].waiting) {
            self.wake(task);
        }
        Some(open)
    }

    pub(super) fn commit_local(&mut self, local: Local) -> bool {
        let Some(Open { xid, locks, changes, fence, .. }) = self.end_local(local) else { return false };
        let db = local.db;
        match fence {
            Some(branch) => trace!(self, "db{db} commits B{branch} {changes:?}"),
            None if changes.is_empty() => trace!(self, "db{db} ends a locking read of {locks:?}"),
            None => trace!(self, "db{db} commits a local write {changes:?}"),
        }
        self.judge(self.oracle.may_use_rows(db, xid.as_deref(), &locks));
        let judgement = self.oracle.committed_locally(db, fence, &changes, &mut self.reached);
        self.judge(judgement);
        let db = &mut self.databases[db];
        changes.iter().for_each(|change| db.values[change.row] = change.after);
        db.undo_rows.extend(fence.map(|branch| (branch, UndoRow { changes, done: false })));
        true
    }

    pub(super) fn abort_local(&mut self, local: Local) {
        if let Some(branch) = self.end_local(local).and_then(|open| open.fence) {
            trace!(self, "db{} rolls B{branch} back locally", local.db);
            self.oracle.aborted(branch);
        }
    }

    /// A database takes a while to notice that a client is gone, and may first get its `COMMIT`.
    pub fn orphan_connections(&mut self, process: ProcessId) {
        for db in 0..self.databases.len() {
            let its = self.databases[db].open.iter().filter(|(_, open)| open.process == process);
            for (number, fence) in its.map(|(&number, open)| (number, open.fence)).collect::<Vec<_>>() {
                if fence.is_some() {
                    self.reach(Situation::ClientDiedInBranch);
                }
                let delay_ms = self.span(2000);
                self.after(delay_ms, move |w| w.abort_local(Local { db, number }));
            }
        }
    }

    pub fn take_down(&mut self, db: DatabaseId) {
        let until = self.databases[db].down_until.max(self.now + self.span(3000));
        trace!(self, "FAULT db{db} is down until {until} ms");
        self.reach(Situation::DatabaseDown);
        self.databases[db].down_until = until;
        while let Some((&number, _)) = self.databases[db].open.first_key_value() {
            self.abort_local(Local { db, number });
        }
    }

    /// A write that respects row locks, but does not ask the coordinator.
    pub fn change_from_outside(&mut self, db: DatabaseId) {
        let (row, value) = (self.rng.usize(..self.scenario.rows), self.unique());
        if self.is_up(db) && !self.databases[db].is_locked(Lock { row, shared: false }) {
            trace!(self, "FAULT db{db} r{row} is set to {value} from outside");
            self.reach(Situation::OutsideChange);
            self.databases[db].values[row] = value;
            self.oracle.changed_from_outside(db, row, value);
        }
    }
}
