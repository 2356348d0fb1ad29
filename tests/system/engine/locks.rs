//! Global locks, as statements meet them.

use std::time::Duration;

use sqlx::pool::PoolOptions;
use tutti_rm::{AtOptions, AtPool, Error};
use tutti_tests::{Driver, TestDb, on_databases, on_every_database};

use super::{Bank, add, ours, run, undo};

on_every_database!(
    an_autocommit_write_waits_and_sees_the_outcome,
    a_waiter_holds_no_connection,
    a_wait_ends_in_an_error_that_names_the_holder,
    a_cycle_of_waiters_fails_the_youngest,
    an_explicit_transaction_waits_in_place,
    an_explicit_waiter_gives_way_to_a_blocked_holder,
    a_vacated_unique_value_stays_free_for_the_rollback,
    a_parent_stays_for_a_child_that_may_come_back,
);
on_databases!([postgres, mysql, mariadb], a_locking_read_returns_only_decided_rows);

async fn an_autocommit_write_waits_and_sees_the_outcome<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let double = "UPDATE accounts SET balance = balance * 2 WHERE id = 1";
    let (holder, waiter) = (bank.holding(&add(1, 5)).await, bank.begin().await);
    let decide = async {
        bank.someone_waits().await;
        holder.commit().await.unwrap();
    };
    assert_eq!(tokio::join!(waiter.scope(run(&bank.pool, double)), decide).0.unwrap(), 1);
    waiter.commit().await.unwrap();

    let (holder, local) = (bank.holding(&add(1, 5)).await, bank.pool.local());
    let decide = async {
        bank.someone_waits().await;
        undo(holder).await;
    };
    assert_eq!(tokio::join!(run(&local, double), decide).0.unwrap(), 1);
    assert_eq!(bank.balances().await, ["420", "100", "100"]);
}

async fn a_waiter_holds_no_connection<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let single = PoolOptions::<DB>::new().max_connections(1).connect(&bank.db.url).await.unwrap();
    let pool = AtPool::new(&bank.tc.client, single).await.unwrap();
    let (holder, waiter) = (bank.holding(&add(1, 1)).await, bank.begin().await);
    let finish = async {
        bank.someone_waits().await;
        holder.scope(run(&pool, &add(2, 1))).await.unwrap();
        holder.commit().await.unwrap();
    };
    let sql = add(1, 10);
    tokio::join!(waiter.scope(run(&pool, &sql)), finish).0.unwrap();
    waiter.commit().await.unwrap();
    assert_eq!(bank.balances().await, ["111", "101", "100"]);
}

async fn a_wait_ends_in_an_error_that_names_the_holder<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open_with(db, AtOptions::new().lock_wait(Duration::from_millis(100))).await;
    let (holder, waiter) = (bank.holding(&add(1, 1)).await, bank.begin().await);
    let error = waiter.scope(run(&bank.pool, "UPDATE accounts SET balance = 0")).await.unwrap_err();
    assert_eq!(error.as_database_error().unwrap().code().as_deref(), Some("40001"));
    let Some(Error::Locked { table, holder: named, deadlock: false, .. }) = Error::of(&error) else {
        panic!("{error}")
    };
    assert!(table.ends_with("accounts"), "{table}");
    assert_eq!(named.as_deref(), Some(holder.xid().as_str()));
    waiter.commit().await.unwrap();
    undo(holder).await;
    assert_eq!(bank.balances().await, ["100"; 3]);
}

async fn a_cycle_of_waiters_fails_the_youngest<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let (older, younger) = (bank.holding(&add(1, 1)).await, bank.holding(&add(2, 10)).await);
    let close_cycle = async {
        bank.someone_waits().await;
        let error = ours(younger.scope(run(&bank.pool, &add(1, 10))).await);
        assert!(matches!(error, Error::Locked { deadlock: true, .. }), "{error}");
        undo(younger).await;
    };
    let sql = add(2, 1);
    tokio::join!(older.scope(run(&bank.pool, &sql)), close_cycle).0.unwrap();
    older.commit().await.unwrap();
    assert_eq!(bank.balances().await, ["101", "101", "100"]);
}

async fn an_explicit_transaction_waits_in_place<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    for holder_commits in [false, true] {
        let (holder, waiter) = (bank.holding(&add(1, 1)).await, bank.begin().await);
        let mut tx = waiter.scope(bank.pool.begin()).await.unwrap();
        run(&mut *tx, &add(1, 10)).await.unwrap();
        let decide = async {
            bank.someone_waits().await;
            if holder_commits { holder.commit().await.unwrap() } else { undo(holder).await }
        };
        match tokio::join!(tx.commit(), decide).0 {
            Ok(()) => assert!(holder_commits, "it built on a change that was undone"),
            failed => {
                assert!(matches!(ours(failed), Error::Locked { deadlock: true, .. }) && !holder_commits)
            }
        }
        waiter.commit().await.unwrap();
    }
    assert_eq!(bank.balances().await, ["111", "100", "100"]);
}

async fn an_explicit_waiter_gives_way_to_a_blocked_holder<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let (holder, waiter) = (bank.holding(&add(1, 1)).await, bank.begin().await);
    let mut tx = waiter.scope(bank.pool.begin()).await.unwrap();
    run(&mut *tx, "UPDATE accounts SET balance = 0").await.unwrap();
    let go_on = async {
        bank.someone_waits().await;
        holder.scope(run(&bank.pool, &add(2, 1))).await.unwrap();
    };
    assert!(matches!(ours(tokio::join!(tx.commit(), go_on).0), Error::Locked { deadlock: true, .. }));
    undo(waiter).await;
    holder.commit().await.unwrap();
    assert_eq!(bank.balances().await, ["101", "101", "100"]);
}

async fn a_vacated_unique_value_stays_free_for_the_rollback<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    bank.db.execute("UPDATE accounts SET note = 'main' WHERE id = 1").await;
    let (holder, local) =
        (bank.holding("UPDATE accounts SET note = NULL WHERE id = 1").await, bank.pool.local());
    let decide = async {
        bank.someone_waits().await;
        undo(holder).await;
    };
    let error =
        tokio::join!(run(&local, "UPDATE accounts SET note = 'main' WHERE id = 2"), decide).0.unwrap_err();
    assert!(error.as_database_error().unwrap().is_unique_violation(), "{error}");
    assert_eq!(bank.db.int("SELECT id FROM accounts WHERE note = 'main'").await, 1);
}

async fn a_parent_stays_for_a_child_that_may_come_back<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let cards = "CREATE TABLE cards (id BIGINT NOT NULL PRIMARY KEY, account BIGINT, FOREIGN KEY (account) REFERENCES accounts (id))";
    bank.db.execute(cards).await;
    bank.db.execute("INSERT INTO cards VALUES (1, 1)").await;
    let (holder, local) = (bank.holding("DELETE FROM cards WHERE id = 1").await, bank.pool.local());
    // Neither changing the parent nor referring to it has to wait.
    run(&local, &add(1, 1)).await.unwrap();
    run(&local, "INSERT INTO cards VALUES (2, 1)").await.unwrap();
    run(&local, "DELETE FROM cards WHERE id = 2").await.unwrap();
    let decide = async {
        bank.someone_waits().await;
        undo(holder).await;
    };
    let error = tokio::join!(run(&local, "DELETE FROM accounts WHERE id = 1"), decide).0.unwrap_err();
    assert!(error.to_string().to_lowercase().contains("foreign key"), "{error}");
    assert_eq!(bank.balances().await, ["101", "100", "100"]);
}

async fn a_locking_read_returns_only_decided_rows<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let read = || DB::query("SELECT balance FROM accounts WHERE id = 1 FOR UPDATE", &[]);
    for explicit in [false, true] {
        let (holder, reader) = (bank.holding(&add(1, 1)).await, bank.begin().await);
        assert_eq!(DB::int(&holder.scope(read().fetch_one(&bank.pool)).await.unwrap(), 0), 101);
        let reading = async {
            if explicit {
                read().fetch_one(&mut *bank.pool.begin().await?).await
            } else {
                read().fetch_one(&bank.pool).await
            }
        };
        let decide = async {
            bank.someone_waits().await;
            undo(holder).await;
        };
        assert_eq!(DB::int(&tokio::join!(reader.scope(reading), decide).0.unwrap(), 0), 100);
        reader.commit().await.unwrap();
    }
    assert_eq!(bank.balances().await, ["100"; 3]);
}
