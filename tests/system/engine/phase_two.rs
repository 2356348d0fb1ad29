//! Rollbacks that meet other people's changes, and changes of schema.

use tutti_rm::AtPool;
use tutti_tests::{Driver, TestDb, on_every_database};
use tutti_tm::{Progress, Transaction};

use super::{Bank, add, run, undo};

on_every_database!(
    an_outside_change_to_another_column_is_kept,
    a_stuck_branch_undoes_none_of_its_rows,
    a_row_that_somebody_put_back_is_not_overwritten,
    an_insert_that_somebody_refers_to_is_not_deleted,
    a_child_is_not_restored_without_its_parent,
    a_column_added_before_the_rollback_takes_its_default,
    missing_undo_rows_need_attention,
    another_instance_finishes_the_rollback,
    rollbacks_that_come_together_end_each_in_its_own_way,
);
tutti_tests::on_databases!([postgres, mysql, mariadb], an_undo_that_waits_for_a_row_holds_up_no_other);

const CARDS: &str = "CREATE TABLE cards (id BIGINT NOT NULL PRIMARY KEY, account BIGINT, \
                     FOREIGN KEY (account) REFERENCES accounts (id) ON DELETE CASCADE)";

async fn stuck(global: Transaction) -> String {
    let rollback = global.rollback().await;
    assert_eq!(rollback.progress, Progress::NeedsAttention, "{rollback}");
    rollback.reason
}

async fn an_outside_change_to_another_column_is_kept<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let global = bank.holding(&add(1, 1)).await;
    bank.db.execute("UPDATE accounts SET note = 'theirs' WHERE id = 1").await;
    undo(global).await;
    assert_eq!(bank.db.rows("SELECT balance, note FROM accounts WHERE id = 1").await, ["100|theirs"]);
}

async fn a_stuck_branch_undoes_none_of_its_rows<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let global = bank.begin().await;
    let mut tx = global.scope(bank.pool.begin()).await.unwrap();
    run(&mut *tx, &add(1, -10)).await.unwrap();
    run(&mut *tx, &add(2, 10)).await.unwrap();
    tx.commit().await.unwrap();
    // Back at its old value by chance: calling that undone would swallow the deposit.
    bank.db.execute(&add(1, 10)).await;
    let reason = stuck(global).await;
    assert!(reason.contains("accounts was changed by somebody else"), "{reason}");
    assert_eq!(bank.db.rows("SELECT balance FROM accounts ORDER BY id").await, ["100", "110", "100"]);
    assert_eq!(bank.tc.server.stats().await.locks, 2);
}

async fn a_row_that_somebody_put_back_is_not_overwritten<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let global = bank.holding("DELETE FROM accounts WHERE id = 1").await;
    bank.db.execute("INSERT INTO accounts (id, balance) VALUES (1, 7)").await;
    assert!(stuck(global).await.contains("was inserted by somebody else"));

    bank.db.execute("UPDATE accounts SET note = 'secret' WHERE id = 2").await;
    let global = bank.holding("DELETE FROM accounts WHERE id = 2").await;
    bank.db.execute("UPDATE accounts SET note = 'secret' WHERE id = 3").await;
    assert!(!stuck(global).await.contains("secret"), "a row value is in a reason that callers log");
    assert_eq!(bank.db.rows("SELECT * FROM accounts ORDER BY id").await, ["1|7|NULL", "3|100|secret"]);
}

async fn an_insert_that_somebody_refers_to_is_not_deleted<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let global = bank.holding("INSERT INTO accounts (id, balance) VALUES (4, 0)").await;
    bank.db.execute(CARDS).await;
    bank.db.execute("INSERT INTO cards VALUES (1, 4)").await;
    assert!(stuck(global).await.contains("cards"));
    assert_eq!(bank.db.int("SELECT count(*) FROM cards JOIN accounts ON accounts.id = account").await, 1);
}

async fn a_child_is_not_restored_without_its_parent<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    bank.db.execute(CARDS).await;
    bank.db.execute("INSERT INTO cards VALUES (1, 1)").await;
    let global = bank.holding("DELETE FROM cards").await;
    bank.db.execute("DELETE FROM accounts WHERE id = 1").await;
    assert!(stuck(global).await.contains("cards"));
    assert_eq!(bank.db.int("SELECT count(*) FROM cards").await, 0);
}

async fn a_column_added_before_the_rollback_takes_its_default<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let global = bank.holding(&add(1, 1)).await;
    global.scope(run(&bank.pool, "DELETE FROM accounts WHERE id = 2")).await.unwrap();
    bank.db.execute("ALTER TABLE accounts ADD COLUMN tier INT NOT NULL DEFAULT 5").await;
    bank.db.execute("UPDATE accounts SET tier = 9 WHERE id = 3").await;
    global.scope(run(&bank.pool, "DELETE FROM accounts WHERE id = 3")).await.unwrap();
    undo(global).await;
    assert_eq!(
        bank.db.rows("SELECT balance, tier FROM accounts ORDER BY id").await,
        ["100|5", "100|5", "100|9"]
    );
}

async fn missing_undo_rows_need_attention<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let global = bank.holding(&add(1, 1)).await;
    bank.db.execute("DELETE FROM tutti_undo").await;
    stuck(global).await;
    assert_eq!(bank.db.int("SELECT balance FROM accounts WHERE id = 1").await, 101);
}

async fn another_instance_finishes_the_rollback<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let global = bank.holding(&add(1, 1)).await;
    let Bank { db, tc, pool } = bank;
    drop(pool);
    let pool = AtPool::new(&tc.connect().await, db.pool::<DB>().await).await.unwrap();
    undo(global).await;
    assert_eq!(Bank { db, tc, pool }.balances().await, ["100"; 3]);
}

async fn rollbacks_that_come_together_end_each_in_its_own_way<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let rows = Vec::from_iter((10..40).map(|id| format!("({id}, {id})"))).join(", ");
    bank.db.execute(&format!("INSERT INTO accounts (id, balance) VALUES {rows}")).await;
    let before = bank.db.snapshot().await;
    for spoilt in [None, Some(21)] {
        let mut open = Vec::new();
        for id in 10..40 {
            let sql = match id % 5 {
                0 => format!("DELETE FROM accounts WHERE id = {id}"),
                2 => format!("INSERT INTO accounts (id, balance) VALUES (-{id}, 1)"),
                3 => format!("UPDATE accounts SET note = 'n{id}' WHERE id = {id}"),
                _ => add(id, id),
            };
            open.push(bank.holding(&sql).await);
        }
        if let Some(id) = spoilt {
            bank.db.execute(&add(id, 1)).await;
        }
        let endings = futures_util::future::join_all(open.into_iter().map(Transaction::rollback)).await;
        for (id, rollback) in (10..).zip(endings) {
            let expected = if Some(id) == spoilt { Progress::NeedsAttention } else { Progress::Done };
            assert_eq!(rollback.progress, expected, "{id}: {rollback}");
        }
        if let Some(id) = spoilt {
            bank.db.execute(&add(id, -id - 1)).await;
        }
        before.assert_same(&bank.db.snapshot().await);
    }
}

async fn an_undo_that_waits_for_a_row_holds_up_no_other<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let mut open = Vec::new();
    for id in 1..=3 {
        open.push(bank.holding(&add(id, 1)).await);
    }
    let outsider = AtPool::new(&bank.tc.client, bank.db.pool::<DB>().await).await.unwrap().local();
    let mut outsider = outsider.begin().await.unwrap();
    run(&mut *outsider, &add(2, 0)).await.unwrap();
    let xids: Vec<_> = open.iter().map(|global| global.xid().clone()).collect();
    drop(open);
    for xid in [&xids[0], &xids[2]] {
        assert_eq!(bank.tc.client.settled(xid).await.unwrap().state(), tutti_tm::v1::State::RolledBack);
    }
    assert_eq!(bank.db.rows("SELECT balance FROM accounts ORDER BY id").await, ["100", "101", "100"]);
    outsider.rollback().await.unwrap();
    assert_eq!(bank.balances().await, ["100"; 3]);
}
