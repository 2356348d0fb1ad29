//! The rig itself: other tests prove little if a snapshot misses a change, or their account may do anything.

use tutti_tests::{Arg, Kind, TestDb, Values, on_databases, on_every_database};

on_every_database!(kind: a_snapshot_sees_the_smallest_change, a_snapshot_ignores_only_what_it_should);
on_every_database!(arguments_reach_the_database);
on_databases!([postgres, mysql, mariadb], kind: the_account_is_ordinary_and_is_removed);

async fn a_snapshot_sees_the_smallest_change(kind: Kind) {
    let mut changes =
        vec![("VARCHAR(9)", "'a'", "'A'"), ("VARCHAR(9)", "'a'", "'a '"), ("TEXT", "NULL", "''")];
    changes.extend(match kind {
        Kind::Postgres => {
            [("float8", "'0'", "'-0'"), ("numeric", "1.0", "1.00"), ("json", "'[1]'", "'[ 1]'")]
        }
        Kind::Sqlite => {
            [("", "1", "'1'"), ("", "0.3", "0.1 + 0.2"), ("", "'a' || char(0, 1)", "'a' || char(0, 2)")]
        }
        _ => [("FLOAT", "1.0000001", "1.0000002"), ("BLOB", "x'fe'", "x'ff'"), ("INT INVISIBLE", "1", "2")],
    });
    let db = TestDb::new(kind).await;
    for (data_type, old, new) in changes {
        db.execute(&format!(
            "CREATE TABLE t (id INT, v {data_type}); INSERT INTO t (id, v) VALUES (1, {old})"
        ))
        .await;
        let before = db.snapshot().await;
        db.execute(&format!("UPDATE t SET v = {new}")).await;
        assert!(before.difference(&db.snapshot().await).is_some(), "missed {old} -> {new} in {data_type}");
        db.execute(&format!("UPDATE t SET v = {old}")).await;
        before.assert_same(&db.snapshot().await);
        db.execute("DROP TABLE t").await;
    }
}

async fn a_snapshot_ignores_only_what_it_should(kind: Kind) {
    let db = TestDb::new(kind).await;
    db.execute("CREATE TABLE t (id INT, stamp INT); CREATE TABLE tutti_x (id INT)").await;
    db.execute("INSERT INTO t VALUES (1, 0), (2, 0)").await;
    let before = db.snapshot_without(&["t.stamp"]).await;
    db.execute("DELETE FROM t; INSERT INTO t VALUES (2, 5), (1, 5); INSERT INTO tutti_x VALUES (1)").await;
    before.assert_same(&db.snapshot_without(&["t.stamp"]).await);
    db.execute("INSERT INTO t VALUES (1, 5)").await;
    let difference = before.difference(&db.snapshot_without(&["t.stamp"]).await);
    assert!(difference.is_some_and(|text| text.starts_with("+1 ") && text.lines().count() == 1));
}

async fn arguments_reach_the_database<DB: Values>(db: TestDb)
where
    for<'c> &'c mut DB::Connection: sqlx::Executor<'c, Database = DB>,
{
    db.execute("CREATE TABLE t (id BIGINT, name TEXT, note TEXT)").await;
    let insert = DB::query("INSERT INTO t (id, name) VALUES (?, ?)", &[Arg::Int(7), Arg::Text("é")]);
    assert_eq!(DB::rows_affected(&insert.execute(&db.pool::<DB>().await).await.unwrap()), 1);
    assert_eq!(db.rows("SELECT * FROM t").await, ["7|é|NULL"]);
}

async fn the_account_is_ordinary_and_is_removed(kind: Kind) {
    let (db, other) = (TestDb::new(kind).await, TestDb::new(kind).await);
    let refusal = db.try_execute(&format!("DROP DATABASE {}", other.name)).await.unwrap_err().to_string();
    assert!(refusal.contains("must be owner") || refusal.contains("denied"), "{refusal}");

    let mut ghost = TestDb::new(Kind::Sqlite).await;
    ghost.url = db.url.clone();
    ghost.execute("SELECT 1").await;
    drop(db);
    assert!(ghost.try_execute("SELECT 1").await.is_err());
}
