//! Very large values. `bench/run bulk-postgres` and its kin time very many rows.

use sqlx::Executor;
use tutti_tests::{Arg, Driver, Kind, TestDb, TestTc, on_every_database};

const SIZE: usize = 40 << 20;

on_every_database!(a_value_of_40_mb_comes_back);

async fn a_value_of_40_mb_comes_back<DB: Driver>(db: TestDb)
where
    for<'c> &'c mut DB::Connection: Executor<'c, Database = DB>,
{
    let bytes = if db.kind == Kind::Postgres { "BYTEA" } else { "LONGBLOB" };
    db.execute(&format!("CREATE TABLE scans (id BIGINT PRIMARY KEY, body {bytes})")).await;
    let tc = TestTc::start().await;
    let pool = tc.at_pool::<DB>(&db).await;
    let stored = async || {
        let row = DB::query("SELECT body FROM scans", &[]).fetch_optional(pool.plain()).await.unwrap();
        row.and_then(|row| DB::cell(&row, 0).unwrap())
    };
    // Random, so that nothing can compress it.
    let mut old = vec![0; SIZE];
    fastrand::Rng::with_seed(40).fill(&mut old);
    let new = [&old[1..], b"!"].concat();
    let insert = DB::query("INSERT INTO scans VALUES (1, ?)", &[Arg::Bytes(&old)]);
    tc.client.transaction("insert", insert.execute(&pool)).await.unwrap();

    let update = DB::query("UPDATE scans SET body = ? WHERE id = 1", &[Arg::Bytes(&new)]);
    let delete = DB::query("DELETE FROM scans WHERE id = 1", &[]);
    for (write, meanwhile) in [(update, Some(&new)), (delete, None)] {
        let tx = tc.client.begin("test").await.unwrap();
        tx.scope(write.execute(&pool)).await.unwrap();
        // A failed assert_eq! would print the value.
        assert!(stored().await.as_ref() == meanwhile, "the write did not store its value");
        tx.rollback().await;
        tc.settled(&[&db]).await;
        assert!(stored().await.as_ref() == Some(&old), "the old value did not come back");
    }
}
