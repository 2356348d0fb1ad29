//! The local transaction of one phase.
//!
//! sqlx must count it as open, or a handler's `begin()` would not be a savepoint. But sqlx's `begin` hides the rows of
//! its text, and its `commit` takes no text. So on the application's connections a phase ends with our text and then a
//! rollback of nothing, which costs no wait; and phase two's own count as being in a transaction all their lives.

use std::sync::Arc;

use sqlx::{AssertSqlSafe, SqlSafeStr, pool::PoolConnection};
use sqlx_core::transaction::TransactionManager;
use tutti_sql::fence::FenceTable;
use uuid::Uuid;

use super::Fenced;
use crate::{dialect::Query, resource::WriteTurn};

/// A transaction that holds a branch's fence row. Dropping it rolls back.
pub struct Local<DB: Fenced> {
    conn: PoolConnection<DB>,
    table: Arc<FenceTable>,
    branch: Uuid,
    /// The connection is the application's.
    borrowed: bool,
    ended: bool,
    _turn: WriteTurn,
}

impl<DB: Fenced> Local<DB> {
    pub(super) fn new(
        conn: PoolConnection<DB>,
        table: Arc<FenceTable>,
        branch: Uuid,
        turn: WriteTurn,
    ) -> Self {
        Self { conn, table, branch, borrowed: false, ended: false, _turn: turn }
    }

    /// Begins on a connection of the application's.
    pub(super) async fn begin(&mut self, sql: String) -> sqlx::Result<()> {
        self.borrowed = true;
        DB::TransactionManager::begin(&mut self.conn, Some(AssertSqlSafe(sql).into_sql_str())).await
    }

    /// Readies it for a handler, which must commit nothing.
    pub(super) async fn guarded(mut self) -> sqlx::Result<Self> {
        DB::veto_commits(&mut self.conn, true).await.map(|()| self)
    }

    /// Readies a connection of phase two's own.
    pub(super) async fn adopt(&mut self) -> sqlx::Result<&mut DB::Connection> {
        if self.depth() == 0 {
            DB::TransactionManager::begin(&mut self.conn, None).await?;
            self.run("ROLLBACK".into()).await?;
        }
        Ok(&mut self.conn)
    }

    pub(crate) fn conn(&mut self) -> &mut DB::Connection {
        &mut self.conn
    }

    /// Fails if the transaction was aborted or ended meanwhile, even if the handler hid that.
    pub(crate) async fn commit(mut self) -> sqlx::Result<()> {
        DB::veto_commits(&mut self.conn, false).await?;
        let result = self.run(self.table.commit(self.branch.as_u128(), self.borrowed)).await;
        match result {
            Ok(()) => self.release(),
            Err(sqlx::Error::Database(_)) => self.rollback().await,
            Err(_) => {}
        }
        result
    }

    pub(crate) async fn rollback(mut self) {
        if DB::veto_commits(&mut self.conn, false).await.is_ok()
            && self.run(self.table.rollback(self.borrowed)).await.is_ok()
        {
            self.release();
        }
    }

    /// Gives the connection back, after its transaction has ended.
    pub(super) fn release(mut self) {
        // A handler may have leaked a savepoint of sqlx's.
        self.ended = self.depth() <= 1;
    }

    fn depth(&self) -> usize {
        DB::TransactionManager::get_transaction_depth(&self.conn)
    }

    async fn run(&mut self, sql: String) -> sqlx::Result<()> {
        Query::<DB>::raw(AssertSqlSafe(sql)).run(&mut self.conn).await.map(drop)
    }
}

impl<DB: Fenced> Drop for Local<DB> {
    fn drop(&mut self) {
        // An interrupted statement may run on for long, so its connection is closed.
        if self.borrowed && self.ended {
            (0..self.depth().max(1)).for_each(|_| DB::TransactionManager::start_rollback(&mut self.conn));
        } else if !self.ended {
            self.conn.close_on_drop();
        }
    }
}
