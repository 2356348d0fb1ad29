//! Finishes a transaction without a resource that is gone for good.

use tutti_proto::v1::{Fault, FaultCode};

use super::{Core, TxId, open, record::Change, transaction::Stage};

/// How much of the skipped branches' payloads the audit trail keeps.
const MAX_KEPT_BYTES: usize = 8 << 20;

impl Core {
    /// Once that is durable, the resource's orders count as carried out, each in its turn. Returns the payloads that
    /// no handler will get, a line each.
    pub(super) fn abandon(&mut self, id: TxId, resource: &str) -> Result<Vec<u8>, Fault> {
        let refuse = |cause| Err(Fault::new(FaultCode::NotActive, cause));
        if !self.transactions[&id].is_decided() {
            return refuse("the transaction is not decided: roll it back first");
        }
        if self.dispatcher.is_served(resource) {
            return refuse("a connected service serves this resource, so it is not gone");
        }
        let branches = self.mark_abandoned(id, resource);
        if branches.is_empty() {
            return refuse("the transaction waits for nothing in a resource with this id");
        }
        let position = self.outbox.append(id, Change::Abandoned(resource.into()));
        let tx = open(&mut self.transactions, id);
        (tx.position, tx.mandate) = (position, position);
        let mut payloads = Vec::new();
        for branch in branches.iter().map(|&(number, _)| &tx.branches[number as usize]) {
            let is_skipped = branch.stage.is_pending() && branch.runs_handler_for(tx.job(0).action);
            if is_skipped && payloads.len() < MAX_KEPT_BYTES {
                payloads.extend(branch.payload.iter().chain(b"\n"));
            }
        }
        for (number, was_stuck) in branches {
            if was_stuck {
                open(&mut self.transactions, id).start(number as usize, &mut self.outbox);
            } else if let Some(job) = self.dispatcher.job_of(id, number) {
                self.finish_job(job);
                self.outbox.start_job(position, job);
            }
        }
        Ok(payloads)
    }

    /// Returns the branches that it applies to, and whether each was stuck.
    pub(super) fn mark_abandoned(&mut self, id: TxId, resource: &str) -> Vec<(u32, bool)> {
        let (tx, mut marked) = (open(&mut self.transactions, id), Vec::new());
        let action = tx.job(0).action;
        for (number, branch) in (0..).zip(&mut tx.branches) {
            if *branch.resource != *resource || branch.stage == Stage::Finished {
                continue;
            }
            let is_skipped = branch.stage.is_pending() && branch.takes_effect_by(action);
            let review = branch.review.get_or_insert_default();
            if !std::mem::replace(&mut review.abandoned, true) {
                review.overruled |= is_skipped;
                tx.overruled |= is_skipped;
                marked.push((number, branch.stage == Stage::Stuck));
            }
        }
        marked.iter().for_each(|&(number, _)| self.clear_stuck(id, number));
        marked
    }
}
