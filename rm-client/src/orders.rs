//! Runs the coordinator's orders for every kind of branch but AT.

use std::{sync::Arc, time::Duration};

use tokio::{
    sync::{Semaphore, mpsc},
    time::{sleep, timeout},
};
use tracing::Instrument;
use tutti_proto::v1::{Action, Order, Verdict};
use tutti_tm::{
    Client,
    participant::{self, Results, Serving},
};
use uuid::Uuid;

use crate::phase_two::{Backlog, Batches, Ending, Job};

/// How long a batch of deletions may take.
const FORGET_TIMEOUT: Duration = Duration::from_secs(30);
/// An order that has run for this long leaves its lane to the next, if there is room beside it.
const SLOW: Duration = Duration::from_secs(1);

/// How many orders of one resource run at once.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Lanes {
    /// Those that have not failed yet.
    pub first: usize,
    /// Those that have, which must not hold up the others.
    pub again: usize,
    /// Slow ones that may run on beside a lane, for each place in it.
    pub slow_per_place: usize,
}

impl Lanes {
    /// For work that holds no connection of ours.
    pub const WIDE: Self = Self { first: 64, again: 8, slow_per_place: 16 };

    /// The most orders that can be running.
    pub const fn total(self) -> usize {
        (self.first + self.again) * (1 + self.slow_per_place)
    }
}

/// What one resource does with its orders.
pub(crate) trait Work: Send + Sync + 'static {
    /// An order to discard an orphan goes to [`carry_out`](Self::carry_out), and not into a batch.
    const VETS_DISCARDS: bool = false;

    fn lanes(&self) -> Lanes;

    /// How long one order may take, once it has its turn.
    fn timeout(&self) -> Duration {
        Duration::from_secs(30)
    }

    /// Whether such an order only deletes what is left of a branch.
    fn only_forgets(&self, action: Action) -> bool {
        action == Action::Forget
    }

    /// Carries out any other order.
    fn carry_out(&self, branch: Uuid, order: &Order) -> impl Future<Output = Ending> + Send;

    /// Durably deletes what is left of these branches.
    fn forget(&self, _branches: &[Uuid]) -> impl Future<Output = Ending> + Send {
        async { Verdict::Done.into() }
    }
}

/// Carries out the orders for `resource` until the result is dropped.
pub(crate) fn serve<W: Work>(client: &Client, resource: &str, work: Arc<W>) -> Serving {
    let (finished, queue) = mpsc::unbounded_channel();
    tokio::spawn(forget_in_batches(work.clone(), Batches::new(queue)));
    let Lanes { first, again, slow_per_place } = work.lanes();
    let lanes = [first, again].map(|width| {
        let (turns, beside) = (Semaphore::new(width), Semaphore::new(width * slow_per_place));
        Arc::new(Lane { backlog: Backlog::default(), turns, beside })
    });
    client.serve(resource, Arc::new(Runner { work, lanes, cleanups: Backlog::default(), finished }))
}

struct Runner<W> {
    work: Arc<W>,
    lanes: [Arc<Lane>; 2],
    cleanups: Backlog,
    /// Bounded by `cleanups`.
    finished: mpsc::UnboundedSender<Job>,
}

struct Lane {
    backlog: Backlog,
    turns: Semaphore,
    beside: Semaphore,
}

impl Lane {
    async fn run(&self, work: impl Future<Output = Ending>) -> Ending {
        let turn = self.turns.acquire().await;
        let step_aside = async {
            sleep(SLOW).await;
            let _beside = self.beside.acquire().await;
            drop(turn);
            std::future::pending().await
        };
        tokio::select! {
            biased;
            ending = work => ending,
            never = step_aside => never,
        }
    }
}

impl<W: Work> participant::Resource for Runner<W> {
    fn carry_out(&self, orders: Vec<Order>, results: Results) {
        for order in orders {
            // With no XID, an operator discards an orphan, which the work may want a look at first.
            if self.work.only_forgets(order.action()) && !(W::VETS_DISCARDS && order.xid.is_empty()) {
                if let Some(job) = Job::admit(&self.cleanups, order, &results) {
                    drop(self.finished.send(job));
                }
                continue;
            }
            let again = usize::from(order.failures > 0);
            // An order that has gone unanswered for long comes again as one that has failed.
            if self.lanes[1 - again].backlog.holds(&order) {
                continue;
            }
            let (lane, span) = (&self.lanes[again], results.span(&order));
            if let Some(job) = Job::admit(&lane.backlog, order, &results) {
                let run = run_in_turn(self.work.clone(), lane.clone(), job);
                tokio::spawn(tutti_tm::local(run).instrument(span));
            }
        }
    }
}

async fn run_in_turn<W: Work>(work: Arc<W>, lane: Arc<Lane>, job: Job) {
    // Boxed, so that a task is small while it queues.
    let ending = lane
        .run(async { Box::pin(within(work.timeout(), work.carry_out(job.branch(), &job.order))).await })
        .await;
    ending.log(&job.order);
    job.answer(ending);
}

async fn forget_in_batches<W: Work>(work: Arc<W>, mut batches: Batches) {
    while let Some(first) = batches.first().await {
        let batch = batches.gather(first).await;
        let ending =
            within(FORGET_TIMEOUT, work.forget(&Vec::from_iter(batch.iter().map(Job::branch)))).await;
        ending.log(&batch[0].order);
        batch.into_iter().for_each(|job| job.answer(ending.clone()));
    }
}

async fn within(limit: Duration, work: impl Future<Output = Ending>) -> Ending {
    timeout(limit, work).await.unwrap_or_else(|_| Ending::retry(format!("it did not end within {limit:?}")))
}
