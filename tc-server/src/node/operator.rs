//! What the HTTP API needs of the node.

use std::{sync::Arc, time::Duration};

use tokio::sync::oneshot;
use tonic::Status;
use tutti_proto::v1::{Fault, Order, OrderResult, Outcome, Reply, Request, StatusRequest, reply, request};

use super::{Flushes, Node, State, unavailable};
use crate::core::{Core, Event, Operation, SessionId, view::Estate};

/// An order that belongs to no transaction, so that the core knows nothing of it.
pub(super) struct Question {
    pub session: SessionId,
    answer: oneshot::Sender<OrderResult>,
}

impl State {
    /// Takes `result` if it answers a question, and otherwise gives it back.
    pub(super) fn unless_answer(&mut self, session: SessionId, result: OrderResult) -> Option<OrderResult> {
        if !result.xid.is_empty() {
            return Some(result);
        }
        if self.questions.get(&result.round)?.session == session {
            let _ = self.questions.remove(&result.round)?.answer.send(result);
        }
        None
    }
}

impl Node {
    /// Looks at the core, which serves nobody meanwhile. What it shows may not be [durable](Self::durable) yet.
    pub fn read<T>(&self, look: impl FnOnce(&Core) -> T) -> Result<T, Status> {
        Ok(look(&self.lock().ok_or_else(unavailable)?.core))
    }

    /// Waits until all that has been read would survive a crash.
    pub async fn durable(&self) -> Result<(), Status> {
        self.ask(|_, id| Ok(Event::Barrier(id))).await.map(drop)
    }

    /// Carries out an operation, if `permit` finds no fault with it.
    pub async fn operate(
        &self,
        operation: Operation,
        permit: impl FnOnce(&Core, &Operation) -> Result<(), Fault>,
    ) -> Result<Result<(), Fault>, Status> {
        let event =
            |core: &Core, id| permit(core, &operation).map(|()| Event::Operation(id, operation.into()));
        Ok(match self.ask(event).await?.body {
            Some(reply::Body::Fault(fault)) => Err(fault),
            _ => Ok(()),
        })
    }

    /// The outcome of a transaction, from the store if need be.
    pub async fn outcome(&self, xid: String) -> Result<Result<Outcome, Fault>, Status> {
        let body = Some(request::Body::Status(StatusRequest { xid }));
        match self.ask(|_, id| Ok(Event::Request(SessionId::UNARY, Request { id, body }))).await? {
            Reply { body: Some(reply::Body::Outcome(outcome)), .. } => Ok(Ok(outcome)),
            Reply { body: Some(reply::Body::Fault(fault)), .. } => Ok(Err(fault)),
            _ => Err(unavailable()),
        }
    }

    /// Sends an order once, to a client that serves its resource; None if there is none. The receiver fails if
    /// that client goes.
    pub fn question(&self, order: Order) -> Option<oneshot::Receiver<OrderResult>> {
        let mut state = self.lock()?;
        let (round, (answer, answered)) = (state.next_id() as u32, oneshot::channel());
        // Each time another instance, so that a broken one does not get every question.
        let servers: Vec<_> = state.core.servers_of(&order.resource).collect();
        let session = servers[rand::random::<u32>().checked_rem(servers.len() as u32)? as usize];
        let mailbox = Arc::clone(&state.clients.get(&session)?.mailbox);
        state.questions.retain(|_, question| !question.answer.is_closed());
        state.questions.insert(round, Question { session, answer });
        drop(state);
        mailbox
            .order(Order { xid: String::new(), round, ..order })
            .into_iter()
            .for_each(|waker| waker.wake());
        Some(answered)
    }

    pub fn estate(&self) -> Result<Estate, Status> {
        let state = self.lock().ok_or_else(unavailable)?;
        let origin =
            |id| state.clients.get(&id).map(|client| (client.principal.clone(), client.peer.to_string()));
        Ok(state.core.estate(origin))
    }

    pub fn flushes(&self) -> Flushes {
        *self.flushes.lock()
    }

    /// Why it would not serve a transaction now.
    pub fn unready(&self) -> Option<&'static str> {
        const STALL: Duration = Duration::from_secs(5);
        if self.lock().is_none_or(|state| state.stopping) {
            return Some("stopping");
        }
        self.flushes().under_way.filter(|since| since.elapsed() > STALL).map(|_| "the store does not answer")
    }
}
