//! Judges the calls for a person, and what operators do about them.

use tutti_proto::v1::{FaultCode, reply};
use tutti_tc::core::{
    Operation, TxId,
    record::{Ruled, Stuck},
    view::ActionKind,
};

use super::{BranchId, Effect, Judgement, Oracle, Stored, TxNumber, require};
use crate::{
    rm::{Kind, Resource},
    situations::{Reached, Situation},
    wire,
};

/// How an operator names a stored branch.
pub struct Sighting {
    pub xid: String,
    pub tx: TxId,
    pub number: u32,
    pub resource: Resource,
}

impl Oracle {
    pub fn sighting(&self, id: BranchId) -> Sighting {
        let (branch, tx) = (&self.branches[id], &self.transactions[self.branches[id].tx]);
        let number = tx.branches.iter().position(|&other| other == id).expect("the branch is stored") as u32;
        Sighting { xid: tx.xid.clone(), tx: tx.id, number, resource: branch.resource() }
    }

    pub fn stored_branch(&self, tx: TxId, number: u32) -> BranchId {
        self.transactions[self.numbers[&tx]].branches[number as usize]
    }

    pub fn open_branches(&self) -> Vec<BranchId> {
        self.transactions.iter().filter(|tx| !tx.settled).flat_map(|tx| tx.branches.clone()).collect()
    }

    pub fn asks_for_attention(&self, id: BranchId) -> bool {
        matches!(self.branches[id].stored, Stored::Stuck | Stored::Failing)
    }

    pub(super) fn needs_attention(&self, tx: TxNumber) -> bool {
        self.branches_of(tx).any(|(id, _)| self.asks_for_attention(id))
    }

    /// Something that is not Tutti's fault stands in the way of the branch's order.
    pub fn spoil(&mut self, id: BranchId) {
        self.branches[id].spoiled = true;
    }

    pub(super) fn stuck(
        &mut self,
        now: u64,
        id: BranchId,
        stuck: &Stuck,
        reached: &mut Reached,
    ) -> Judgement {
        let (branch, limits) = (&self.branches[id], &self.limits);
        if stuck.failing {
            let retried = branch.round > 0 || branch.orders >= limits.failures_for_attention;
            let unserved = now >= self.transactions[branch.tx].decided_ms + limits.order_patience_ms;
            let rightly = branch.kind.has_handler() && self.has_duty(branch) && (retried || unserved);
            require!(Atomic, rightly, "B{id} needs attention after only {} orders", branch.orders);
            reached.add(if retried { Situation::HandlerKeptFailing } else { Situation::HandlerMissing });
        } else {
            let rightly = branch.spoiled && (branch.effect == Effect::Applied || !branch.kind.is_fenced());
            require!(Atomic, rightly, "B{id} needs attention, although no outsider stands in its way");
        }
        let branch = &mut self.branches[id];
        branch.has_stopped |= !stuck.failing;
        branch.stored = if stuck.failing { Stored::Failing } else { Stored::Stuck };
        Ok(())
    }

    /// Ends the branch's call for attention, if it has one.
    pub(super) fn calm(&mut self, now: u64, id: BranchId) {
        if self.asks_for_attention(id) {
            self.branches[id].stored = Stored::Registered;
            self.transactions[self.branches[id].tx].calmed_ms = Some(now);
        }
    }

    pub(super) fn ruled(
        &mut self,
        now: u64,
        id: BranchId,
        ruled: &Ruled,
        reached: &mut Reached,
    ) -> Judgement {
        let keeps = !ruled.rulings.is_empty();
        let kind = if keeps { ActionKind::Keep } else { ActionKind::Retry };
        let asked = self.transactions[self.branches[id].tx].actions.contains(&kind);
        require!(Truthful, asked && self.asks_for_attention(id), "B{id} gets a {kind} without a cause");
        self.calm(now, id);
        self.branches[id].round += 1;
        reached.add(match self.branches[id].kind {
            _ if !keeps => Situation::OperatorRetried,
            Kind::At => Situation::OperatorKept,
            _ => Situation::OperatorSkipped,
        });
        if keeps {
            self.skip(id);
        }
        Ok(())
    }

    pub(super) fn abandoned(
        &mut self,
        now: u64,
        tx: TxNumber,
        name: &str,
        reached: &mut Reached,
    ) -> Judgement {
        let asked = self.transactions[tx].actions.contains(&ActionKind::Abandon);
        require!(Truthful, asked, "T{tx} gives up {name} unasked");
        for id in self.transactions[tx].branches.clone() {
            if wire::resource(self.branches[id].resource()) == name {
                self.calm(now, id);
                self.branches[id].abandoned = true;
                if self.branches[id].stored != Stored::Done && self.has_duty(&self.branches[id]) {
                    reached.add(Situation::OperatorAbandoned);
                    self.skip(id);
                }
            }
        }
        Ok(())
    }

    /// To the older branches of its transaction, what it leaves in place is an outside change.
    fn skip(&mut self, id: BranchId) {
        self.branches[id].skipped = true;
        let branch = &self.branches[id];
        let older = self.branches_of(branch.tx).take_while(|&(other, _)| other != id);
        let covered = older.filter(|(_, other)| other.conflicts_with(branch.db, None, &branch.locks));
        covered.map(|(other, _)| other).collect::<Vec<_>>().into_iter().for_each(|other| self.spoil(other));
    }

    pub fn operated(&mut self, operation: &Operation) {
        let number = self.begun(&operation.xid);
        self.transactions[number].actions.push(operation.action.action);
        self.transactions[number].may_roll_back |= operation.action.action == ActionKind::RollBack;
    }

    pub fn answered_operator(&self, id: u64, reply: &reply::Body) -> Judgement {
        if let reply::Body::Fault(fault) = reply {
            let sound = fault.code() != FaultCode::Invalid;
            require!(Truthful, sound, "a sound action is refused: {}", fault.message);
        } else {
            let stored = self.audited.contains(&id.to_string());
            require!(Durable, stored, "action #{id} is acknowledged before it is in the audit trail");
        }
        Ok(())
    }
}
