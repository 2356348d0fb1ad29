//! A connection on which every statement is captured, refused, or known to be harmless.

mod capture;
mod control;
mod executor;
mod held;
mod journal;
mod queue;

use std::fmt;

use sqlx::{SqlSafeStr, SqlStr};
use tutti_tm::Scope;

pub(crate) use held::Held;
use journal::{Journal, context_of};

use crate::{AtDatabase, AtPool, AtTransaction, Error};

/// One connection of an [`AtPool`]. `&mut AtConnection` is a [`sqlx::Executor`].
pub struct AtConnection<DB: AtDatabase> {
    pool: AtPool<DB>,
    held: Option<Held<DB>>,
    /// The user asked for this connection, and may rely on its session. Otherwise it stands for the pool,
    /// and holds a connection only while it needs one.
    pinned: bool,
    journal: Option<Journal>,
}

impl<DB: AtDatabase> AtConnection<DB> {
    pub(crate) fn on_demand(pool: AtPool<DB>) -> Self {
        Self { pool, held: None, pinned: false, journal: None }
    }

    pub(crate) async fn pin(mut self) -> sqlx::Result<Self> {
        self.connect().await?;
        self.pinned = true;
        Ok(self)
    }

    /// Starts a local transaction, which takes the scope of the caller; or, inside one, a savepoint.
    pub async fn begin(&mut self) -> sqlx::Result<AtTransaction<'_, DB>> {
        AtTransaction::begin(self.into(), None).await
    }

    /// Starts a local transaction with a statement of your own, such as `BEGIN ISOLATION LEVEL SERIALIZABLE`.
    pub async fn begin_with(&mut self, statement: impl SqlSafeStr) -> sqlx::Result<AtTransaction<'_, DB>> {
        let statement: SqlStr = statement.into_sql_str();
        AtTransaction::begin(self.into(), Some(statement)).await
    }

    /// Whether a local transaction is open.
    pub fn is_in_transaction(&self) -> bool {
        self.journal.as_ref().is_some_and(|journal| !journal.implicit)
    }

    /// The scope that a write would have now.
    fn scope(&self) -> Option<Scope> {
        self.journal.as_ref().map_or_else(|| self.pool.scope(), |journal| journal.scope.clone())
    }

    /// Clears up after whatever was dropped half-way, and makes sure of a connection.
    async fn ready(&mut self) -> sqlx::Result<()> {
        let interrupted = self.held.as_mut().is_some_and(|held| std::mem::take(&mut held.busy));
        if let Some(mut held) = self.held.take_if(|_| interrupted && !DB::CANCEL_SAFE) {
            held.busy = true;
        }
        match &mut self.journal {
            Some(journal) if journal.implicit => self.abandon(),
            Some(journal) if interrupted => journal.spoil("a statement was cancelled before it finished"),
            None if interrupted => self.abandon(),
            _ => {}
        }
        self.connect().await?;
        match self.journal.as_mut().and_then(|journal| journal.dropped_savepoint.take()) {
            Some(name) => Box::pin(self.discard_savepoint(name)).await,
            None => Ok(()),
        }
    }

    async fn connect(&mut self) -> sqlx::Result<()> {
        if self.held.is_none() && !self.pinned && self.journal.is_none() {
            let (resource, scope) = (self.pool.resource(), self.pool.scope());
            // Boxed, or every statement would copy this large future several times over.
            let acquire = Box::pin(resource.pool.acquire());
            let conn = resource.watched(context_of(scope.as_ref()), acquire).await?;
            self.held = Some(Held::new(conn));
        }
        held(&mut self.held).map(drop)
    }

    /// Rolls back the local transaction without waiting.
    pub(crate) fn abandon(&mut self) {
        self.journal = None;
        if let Some(held) = &mut self.held {
            held.start_rollback();
        }
    }

    /// Notes what a failed statement did to the local transaction. Some errors end it, and what ran next
    /// would then commit unseen.
    fn note_failure(&mut self, error: &sqlx::Error) {
        if let Some(journal) =
            self.journal.as_mut().filter(|_| Error::of(error).is_none() && !DB::survives(error))
        {
            journal.spoil("the database ended it after an error");
        }
    }
}

fn held<DB: AtDatabase>(held: &mut Option<Held<DB>>) -> sqlx::Result<&mut Held<DB>> {
    held.as_mut()
        .ok_or_else(|| Error::Spoiled("its connection was given up when a statement was cancelled").into())
}

impl<DB: AtDatabase> fmt::Debug for AtConnection<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("AtConnection").field("pool", &self.pool).finish_non_exhaustive()
    }
}
