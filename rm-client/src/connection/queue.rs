//! Waits for global locks, holding no row locks, and begins the local transaction again.
//!
//! A hot row's waiters go one at a time, so whatever the next can do before its turn is gained. It gets a head
//! start: it runs its write while the holder finishes, and commits only once the coordinator has granted its turn.

use std::{pin::pin, time::Duration};

use futures_util::{FutureExt, future::maybe_done};
use tokio::time::timeout;
use tutti_proto::v1::LockSet;
use tutti_sql::text::{Kind, Statement};

use super::{AtConnection, Journal, held};
use crate::{
    AtDatabase,
    dialect::{Output, Query},
    lines::Place,
    locks::{Claim, Turn, lock_sets},
};

/// How long a head start keeps its row locks. The holder or its undo may be waiting for them.
const HEAD_START: Duration = Duration::from_millis(10);

/// A write that took longer, its wait for the row included, gets none.
const QUICK_RUN: Duration = Duration::from_millis(100);

/// A turn that has come, with a local transaction open.
pub(super) struct Granted<DB: AtDatabase> {
    pub claim: Claim,
    pub place: Place,
    /// The statement's output, if it has run already.
    pub output: Option<Vec<Output<DB>>>,
}

impl<DB: AtDatabase> AtConnection<DB> {
    /// Rolls back, and returns the journal with which to begin again. For a wait, a statement on the pool also
    /// gives its connection back: the holder may need one to finish.
    pub(super) async fn step_back(&mut self, to_wait: bool) -> sqlx::Result<Journal> {
        let journal = self.journal()?;
        let again = journal.restarted();
        // Should this fail or be dropped, the user's next statements must not take themselves for autocommit.
        journal.spoil("it was rolled back to wait for a global lock, and the wait failed");
        held(&mut self.held)?.rollback().await?;
        if to_wait && again.implicit && !self.pinned {
            (self.held, self.journal) = (None, None);
        }
        Ok(again)
    }

    pub(super) async fn queue(
        &mut self,
        statements: &[Statement],
        query: &Query<DB>,
        locks: Vec<LockSet>,
        wait: Duration,
        first_run: Duration,
    ) -> sqlx::Result<Granted<DB>> {
        let again = self.step_back(true).await?;
        let (resource, context) = (self.pool.resource().clone(), again.context().cloned());
        let wanted = locks.as_slice().into();
        let mut grant = pin!(maybe_done(resource.reserve(context.as_ref(), locks, wait)));
        let (place, called) = resource.lines.join(wanted, || _ = grant.as_mut().now_or_never());
        let may_start_early = again.implicit
            && first_run < QUICK_RUN
            && matches!(statements, [Statement { kind: Kind::Write, .. }]);
        let is_called = tokio::select! {
            biased;
            () = grant.as_mut() => false,
            Ok(()) = called, if may_start_early => true,
        };
        let mut output = None;
        if is_called {
            self.open(again.restarted()).await?;
            output = self.run_early(statements, query, &place.locks).await;
            if output.is_none() || timeout(HEAD_START, grant.as_mut()).await.is_err() {
                place.note_wasted();
                output = None;
                self.step_back(true).await?;
            }
        }
        grant.as_mut().await;
        let claim = grant.take_output().expect("the wait has ended")?;
        if output.is_none() {
            self.open(again).await?;
        }
        Ok(Granted { claim, place, output })
    }

    /// The output, if the write met just the rows that it waits for. While it holds those, no undo can change
    /// them. Any other result, even an error, may rest on a change that is about to be undone.
    async fn run_early(
        &mut self,
        statements: &[Statement],
        query: &Query<DB>,
        wanted: &[LockSet],
    ) -> Option<Vec<Output<DB>>> {
        let mut turn = Turn { wait: Duration::ZERO, reservation: None };
        let output = self.run_all(statements, query, &mut turn).await.ok()?;
        (lock_sets(self.journal.as_ref()?.locks()).ok()? == wanted).then_some(output)
    }
}
