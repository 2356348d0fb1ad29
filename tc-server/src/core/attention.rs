//! Branches that need a person: those that have stopped, and those whose handler keeps failing.

use prost::Message;
use rand::RngExt;
use tutti_proto::v1::{Mode, OrderResult};

use super::{
    Core, Output, TxId,
    dispatch::Job,
    history::{What, clip},
    limits::{MAX_CONFLICT_BYTES, shorten},
    open,
    record::{Change, Stuck},
    transaction::Stage,
};

/// Stands for an obstacle that the coordinator passes by itself, once an operator has said so.
pub(super) const OWN_OBSTACLE: &[u8] = b"coordinator";

impl Core {
    /// The job stops until an operator acts.
    pub(super) fn stuck(&mut self, job: Job, result: OrderResult) {
        self.ask_for_attention(job, result, false);
        self.stop_awaiting(job);
    }

    /// Counts a failure of a job that goes on being retried.
    pub(super) fn failed(&mut self, job: Job, failures: u32, result: OrderResult) {
        self.tally.order_failures += 1;
        let (tx, now) = (open(&mut self.transactions, job.tx), self.now.unix_ms);
        let message = clip(&result.message).into();
        tx.note(now, now, What::Failed { branch: job.branch, action: job.action, message, times: 1 });
        let branch = &tx.branches[job.branch as usize];
        // An operator who has had it tried again is waiting to hear.
        let keeps_failing = failures >= self.limits.failures_for_attention || branch.round() > 0;
        if keeps_failing && branch.stage == Stage::Registered && branch.runs_handler_for(job.action) {
            self.ask_for_attention(job, result, true);
        }
    }

    fn ask_for_attention(&mut self, job: Job, result: OrderResult, failing: bool) {
        let OrderResult { message, detail, mut conflicts, more_conflicts, fingerprint, .. } = result;
        let (message, reported, mut bytes) = (shorten(message), conflicts.len(), 0);
        conflicts.retain(|conflict| {
            let first = bytes == 0;
            bytes += conflict.encoded_len() + 1;
            first || bytes <= MAX_CONFLICT_BYTES
        });
        let tx = open(&mut self.transactions, job.tx);
        let text = format!("needs attention: {message}");
        let stuck = Stuck {
            branch: job.branch,
            message,
            id: self.rng.random(),
            at_unix_ms: self.now.unix_ms,
            more_conflicts: more_conflicts.saturating_add((reported - conflicts.len()) as u64),
            conflicts,
            fingerprint: if tx.branches[job.branch as usize].mode == Mode::At {
                fingerprint
            } else {
                OWN_OBSTACLE.into()
            },
            detail: shorten(detail),
            failing,
        };
        self.tally.stuck += 1;
        tx.position = self.outbox.append(job.tx, Change::Stuck(stuck.clone()));
        self.outbox.send(tx.position, Output::Warning { xid: tx.opened.xid.clone(), text });
        self.mark_stuck(job.tx, stuck);
    }

    pub(super) fn mark_stuck(&mut self, id: TxId, stuck: Stuck) {
        self.clear_stuck(id, stuck.branch);
        let tx = open(&mut self.transactions, id);
        self.needs_attention.insert(id);
        let what = What::Stuck { branch: stuck.branch, message: clip(&stuck.message).into() };
        tx.note(stuck.at_unix_ms, stuck.at_unix_ms, what);
        tx.branches[stuck.branch as usize].stage = if stuck.failing { Stage::Failing } else { Stage::Stuck };
        tx.stuck.push(stuck);
    }

    /// Makes a branch that needs attention an ordinary one again.
    pub(super) fn clear_stuck(&mut self, id: TxId, number: u32) {
        let tx = open(&mut self.transactions, id);
        let stage = &mut tx.branches[number as usize].stage;
        if matches!(stage, Stage::Stuck | Stage::Failing) {
            *stage = Stage::Registered;
            tx.stuck.retain(|stuck| stuck.branch != number);
            if tx.stuck.is_empty() {
                self.needs_attention.remove(&id);
            }
        }
    }
}
