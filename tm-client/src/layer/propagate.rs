//! The XID on the calls of a tonic channel, or of any tower HTTP client.

use std::task::{self, Poll};

use futures_util::future::BoxFuture;
use http::{Request, Response};
use tower::{Layer, Service};

use super::{
    call::{Call, CallBody, Outgoing},
    headers,
};
use crate::{BoxError, error::chain};

/// Makes [`Propagate`].
#[derive(Debug, Clone, Copy, Default)]
pub struct PropagateLayer;

impl<S> Layer<S> for PropagateLayer {
    type Service = Propagate<S>;

    fn layer(&self, inner: S) -> Propagate<S> {
        Propagate::new(inner)
    }
}

/// Sends the current XID with each call, and dooms the transaction if the call fails:
/// `StockClient::new(Propagate::new(channel))`.
///
/// Put it outside any `Buffer`, whose task has no scope, and outside time-outs. Nothing inside it may
/// follow redirects, or retry a request that may have been sent.
#[derive(Debug, Clone)]
pub struct Propagate<S> {
    inner: S,
}

impl<S> Propagate<S> {
    /// Wraps a channel or client of one's own services.
    pub fn new(inner: S) -> Self {
        Self { inner }
    }
}

impl<S, In, Out> Service<Request<In>> for Propagate<S>
where
    S: Service<Request<In>, Response = Response<Out>, Error: Into<BoxError>>,
    S::Future: Send + 'static,
{
    type Response = Response<CallBody<Out>>;
    type Error = BoxError;
    type Future = BoxFuture<'static, Result<Self::Response, BoxError>>;

    fn poll_ready(&mut self, cx: &mut task::Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(|error| {
            // No request is at hand, so there is no mark to excuse the failure.
            if let Some(context) = crate::current() {
                context.doom_now("a client could not make a call");
            }
            error.into()
        })
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (mut head, body) = request.into_parts();
        let grpc = headers::is_grpc(&head.headers);
        let target = || match grpc {
            true => head.uri.path().to_owned(),
            false => format!("{} {}", head.method, head.uri.host().unwrap_or_default()),
        };
        let mark = head.extensions.get::<Call>().copied();
        let call = match Outgoing::start(mark, &head.method, &mut head.headers, target) {
            Ok(call) => call,
            Err(closed) => {
                let error: BoxError =
                    if grpc { tonic::Status::aborted(closed.to_string()).into() } else { closed.into() };
                return Box::pin(async { Err(error) });
            }
        };
        let response = self.inner.call(Request::from_parts(head, body));
        Box::pin(async move {
            match response.await.map_err(Into::<BoxError>::into) {
                Ok(response) => {
                    let call = call.and_then(|call| call.answered(response.status(), response.headers()));
                    Ok(response.map(|body| CallBody::new(body, call)))
                }
                Err(error) => {
                    if let Some(call) = call {
                        call.broke(!chain(&*error).any(|cause| cause.is::<tonic::ConnectError>()));
                    }
                    Err(error)
                }
            }
        })
    }
}
