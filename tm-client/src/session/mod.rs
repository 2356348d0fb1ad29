//! Tutti's own protocol: one multiplexed gRPC stream.

mod codec;
mod driver;
mod outbox;

use std::{collections::hash_map::Entry, sync::Arc, task::Waker};

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tutti_proto::v1::{self, request};

pub(crate) use self::driver::Settings;
use self::outbox::{Outbox, Room};
use crate::{
    Error,
    link::{Abandoned, Link, Ticket},
    participant::Resource,
};

/// The callers' end of the stream.
pub(crate) struct Session(Arc<Shared>);

/// What callers and the background task share.
#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    /// Taken before `state`.
    resources: Mutex<HashMap<String, Vec<Arc<dyn Resource>>>>,
    closed: Notify,
    /// Something was queued without waking the sending half.
    deferred: Notify,
}

#[derive(Default)]
struct State {
    outbox: Outbox,
    /// The number of the connection that is open or being opened. Earlier ones are over.
    connection: u64,
    /// Its handshake is done, and the coordinator takes requests.
    sending: bool,
    /// Why the last connection ended or failed.
    outage: Option<Error>,
    /// Set while the sending half sleeps, so that a burst of requests wakes it once.
    sender: Option<Waker>,
    /// The last client is gone.
    closing: bool,
    /// The background task is gone.
    stopped: bool,
}

impl State {
    /// Nobody waits while the credentials are refused. What is sent in the background stays queued.
    fn is_turned_away(&self) -> bool {
        matches!(self.outage, Some(Error::Unauthenticated(_)))
    }
}

impl Shared {
    /// Changes the state, and wakes the sending half.
    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let result = change(&mut state);
        let sender = state.sender.take();
        drop(state);
        if let Some(sender) = sender {
            sender.wake();
        }
        result
    }

    fn ask(&self, request: request::Body) -> Result<Ticket, Error> {
        let (room, request) = (Room::of(&request), codec::body(&request)?);
        self.update(|state| match state.stopped {
            true => Err(Error::Unreachable("the runtime that this client was made in has shut down".into())),
            false if state.is_turned_away() => {
                state.outbox.ask(request, room).inspect(|ticket| state.outbox.dismiss_waiters(ticket.id))
            }
            false => state.outbox.ask(request, room),
        })
    }
}

impl Session {
    /// Starts the background task. The receiver learns how its first attempt to connect ended.
    pub fn start(settings: Settings) -> Result<(Self, oneshot::Receiver<Result<(), Error>>), Error> {
        let runtime = tokio::runtime::Handle::try_current()
            .map_err(|_| Error::Usage("a Tutti client must be made inside a Tokio runtime".into()))?;
        let shared = Arc::<Shared>::default();
        let (first_attempt, connected) = oneshot::channel();
        runtime.spawn(driver::Driver::new(shared.clone(), settings, first_attempt).run());
        Ok((Self(shared), connected))
    }
}

impl Link for Session {
    fn ask(&self, request: request::Body) -> Result<Ticket, Error> {
        self.0.ask(request)
    }

    fn abandon(&self, ticket: u64) -> Abandoned {
        let mut state = self.0.state.lock();
        Abandoned { sent: state.outbox.abandon(ticket), outage: state.outage.clone() }
    }

    fn tell(&self, request: request::Body) {
        if let Ok(bytes) = codec::body(&request) {
            self.0.update(|state| state.outbox.tell(bytes, Room::of(&request)));
        }
    }

    fn tell_later(&self, request: request::Body) {
        if let Ok(bytes) = codec::body(&request) {
            self.0.state.lock().outbox.tell(bytes, Room::of(&request));
            self.0.deferred.notify_one();
        }
    }

    fn serve(&self, resource: &str, server: Arc<dyn Resource>) {
        let mut resources = self.0.resources.lock();
        resources.entry(resource.to_owned()).or_default().push(server);
        self.0.update(|state| state.outbox.offer(resource, true));
    }

    fn withdraw(&self, resource: &str, server: &Arc<dyn Resource>) {
        let mut resources = self.0.resources.lock();
        let Entry::Occupied(mut servers) = resources.entry(resource.to_owned()) else { return };
        if let Some(index) = servers.get().iter().position(|other| Arc::ptr_eq(other, server)) {
            servers.get_mut().remove(index);
        }
        if servers.get().is_empty() {
            servers.remove();
            self.0.update(|state| state.outbox.offer(resource, false));
        }
    }
}

impl crate::participant::ResultSink for Shared {
    fn send(&self, result: v1::OrderResult) {
        let result = codec::result(result);
        self.update(|state| state.outbox.result(result));
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.0.update(|state| state.closing = true);
        self.0.closed.notify_one();
    }
}
