//! A pooled connection that never goes back to the pool inside a transaction.

use std::ops::{Deref, DerefMut};

use sqlx::{SqlStr, pool::PoolConnection};
use sqlx_core::transaction::TransactionManager;

use crate::{
    dialect::{Dialect, Query},
    resource::{Resource, WriteTurn},
};

pub(crate) struct Held<DB: Dialect> {
    conn: PoolConnection<DB>,
    /// Something that changes the transaction has started and not finished. If anybody else sees this,
    /// its future was dropped.
    pub busy: bool,
    turn: WriteTurn,
}

impl<DB: Dialect> Held<DB> {
    pub fn new(conn: PoolConnection<DB>) -> Self {
        Self { conn, busy: false, turn: None }
    }

    pub async fn begin(&mut self, statement: SqlStr, resource: &Resource<DB>) -> sqlx::Result<()> {
        let turn = resource.write_turn().await;
        self.busy = true;
        let result = DB::TransactionManager::begin(&mut self.conn, Some(statement)).await;
        if result.is_err() {
            // It may have failed after its `BEGIN`, and then sqlx knows of no transaction to end.
            Query::<DB>::raw("ROLLBACK").run(&mut self.conn).await.ok();
        }
        self.busy = false;
        self.turn = turn.filter(|_| result.is_ok());
        result
    }

    pub async fn commit(&mut self) -> sqlx::Result<()> {
        self.busy = true;
        let result = DB::TransactionManager::commit(&mut self.conn).await;
        self.busy = false;
        self.turn.take_if(|_| result.is_ok());
        result
    }

    /// Ends the transaction. A connection that fails to is in an unknown state, so it counts as busy.
    pub async fn rollback(&mut self) -> sqlx::Result<()> {
        let _turn = self.turn.take();
        if std::mem::replace(&mut self.busy, true) {
            self.start_rollback();
        }
        DB::TransactionManager::rollback(&mut self.conn).await.inspect_err(|_| self.conn.close_on_drop())?;
        self.busy = false;
        Ok(())
    }

    /// Queues a rollback, to be sent before anything else. Dropped work needs one even if no transaction shows:
    /// a `BEGIN` may be on its way, and after a dropped `COMMIT` SQLite's driver skips the next one queued.
    pub fn start_rollback(&mut self) {
        self.turn = None;
        DB::TransactionManager::start_rollback(&mut self.conn);
    }

    fn in_transaction(&self) -> bool {
        DB::TransactionManager::get_transaction_depth(&self.conn) > 0
    }
}

impl<DB: Dialect> Drop for Held<DB> {
    fn drop(&mut self) {
        if self.busy && !DB::CANCEL_SAFE {
            self.conn.close_on_drop();
        } else if self.busy || self.in_transaction() {
            self.start_rollback();
        }
    }
}

impl<DB: Dialect> Deref for Held<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        &self.conn
    }
}

impl<DB: Dialect> DerefMut for Held<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        &mut self.conn
    }
}
