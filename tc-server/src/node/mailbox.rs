//! What waits to be sent on one session.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
    task::{Poll, Waker},
    time::{Duration, Instant},
};

use tonic::Status;
use tutti_proto::v1::{Order, Reply, ServerFrame};

/// The most replies, and the most orders, in one frame. Usual frames then fit gRPC's default of 4 MB.
const FRAME_ITEMS: usize = 512;
/// A frame takes no more orders once it has this many bytes of payloads.
const FRAME_PAYLOAD_BYTES: usize = 1 << 20;

/// It needs no size limit: a session's requests are read only while its mailbox is being emptied,
/// and the core bounds orders.
#[derive(Default)]
pub(super) struct Mailbox(Mutex<Contents>);

#[derive(Default)]
struct Contents {
    replies: VecDeque<Reply>,
    orders: VecDeque<Order>,
    waker: Option<Waker>,
    /// When a sweep first saw mail that has not moved since.
    unread_since: Option<Instant>,
    closed: Option<Status>,
}

impl Contents {
    fn is_empty(&self) -> bool {
        self.replies.is_empty() && self.orders.is_empty()
    }
}

impl Mailbox {
    fn contents(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns whom to wake.
    pub fn reply(&self, reply: Reply) -> Option<Waker> {
        let mut contents = self.contents();
        contents.replies.push_back(reply);
        contents.waker.take()
    }

    /// Returns whom to wake.
    pub fn order(&self, order: Order) -> Option<Waker> {
        let mut contents = self.contents();
        contents.orders.push_back(order);
        contents.waker.take()
    }

    /// The next frame, or why the session is over. Without a waker, nobody is woken.
    pub fn poll(&self, waker: Option<&Waker>) -> Poll<Result<ServerFrame, Status>> {
        let contents = &mut *self.contents();
        contents.unread_since = None;
        contents.waker = None;
        if !contents.is_empty() {
            let mut bytes = 0;
            let fitting = contents.orders.iter().take(FRAME_ITEMS).take_while(|order| {
                bytes += order.payload.len();
                bytes - order.payload.len() < FRAME_PAYLOAD_BYTES
            });
            let fitting = fitting.count();
            return Poll::Ready(Ok(ServerFrame {
                replies: first_of(&mut contents.replies, FRAME_ITEMS),
                orders: first_of(&mut contents.orders, fitting),
            }));
        }
        contents.waker = waker.cloned();
        contents.closed.clone().map_or(Poll::Pending, |status| Poll::Ready(Err(status)))
    }

    /// Ends the session, after what is already here.
    pub fn close(&self, status: Status) {
        let mut contents = self.contents();
        contents.closed = Some(status);
        if let Some(waker) = contents.waker.take() {
            waker.wake();
        }
    }

    pub fn cut_off_if_stalled(&self, limit: Duration) -> bool {
        let mut contents = self.contents();
        let stalled =
            !contents.is_empty() && contents.unread_since.get_or_insert_with(Instant::now).elapsed() >= limit;
        if stalled {
            let status = Status::resource_exhausted(format!("the client read nothing for {limit:?}"));
            *contents = Contents { closed: Some(status), ..Contents::default() };
        }
        stalled
    }
}

fn first_of<T>(queue: &mut VecDeque<T>, count: usize) -> Vec<T> {
    if queue.len() <= count { std::mem::take(queue).into() } else { queue.drain(..count).collect() }
}
