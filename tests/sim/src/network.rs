//! Sessions. Each delivers in order until it breaks, and its two ends learn of that at different times.

use std::rc::Rc;

use tutti_proto::v1::{Order, OrderResult, reply, request};
use tutti_tc::core::{Event, SessionId};

use crate::{
    client::ProcessId,
    situations::Situation,
    world::{World, trace},
};

/// From a client.
#[derive(Clone)]
pub enum Up {
    Request(u64, Rc<request::Body>),
    Result(OrderResult),
}

/// From the coordinator.
#[derive(Clone)]
pub enum Down {
    Reply(u64, reply::Body),
    Order(Order),
}

/// What can befall a message on a session that does not break.
#[derive(PartialEq)]
enum Risk {
    /// An offer means something only on its own session, so it is never resent on one.
    None,
    Repeat,
    /// A client's full queue drops what wants no answer, and a pool may drop an order.
    RepeatOrLoss,
}

pub struct Session {
    process: ProcessId,
    broken: bool,
    /// What would arrive later is lost.
    delivers_until: u64,
    /// When the latest message arrives, towards the coordinator and from it.
    arrivals: [u64; 2],
}

impl World {
    /// None while the coordinator is down.
    pub fn open_session(&mut self, process: ProcessId) -> Option<SessionId> {
        let id = SessionId(self.sessions.len() as u64 + 1);
        self.coordinator.node.as_mut()?.sessions.insert(id);
        self.sessions.push(Session { process, broken: false, delivers_until: u64::MAX, arrivals: [0; 2] });
        Some(id)
    }

    fn session(&mut self, id: SessionId) -> &mut Session {
        &mut self.sessions[id.0 as usize - 1]
    }

    /// A session's name in the trace.
    pub fn peer(&self, id: SessionId) -> String {
        match id.0.checked_sub(1) {
            Some(index) => format!("p{}/s{}", self.sessions[index as usize].process, id.0),
            None => "unary".into(),
        }
    }

    pub fn send_up(&mut self, id: SessionId, message: Up) {
        let risk = match &message {
            Up::Request(_, body) if matches!(**body, request::Body::Serve(_)) => Risk::None,
            Up::Request(1.., _) => Risk::Repeat,
            Up::Request(0, _) | Up::Result(_) => Risk::RepeatOrLoss,
        };
        self.transmit(id, 0, message, risk, Self::arrive_up);
    }

    pub fn send_down(&mut self, id: SessionId, message: Down) {
        if id != SessionId::UNARY {
            let risk = if matches!(message, Down::Order(_)) { Risk::RepeatOrLoss } else { Risk::Repeat };
            self.transmit(id, 1, message, risk, Self::arrive_down);
        }
    }

    fn transmit<M: Clone + 'static>(
        &mut self,
        id: SessionId,
        direction: usize,
        message: M,
        risk: Risk,
        arrive: fn(&mut Self, SessionId, M),
    ) {
        if self.session(id).broken {
            return;
        }
        if risk == Risk::RepeatOrLoss && self.strikes(self.scenario.losses) {
            trace!(self, "FAULT {} loses {}", self.peer(id), ["a one-way message", "that order"][direction]);
            return self.reach(Situation::MessageLost);
        }
        let earliest = self.now + self.latency();
        let arrival = &mut self.session(id).arrivals[direction];
        *arrival = earliest.max(*arrival);
        let delay_ms = *arrival - self.now;
        let deliver = move |message: M| {
            move |w: &mut Self| {
                if w.now <= w.session(id).delivers_until {
                    arrive(w, id, message);
                }
            }
        };
        if risk != Risk::None && self.strikes(self.scenario.repeats) {
            self.reach(Situation::MessageRepeated);
            let late_ms = delay_ms + 1 + self.span(1000);
            self.after(late_ms, deliver(message.clone()));
        }
        self.after(delay_ms, deliver(message));
    }

    fn arrive_up(&mut self, id: SessionId, message: Up) {
        if !self.coordinator.node.as_ref().is_some_and(|node| node.sessions.contains(&id)) {
            return;
        }
        match message {
            Up::Request(number, body) => {
                let process = self.session(id).process;
                if self.processes[process].session != Some(id) {
                    self.reach(Situation::RequestOnOldSession);
                }
                self.take_request(id, number, body);
            }
            Up::Result(result) => {
                trace!(self, "tc <- {} result {}", self.peer(id), self.oracle.result_text(&result));
                self.oracle.answered(&result);
                self.handle(Event::Result(id, result));
            }
        }
    }

    fn arrive_down(&mut self, id: SessionId, message: Down) {
        let process = self.session(id).process;
        if self.processes[process].session == Some(id) {
            self.receive(process, message);
        }
    }

    /// Holds up one direction for a while.
    pub fn stall(&mut self, id: SessionId) {
        let (direction, until) = (self.rng.usize(..2), self.now + self.span(3000));
        trace!(
            self,
            "FAULT {} stalls {} until {until} ms",
            self.peer(id),
            ["upwards", "downwards"][direction]
        );
        let arrival = &mut self.session(id).arrivals[direction];
        *arrival = until.max(*arrival);
    }

    /// Nothing more can be sent. What is on its way may still arrive.
    pub fn sever(&mut self, id: SessionId) {
        if std::mem::replace(&mut self.session(id).broken, true) {
            return;
        }
        trace!(self, "{} breaks", self.peer(id));
        self.session(id).delivers_until = self.now + self.span(2000);
        let (process, client_ms, coordinator_ms) =
            (self.session(id).process, self.span(300), self.span(3000));
        self.after(client_ms, move |w| w.lose_session(process, id));
        self.after(coordinator_ms, move |w| {
            if w.coordinator.node.as_mut().is_some_and(|node| node.sessions.remove(&id)) {
                trace!(w, "tc closes {}", w.peer(id));
                w.handle(Event::Closed(id));
            }
        });
    }
}
