//! The caller's side of the rollback-only rules, for any HTTP or gRPC client.

use std::{
    fmt,
    pin::Pin,
    task::{self, Poll, ready},
};

use http::{HeaderMap, Method, StatusCode};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tonic::Code;
use tracing::Span;

use super::headers::{self, Receipt};
use crate::{Error, context::Work, telemetry};

/// Marks one outgoing call. Put it in the request's extensions.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Call {
    /// It carries the XID, but an error answer does not doom the transaction. An unknown fate still does.
    Optional,
    /// It carries no XID, and has no bearing on the transaction.
    Outside,
}

/// A call that carries an XID. Dropping it before its result is known dooms the transaction.
pub(super) struct Outgoing {
    work: Work,
    /// For the reason. It holds no HTTP path, where there may be row values.
    target: String,
    span: Span,
    optional: bool,
    reads: bool,
    grpc: bool,
    ended: bool,
}

enum Ending {
    Success,
    /// A 4xx answer to GET or HEAD.
    NothingToRead,
    Failure,
    /// A failure that a proxy or a timer may have made up while the callee was still at work.
    Doubtful,
}

impl Outgoing {
    /// Gives `headers` the current XID if the call carries it, and otherwise none, even a forwarded one.
    pub fn start(
        mark: Option<Call>,
        method: &Method,
        headers: &mut HeaderMap,
        target: impl FnOnce() -> String,
    ) -> Result<Option<Self>, Error> {
        headers::remove_xid(headers);
        let Some(context) = crate::current().filter(|_| mark != Some(Call::Outside)) else { return Ok(None) };
        let work = context.start_work()?;
        headers::write_xid(headers, context.xid())?;
        let target = target();
        Ok(Some(Self {
            work,
            span: telemetry::spans::call(context.xid(), &target, headers),
            target,
            optional: mark == Some(Call::Optional),
            reads: matches!(*method, Method::GET | Method::HEAD),
            grpc: headers::is_grpc(headers),
            ended: false,
        }))
    }

    /// Notes a hop whose receipt was not seen.
    #[cfg(feature = "reqwest")]
    pub fn redirected(&self) {
        self.work.context().note_branch();
    }

    /// Judges a response's head. Returns the call if its result lies in the body.
    pub fn answered(self, status: StatusCode, headers: &HeaderMap) -> Option<Self> {
        let receipt = Receipt::read(headers);
        let ending = match status.as_u16() {
            200..300 if headers::grpc_code(headers).is_some() => {
                self.finished(Some(headers));
                return None;
            }
            200..300 if self.grpc || receipt == Some(Receipt::Running) => return Some(self),
            101 | 200..300 | 304 if !self.grpc => Ending::Success,
            400..500 if self.reads => Ending::NothingToRead,
            408 | 502 | 504 => Ending::Doubtful,
            _ => Ending::Failure,
        };
        self.end(ending, receipt, format_args!("was answered {status}"));
        None
    }

    /// Judges the end of a body.
    fn finished(self, trailers: Option<&HeaderMap>) {
        let code = trailers.and_then(headers::grpc_code);
        let ending = match code {
            None if self.grpc => return self.broke(true),
            None | Some(Code::Ok) => Ending::Success,
            Some(Code::Cancelled | Code::DeadlineExceeded | Code::Unavailable) => Ending::Doubtful,
            Some(_) => Ending::Failure,
        };
        let receipt = trailers.and_then(Receipt::read);
        self.end(ending, receipt, format_args!("was answered {:?}", code.unwrap_or(Code::Ok)));
    }

    /// No answer came, or not all of it.
    pub fn broke(mut self, maybe_sent: bool) {
        self.ended = true;
        telemetry::mark_failed(&self.span);
        if maybe_sent {
            self.doom(format_args!("timed out or lost its connection"));
        } else if !self.optional {
            self.doom(format_args!("could not connect"));
        }
    }

    fn end(mut self, ending: Ending, receipt: Option<Receipt>, how: fmt::Arguments<'_>) {
        self.ended = true;
        if matches!(ending, Ending::Failure | Ending::Doubtful) {
            telemetry::mark_failed(&self.span);
        }
        let dooms = match (&ending, receipt) {
            (_, Some(Receipt::Unmarked)) => true,
            (Ending::Success, _) => false,
            (_, Some(Receipt::Branches | Receipt::Running)) | (Ending::Doubtful, None) => true,
            (Ending::NothingToRead, _) => false,
            (Ending::Failure | Ending::Doubtful, _) => !self.optional,
        };
        if dooms {
            self.doom(how);
        } else if receipt != Some(Receipt::NoBranches) && !matches!(ending, Ending::NothingToRead) {
            self.work.context().note_branch();
        }
    }

    fn doom(&self, how: fmt::Arguments<'_>) {
        self.work.context().doom_now(&format!("the call {} {how}", self.target));
    }
}

impl Drop for Outgoing {
    fn drop(&mut self) {
        if !self.ended {
            telemetry::mark_failed(&self.span);
            self.doom(format_args!("was dropped before the end of its response"));
        }
    }
}

pin_project! {
    /// The response body of [`Propagate`](crate::Propagate). It watches for the call's result.
    pub struct CallBody<B> {
        #[pin]
        inner: B,
        call: Option<Outgoing>,
    }
}

impl<B> CallBody<B> {
    pub(super) fn new(inner: B, call: Option<Outgoing>) -> Self {
        Self { inner, call }
    }
}

impl<B: Body> Body for CallBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut task::Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        let next = ready!(this.inner.poll_frame(cx));
        if let Some(call) = this.call.take_if(|_| !matches!(&next, Some(Ok(frame)) if frame.is_data())) {
            match &next {
                Some(Ok(frame)) => call.finished(frame.trailers_ref()),
                Some(Err(_)) => call.broke(true),
                None => call.finished(None),
            }
        }
        Poll::Ready(next)
    }

    fn is_end_stream(&self) -> bool {
        self.call.is_none() && self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}
