//! One client's stream.

use std::{
    pin::Pin,
    sync::Arc,
    task::{Context, Poll},
};

use futures_util::Stream;
use tonic::{Status, Streaming};
use tutti_proto::v1::{ClientFrame, ServerFrame};

use super::{Node, mailbox::Mailbox};
use crate::core::{Event, SessionId};

/// The response stream also reads the requests. That saves a task and its wake-ups, and a client that
/// stops reading is no longer read from.
pub(super) struct Session {
    node: Arc<Node>,
    id: SessionId,
    mailbox: Arc<Mailbox>,
    /// None once the client has finished sending.
    inbound: Option<Streaming<ClientFrame>>,
    owed_replies: usize,
}

impl Session {
    pub fn open(node: Arc<Node>, inbound: Streaming<ClientFrame>) -> Result<Self, Status> {
        let (id, mailbox) = node.open_session()?;
        Ok(Self { node, id, mailbox, inbound: Some(inbound), owed_replies: 0 })
    }

    fn take(&mut self, frame: ClientFrame) {
        let id = self.id;
        self.owed_replies += frame.requests.iter().filter(|request| request.id != 0).count();
        let requests = frame.requests.into_iter().map(|request| Event::Request(id, request));
        let results = frame.results.into_iter().map(|result| Event::Result(id, result));
        self.node.handle_from(id, requests.chain(results));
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
