//! Knowing in advance what would be refused.

use tutti_rm::Error;
use tutti_tests::{Driver, Kind, TestDb, on_every_database};

use super::{Bank, ours, run};

on_every_database!(
    a_check_agrees_with_a_run_and_changes_nothing,
    tables_are_listed_with_what_they_cannot_take
);

/// Adds `cards`, whose delete trigger writes another table, and to which deletes of accounts cascade.
async fn add_cards(db: &TestDb) {
    db.execute(
        "CREATE TABLE cards (id BIGINT PRIMARY KEY, account BIGINT, \
         FOREIGN KEY (account) REFERENCES accounts (id) ON DELETE CASCADE)",
    )
    .await;
    let refund = "UPDATE accounts SET balance = balance + 1;";
    let body = if db.kind == Kind::Postgres {
        let function = format!("$$ BEGIN {refund} RETURN OLD; END $$");
        db.execute(&format!("CREATE FUNCTION refund() RETURNS trigger LANGUAGE plpgsql AS {function}")).await;
        "EXECUTE FUNCTION refund()".to_owned()
    } else {
        format!("BEGIN {refund} END")
    };
    db.execute(&format!("CREATE TRIGGER refund AFTER DELETE ON cards FOR EACH ROW {body}")).await;
}

async fn a_check_agrees_with_a_run_and_changes_nothing<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    add_cards(&bank.db).await;
    for (sql, refused) in [
        ("UPDATE accounts SET balance = balance + 1 WHERE id = 1", false),
        ("SELECT * FROM cards", false),
        ("DROP TABLE cards", true),
        ("DELETE FROM tutti_undo", true),
        // SQLite's dialect captures what a trigger writes.
        ("DELETE FROM cards", bank.db.kind != Kind::Sqlite),
    ] {
        let foreseen = bank.pool.check_statement(sql).await.unwrap();
        assert_eq!(foreseen.is_some(), refused, "{sql}: {foreseen:?}");
        match (foreseen, run(&bank.pool.local(), sql).await) {
            (Some(foreseen), ran) => {
                assert!(matches!(ours(ran), Error::Refused(met) if met == foreseen), "{sql}")
            }
            (None, ran) => drop(ran.unwrap()),
        }
    }
    assert_eq!(bank.balances().await, ["101", "100", "100"]);
}

async fn tables_are_listed_with_what_they_cannot_take<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    assert_eq!(bank.pool.check_tables().await.unwrap(), []);
    let (setup, expected) = if bank.db.kind == Kind::Sqlite {
        ("CREATE VIRTUAL TABLE heap USING fts5(n)", ["INSERT heap", "UPDATE heap", "DELETE heap"].as_slice())
    } else {
        add_cards(&bank.db).await;
        let all =
            &["DELETE accounts", "INSERT cards", "DELETE cards", "INSERT heap", "UPDATE heap", "DELETE heap"];
        ("CREATE TABLE heap (n INT)", all.as_slice())
    };
    bank.db.execute(setup).await;
    let findings = bank.pool.check_tables().await.unwrap();
    let found =
        findings.iter().map(|finding| format!("{} {}", finding.verb, finding.table.replace("public.", "")));
    assert_eq!(found.collect::<Vec<_>>(), expected, "{findings:#?}");
    let last = findings.last().unwrap().to_string();
    assert!(last.starts_with("DELETE on ") && last.contains("heap") && last.contains("; "), "{last}");
}
