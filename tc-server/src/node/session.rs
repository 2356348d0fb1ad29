//! One client's stream.

use std::{
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::Stream;
use tokio_util::sync::WaitForCancellationFutureOwned;
use tonic::{Status, Streaming};
use tutti_proto::v1::{ClientFrame, Reply, Request, ServerFrame, reply};

use super::{Node, mailbox::Mailbox};
use crate::{
    access::Caller,
    core::{Core, SessionId},
};

/// The response stream also reads the requests. That saves a task and its wake-ups, and a client that
/// stops reading is no longer read from.
pub(super) struct Session {
    node: Arc<Node>,
    id: SessionId,
    caller: Arc<Caller>,
    revoked: Pin<Box<WaitForCancellationFutureOwned>>,
    mailbox: Arc<Mailbox>,
    /// None once the client has finished sending.
    inbound: Option<Streaming<ClientFrame>>,
    owed_replies: usize,
}

impl Session {
    pub fn open(
        node: Arc<Node>,
        caller: Arc<Caller>,
        peer: SocketAddr,
        inbound: Streaming<ClientFrame>,
    ) -> Result<Self, Status> {
        let (id, mailbox) = node.open_session(&caller, peer)?;
        let revoked = Box::pin(caller.revoked.clone().cancelled_owned());
        Ok(Self { node, id, caller, revoked, mailbox, inbound: Some(inbound), owed_replies: 0 })
    }

    fn take(&mut self, ClientFrame { mut requests, results }: ClientFrame) {
        self.owed_replies += requests.iter().filter(|request| request.id != 0).count();
        let admitted = |core: &Core| {
            requests.retain_mut(|request| self.admit(core, request));
            requests
        };
        self.node.handle_from(self.id, admitted, results);
    }

    /// Answers a request that the caller may not make. Results need no check here: the core takes them only
    /// from a session that serves their resource.
    fn admit(&self, core: &Core, request: &mut Request) -> bool {
        let Some(Err(fault)) = request.body.as_mut().map(|body| self.caller.admit(core, body)) else {
            return true;
        };
        if request.id != 0 {
            // Nobody needs waking: the mailbox is polled next.
            self.mailbox.reply(Reply { id: request.id, body: Some(reply::Body::Fault(fault)) });
        }
        false
    }

    fn poll_mailbox(&mut self, cx: Option<&Context>) -> Poll<Option<Result<ServerFrame, Status>>> {
        self.mailbox.poll(cx.map(Context::waker)).map(|next| {
            let replies = next.as_ref().map_or(0, |frame| frame.replies.len());
            self.owed_replies = self.owed_replies.saturating_sub(replies);
            Some(next)
        })
    }
}

impl Stream for Session {
    type Item = Result<ServerFrame, Status>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if self.revoked.as_mut().poll(cx).is_ready() {
                return Poll::Ready(Some(Err(Status::unauthenticated(Caller::REVOKED))));
            }
            if let ready @ Poll::Ready(_) = self.poll_mailbox(None) {
                return ready;
            }
            match self.inbound.as_mut().map(|inbound| Pin::new(inbound).poll_next(cx)) {
                Some(Poll::Ready(Some(Ok(frame)))) => self.take(frame),
                Some(Poll::Ready(Some(Err(status)))) => return Poll::Ready(Some(Err(status))),
                Some(Poll::Ready(None)) => self.inbound = None,
                None if self.owed_replies == 0 => return Poll::Ready(None),
                None | Some(Poll::Pending) => return self.poll_mailbox(Some(cx)),
            }
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.node.close_session(self.id);
    }
}
