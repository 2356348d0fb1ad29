//! One connection: its handshake, the check of each call's credentials, and its end.

use std::{future::ready, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use axum::response::{IntoResponse, Response};
use futures_util::{TryFutureExt, future::Either};
use http::{
    Request, StatusCode, Version,
    header::{AUTHORIZATION, CONTENT_TYPE},
};
use hyper::{body::Incoming, service::service_fn};
use hyper_util::{
    rt::{TokioExecutor, TokioIo, TokioTimer},
    server::conn::auto,
};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    sync::oneshot,
    time::timeout,
};
use tokio_util::sync::CancellationToken;
use tonic::{Status, service::Routes};
use tower::ServiceExt;

use super::{Caller, Gate, Throttle, browser, seats::Seat, tls};
use crate::web::{self, Refusal};

/// How long a peer has for the TLS handshake, and then again for showing credentials.
const STRANGER_TIME: Duration = Duration::from_secs(10);
/// Each open call costs memory, and a stranger's are all health checks.
const STRANGER_CALLS: u32 = 32;
/// How long a connection that is being closed may take to hear why.
const LAST_WORDS: Duration = Duration::from_secs(1);
/// Calls under way on one connection. A session is one.
const MAX_STREAMS: u32 = 1024;
const PING_INTERVAL: Duration = Duration::from_secs(5);
const PING_TIMEOUT: Duration = Duration::from_secs(10);
/// How long an HTTP/1 connection may idle, or take over the head of a request.
const HEAD_TIME: Duration = Duration::from_secs(30);
const MAX_HEAD_BYTES: usize = 64 << 10;
const WINDOW_BYTES: u32 = 4 << 20;

/// What the one port serves.
#[derive(Clone)]
pub(crate) struct Services {
    pub grpc: Routes,
    pub web: axum::Router,
}

/// Where a call comes from. Every call has it among its extensions.
#[derive(Clone, Copy)]
pub(crate) struct Peer(pub SocketAddr);

pub(super) struct Connection {
    pub gate: Arc<Gate>,
    pub services: Services,
    pub peer: SocketAddr,
}

/// What a connection has shown so far.
struct Standing {
    seat: Seat,
    /// Whose certificate it has.
    holder: Option<Arc<Caller>>,
    first_caller: Option<oneshot::Sender<Arc<Caller>>>,
    stranger_calls: u32,
}

impl Connection {
    pub async fn serve(self, socket: TcpStream, seat: Seat, stop: CancellationToken) {
        let evicted = seat.evicted.clone();
        evicted.run_until_cancelled(self.shake_hands(socket, seat, &stop)).await;
    }

    async fn shake_hands(&self, socket: TcpStream, seat: Seat, stop: &CancellationToken) {
        static LOG: Throttle = Throttle::new();
        let _ = socket.set_nodelay(true);
        let mut current = self.gate.tls.subscribe();
        let Some(acceptor) = current.borrow().as_ref().map(|tls| tls.acceptor.clone()) else {
            return self.serve_calls(socket, seat, None, stop.cancelled()).await;
        };
        let handshake = timeout(STRANGER_TIME, acceptor.accept(socket).into_fallible());
        let stream = match stop.run_until_cancelled(handshake).await {
            Some(Ok(Ok(stream))) => stream,
            Some(Ok(Err((error, mut socket)))) if error.kind() == std::io::ErrorKind::InvalidData => {
                LOG.warn(format_args!("refused the TLS handshake of {}: {error}", self.peer));
                // Closing with unread bytes would reset the connection, and lose the alert that says why.
                let _ = timeout(LAST_WORDS, tokio::io::copy(&mut socket, &mut tokio::io::sink())).await;
                return;
            }
            _ => return,
        };
        let chain = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        let holder = chain.first().map(|own| Caller::new(tls::holder(own)));
        let distrusted = async {
            while current.changed().await.is_ok()
                && current.borrow().as_ref().is_some_and(|tls| tls.still_trusts(&chain))
            {}
        };
        self.serve_calls(stream, seat, holder, stop.run_until_cancelled(distrusted)).await;
    }

    async fn serve_calls(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + 'static,
        seat: Seat,
        holder: Option<Arc<Caller>>,
        end: impl Future,
    ) {
        let (first_caller, known) = oneshot::channel();
        let standing =
            Mutex::new(Standing { seat, holder, first_caller: Some(first_caller), stranger_calls: 0 });
        let service = service_fn(|mut call: Request<Incoming>| {
            call.extensions_mut().insert(Peer(self.peer));
            let (standing, Services { grpc, web }) = (&mut standing.lock(), &self.services);
            let answer = match is_grpc(&call) {
                true => match self.screen_grpc(standing, &mut call) {
                    Ok(()) => {
                        Ok(Either::Left(grpc.clone().oneshot(call).map_ok(IntoResponse::into_response)))
                    }
                    Err(status) => Err(status.into_http()),
                },
                false => match self.screen_web(standing, &mut call) {
                    Ok(()) => Ok(Either::Right(web.clone().oneshot(call))),
                    Err(refusal) => Err(web::protect(refusal.into_response())),
                },
            };
            answer.map_or_else(|refusal: Response| Either::Right(ready(Ok(refusal))), Either::Left)
        });
        let mut http = auto::Builder::new(TokioExecutor::new());
        http.http1().timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(MAX_HEAD_BYTES);
        http.http2()
            .timer(TokioTimer::new())
            .keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(PING_TIMEOUT)
            .initial_stream_window_size(WINDOW_BYTES)
            .initial_connection_window_size(2 * WINDOW_BYTES)
            .max_concurrent_streams(MAX_STREAMS);
        let mut serving = pin!(http.serve_connection(TokioIo::new(stream), service));
        let unwelcome = async {
            if let Ok(Ok(caller)) = timeout(STRANGER_TIME, known).await {
                caller.revoked.cancelled().await;
            }
        };
        tokio::select! {
            _ = &mut serving => return,
            () = unwelcome => {}
            _ = end => {}
        }
        serving.as_mut().graceful_shutdown();
        let _ = timeout(LAST_WORDS, serving).await;
    }

    /// Gives a gRPC call its [`Caller`], or refuses it with its body unread.
    fn screen_grpc(&self, standing: &mut Standing, call: &mut Request<Incoming>) -> Result<(), Status> {
        if browser::is_from_a_page(call) {
            return Err(self.refuse(Status::permission_denied("a web page may make no gRPC call")));
        }
        let is_health = call.uri().path().starts_with("/grpc.health.v1.Health/");
        match self.identify(standing, call) {
            Ok(()) => {}
            Err(_) if is_health && standing.seat.is_known() => {}
            Err(_) if is_health && standing.stranger_calls < STRANGER_CALLS => standing.stranger_calls += 1,
            Err(status) => return Err(self.refuse(status)),
        }
        Ok(())
    }

    /// The same for any other request.
    fn screen_web(&self, standing: &mut Standing, call: &mut Request<Incoming>) -> Result<(), Refusal> {
        let forbid = |why| {
            Err(Refusal::new(StatusCode::FORBIDDEN, self.refuse(Status::permission_denied(why)).message()))
        };
        if self.gate.is_open_to_all() && !browser::names_loopback(call) {
            return forbid(
                "a coordinator without tokens or TLS answers only to localhost and loopback addresses",
            );
        }
        if web::is_public(call.uri().path()) {
            return Ok(());
        }
        if browser::is_cross_site(call) {
            return forbid("the request comes from another site's page");
        }
        Ok(self.identify(standing, call).map_err(|status| self.refuse(status))?)
    }

    fn identify(&self, standing: &mut Standing, call: &mut Request<Incoming>) -> Result<(), Status> {
        let authorization = call.headers_mut().remove(AUTHORIZATION);
        let caller =
            self.gate.identify(standing.holder.as_ref(), authorization).map_err(Status::unauthenticated)?;
        call.extensions_mut().insert(self.seat(standing, caller)?);
        Ok(())
    }

    fn refuse(&self, status: Status) -> Status {
        static LOG: Throttle = Throttle::new();
        LOG.warn(format_args!("refused {}: {}", self.peer, status.message()));
        status
    }

    fn seat(&self, standing: &mut Standing, caller: Arc<Caller>) -> Result<Arc<Caller>, Status> {
        if !standing.seat.is_known() {
            standing.seat.make_known().map_err(|limit| {
                Status::resource_exhausted(format!("too many connections: the limit is {limit}"))
            })?;
            tracing::debug!(peer = %self.peer, name = caller.principal.name, "admitted");
            let _ = standing.first_caller.take().map(|first| first.send(caller.clone()));
        }
        Ok(caller)
    }
}

fn is_grpc(call: &Request<Incoming>) -> bool {
    let is_labelled = || {
        call.headers().get(CONTENT_TYPE).is_some_and(|kind| kind.as_bytes().starts_with(b"application/grpc"))
    };
    call.version() == Version::HTTP_2 && (call.uri().path().starts_with("/tutti.v1.") || is_labelled())
}
