//! The server's side of a call.

use std::{
    fmt,
    panic::{AssertUnwindSafe, resume_unwind},
    task::{self, Poll},
};

use bytes::Bytes;
use futures_util::{FutureExt, future::BoxFuture};
use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header};
use http_body::Body;
use tonic::{Code, Status};
use tower::{Layer, Service};
use tracing::{Instrument, Span};

use super::{
    headers::{self, Receipt},
    join_body::JoinBody,
};
use crate::{Client, Context, Scope, telemetry};

/// Runs each request of an axum, tonic or other tower server in its caller's transaction, or in
/// [`Scope::Local`] if it names none.
///
/// Put it outside layers that time requests out or turn panics into responses, and inside compression.
/// Whoever can send the header can join, so use it only where callers are trusted.
#[derive(Debug, Clone)]
pub struct JoinLayer {
    client: Client,
}

impl JoinLayer {
    /// Requests join through `client`.
    pub fn new(client: &Client) -> Self {
        Self { client: client.clone() }
    }
}

impl<S> Layer<S> for JoinLayer {
    type Service = Join<S>;

    fn layer(&self, inner: S) -> Join<S> {
        Join { inner, client: self.client.clone() }
    }
}

/// The service that [`JoinLayer`] makes.
#[derive(Debug, Clone)]
pub struct Join<S> {
    inner: S,
    client: Client,
}

impl<S: tonic::server::NamedService> tonic::server::NamedService for Join<S> {
    const NAME: &'static str = S::NAME;
}

impl<S, In, Out> Service<Request<In>> for Join<S>
where
    S: Service<Request<In>, Response = Response<Out>>,
    S::Future: Send + 'static,
    S::Error: Send + 'static,
    Out: Body<Data = Bytes> + Send + 'static,
{
    type Response = Response<JoinBody<Out>>;
    type Error = S::Error;
    type Future = BoxFuture<'static, Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let grpc = headers::is_grpc(request.headers());
        match headers::read_xid(request.headers()) {
            Ok(Some(xid)) => {
                let span = telemetry::spans::join(&xid, Some(request.headers()));
                let (context, head) =
                    (Context::new(xid, self.client.clone()), request.method() == Method::HEAD);
                let handler = Handler { context, span: span.clone(), grpc, head, ended: false };
                let response = span.in_scope(|| handler.scope().enter(|| self.inner.call(request)));
                Box::pin(handler.respond(response).instrument(span))
            }
            Ok(None) => {
                let response = Scope::Local.bind(Scope::Local.enter(|| self.inner.call(request)));
                Box::pin(async { Ok(response.await?.map(|body| JoinBody::new(body, Scope::Local))) })
            }
            Err(cause) => {
                let response = refusal(grpc, StatusCode::BAD_REQUEST, Status::invalid_argument(cause));
                Box::pin(async { Ok(response) })
            }
        }
    }
}

/// One request in a transaction. Dropping it before it has ended counts as a failure.
pub(super) struct Handler {
    context: Context,
    pub span: Span,
    pub grpc: bool,
    head: bool,
    ended: bool,
}

impl Handler {
    pub fn scope(&self) -> Scope {
        Scope::Global(self.context.clone())
    }

    async fn respond<B: Body<Data = Bytes>, E>(
        self,
        response: impl Future<Output = Result<Response<B>, E>>,
    ) -> Result<Response<JoinBody<B>>, E> {
        let (grpc, scope) = (self.grpc, self.scope());
        let mut ending = AssertUnwindSafe(self.scope().bind(response)).catch_unwind().await;
        match &mut ending {
            Err(_) => self.fail(format_args!("panicked")),
            Ok(Err(_)) => self.fail(format_args!("returned an error")),
            Ok(Ok(response)) if response.status().as_u16() >= 400 => {
                self.fail(format_args!("answered {}", response.status()));
                self.observe(response.headers());
            }
            Ok(Ok(response)) => self.observe(response.headers()),
        }
        let ending = match ending {
            Ok(Ok(mut response)) if self.goes_on(&response) => {
                // With a length, the caller would see the end before the handler's last step is judged.
                response.headers_mut().remove(header::CONTENT_LENGTH);
                if !grpc {
                    Receipt::Running.write(response.headers_mut());
                }
                return Ok(response.map(|body| JoinBody::running(body, self)));
            }
            ending => ending,
        };
        match self.end().await {
            Ok(receipt) => {
                let mut response = ending.unwrap_or_else(|panic| resume_unwind(panic))?;
                receipt.write(response.headers_mut());
                Ok(response.map(|body| JoinBody::new(body, scope)))
            }
            Err(Overruled { http_status, status, receipt }) => {
                let mut response = refusal(grpc, http_status, status);
                receipt.write(response.headers_mut());
                Ok(response)
            }
        }
    }

    /// Whether the handler's result lies in a body that is yet to be produced.
    fn goes_on(&self, response: &Response<impl Body>) -> bool {
        let status = response.status();
        let has_body = status.is_success() && status != StatusCode::NO_CONTENT && !self.head;
        has_body
            && headers::grpc_code(response.headers()).is_none()
            && (self.grpc || response.body().size_hint().exact().is_none())
    }

    /// Takes in the response's headers or trailers. They hold a receipt if another `JoinLayer` lies inside.
    pub fn observe(&self, headers: &HeaderMap) {
        if let Some(code) = headers::grpc_code(headers).filter(|&code| code != Code::Ok) {
            self.fail(format_args!("answered {code:?}"));
        }
        match Receipt::read(headers) {
            None | Some(Receipt::NoBranches) => {}
            Some(Receipt::Branches | Receipt::Running) => self.context.note_branch(),
            Some(Receipt::Unmarked) => self.context.doom_now("a handler failed after it had written"),
        }
    }

    pub fn fail(&self, how: fmt::Arguments<'_>) {
        telemetry::mark_failed(&self.span);
        self.context.fail(format_args!("a handler {how} after it had written"));
    }

    /// Takes no more work, prepares what is enlisted, and waits until the coordinator has any rollback-only mark.
    pub async fn end(mut self) -> Result<Receipt, Overruled> {
        self.ended = true;
        let refusal = self.context.refusal();
        if refusal.is_some() {
            self.fail(format_args!("was refused"));
        }
        let unprepared = self.context.conclude().await.err();
        if let Err(error) = self.context.confirm_doom().await {
            let status = Status::unavailable(format!(
                "global transaction {} must roll back, but that could not be recorded: {error}",
                self.context.xid()
            ));
            let http_status = StatusCode::SERVICE_UNAVAILABLE;
            return Err(Overruled { http_status, status, receipt: Receipt::Unmarked });
        }
        let receipt = if self.context.has_branches() { Receipt::Branches } else { Receipt::NoBranches };
        let Some(refusal) = refusal.map(|error| error.to_string()).or(unprepared) else { return Ok(receipt) };
        Err(Overruled { http_status: StatusCode::CONFLICT, status: Status::aborted(refusal), receipt })
    }
}

/// What the caller hears in place of the handler's own answer.
pub(super) struct Overruled {
    http_status: StatusCode,
    pub status: Status,
    pub receipt: Receipt,
}

impl Drop for Handler {
    fn drop(&mut self) {
        if !self.ended {
            self.fail(format_args!("was interrupted"));
            self.context.end();
        }
    }
}

/// The layer's own answer, in the caller's protocol.
fn refusal<B>(grpc: bool, http_status: StatusCode, status: Status) -> Response<JoinBody<B>> {
    if grpc {
        return status.into_http::<()>().map(|()| JoinBody::text(None));
    }
    let mut response = Response::new(JoinBody::text(Some(format!("{}\n", status.message()).into())));
    *response.status_mut() = http_status;
    response
        .headers_mut()
        .insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response
}
