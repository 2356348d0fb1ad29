//! Judges each record as it reaches the disk, and what the core holds against the disk.

use tutti_proto::v1::State;
use tutti_tc::core::{
    Core,
    record::{Change, Decided, Record, Registered},
    view::ActionKind,
};

use super::{BranchId, Decision, Effect, Judgement, Oracle, Stored, TxNumber, require};
use crate::{
    rm::{Kind, Lock},
    situations::{Reached, Situation},
    wire,
};

impl Oracle {
    pub fn stored(&mut self, now: u64, record: &Record, reached: &mut Reached) -> Judgement {
        if let Some(Change::Audited(entry)) = &record.change {
            self.audited.insert(entry.note.clone());
            if entry.kind() == Some(ActionKind::RollBack) {
                reached.add(Situation::OperatorRolledBack);
            }
            return Ok(());
        }
        let number = self.numbers[&record.tx];
        let tx = &self.transactions[number];
        require!(Atomic, !tx.settled, "T{number} has a record after its outcome");
        match record.change.as_ref().expect("a record has a change") {
            Change::Opened(_) | Change::Audited(_) => {}
            Change::Registered(registered) => self.registered(number, registered, reached)?,
            Change::Decided(decided) => self.decided(now, number, decided)?,
            Change::Reported(reported) => {
                let id = tx.branches[reported.branch as usize];
                let branch = &mut self.branches[id];
                let in_time = tx.decision.is_none() && branch.effect == Effect::Applied;
                require!(Atomic, in_time, "the report of B{id} is stored after the decision");
                branch.has_report = true;
            }
            &Change::Done(at) => self.done(now, tx.branches[at as usize], reached)?,
            Change::Stuck(stuck) => self.stuck(now, tx.branches[stuck.branch as usize], stuck, reached)?,
            Change::Ruled(ruled) => self.ruled(now, tx.branches[ruled.branch as usize], ruled, reached)?,
            Change::Abandoned(resource) => self.abandoned(now, number, resource, reached)?,
            Change::Settled(outcome) => {
                let commit = outcome.state() == State::Committed;
                if tx.branches.is_empty() {
                    self.decided(
                        now,
                        number,
                        &Decided { commit, timed_out: outcome.timed_out, ..Decided::default() },
                    )?;
                }
                self.transactions[number].settled = true;
                let ended = matches!(outcome.state(), State::Committed | State::RolledBack | State::Resolved);
                let holds = ended && !outcome.needs_attention && self.is_all_done(number);
                require!(Truthful, holds, "T{number} settles as {:?} with work left", outcome.state());
                self.said(now, number, outcome)?;
                if !commit && self.branches_of(number).any(|(_, branch)| branch.kind == Kind::Message) {
                    reached.add(Situation::MessageDropped);
                }
            }
        }
        Ok(())
    }

    /// By the disk.
    pub(super) fn is_all_done(&self, number: TxNumber) -> bool {
        self.branches_of(number).all(|(_, branch)| branch.stored == Stored::Done || !self.has_duty(branch))
    }

    fn done(&mut self, now: u64, id: BranchId, reached: &mut Reached) -> Judgement {
        let branch = &self.branches[id];
        let holds = self.has_duty(branch) && self.owes_nothing(branch) && branch.stored != Stored::Done;
        require!(Atomic, holds, "B{id} is stored as done, and is {:?}", branch.effect);
        if branch.stored == Stored::Failing {
            reached.add(Situation::HandlerHealed);
        }
        self.calm(now, id);
        self.branches[id].stored = Stored::Done;
        Ok(())
    }

    fn registered(&mut self, number: TxNumber, registered: &Registered, reached: &mut Reached) -> Judgement {
        let id = wire::branch(&registered.branch_id);
        let branch = &self.branches[id];
        require!(Atomic, branch.stored == Stored::No && branch.tx == number, "B{id} is stored twice");
        require!(
            Atomic,
            self.transactions[number].decision.is_none(),
            "B{id} joins T{number} after its decision"
        );
        if let Some(other) = self.holder(branch.db, Some(number), &branch.locks) {
            require!(Exclusive, false, "B{id} is given a lock that B{other} holds");
        }
        let exclusively = |lock: &Lock| [Lock { shared: false, ..*lock }];
        if branch.locks.iter().any(|lock| self.holder(branch.db, Some(number), &exclusively(lock)).is_some())
        {
            reached.add(Situation::LockShared);
        }
        self.branches[id].stored = Stored::Registered;
        // The core finds branches by another way from here on.
        if self.transactions[number].branches.len() == 16 {
            reached.add(Situation::ManyBranches);
        }
        self.transactions[number].branches.push(id);
        Ok(())
    }

    fn decided(&mut self, now: u64, number: TxNumber, decided: &Decided) -> Judgement {
        let tx = &mut self.transactions[number];
        require!(Atomic, tx.decision.is_none(), "T{number} is decided twice");
        if decided.commit {
            require!(Truthful, tx.may_commit, "T{number} commits, although nobody asked for that in time");
        } else if decided.timed_out {
            require!(Truthful, now >= tx.deadline.0, "T{number} times out before {} ms", tx.deadline.0);
        } else {
            require!(Truthful, tx.may_roll_back, "T{number} rolls back without a cause");
        }
        tx.decision = Some(if decided.commit { Decision::Commit } else { Decision::Rollback });
        tx.decided_ms = now;
        for (at, &id) in (0..).zip(&tx.branches) {
            let branch = &mut self.branches[id];
            branch.known_committed = !decided.unreported.contains(&at);
            let holds = branch.effect == Effect::Applied || !(decided.commit || branch.known_committed);
            require!(Atomic, holds, "T{number}'s decision counts on B{id}, which is {:?}", branch.effect);
            let has_output = branch.has_report || !(branch.kind.is_external() && branch.known_committed);
            require!(Atomic, has_output, "T{number}'s decision counts on B{id}, whose report is not stored");
        }
        Ok(())
    }

    pub fn restarted(&mut self, now: u64, clock_error_ms: i64, reached: &mut Reached) {
        for number in 0..self.transactions.len() {
            let stuck = self.needs_attention(number);
            let tx = &mut self.transactions[number];
            (tx.restarted, tx.may_commit, tx.asked_ms) = (true, false, None);
            if tx.settled || tx.branches.is_empty() {
                continue;
            }
            // A wrong clock may end it early, but never gives it more than a whole time-out from now.
            if self.clock_jumped {
                tx.deadline = (0, now + tx.timeout_ms);
            }
            reached.add(match (tx.decision, clock_error_ms) {
                _ if stuck => Situation::RecoveredStuck,
                (Some(Decision::Commit), _) => Situation::RecoveredCommit,
                (Some(Decision::Rollback), _) => Situation::RecoveredRollback,
                (None, ..0) => Situation::RecoveredClockBehind,
                (None, 0) => Situation::RecoveredLocks,
                (None, 1..) => Situation::RecoveredClockAhead,
            });
        }
    }

    /// With nothing unflushed, the core holds exactly the locks that the disk gives it.
    pub fn compare_locks(&self, core: &Core) -> Judgement {
        for (number, tx) in self.transactions.iter().enumerate().filter(|(_, tx)| !tx.settled) {
            let holding = self.branches_of(number).filter(|(_, branch)| self.holds_locks(branch));
            let due = holding.flat_map(|(_, b)| {
                b.locks.iter().map(|lock| (Some(b.resource()), Some(lock.row), lock.shared))
            });
            let held = core
                .locks_of(tx.id)
                .map(|lock| (wire::resource_named(lock.resource), wire::row(lock.key), lock.shared));
            let (mut due, mut held): (Vec<_>, Vec<_>) = (due.collect(), held.collect());
            due.sort_unstable();
            held.sort_unstable();
            require!(
                Durable,
                due == held,
                "T{number} holds {} locks, not the {} that are stored",
                held.len(),
                due.len()
            );
        }
        Ok(())
    }
}
