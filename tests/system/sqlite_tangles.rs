//! Seeded tangles of SQLite's triggers, foreign-key actions and conflict clauses, which feed each other.

use proptest::{
    prelude::Rng,
    test_runner::{RngAlgorithm, TestRng},
};
use sqlx::{AssertSqlSafe, Executor, SqlitePool, sqlite::SqlitePoolOptions};
use tutti_rm::AtPool;
use tutti_tests::{Kind, TestDb, TestTc};
use tutti_tm::Progress;

use crate::sqlite::outcome;

/// Each rule's alternatives. `{name}` stands for one alternative of that rule.
fn alternatives(rule: &str) -> &'static [&'static str] {
    match rule {
        "body" => &[
            "(k INTEGER PRIMARY KEY {on}, a {type} UNIQUE {on}, b {type} {reference}, g TEXT AS (a || b))",
            "(k {type} PRIMARY KEY {on}, a {type} NOT NULL {on} DEFAULT 2 UNIQUE, b {type} {reference}) WITHOUT ROWID",
            "(k {type} PRIMARY KEY {reference}, a {type} UNIQUE, b {type}, g AS (a + b) STORED UNIQUE {on})",
            "(k {type} {null} PRIMARY KEY, a {type} UNIQUE {reference}, b {type} DEFAULT 1 {reference})",
        ],
        "type" => &["", "INT", "REAL", "TEXT", "TEXT COLLATE NOCASE", "COLLATE RTRIM"],
        "null" => &["", "NOT NULL"],
        "on" => &["", "", "", "", "ON CONFLICT REPLACE", "ON CONFLICT IGNORE"],
        "reference" => &["", "REFERENCES {table} {parent key} ON DELETE {action} ON UPDATE {action}"],
        "parent key" => &["", "(a)"],
        "action" => &["CASCADE", "CASCADE", "SET NULL", "SET DEFAULT", "NO ACTION"],
        "table" => &["x", "y"],
        "column" => &["k", "a", "b"],
        "value" => &["1", "2", "3", "4", "5", "2.0", "'3'", "'a'", "'A'", "'a '", "NULL"],
        "row" => &["({value}, {value}, {value})", "({value}, {value}, NULL)"],
        "or" => &["", "", "OR IGNORE", "OR REPLACE"],
        "where" => {
            &["", "WHERE {column} = {value}", "WHERE {column} > {value}", "WHERE length({column}) = 1"]
        }
        "set" => {
            &["{column} = {value}", "{column} = {column} + 1", "k = a, a = k", "b = k, {column} = {value}"]
        }
        "write" => &[
            "INSERT {or} INTO {table} VALUES {row}",
            "INSERT {or} INTO {table} VALUES {row}, {row}",
            "INSERT INTO {table} VALUES {row}, {row} ON CONFLICT DO UPDATE SET {set}",
            "UPDATE {or} {table} SET {set} {where}",
            "UPDATE {or} {table} SET {set} {where}",
            "DELETE FROM {table} {where}",
        ],
        "statement" => &["{write}", "{write}", "{write} RETURNING k, a, b"],
        "event" => &["INSERT", "UPDATE", "UPDATE OF {column}", "DELETE"],
        "time" => &["BEFORE", "AFTER", "AFTER"],
        "step" => &["{write}", "{write}", "INSERT INTO log VALUES ({value})", "SELECT RAISE(IGNORE)"],
        _ => unreachable!("no rule is called {rule}"),
    }
}

fn expand(template: &str, rng: &mut TestRng) -> String {
    let Some((head, rest)) = template.split_once('{') else { return template.to_owned() };
    let (rule, tail) = rest.split_once('}').unwrap();
    let choices = alternatives(rule);
    let choice = choices[rng.next_u32() as usize % choices.len()];
    format!("{head}{}{}", expand(choice, rng), expand(tail, rng))
}

async fn database(setup: &[String]) -> (TestDb, SqlitePool) {
    let db = TestDb::new(Kind::Sqlite).await;
    let pool = SqlitePoolOptions::new().max_connections(1).connect(&db.url).await.unwrap();
    pool.execute("PRAGMA synchronous = OFF").await.unwrap();
    for sql in setup {
        // Rows that do not fit the schema are left out.
        let done = pool.execute(AssertSqlSafe(sql.as_str())).await;
        assert!(done.is_ok() || sql.starts_with("INSERT"), "{sql}: {done:?}");
    }
    (db, pool)
}

/// What `last_insert_rowid()` holds after a failed `INSERT` depends on SQLite's plan for it.
fn without_rowid(outcome: Vec<String>) -> String {
    outcome.join("; ").split("last_insert_rowid").next().unwrap().to_owned()
}

/// Runs one seed's program, and counts the statements that were not refused.
async fn run(seed: u64) -> usize {
    let tc = TestTc::start().await;
    let rng = &mut TestRng::from_seed(RngAlgorithm::ChaCha, &seed.to_le_bytes().repeat(4));
    let mut setup = vec![expand("CREATE TABLE x {body}; CREATE TABLE y {body}; CREATE TABLE log (v)", rng)];
    setup.extend((0..24).map(|_| expand("INSERT INTO {table} VALUES {row}", rng)));
    for number in 0..seed % 3 {
        let rest = expand("{time} {event} ON {table} BEGIN {step}; END", rng);
        setup.push(format!("CREATE TRIGGER t{number} {rest}"));
    }
    let ((reference, plain), (db, pool)) = (database(&setup).await, database(&setup).await);
    let (start, pool) = (db.snapshot().await, AtPool::new(&tc.client, pool).await.unwrap());
    // SQLite lets some slip through when a reference and its parent differ in affinity.
    let finds_orphans = async || plain.fetch_optional("PRAGMA foreign_key_check").await.unwrap().is_some();
    let (mut ran, mut has_orphans) = (Vec::new(), finds_orphans().await);
    let tx = tc.client.begin("tangle").await.unwrap();
    let mut local = tx.scope(pool.begin()).await.unwrap();
    for _ in 0..STATEMENTS {
        let sql = expand("{statement}", rng);
        let seen = without_rowid(tx.scope(outcome(&mut *local, &sql, &[])).await);
        if !seen.contains("REPLACE deletes") {
            let expected = without_rowid(outcome(&plain, &sql, &[]).await);
            assert_eq!(seen, expected, "seed {seed}: {setup:?} {ran:?} {sql}");
            has_orphans |= finds_orphans().await;
            ran.push(sql);
        }
    }
    tx.scope(local.commit()).await.unwrap();
    let program = format!("seed {seed}: {setup:?} {ran:?}");
    assert_eq!(reference.snapshot().await.difference(&db.snapshot().await), None, "{program}");
    let rollback = tx.rollback().await;
    if has_orphans
        && ["refer to a row", "is referred to", "refers to a row"]
            .iter()
            .any(|words| rollback.reason.contains(words))
    {
        return 0;
    }
    assert_eq!(rollback.progress, Progress::Done, "{rollback:?}, {program}");
    assert_eq!(start.difference(&db.snapshot().await), None, "{program}");
    tc.settled(&[]).await;
    ran.len()
}

const STATEMENTS: usize = 12;
const SEEDS: u64 = 24;

#[tokio::test]
async fn tangled_writes_match_plain_sqlx_and_are_undone() {
    let mut ran = 0;
    for seed in 0..SEEDS {
        ran += run(seed).await;
    }
    assert!(ran * 10 > SEEDS as usize * STATEMENTS * 9, "only {ran} statements were not refused");
}
