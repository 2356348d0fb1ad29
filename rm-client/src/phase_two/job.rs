//! An order that has been taken on, and the gathering of those that one statement can finish.

use std::time::Duration;

use tokio::{sync::mpsc, time::sleep};
use tutti_proto::v1::{Action, Order};
use tutti_tm::participant::Results;
use uuid::Uuid;

use super::{
    backlog::{Admission, Backlog, Place},
    verdict::Ending,
};

/// How long finished branches gather, so that one statement deletes the rows of many.
const GATHER: Duration = Duration::from_millis(25);
/// The same after a batch of [`BUSY_BATCH`] or more, when fewer statements and flushes matter more than promptness.
const BUSY_GATHER: Duration = Duration::from_millis(100);
const BUSY_BATCH: usize = 16;
const MAX_BATCH: usize = 1000;

pub(crate) struct Job {
    pub(super) place: Place,
    pub order: Order,
    results: Results,
}

impl Job {
    /// Takes `order` on, unless it is a repeat or has to be declined.
    pub fn admit(backlog: &Backlog, order: Order, results: &Results) -> Option<Self> {
        let cause = match (Uuid::from_slice(&order.branch_id), order.action()) {
            (Err(_), _) | (_, Action::Unspecified) => "this release does not understand the order",
            (Ok(branch), action) => match backlog.admit(branch, action, order.round) {
                Admission::Taken(place) => return Some(Self { place, order, results: results.clone() }),
                Admission::Repeated => return None,
                Admission::Full => "too many orders are waiting for their turn",
            },
        };
        results.send(Ending::retry(cause.into()).result(order));
        None
    }

    pub fn branch(&self) -> Uuid {
        self.place.branch
    }

    pub fn answer(self, ending: Ending) {
        // First, or the next attempt could be taken for a repeat of this one.
        drop(self.place);
        self.results.send(ending.result(self.order));
    }
}

pub(crate) struct Batches {
    queue: mpsc::UnboundedReceiver<Job>,
    gather: Duration,
}

impl Batches {
    pub fn new(queue: mpsc::UnboundedReceiver<Job>) -> Self {
        Self { queue, gather: GATHER }
    }

    /// Waits for a job. It may be cancelled.
    pub async fn first(&mut self) -> Option<Job> {
        self.queue.recv().await
    }

    /// `first`, and the jobs that come soon after it.
    pub async fn gather(&mut self, first: Job) -> Vec<Job> {
        if self.queue.len() + 1 < MAX_BATCH {
            sleep(self.gather).await;
        }
        let mut batch = vec![first];
        batch.extend(std::iter::from_fn(|| self.queue.try_recv().ok()).take(MAX_BATCH - 1));
        self.gather = if (BUSY_BATCH..MAX_BATCH / 2).contains(&batch.len()) { BUSY_GATHER } else { GATHER };
        batch
    }
}
