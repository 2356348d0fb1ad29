//! The background task: connects, delivers what arrives, and connects again.

use std::{
    mem::discriminant,
    panic::{AssertUnwindSafe, catch_unwind},
    sync::Arc,
    task::Poll,
    time::Duration,
};

use futures_util::{Stream, StreamExt, stream};
use http::uri::PathAndQuery;
use tokio::{
    sync::oneshot,
    time::{Instant, sleep, timeout},
};
use tonic::{Code, Streaming, client::Grpc};
use tutti_proto::{
    MAX_MESSAGE_BYTES, PROTOCOL_VERSION,
    v1::{self, reply, request},
};
use uuid::Uuid;

use super::{
    Shared,
    codec::{self, FrameCodec},
};
use crate::{
    Error, Resolver, credentials::Credentials, error::chain, participant::Results, resolve, telemetry::meters,
};

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const LAST_BACKOFF: Duration = Duration::from_secs(1);
/// For resolving, connecting and the handshake together.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// A silent connection is pinged after this long, and given up after as long again.
const KEEPALIVE: Duration = Duration::from_secs(4);
/// How long a stopping coordinator may take to deliver the replies that it still owes.
const LAST_REPLIES: Duration = Duration::from_secs(1);
/// How long a report may wait for something to travel with.
const LONGEST_DEFERRAL: Duration = Duration::from_millis(20);
const WINDOW_BYTES: u32 = 16 << 20;
/// No other request has it.
const HELLO_ID: u64 = u64::MAX;

pub(crate) struct Settings {
    pub resolver: Arc<dyn Resolver>,
    pub application: String,
    pub credentials: Credentials,
    pub patience: Duration,
}

pub(super) struct Driver {
    shared: Arc<Shared>,
    settings: Settings,
    client_id: Uuid,
    first_attempt: Option<oneshot::Sender<Result<(), Error>>>,
}

impl Driver {
    pub fn new(
        shared: Arc<Shared>,
        settings: Settings,
        first_attempt: oneshot::Sender<Result<(), Error>>,
    ) -> Self {
        Self { shared, settings, client_id: Uuid::new_v4(), first_attempt: Some(first_attempt) }
    }

    pub async fn run(mut self) {
        meters::describe();
        let (shared, patience) = (self.shared.clone(), self.settings.patience);
        let out_of_patience = async {
            shared.closed.notified().await;
            sleep(patience).await;
        };
        let send_deferred = async {
            loop {
                shared.deferred.notified().await;
                sleep(LONGEST_DEFERRAL).await;
                shared.update(|_| ());
            }
        };
        tokio::select! {
            biased;
            () = self.stay_connected() => {}
            () = out_of_patience => {}
            () = send_deferred => {}
        }
    }

    async fn stay_connected(&mut self) {
        let mut backoff = FIRST_BACKOFF;
        for connection in 0.. {
            let opened = timeout(CONNECT_TIMEOUT, self.open(connection)).await.unwrap_or_else(|_| {
                Err(Error::Unreachable(format!("no handshake within {CONNECT_TIMEOUT:?}")))
            });
            if let Some(first_attempt) = self.first_attempt.take() {
                let _ = first_attempt.send(opened.as_ref().map(drop).map_err(Error::clone));
            }
            let outage = match opened {
                Ok(frames) => {
                    let since = Instant::now();
                    let outage = self.receive(frames).await;
                    // A coordinator that accepts and fails at once must not be hammered.
                    if since.elapsed() > LAST_BACKOFF {
                        backoff = FIRST_BACKOFF;
                    }
                    Error::Unreachable(outage)
                }
                Err(error @ (Error::Unreachable(_) | Error::Unauthenticated(_))) => error,
                // A waiting request must not take it for its own refusal: it may have been sent before.
                Err(error) => Error::Unreachable(error.to_string()),
            };
            let (finished, known) = self.shared.update(|state| {
                (state.connection, state.sending) = (connection + 1, false);
                let earlier = state.outage.replace(outage.clone());
                if state.is_turned_away() {
                    state.outbox.dismiss_waiters(0);
                }
                let known = earlier.is_some_and(|earlier| discriminant(&earlier) == discriminant(&outage));
                (state.closing && state.outbox.is_empty(), known)
            });
            if finished {
                return;
            }
            if !known {
                tracing::warn!(cause = %outage, "no connection to the coordinator; trying again");
            }
            sleep(backoff.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
            backoff = LAST_BACKOFF.min(backoff * 3 / 2);
        }
    }

    /// Connects and shakes hands.
    async fn open(&self, connection: u64) -> Result<Streaming<v1::ServerFrame>, Error> {
        let urls =
            self.settings.resolver.resolve().await.map_err(|error| unreachable("resolving", &*error))?;
        if urls.is_empty() {
            return Err(Error::Unreachable("the resolver knows no address".into()));
        }
        let url = &urls[connection as usize % urls.len()];
        let (endpoint, credentials) = (resolve::endpoint(url)?, self.settings.credentials.clone());
        let applied = tokio::task::spawn_blocking(move || credentials.apply(endpoint)).await;
        let (endpoint, authorization) =
            applied.map_err(|error| unreachable("reading credentials", &error))??;
        let channel = endpoint
            .tcp_nodelay(true)
            .http2_keep_alive_interval(KEEPALIVE)
            .keep_alive_timeout(KEEPALIVE)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(WINDOW_BYTES)
            .connect()
            .await
            .map_err(|error| unreachable(url, &error))?;
        let mut grpc = Grpc::new(channel).max_decoding_message_size(MAX_MESSAGE_BYTES);
        grpc.ready().await.map_err(|error| unreachable(url, &error))?;

        let frames = stream::iter([self.hello()?]).chain(outgoing(self.shared.clone(), connection));
        let path = PathAndQuery::from_static("/tutti.v1.Coordinator/Session");
        let mut request = tonic::Request::new(frames);
        if let Some(authorization) = authorization {
            request.metadata_mut().insert("authorization", authorization);
        }
        let no_session = |status: tonic::Status| match status.code() {
            Code::Unauthenticated => Error::Unauthenticated(status.message().into()),
            Code::ResourceExhausted => Error::Refused(v1::Fault::new(v1::FaultCode::Limit, status.message())),
            _ => Error::Unreachable(format!("{url} opened no session: {}", describe(&status))),
        };
        let response = grpc.streaming(request, path, FrameCodec).await;
        let mut incoming = response.map_err(no_session)?.into_inner();
        let first = incoming.message().await.map_err(no_session)?;
        match first.and_then(|frame| frame.replies.into_iter().next()?.body) {
            Some(reply::Body::Welcome(_)) => Ok(incoming),
            Some(reply::Body::Fault(fault)) if !is_unavailable(&fault) => Err(Error::Refused(fault)),
            _ => Err(Error::Unreachable(format!("{url} did not accept the session"))),
        }
    }

    fn hello(&self) -> Result<Vec<u8>, Error> {
        let hello = codec::body(&request::Body::Hello(v1::Hello {
            version: PROTOCOL_VERSION,
            client_id: self.client_id.as_bytes().to_vec(),
            application: self.settings.application.clone(),
        }))?;
        let mut frame = Vec::new();
        codec::put_request(&mut frame, HELLO_ID, &hello);
        Ok(frame)
    }

    /// Lets the connection send, and delivers its frames. Returns why it ended.
    async fn receive(&self, mut frames: Streaming<v1::ServerFrame>) -> String {
        let _connected = self.start_sending();
        loop {
            match frames.message().await {
                Ok(Some(frame)) => {
                    if !self.deliver(frame) {
                        break;
                    }
                }
                Ok(None) => return "it closed the session".into(),
                Err(status) => return format!("the session broke: {}", describe(&status)),
            }
        }
        self.shared.update(|state| state.sending = false);
        let last_replies = async {
            while let Ok(Some(frame)) = frames.message().await {
                self.deliver(frame);
            }
        };
        let _ = timeout(LAST_REPLIES, last_replies).await;
        "it is stopping".into()
    }

    fn start_sending(&self) -> meters::Connected {
        let resources = self.shared.resources.lock();
        let outage = self.shared.update(|state| {
            state.outbox.rewind(resources.keys());
            state.sending = true;
            state.outage.take()
        });
        if outage.is_some() {
            tracing::info!("connected to the coordinator");
        }
        meters::Connected::new(outage.is_some())
    }

    /// Returns whether the coordinator is still taking requests.
    fn deliver(&self, frame: v1::ServerFrame) -> bool {
        let mut available = true;
        for v1::Reply { id, body } in frame.replies {
            match body {
                // The request stays in the outbox for the next connection.
                Some(reply::Body::Fault(fault)) if is_unavailable(&fault) => available = false,
                Some(body) => self.answer(id, body),
                None => {}
            }
        }
        self.dispatch(frame.orders);
        available
    }

    fn answer(&self, id: u64, body: reply::Body) {
        let (waiter, closing) = {
            let mut state = self.shared.state.lock();
            (state.outbox.answered(id), state.closing)
        };
        let unwanted = match waiter {
            Some(waiter) => waiter.send(body).err(),
            None => Some(body),
        };
        if let Some(reply::Body::Begun(v1::Begun { xid, secret, .. })) = unwanted {
            let reason = "its caller went away while it began".into();
            let _ = self.shared.ask(request::Body::Rollback(v1::RollbackRequest { xid, secret, reason }));
        }
        if closing {
            // The sending half ends once nothing is unanswered.
            self.shared.update(|_| ());
        }
    }

    fn dispatch(&self, mut orders: Vec<v1::Order>) {
        while let Some(first) = orders.first() {
            let name = first.resource.clone();
            let batch: Vec<_> = orders.extract_if(.., |order| order.resource == name).collect();
            // Any pool will do, and a random one keeps a broken pool from taking every retry.
            let server =
                self.shared.resources.lock().get(&name).and_then(|all| fastrand::choice(all).cloned());
            let results = Results::new(self.shared.clone(), &batch);
            match server {
                // A resource's bug must not end the whole client. Its orders come again.
                Some(server) => drop(catch_unwind(AssertUnwindSafe(|| server.carry_out(batch, results)))),
                None => batch.into_iter().for_each(|order| results.send(not_served(order))),
            }
        }
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.shared.update(|state| {
            state.stopped = true;
            state.outage = Some(Error::Unreachable("the client's background task has ended".into()));
            state.outbox.clear();
        });
    }
}

/// The frames that one connection sends. The HTTP/2 task polls it, so no task of ours stands between.
fn outgoing(shared: Arc<Shared>, connection: u64) -> impl Stream<Item = Vec<u8>> {
    stream::poll_fn(move |cx| {
        let mut state = shared.state.lock();
        if state.stopped || state.connection != connection {
            return Poll::Ready(None);
        }
        if state.sending {
            if let Some(frame) = state.outbox.next_frame() {
                return Poll::Ready(Some(frame));
            }
            if state.closing && state.outbox.is_empty() {
                return Poll::Ready(None);
            }
        }
        state.sender = Some(cx.waker().clone());
        Poll::Pending
    })
}

fn not_served(order: v1::Order) -> v1::OrderResult {
    v1::OrderResult {
        xid: order.xid,
        branch_id: order.branch_id,
        action: order.action,
        verdict: v1::Verdict::Retry.into(),
        message: "this client no longer serves the resource".into(),
        round: order.round,
        ..Default::default()
    }
}

fn is_unavailable(fault: &v1::Fault) -> bool {
    fault.code() == v1::FaultCode::Unavailable
}

fn unreachable(subject: &str, error: &(dyn std::error::Error + 'static)) -> Error {
    Error::Unreachable(format!("{subject}: {}", chain(error).last().unwrap_or(error)))
}

fn describe(status: &tonic::Status) -> String {
    match chain(status).skip(1).last() {
        Some(cause) => format!("{}: {cause}", status.message()),
        None => format!("{:?}: {}", status.code(), status.message()),
    }
}
