//! Explicit transactions.

use std::ops::{Deref, DerefMut};

use super::{XaConnection, XaDatabase};

/// In a global transaction, a savepoint in its branch; otherwise a local transaction, or a savepoint in one.
/// `&mut *tx` is a [`sqlx::Executor`]. Dropping it rolls back.
#[derive(Debug)]
pub struct XaTransaction<'c, DB: XaDatabase> {
    conn: Lent<'c, DB>,
    open: bool,
}

#[derive(Debug)]
pub(super) enum Lent<'c, DB: XaDatabase> {
    Owned(Box<XaConnection<DB>>),
    Borrowed(&'c mut XaConnection<DB>),
}

impl<'c, DB: XaDatabase> XaTransaction<'c, DB> {
    pub(super) async fn begin(conn: Lent<'c, DB>) -> sqlx::Result<Self> {
        let mut tx = Self { conn, open: false };
        tx.enter().await?;
        tx.open = true;
        Ok(tx)
    }

    /// Commits. In a global transaction, that only keeps its work in the branch: others see it once the
    /// global transaction has committed.
    pub async fn commit(mut self) -> sqlx::Result<()> {
        self.leave().await?;
        self.open = false;
        Ok(())
    }

    /// Rolls back. In a global transaction, the branch can then go on, even if a statement in here had failed.
    pub async fn rollback(mut self) -> sqlx::Result<()> {
        self.open = false;
        self.retreat().await
    }
}

impl<DB: XaDatabase> Drop for XaTransaction<'_, DB> {
    fn drop(&mut self) {
        if self.open {
            self.start_retreat();
        }
    }
}

impl<DB: XaDatabase> Deref for XaTransaction<'_, DB> {
    type Target = XaConnection<DB>;

    fn deref(&self) -> &XaConnection<DB> {
        match &self.conn {
            Lent::Owned(conn) => conn,
            Lent::Borrowed(conn) => conn,
        }
    }
}

impl<DB: XaDatabase> DerefMut for XaTransaction<'_, DB> {
    fn deref_mut(&mut self) -> &mut XaConnection<DB> {
        match &mut self.conn {
            Lent::Owned(conn) => conn,
            Lent::Borrowed(conn) => conn,
        }
    }
}
