//! An update images only the columns that it can change.

use tutti_tests::{Driver, TestDb, on_every_database};

use super::{Bank, add, run, undo};

on_every_database!(an_update_is_undone_beside_columns_that_it_leaves_alone, a_column_may_take_anothers_name);

const ROWS: &str = "SELECT id, balance, note, story, draft FROM accounts ORDER BY id";

async fn with_texts<DB: Driver>(db: TestDb) -> Bank<DB> {
    let bank = Bank::open(db).await;
    for column in ["story", "draft"] {
        bank.db.execute(&format!("ALTER TABLE accounts ADD {column} TEXT")).await;
        bank.db.execute(&format!("UPDATE accounts SET {column} = '{}'", column.repeat(500))).await;
    }
    bank
}

async fn an_update_is_undone_beside_columns_that_it_leaves_alone<DB: Driver>(db: TestDb) {
    let bank = with_texts::<DB>(db).await;
    let before = bank.db.rows(ROWS).await;
    for sql in [
        "UPDATE accounts SET balance = 1 WHERE id = 1",
        "UPDATE accounts SET story = draft, balance = length(draft)",
        "UPDATE accounts SET DRAFT = NULL, note = 'n' WHERE id = 2",
        "UPDATE accounts SET story = 'new' WHERE story <> 'new'",
        "UPDATE accounts SET id = id + 10, balance = 0",
    ] {
        let (alone, together) = (bank.holding(sql).await, bank.begin().await);
        assert_ne!(bank.db.rows(ROWS).await, before, "{sql}");
        undo(alone).await;
        assert_eq!(bank.db.rows(ROWS).await, before, "{sql}");

        let mut tx = together.scope(bank.pool.begin()).await.unwrap();
        for sql in [&add(1, 5), sql] {
            run(&mut *tx, sql).await.unwrap();
        }
        tx.commit().await.unwrap();
        undo(together).await;
        assert_eq!(bank.db.rows(ROWS).await, before, "{sql}");
    }
}

/// The column that a statement's plan left out is now the one that it writes.
async fn a_column_may_take_anothers_name<DB: Driver>(db: TestDb) {
    let bank = with_texts::<DB>(db).await;
    let sql = "UPDATE accounts SET story = 'new' WHERE id = 1";
    undo(bank.holding(sql).await).await;
    for (from, to) in [("id", "number"), ("story", "other"), ("draft", "story"), ("balance", "id")] {
        bank.db.execute(&format!("ALTER TABLE accounts RENAME COLUMN {from} TO {to}")).await;
    }
    bank.db.execute("UPDATE accounts SET id = 4 - number").await;
    let rows = "SELECT * FROM accounts ORDER BY number";
    let before = bank.db.rows(rows).await;
    let global = bank.holding(sql).await;
    assert_ne!(bank.db.rows(rows).await, before);
    undo(global).await;
    assert_eq!(bank.db.rows(rows).await, before);
}
