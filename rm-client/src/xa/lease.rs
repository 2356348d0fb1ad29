//! A pooled connection that goes back to its pool only when it is known to be clean.

use std::ops::{Deref, DerefMut};

use sqlx::{Database, pool::PoolConnection};

/// Dropping it closes the connection, and the server then rolls back whatever is not prepared.
pub(super) struct Lease<DB: Database> {
    conn: PoolConnection<DB>,
    clean: bool,
}

impl<DB: Database> Lease<DB> {
    pub fn new(conn: PoolConnection<DB>) -> Self {
        Self { conn, clean: false }
    }

    /// Gives the connection back to the pool.
    pub fn release(mut self) {
        self.clean = true;
    }
}

impl<DB: Database> Drop for Lease<DB> {
    fn drop(&mut self) {
        if !self.clean {
            self.conn.close_on_drop();
        }
    }
}

impl<DB: Database> Deref for Lease<DB> {
    type Target = DB::Connection;

    fn deref(&self) -> &DB::Connection {
        &self.conn
    }
}

impl<DB: Database> DerefMut for Lease<DB> {
    fn deref_mut(&mut self) -> &mut DB::Connection {
        &mut self.conn
    }
}
