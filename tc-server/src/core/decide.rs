//! From `Begin` to the decision.

use rand::RngExt;
use tutti_proto::MAX_PAYLOAD_BYTES;
use tutti_proto::v1::{
    Action, BeginRequest, Begun, DoomRequest, Fault, FaultCode, ReportRequest, reply::Body,
};

use super::{
    Caller, Core, Lookup, Output, Position, Timer, TxId,
    dispatch::Job,
    limits::{self, MAX_DECIDERS, MAX_NAME_BYTES, MAX_TIMEOUT_MS, at_most, invalid, shorten, tx_id},
    locks::Owner,
    open,
    outbox::ACK,
    record::{Change, Decided, Opened, Reported},
    transaction::{Phase, Transaction, not_active, unknown},
};

impl Core {
    pub(super) fn begin(&mut self, caller: Caller, request: BeginRequest) -> Result<(), Fault> {
        at_most(request.name.len(), MAX_NAME_BYTES, "bytes in a transaction's name")?;
        at_most(request.timeout_ms, MAX_TIMEOUT_MS, "milliseconds in a time-out")?;
        at_most(self.transactions.len() + 1, self.limits.max_transactions, "open transactions")?;
        let timeout_ms =
            if request.timeout_ms == 0 { self.limits.default_timeout_ms } else { request.timeout_ms };
        let id = self.unused_id();
        let (xid, secret) = (format!("{}:{id}", self.address), self.rng.random::<[u8; 16]>().to_vec());
        let begun = Begun { xid: xid.clone(), secret: secret.clone(), timeout_ms };
        let opened = Opened { xid, name: request.name, secret, began_unix_ms: self.now.unix_ms, timeout_ms };
        let application = self.dispatcher.application_of(caller.session);
        self.admit(id, opened, timeout_ms).application = application;
        self.tally.begun += 1;
        self.outbox.reply(0, caller, Body::Begun(begun));
        Ok(())
    }

    pub(super) fn unused_id(&mut self) -> TxId {
        loop {
            let id = self.rng.random_range(1..=TxId::MAX);
            if !self.transactions.contains_key(&id) {
                return id;
            }
        }
    }

    pub(super) fn admit(&mut self, id: TxId, opened: Opened, remaining_ms: u64) -> &mut Transaction {
        let owner = Owner { born: self.next_arrival(), tx: id };
        let deadline_ms = self.start_timer(remaining_ms, Timer::Deadline(id));
        self.transactions
            .entry(id)
            .insert_entry(Box::new(Transaction::new(opened, owner, deadline_ms)))
            .into_mut()
    }

    pub(super) fn report(&mut self, caller: Caller, report: ReportRequest) -> Result<(), Fault> {
        let (id, branch) = (tx_id(&report.xid)?, limits::uuid(&report.branch_id, "branch_id")?);
        at_most(report.payload.len(), MAX_PAYLOAD_BYTES, "bytes in a branch's payload")?;
        let tx = self.transactions.get_mut(&id).ok_or_else(unknown)?;
        let number = tx.number_of(branch);
        let is_stored = !report.payload.is_empty();
        let is_news = is_stored && !number.is_some_and(|number| tx.branches[number as usize].reported);
        if is_news && tx.is_decided() {
            self.outbox.reply(tx.position, caller, Body::Fault(not_active(&tx.outcome())));
            return Ok(());
        }
        if report.committed {
            let number = number.ok_or_else(|| invalid("the transaction has no such branch"))?;
            if is_news {
                let bytes = self.lock_bytes + report.payload.len();
                at_most(bytes, self.limits.max_lock_bytes, "bytes of branches and locks")?;
                let reported = Reported { branch: number, payload: report.payload };
                self.lock_bytes += tx.amend(reported.clone());
                tx.position = self.outbox.append(id, Change::Reported(reported));
            }
            self.committed_locally(id, number);
        } else {
            self.roll_back(id, format!("phase one of branch {branch} failed"));
        }
        self.outbox.reply(if is_stored { self.position_of(id) } else { 0 }, caller, ACK);
        Ok(())
    }

    /// The latest record of a transaction that was open a moment ago.
    fn position_of(&self, id: TxId) -> Position {
        self.transactions.get(&id).map_or(self.last_settled, |tx| tx.position)
    }

    pub(super) fn committed_locally(&mut self, id: TxId, branch: u32) {
        let tx = open(&mut self.transactions, id);
        tx.mark_reported(branch);
        let age_ms = tx.age_ms(self.now.unix_ms);
        tx.branches[branch as usize].reported_after_ms.get_or_insert(age_ms);
        if tx.phase == Phase::Closing {
            let complete = tx.unreported == 0;
            self.finish_job(Job { tx: id, branch, action: Action::Probe });
            if complete {
                self.commit(id);
            }
        }
    }

    pub(super) fn doom(&mut self, caller: Caller, doom: DoomRequest) -> Result<(), Fault> {
        let id = tx_id(&doom.xid)?;
        let Some(tx) = self.transactions.get(&id) else {
            self.look_up(id, caller, true);
            return Ok(());
        };
        if tx.phase == Phase::Committed {
            self.outbox.reply(tx.position, caller, Body::Fault(not_active(&tx.outcome())));
            return Ok(());
        }
        self.roll_back(id, doom.reason);
        self.outbox.reply(self.position_of(id), caller, ACK);
        Ok(())
    }

    /// `Commit`, or with a reason `Rollback`.
    pub(super) fn conclude(
        &mut self,
        caller: Caller,
        xid: &str,
        secret: &[u8],
        rollback: Option<String>,
    ) -> Result<(), Fault> {
        let id = tx_id(xid)?;
        let Some(tx) = self.transactions.get_mut(&id) else {
            self.look_up(id, caller, false);
            return Ok(());
        };
        if !tx.has_secret(secret) {
            return Err(Fault::new(FaultCode::Denied, "the secret is not the one that Begin returned"));
        }
        // A client asks again after each reconnection, and those that it left behind must not use up the room.
        tx.deciders.retain(|earlier| self.dispatcher.is_connected(earlier.session));
        at_most(tx.deciders.len() + 1, MAX_DECIDERS, "requests waiting for one transaction's outcome")?;
        tx.deciders.push(caller);
        match (tx.phase, rollback) {
            (Phase::Active | Phase::Closing, Some(reason)) => self.roll_back(id, reason),
            (Phase::Active, None) if tx.unreported == 0 => self.commit(id),
            (Phase::Active, None) => self.close(id),
            (Phase::Closing, None) => {}
            (Phase::Committed | Phase::RollingBack, _) => self.answer_when_done(id),
        }
        Ok(())
    }

    pub(super) fn status(&mut self, caller: Caller, xid: &str) -> Result<(), Fault> {
        let id = tx_id(xid)?;
        match self.transactions.get(&id) {
            Some(tx) => {
                let after = if tx.is_decided() { tx.position } else { 0 };
                self.outbox.reply(after, caller, Body::Outcome(tx.outcome()));
            }
            None => self.look_up(id, caller, false),
        }
        Ok(())
    }

    fn look_up(&mut self, tx: TxId, caller: Caller, doom: bool) {
        if caller.request != 0 {
            self.outbox.send(self.last_settled, Output::Lookup(Lookup { tx, caller, doom }));
        }
    }

    /// Takes no more work, and waits to hear how each local commit ended.
    fn close(&mut self, id: TxId) {
        open(&mut self.transactions, id).phase = Phase::Closing;
        self.closing.insert(id);
        self.refuse_waits_of(id);
        self.start_timer(self.limits.probe_grace_ms, Timer::Probe(id));
        self.probe(id, false);
    }

    /// Probes the silent branches: all of them, or just those whose report can no longer come.
    pub(super) fn probe(&mut self, id: TxId, all: bool) {
        let Some(tx) = self.transactions.get(&id).filter(|tx| tx.phase == Phase::Closing) else { return };
        for (number, branch) in tx.unreported_branches() {
            if all || !branch.session.is_some_and(|session| self.dispatcher.is_connected(session)) {
                self.outbox.start_job(tx.position, Job { tx: id, branch: number, action: Action::Probe });
            }
        }
    }

    fn commit(&mut self, id: TxId) {
        self.decide(id, Decided { commit: true, ..Decided::default() });
    }

    /// Does nothing to a transaction that is decided already.
    pub(super) fn roll_back(&mut self, id: TxId, reason: String) {
        if !self.transactions[&id].is_decided() {
            self.decide(id, Decided { reason: shorten(reason), ..Decided::default() });
        }
    }

    pub(super) fn time_out(&mut self, id: TxId) {
        let opened = &self.transactions[&id].opened;
        let reason = format!("timed out after {} ms", opened.timeout_ms);
        self.outbox.send(0, Output::Warning { xid: opened.xid.clone(), text: reason.clone() });
        self.decide(id, Decided { reason, timed_out: true, ..Decided::default() });
    }

    fn decide(&mut self, id: TxId, mut decided: Decided) {
        let tx = open(&mut self.transactions, id);
        decided.unreported = tx.unreported_branches().map(|(number, _)| number).collect();
        assert!(!decided.commit || decided.unreported.is_empty(), "a commit waits for phase one");
        decided.after_ms = tx.age_ms(self.now.unix_ms);
        tx.apply(&decided);
        self.tally.count(&decided);
        self.timers.remove(&(tx.deadline_ms, Timer::Deadline(id)));
        if tx.branches.is_empty() {
            return self.settle(id);
        }
        let probed = if self.closing.remove(&id) { decided.unreported.clone() } else { Vec::new() };
        tx.position = self.outbox.append(id, Change::Decided(decided));
        for branch in probed {
            self.finish_job(Job { tx: id, branch, action: Action::Probe });
        }
        self.refuse_waits_of(id);
        self.start_phase_two(id);
        self.answer_when_done(id);
    }

    fn answer_when_done(&mut self, id: TxId) {
        let Some(tx) = self.transactions.get(&id) else { return };
        if tx.awaited == 0 {
            self.answer_deciders(id);
        } else if !tx.deciders.is_empty() {
            self.start_timer(self.limits.rollback_patience_ms, Timer::Patience(id));
        }
    }

    pub(super) fn answer_deciders(&mut self, id: TxId) {
        let Some(tx) = self.transactions.get_mut(&id) else { return };
        for caller in std::mem::take(&mut tx.deciders) {
            self.outbox.reply(tx.position, caller, Body::Outcome(tx.outcome()));
        }
    }

    /// Trades a finished transaction for its outcome.
    pub(super) fn settle(&mut self, id: TxId) {
        let tx = open(&mut self.transactions, id);
        tx.position = self.outbox.append(id, Change::Settled(tx.outcome()));
        self.last_settled = tx.position;
        self.locks.retire(tx.owner);
        self.lock_bytes -= tx.lock_bytes;
        tx.branches.iter_mut().for_each(|branch| branch.payload = Default::default());
        self.refuse_waits_of(id);
        self.answer_deciders(id);
        self.recent.add(self.transactions.remove(&id).expect("the transaction is open"));
    }
}
