//! Finds prepared transactions that no order will come for, as after a database was restored from a backup.

use std::{sync::Arc, time::Duration};

use tokio::time::{sleep, timeout};
use tutti_proto::v1::State;
use tutti_sql::xa::Name;
use uuid::Uuid;

use super::{XaDatabase, resource::Resource};
use crate::{Error, redact::redacted};

/// A connection that has gone silent gives no error.
const ROUND_LIMIT: Duration = Duration::from_secs(60);

impl<DB: XaDatabase> Resource<DB> {
    pub async fn reconcile_every(self: Arc<Self>, period: Duration) {
        loop {
            if let Ok(Err(error)) = timeout(ROUND_LIMIT, self.reconcile()).await {
                let cause = redacted(&error);
                tracing::warn!(resource = self.id, cause, "cannot reconcile prepared transactions");
            }
            self.release_idle();
            sleep(period).await;
        }
    }

    /// One that cannot be finished does not keep the others waiting.
    async fn reconcile(&self) -> sqlx::Result<()> {
        let mut result = Ok(());
        for name in self.prepared().await? {
            result = result.and(self.follow_outcome(&name).await);
        }
        result
    }

    async fn follow_outcome(&self, name: &Name) -> sqlx::Result<()> {
        let Ok(xid) = name.xid().parse() else { return Ok(()) };
        let outcome = self.client.status(&xid).await.map_err(Error::from)?;
        let statement = match outcome.state() {
            // Its orders are still to come.
            state if state != State::Unknown && !outcome.settled => return Ok(()),
            // A commit has a reason only if an operator skipped a branch, whose work may since have been done by hand.
            State::Committed if outcome.reason.is_empty() => name.commit(),
            State::RolledBack => name.rollback(),
            _ => {
                tracing::warn!(resource = self.id, %xid, "{}", left_to_a_person(name));
                return Ok(());
            }
        };
        // Usually an order has finished it since it was listed.
        if self.finish(statement).await? {
            let state = outcome.state();
            tracing::warn!(resource = self.id, %xid, ?state, "a prepared transaction had outlived its outcome, and now follows it");
            self.fence.forget(&[Uuid::from_u128(name.branch())]).await?;
        }
        Ok(())
    }
}

/// What an operator is told about a prepared transaction whose outcome is unknown, or was settled by a person.
pub(super) fn left_to_a_person(name: &Name) -> String {
    format!(
        "the branch is prepared and holds its locks, and this coordinator will send no order for it: find out what \
         became of its transaction, and run `{}` or `{}` in its database",
        name.commit(),
        name.rollback()
    )
}
