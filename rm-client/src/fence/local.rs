//! The local transaction of one phase.
//!
//! sqlx must count it as open, or a handler's `begin()` would not be a savepoint. But sqlx's `begin` hides the rows of
//! its text, and its `commit` takes no text. So on the application's connections a phase ends with our text and then a
//! rollback of nothing, which costs no wait; and phase two's own count as being in a transaction all their lives.

use std::sync::Arc;

use sqlx::{AssertSqlSafe, SqlSafeStr, pool::PoolConnection};
use sqlx_core::transaction::TransactionManager;
use tutti_sql::{fence::FenceTable, text::Flavor};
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
        let (first, rest) = match sql.split_once(';') {
            // Its driver forgets a transaction whose text fails after `BEGIN`, and there is no round trip to save.
            Some((first, rest)) if DB::FLAVOR == Flavor::Sqlite => (first.to_owned(), Some(rest.to_owned())),
            _ => (sql, None),
        };
        DB::TransactionManager::begin(&mut self.conn, Some(AssertSqlSafe(first).into_sql_str())).await?;
        match rest {
            Some(rest) => self.run(rest).await,
            None => Ok(()),
        }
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
        let result = self.run(self.table.commit(self.branch.as_u128(), self.borrowed)).await;
        match result {
            Ok(()) => self.release(),
            Err(sqlx::Error::Database(_)) => self.rollback().await,
            Err(_) => {}
        }
        result
    }

    pub(crate) async fn rollback(mut self) {
        if self.run(self.table.rollback(self.borrowed)).await.is_ok() {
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
        // An interrupted statement may run on for long, but closing SQLite could lose a database in memory.
        if self.borrowed && (self.ended || DB::FLAVOR == Flavor::Sqlite) {
            (0..self.depth().max(1)).for_each(|_| DB::TransactionManager::start_rollback(&mut self.conn));
        } else if !self.ended {
            self.conn.close_on_drop();
        }
    }
}
