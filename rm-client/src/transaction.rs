//! Explicit local transactions.

use std::ops::{Deref, DerefMut};

use sqlx::SqlStr;

use crate::{AtConnection, AtDatabase};

/// A local transaction, or a savepoint in one. `&mut *tx` is a [`sqlx::Executor`]. Dropping it rolls back.
///
/// In a global transaction, its commit makes it one branch.
#[derive(Debug)]
pub struct AtTransaction<'c, DB: AtDatabase> {
    conn: Lent<'c, DB>,
    savepoint: Option<String>,
    open: bool,
}

#[derive(Debug)]
pub(crate) enum Lent<'c, DB: AtDatabase> {
    Owned(Box<AtConnection<DB>>),
    Borrowed(&'c mut AtConnection<DB>),
}

impl<'c, DB: AtDatabase> From<&'c mut AtConnection<DB>> for Lent<'c, DB> {
    fn from(conn: &'c mut AtConnection<DB>) -> Self {
        Self::Borrowed(conn)
    }
}

impl<'c, DB: AtDatabase> AtTransaction<'c, DB> {
    pub(crate) async fn begin(conn: Lent<'c, DB>, statement: Option<SqlStr>) -> sqlx::Result<Self> {
        let mut tx = Self { conn, savepoint: None, open: false };
        tx.savepoint = tx.enter(statement).await?;
        tx.open = true;
        Ok(tx)
    }

    /// Commits. If another global transaction holds one of its rows, it waits, and may fail with
    /// [`Error::Locked`](crate::Error::Locked). After an error, nothing of it stays.
    pub async fn commit(mut self) -> sqlx::Result<()> {
        let savepoint = self.savepoint.clone();
        self.leave(savepoint).await?;
        self.open = false;
        Ok(())
    }

    /// Rolls back.
    pub async fn rollback(mut self) -> sqlx::Result<()> {
        self.open = false;
        let savepoint = self.savepoint.take();
        self.retreat(savepoint).await
    }
}

impl<DB: AtDatabase> Drop for AtTransaction<'_, DB> {
    fn drop(&mut self) {
        if self.open {
            let savepoint = self.savepoint.take();
            self.start_retreat(savepoint);
        }
    }
}

impl<DB: AtDatabase> Deref for AtTransaction<'_, DB> {
    type Target = AtConnection<DB>;

    fn deref(&self) -> &AtConnection<DB> {
        match &self.conn {
            Lent::Owned(conn) => conn,
            Lent::Borrowed(conn) => conn,
        }
    }
}

impl<DB: AtDatabase> DerefMut for AtTransaction<'_, DB> {
    fn deref_mut(&mut self) -> &mut AtConnection<DB> {
        match &mut self.conn {
            Lent::Owned(conn) => conn,
            Lent::Borrowed(conn) => conn,
        }
    }
}
