//! The settings of an [`AtPool`].

use std::time::Duration;

use sqlx::Pool;
use tutti_tm::Client;

use crate::{AtDatabase, AtPool};

/// Settings for wrapping a pool. The defaults suit most services.
#[derive(Debug, Clone)]
#[must_use]
pub struct AtOptions {
    pub(crate) lock_wait: Duration,
    pub(crate) max_undo_bytes: usize,
    pub(crate) create_tables: bool,
    pub(crate) phase_two_timeout: Duration,
}

impl Default for AtOptions {
    fn default() -> Self {
        Self {
            lock_wait: Duration::from_secs(10),
            max_undo_bytes: 256 << 20,
            create_tables: true,
            phase_two_timeout: Duration::from_secs(30),
        }
    }
}

impl AtOptions {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// How long one statement or commit waits for global locks. Ten seconds by default; an hour at most.
    pub fn lock_wait(self, wait: Duration) -> Self {
        Self { lock_wait: wait.min(Duration::from_secs(3600)), ..self }
    }

    /// The largest undo record of one local transaction; a larger one is refused. 256 MiB by default.
    pub fn max_undo_bytes(self, max_undo_bytes: usize) -> Self {
        Self { max_undo_bytes, ..self }
    }

    /// Whether to create Tutti's tables if they are missing, as is the default. Turn it off if your
    /// migrations run [`AtPool::ddl`].
    pub fn create_tables(self, create_tables: bool) -> Self {
        Self { create_tables, ..self }
    }

    /// How long phase two waits for the database before it gives the connection up and starts again. An undo
    /// that runs out of time gets twice as long each time. Thirty seconds by default; one at least.
    pub fn phase_two_timeout(self, timeout: Duration) -> Self {
        Self { phase_two_timeout: timeout.max(Duration::from_secs(1)), ..self }
    }

    /// As [`AtPool::new`], with these settings.
    pub async fn wrap<DB: AtDatabase>(self, client: &Client, pool: Pool<DB>) -> sqlx::Result<AtPool<DB>> {
        AtPool::open(client, pool, self).await
    }
}
