//! Carries out the coordinator's orders.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::{
    sync::mpsc,
    time::{sleep, timeout},
};
use tracing::Instrument;
use tutti_proto::{
    MAX_UNDO_ENTRIES,
    v1::{Action, Order, OrderResult, UndoEntry, Verdict},
};
use tutti_sql::{rows::WHOLE_BRANCH, xa::Name};
use tutti_tm::participant::{self, Results};
use uuid::Uuid;

use super::{XaDatabase, dialect::run, reconcile::left_to_a_person, resource::Resource};
use crate::redact::redacted;

/// A connection that has gone silent gives no error.
const ORDER_LIMIT: Duration = Duration::from_secs(30);
/// How long finished branches gather, so that one statement deletes the fence rows of many.
const GATHER: Duration = Duration::from_millis(50);
const MAX_BATCH: usize = 1000;

type Key = (Uuid, Action, u32);
type Taken = Arc<Mutex<HashSet<Key>>>;

pub(super) struct PhaseTwo<DB: XaDatabase> {
    resource: Arc<Resource<DB>>,
    /// Orders under way, each of which answers for its repeats.
    taken: Taken,
    finished: mpsc::UnboundedSender<Job>,
}

struct Job {
    key: Key,
    order: Order,
    results: Results,
    taken: Taken,
}

impl Job {
    fn answer(self, result: OrderResult) {
        let Order { xid, branch_id, action, round, .. } = self.order;
        if matches!(result.verdict(), Verdict::Retry | Verdict::Stuck) {
            tracing::warn!(xid, action = ?self.key.1, cause = result.message, "phase two failed");
        }
        self.taken.lock().remove(&self.key);
        self.results.send(OrderResult { xid, branch_id, action, round, ..result });
    }
}

fn verdict(verdict: Verdict, message: &str) -> OrderResult {
    OrderResult { verdict: verdict.into(), message: message.into(), ..Default::default() }
}

fn done() -> OrderResult {
    verdict(Verdict::Done, "")
}

/// It can only be kept as it is.
fn stuck(message: &str) -> OrderResult {
    OrderResult { fingerprint: WHOLE_BRANCH.into(), ..verdict(Verdict::Stuck, message) }
}

async fn judge(work: impl Future<Output = sqlx::Result<OrderResult>>) -> OrderResult {
    match timeout(ORDER_LIMIT, work).await {
        Ok(result) => result.unwrap_or_else(|error| verdict(Verdict::Retry, &redacted(&error))),
        Err(_) => verdict(Verdict::Retry, "the database did not answer in time"),
    }
}

impl<DB: XaDatabase> PhaseTwo<DB> {
    pub fn start(resource: Arc<Resource<DB>>) -> Self {
        let (finished, queue) = mpsc::unbounded_channel();
        tokio::spawn(resource.clone().forget_in_batches(queue));
        Self { resource, taken: Taken::default(), finished }
    }
}

impl<DB: XaDatabase> participant::Resource for PhaseTwo<DB> {
    fn carry_out(&self, orders: Vec<Order>, results: Results) {
        for order in orders {
            let Ok(branch) = Uuid::from_slice(&order.branch_id) else { continue };
            let (key, span) = ((branch, order.action(), order.round), results.span(&order));
            if !self.taken.lock().insert(key) {
                continue;
            }
            let job = Job { key, order, results: results.clone(), taken: self.taken.clone() };
            if key.1 == Action::Forget && !job.order.xid.is_empty() {
                drop(self.finished.send(job));
                continue;
            }
            let resource = self.resource.clone();
            let work = async move {
                let result = judge(resource.obey(branch, &job.order)).await;
                job.answer(result);
            };
            tokio::spawn(work.instrument(span));
        }
    }
}

impl<DB: XaDatabase> Resource<DB> {
    async fn obey(&self, branch: Uuid, order: &Order) -> sqlx::Result<OrderResult> {
        match order.action() {
            Action::Commit | Action::Rollback => self.decide(branch, order).await,
            Action::Probe => {
                let name = self.name(branch, &order.xid)?;
                let got_there =
                    self.find_prepared(branch).await?.is_some() || self.has_committed(&name).await?;
                Ok(if got_there { done() } else { verdict(Verdict::Absent, "") })
            }
            // With no XID, an operator discards an orphan.
            Action::Forget => match self.find_prepared(branch).await? {
                Some(name) => Ok(verdict(Verdict::Retry, &left_to_a_person(&name))),
                None => self.forget([branch].into_iter()).await.map(|()| done()),
            },
            Action::List => Ok(OrderResult { entries: self.list(branch).await?, ..done() }),
            Action::Unspecified => Ok(verdict(Verdict::Retry, "this release does not understand the order")),
        }
    }

    async fn decide(&self, branch: Uuid, order: &Order) -> sqlx::Result<OrderResult> {
        let (name, commits) = (self.name(branch, &order.xid)?, order.action() == Action::Commit);
        let statement = if commits { name.commit() } else { name.rollback() };
        if let Some(mut session) = self.unpark(branch) {
            run::<DB>(&mut session, statement).await?;
            session.release();
            return Ok(done());
        }
        let found = self.finish(statement).await?;
        // While a session is closing, a server that does not detach may answer before its engine has let go.
        if found && self.server.detaches {
            return Ok(done());
        }
        if !found && self.find_prepared(branch).await?.is_some() {
            return Ok(verdict(Verdict::Retry, "the session that prepared the branch still has it"));
        }
        let is_kept = order.rulings.iter().any(|ruling| !ruling.restore);
        Ok(match self.has_committed(&name).await? {
            committed if committed == commits || is_kept => done(),
            true => stuck("somebody committed the prepared transaction by hand, so its changes are in place"),
            false => stuck(
                "the branch's changes are missing: somebody rolled its prepared transaction back by hand, or the \
                 database was restored or replaced",
            ),
        })
    }

    /// The committed branches and the prepared ones whose ids follow `after`.
    async fn list(&self, after: Uuid) -> sqlx::Result<Vec<UndoEntry>> {
        let entry = |name: Name| {
            let id = Uuid::from_u128(name.branch());
            let (seconds, nanos) = id.get_timestamp().map_or((0, 0), |time| time.to_unix());
            let created_unix_ms = seconds * 1000 + u64::from(nanos / 1_000_000);
            (id, UndoEntry { branch_id: id.into(), xid: name.xid().into(), created_unix_ms, undone: false })
        };
        let names = self.prepared().await?.into_iter().chain(self.committed(after).await?);
        let entries: BTreeMap<_, _> = names.map(entry).filter(|(id, _)| *id > after).collect();
        Ok(entries.into_values().take(MAX_UNDO_ENTRIES).collect())
    }

    async fn forget_in_batches(self: Arc<Self>, mut queue: mpsc::UnboundedReceiver<Job>) {
        let mut batch = Vec::new();
        while let Some(first) = queue.recv().await {
            if queue.len() < MAX_BATCH {
                sleep(GATHER).await;
            }
            batch.push(first);
            batch.extend(std::iter::from_fn(|| queue.try_recv().ok()).take(MAX_BATCH - 1));
            let branches: Vec<_> = batch.iter().map(|job| job.key.0).collect();
            let result = judge(async { self.forget(branches.into_iter()).await.map(|()| done()) }).await;
            batch.drain(..).for_each(|job| job.answer(result.clone()));
        }
    }
}
