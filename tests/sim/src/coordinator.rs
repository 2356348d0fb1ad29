//! Drives the real core as `tc-server/src/node/` does, over a disk that holds its encoded records.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem,
    rc::Rc,
};

use tutti_proto::v1::{Outcome, Request, request::Body};
use tutti_tc::{
    core::{
        Batch, Core, Event, Lookup, Operation, Output, SessionId, Setup, Time, TxId,
        record::{Change, Record},
    },
    store::{decode_records, encode_records},
};

use crate::{
    network::Down,
    oracle::{Promise, Violation},
    situations::Situation,
    world::{Slot, World, trace},
};

const UNIX_START_MS: u64 = 1_800_000_000_000;

/// The machine: it outlives each run of the program.
#[derive(Default)]
pub struct Coordinator {
    pub node: Option<Node>,
    disk: Vec<u8>,
    /// Where the last batch starts.
    last_write: usize,
    starts: u64,
    pub clock_error_ms: i64,
}

/// One run of the program.
pub struct Node {
    pub core: Core,
    monotonic_start_ms: u64,
    pub sessions: BTreeSet<SessionId>,
    /// Each request that wants a reply, and whether that is still owed.
    requests: BTreeMap<(SessionId, u64), (Rc<Body>, bool)>,
    /// The actions of operators that are not answered yet.
    pub operations: BTreeSet<u64>,
    outcomes: BTreeMap<TxId, Outcome>,
    lookups: Vec<Lookup>,
    flushing: Option<Batch>,
    /// The next step of the writer, and of the timer.
    writer: Option<Slot>,
    alarm: Option<Slot>,
    stopping: bool,
}

impl Node {
    /// A request that a connected client has had no answer to.
    pub fn unanswered(&self) -> Option<&Body> {
        let mut owed = self.requests.iter().filter(|(_, (_, owed))| *owed);
        owed.find(|((session, _), _)| self.sessions.contains(session)).map(|(_, (body, _))| &**body)
    }
}

fn outcomes_in(records: &[Record]) -> impl Iterator<Item = (TxId, Outcome)> {
    records.iter().filter_map(|record| match &record.change {
        Some(Change::Settled(outcome)) => Some((record.tx, outcome.clone())),
        _ => None,
    })
}

impl World {
    pub fn start_coordinator(&mut self) {
        trace!(self, "tc starts");
        match self.recover() {
            Ok(node) => self.coordinator.node = Some(node),
            Err(error) => {
                return self.judge(Err(Violation::new(Promise::Durable, format!("no recovery: {error}"))));
            }
        }
        self.oracle.restarted(self.now, self.coordinator.clock_error_ms, &mut self.reached);
        self.compare_locks();
        self.send_outputs();
        // Until the services are back, any resource can be abandoned.
        if self.stormy && self.scenario.operator_meddles {
            let delay_ms = self.span(200);
            self.after(delay_ms, Self::meddle);
        }
    }

    fn recover(&mut self) -> Result<Node, Box<dyn std::error::Error>> {
        let mut records = decode_records(&self.coordinator.disk)?;
        let outcomes: BTreeMap<_, _> = outcomes_in(&records).collect();
        // A store may or may not have dropped them yet.
        if self.rng.bool() {
            records.retain(|record| !outcomes.contains_key(&record.tx));
        }
        self.coordinator.starts += 1;
        let mut seed = [0; 32];
        self.rng.fill(&mut seed);
        let address = format!("tc:{}", self.coordinator.starts);
        let setup = Setup { address, limits: self.scenario.limits.clone(), seed };
        let monotonic_start_ms = self.span(1_000_000);
        Ok(Node {
            core: Core::recover(setup, self.clocks(monotonic_start_ms), records)?,
            monotonic_start_ms,
            sessions: BTreeSet::from([SessionId::UNARY]),
            requests: BTreeMap::new(),
            operations: BTreeSet::new(),
            outcomes,
            lookups: Vec::new(),
            flushing: None,
            writer: None,
            alarm: None,
            stopping: false,
        })
    }

    fn clocks(&self, monotonic_start_ms: u64) -> Time {
        let unix_ms = (UNIX_START_MS + self.now).saturating_add_signed(self.coordinator.clock_error_ms);
        Time { monotonic_ms: monotonic_start_ms + self.now, unix_ms }
    }

    fn node(&mut self) -> &mut Node {
        self.coordinator.node.as_mut().expect("the coordinator is up")
    }

    pub fn take_request(&mut self, session: SessionId, id: u64, body: Rc<Body>) {
        trace!(self, "tc <- {} #{id} {}", self.peer(session), self.oracle.request_text(&body));
        self.oracle.requested(self.now, &body, &mut self.reached);
        let request = Request { id, body: Some(Body::clone(&body)) };
        if id != 0 {
            self.node().requests.insert((session, id), (body, true));
        }
        self.handle(Event::Request(session, request));
    }

    /// It is lost if the coordinator is down.
    pub fn take_operation(&mut self, id: u64, operation: Operation) {
        let Some(node) = &mut self.coordinator.node else { return };
        node.operations.insert(id);
        trace!(self, "tc <- operator #{id} {}", self.oracle.operation_text(&operation));
        self.oracle.operated(&operation);
        self.handle(Event::Operation(id, operation.into()));
    }

    pub fn handle(&mut self, event: Event) {
        let start_ms = self.node().monotonic_start_ms;
        let now = self.clocks(start_ms);
        self.node().core.handle(now, event);
        self.send_outputs();
    }

    fn send_outputs(&mut self) {
        while let Some(output) = self.node().core.poll_output() {
            self.send_output(output);
        }
        let node = self.node();
        if node.writer.is_none() && (node.core.has_records() || !node.lookups.is_empty() || node.stopping) {
            let delay_ms = self.rng.u64(..=1);
            self.node().writer = Some(self.after(delay_ms, Self::start_flush));
        }
        self.set_alarm();
    }

    fn send_output(&mut self, output: Output) {
        match output {
            Output::Reply(SessionId::UNARY, reply) if self.node().operations.remove(&reply.id) => {
                let body = reply.body.expect("a reply has a body");
                trace!(self, "tc -> operator #{} {}", reply.id, self.oracle.reply_text(&body));
                self.judge(self.oracle.answered_operator(reply.id, &body));
            }
            Output::Reply(session, reply) => {
                let asked = self.node().requests.get_mut(&(session, reply.id)).map(|(body, owed)| {
                    *owed = false;
                    body.clone()
                });
                let (asked, body) = asked.zip(reply.body).expect("a reply has a request and a body");
                let judgement = self.oracle.replied(self.now, &asked, &body, &mut self.reached);
                trace!(self, "tc -> {} #{} {}", self.peer(session), reply.id, self.oracle.reply_text(&body));
                self.judge(judgement);
                self.send_down(session, Down::Reply(reply.id, body));
            }
            Output::Order(session, order) => {
                trace!(self, "tc -> {} order {}", self.peer(session), self.oracle.order_text(&order));
                let judgement = self.oracle.ordered(&order);
                self.judge(judgement);
                self.send_down(session, Down::Order(order));
            }
            Output::Lookup(lookup) => self.node().lookups.push(lookup),
            Output::Warning { .. } => {}
        }
    }

    /// The timer may be a little late, so that a request can be the first to find something overdue.
    fn set_alarm(&mut self) {
        const LATE_MS: u64 = 3;
        let (now, node) = (self.now, self.node());
        let Some(due_ms) = node.core.next_due_ms() else { return };
        let due_ms = due_ms.saturating_sub(node.monotonic_start_ms).max(now);
        if node.alarm.is_some_and(|(alarm_ms, _)| alarm_ms <= due_ms + LATE_MS) {
            return;
        }
        let delay_ms = due_ms - now + self.rng.u64(..=LATE_MS);
        let alarm = self.after(delay_ms, |w| {
            w.node().alarm = None;
            w.handle(Event::Tick);
        });
        if let Some(later) = self.node().alarm.replace(alarm) {
            self.agenda.remove(&later);
        }
    }

    fn start_flush(&mut self) {
        let node = self.node();
        node.flushing = node.core.take_batch();
        let lookups = mem::take(&mut node.lookups);
        if node.stopping && node.flushing.is_none() && lookups.is_empty() {
            if self.stormy {
                self.reach(Situation::CleanStop);
            }
            return self.halt();
        }
        let delay_ms =
            if self.node().flushing.is_some() { self.rng.u64(..=self.scenario.flush_ms) } else { 0 };
        self.node().writer = Some(self.after(delay_ms, |w| w.end_flush(lookups)));
    }

    fn end_flush(&mut self, lookups: Vec<Lookup>) {
        if self.node().flushing.is_some() && self.strikes(self.scenario.bad_flushes) {
            if self.rng.bool() {
                trace!(self, "FAULT tc's flush fails");
                self.reach(Situation::FlushFailed);
            }
            return self.crash();
        }
        if let Some(batch) = self.node().flushing.take() {
            self.write(&batch.records);
            self.handle(Event::Flushed(batch.end));
            self.compare_locks();
        }
        for lookup in lookups {
            let outcome = self.node().outcomes.get(&lookup.tx).cloned();
            self.reach(if outcome.is_some() {
                Situation::OutcomeFromStore
            } else {
                Situation::TransactionForgotten
            });
            self.handle(Event::LookedUp(lookup, outcome));
        }
        self.node().writer = None;
        self.send_outputs();
    }

    fn write(&mut self, records: &[Record]) {
        self.coordinator.last_write = self.coordinator.disk.len();
        encode_records(records, &mut self.coordinator.disk);
        self.node().outcomes.extend(outcomes_in(records));
        for record in records {
            trace!(self, "tc stores {}", self.oracle.record_text(record));
            let judgement = self.oracle.stored(self.now, record, &mut self.reached);
            self.judge(judgement);
            if let Some(Change::Stuck(stuck)) = &record.change {
                self.page_operator(self.oracle.stored_branch(record.tx, stuck.branch), stuck.failing);
            }
        }
    }

    /// Only while the core has no record that the disk lacks.
    fn compare_locks(&mut self) {
        if let Some(node) = self.coordinator.node.as_ref().filter(|node| !node.core.has_records()) {
            self.judge(self.oracle.compare_locks(&node.core));
        }
    }

    /// Power loss, or the exit after a failed flush: the batch under way is stored wholly or not at all.
    pub fn crash(&mut self) {
        let Some(node) = &mut self.coordinator.node else { return };
        let (mut flushing, waiting) = (node.flushing.take(), node.core.has_records());
        trace!(self, "FAULT tc crashes");
        if let Some(batch) = flushing.take_if(|_| self.rng.bool()) {
            self.reach(Situation::CrashKeptBatch);
            self.write(&batch.records);
        }
        if waiting || flushing.is_some() {
            trace!(self, "tc's unflushed records are lost");
            self.reach(Situation::CrashDroppedRecords);
        }
        if self.scenario.lying_disk {
            self.coordinator.disk.truncate(self.coordinator.last_write);
        }
        self.halt();
    }

    pub fn stop(&mut self) {
        if self.coordinator.node.as_mut().is_some_and(|node| !mem::replace(&mut node.stopping, true)) {
            trace!(self, "FAULT tc is told to stop");
            self.handle(Event::Stop);
        }
    }

    fn halt(&mut self) {
        let Some(node) = self.coordinator.node.take() else { return };
        for slot in [node.writer, node.alarm].iter().flatten() {
            self.agenda.remove(slot);
        }
        for session in node.sessions.into_iter().filter(|&session| session != SessionId::UNARY) {
            self.sever(session);
        }
        let delay_ms = self.span(1000);
        self.after(delay_ms, Self::start_coordinator);
    }
}
