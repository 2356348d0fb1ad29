//! A response body that is produced in the request's scope.

use std::{
    pin::Pin,
    task::{self, Poll, ready},
};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tracing::Span;

use super::{
    headers,
    join::{Handler, Overruled},
};
use crate::{BoxError, Scope};

type Next = Option<Result<Frame<Bytes>, BoxError>>;

pin_project! {
    /// The response body of [`Join`](crate::layer::Join).
    pub struct JoinBody<B> {
        #[pin]
        inner: Option<B>,
        scope: Scope,
        stage: Stage,
    }
}

enum Stage {
    /// The body's end has no bearing on a transaction.
    Plain,
    /// The handler ends with the body.
    Running(Handler),
    /// The body's end is held back until the coordinator has any rollback-only mark.
    Ending(BoxFuture<'static, Next>),
    /// What is left to send, in place of a body.
    Text(Option<Bytes>),
}

impl<B> JoinBody<B> {
    pub(super) fn new(body: B, scope: Scope) -> Self {
        Self { inner: Some(body), scope, stage: Stage::Plain }
    }

    pub(super) fn running(body: B, handler: Handler) -> Self {
        Self { inner: Some(body), scope: handler.scope(), stage: Stage::Running(handler) }
    }

    pub(super) fn text(text: Option<Bytes>) -> Self {
        Self { inner: None, scope: Scope::Local, stage: Stage::Text(text) }
    }
}

impl<B: Body<Data = Bytes, Error: Into<BoxError>>> Body for JoinBody<B> {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(self: Pin<&mut Self>, cx: &mut task::Context<'_>) -> Poll<Next> {
        let mut this = self.project();
        if let Some(inner) = this.inner.as_mut().as_pin_mut() {
            let span = if let Stage::Running(handler) = this.stage { &handler.span } else { &Span::none() };
            let next = ready!(span.in_scope(|| this.scope.clone().enter(|| inner.poll_frame(cx))));
            let next = next.map(|frame| frame.map_err(Into::into));
            if matches!(&next, Some(Ok(frame)) if frame.is_data()) {
                return Poll::Ready(next);
            }
            let Stage::Running(handler) = std::mem::replace(this.stage, Stage::Plain) else {
                return Poll::Ready(next);
            };
            // First, since the body may hold calls that would count as outstanding.
            this.inner.set(None);
            *this.stage = Stage::Ending(Box::pin(end(handler, next)));
        }
        Poll::Ready(match this.stage {
            Stage::Ending(ending) => {
                let last = ready!(ending.as_mut().poll(cx));
                *this.stage = Stage::Text(None);
                last
            }
            Stage::Text(text) => text.take().map(|text| Ok(Frame::data(text))),
            Stage::Plain | Stage::Running(_) => None,
        })
    }

    fn is_end_stream(&self) -> bool {
        match &self.stage {
            Stage::Plain => self.inner.as_ref().is_none_or(Body::is_end_stream),
            Stage::Running(_) | Stage::Ending(_) => false,
            Stage::Text(text) => text.is_none(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.stage {
            Stage::Plain => self.inner.as_ref().map(Body::size_hint).unwrap_or_default(),
            Stage::Running(_) | Stage::Ending(_) => SizeHint::default(),
            Stage::Text(text) => SizeHint::with_exact(text.as_ref().map_or(0, |text| text.len() as u64)),
        }
    }
}

/// Judges the body's last frame, and returns what to send for it.
async fn end(handler: Handler, mut last: Next) -> Next {
    let grpc = handler.grpc;
    let broken = matches!(last, Some(Err(_)));
    let trailers = last.as_mut().and_then(|frame| frame.as_mut().ok()?.trailers_mut());
    if broken || (grpc && trailers.as_deref().and_then(headers::grpc_code).is_none()) {
        handler.fail(format_args!("broke off its response"));
    }
    if let Some(trailers) = &trailers {
        handler.observe(trailers);
    }
    match handler.end().await {
        Ok(receipt) => {
            if let Some(trailers) = trailers {
                receipt.write(trailers);
            }
            last
        }
        Err(Overruled { status, receipt, .. }) if grpc => {
            let mut trailers = HeaderMap::new();
            receipt.write(&mut trailers);
            Some(status.add_header(&mut trailers).map(|()| Frame::trailers(trailers)).map_err(Into::into))
        }
        Err(Overruled { status, .. }) => Some(Err(status.message().into())),
    }
}
