//! One connection: its handshake, the check of each call's credentials, and its end.

use std::{future::ready, net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use futures_util::future::Either;
use http::{Request, header::AUTHORIZATION};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo, TokioTimer};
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

use super::{Caller, Gate, Throttle, seats::Seat, tls};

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
const WINDOW_BYTES: u32 = 4 << 20;

pub(super) struct Connection {
    pub gate: Arc<Gate>,
    pub routes: Routes,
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
        stream: impl AsyncRead + AsyncWrite + Unpin,
        seat: Seat,
        holder: Option<Arc<Caller>>,
        end: impl Future,
    ) {
        let (first_caller, known) = oneshot::channel();
        let standing =
            Mutex::new(Standing { seat, holder, first_caller: Some(first_caller), stranger_calls: 0 });
        let service = service_fn(|mut call| match self.screen(&mut standing.lock(), &mut call) {
            Ok(()) => Either::Left(self.routes.clone().oneshot(call)),
            Err(status) => Either::Right(ready(Ok(status.into_http()))),
        });
        let mut serving = pin!(
            http2::Builder::new(TokioExecutor::new())
                .timer(TokioTimer::new())
                .keep_alive_interval(PING_INTERVAL)
                .keep_alive_timeout(PING_TIMEOUT)
                .initial_stream_window_size(WINDOW_BYTES)
                .initial_connection_window_size(2 * WINDOW_BYTES)
                .max_concurrent_streams(MAX_STREAMS)
                .serve_connection(TokioIo::new(stream), service)
        );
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

    /// Gives a call its [`Caller`], or refuses it with its body unread.
    fn screen(&self, standing: &mut Standing, call: &mut Request<Incoming>) -> Result<(), Status> {
        static LOG: Throttle = Throttle::new();
        let is_health = call.uri().path().starts_with("/grpc.health.v1.Health/");
        let authorization = call.headers_mut().remove(AUTHORIZATION);
        let identified = self.gate.identify(standing.holder.as_ref(), authorization);
        match identified.map_err(Status::unauthenticated).and_then(|caller| self.seat(standing, caller)) {
            Ok(caller) => drop(call.extensions_mut().insert(caller)),
            Err(_) if is_health && standing.seat.is_known() => {}
            Err(_) if is_health && standing.stranger_calls < STRANGER_CALLS => standing.stranger_calls += 1,
            Err(status) => {
                LOG.warn(format_args!("refused {}: {}", self.peer, status.message()));
                return Err(status);
            }
        }
        Ok(())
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
