//! What a resource manager needs: branches, global locks and phase-two orders.
//!
//! The async requests are resent across reconnections, and give up with [`Error::Unreachable`] after their
//! `wait_ms` plus the client's patience. Dropping one stops its resending; [`Client::cancel`] ends its wait.
//!
//! To be traced, a branch of any kind registers inside [`Context::branch_span`]. Its orders then come with
//! spans of their own, which are children of that one: see [`Results::span`].

use std::{fmt, sync::Arc, time::Instant};

use tracing::{Instrument, Span};
use tutti_proto::{
    Xid,
    v1::{self, request::Body},
};
use uuid::Uuid;

pub use crate::enlisted::Enlisted;
use crate::{
    Client, Context, Error,
    telemetry::{self, meters, spans},
};

/// Carries out phase two for one resource.
pub trait Resource: Send + Sync + 'static {
    /// Queues or spawns `orders`, and sends one result for each. It must not block: every reply to this
    /// client waits meanwhile.
    fn carry_out(&self, orders: Vec<v1::Order>, results: Results);
}

/// The way back to the coordinator for the results of orders. Cheap to clone.
#[derive(Clone)]
pub struct Results(Arc<Batch>);

struct Batch {
    sink: Arc<dyn ResultSink>,
    spans: spans::OrderSpans,
}

pub(crate) trait ResultSink: Send + Sync {
    fn send(&self, result: v1::OrderResult);
}

impl Results {
    pub(crate) fn new(sink: Arc<dyn ResultSink>, orders: &[v1::Order]) -> Self {
        Self(Arc::new(Batch { sink, spans: spans::OrderSpans::open(orders) }))
    }

    /// The span of one of the orders that came with this, for work on that order alone. It ends when the
    /// result is sent.
    pub fn span(&self, order: &v1::Order) -> Span {
        self.0.spans.get(order)
    }

    /// Queues a result. If it is lost, the order comes again.
    pub fn send(&self, result: v1::OrderResult) {
        meters::order(result.action(), result.verdict());
        self.0.spans.close(&result);
        self.0.sink.send(result);
    }
}

impl Context {
    /// A span for phase one of a branch on `resource`. End it with [`BranchOutcome::record`].
    pub fn branch_span(&self, resource: &str, mode: v1::Mode) -> Span {
        spans::branch(self.xid(), resource, mode)
    }
}

/// How phase one of a branch ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum BranchOutcome {
    /// It is registered, and its local work is done.
    Done,
    /// A global lock was taken. That is no failure yet, since the work may run again.
    Locked,
    /// Anything else.
    Failed,
}

impl BranchOutcome {
    /// Notes it on a [`Context::branch_span`].
    pub fn record(self, span: &Span) {
        let outcome = match self {
            Self::Done => "done",
            Self::Locked => "locked",
            Self::Failed => "failed",
        };
        spans::conclude(span, outcome, self == Self::Failed);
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

    /// Adds a branch and takes its locks. Call [`Context::note_branch`] first.
    ///
    /// An empty `trace` is filled in from the current span.
    pub async fn register(&self, mut request: v1::RegisterRequest) -> Result<(), Error> {
        if request.trace.is_empty() {
            request.trace = telemetry::current_traceparent();
        }
        let (wait_ms, mode) = (request.wait_ms, request.mode());
        self.acknowledged(Body::Register(request), wait_ms).await.inspect(|()| meters::branch(mode))
    }

    /// Queues for locks, to be used by a registration or a check.
    pub async fn reserve(&self, request: v1::ReserveRequest) -> Result<(), Error> {
        let (wait_ms, since) = (request.wait_ms, Instant::now());
        let span = spans::lock_wait(&request.xid, &request.resource);
        let answer = self.acknowledged(Body::Reserve(request), wait_ms).instrument(span.clone()).await;
        meters::lock_wait(since.elapsed());
        match &answer {
            Ok(()) => spans::conclude(&span, "granted", false),
            Err(error) => spans::conclude(&span, &meters::cause(error), true),
        }
        answer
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

    /// Stores the report of a branch that cannot be probed, which carries a payload. It is refused if the
    /// transaction was decided first.
    pub async fn store_report(&self, request: v1::ReportRequest) -> Result<(), Error> {
        self.acknowledged(Body::Report(request), 0).await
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
