//! Work that is dropped, fails half-way or has to wait leaves nothing behind for the next statement.

use std::time::Duration;

use futures_util::FutureExt;
use sqlx::{Executor, MySql, mysql::MySqlPoolOptions};
use tutti_rm::{AtPool, Error};
use tutti_tests::{Driver, Kind, TestDb, on_databases, on_every_database};
use tutti_tm::TxError;

use super::{Bank, add, ours, run, undo};

on_every_database!(a_dropped_commit_rolls_the_global_transaction_back, half_a_text_is_never_committed);
on_databases!([postgres, sqlite], a_connection_still_rolls_back_after_a_dropped_commit);
on_databases!([mysql, mariadb], kind: a_failed_begin_leaves_no_transaction, a_text_keeps_its_session_while_it_waits);

async fn a_dropped_commit_rolls_the_global_transaction_back<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let (holder, waiter) = (bank.holding(&add(1, 1)).await, bank.begin().await);
    let mut tx = waiter.scope(bank.pool.begin()).await.unwrap();
    run(&mut *tx, &add(1, 10)).await.unwrap();
    tokio::select! {
        result = tx.commit() => panic!("it did not wait: {result:?}"),
        () = bank.someone_waits() => {}
    }
    holder.commit().await.unwrap();
    assert!(matches!(waiter.commit().await, Err(TxError::RolledBack(_))));
    assert_eq!(bank.balances().await, ["101", "100", "100"]);
}

async fn half_a_text_is_never_committed<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let holder = bank.holding(&add(2, 1)).await;
    let mut tx = bank.pool.local().begin().await.unwrap();
    let text = "UPDATE accounts SET balance = balance - 5 WHERE id = 1; \
                SELECT balance FROM accounts WHERE id = 2 FOR UPDATE; \
                UPDATE accounts SET balance = balance + 5 WHERE id = 3";
    tokio::select! {
        _ = tx.execute(text) => panic!("it did not wait"),
        () = bank.someone_waits() => {}
    }
    assert!(matches!(ours(tx.commit().await), Error::Spoiled(_)));
    undo(holder).await;
    assert_eq!(bank.balances().await, ["100"; 3]);
}

async fn a_connection_still_rolls_back_after_a_dropped_commit<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let mut conn = bank.pool.local().acquire().await.unwrap();
    for _ in 0..5 {
        let mut tx = conn.begin().await.unwrap();
        // It matches no row, so the commit goes straight to the database.
        run(&mut *tx, &add(9, 1)).await.unwrap();
        let mut commit = Box::pin(tx.commit());
        commit.as_mut().now_or_never();
        // The database commits, and nobody hears of it.
        tokio::time::sleep(Duration::from_millis(20)).await;
        drop(commit);
        run(&mut *conn.begin().await.unwrap(), &add(2, 1)).await.unwrap();
        let row = DB::query("SELECT balance FROM accounts WHERE id = 2", &[]).fetch_one(&mut conn).await;
        assert_eq!(DB::int(&row.unwrap(), 0), 100);
    }
}

async fn a_failed_begin_leaves_no_transaction(kind: Kind) {
    let bank = Bank::<MySql>::open(TestDb::new(kind).await).await;
    let single = MySqlPoolOptions::new().max_connections(1).connect(&bank.db.url).await.unwrap();
    let pool = AtPool::new(&bank.tc.client, single).await.unwrap();
    // PostgreSQL's order, in which the second statement fails here.
    pool.begin_with("BEGIN; SET TRANSACTION ISOLATION LEVEL SERIALIZABLE").await.unwrap_err();
    run(pool.plain(), &add(1, 1)).await.unwrap();
    assert_eq!(bank.balances().await, ["101", "100", "100"]);
}

async fn a_text_keeps_its_session_while_it_waits(kind: Kind) {
    let bank = Bank::<MySql>::open(TestDb::new(kind).await).await;
    let (holder, local) = (bank.holding(&add(1, 1)).await, bank.pool.local());
    // With others idle, a connection that is given back is not the next to be lent.
    let plain = bank.pool.plain();
    drop(tokio::try_join!(plain.acquire(), plain.acquire(), plain.acquire()).unwrap());
    let text = "SET @n = 7; UPDATE accounts SET balance = balance + COALESCE(@n, 0) WHERE id = 1";
    let decide = async {
        bank.someone_waits().await;
        undo(holder).await;
    };
    tokio::join!(local.execute(text), decide).0.unwrap();
    assert_eq!(bank.balances().await, ["107", "100", "100"]);
}
