//! The one way to the coordinator, whatever protocol lies behind it.

use std::sync::Arc;

use tokio::sync::oneshot;
use tutti_proto::v1::{reply, request};

use crate::{Error, participant::Resource};

/// A connection that mends itself. No method blocks, and requests leave in the order of the calls.
/// Dropping it ends the connection, once what is queued has gone.
pub(crate) trait Link: Send + Sync + 'static {
    /// Sends `request`, again after each reconnection, until it is answered or abandoned.
    /// Dropping the ticket does not abandon it.
    fn ask(&self, request: request::Body) -> Result<Ticket, Error>;

    /// Stops sending a request, and tells what became of it.
    fn abandon(&self, ticket: u64) -> Abandoned;

    /// Sends `request` at most once.
    fn tell(&self, request: request::Body);

    /// As [`tell`](Self::tell), but it waits some milliseconds for something else to travel with.
    fn tell_later(&self, request: request::Body);

    /// Routes the orders for `resource` to `server`, or to another that serves it.
    fn serve(&self, resource: &str, server: Arc<dyn Resource>);

    /// Undoes one call of `serve`.
    fn withdraw(&self, resource: &str, server: &Arc<dyn Resource>);
}

/// A request on its way.
pub(crate) struct Ticket {
    pub id: u64,
    pub reply: oneshot::Receiver<reply::Body>,
}

/// A request that got no answer.
pub(crate) struct Abandoned {
    /// If not, the coordinator has certainly not seen it.
    pub sent: bool,
    /// Why the connection is down, if it is.
    pub outage: Option<Error>,
}
