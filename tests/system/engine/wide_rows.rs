//! An update images only the columns that it can change.

use tutti_tests::{Driver, TestDb, on_every_database};

use super::{Bank, add, run, undo};

on_every_database!(an_update_is_undone_beside_columns_that_it_leaves_alone, a_column_may_take_anothers_name);
tutti_tests::on_databases!([mysql], an_index_that_covers_the_imaged_columns_is_not_scanned);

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

async fn an_index_that_covers_the_imaged_columns_is_not_scanned<DB: Driver>(db: TestDb) {
    let rows =
        Vec::from_iter((1..=20_000).map(|id| format!("({id}, {id} % 50, REPEAT('x', 500))"))).join(",");
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT, story TEXT, KEY (n))").await;
    db.execute(&format!("INSERT INTO t VALUES {rows}; ANALYZE TABLE t")).await;
    let bank = Bank::<DB>::open(db).await;
    let mut other = bank.pool.local().begin().await.unwrap();
    run(&mut *other, "UPDATE t SET story = '' WHERE id = 9020").await.unwrap();
    let update = run(&bank.pool, "UPDATE t SET n = n + 0 WHERE id BETWEEN 1 AND 9000");
    assert_eq!(bank.tc.client.transaction("range", update).await.unwrap(), 9000);
}
