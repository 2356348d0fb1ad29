//! Judges what happens to the rows, whatever the coordinator believes.

use super::{Branch, BranchId, Decision, Effect, Judgement, Oracle, Stored, require};
use crate::{
    rm::{DatabaseId, Kind, Lock, Resource, RowChange},
    situations::{Reached, Situation},
};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Write {
    pub value: u64,
    /// None for a local write, or one from outside.
    pub branch: Option<BranchId>,
}

impl Oracle {
    /// A local transaction has written its undo row, or a branch that has none is about to be registered.
    pub fn new_branch(&mut self, xid: &str, Resource { db, kind }: Resource, locks: &[Lock]) -> BranchId {
        self.branches.push(Branch {
            tx: self.begun(xid),
            db,
            kind,
            locks: locks.into(),
            effect: if kind == Kind::Message { Effect::Applied } else { Effect::Pending },
            stored: Stored::No,
            known_committed: false,
            spoiled: false,
            orders: 0,
            has_report: false,
            has_stopped: false,
            round: 0,
            skipped: false,
            abandoned: false,
        });
        self.branches.len() - 1
    }

    pub fn aborted(&mut self, branch: BranchId) {
        self.branches[branch].effect = Effect::Aborted;
    }

    /// Nobody builds on another transaction's work while that could still be undone.
    pub fn may_use_rows(&self, db: DatabaseId, xid: Option<&str>, locks: &[Lock]) -> Judgement {
        let tx = xid.map(|xid| self.begun(xid));
        for (id, other) in self.branches.iter().enumerate() {
            let undoable = other.effect == Effect::Applied && !other.skipped && !self.is_committed(other.tx);
            let clear = !undoable || !other.conflicts_with(db, tx, locks);
            require!(Exclusive, clear, "db{db} {locks:?} is used while B{id} may still be undone");
        }
        Ok(())
    }

    pub fn committed_locally(
        &mut self,
        db: DatabaseId,
        branch: Option<BranchId>,
        changes: &[RowChange],
        reached: &mut Reached,
    ) -> Judgement {
        for change in changes {
            self.histories.entry((db, change.row)).or_default().push(Write { value: change.after, branch });
        }
        let Some(id) = branch else {
            reached.add(if changes.is_empty() { Situation::LockingRead } else { Situation::LocalWrite });
            return Ok(());
        };
        let branch = &mut self.branches[id];
        branch.effect = Effect::Applied;
        let expected = matches!(branch.stored, Stored::Registered | Stored::Failing) || branch.skipped;
        require!(Atomic, expected, "B{id} commits, stored as {:?}", branch.stored);
        if self.transactions[branch.tx].decision == Some(Decision::Rollback) {
            reached.add(Situation::CommitAfterRollback);
        }
        Ok(())
    }

    pub fn undone(&mut self, id: BranchId, changes: &[RowChange], reached: &mut Reached) -> Judgement {
        self.branches[id].effect = Effect::Undone;
        let Branch { tx, db, .. } = self.branches[id];
        let decision = self.transactions[tx].decision;
        require!(Atomic, decision == Some(Decision::Rollback), "B{id} is undone; stored is {decision:?}");
        for &RowChange { row, before, after } in changes {
            let history = self.histories.entry((db, row)).or_default();
            let on_top = history.pop() == Some(Write { value: after, branch: Some(id) });
            let restores = history.last().map_or(0, |write| write.value) == before;
            require!(NoLostWrite, on_top && restores, "the undo of B{id} loses a write to db{db} r{row}");
            if history
                .last()
                .and_then(|write| write.branch)
                .is_some_and(|older| self.branches[older].tx == tx)
            {
                reached.add(Situation::UndoOfSeveral);
            }
        }
        Ok(())
    }

    pub fn changed_from_outside(&mut self, db: DatabaseId, row: usize, value: u64) {
        let history = self.histories.entry((db, row)).or_default();
        if let Some(overwritten) = history.last().and_then(|write| write.branch) {
            self.branches[overwritten].spoiled = true;
        }
        history.push(Write { value, branch: None });
    }

    pub fn is_known_committed(&self, branch: BranchId) -> bool {
        self.branches[branch].known_committed
    }
}
