//! The coordinator as a pure state machine: events and the time go in, records and messages come out.
//!
//! It has no socket, clock, thread or static, and its randomness comes from a seed, so the same
//! events always give the same results. Whoever drives it does this:
//!
//! 1. Build it with [`Core::recover`], from the records that the store still has open.
//! 2. Give every [`Event`] to [`Core::handle`], with a [`Event::Tick`] by [`Core::next_due_ms`].
//! 3. Act on each [`Core::poll_output`] at once: nothing comes out before what it tells of is durable.
//! 4. Store each [`Core::take_batch`] atomically and in order, then send [`Event::Flushed`].
//!    If that fails, drop the core.

mod abandon;
mod attention;
mod audit;
mod decide;
mod dispatch;
mod history;
mod inspect;
pub mod limits;
mod locks;
mod modes;
mod operate;
mod outbox;
mod phase_two;
pub mod record;
mod recover;
mod sequence;
pub mod tally;
#[cfg(test)]
mod tests;
mod transaction;
pub mod view;
mod waits;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use tutti_proto::{
    PROTOCOL_VERSION,
    v1::{Fault, FaultCode, Hello, OrderResult, Outcome, Request, Welcome, reply, request::Body},
};
use uuid::Uuid;

use self::{
    audit::Audit,
    dispatch::{Dispatcher, Job},
    history::{HotRows, Recent},
    limits::{MAX_NAME_BYTES, at_most, invalid},
    locks::{LockTable, Ticket},
    outbox::{ACK, Outbox, stopping},
    tally::Tally,
    transaction::Transaction,
    waits::Wait,
};
pub use self::{
    inspect::{LockSearch, Search, Sight},
    limits::Limits,
    operate::Operation,
    outbox::{Batch, Lookup, Output, Position},
    recover::RecoveryError,
};

/// The last part of an XID.
pub type TxId = i64;

/// For look-ups only: whatever is iterated is a `BTreeMap`, so that runs repeat.
type Map<K, V> = HashMap<K, V, foldhash::fast::FixedState>;

/// Names a session. The driver picks it, and never uses it twice.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

impl SessionId {
    /// Stands for all unary calls. It needs no `Hello`, never ends and gets no orders.
    pub const UNARY: Self = Self(0);
}

/// Where an answer goes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
struct Caller {
    session: SessionId,
    request: u64,
}

/// A reading of both clocks.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Time {
    /// Drives every timer. It may start anywhere, and never goes back.
    pub monotonic_ms: u64,
    /// Only carries deadlines across a restart. It may jump.
    pub unix_ms: u64,
}

/// Something that happened.
#[derive(Debug)]
pub enum Event {
    /// A request came. A session starts with its `Hello`.
    Request(SessionId, Request),
    /// An operator acts. The answer has this id, and goes to [`SessionId::UNARY`].
    Operation(u64, Box<Operation>),
    /// Asks for such an answer once everything so far is durable.
    Barrier(u64),
    /// An order was answered.
    Result(SessionId, OrderResult),
    /// A session ended.
    Closed(SessionId),
    /// The batch with this [`Batch::end`] is durable.
    Flushed(Position),
    /// The store answered a [`Lookup`].
    LookedUp(Lookup, Option<Outcome>),
    /// Time has passed.
    Tick,
    /// The node is stopping: refuse new requests and end all waits. Pending flushes still release answers.
    Stop,
}

/// What a coordinator starts with, besides its records.
pub struct Setup {
    /// The `host:port` that its XIDs begin with.
    pub address: String,
    /// Its limits and delays.
    pub limits: Limits,
    /// The source of ids and secrets. Outside a simulation it must be unguessable, and new at each start.
    pub seed: [u8; 32],
}

/// How much the coordinator has on its hands.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[non_exhaustive]
pub struct Stats {
    /// Transactions that are not settled yet.
    pub open_transactions: usize,
    /// Those of them with a branch that is stuck, or whose handler keeps failing.
    pub needs_attention: usize,
    /// Locks that are held, reserved or waited for.
    pub locks: usize,
    /// Requests waiting for locks.
    pub waiters: usize,
    /// Reservations that are granted and not used yet.
    pub reservations: usize,
    /// What counts against [`Limits::max_lock_bytes`].
    pub lock_bytes: usize,
    /// Records and answers that wait for the store.
    pub backlog: usize,
    /// Connected clients.
    pub sessions: usize,
    /// Phase-two orders that are not answered yet, sent or not.
    pub orders: usize,
    /// Those of them for a resource that no connected client serves.
    pub unserved_orders: usize,
}

/// A lock that a branch holds, for a person to read.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HeldLock<'a> {
    /// The database.
    pub resource: &'a str,
    /// The table.
    pub table: &'a str,
    /// Empty for a row.
    pub space: &'a str,
    /// May hold row values.
    pub key: &'a str,
    /// False if exclusive.
    pub shared: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Timer {
    Deadline(TxId),
    Probe(TxId),
    Patience(TxId),
    Wait(Ticket),
    Order(Job),
    Unserved(Job),
}

type Timers = BTreeSet<(u64, Timer)>;

/// The coordinator's whole state and logic.
pub struct Core {
    address: String,
    limits: Limits,
    rng: StdRng,
    now: Time,
    timers: Timers,
    outbox: Outbox,
    /// Orders transactions and lock requests by age.
    arrivals: u64,
    transactions: Map<TxId, Box<Transaction>>,
    /// Those whose commit waits for phase one.
    closing: BTreeSet<TxId>,
    needs_attention: BTreeSet<TxId>,
    /// The latest `Settled` record: until it is durable, an outcome may be in neither memory nor the store.
    last_settled: Position,
    locks: LockTable,
    waits: BTreeMap<Ticket, Wait>,
    tickets: Map<Uuid, Ticket>,
    /// The waits that are granted.
    reservations: usize,
    /// What waits and open transactions count against [`Limits::max_lock_bytes`].
    lock_bytes: usize,
    dispatcher: Dispatcher,
    audit: Audit,
    recent: Recent,
    hot_rows: HotRows,
    tally: Tally,
    stopping: bool,
}

impl Core {
    fn new(setup: Setup, now: Time) -> Self {
        let mut rng = StdRng::from_seed(setup.seed);
        Self {
            address: setup.address,
            limits: setup.limits,
            locks: LockTable::new(rng.random()),
            rng,
            now,
            timers: Timers::new(),
            outbox: Outbox::default(),
            arrivals: 0,
            transactions: Map::default(),
            closing: BTreeSet::new(),
            needs_attention: BTreeSet::new(),
            last_settled: 0,
            waits: BTreeMap::new(),
            tickets: Map::default(),
            reservations: 0,
            lock_bytes: 0,
            dispatcher: Dispatcher::default(),
            audit: Audit::default(),
            recent: Recent::default(),
            hot_rows: HotRows::default(),
            tally: Tally::default(),
            stopping: false,
        }
    }

    /// Takes one event, after whatever was due by `now`.
    pub fn handle(&mut self, now: Time, event: Event) {
        self.now = Time { monotonic_ms: now.monotonic_ms.max(self.now.monotonic_ms), ..now };
        self.fire_timers();
        match event {
            Event::Request(session, Request { id, body }) => {
                let caller = Caller { session, request: id };
                if let Err(fault) = self.request(caller, body) {
                    // Until its outcome is stored, a crash could bring the transaction back undecided.
                    let after =
                        if fault.code() == FaultCode::UnknownTransaction { self.last_settled } else { 0 };
                    self.outbox.reply(after, caller, reply::Body::Fault(fault));
                }
            }
            Event::Operation(request, operation) => {
                let caller = Caller { session: SessionId::UNARY, request };
                let done = if self.stopping { Err(stopping()) } else { self.operate(caller, *operation) };
                if let Err(fault) = done {
                    self.outbox.reply_when_durable(caller, reply::Body::Fault(fault));
                }
            }
            Event::Barrier(request) => {
                self.outbox.reply_when_durable(Caller { session: SessionId::UNARY, request }, ACK)
            }
            Event::Result(session, result) if !self.stopping => self.order_result(session, result),
            Event::Closed(session) => {
                self.close_session(session);
                self.drop_waits_of(session);
                self.closing.clone().into_iter().for_each(|id| self.probe(id, false));
            }
            Event::Flushed(end) => self.outbox.flushed(end),
            Event::LookedUp(lookup, stored) => self.outbox.looked_up(&lookup, stored),
            Event::Stop => self.stop(),
            Event::Tick | Event::Result(..) => {}
        }
        self.follow_up();
    }

    /// The next thing to send.
    pub fn poll_output(&mut self) -> Option<Output> {
        self.outbox.ready.pop_front()
    }

    /// Whether [`Self::take_batch`] has anything.
    pub fn has_records(&self) -> bool {
        self.outbox.has_records()
    }

    /// What [`Self::take_batch`] would give.
    pub fn records(&self) -> &[record::Record] {
        &self.outbox.records
    }

    /// Every record since the last call.
    pub fn take_batch(&mut self) -> Option<Batch> {
        self.outbox.take_batch()
    }

    /// The monotonic time at which the next timer is due.
    pub fn next_due_ms(&self) -> Option<u64> {
        self.timers.first().filter(|_| !self.stopping).map(|&(due_ms, _)| due_ms)
    }

    /// Counts of what is open.
    pub fn stats(&self) -> Stats {
        Stats {
            open_transactions: self.transactions.len(),
            needs_attention: self.needs_attention.len(),
            locks: self.locks.len(),
            waiters: self.waits.len() - self.reservations,
            reservations: self.reservations,
            lock_bytes: self.lock_bytes,
            backlog: self.outbox.backlog(),
            sessions: self.dispatcher.sessions(),
            orders: self.dispatcher.orders(),
            unserved_orders: self.dispatcher.unserved_orders(),
        }
    }

    /// The limits in force.
    pub fn limits(&self) -> &Limits {
        &self.limits
    }

    /// Counts of what has happened.
    pub fn tally(&self) -> Tally {
        Tally { refusals: self.outbox.refusals, ..self.tally }
    }

    /// The locks of an open transaction, branch by branch.
    pub fn locks_of(&self, tx: TxId) -> impl Iterator<Item = HeldLock<'_>> {
        let branches = self.transactions.get(&tx).into_iter().flat_map(|tx| &tx.branches);
        branches.flat_map(|branch| &branch.locks).map(|&need| {
            let ([resource, table, space, key], shared) = self.locks.describe(need);
            HeldLock { resource, table, space, key, shared }
        })
    }

    /// The undos of an open transaction that wait for a person.
    pub fn stuck_branches(&self, tx: TxId) -> &[record::Stuck] {
        self.transactions.get(&tx).map_or(&[], |tx| &tx.stuck)
    }

    /// On `Ok`, the request has been answered or will be.
    fn request(&mut self, caller: Caller, body: Option<Body>) -> Result<(), Fault> {
        if self.stopping {
            return Err(stopping());
        }
        let body =
            body.ok_or_else(|| invalid("the request is empty, or of a kind that this coordinator lacks"))?;
        body.check_lock_count()?;
        self.check_backlog(&body)?;
        match body {
            Body::Hello(hello) => self.hello(caller, hello),
            _ if !self.dispatcher.is_connected(caller.session) => {
                Err(invalid("a session must start with Hello"))
            }
            Body::Serve(serve) => self.serve(caller.session, serve).map(|()| self.ack(caller)),
            Body::Begin(begin) => self.begin(caller, begin),
            Body::Register(register) => self.register(caller, register),
            Body::Report(report) => self.report(caller, report),
            Body::Reserve(reserve) => self.reserve(caller, reserve),
            Body::Check(check) => self.check(caller, check),
            Body::Cancel(cancel) => self.cancel(&cancel.id).map(|()| self.ack(caller)),
            Body::Blocked(blocked) => self.blocked(blocked).map(|()| self.ack(caller)),
            Body::Doom(doom) => self.doom(caller, doom),
            Body::Commit(commit) => self.conclude(caller, &commit.xid, &commit.secret, None),
            Body::Rollback(ask) => self.conclude(caller, &ask.xid, &ask.secret, Some(ask.reason)),
            Body::Status(status) => self.status(caller, &status.xid),
        }
    }

    /// A slow store must not make queues grow for ever, and new work gives way first.
    fn check_backlog(&self, body: &Body) -> Result<(), Fault> {
        let room = match body {
            Body::Hello(_) | Body::Serve(_) | Body::Report(_) | Body::Cancel(_) | Body::Blocked(_) => {
                return Ok(());
            }
            Body::Commit(_) | Body::Rollback(_) | Body::Doom(_) => self.limits.max_backlog.saturating_mul(2),
            _ => self.limits.max_backlog,
        };
        at_most(self.outbox.backlog() + 1, room, "records and answers waiting for the store")
    }

    fn hello(&mut self, caller: Caller, hello: Hello) -> Result<(), Fault> {
        if hello.version != PROTOCOL_VERSION {
            let message = format!(
                "the client speaks protocol {}, and this coordinator {PROTOCOL_VERSION}",
                hello.version
            );
            return Err(Fault::new(FaultCode::Version, message));
        }
        at_most(hello.application.len(), MAX_NAME_BYTES, "bytes in an application's name")?;
        let client = limits::uuid(&hello.client_id, "client_id")?;
        self.dispatcher.open(caller.session, client, &hello.application, self.now.unix_ms);
        self.outbox.reply(0, caller, reply::Body::Welcome(Welcome { version: PROTOCOL_VERSION }));
        Ok(())
    }

    fn ack(&mut self, caller: Caller) {
        self.outbox.reply(0, caller, ACK);
    }

    fn next_arrival(&mut self) -> u64 {
        self.arrivals += 1;
        self.arrivals
    }

    fn start_timer(&mut self, delay_ms: u64, timer: Timer) -> u64 {
        let due_ms = self.now.monotonic_ms.saturating_add(delay_ms);
        self.timers.insert((due_ms, timer));
        due_ms
    }

    fn fire_timers(&mut self) {
        while self.next_due_ms().is_some_and(|due_ms| due_ms <= self.now.monotonic_ms) {
            let Some((_, timer)) = self.timers.pop_first() else { break };
            match timer {
                Timer::Deadline(id) => self.time_out(id),
                Timer::Probe(id) => self.probe(id, true),
                Timer::Patience(id) => self.answer_deciders(id),
                Timer::Wait(ticket) => self.give_up(ticket, "ran out"),
                Timer::Order(job) => self.send_again(job),
                Timer::Unserved(job) => self.miss_handler(job),
            }
            self.follow_up();
        }
    }

    /// Carries out what the last step made possible.
    fn follow_up(&mut self) {
        loop {
            while let Some((ticket, answer)) = self.locks.poll(self.now.monotonic_ms) {
                self.end_wait(ticket, answer);
            }
            let Some(job) = self.outbox.jobs.pop_front() else { return };
            self.start_job(job);
        }
    }

    fn stop(&mut self) {
        self.stopping = true;
        self.refuse_all_waits();
        let mut asked: Vec<_> = self.transactions.values_mut().filter(|tx| !tx.deciders.is_empty()).collect();
        asked.sort_unstable_by_key(|tx| tx.owner);
        for caller in asked.into_iter().flat_map(|tx| tx.deciders.drain(..)) {
            self.outbox.refuse(caller, stopping());
        }
    }
}

/// A transaction that the caller knows to be open. It borrows only the map, unlike a method.
fn open(transactions: &mut Map<TxId, Box<Transaction>>, id: TxId) -> &mut Transaction {
    transactions.get_mut(&id).expect("the transaction is open")
}
