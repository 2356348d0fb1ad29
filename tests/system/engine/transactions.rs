//! Local transactions: savepoints, failures and cancellation.

use std::time::Duration;

use futures_util::FutureExt;
use sqlx::Executor;
use tutti_rm::Error;
use tutti_tests::{Driver, Kind, TestDb, on_databases, on_every_database};

use super::{Bank, add, ours, run, undo};

on_every_database!(
    nested_transactions_commit_and_undo_what_survived,
    a_savepoint_takes_back_its_locks,
    a_dropped_transaction_leaves_nothing,
    a_failed_statement_is_the_databases_own_error,
    transaction_control_works_as_text,
    dropping_a_write_at_any_point_leaves_it_whole_or_absent,
);
on_databases!([postgres, mysql, mariadb], a_cancelled_statement_spoils_its_transaction);
on_databases!([mysql, mariadb], nothing_runs_after_a_deadlock_has_ended_the_transaction);

async fn nested_transactions_commit_and_undo_what_survived<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    for commit in [false, true] {
        let global = bank.begin().await;
        let mut tx = global.scope(bank.pool.begin()).await.unwrap();
        run(&mut *tx, &add(1, 1)).await.unwrap();
        let mut kept = tx.begin().await.unwrap();
        run(&mut *kept, &add(1, 10)).await.unwrap();
        let mut dropped = kept.begin().await.unwrap();
        run(&mut *dropped, &add(2, 1)).await.unwrap();
        drop(dropped);
        kept.commit().await.unwrap();
        let mut undone = tx.begin().await.unwrap();
        run(&mut *undone, "DELETE FROM accounts").await.unwrap();
        undone.rollback().await.unwrap();
        let mut last = tx.begin().await.unwrap();
        run(&mut *last, &add(3, 1)).await.unwrap();
        drop(last);
        tx.commit().await.unwrap();
        if commit {
            global.commit().await.unwrap()
        } else {
            undo(global).await
        }
        assert_eq!(bank.balances().await, [if commit { "111" } else { "100" }, "100", "100"]);
    }
}

async fn a_savepoint_takes_back_its_locks<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let global = bank.begin().await;
    let mut tx = global.scope(bank.pool.begin()).await.unwrap();
    let script = "UPDATE accounts SET balance = 1 WHERE id = 1; SAVEPOINT a; \
                  UPDATE accounts SET balance = 2 WHERE id = 2; ROLLBACK TO SAVEPOINT A";
    tx.execute(script).await.unwrap();
    tx.commit().await.unwrap();
    assert_eq!(bank.tc.server.stats().await.locks, 1);
    undo(global).await;
    assert_eq!(bank.balances().await, ["100"; 3]);
}

async fn a_dropped_transaction_leaves_nothing<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let global = bank.begin().await;
    let work = async {
        let mut conn = bank.pool.acquire().await?;
        let mut tx = conn.begin().await?;
        run(&mut *tx, &add(1, 1)).await?;
        drop(tx);
        run(&mut conn, &add(2, 1)).await?;
        run(&mut *bank.pool.begin().await?, &add(3, 1)).await
    };
    global.scope(work).await.unwrap();
    global.commit().await.unwrap();
    assert_eq!(bank.balances().await, ["100", "101", "100"]);
}

async fn a_failed_statement_is_the_databases_own_error<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let global = bank.begin().await;
    let mut tx = global.scope(bank.pool.begin()).await.unwrap();
    run(&mut *tx, &add(1, 1)).await.unwrap();
    let error = run(&mut *tx, "INSERT INTO accounts (id, balance) VALUES (4, 0), (2, 0)").await.unwrap_err();
    assert!(error.as_database_error().unwrap().is_unique_violation(), "{error}");
    // PostgreSQL has given up the whole transaction, and its COMMIT would not say so.
    let survives = bank.db.kind != Kind::Postgres;
    assert_eq!(tx.commit().await.is_ok(), survives);
    global.commit().await.unwrap();
    assert_eq!(bank.balances().await, [if survives { "101" } else { "100" }, "100", "100"]);
}

async fn transaction_control_works_as_text<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let global = bank.begin().await;
    let script = "BEGIN; UPDATE accounts SET balance = 1 WHERE id = 1; COMMIT; \
                  BEGIN; UPDATE accounts SET balance = 2 WHERE id = 2; ROLLBACK; \
                  UPDATE accounts SET balance = 3 WHERE id = 3;";
    global.scope(bank.pool.execute(script)).await.unwrap();
    let unfinished = bank.pool.execute("BEGIN; UPDATE accounts SET balance = 0");
    assert!(matches!(ours(global.scope(unfinished).await.map(drop)), Error::Refused(_)));
    let smuggled = bank.pool.begin_with("BEGIN; DELETE FROM accounts");
    assert!(matches!(ours(global.scope(smuggled).await), Error::Refused(_)));
    assert_eq!(bank.db.rows("SELECT balance FROM accounts ORDER BY id").await, ["1", "100", "3"]);
    undo(global).await;
    assert_eq!(bank.balances().await, ["100"; 3]);
}

async fn dropping_a_write_at_any_point_leaves_it_whole_or_absent<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let sql = "UPDATE accounts SET balance = balance + 1";
    undo(bank.holding(sql).await).await;
    for polls in 1.. {
        let global = bank.begin().await;
        let mut write = Box::pin(global.scope(run(&bank.pool, sql)));
        let mut left = polls;
        let limited = std::future::poll_fn(|cx| match write.poll_unpin(cx).map(Some) {
            std::task::Poll::Pending => {
                left -= 1;
                if left == 0 { None.into() } else { std::task::Poll::Pending }
            }
            done => done,
        });
        let finished = limited.await;
        drop(write);
        undo(global).await;
        // The next user of the connection must not commit what was dropped.
        run(&bank.pool.local(), &add(1, 0)).await.unwrap();
        tutti_tests::eventually("no undo row is left", async || bank.db.undo_rows().await == 0).await;
        assert_eq!(bank.balances().await, ["100"; 3], "dropped after {polls} polls");
        if let Some(result) = finished {
            return assert_eq!(result.unwrap(), 3);
        }
    }
}

async fn a_cancelled_statement_spoils_its_transaction<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let mut blocker = bank.pool.local().begin().await.unwrap();
    run(&mut *blocker, &add(2, 0)).await.unwrap();
    let global = bank.begin().await;
    let mut tx = global.scope(bank.pool.begin()).await.unwrap();
    run(&mut *tx, &add(1, 1)).await.unwrap();
    tokio::time::timeout(Duration::from_millis(300), run(&mut *tx, &add(2, 1))).await.unwrap_err();
    blocker.rollback().await.unwrap();
    assert!(matches!(ours(run(&mut *tx, &add(3, 1)).await), Error::Spoiled(_)));
    assert!(matches!(ours(tx.commit().await), Error::Spoiled(_)));
    global.commit().await.unwrap();
    assert_eq!(bank.balances().await, ["100"; 3]);
}

async fn nothing_runs_after_a_deadlock_has_ended_the_transaction<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let global = bank.begin().await;
    let barrier = tokio::sync::Barrier::new(2);
    let cross = async |first, second| {
        let mut tx = bank.pool.begin().await.unwrap();
        run(&mut *tx, &add(first, 1)).await.unwrap();
        barrier.wait().await;
        if run(&mut *tx, &add(second, 1)).await.is_err() {
            assert!(matches!(ours(run(&mut *tx, &add(3, 1)).await), Error::Spoiled(_)));
        }
        tx.commit().await.is_ok()
    };
    let (one, other) = global.scope(async { tokio::join!(cross(1, 2), cross(2, 1)) }).await;
    assert_ne!(one, other);
    global.commit().await.unwrap();
    assert_eq!(bank.balances().await, ["101", "101", "100"]);
}
