//! The order in which a decided transaction's branches are finished.
//!
//! A rollback goes in waves, the newest first. A wave is one branch that undoes alone, or all those between two such;
//! in those, each resource works through its own. A commit is one wave, and its messages follow.

use std::collections::BTreeSet;

use tutti_proto::v1::Action;

use super::{
    Core, TxId,
    dispatch::Job,
    open,
    outbox::Outbox,
    record::Change,
    transaction::{Branch, Phase, Stage, Transaction},
};

impl Transaction {
    /// The order that carries out its decision.
    pub fn job(&self, branch: usize) -> Job {
        let action = if self.phase == Phase::Committed { Action::Commit } else { Action::Rollback };
        Job { tx: self.owner.tx, branch: branch as u32, action }
    }

    /// Whether its caller waits for this branch's order.
    pub fn awaits(&self, branch: &Branch) -> bool {
        self.phase == Phase::RollingBack || branch.commits_late()
    }

    /// Orders a branch to carry out the decision, unless it waits for an operator.
    pub fn start(&mut self, branch: usize, outbox: &mut Outbox) {
        if self.branches[branch].stage.is_due() {
            self.awaited += usize::from(self.awaits(&self.branches[branch]));
            outbox.start_job(self.mandate, self.job(branch));
        }
    }

    /// Starts whatever follows the wave that has ended.
    fn advance(&mut self, outbox: &mut Outbox) {
        if self.phase == Phase::Committed {
            for number in 0..self.branches.len() {
                if self.branches[number].is_message() {
                    self.start(number, outbox);
                }
            }
            return;
        }
        while self.wave_left == 0 && self.wave.start > 0 {
            let end = self.wave.start;
            let last_alone = self.branches[..end].iter().rposition(Branch::undoes_alone);
            self.wave = last_alone.map_or(0, |at| (at + 1).min(end - 1))..end;
            let (mut resources, mut firsts) = (BTreeSet::new(), Vec::new());
            for number in self.wave.clone().rev() {
                let branch = &self.branches[number];
                self.wave_left += usize::from(branch.stage.is_pending());
                if branch.stage.is_pending() && !branch.undoes_at_once() && resources.insert(&branch.resource)
                {
                    firsts.push(number);
                }
            }
            firsts.into_iter().for_each(|number| self.start(number, outbox));
        }
    }

    /// Starts what waited for a branch that is done.
    fn follow(&mut self, number: usize, outbox: &mut Outbox) {
        let branch = &self.branches[number];
        if !self.wave.contains(&number) || branch.is_message() {
            return;
        }
        if self.phase == Phase::RollingBack && !branch.undoes_at_once() {
            let is_next = |other: &Branch| {
                other.stage.is_pending() && !other.undoes_at_once() && other.resource == branch.resource
            };
            if let Some(next) = self.branches[self.wave.start..number].iter().rposition(is_next) {
                self.start(self.wave.start + next, outbox);
            }
        }
        self.wave_left -= 1;
        if self.wave_left == 0 {
            self.advance(outbox);
        }
    }
}

impl Core {
    /// Starts, or after a restart resumes, the work that a decision calls for. That may be none, and settle it.
    pub(super) fn start_phase_two(&mut self, id: TxId) {
        let tx = open(&mut self.transactions, id);
        let (commits, count) = (tx.phase == Phase::Committed, tx.branches.len());
        if commits {
            self.locks.retire(tx.owner);
            tx.branches.iter_mut().for_each(|branch| branch.release(&mut self.locks, tx.owner, tx.position));
        } else {
            self.locks.start_rollback(tx.owner, tx.branches.iter().flat_map(|branch| &branch.locks));
        }
        tx.mandate = tx.position;
        tx.wave = if commits { 0 } else { count }..count;
        for number in 0..count {
            let (job, branch) = (tx.job(number), &mut tx.branches[number]);
            if branch.is_message() {
                if !commits || branch.stage == Stage::Done {
                    branch.stage = Stage::Finished;
                    tx.unfinished -= 1;
                }
            } else if branch.stage == Stage::Done {
                self.outbox.start_job(tx.position, Job { action: Action::Forget, ..job });
            } else if commits || branch.undoes_at_once() {
                tx.wave_left += usize::from(commits && branch.commits_late());
                tx.start(number, &mut self.outbox);
            }
        }
        if tx.unfinished == 0 {
            self.settle(id);
        } else if tx.wave_left == 0 {
            tx.advance(&mut self.outbox);
        }
    }

    /// Records that a branch has carried out the decision, and starts what waited for it.
    pub(super) fn done(&mut self, job: Job) {
        self.clear_stuck(job.tx, job.branch);
        let (tx, number) = (open(&mut self.transactions, job.tx), job.branch as usize);
        tx.position = self.outbox.append(job.tx, Change::Done(job.branch));
        let (age_ms, branch) = (tx.age_ms(self.now.unix_ms), &mut tx.branches[number]);
        (branch.stage, branch.finished_after_ms) = (Stage::Done, Some(age_ms));
        if branch.is_message() {
            return self.finished(job);
        }
        branch.release(&mut self.locks, tx.owner, tx.position);
        self.outbox.start_job(tx.position, Job { action: Action::Forget, ..job });
        tx.follow(number, &mut self.outbox);
        self.stop_awaiting(job);
    }

    /// For a job that is done, or has stopped.
    pub(super) fn stop_awaiting(&mut self, job: Job) {
        let tx = open(&mut self.transactions, job.tx);
        tx.awaited -= usize::from(tx.awaits(&tx.branches[job.branch as usize]));
        if tx.awaited == 0 {
            self.answer_deciders(job.tx);
        }
    }

    /// Nothing is left of the branch.
    pub(super) fn finished(&mut self, job: Job) {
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
