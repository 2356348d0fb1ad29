//! Judges each record as it reaches the disk, and what the core holds against the disk.

use tutti_proto::v1::State;
use tutti_tc::core::{
    Core,
    record::{Change, Decided, Record, Registered},
};

use super::{Decision, Effect, Judgement, Oracle, Stored, TxNumber, require};
use crate::{
    at::Lock,
    situations::{Reached, Situation},
    wire,
};

impl Oracle {
    pub fn stored(&mut self, now: u64, record: &Record, reached: &mut Reached) -> Judgement {
        let number = self.numbers[&record.tx];
        let tx = &self.transactions[number];
        require!(Atomic, !tx.settled, "T{number} has a record after its outcome");
        match record.change.as_ref().expect("a record has a change") {
            Change::Opened(_) => {}
            Change::Registered(registered) => self.registered(number, registered, reached)?,
            Change::Decided(decided) => self.decided(now, number, decided)?,
            &Change::Done(at) => {
                let id = tx.branches[at as usize];
                let branch = &mut self.branches[id];
                require!(
                    Atomic,
                    branch.left_nothing(),
                    "B{id} is stored as undone, and is {:?}",
                    branch.effect
                );
                branch.stored = Stored::Undone;
            }
            Change::Stuck(stuck) => {
                let id = tx.branches[stuck.branch as usize];
                let branch = &mut self.branches[id];
                let rightly = branch.spoiled && branch.effect == Effect::Applied;
                require!(Atomic, rightly, "B{id} needs attention, although no outsider stands in its way");
                branch.stored = Stored::Stuck;
            }
            Change::Ruled(_) | Change::Audited(_) | Change::Abandoned(_) | Change::Reported(_) => {
                unreachable!("no operator acts in the simulation")
            }
            Change::Settled(outcome) => {
                let commit = outcome.state() == State::Committed;
                if tx.branches.is_empty() {
                    self.decided(
                        now,
                        number,
                        &Decided { commit, timed_out: outcome.timed_out, ..Decided::default() },
                    )?;
                }
                let undone = self.branches_of(number).all(|(_, branch)| branch.stored == Stored::Undone);
                let holds = self.is_committed(number) == commit && (commit || undone);
                require!(Truthful, holds, "T{number} settles as {:?}", outcome.state());
                self.transactions[number].settled = true;
            }
        }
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
        for (at, &id) in (0..).zip(&tx.branches) {
            let branch = &mut self.branches[id];
            branch.known_committed = !decided.unreported.contains(&at);
            let holds = branch.effect == Effect::Applied || !(decided.commit || branch.known_committed);
            require!(Atomic, holds, "T{number}'s decision counts on B{id}, which is {:?}", branch.effect);
        }
        Ok(())
    }

    pub fn restarted(&mut self, now: u64, clock_error_ms: i64, reached: &mut Reached) {
        for number in 0..self.transactions.len() {
            let stuck = self.needs_attention(number);
            let tx = &mut self.transactions[number];
            (tx.restarted, tx.may_commit) = (true, false);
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
            let due = holding
                .flat_map(|(_, b)| b.locks.iter().map(|lock| (Some(b.db), Some(lock.row), lock.shared)));
            let held = core
                .locks_of(tx.id)
                .map(|lock| (wire::database(lock.resource), wire::row(lock.key), lock.shared));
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
