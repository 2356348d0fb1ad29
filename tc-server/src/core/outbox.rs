//! Persist, then speak: records on their way to the store, and what waits for them.

use std::collections::{BTreeMap, VecDeque};

use tutti_proto::v1::{Ack, Fault, FaultCode, Order, Outcome, Reply, State, reply::Body};

use super::{
    Caller, SessionId, TxId,
    dispatch::Job,
    record::{Change, Record},
    tally::Refusals,
    transaction::{not_active, unknown},
};

/// Counts the records appended since the start. Zero is always durable.
pub type Position = u64;

/// Records to store atomically, after every earlier batch.
#[derive(Debug)]
pub struct Batch {
    /// In order.
    pub records: Vec<Record>,
    /// What [`super::Event::Flushed`] says once they are durable.
    pub end: Position,
}

/// Something that may leave the coordinator now.
#[derive(Debug, PartialEq)]
pub enum Output {
    /// The answer to a request.
    Reply(SessionId, Reply),
    /// A phase-two order.
    Order(SessionId, Order),
    /// A question for the store.
    Lookup(Lookup),
    /// A line for the log.
    Warning {
        /// The transaction that it concerns.
        xid: String,
        /// Holds no row value.
        text: String,
    },
}

/// A request about a transaction that is not open. If it has an outcome, the store has it by now.
#[derive(Debug, PartialEq)]
pub struct Lookup {
    /// Whose outcome is wanted.
    pub tx: TxId,
    pub(super) caller: Caller,
    pub(super) doom: bool,
}

impl Lookup {
    fn answer(&self, stored: Option<Outcome>) -> Body {
        match stored {
            stored if !self.doom => Body::Outcome(stored.unwrap_or_default()),
            None => Body::Fault(unknown()),
            Some(outcome) if outcome.state() == State::Committed => Body::Fault(not_active(&outcome)),
            Some(_) => ACK,
        }
    }
}

pub(super) const ACK: Body = Body::Ack(Ack {});

pub(super) fn stopping() -> Fault {
    Fault::new(FaultCode::Unavailable, "the coordinator is stopping")
}

enum Held {
    Output(Output),
    Job(Job),
}

#[derive(Default)]
pub(super) struct Outbox {
    pub records: Vec<Record>,
    appended: Position,
    durable: Position,
    held: BTreeMap<(Position, u64), Held>,
    arrivals: u64,
    /// Questions that the store has been asked, and has not answered.
    lookups: usize,
    pub ready: VecDeque<Output>,
    /// Jobs whose records are durable.
    pub jobs: VecDeque<Job>,
    pub refusals: Refusals,
}

impl Outbox {
    pub fn append(&mut self, tx: TxId, change: Change) -> Position {
        self.records.push(Record { tx, change: Some(change) });
        self.appended += 1;
        self.appended
    }

    pub fn has_records(&self) -> bool {
        !self.records.is_empty()
    }

    pub fn take_batch(&mut self) -> Option<Batch> {
        self.has_records().then(|| Batch { records: std::mem::take(&mut self.records), end: self.appended })
    }

    pub fn flushed(&mut self, end: Position) {
        assert!(end <= self.appended, "flushed records that were never appended");
        self.durable = self.durable.max(end);
        while let Some(first) = self.held.first_entry().filter(|first| first.key().0 <= end) {
            let held = first.remove();
            self.release(held);
        }
    }

    pub fn looked_up(&mut self, lookup: &Lookup, stored: Option<Outcome>) {
        self.lookups = self.lookups.saturating_sub(1);
        self.reply(0, lookup.caller, lookup.answer(stored));
    }

    /// How much waits for the store.
    pub fn backlog(&self) -> usize {
        (self.appended - self.durable) as usize + self.held.len() + self.lookups
    }

    pub fn is_durable(&self, position: Position) -> bool {
        position <= self.durable
    }

    /// Sends `output` once `after` is durable.
    pub fn send(&mut self, after: Position, output: Output) {
        self.hold(after, Held::Output(output));
    }

    pub fn reply(&mut self, after: Position, caller: Caller, body: Body) {
        if let Body::Fault(fault) = &body {
            self.refusals[fault.code() as usize] += 1;
        }
        if caller.request != 0 {
            self.send(after, Output::Reply(caller.session, Reply { id: caller.request, body: Some(body) }));
        }
    }

    pub fn reply_when_durable(&mut self, caller: Caller, body: Body) {
        self.reply(self.appended, caller, body);
    }

    pub fn refuse(&mut self, caller: Caller, fault: Fault) {
        self.reply(0, caller, Body::Fault(fault));
    }

    pub fn start_job(&mut self, after: Position, job: Job) {
        self.hold(after, Held::Job(job));
    }

    fn hold(&mut self, after: Position, held: Held) {
        if self.is_durable(after) {
            return self.release(held);
        }
        self.arrivals += 1;
        self.held.insert((after, self.arrivals), held);
    }

    fn release(&mut self, held: Held) {
        match held {
            Held::Output(output) => {
                self.lookups += usize::from(matches!(output, Output::Lookup(_)));
                self.ready.push_back(output);
            }
            Held::Job(job) => self.jobs.push_back(job),
        }
    }
}
