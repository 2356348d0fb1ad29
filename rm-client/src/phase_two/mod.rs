//! Carries out the coordinator's orders, on connections that the application cannot starve.

mod references;
mod undo;
mod verdict;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, mpsc},
    time::{sleep, timeout},
};
use tutti_proto::v1::{Action, Order, Verdict};
use tutti_tm::participant::{self, Results};
use uuid::Uuid;

use crate::{
    dialect::{Dialect, Failure, Fallible, side_pool},
    resource::Resource,
};

/// How long finished branches gather, so that one statement deletes the undo rows of many.
const GATHER: Duration = Duration::from_millis(25);
const MAX_BATCH: usize = 1000;
/// A connection that phase two has not needed for this long is closed.
const MAX_IDLE: Duration = Duration::from_secs(60);

/// A connection that has gone silent gives no error, so work is given up after this long, and ordered again.
const PATIENCE: Duration = Duration::from_secs(30);

type Job = (Uuid, Order, Results);

pub(crate) struct PhaseTwo<DB: Dialect> {
    shared: Arc<Shared<DB>>,
    /// The coordinator bounds the orders that it has in flight.
    finished: mpsc::UnboundedSender<Job>,
}

struct Shared<DB: Dialect> {
    resource: Arc<Resource<DB>>,
    idle: Mutex<Vec<(DB::Connection, Instant)>>,
    undo_permits: Semaphore,
    /// The undos and probes under way; a repeated order would only queue behind its twin.
    running: Mutex<HashSet<(Uuid, Action)>>,
    /// Undos that ran out of time, with what they get next: a large one must finish in the end.
    slow: Mutex<HashMap<Uuid, Duration>>,
}

impl<DB: Dialect> PhaseTwo<DB> {
    pub async fn start(resource: Arc<Resource<DB>>) -> sqlx::Result<Self> {
        let undo_permits = Semaphore::new(DB::UNDO_CONNECTIONS);
        let (idle, running, slow) = Default::default();
        let shared = Arc::new(Shared { resource, idle, undo_permits, running, slow });
        if DB::may_be_private(&shared.resource.server) {
            // Find out now, and not at the first rollback.
            shared.connection().await?;
        }
        let (finished, queue) = mpsc::unbounded_channel();
        tokio::spawn(shared.clone().forget_in_batches(queue));
        Ok(Self { shared, finished })
    }
}

impl<DB: Dialect> participant::Resource for PhaseTwo<DB> {
    fn carry_out(&self, orders: Vec<Order>, results: Results) {
        for order in orders {
            match (Uuid::from_slice(&order.branch_id), order.action()) {
                (Ok(branch), Action::Commit | Action::Forget) => {
                    drop(self.finished.send((branch, order, results.clone())))
                }
                (Ok(branch), action @ (Action::Rollback | Action::Probe)) => {
                    if self.shared.running.lock().insert((branch, action)) {
                        tokio::spawn(self.shared.clone().undo_or_probe((branch, order, results.clone())));
                    }
                }
                _ => {
                    let failure = sqlx::Error::Protocol("this release does not understand the order".into());
                    results.send(verdict::result::<DB>(order, &Err(failure.into())));
                }
            }
        }
    }
}

impl<DB: Dialect> Shared<DB> {
    async fn undo_or_probe(self: Arc<Self>, (branch, order, results): Job) {
        let action = order.action();
        let _permit = self.undo_permits.acquire().await;
        let outcome = async {
            let mut conn = self.connection().await?;
            let outcome = undo::carry_out(&self.resource, &mut conn, branch, action).await;
            self.give_back(conn, outcome)
        };
        let patience = self.slow.lock().remove(&branch).unwrap_or(PATIENCE);
        let outcome = timeout(patience, outcome).await.unwrap_or_else(|_| {
            self.slow.lock().insert(branch, patience * 2);
            self.give_up()
        });
        self.running.lock().remove(&(branch, action));
        results.send(verdict::result::<DB>(order, &outcome));
    }

    async fn forget_in_batches(self: Arc<Self>, mut queue: mpsc::UnboundedReceiver<Job>) {
        let mut batch = Vec::new();
        loop {
            let received = timeout(MAX_IDLE, queue.recv_many(&mut batch, MAX_BATCH)).await;
            self.idle.lock().retain(|(_, since)| since.elapsed() < MAX_IDLE);
            match received {
                Ok(0) => return,
                Ok(MAX_BATCH) => {}
                Ok(_) => sleep(GATHER).await,
                Err(_) => continue,
            }
            let room = MAX_BATCH - batch.len();
            batch.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(room));
            let branches: Vec<_> = batch.iter().map(|(branch, ..)| *branch).collect();
            let outcome = timeout(PATIENCE, self.forget(&branches)).await.unwrap_or_else(|_| self.give_up());
            for (_, order, results) in batch.drain(..) {
                results.send(verdict::result::<DB>(order, &outcome));
            }
        }
    }

    async fn forget(&self, branches: &[Uuid]) -> Fallible<Verdict> {
        let mut conn = self.connection().await?;
        let _turn = self.resource.write_turn().await;
        let outcome =
            DB::forget(&mut self.resource.session(&mut conn, &self.resource.schema()), branches).await;
        self.give_back(conn, outcome.map(|()| Verdict::Done).map_err(Failure::from))
    }

    async fn connection(&self) -> sqlx::Result<DB::Connection> {
        if let Some((conn, _)) = self.idle.lock().pop() {
            return Ok(conn);
        }
        let pool = side_pool(&self.resource.pool, |options| options.idle_timeout(None).max_lifetime(None));
        let mut conn = pool.acquire().await?.detach();
        DB::adopt(&mut conn, &self.resource.server).await?;
        Ok(conn)
    }

    fn give_up(&self) -> Fallible<Verdict> {
        self.idle.lock().clear();
        let silence =
            std::io::Error::new(std::io::ErrorKind::TimedOut, "the database did not answer in time");
        Err(sqlx::Error::Io(silence).into())
    }

    fn give_back(&self, conn: DB::Connection, outcome: Fallible<Verdict>) -> Fallible<Verdict> {
        match &outcome {
            // If the server has restarted or failed over, the others are no better.
            Err(Failure::Sql(_)) => self.idle.lock().clear(),
            _ => self.idle.lock().push((conn, Instant::now())),
        }
        outcome
    }
}
