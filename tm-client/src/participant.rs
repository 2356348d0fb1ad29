//! What a resource manager needs: branches, global locks and phase-two orders.
//!
//! The async requests are resent across reconnections, and give up with [`Error::Unreachable`] after their
//! `wait_ms` plus the client's patience. Dropping one stops its resending; [`Client::cancel`] ends its wait.

use std::{fmt, sync::Arc};

use tutti_proto::{
    Xid,
    v1::{self, request::Body},
};
use uuid::Uuid;

use crate::{Client, Error};

/// Carries out phase two for one resource.
pub trait Resource: Send + Sync + 'static {
    /// Queues or spawns `orders`, and sends one result for each. It must not block: every reply to this
    /// client waits meanwhile.
    fn carry_out(&self, orders: Vec<v1::Order>, results: Results);
}

/// The way back to the coordinator for the results of orders. Cheap to clone.
#[derive(Clone)]
pub struct Results(Arc<dyn ResultSink>);

pub(crate) trait ResultSink: Send + Sync {
    fn send(&self, result: v1::OrderResult);
}

impl Results {
    pub(crate) fn new(sink: Arc<dyn ResultSink>) -> Self {
        Self(sink)
    }

    /// Queues a result. If it is lost, the order comes again.
    pub fn send(&self, result: v1::OrderResult) {
        self.0.send(result);
    }
}

/// Keeps a resource on offer, and its client connected.
#[must_use = "the resource is withdrawn when this is dropped"]
pub struct Serving {
    client: Client,
    resource: String,
    server: Arc<dyn Resource>,
}

impl Drop for Serving {
    fn drop(&mut self) {
        self.client.link.withdraw(&self.resource, &self.server);
    }
}

impl fmt::Debug for Serving {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serving").field("resource", &self.resource).finish_non_exhaustive()
    }
}

impl Client {
    /// Offers to carry out phase two for `resource`, again after each reconnection, until its last
    /// [`Serving`] is dropped. Where several serve one resource, each batch goes to one of them.
    pub fn serve(&self, resource: &str, server: Arc<dyn Resource>) -> Serving {
        self.link.serve(resource, server.clone());
        Serving { client: self.clone(), resource: resource.to_owned(), server }
    }

    /// Adds a branch and takes its locks. Call [`Context::note_branch`](crate::Context::note_branch) first.
    pub async fn register(&self, request: v1::RegisterRequest) -> Result<(), Error> {
        let wait_ms = request.wait_ms;
        self.acknowledged(Body::Register(request), wait_ms).await
    }

    /// Queues for locks, to be used by a registration or a check.
    pub async fn reserve(&self, request: v1::ReserveRequest) -> Result<(), Error> {
        let wait_ms = request.wait_ms;
        self.acknowledged(Body::Reserve(request), wait_ms).await
    }

    /// Succeeds once no other undecided transaction holds these locks.
    pub async fn check(&self, request: v1::CheckRequest) -> Result<(), Error> {
        let wait_ms = request.wait_ms;
        self.acknowledged(Body::Check(request), wait_ms).await
    }

    /// Tells how a branch's local commit ended.
    pub fn report(&self, request: v1::ReportRequest) {
        self.link.tell(Body::Report(request));
    }

    /// Ends the wait of a branch, reservation or check, or gives back a reservation.
    pub fn cancel(&self, id: Uuid) {
        self.link.tell(Body::Cancel(v1::CancelRequest { id: id.as_bytes().to_vec() }));
    }

    /// Says that a transaction is waiting for a row lock or a connection of `resource`.
    pub fn blocked(&self, xid: &Xid, resource: &str) {
        let request = v1::BlockedRequest { xid: xid.as_str().to_owned(), resource: resource.to_owned() };
        self.link.tell(Body::Blocked(request));
    }
}
