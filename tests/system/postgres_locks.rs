//! Which PostgreSQL statements wait for which, and what is imaged when two writers race.

use std::time::Duration;

use sqlx::{AssertSqlSafe, Executor, Postgres};
use tutti_rm::{AtOptions, Error};
use tutti_tm::Progress;

use crate::postgres::{Rig, postgres_tests};

/// While `first` is undecided, checks that each of `waiting` waits for it, and that none of `free` does.
async fn contend(rig: &Rig, first: &str, waiting: &[&str], free: &[&str]) {
    let impatient = AtOptions::new().lock_wait(Duration::from_millis(20));
    let other = impatient.wrap(&rig.tc.client, rig.db.pool::<Postgres>().await).await.unwrap();
    let before = rig.db.snapshot().await;
    let holder = rig.tc.client.begin("holder").await.unwrap();
    holder.scope(rig.pool.execute(AssertSqlSafe(first))).await.expect(first);
    for (sql, waits) in waiting.iter().map(|sql| (sql, true)).chain(free.iter().map(|sql| (sql, false))) {
        let tx = rig.tc.client.begin("other").await.unwrap();
        match tx.scope(other.execute(AssertSqlSafe(*sql))).await {
            Ok(_) => assert!(!waits, "{sql} did not wait for {first}"),
            Err(error) => {
                assert!(waits && matches!(Error::of(&error), Some(Error::Locked { .. })), "{sql}: {error}")
            }
        }
        assert_eq!(tx.rollback().await.progress, Progress::Done);
    }
    assert_eq!(holder.rollback().await.progress, Progress::Done);
    before.assert_same(&rig.db.snapshot().await);
}

postgres_tests! {
    async fn equal_keys_share_a_lock_however_they_are_spelled() {
        let rig = Rig::new("CREATE EXTENSION citext; CREATE TYPE pair AS (a numeric, b text)").await;
        let mut keys = vec![
            ("numeric", "1.0", "1.00", "10"), ("float8", "-0", "0", "1"), ("bpchar", "a", "a  ", " a"),
            ("citext", "Ab", "aB", "b"), ("interval", "1 day", "24 hours", "1 hour"), ("jsonb", "[1.0]", "[1]", "[2]"),
            ("pair", "(1.0,)", "(1,)", "(,)"), ("numeric[]", "{1.0}", "{1}", "{}"), ("numrange", "[1.0,2)", "[1,2)", "[1,2]"),
        ];
        // Some builds have no ICU, and so no such collation.
        if rig.db.int("SELECT count(*) FROM pg_collation WHERE collprovider = 'i'").await > 0 {
            rig.db.execute("CREATE COLLATION loose (provider = icu, locale = 'und-u-ks-level1', deterministic = false)").await;
            keys.push(("text COLLATE loose", "É", "e", "f"));
        }
        for (n, (of, stored, equal, other)) in keys.into_iter().enumerate() {
            rig.db.execute(&format!("CREATE TABLE t{n} (k {of} PRIMARY KEY); INSERT INTO t{n} VALUES ('{stored}')")).await;
            let insert = |value| format!("INSERT INTO t{n} VALUES ('{value}')");
            contend(&rig, &format!("DELETE FROM t{n}"), &[&insert(equal)], &[&insert(other)]).await;
        }
    }

    async fn vacated_unique_values_stay_locked() {
        let rig = Rig::new("CREATE EXTENSION btree_gist;
            CREATE TABLE t (id int PRIMARY KEY, mail text, live bool, seat int UNIQUE NULLS NOT DISTINCT DEFAULT random() * 1e9);
            CREATE UNIQUE INDEX ON t (lower(mail)) WHERE live; INSERT INTO t VALUES (1, 'Ann', true, NULL);
            CREATE TABLE stay (id int PRIMARY KEY, room int, days int4range, note text, EXCLUDE USING gist (room WITH =, days WITH &&));
            INSERT INTO stay VALUES (1, 1, '[1,5)')").await;
        contend(&rig, "UPDATE t SET live = false", &["INSERT INTO t VALUES (2, 'ANN', true)"],
            &["INSERT INTO t VALUES (2, 'Ann', false)", "INSERT INTO t VALUES (2, 'Bo', true)"]).await;
        contend(&rig, "UPDATE t SET seat = 1", &["INSERT INTO t (id, seat) VALUES (2, NULL)"], &["INSERT INTO t (id, seat) VALUES (2, 2)"]).await;
        for first in ["UPDATE stay SET days = '[1,2)'", "DELETE FROM stay"] {
            contend(&rig, first, &["INSERT INTO stay VALUES (2, 1, '[3,4)')"], &["INSERT INTO stay VALUES (2, 2, '[3,4)')"]).await;
        }
        contend(&rig, "UPDATE stay SET note = 'late'", &[], &["INSERT INTO stay VALUES (2, 1, '[7,8)')"]).await;
    }

    async fn a_child_waits_for_an_undecided_parent() {
        let rig = Rig::new("CREATE TABLE p (a numeric, b char(3), v int, PRIMARY KEY (a, b)); INSERT INTO p VALUES (2, 'y');
            CREATE TABLE c (id int PRIMARY KEY, b varchar, a int, FOREIGN KEY (b, a) REFERENCES p (b, a))").await;
        contend(&rig, "INSERT INTO p VALUES (1.00, 'x')", &["INSERT INTO c VALUES (1, 'x ', 1)"], &["INSERT INTO c VALUES (1, 'y', 2)"]).await;
        contend(&rig, "UPDATE p SET v = 1", &[], &["INSERT INTO c VALUES (1, 'y', 2)"]).await;
    }

    async fn rows_that_a_statement_only_meets_are_locked_too() {
        let rig = Rig::new("CREATE TABLE t (id serial PRIMARY KEY, mail text, zone int DEFAULT 4, v int,
              code text GENERATED ALWAYS AS ('c' || v) STORED UNIQUE);
            CREATE UNIQUE INDEX ON t (lower(mail), zone); INSERT INTO t VALUES (100, 'old', 4, 1); CREATE TABLE u (id int PRIMARY KEY)").await;
        let statements = |id: i32, mail: &str, v: i32| [
            format!("INSERT INTO t (id) VALUES ({id}) ON CONFLICT DO NOTHING"),
            format!("INSERT INTO t (mail) VALUES ('fresh'), ('{mail}') ON CONFLICT DO NOTHING"),
            format!("INSERT INTO t (v) SELECT {v} ON CONFLICT (code) DO NOTHING"),
            format!("INSERT INTO t SELECT {id} ON CONFLICT (id) DO UPDATE SET v = 0 WHERE false"),
            format!("WITH w AS (INSERT INTO u VALUES ({id}) RETURNING id) INSERT INTO t TABLE w ON CONFLICT DO NOTHING"),
            format!("MERGE INTO t USING (SELECT {id} AS id) s ON t.id = s.id WHEN NOT MATCHED THEN INSERT VALUES (s.id)"),
            format!("UPDATE t SET v = v WHERE id = {id}"),
            format!("SELECT 1 FROM t WHERE id = {id} FOR SHARE"),
            format!("SELECT count(*) FROM (SELECT FROM t WHERE id = {id} FOR UPDATE) x"),
            format!("INSERT INTO u SELECT id FROM t WHERE id = {id} FOR KEY SHARE"),
        ];
        let (waiting, free) = (statements(200, "NEW", 2), statements(100, "OLD", 1));
        let first = "INSERT INTO t VALUES (200, 'new', 4, 2)";
        contend(&rig, first, &waiting.each_ref().map(String::as_str), &free.each_ref().map(String::as_str)).await;
    }

    async fn the_old_image_is_the_version_that_was_replaced() {
        let rig = Rig::new("CREATE TABLE t (id int PRIMARY KEY, v int, tag text)").await;
        let other = rig.db.pool::<Postgres>().await;
        for (rival, ours, written) in [
            ("UPDATE t SET v = 10", "UPDATE t SET v = v + 1", "1|11"),
            ("UPDATE t SET v = 10, id = 2", "UPDATE t SET v = v + 1 WHERE tag = 'a'", "2|11"),
            ("UPDATE t SET v = 10", "UPDATE t SET v = DEFAULT", "1|NULL"),
            ("UPDATE t SET v = 10", "UPDATE t SET v = t.v + s.n FROM generate_series(1, 9) s (n) WHERE s.n = t.id", "1|11"),
            ("UPDATE t SET v = 10", "DELETE FROM t", ""),
            ("INSERT INTO t VALUES (2, 10)", "INSERT INTO t VALUES (2, 1) ON CONFLICT (id) DO UPDATE SET v = t.v + 1", "1|1 2|11"),
            ("UPDATE t SET v = 10", "MERGE INTO t USING (SELECT 1 AS id) s ON t.id = s.id WHEN MATCHED AND v = 10 THEN DELETE WHEN MATCHED THEN UPDATE SET v = 0", ""),
        ] {
            rig.db.execute("DELETE FROM t; INSERT INTO t VALUES (1, 1, 'a')").await;
            let mut racing = other.begin().await.unwrap();
            racing.execute(rival).await.unwrap();
            let rows = "SELECT (t.*)::text FROM t ORDER BY id";
            let expected: Vec<String> = sqlx::query_scalar(rows).fetch_all(&mut *racing).await.unwrap();
            let finish = async {
                rig.someone_waits().await;
                racing.commit().await.unwrap();
            };
            let tx = rig.tc.client.begin("test").await.unwrap();
            tokio::join!(tx.scope(rig.pool.execute(ours)), finish).0.unwrap();
            assert_eq!(rig.db.rows("SELECT id, v FROM t ORDER BY id").await.join(" "), written, "{ours}");
            assert_eq!(tx.rollback().await.progress, Progress::Done);
            assert_eq!(rig.db.rows(rows).await, expected, "{ours}");
        }
    }
}
