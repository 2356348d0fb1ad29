//! Carries out the coordinator's orders.

use std::time::Duration;

use tokio::time::timeout;
use tutti_proto::{
    MAX_UNDO_ENTRIES,
    v1::{Action, Order, UndoEntry, Verdict},
};
use tutti_sql::xa::Name;
use uuid::Uuid;

use super::{
    XaDatabase,
    dialect::run,
    reconcile::left_to_a_person,
    resource::{LANES, Resource},
};
use crate::{
    fence::Found,
    orders::{Lanes, Work},
    phase_two::Ending,
};

/// How long an order waits for a fence row. If its branch prepares meanwhile, the row stays locked.
const FENCE_WAIT: Duration = Duration::from_secs(1);

const COMMITTED_BY_HAND: &str =
    "somebody committed the prepared transaction by hand, so its changes are in place";
const MISSING: &str = "the branch's changes are missing: somebody rolled its prepared transaction back by hand, \
                       or the database was restored or replaced";

impl<DB: XaDatabase> Work for Resource<DB> {
    const VETS_DISCARDS: bool = true;

    fn lanes(&self) -> Lanes {
        LANES
    }

    async fn carry_out(&self, branch: Uuid, order: &Order) -> Ending {
        let ending = match order.action() {
            Action::Commit | Action::Rollback => self.decide(branch, order).await,
            Action::Probe => self.probe(branch).await,
            Action::Forget => self.discard(branch).await,
            Action::List => {
                self.list(branch).await.map(|entries| Ending::from(Verdict::Done).listing(entries))
            }
            Action::Unspecified => Ok(Ending::retry("this release does not understand the order".into())),
        };
        ending.unwrap_or_else(|error| Ending::failed(&error))
    }

    async fn forget(&self, branches: &[Uuid]) -> Ending {
        self.fence
            .forget(branches)
            .await
            .map_or_else(|error| Ending::failed(&error), |()| Verdict::Done.into())
    }
}

impl<DB: XaDatabase> Resource<DB> {
    async fn decide(&self, branch: Uuid, order: &Order) -> sqlx::Result<Ending> {
        let (name, commits) = (self.name(branch, &order.xid)?, order.action() == Action::Commit);
        let statement = if commits { name.commit() } else { name.rollback() };
        if let Some(mut session) = self.unpark(branch) {
            run::<DB>(&mut session, statement).await?;
            session.release();
            return Ok(Verdict::Done.into());
        }
        let found = self.finish(statement).await?;
        // A server that does not detach hands a transaction over as its session closes, so there the fence confirms.
        if found && self.server.detaches {
            return Ok(Verdict::Done.into());
        }
        if !found && self.find_prepared(branch).await?.is_some() {
            return Ok(Ending::retry("the session that prepared the branch still has it".into()));
        }
        self.by_fence(branch, |committed| match committed == commits {
            true => Verdict::Done.into(),
            false => Ending::stopped(if committed { COMMITTED_BY_HAND } else { MISSING }.into()),
        })
        .await
    }

    async fn probe(&self, branch: Uuid) -> sqlx::Result<Ending> {
        if self.find_prepared(branch).await?.is_some() {
            return Ok(Verdict::Done.into());
        }
        self.by_fence(branch, |committed| if committed { Verdict::Done } else { Verdict::Absent }.into())
            .await
    }

    /// Judges a branch that is not prepared by whether it has committed, once it is certain that it has ended.
    async fn by_fence(&self, branch: Uuid, judge: impl FnOnce(bool) -> Ending) -> sqlx::Result<Ending> {
        Ok(match timeout(FENCE_WAIT, self.fence.look(branch)).await {
            Ok(found) => judge(found? != Found::Absent),
            Err(_) => Ending::retry("the branch's transaction is still open".into()),
        })
    }

    async fn discard(&self, branch: Uuid) -> sqlx::Result<Ending> {
        Ok(match self.find_prepared(branch).await? {
            Some(name) => Ending::retry(left_to_a_person(&name)),
            None => self.forget(&[branch]).await,
        })
    }

    /// The prepared branches and the committed ones whose ids follow `after`. Only the latter count as finished.
    async fn list(&self, after: Uuid) -> sqlx::Result<Vec<UndoEntry>> {
        let entry = |name: Name| {
            let id = Uuid::from_u128(name.branch());
            let (seconds, nanos) = id.get_timestamp().map_or((0, 0), |time| time.to_unix());
            let created_unix_ms = seconds * 1000 + u64::from(nanos / 1_000_000);
            UndoEntry { branch_id: id.into(), xid: name.xid().into(), created_unix_ms, undone: false }
        };
        let prepared = self.prepared().await?.into_iter().filter(|name| name.branch() > after.as_u128());
        let committed =
            self.fence.list(after).await?.into_iter().map(|row| UndoEntry { undone: true, ..row });
        let mut entries: Vec<_> = committed.chain(prepared.map(entry)).collect();
        entries.sort_by(|a, b| a.branch_id.cmp(&b.branch_id));
        entries.dedup_by(|a, b| a.branch_id == b.branch_id);
        entries.truncate(MAX_UNDO_ENTRIES);
        Ok(entries)
    }
}
