//! A coordinator inside the test's process.

use tempfile::TempDir;
use tutti_rm::{AtDatabase, AtPool};
use tutti_test::{Config, Coordinator, Server, settle};
use tutti_tm::Client;

use crate::{PATIENCE, TestDb};

/// A real coordinator on a free port, with a temporary store, and a client of it, which is nobody's default.
pub struct TestTc {
    /// The coordinator.
    pub server: Server,
    /// A connected client.
    pub client: Client,
    _folder: TempDir,
}

impl TestTc {
    /// Starts one with the default settings.
    pub async fn start() -> Self {
        Self::start_with(|_| {}).await
    }

    /// Starts one with some settings changed.
    pub async fn start_with(change: impl FnOnce(&mut Config)) -> Self {
        let Coordinator { server, client, folder, .. } = Coordinator::start_with(change).await;
        Self { server, client, _folder: folder }
    }

    /// Another client, as another service would have.
    pub async fn connect(&self) -> Client {
        Client::connect(&self.server.url()).await.unwrap()
    }

    /// A new pool on `db`, wrapped with the default options.
    pub async fn at_pool<DB: AtDatabase>(&self, db: &TestDb) -> AtPool<DB> {
        AtPool::new(&self.client, db.pool().await).await.unwrap()
    }

    /// Waits until no transaction is open and no lock is held, and then requires empty undo tables.
    pub async fn settled(&self, databases: &[&TestDb]) {
        settle(&self.server, PATIENCE).await.unwrap();
        for db in databases {
            assert_eq!(db.undo_rows().await, 0, "undo rows outlived their transactions");
        }
    }
}
