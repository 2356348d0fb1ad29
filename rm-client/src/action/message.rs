//! Messages that are delivered if, and only if, their transaction commits.

use std::{fmt, marker::PhantomData, sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use tutti_proto::{
    Xid,
    v1::{Action, Mode, Order, Verdict},
};
use tutti_tm::{Client, participant::Serving};
use uuid::Uuid;

use super::{
    CallError,
    logic::{self, DEFAULT_TIMEOUT},
    payload,
    registration::{Branch, resource_name},
};
use crate::{
    orders::{self, Lanes, Work},
    phase_two::Ending,
};

/// A name for messages of type `M`. Each goes to one of the topic's handlers, at least once, after its global
/// transaction has committed.
pub struct Topic<M> {
    name: &'static str,
    timeout: Duration,
    message: PhantomData<fn(M) -> M>,
}

/// One delivery of a message. It may be repeated.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Delivery<M> {
    /// The same in every delivery of the message, for deduplication.
    pub id: Uuid,
    /// The transaction that sent it.
    pub xid: Xid,
    /// What was sent.
    pub message: M,
}

impl<M> Topic<M> {
    /// A name has up to 128 ASCII letters, digits, `-`, `_` and `.`.
    pub const fn new(name: &'static str) -> Self {
        Self { name, timeout: DEFAULT_TIMEOUT, message: PhantomData }
    }

    /// How long a handler may run before it is dropped and the message is retried. Thirty seconds by default.
    pub const fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

impl<M: Serialize + DeserializeOwned + Send + Sync + 'static> Topic<M> {
    /// Stores `message` with the caller's global transaction.
    pub async fn send(&self, message: &M) -> Result<(), CallError> {
        let branch = Branch::start(&resource_name(self.name, Mode::Message)?, Mode::Message)?;
        let send = async {
            let payload = payload::encode::<M, (), _>(self.name, message, None)?;
            Ok(branch.awaited(branch.register(payload)).await?)
        };
        branch.traced(send).await
    }

    /// Handles the topic's messages until the result is dropped. An error or a panic has the message retried.
    pub fn handle<F, Handling, E>(&self, client: &Client, handler: F) -> Result<Serving, tutti_tm::Error>
    where
        F: Fn(Delivery<M>) -> Handling + Send + Sync + 'static,
        Handling: Future<Output = Result<(), E>> + Send,
        E: fmt::Display,
    {
        let resource = resource_name(self.name, Mode::Message)?;
        Ok(orders::serve(client, &resource, Arc::new(Handler { topic: *self, handler })))
    }
}

struct Handler<M, F> {
    topic: Topic<M>,
    handler: F,
}

impl<M, F, Handling, E> Work for Handler<M, F>
where
    M: DeserializeOwned + Send + 'static,
    F: Fn(Delivery<M>) -> Handling + Send + Sync + 'static,
    Handling: Future<Output = Result<(), E>> + Send,
    E: fmt::Display,
{
    fn lanes(&self) -> Lanes {
        Lanes::WIDE
    }

    fn timeout(&self) -> Duration {
        self.topic.timeout
    }

    async fn carry_out(&self, id: Uuid, order: &Order) -> Ending {
        if order.action() != Action::Commit {
            return Verdict::Done.into();
        }
        let delivery = match logic::read::<M, ()>(order) {
            Ok((xid, payload)) => Delivery { id, xid, message: payload.args },
            Err(ending) => return ending,
        };
        logic::handled(async { (self.handler)(delivery).await }).await
    }
}

impl<M> Clone for Topic<M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<M> Copy for Topic<M> {}

impl<M> fmt::Debug for Topic<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Topic").field(&self.name).finish()
    }
}
