//! Judges each reply and order as it leaves the coordinator: the disk and the databases must bear it out.

use tutti_proto::{
    Xid,
    v1::{
        Action, Begun, Fault, FaultCode, Order, OrderResult, Outcome, State, Verdict, reply, request::Body,
    },
};

use super::{Decision, Effect, Judgement, Oracle, Stored, Transaction, TxNumber, require};
use crate::{
    situations::{Reached, Situation},
    wire,
};

/// How near to its time-out a commit counts as racing it.
const RACE_MS: u64 = 10;

fn xid_in(request: &Body) -> &str {
    match request {
        Body::Register(request) => &request.xid,
        Body::Report(request) => &request.xid,
        Body::Reserve(request) => &request.xid,
        Body::Check(request) => &request.xid,
        Body::Blocked(request) => &request.xid,
        Body::Doom(request) => &request.xid,
        Body::Commit(request) => &request.xid,
        Body::Rollback(request) => &request.xid,
        Body::Status(request) => &request.xid,
        Body::Hello(_) | Body::Serve(_) | Body::Begin(_) | Body::Cancel(_) => "",
    }
}

impl Oracle {
    pub fn requested(&mut self, now: u64, request: &Body, reached: &mut Reached) {
        match request {
            Body::Commit(commit) => self.asked_to_commit(now, self.begun(&commit.xid), reached),
            Body::Report(report) if report.committed => {}
            Body::Report(_) | Body::Doom(_) | Body::Rollback(_) => self.allow_rollback(xid_in(request)),
            Body::Blocked(_) => reached.add(Situation::BlockedInDatabase),
            _ => {}
        }
    }

    pub fn answered(&mut self, result: &OrderResult) {
        if (result.action(), result.verdict()) == (Action::Probe, Verdict::Absent) {
            self.allow_rollback(&result.xid);
        }
    }

    fn allow_rollback(&mut self, xid: &str) {
        let number = self.begun(xid);
        self.transactions[number].may_roll_back = true;
    }

    fn asked_to_commit(&mut self, now: u64, number: TxNumber, reached: &mut Reached) {
        if self.branches_of(number).any(|(_, branch)| branch.effect == Effect::Pending) {
            reached.add(Situation::CommitBeforeLocalCommit);
        }
        let tx = &mut self.transactions[number];
        let in_time = now < tx.deadline.1;
        tx.may_commit |= in_time;
        if tx.may_roll_back {
            reached.add(Situation::CommitAfterDoom);
        } else if now.abs_diff(tx.deadline.1) <= RACE_MS {
            reached.add(if in_time { Situation::CommitJustInTime } else { Situation::CommitJustTooLate });
        }
    }

    pub fn replied(
        &mut self,
        now: u64,
        request: &Body,
        reply: &reply::Body,
        reached: &mut Reached,
    ) -> Judgement {
        match (request, reply) {
            (_, reply::Body::Begun(begun)) => return self.began(now, begun),
            (_, reply::Body::Fault(fault)) => return self.refused(request, fault, reached),
            (_, reply::Body::Outcome(outcome)) => {
                let decides = !matches!(request, Body::Status(_));
                require!(
                    Truthful,
                    !decides || outcome.state() != State::Active,
                    "a decision is answered Active"
                );
                return self.said(self.begun(xid_in(request)), outcome);
            }
            (Body::Register(register), _) => {
                let id = wire::branch(&register.branch_id);
                let stored = self.branches[id].stored != Stored::No;
                require!(Durable, stored, "B{id} is acknowledged before it is stored");
            }
            (Body::Doom(doom), _) => {
                let number = self.begun(&doom.xid);
                let stored = self.transactions[number].decision == Some(Decision::Rollback);
                require!(Durable, stored, "T{number}'s doom is acknowledged, but no rollback is stored");
            }
            _ => {}
        }
        Ok(())
    }

    fn began(&mut self, now: u64, &Begun { ref xid, timeout_ms, .. }: &Begun) -> Judgement {
        let (id, deadline) = (Xid::id_of(xid).expect("the XID is well formed"), now + timeout_ms);
        require!(Truthful, self.numbers.insert(id, self.transactions.len()).is_none(), "{xid} is used twice");
        let (xid, deadline) = (xid.clone(), (deadline, deadline));
        self.transactions.push(Transaction { xid, id, timeout_ms, deadline, ..Transaction::default() });
        Ok(())
    }

    fn said(&self, number: TxNumber, outcome: &Outcome) -> Judgement {
        let (tx, state) = (&self.transactions[number], outcome.state());
        let decision = match state {
            State::Unknown | State::Active => None,
            State::Committed => Some(Decision::Commit),
            State::RollingBack | State::RolledBack | State::NeedsAttention | State::Resolved => {
                Some(Decision::Rollback)
            }
        };
        require!(
            Truthful,
            tx.decision == decision,
            "T{number} is called {state:?}; stored is {:?}",
            tx.decision
        );
        require!(Truthful, tx.settled || !outcome.settled, "T{number} is called settled too early");
        let explained = decision != Some(Decision::Rollback) || !outcome.reason.is_empty();
        require!(Truthful, explained, "T{number} rolls back without a reason");
        let holds = match state {
            State::Unknown => tx.restarted && tx.branches.is_empty(),
            State::RolledBack => self.branches_of(number).all(|(_, branch)| branch.stored == Stored::Undone),
            State::NeedsAttention => self.needs_attention(number),
            State::Resolved => false,
            State::Active | State::Committed | State::RollingBack => true,
        };
        require!(Truthful, holds, "T{number} is called {state:?}, which its stored branches do not bear out");
        Ok(())
    }

    fn refused(&self, request: &Body, fault: &Fault, reached: &mut Reached) -> Judgement {
        let number = self.number(xid_in(request));
        let says = |words| fault.message.contains(words);
        match (fault.code(), number) {
            (FaultCode::Unavailable, _) => {}
            (FaultCode::Limit, _) => reached.add(Situation::RefusedAtLimit),
            (FaultCode::LockBusy, _) => reached.add(Situation::LockBusy),
            (FaultCode::Deadlock, _) if says("rollback") => reached.add(Situation::HolderRollsBack),
            (FaultCode::Deadlock, _) => reached.add(Situation::Deadlock),
            (FaultCode::LockTimeout, _) if says("ran out") => {
                require!(NothingLeft, !fault.table.is_empty(), "a wait ran out with nothing in its way");
                reached.add(Situation::WaitRanOut);
            }
            (FaultCode::LockTimeout, _) if says("cancelled") => reached.add(Situation::WaitCancelled),
            (FaultCode::LockTimeout, _) => {}
            (FaultCode::NotActive, Some(number)) => {
                let tx = &self.transactions[number];
                let holds = match request {
                    Body::Doom(_) => self.is_committed(number),
                    _ if says("rolls back") => tx.decision == Some(Decision::Rollback),
                    _ if says("already committed") => self.is_committed(number),
                    _ => tx.may_commit,
                };
                require!(Truthful, holds, "T{number} is refused with \"{}\" too early", fault.message);
                reached.add(Situation::RefusedAsTooLate);
            }
            (FaultCode::UnknownTransaction, Some(number)) => {
                let tx = &self.transactions[number];
                let over = tx.branches.is_empty() || tx.decision.is_some();
                require!(Durable, over, "T{number} is forgotten, although it has branches and no decision");
            }
            (code, _) => {
                require!(Truthful, false, "a sound request is refused as {code:?}: {}", fault.message);
            }
        }
        Ok(())
    }

    pub fn ordered(&self, order: &Order) -> Judgement {
        let (id, action) = (wire::branch(&order.branch_id), order.action());
        let branch = &self.branches[id];
        let tx = &self.transactions[branch.tx];
        let addressed = order.xid == tx.xid && wire::database(&order.resource) == Some(branch.db);
        require!(Atomic, addressed, "the order for B{id} names another transaction or database");
        let committed = matches!(branch.effect, Effect::Applied | Effect::Undone);
        require!(
            Truthful,
            committed || !order.reported,
            "B{id} is called committed, and is {:?}",
            branch.effect
        );
        let stored = match action {
            Action::Commit => tx.decision == Some(Decision::Commit),
            Action::Rollback => tx.decision == Some(Decision::Rollback),
            Action::Forget => branch.stored == Stored::Undone,
            Action::Probe => branch.stored != Stored::No,
            Action::Unspecified | Action::List => false,
        };
        require!(Durable, stored, "{action:?} is ordered for B{id} before its cause is stored");
        if action == Action::Rollback {
            for (newer, other) in self.branches_of(branch.tx).skip_while(|&(other, _)| other != id).skip(1) {
                let clear = other.db != branch.db || other.left_nothing();
                require!(NewestFirst, clear, "B{id} is to be undone while the newer B{newer} stands");
            }
        }
        Ok(())
    }
}
