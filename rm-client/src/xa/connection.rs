//! Sends each statement where its scope says: into a branch, or straight to the database.

use std::{fmt, sync::Arc};

use futures_util::{FutureExt, future::BoxFuture};
use sqlx::{Connection, Describe, SqlSafeStr, SqlStr, pool::PoolConnection};
use sqlx_core::transaction::TransactionManager;
use tutti_sql::xa::{BEGIN_READ_ONLY, Effect};
use tutti_tm::{Context, Scope};

use super::{XaDatabase, XaPool, XaTransaction, branch::Branch, levels::LevelId, transaction::Lent};
use crate::{
    Error,
    dialect::Query,
    executor::{Route, executor},
};

/// The SQLSTATE of a write in a read-only transaction.
const READ_ONLY: &str = "25006";

/// A connection of an [`XaPool`]. `&mut XaConnection` is a [`sqlx::Executor`].
///
/// In a global transaction it stands for the branch's connection, which all statements there share.
pub struct XaConnection<DB: XaDatabase> {
    pool: XaPool<DB>,
    /// For statements outside any global transaction.
    own: Option<PoolConnection<DB>>,
    /// The scope that the open transaction took at its `begin`.
    begun: Option<Begun<DB>>,
}

enum Begun<DB: XaDatabase> {
    /// With the savepoints that it is inside.
    Global(Context, Arc<Branch<DB>>, Vec<LevelId>),
    Local,
    Unscoped,
}

impl<DB: XaDatabase> XaConnection<DB> {
    pub(super) fn on_demand(pool: XaPool<DB>) -> Self {
        Self { pool, own: None, begun: None }
    }

    pub(super) async fn pin(mut self) -> sqlx::Result<Self> {
        if !matches!(self.scope(), Some(Scope::Global(_))) {
            self.own().await?;
        }
        Ok(self)
    }

    /// As [`XaPool::begin`]; or, inside a transaction, sets a savepoint.
    pub async fn begin(&mut self) -> sqlx::Result<XaTransaction<'_, DB>> {
        XaTransaction::begin(Lent::Borrowed(self)).await
    }

    /// Whether a transaction that [`begin`](Self::begin) started is open.
    pub fn is_in_transaction(&self) -> bool {
        self.begun.is_some()
    }

    fn scope(&self) -> Option<Scope> {
        match &self.begun {
            None => self.pool.scope(),
            Some(Begun::Global(context, ..)) => Some(Scope::Global(context.clone())),
            Some(Begun::Local) => Some(Scope::Local),
            Some(Begun::Unscoped) => None,
        }
    }

    fn branch(&self, context: &Context) -> sqlx::Result<(Arc<Branch<DB>>, Vec<LevelId>)> {
        match &self.begun {
            Some(Begun::Global(_, branch, path)) => Ok((branch.clone(), path.clone())),
            _ => Ok((Branch::of(self.pool.resource(), context)?, Vec::new())),
        }
    }

    async fn own(&mut self) -> sqlx::Result<&mut DB::Connection> {
        if self.own.is_none() {
            self.own = Some(Box::pin(self.pool.plain().acquire()).await?);
        }
        self.direct()
    }

    pub(super) async fn enter(&mut self) -> sqlx::Result<()> {
        let (statement, begun) = match self.scope() {
            Some(Scope::Global(context)) => {
                let (branch, mut path) = self.branch(&context)?;
                path.push(branch.enter(&context, &path).await?);
                self.begun = Some(Begun::Global(context, branch, path));
                return Ok(());
            }
            Some(Scope::Local) => (None, Begun::Local),
            None => (self.begun.is_none().then(|| BEGIN_READ_ONLY.into_sql_str()), Begun::Unscoped),
        };
        DB::TransactionManager::begin(self.own().await?, statement).await?;
        self.begun = Some(begun);
        Ok(())
    }

    /// Commits what [`enter`](Self::enter) began last.
    pub(super) async fn leave(&mut self) -> sqlx::Result<()> {
        match &self.begun {
            Some(Begun::Global(context, branch, path)) => {
                path.last().map_or(Ok(()), |&id| branch.keep(context, id))?
            }
            _ => DB::TransactionManager::commit(self.direct()?).await?,
        }
        self.note_end();
        Ok(())
    }

    /// Arranges to roll back what [`enter`](Self::enter) began last, before anything else runs.
    pub(super) fn start_retreat(&mut self) {
        match (&self.begun, &mut self.own) {
            (Some(Begun::Global(_, branch, path)), _) => {
                path.last().into_iter().for_each(|&id| branch.discard(id))
            }
            (_, Some(conn)) => DB::TransactionManager::start_rollback(conn),
            (_, None) => {}
        }
        self.note_end();
    }

    /// Rolls back what [`enter`](Self::enter) began last.
    pub(super) async fn retreat(&mut self) -> sqlx::Result<()> {
        let Some(Scope::Global(context)) = self.scope() else {
            self.start_retreat();
            return self.direct()?.ping().await;
        };
        let (branch, path) = self.branch(&context)?;
        self.start_retreat();
        branch.with(&context, &path, Effect::Reads, |_| async { Ok(()) }.boxed()).await
    }

    fn note_end(&mut self) {
        let depth = match (&mut self.begun, &self.own) {
            (Some(Begun::Global(_, _, path)), _) => {
                path.pop();
                path.len()
            }
            (_, own) => own.as_deref().map_or(0, DB::TransactionManager::get_transaction_depth),
        };
        self.begun.take_if(|_| depth == 0);
    }

    async fn route(&mut self, query: sqlx::Result<Query<DB>>) -> sqlx::Result<Route<DB>> {
        match self.scope() {
            Some(Scope::Global(context)) => {
                let (branch, path) = self.branch(&context)?;
                let query = query.inspect_err(|_| branch.note_failure(&path))?;
                branch.query(&context, &path, query).await.map(Route::Done)
            }
            Some(Scope::Local) => self.own().await.and(query).map(Route::Direct),
            None => Box::pin(self.read_unscoped(query?)).await,
        }
    }

    /// Only the server knows what a query's functions do, so it is told to refuse writes.
    async fn read_unscoped(&mut self, query: Query<DB>) -> sqlx::Result<Route<DB>> {
        if self.pool.resource().effect(query.sql.as_str())? == Effect::Writes {
            return Err(Error::NoScope.into());
        }
        let output = if self.begun.is_some() {
            query.run(self.direct()?).await
        } else {
            let mut tx = self.own().await?.begin_with(BEGIN_READ_ONLY).await?;
            match query.run(&mut tx).await {
                Ok(output) => tx.commit().await.map(|()| output),
                failed => failed,
            }
        };
        output.map(Route::Done).map_err(|error| match error.as_database_error().and_then(|it| it.code()) {
            Some(code) if code == READ_ONLY => Error::NoScope.into(),
            _ => error,
        })
    }

    fn direct(&mut self) -> sqlx::Result<&mut DB::Connection> {
        self.own.as_deref_mut().ok_or(sqlx::Error::PoolClosed)
    }

    /// Outside a global transaction, a failure is the user's own affair.
    fn note_failure(&mut self, _: &sqlx::Error) {}

    async fn prepare_text(&mut self, sql: SqlStr, types: Vec<DB::TypeInfo>) -> sqlx::Result<DB::Statement> {
        self.ask(|conn| async move { DB::prepare_with(conn, sql, &types).await }.boxed()).await
    }

    async fn describe_text(&mut self, sql: SqlStr) -> sqlx::Result<Describe<DB>> {
        self.ask(|conn| DB::describe(conn, sql)).await
    }

    /// Asks the server something on the connection that a statement would run on.
    async fn ask<T>(
        &mut self,
        question: impl for<'c> FnOnce(&'c mut DB::Connection) -> BoxFuture<'c, sqlx::Result<T>>,
    ) -> sqlx::Result<T> {
        let Some(Scope::Global(context)) = self.scope() else { return question(self.own().await?).await };
        let (branch, path) = self.branch(&context)?;
        branch.with(&context, &path, Effect::Reads, question).await
    }
}

executor!(XaDatabase, XaConnection, &'c mut XaConnection<DB>, |conn| conn);
executor!(XaDatabase, XaConnection, &'c XaPool<DB>, |pool| &mut XaConnection::on_demand(pool.clone()));

impl<DB: XaDatabase> fmt::Debug for XaConnection<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("XaConnection").field("pool", &self.pool).finish_non_exhaustive()
    }
}
