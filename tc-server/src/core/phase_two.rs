//! What each branch is told to do, and what its answer leads to.

use std::collections::BTreeSet;

use prost::Message;
use rand::RngExt;
use tutti_proto::{
    Xid,
    v1::{Action, Order, OrderResult, Verdict},
};
use uuid::Uuid;

use super::{
    Core, Output, SessionId, TxId,
    dispatch::Job,
    history::{What, clip},
    limits::{MAX_CONFLICT_BYTES, shorten},
    open,
    record::{Change, Stuck},
    transaction::{Phase, Stage},
};

/// Stands for the one obstacle that the coordinator finds itself.
const MISSING_ROWS: &[u8] = b"missing";

impl Core {
    /// Starts, or after a restart resumes, the work that a decision calls for.
    pub(super) fn start_phase_two(&mut self, id: TxId) {
        let tx = open(&mut self.transactions, id);
        let job = |number: usize, action| Job { tx: id, branch: number as u32, action };
        if tx.phase == Phase::Committed {
            self.locks.retire(tx.owner);
            for (number, branch) in tx.branches.iter_mut().enumerate() {
                branch.release(&mut self.locks, tx.owner, tx.position);
                self.outbox.start_job(tx.position, job(number, Action::Commit));
            }
            return;
        }
        self.locks.start_rollback(tx.owner, tx.branches.iter().flat_map(|branch| &branch.locks));
        let mut resources = BTreeSet::new();
        for (number, branch) in tx.branches.iter().enumerate().rev() {
            if branch.stage == Stage::Undone {
                self.outbox.start_job(tx.position, job(number, Action::Forget));
            } else if resources.insert(&branch.resource) && branch.stage == Stage::Registered {
                tx.undoing += 1;
                self.outbox.start_job(tx.position, job(number, Action::Rollback));
            }
        }
    }

    /// Hands a job whose records are durable to the dispatcher.
    pub(super) fn start_job(&mut self, job: Job) {
        let Some(tx) = self.transactions.get(&job.tx) else { return };
        let branch = &tx.branches[job.branch as usize];
        // A report or a decision may have come while a probe waited for its flush.
        if job.action != Action::Probe || (tx.phase == Phase::Closing && !branch.reported) {
            self.post(job);
        }
    }

    /// The order for a job, and the client that should get it.
    pub(super) fn order_for(&self, job: Job) -> (Order, Option<Uuid>) {
        let tx = &self.transactions[&job.tx];
        let branch = &tx.branches[job.branch as usize];
        let order = Order {
            xid: tx.opened.xid.clone(),
            branch_id: branch.id.as_bytes().to_vec(),
            resource: branch.resource.to_string(),
            action: job.action.into(),
            reported: branch.reported,
            trace: branch.trace.to_string(),
            round: branch.round(),
            rulings: if job.action == Action::Rollback { branch.rulings().into() } else { Vec::new() },
        };
        (order, branch.client)
    }

    pub(super) fn order_result(&mut self, session: SessionId, result: OrderResult) {
        let Some(job) = self.job_answered_by(session, &result) else { return };
        let branch = &self.transactions[&job.tx].branches[job.branch as usize];
        let (branch_id, reported) = (branch.id, branch.reported);
        let is_waived = branch.rulings().iter().any(|ruling| ruling.fingerprint == MISSING_ROWS);
        let verdict = result.verdict();
        if verdict == Verdict::Retry || (verdict == Verdict::Stuck && job.action != Action::Rollback) {
            return self.retry_later(session, job, shorten(result.message));
        }
        self.finish_job(job);
        match (job.action, verdict) {
            (Action::Probe, Verdict::Done) => self.committed_locally(job.tx, job.branch),
            (Action::Probe, _) => {
                self.roll_back(job.tx, format!("branch {branch_id} never committed locally"))
            }
            (Action::Rollback, Verdict::Stuck) => self.stuck(job, result),
            (Action::Rollback, Verdict::Absent) if reported && !is_waived => {
                let message = format!(
                    "branch {branch_id} committed locally, but its undo rows are missing: \
                     the database was restored or replaced, or they were deleted"
                );
                self.stuck(
                    job,
                    OrderResult { message, fingerprint: MISSING_ROWS.into(), ..OrderResult::default() },
                );
            }
            (Action::Rollback, _) => self.undone(job),
            _ => self.finished(job),
        }
    }

    /// Late, repeated and unasked-for results match no job.
    fn job_answered_by(&self, session: SessionId, result: &OrderResult) -> Option<Job> {
        let id = Xid::id_of(&result.xid).ok()?;
        let tx = self.transactions.get(&id)?;
        let branch = tx.number_of(Uuid::from_slice(&result.branch_id).ok()?)?;
        let job = Job { tx: id, branch, action: result.action() };
        let branch = &tx.branches[branch as usize];
        let is_current = job.action != Action::Rollback || result.round == branch.round();
        (is_current && self.dispatcher.may_answer(session, job, &branch.resource)).then_some(job)
    }

    fn undone(&mut self, job: Job) {
        let tx = open(&mut self.transactions, job.tx);
        tx.position = self.outbox.append(job.tx, Change::Undone(job.branch));
        let age_ms = tx.age_ms(self.now.unix_ms);
        let (older, rest) = tx.branches.split_at_mut(job.branch as usize);
        let branch = &mut rest[0];
        (branch.stage, branch.finished_after_ms) = (Stage::Undone, Some(age_ms));
        branch.release(&mut self.locks, tx.owner, tx.position);
        self.outbox.start_job(tx.position, Job { action: Action::Forget, ..job });
        match older.iter().rposition(|other| other.resource == branch.resource) {
            // No flush is needed: the database itself remembers the undo until it is told to forget.
            Some(next) => self.outbox.start_job(0, Job { branch: next as u32, ..job }),
            None => self.resource_done(job.tx),
        }
    }

    fn stuck(&mut self, job: Job, result: OrderResult) {
        let OrderResult { message, mut conflicts, more_conflicts, fingerprint, .. } = result;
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
            fingerprint,
        };
        self.tally.stuck += 1;
        tx.position = self.outbox.append(job.tx, Change::Stuck(stuck.clone()));
        self.outbox.send(tx.position, Output::Warning { xid: tx.opened.xid.clone(), text });
        self.mark_stuck(job.tx, stuck);
        self.resource_done(job.tx);
    }

    pub(super) fn mark_stuck(&mut self, id: TxId, stuck: Stuck) {
        let tx = open(&mut self.transactions, id);
        self.needs_attention.insert(id);
        let what = What::Stuck { branch: stuck.branch, message: clip(&stuck.message).into() };
        tx.note(stuck.at_unix_ms, stuck.at_unix_ms, what);
        tx.branches[stuck.branch as usize].stage = Stage::Stuck;
        tx.stuck.push(stuck);
    }

    fn resource_done(&mut self, id: TxId) {
        let tx = open(&mut self.transactions, id);
        tx.undoing -= 1;
        if tx.undoing == 0 {
            self.answer_deciders(id);
        }
    }

    fn finished(&mut self, job: Job) {
        let tx = open(&mut self.transactions, job.tx);
        let age_ms = tx.age_ms(self.now.unix_ms);
        let branch = &mut tx.branches[job.branch as usize];
        branch.stage = Stage::Finished;
        branch.finished_after_ms.get_or_insert(age_ms);
        tx.unfinished -= 1;
        if tx.unfinished == 0 {
            self.settle(job.tx);
        }
    }
}
