//! Undoes small branches that are ordered at about the same time in one local transaction.
//!
//! They belong to different global transactions, whose locks keep their rows apart. Whatever goes wrong, each is
//! then undone alone, and only that attempt can fail it.

use std::{mem, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::time::timeout;
use tutti_proto::v1::{Action, Verdict};
use tutti_sql::rows::Rulings;

use super::{Job, Shared, undo};
use crate::dialect::{Dialect, Failure};

/// How long undos gather behind those that are under way. With none under way, they start at once.
const GATHER: Duration = Duration::from_millis(20);
const MAX_BRANCHES: usize = 64;

#[derive(Default)]
pub(super) struct Gathering {
    jobs: Mutex<Vec<Job>>,
    under_way: tokio::sync::Mutex<()>,
}

impl<DB: Dialect> Shared<DB> {
    /// Takes the undo of a branch that is known to have committed, and so has no fence to wait for.
    pub(super) fn gather(self: &Arc<Self>, job: Job) {
        let mut jobs = self.gathering.jobs.lock();
        jobs.push(job);
        if jobs.len() == 1 {
            tokio::spawn(self.clone().undo_gathered());
        }
    }

    async fn undo_gathered(self: Arc<Self>) {
        let _turn = timeout(GATHER, self.gathering.under_way.lock()).await;
        let mut jobs = mem::take(&mut *self.gathering.jobs.lock());
        while jobs.len() > MAX_BRANCHES {
            tokio::spawn(self.clone().undo_together(jobs.drain(..MAX_BRANCHES).collect()));
        }
        self.clone().undo_together(jobs).await;
    }

    async fn undo_together(self: Arc<Self>, jobs: Vec<Job>) {
        let jobs = match <[Job; 1]>::try_from(jobs) {
            Ok([job]) => return self.undo_in_turn(job).await,
            Err(jobs) => jobs,
        };
        let all_undone = Box::pin(self.try_together(&jobs)).await;
        for job in jobs {
            match all_undone {
                true => job.answer(super::Ending::of::<DB>(Action::Rollback, Ok(Verdict::Done))),
                false => drop(tokio::spawn(self.clone().undo_in_turn(job))),
            }
        }
    }

    async fn try_together(&self, jobs: &[Job]) -> bool {
        let _permit = self.undo_permits.acquire().await;
        let Ok(mut conn) = self.connections.take().await else { return false };
        let branches: Vec<_> = jobs.iter().map(|job| job.place.branch).collect();
        let rulings = Rulings::default();
        let undo = undo::carry_out(&self.resource, &mut conn, &branches, Action::Rollback, &rulings);
        let outcome = timeout(self.resource.options.phase_two_timeout, undo).await;
        if !matches!(outcome, Err(_) | Ok(Err(Failure::Sql(_)))) {
            self.connections.give_back(conn);
        }
        matches!(outcome, Ok(Ok(Verdict::Done)))
    }
}
