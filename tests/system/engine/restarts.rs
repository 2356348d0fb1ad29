//! A coordinator that stops, and comes back at another address.

use std::time::Duration;

use tempfile::TempDir;
use tutti_rm::{AtOptions, AtPool, Error};
use tutti_tc::{
    Server,
    core::{TxId, record::Record},
    store::{EmbeddedStore, Store, StoreError},
};
use tutti_tests::{Driver, TestDb, eventually, on_databases, on_every_database};
use tutti_tm::{
    Client, Options, TxError,
    v1::{Outcome, State},
};

use super::{Bank, add, ours, run, undo};
use crate::tm::session::{Directory, config};

on_every_database!(open_transactions_follow_the_coordinator_to_another_address);
on_databases!([postgres, sqlite], whichever_write_of_the_store_fails_the_caller_was_told_the_truth);

async fn assert_settles(server: &Server, db: &TestDb, balances: [i64; 3]) {
    eventually("all is settled", async || server.stats().await.open_transactions == 0).await;
    assert_eq!((server.stats().await.locks, db.undo_rows().await), (0, 0));
    assert_eq!(db.rows("SELECT balance FROM accounts ORDER BY id").await, balances.map(|it| it.to_string()));
}

async fn open_transactions_follow_the_coordinator_to_another_address<DB: Driver>(db: TestDb) {
    let Bank { db, .. } = Bank::<DB>::open(db).await;
    let (folder, directory) = (TempDir::new().unwrap(), Directory::default());
    let old = directory.start_server(&folder).await;
    let owner = Client::with_resolver(directory.clone()).connect().await.unwrap();
    let service = Client::with_resolver(directory.clone()).connect().await.unwrap();
    let impatient = AtOptions::new().lock_wait(Duration::from_millis(50));
    let pool = impatient.wrap(&service, db.pool::<DB>().await).await.unwrap();
    let (kept, undone) = (owner.begin("kept").await.unwrap(), owner.begin("undone").await.unwrap());
    service.join(kept.xid().clone(), run(&pool, &add(1, 1))).await.unwrap();
    service.join(undone.xid().clone(), run(&pool, &add(2, 1))).await.unwrap();

    // Bound while the old one is, so that it cannot get the same port.
    let elsewhere = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let old_url = old.url();
    old.stop().await;
    let new = Server::start(tutti_tc::Config { listen: elsewhere, ..config(&folder) }).await.unwrap();
    assert_ne!(new.url(), old_url);
    directory.point_to(&new);

    assert!(matches!(ours(run(&pool.local(), &add(2, 50)).await), Error::Locked { .. }));
    // Its XID still spells the old address.
    service.join(kept.xid().clone(), run(&pool, &add(3, 1))).await.unwrap();
    kept.commit().await.unwrap();
    undo(undone).await;
    assert_settles(&new, &db, [101, 100, 101]).await;
}

/// Loses the write that holds a certain record.
struct Failing {
    store: EmbeddedStore,
    records_left: usize,
}

impl Store for Failing {
    fn load(&mut self) -> Result<Vec<Record>, StoreError> {
        self.store.load()
    }

    fn write(&mut self, records: Vec<Record>) -> Result<(), StoreError> {
        let left = self.records_left.checked_sub(records.len());
        self.records_left = left.ok_or_else(|| std::io::Error::other("as the test asked"))?;
        self.store.write(records)
    }

    fn outcome(&mut self, tx: TxId) -> Result<Option<Outcome>, StoreError> {
        self.store.outcome(tx)
    }

    fn expire(&mut self, _: u64, _: u64) -> Result<(), StoreError> {
        Ok(())
    }
}

async fn whichever_write_of_the_store_fails_the_caller_was_told_the_truth<DB: Driver>(db: TestDb) {
    let Bank { db, .. } = Bank::<DB>::open(db).await;
    let mut balance = 100;
    // The opening and two branches, the decision, each undo of a rollback, and the outcome.
    for (commits, records_left) in (0..5).map(|n| (true, n)).chain((3..7).map(|n| (false, n))) {
        let (folder, directory) = (TempDir::new().unwrap(), Directory::default());
        let path = folder.path().to_owned();
        let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
        let open = move || Ok(Failing { store: EmbeddedStore::open(&path, now)?, records_left });
        let failing = Server::start_with(config(&folder), open).await.unwrap();
        directory.point_to(&failing);
        let tc = Client::with_resolver(directory.clone()).connect().await.unwrap();
        let pool = AtPool::new(&tc, db.pool::<DB>().await).await.unwrap();
        let body = async {
            run(&pool, &add(1, 1)).await?;
            run(&pool, &add(2, -1)).await?;
            if commits { Ok(()) } else { Err(sqlx::Error::RowNotFound) }
        };
        let restart = async {
            failing.run_until(std::future::pending()).await.expect_err("its store failed");
            directory.start_server(&folder).await
        };
        let (told, server) = tokio::join!(tc.transaction(Options::new("transfer"), body), restart);
        match told {
            Ok(()) => balance += 1,
            Err(TxError::Unknown { xid, .. }) => {
                balance += i64::from(tc.settled(&xid).await.unwrap().state() == State::Committed);
            }
            // Only a transaction whose first branch was never stored is lost.
            Err(error) => assert!(!commits || records_left < 2, "{error:?}"),
        }
        assert_settles(&server, &db, [balance, 200 - balance, 100]).await;
    }
    assert!(balance >= 103, "{balance}");
}
