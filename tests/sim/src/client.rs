//! A client process and its link to the coordinator, after `tm-client/src/session/`.

use std::{collections::BTreeMap, rc::Rc};

use tutti_proto::{
    PROTOCOL_VERSION,
    v1::{Action, Begun, FaultCode, Hello, OrderResult, RollbackRequest, ServeRequest, reply, request::Body},
};
use tutti_tc::core::SessionId;

use crate::{
    network::{Down, Up},
    oracle::BranchId,
    rm::{DatabaseId, Kind, Resource},
    situations::Situation,
    tasks::{Sim, TaskId},
    wire,
    world::{World, trace},
};

pub type ProcessId = usize;

/// No other request has it: the first unique number goes to a client's id.
const HELLO_ID: u64 = 1;

#[derive(Default)]
pub struct Process {
    pub alive: bool,
    /// New at each start.
    client_id: u64,
    pub session: Option<SessionId>,
    welcomed: bool,
    sending: bool,
    /// A request that wants an answer stays until it has one.
    outbox: BTreeMap<u64, Up>,
    /// The last id sent on this session, and on any.
    cursor: u64,
    last_sent: u64,
    waiters: BTreeMap<u64, (TaskId, Option<reply::Body>)>,
    /// The orders that it is carrying out, each with its round.
    pub orders: Vec<(BranchId, Action, u32)>,
}

/// The client ran out of patience.
pub struct Unanswered {
    pub sent: bool,
}

impl World {
    pub fn start_process(&mut self, process: ProcessId) {
        trace!(self, "p{process} starts");
        let client_id = self.unique();
        self.processes[process] = Process { alive: true, client_id, ..Process::default() };
        self.connect(process, client_id);
    }

    pub fn kill(&mut self, process: ProcessId) {
        if !self.processes[process].alive {
            return;
        }
        trace!(self, "FAULT p{process} dies");
        self.reach(Situation::ClientDied);
        if let Some(session) = std::mem::take(&mut self.processes[process]).session {
            self.sever(session);
        }
        self.end_tasks_of(process);
        self.orphan_connections(process);
        let delay_ms = self.span(2000);
        self.after(delay_ms, move |w| w.start_process(process));
    }

    fn connect(&mut self, process: ProcessId, client_id: u64) {
        if self.processes[process].client_id != client_id {
            return;
        }
        let Some(session) = self.open_session(process) else { return self.connect_later(process, 200) };
        self.processes[process].session = Some(session);
        let hello = Hello { version: PROTOCOL_VERSION, client_id: wire::uuid(client_id), ..Hello::default() };
        self.send_up(session, Up::Request(HELLO_ID, Rc::new(Body::Hello(hello))));
    }

    fn connect_later(&mut self, process: ProcessId, longest_ms: u64) {
        let (client_id, delay_ms) = (self.processes[process].client_id, self.rng.u64(1..=longest_ms));
        self.after(delay_ms, move |w| w.connect(process, client_id));
    }

    pub fn lose_session(&mut self, process: ProcessId, session: SessionId) {
        let state = &mut self.processes[process];
        if state.session == Some(session) {
            (state.session, state.welcomed, state.sending) = (None, false, false);
            self.connect_later(process, 10);
        }
    }

    pub fn receive(&mut self, process: ProcessId, message: Down) {
        let state = &mut self.processes[process];
        match message {
            Down::Order(order) => self.take_order(process, order),
            // The request stays in the outbox for the next session.
            Down::Reply(_, reply::Body::Fault(fault)) if fault.code() == FaultCode::Unavailable => {
                state.sending = false;
            }
            Down::Reply(HELLO_ID, _) if state.welcomed => {}
            Down::Reply(HELLO_ID, _) => self.start_sending(process),
            Down::Reply(id, body) => {
                let wanted = state.outbox.remove(&id).is_some();
                match (state.waiters.get_mut(&id), body) {
                    (Some((task, answer)), body) if wanted => {
                        *answer = Some(body);
                        let task = *task;
                        self.wake(task);
                    }
                    // A repeat of the answer that a caller took must not roll that caller back.
                    (None, reply::Body::Begun(Begun { xid, secret, .. })) if wanted => {
                        let reason = "its caller went away while it began".into();
                        self.ask_in_background(
                            process,
                            Body::Rollback(RollbackRequest { xid, secret, reason }),
                        );
                    }
                    _ => {}
                }
            }
        }
    }

    /// The offers, then every unanswered request.
    fn start_sending(&mut self, process: ProcessId) {
        let state = &mut self.processes[process];
        (state.welcomed, state.sending, state.cursor) = (true, true, 0);
        let session = state.session.expect("a reply came on it");
        if state.outbox.range(..=state.last_sent).next().is_some() {
            self.reach(Situation::RequestResent);
        }
        for db in self.scenario.serves[process].clone() {
            self.offer(session, db, true);
        }
        self.send_outbox(process);
    }

    fn offer(&mut self, session: SessionId, db: DatabaseId, served: bool) {
        for kind in self.scenario.kinds.clone() {
            let is_dropped = kind == Kind::Message && self.dropped_topics.contains(&db);
            self.offer_one(session, Resource { db, kind }, served && !is_dropped);
        }
    }

    fn offer_one(&mut self, session: SessionId, resource: Resource, served: bool) {
        let offer = Body::Serve(ServeRequest { resource: wire::resource(resource), withdraw: !served });
        self.send_up(session, Up::Request(0, Rc::new(offer)));
    }

    /// A new release of every service lacks a handler, while messages for it are still sent.
    pub fn drop_topic(&mut self, db: DatabaseId) {
        if self.scenario.kinds.contains(&Kind::Message) && !self.dropped_topics.contains(&db) {
            trace!(self, "FAULT nobody handles db{db}/message any more");
            self.dropped_topics.push(db);
            for session in self.processes.iter().filter_map(|it| it.session).collect::<Vec<_>>() {
                self.offer_one(session, Resource { db, kind: Kind::Message }, false);
            }
        }
    }

    /// A service drops its pool, and makes a new one.
    pub fn withdraw_for_a_while(&mut self, process: ProcessId, session: SessionId, db: DatabaseId) {
        if self.scenario.serves[process].contains(&db) {
            trace!(self, "FAULT p{process} stops serving db{db}");
            self.reach(Situation::PoolWithdrawn);
            self.offer(session, db, false);
            let delay_ms = self.span(2000);
            self.after(delay_ms, move |w| w.offer(session, db, true));
        }
    }

    fn send_outbox(&mut self, process: ProcessId) {
        while let state = &mut self.processes[process]
            && let Some(session) = state.session.filter(|_| state.sending)
            && let Some((&id, message)) = state.outbox.range(state.cursor + 1..).next()
        {
            let message = match message {
                Up::Request(1.., _) => message.clone(),
                _ => state.outbox.remove(&id).expect("it was just found"),
            };
            (state.cursor, state.last_sent) = (id, id.max(state.last_sent));
            self.send_up(session, message);
        }
    }

    fn post(&mut self, process: ProcessId, message: impl FnOnce(u64) -> Up) -> u64 {
        let id = self.unique();
        self.processes[process].outbox.insert(id, message(id));
        self.send_outbox(process);
        id
    }

    /// Sent once.
    pub fn tell(&mut self, process: ProcessId, body: Body) {
        self.post(process, |_| Up::Request(0, Rc::new(body)));
    }

    pub fn send_result(&mut self, process: ProcessId, result: OrderResult) {
        self.post(process, |_| Up::Result(result));
    }

    /// Sent until it is answered.
    pub fn ask_in_background(&mut self, process: ProcessId, body: Body) -> u64 {
        self.post(process, |id| Up::Request(id, Rc::new(body)))
    }
}

impl Sim {
    /// Waits for `wait_ms` and the client's patience.
    pub async fn ask(&self, process: ProcessId, body: Body, wait_ms: u64) -> Result<reply::Body, Unanswered> {
        self.ask_within(process, body, wait_ms + self.with(|w| w.scenario.patience_ms)).await
    }

    pub async fn ask_within(
        &self,
        process: ProcessId,
        body: Body,
        within_ms: u64,
    ) -> Result<reply::Body, Unanswered> {
        let id = self.with(|w| {
            let id = w.ask_in_background(process, body);
            w.processes[process].waiters.insert(id, (w.running, None));
            id
        });
        let answer = self.until(within_ms, |w| w.processes[process].waiters.get_mut(&id)?.1.take()).await;
        self.with(|w| {
            let state = &mut w.processes[process];
            state.waiters.remove(&id);
            state.outbox.remove(&id);
            answer.ok_or(Unanswered { sent: id <= state.last_sent })
        })
    }
}
