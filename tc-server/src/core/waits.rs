//! Requests that involve locks: `Register`, `Reserve` and `Check`, and their waits.

use prost::bytes::Bytes;
use tutti_proto::MAX_PAYLOAD_BYTES;
use tutti_proto::v1::{
    BlockedRequest, CheckRequest, Fault, FaultCode, LockSet, Mode, RegisterRequest, ReserveRequest,
    reply::Body, request,
};
use uuid::Uuid;

use super::{
    Caller, Core, SessionId, Timer, TxId,
    history::What,
    limits::{
        self, MAX_TIMEOUT_MS, MAX_TRACE_BYTES, Weight, at_most, check_locks, check_resource, invalid, tx_id,
    },
    locks::{Answer, Ask, Kind, Need, Obstacle, Owner, Ticket},
    open,
    outbox::{ACK, stopping},
    record::{Change, Registered},
    transaction::{Branch, Phase, not_active, unknown},
};

/// What the three requests have in common.
struct LockRequest {
    caller: Caller,
    kind: Kind,
    /// None for local work.
    tx: Option<TxId>,
    /// Nil for a check that does not wait.
    id: Uuid,
    resource: String,
    sets: Vec<LockSet>,
    wait_ms: u64,
    extras: Extras,
}

/// What only a branch has.
#[derive(Default)]
struct Extras {
    mode: Mode,
    payload: Bytes,
    trace: String,
}

/// A request that waits, or a reservation that is granted.
pub(super) struct Wait {
    request: LockRequest,
    due_ms: u64,
    granted: bool,
    bytes: usize,
    pub since_unix_ms: u64,
    /// The hash of the lock that it first met, and who had that.
    met: Option<(u64, Obstacle)>,
}

fn optional_tx(xid: &str) -> Result<Option<TxId>, Fault> {
    (!xid.is_empty()).then(|| tx_id(xid)).transpose()
}

fn room_for_branch(count: usize, limit: usize) -> Result<(), Fault> {
    at_most(count + 1, limit, "branches in one transaction")
}

impl Core {
    pub(super) fn register(&mut self, caller: Caller, request: RegisterRequest) -> Result<(), Fault> {
        let RegisterRequest {
            xid,
            branch_id,
            resource,
            mode,
            locks: sets,
            wait_ms,
            reservation,
            trace,
            payload,
        } = request;
        self.using_up(&reservation, |core| {
            at_most(trace.len(), MAX_TRACE_BYTES, "bytes in a traceparent")?;
            let (id, branch) = (tx_id(&xid)?, limits::uuid(&branch_id, "branch_id")?);
            let mode = Mode::try_from(mode)
                .map_err(|_| invalid(format!("this coordinator has no branch mode {mode}")))?;
            at_most(payload.len(), MAX_PAYLOAD_BYTES, "bytes in a branch's payload")?;
            if (mode == Mode::At && !payload.is_empty()) || (mode != Mode::At && !sets.is_empty()) {
                return Err(invalid("an AT branch has no payload, and no other has locks"));
            }
            let tx = core.transactions.get_mut(&id).ok_or_else(unknown)?;
            if let Some(number) = tx.number_of(branch) {
                let known = &mut tx.branches[number as usize];
                if *known.resource != *resource {
                    return Err(invalid("this branch_id is registered already, for another resource"));
                }
                known.session = Some(caller.session);
                core.outbox.reply(tx.position, caller, ACK);
                return Ok(());
            }
            core.ask(LockRequest {
                caller,
                kind: Kind::Register,
                tx: Some(id),
                id: branch,
                resource,
                sets,
                wait_ms,
                extras: Extras { mode, payload, trace },
            })
        })
    }

    pub(super) fn reserve(&mut self, caller: Caller, request: ReserveRequest) -> Result<(), Fault> {
        let ReserveRequest { xid, reservation, resource, locks: sets, wait_ms } = request;
        let (tx, id) = (optional_tx(&xid)?, limits::uuid(&reservation, "reservation")?);
        self.ask(LockRequest {
            caller,
            kind: Kind::Reserve,
            tx,
            id,
            resource,
            sets,
            wait_ms,
            extras: Extras::default(),
        })
    }

    pub(super) fn check(&mut self, caller: Caller, request: CheckRequest) -> Result<(), Fault> {
        let CheckRequest { xid, check_id, resource, locks: sets, wait_ms, reservation } = request;
        self.using_up(&reservation, |core| {
            let id = if wait_ms == 0 { Uuid::nil() } else { limits::uuid(&check_id, "check_id")? };
            core.ask(LockRequest {
                caller,
                kind: Kind::Check,
                tx: optional_tx(&xid)?,
                id,
                resource,
                sets,
                wait_ms,
                extras: Extras::default(),
            })
        })
    }

    pub(super) fn cancel(&mut self, id: &[u8]) -> Result<(), Fault> {
        if let Some(&ticket) = self.tickets.get(&limits::uuid(id, "id")?) {
            self.give_up(ticket, "was cancelled");
        }
        Ok(())
    }

    /// The resource of the branch, wait or reservation that a request names only by its id.
    pub fn resource_behind(&self, request: &request::Body) -> Option<&str> {
        let (xid, id) = match request {
            request::Body::Report(report) => (Some(&report.xid), &report.branch_id),
            request::Body::Cancel(cancel) => (None, &cancel.id),
            request::Body::Register(register) => (None, &register.reservation),
            request::Body::Check(check) => (None, &check.reservation),
            _ => return None,
        };
        let id = Uuid::from_slice(id).ok()?;
        let tx = xid.and_then(|xid| self.transactions.get(&tx_id(xid).ok()?));
        let branch = tx.and_then(|tx| Some(&*tx.branches[tx.number_of(id)? as usize].resource));
        branch.or_else(|| Some(&self.waits[self.tickets.get(&id)?].request.resource))
    }

    pub(super) fn blocked(&mut self, request: BlockedRequest) -> Result<(), Fault> {
        check_resource(&request.resource)?;
        if let Some(tx) = self.transactions.get(&tx_id(&request.xid)?).filter(|tx| !tx.is_decided()) {
            self.locks.mark_blocked(
                tx.owner,
                request.resource,
                self.now.monotonic_ms,
                self.limits.blocked_ms,
            );
        }
        Ok(())
    }

    /// The reservation keeps the request's place while it is judged, and then ends.
    fn using_up(
        &mut self,
        id: &[u8],
        judge: impl FnOnce(&mut Self) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let id = (!id.is_empty()).then(|| limits::uuid(id, "reservation")).transpose()?;
        // Set aside under no id, since the request may go by the same one.
        let granted = id.filter(|id| self.tickets.get(id).is_some_and(|ticket| self.waits[ticket].granted));
        let ticket = granted.and_then(|id| self.tickets.remove(&id));
        let judged = judge(self);
        if let Some(ticket) = ticket {
            self.take_wait(ticket);
            self.locks.withdraw(ticket);
        }
        judged
    }

    fn ask(&mut self, request: LockRequest) -> Result<(), Fault> {
        let LockRequest { caller, kind, ref resource, ref sets, wait_ms, .. } = request;
        check_resource(resource)?;
        check_locks(sets)?;
        at_most(wait_ms, MAX_TIMEOUT_MS, "milliseconds in a wait")?;
        let ticket = self.next_arrival();
        let mut owner = Owner { born: ticket, tx: 0 };
        if let Some(id) = request.tx {
            let tx = self.transactions.get(&id).ok_or_else(unknown)?;
            if tx.phase != Phase::Active {
                self.outbox.reply(tx.position, caller, Body::Fault(not_active(&tx.outcome())));
                return Ok(());
            }
            owner = tx.owner;
            if kind == Kind::Register {
                room_for_branch(tx.branches.len(), self.limits.max_branches)?;
            }
        }
        if let Some(&earlier) = self.tickets.get(&request.id) {
            return self.repeat(earlier, &request);
        }
        let waits = wait_ms > 0;
        if waits || kind != Kind::Check {
            let Weight { keys, bytes } = Weight::of(resource, sets);
            at_most(self.locks.len() + keys, self.limits.max_locks, "global locks")?;
            let bytes = bytes + request.extras.payload.len();
            at_most(self.lock_bytes + bytes, self.limits.max_lock_bytes, "bytes of branches and locks")?;
        }
        let room = at_most(self.waits.len() + 1, self.limits.max_waiters, "requests waiting for locks");
        if kind == Kind::Reserve {
            room.clone()?;
        }
        match self.locks.ask(Ask { ticket, owner, kind, waits: waits && room.is_ok(), resource, sets }) {
            Some(Answer::Busy(_)) if waits => return room,
            Some(answer) => self.conclude_wait(ticket, request, answer),
            None => self.keep(ticket, request, wait_ms, false),
        }
        Ok(())
    }

    /// A request that is sent again keeps its place, and is answered where it now comes from.
    fn repeat(&mut self, ticket: Ticket, again: &LockRequest) -> Result<(), Fault> {
        let Wait { request, granted, .. } = self.waits.get_mut(&ticket).expect("a ticket has its wait");
        if (request.kind, request.tx, &request.resource, &request.sets)
            != (again.kind, again.tx, &again.resource, &again.sets)
        {
            return Err(invalid("this id is in use by a different request"));
        }
        let earlier = std::mem::replace(&mut request.caller, again.caller);
        if *granted {
            self.ack(again.caller);
        } else if earlier != again.caller {
            self.outbox
                .refuse(earlier, Fault::new(FaultCode::LockTimeout, "a repeat of the request took over"));
        }
        Ok(())
    }

    fn keep(&mut self, ticket: Ticket, request: LockRequest, for_ms: u64, granted: bool) {
        let due_ms = self.start_timer(for_ms, Timer::Wait(ticket));
        self.tickets.insert(request.id, ticket);
        let bytes = Weight::of(&request.resource, &request.sets).bytes;
        self.lock_bytes += bytes;
        self.reservations += usize::from(granted);
        let since_unix_ms = self.now.unix_ms;
        let met = self.locks.in_the_way(ticket).map(|(lock, obstacle)| {
            self.hot_rows.wait_began(lock.hash(), lock.names(), since_unix_ms);
            (lock.hash(), obstacle)
        });
        self.waits.insert(ticket, Wait { request, due_ms, granted, bytes, since_unix_ms, met });
    }

    fn take_wait(&mut self, ticket: Ticket) -> Option<Wait> {
        let mut wait = self.waits.remove(&ticket)?;
        if self.tickets.get(&wait.request.id) == Some(&ticket) {
            self.tickets.remove(&wait.request.id);
        }
        self.timers.remove(&(wait.due_ms, Timer::Wait(ticket)));
        self.lock_bytes -= wait.bytes;
        self.reservations -= usize::from(wait.granted);
        if let Some((hash, Obstacle { owner, table })) = wait.met.take() {
            let waited_ms = self.now.unix_ms.saturating_sub(wait.since_unix_ms);
            self.tally.lock_wait_ms.observe(waited_ms as f64);
            self.hot_rows.wait_ended(hash, waited_ms);
            if let Some(tx) = wait.request.tx.and_then(|id| self.transactions.get_mut(&id)) {
                tx.note(wait.since_unix_ms, self.now.unix_ms, What::Waited { table, holder: owner.tx });
            }
        }
        Some(wait)
    }

    pub(super) fn end_wait(&mut self, ticket: Ticket, answer: Answer) {
        if let Some(wait) = self.take_wait(ticket) {
            self.conclude_wait(ticket, wait.request, answer);
        }
    }

    fn conclude_wait(&mut self, ticket: Ticket, request: LockRequest, answer: Answer) {
        let caller = request.caller;
        let (code, obstacle, what) = match answer {
            Answer::Held(locks) => return self.add_branch(request, locks),
            Answer::Clear(position) => return self.outbox.reply(position, caller, ACK),
            Answer::Reserved => {
                self.keep(ticket, request, self.limits.reservation_ms, true);
                return self.ack(caller);
            }
            Answer::TakenOver => return,
            Answer::Busy(obstacle) => (FaultCode::LockBusy, obstacle, "the lock is busy"),
            Answer::Cycle(obstacle) => (FaultCode::Deadlock, obstacle, "deadlock"),
            Answer::HolderRollsBack(obstacle) => {
                (FaultCode::Deadlock, obstacle, "deadlock with a rollback that needs these rows")
            }
        };
        self.outbox.refuse(caller, self.lock_fault(code, what, obstacle));
    }

    fn add_branch(&mut self, request: LockRequest, locks: Box<[Need]>) {
        let LockRequest { caller, id: branch_id, resource, sets, extras, .. } = request;
        let Extras { mode, payload, trace } = extras;
        let id = request.tx.expect("a branch has a transaction");
        let tx = open(&mut self.transactions, id);
        assert_eq!(tx.phase, Phase::Active, "a transaction's waits end when it stops being active");
        // Others of its branches may have been added while this one waited.
        if let Err(fault) = room_for_branch(tx.branches.len(), self.limits.max_branches) {
            self.locks.release(tx.owner, locks, 0);
            return self.outbox.refuse(caller, fault);
        }
        if tx.branches.is_empty() {
            self.outbox.append(id, Change::Opened(tx.opened.clone()));
        }
        let client = self.dispatcher.client_of(caller.session);
        let registered = Registered {
            branch_id: branch_id.as_bytes().to_vec(),
            resource,
            mode: mode.into(),
            client_id: client.map_or_else(Vec::new, |client| client.as_bytes().to_vec()),
            locks: sets,
            trace,
            after_ms: tx.age_ms(self.now.unix_ms),
            payload,
        };
        self.lock_bytes += tx.weigh(&registered);
        let (session, application) = (Some(caller.session), self.dispatcher.application_of(caller.session));
        tx.add(Branch { session, application, locks, ..Branch::new(branch_id, mode, &registered) });
        self.tally.branches += 1;
        tx.position = self.outbox.append(id, Change::Registered(registered));
        self.outbox.reply(tx.position, caller, ACK);
    }

    fn lock_fault(&self, code: FaultCode, what: &str, Obstacle { owner, table }: Obstacle) -> Fault {
        let holder = self.transactions.get(&owner.tx).map_or("", |tx| &tx.opened.xid);
        let who = if holder.is_empty() { "a local write" } else { holder };
        let message = format!("{what}: a global lock in table {table} is taken by {who}");
        Fault { code: code.into(), message, holder: holder.into(), table }
    }

    /// Ends a wait that `how` ("ran out"), or a reservation.
    pub(super) fn give_up(&mut self, ticket: Ticket, how: &str) {
        let obstacle = self.locks.withdraw(ticket);
        let Some(wait) = self.take_wait(ticket).filter(|wait| !wait.granted) else { return };
        let what = format!("the wait {how}");
        let fault = match obstacle {
            Some(obstacle) => self.lock_fault(FaultCode::LockTimeout, &what, obstacle),
            None => Fault::new(FaultCode::LockTimeout, what),
        };
        self.outbox.refuse(wait.request.caller, fault);
    }

    /// Ends the waits and reservations of a transaction that is no longer active.
    pub(super) fn refuse_waits_of(&mut self, id: TxId) {
        let tx = &self.transactions[&id];
        let tickets: Vec<_> = self.locks.tickets(tx.owner).collect();
        if !tickets.is_empty() {
            let (position, fault) = (tx.position, not_active(&tx.outcome()));
            for caller in self.evict(tickets) {
                self.outbox.reply(position, caller, Body::Fault(fault.clone()));
            }
        }
    }

    pub(super) fn drop_waits_of(&mut self, session: SessionId) {
        let its = self.waits.iter().filter(|(_, wait)| wait.request.caller.session == session);
        self.evict(its.map(|(&ticket, _)| ticket).collect());
    }

    pub(super) fn refuse_all_waits(&mut self) {
        for caller in self.evict(self.waits.keys().copied().collect()) {
            self.outbox.refuse(caller, stopping());
        }
    }

    /// Returns those who were still waiting for an answer.
    fn evict(&mut self, tickets: Vec<Ticket>) -> Vec<Caller> {
        let unanswered = tickets.into_iter().filter_map(|ticket| {
            self.locks.withdraw(ticket);
            self.take_wait(ticket).filter(|wait| !wait.granted).map(|wait| wait.request.caller)
        });
        unanswered.collect()
    }
}
