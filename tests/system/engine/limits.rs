//! What users meet at the coordinator's limits.

use std::time::Duration;

use tutti_rm::{AtOptions, Error};
use tutti_tc::core::Limits;
use tutti_tests::{Driver, TestDb, TestTc, on_databases, on_every_database};
use tutti_tm::TxError;

use super::{Bank, add, ours, run, undo};
use crate::tm::assert_limit;

on_every_database!(too_many_transactions, too_many_branches, too_many_locks, too_many_waiters);
on_databases!([sqlite], too_many_keys_in_one_branch);

/// A lock wait outlasts the test, so a request that waited instead of being refused would fail it.
async fn limited<DB: Driver>(db: TestDb, limits: Limits) -> Bank<DB> {
    let tc = TestTc::start_with(|config| config.limits = limits).await;
    Bank::open_at(tc, db, AtOptions::new().lock_wait(Duration::from_secs(3600))).await
}

/// Tries `sql` alone, and in an explicit transaction.
async fn assert_refused<DB: Driver>(bank: &Bank<DB>, sql: &str, what: &str) {
    let autocommit = ours(run(&bank.pool, sql).await);
    let mut tx = bank.pool.begin().await.unwrap();
    run(&mut *tx, sql).await.unwrap();
    for error in [autocommit, ours(tx.commit().await)] {
        let Error::Coordinator(error) = error else { panic!("{error:?}") };
        assert_limit(&error, what);
    }
}

async fn too_many_transactions<DB: Driver>(db: TestDb) {
    let bank = limited::<DB>(db, Limits { max_transactions: 2, ..Limits::default() }).await;
    let (kept, undone) = (bank.holding(&add(1, 1)).await, bank.holding(&add(2, 1)).await);
    let sql = add(3, 1);
    let refused = bank.tc.client.transaction("third", run(&bank.pool, &sql)).await;
    let Err(TxError::NotBegun(error)) = refused else { panic!("{refused:?}") };
    assert_limit(&error, "open transactions");
    assert_eq!(tonic::Status::from(TxError::NotBegun(error)).code(), tonic::Code::ResourceExhausted);
    kept.commit().await.unwrap();
    undo(undone).await;
    assert_eq!(bank.balances().await, ["101", "100", "100"]);
    bank.tc.client.transaction("third", run(&bank.pool, &sql)).await.unwrap();
}

async fn too_many_branches<DB: Driver>(db: TestDb) {
    let bank = limited::<DB>(db, Limits { max_branches: 1, ..Limits::default() }).await;
    let (kept, undone) = (bank.holding(&add(1, 1)).await, bank.holding(&add(2, 1)).await);
    for global in [&kept, &undone] {
        global.scope(assert_refused(&bank, &add(3, 1), "branches")).await;
    }
    kept.commit().await.unwrap();
    undo(undone).await;
    assert_eq!(bank.balances().await, ["101", "100", "100"]);
}

async fn too_many_locks<DB: Driver>(db: TestDb) {
    let bank = limited::<DB>(db, Limits { max_locks: 2, ..Limits::default() }).await;
    let (kept, undone) = (bank.holding(&add(1, 1)).await, bank.holding(&add(2, 1)).await);
    kept.scope(assert_refused(&bank, &add(3, 1), "global locks")).await;
    undo(undone).await;
    kept.commit().await.unwrap();
    assert_eq!(bank.balances().await, ["101", "100", "100"]);
}

async fn too_many_waiters<DB: Driver>(db: TestDb) {
    let bank = limited::<DB>(db, Limits { max_waiters: 1, ..Limits::default() }).await;
    let (holder, waiter, late) = (bank.holding(&add(1, 1)).await, bank.begin().await, bank.begin().await);
    let crowd = async {
        bank.someone_waits().await;
        late.scope(assert_refused(&bank, &add(1, 1000), "waiting for locks")).await;
        tutti_tm::local(assert_refused(&bank, &add(1, 1000), "waiting for locks")).await;
        late.commit().await.unwrap();
        undo(holder).await;
    };
    let sql = add(1, 10);
    tokio::join!(waiter.scope(run(&bank.pool, &sql)), crowd).0.unwrap();
    waiter.commit().await.unwrap();
    assert_eq!(bank.balances().await, ["110", "100", "100"]);
}

/// The engine counts the keys, so one database is enough.
async fn too_many_keys_in_one_branch<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    // Ten keys a row.
    let columns: String = ('a'..='i').map(|name| format!(", {name} INTEGER UNIQUE")).collect();
    bank.db.execute(&format!("CREATE TABLE numbers (n INTEGER PRIMARY KEY{columns})")).await;
    let global = bank.tc.client.begin(tutti_tm::Options::new("big").timeout(Duration::from_secs(600))).await;
    let global = global.unwrap();
    let fill = "WITH RECURSIVE up (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM up WHERE n < 100000) \
                INSERT INTO numbers SELECT n, n, n, n, n, n, n, n, n, n FROM up";
    global.scope(run(&bank.pool, &add(1, 1))).await.unwrap();
    let error = ours(global.scope(run(&bank.pool, fill)).await);
    assert!(matches!(&error, Error::Refused(it) if it.cause.contains("1000000 global locks")), "{error}");
    global.commit().await.unwrap();
    assert_eq!(bank.balances().await, ["101", "100", "100"]);
    assert_eq!(bank.db.int("SELECT count(*) FROM numbers").await, 0);
}
