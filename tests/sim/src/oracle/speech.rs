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
        if matches!(request, Body::Commit(_) | Body::Rollback(_)) {
            let number = self.begun(xid_in(request));
            self.transactions[number].asked_ms.get_or_insert(now);
        }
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
                let number = self.begun(xid_in(request));
                self.said(now, number, outcome)?;
                if !matches!(request, Body::Status(_)) {
                    return self.waited_long_enough(now, number, outcome.state(), reached);
                }
            }
            (Body::Report(report), _) => {
                let id = wire::branch(&report.branch_id);
                let stored = self.branches[id].has_report;
                require!(Durable, stored, "the report of B{id} is acknowledged, but not stored");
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

    /// Whoever asks for a decision hears it once it shows, unless that stops or takes too long.
    fn waited_long_enough(
        &self,
        now: u64,
        number: TxNumber,
        state: State,
        reached: &mut Reached,
    ) -> Judgement {
        let asked_ms = self.transactions[number].asked_ms.unwrap_or(now);
        let is_overdue = now >= asked_ms + self.limits.rollback_patience_ms;
        let may_say = state != State::Active && (state != State::RollingBack || is_overdue);
        require!(Truthful, may_say, "a request to decide T{number} is answered {state:?} too early");
        for (id, branch) in self.branches_of(number) {
            if state == State::Committed && branch.needs_confirming() && !self.owes_nothing(branch) {
                let excused = is_overdue || branch.has_stopped;
                require!(Truthful, excused, "T{number}'s commit is answered before B{id} is confirmed");
                reached.add(if is_overdue {
                    Situation::CommitOutwaitedConfirm
                } else {
                    Situation::CommitMetStop
                });
            }
        }
        Ok(())
    }

    pub(super) fn said(&self, now: u64, number: TxNumber, outcome: &Outcome) -> Judgement {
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
        // The batch that released this answer may also have ended the call.
        let may_call = self.needs_attention(number) || tx.calmed_ms == Some(now);
        require!(Truthful, may_call || !outcome.needs_attention, "T{number} is said to need attention");
        let skipped = self.branches_of(number).any(|(_, branch)| branch.skipped);
        let holds = match state {
            State::Unknown => tx.restarted && tx.branches.is_empty(),
            State::RolledBack => self.is_all_done(number) && !skipped,
            State::Resolved => self.is_all_done(number) && skipped,
            State::NeedsAttention => outcome.needs_attention,
            State::Committed => !outcome.settled || skipped != outcome.reason.is_empty(),
            State::Active | State::RollingBack => true,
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
                reached.add(match request {
                    Body::Report(_) => Situation::ReportRefused,
                    _ => Situation::RefusedAsTooLate,
                });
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

    pub fn ordered(&mut self, order: &Order) -> Judgement {
        let (id, action) = (wire::branch(&order.branch_id), order.action());
        let branch = &self.branches[id];
        let tx = &self.transactions[branch.tx];
        let addressed =
            order.xid == tx.xid && wire::resource_named(&order.resource) == Some(branch.resource());
        require!(Atomic, addressed, "the order for B{id} names another transaction or resource");
        let committed = matches!(branch.effect, Effect::Applied | Effect::Confirmed | Effect::Undone);
        require!(
            Truthful,
            committed || !order.reported,
            "B{id} is called committed, and is {:?}",
            branch.effect
        );
        let stored = match action {
            Action::Commit => tx.decision == Some(Decision::Commit),
            Action::Rollback => tx.decision == Some(Decision::Rollback) && self.has_duty(branch),
            Action::Forget => branch.stored == Stored::Done,
            Action::Probe => branch.stored != Stored::No,
            Action::Unspecified | Action::List => false,
        };
        let stored = stored && order.round == branch.round;
        require!(Durable, stored, "{action:?} is ordered for B{id} before its cause is stored");
        require!(Atomic, !branch.abandoned, "{action:?} is ordered for B{id}, which was given up");
        if matches!(action, Action::Commit | Action::Rollback) && self.has_duty(branch) {
            let is_due = matches!(branch.stored, Stored::Registered | Stored::Failing);
            require!(Atomic, is_due, "{action:?} is ordered for B{id}, stored as {:?}", branch.stored);
            let intact = !branch.kind.has_handler() || order.payload == wire::payload(id, branch.has_report);
            require!(Durable, intact, "the order for B{id} lacks its stored payload");
            self.is_its_turn(id)?;
            self.branches[id].orders += 1;
        }
        Ok(())
    }
}
