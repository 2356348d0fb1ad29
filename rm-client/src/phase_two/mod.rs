//! Carries out the coordinator's orders.

mod backlog;
mod connections;
mod hindrances;
mod job;
mod references;
mod together;
mod undo;
mod verdict;

use std::{collections::VecDeque, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{
    sync::{Semaphore, mpsc},
    time::{error::Elapsed, timeout},
};
use tutti_proto::{
    MAX_UNDO_ENTRIES,
    v1::{Action, Order, Verdict},
};
use tutti_tm::participant::{self, Results};
use uuid::Uuid;

pub(crate) use self::{
    backlog::Backlog,
    job::{Batches, Job},
    verdict::Ending,
};
use self::{
    backlog::Place,
    connections::{Connections, MAX_IDLE},
    together::Gathering,
};
use crate::{
    dialect::{Dialect, Failure, Fallible},
    resource::Resource,
};

/// How many failed undos are remembered. Another instance may finish one, unknown to this.
const MAX_FAILED: usize = 1024;

pub(crate) struct PhaseTwo<DB: Dialect> {
    shared: Arc<Shared<DB>>,
    /// Undos and probes hold up locks and callers, so cleaning up must not take their places.
    undos: Backlog,
    cleanups: Backlog,
    /// Bounded by `cleanups`.
    finished: mpsc::UnboundedSender<Job>,
}

struct Shared<DB: Dialect> {
    resource: Arc<Resource<DB>>,
    connections: Connections<DB>,
    undo_permits: Semaphore,
    gathering: Gathering,
    /// Undos that failed, and so go alone, with the time that they get next: a large one must finish in the end.
    failed: Mutex<VecDeque<(Uuid, Duration)>>,
}

impl<DB: Dialect> PhaseTwo<DB> {
    pub async fn start(resource: Arc<Resource<DB>>) -> sqlx::Result<Self> {
        let connections = Connections::new(resource.clone());
        if DB::may_be_private(&resource.server) {
            // Find out now, and not at the first rollback.
            connections.open().await?;
        }
        let undo_permits = Semaphore::new(DB::UNDO_CONNECTIONS);
        let (gathering, failed) = Default::default();
        let shared = Arc::new(Shared { resource, connections, undo_permits, gathering, failed });
        let (finished, queue) = mpsc::unbounded_channel();
        tokio::spawn(shared.clone().forget_in_batches(Batches::new(queue)));
        Ok(Self { shared, undos: Backlog::default(), cleanups: Backlog::default(), finished })
    }

    pub fn pending_orders(&self) -> usize {
        self.undos.len() + self.cleanups.len()
    }

    fn take_on(&self, order: Order, results: &Results) {
        let action = order.action();
        let cleanup = matches!(action, Action::Commit | Action::Forget);
        let backlog = if cleanup { &self.cleanups } else { &self.undos };
        let Some(job) = Job::admit(backlog, order, results) else { return };
        if cleanup {
            drop(self.finished.send(job));
        } else if action == Action::List {
            tokio::spawn(self.shared.clone().list_in_turn(job));
        } else if action == Action::Rollback
            && job.order.reported
            && job.order.round == 0
            && !self.shared.has_failed(job.branch())
        {
            self.shared.gather(job);
        } else {
            tokio::spawn(self.shared.clone().undo_in_turn(job));
        }
    }
}

impl<DB: Dialect> participant::Resource for PhaseTwo<DB> {
    fn carry_out(&self, orders: Vec<Order>, results: Results) {
        orders.into_iter().for_each(|order| self.take_on(order, &results));
    }
}

impl<DB: Dialect> Shared<DB> {
    async fn undo_in_turn(self: Arc<Self>, job: Job) {
        let _permit = self.undo_permits.acquire().await;
        // Boxed, so that a task is small while it queues.
        let ending = Box::pin(self.undo_or_probe(&job)).await;
        job.answer(ending.unwrap_or_else(|unconnected| unconnected));
    }

    async fn undo_or_probe(&self, job: &Job) -> Result<Ending, Ending> {
        let Place { branch, action, .. } = job.place;
        let mut conn = self.connections.take().await?;
        let (limit, rulings) = (self.time_for(branch), verdict::rulings(&job.order));
        let outcome =
            timeout(limit, undo::carry_out(&self.resource, &mut conn, &[branch], action, &rulings)).await;
        if !matches!(outcome, Ok(Ok(_))) {
            let mut failed = self.failed.lock();
            failed.truncate(MAX_FAILED - 1);
            failed.push_front((branch, if outcome.is_err() { limit.saturating_mul(2) } else { limit }));
        }
        Ok(self.conclude(conn, &job.order, outcome))
    }

    async fn list_in_turn(self: Arc<Self>, job: Job) {
        let _permit = self.undo_permits.acquire().await;
        let ending = Box::pin(self.list(&job)).await;
        job.answer(ending.unwrap_or_else(|unconnected| unconnected));
    }

    async fn list(&self, job: &Job) -> Result<Ending, Ending> {
        let (mut conn, mut entries) = (self.connections.take().await?, Vec::new());
        let read = async {
            let schema = self.resource.schema();
            let mut session = self.resource.session(&mut conn, &schema);
            entries = DB::list_undo(&mut session, job.place.branch, MAX_UNDO_ENTRIES).await?;
            Ok(Verdict::Done)
        };
        let outcome = timeout(self.resource.options.phase_two_timeout, read).await;
        Ok(self.conclude(conn, &job.order, outcome).listing(entries))
    }

    fn has_failed(&self, branch: Uuid) -> bool {
        self.failed.lock().iter().any(|&(other, _)| other == branch)
    }

    fn time_for(&self, branch: Uuid) -> Duration {
        let mut failed = self.failed.lock();
        let longer = failed.iter().position(|&(other, _)| other == branch).and_then(|at| failed.remove(at));
        longer.map_or(self.resource.options.phase_two_timeout, |(_, limit)| limit)
    }

    async fn forget_in_batches(self: Arc<Self>, mut batches: Batches) {
        loop {
            let first = timeout(MAX_IDLE, batches.first()).await;
            self.connections.close_unused();
            let batch = match first {
                Ok(Some(first)) => batches.gather(first).await,
                Ok(None) => return,
                Err(_) => continue,
            };
            let ending = self.forget(&batch).await.unwrap_or_else(|unconnected| unconnected);
            batch.into_iter().for_each(|job| job.answer(ending.clone()));
        }
    }

    async fn forget(&self, batch: &[Job]) -> Result<Ending, Ending> {
        let branches: Vec<_> = batch.iter().map(|job| job.place.branch).collect();
        let mut conn = self.connections.take().await?;
        let delete = async {
            let _turn = self.resource.write_turn().await;
            DB::forget(&mut self.resource.session(&mut conn, &self.resource.schema()), &branches).await?;
            Ok(Verdict::Done)
        };
        let outcome = timeout(self.resource.options.phase_two_timeout, delete).await;
        Ok(self.conclude(conn, &batch[0].order, outcome))
    }

    /// Judges the work on `order`, and keeps its connection if that is still of use.
    fn conclude(
        &self,
        conn: DB::Connection,
        order: &Order,
        outcome: Result<Fallible<Verdict>, Elapsed>,
    ) -> Ending {
        match outcome {
            Err(_) | Ok(Err(Failure::Sql(_))) => self.connections.close_all(),
            Ok(_) => self.connections.give_back(conn),
        }
        let ending = match outcome {
            Ok(outcome) => Ending::of::<DB>(order.action(), outcome),
            // A connection that has gone silent gives no error.
            Err(_) => Ending::retry("the database did not answer in time".into()),
        };
        ending.log(order);
        ending
    }
}
