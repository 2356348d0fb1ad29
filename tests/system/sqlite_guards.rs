//! SQLite when things go wrong or get in each other's way: refusals, outside changes, locks and load.

use std::time::Duration;

use futures_util::future::join_all;
use sqlx::{AssertSqlSafe, Executor, Row, Sqlite, SqlitePool, sqlite::SqliteConnectOptions};
use tutti_rm::{AtOptions, AtPool, Error};
use tutti_tests::{Kind, TestDb, TestTc, eventually};
use tutti_tm::Progress::{Done, NeedsAttention};

use crate::sqlite::{Rig, assert_untouched, exact};

const ITEMS: &str =
    "CREATE TABLE t (id INTEGER PRIMARY KEY, a UNIQUE, b); INSERT INTO t VALUES (1, 1, 1), (2, 2, 2)";

#[tokio::test]
async fn refusals_name_their_cause() {
    let rig = Rig::new(&format!(
        "{ITEMS}; CREATE VIRTUAL TABLE words USING fts5 (body); CREATE TABLE notes (body, n UNIQUE);
         CREATE TRIGGER indexed AFTER UPDATE OF body ON notes BEGIN INSERT INTO words VALUES (NEW.body); END;
         CREATE TRIGGER gone AFTER DELETE ON notes BEGIN SELECT 1; END;
         CREATE TRIGGER stamp AFTER UPDATE ON t BEGIN UPDATE t SET b = b + 1 WHERE id = NEW.id; END;
         CREATE TABLE tree (id INTEGER PRIMARY KEY, name UNIQUE, up REFERENCES tree ON DELETE SET NULL);
         INSERT INTO tree VALUES (1, 'root', NULL), (2, 'leaf', 1);
         CREATE TABLE hidden (rowid, _rowid_, oid); CREATE TABLE shadowed (a); CREATE TABLE watched (a);
         CREATE TABLE counted (id INTEGER PRIMARY KEY AUTOINCREMENT); CREATE VIEW v AS SELECT * FROM t"
    ))
    .await;
    let session = "CREATE TEMP TABLE SHADOWED (a); CREATE TEMP TABLE scratch (a);
                   CREATE TEMP TRIGGER spy AFTER INSERT ON watched BEGIN DELETE FROM t; END;
                   ATTACH ':memory:' AS other; CREATE TABLE other.t (a)";
    rig.pool.plain().execute(session).await.unwrap();
    for (sql, cause) in [
        ("INSERT INTO words VALUES ('a')", "words is a virtual table"),
        ("DELETE FROM words_content", "words_content is a virtual table or part"),
        ("UPDATE notes SET body = 1", "trigger indexed on notes writes to words"),
        ("REPLACE INTO notes VALUES (1, 1)", "trigger gone"),
        ("UPDATE OR REPLACE t SET a = 2", "trigger stamp"),
        ("UPDATE OR REPLACE tree SET name = 'root' WHERE id = 2", "the table being updated"),
        ("INSERT OR FAIL INTO t VALUES (3, 3, 3), (4, 1, 1)", "FAIL"),
        ("DELETE FROM hidden", "hide all three"),
        ("INSERT INTO shadowed VALUES (1)", "temporary"),
        ("INSERT INTO watched VALUES (1)", "temporary"),
        ("INSERT INTO scratch VALUES (1)", "scratch is not a table of the pool's main database"),
        ("INSERT INTO other.t VALUES (1)", "other.t is not"),
        ("DELETE FROM TUTTI_UNDO", "Tutti's own"),
        ("DELETE FROM sqlite_sequence", "SQLite's own"),
        ("PRAGMA main.user_version(3)", "user_version"),
        ("VACUUM", "VACUUM"),
        ("SELECT * FROM v FOR UPDATE", "the view v"),
        ("SELECT * FROM t ORDER BY random() LIMIT 1 FOR UPDATE", "random"),
    ] {
        let message = rig.refusal(sql).await;
        assert!(message.contains(cause), "{sql}: {message}");
    }
    let allowed = "PRAGMA user_version; INSERT INTO notes VALUES (1, 1); UPDATE notes SET n = 2; UPDATE OR REPLACE t SET b = 0";
    assert_eq!(rig.undo_after(allowed, "").await, Done);
}

#[tokio::test]
async fn nothing_runs_unseen_after_a_constraint_has_rolled_back() {
    let Rig { tc, db, pool } = Rig::new(ITEMS).await;
    let before = db.snapshot().await;
    let work = async {
        let mut local = pool.begin().await?;
        local.execute("UPDATE t SET b = 7").await?;
        let error = local.execute("INSERT OR ROLLBACK INTO t VALUES (3, 1, 1)").await.unwrap_err();
        assert!(error.as_database_error().unwrap().is_unique_violation());
        let error = local.execute("DELETE FROM t").await.unwrap_err();
        assert!(matches!(Error::of(&error), Some(Error::Spoiled(_))), "{error}");
        local.commit().await
    };
    tc.client.transaction("test", work).await.unwrap_err();
    before.assert_same(&db.snapshot().await);
    assert_untouched(&pool).await;
}

#[tokio::test]
async fn a_cancelled_statement_leaves_the_connection_as_it_was() {
    let Rig { db, pool, tc: _tc } = Rig::new(ITEMS).await;
    let sql = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 300)
               REPLACE INTO t SELECT i, i, 'new' FROM n";
    // Drop it after one wake-up, then after two, and so on, until it gets through.
    for patience in 1.. {
        let local = pool.local();
        let (mut running, mut polls) = (local.execute(sql), 0);
        let finished = std::future::poll_fn(move |context| {
            polls += 1;
            match running.as_mut().poll(context) {
                std::task::Poll::Pending if polls >= patience => None.into(),
                poll => poll.map(Some),
            }
        });
        let finished = finished.await;
        assert_untouched(&pool).await;
        assert!([2, 300].contains(&db.int("SELECT count(*) FROM t").await));
        if let Some(result) = finished {
            assert_eq!(result.unwrap().rows_affected(), 300);
            break;
        }
    }
}

#[tokio::test]
async fn a_schema_change_is_noticed_within_the_call() {
    let Rig { tc, db, pool } = Rig::new(ITEMS).await;
    for change in [
        "",
        "ALTER TABLE t ADD COLUMN c REAL DEFAULT 3",
        "ALTER TABLE t DROP COLUMN b",
        "CREATE TABLE kid (t REFERENCES t ON DELETE CASCADE); INSERT INTO kid VALUES (1)",
        "CREATE TABLE log (a); CREATE TRIGGER note AFTER DELETE ON kid BEGIN INSERT INTO log VALUES (1); END",
        "VACUUM",
    ] {
        db.execute(change).await;
        let before = db.snapshot().await;
        let tx = tc.client.begin("test").await.unwrap();
        let work = async {
            let mut local = pool.begin().await?;
            local.execute("SELECT 1").await?;
            sqlx::query("DELETE FROM t WHERE id = ?").bind(1).execute(&mut *local).await?;
            local.commit().await
        };
        tx.scope(work).await.unwrap();
        assert_eq!(tx.rollback().await.progress, Done);
        before.assert_same(&db.snapshot().await);
        tc.settled(&[&db]).await;
    }
}

#[tokio::test]
async fn an_undo_keeps_what_happened_since() {
    let stamped = format!(
        "{ITEMS}; ALTER TABLE t ADD COLUMN at;
         CREATE TRIGGER stamp AFTER UPDATE ON t BEGIN UPDATE t SET at = unixepoch('now') + NEW.b WHERE id = NEW.id; END"
    );
    let add = "ALTER TABLE t ADD COLUMN c DEFAULT 5; UPDATE t SET b = 8, c = 6";
    let keyless = "CREATE TABLE t (a, b); INSERT INTO t VALUES (1, 1), (2, 2)";
    let guard = "CREATE TRIGGER no BEFORE INSERT ON t BEGIN SELECT RAISE(ABORT, 'no'); END";
    for (setup, sql, outside, expected) in [
        (
            ITEMS,
            "UPDATE t SET id = 7, a = 7 WHERE id = 1; DELETE FROM t WHERE id = 2",
            add,
            ["1|1|8|6", "2|2|2|5"],
        ),
        (
            keyless,
            "UPDATE t SET a = 7 WHERE a = 1; DELETE FROM t WHERE a = 2",
            "ALTER TABLE t ADD c DEFAULT 5",
            ["1|1|5", "2|2|5"],
        ),
        (keyless, "UPDATE t SET a = 7", "ALTER TABLE t DROP b", ["1", "2"]),
        (ITEMS, "DELETE FROM t", guard, ["1|1|1", "2|2|2"]),
        (
            &stamped,
            "UPDATE t SET a = -a",
            "UPDATE t SET b = 8; UPDATE t SET b = 9; DROP TRIGGER stamp; UPDATE t SET at = 0;
            CREATE TRIGGER stamp AFTER UPDATE ON t BEGIN UPDATE t SET at = CURRENT_TIMESTAMP; END",
            ["1|1|9|0", "2|2|9|0"],
        ),
    ] {
        let rig = Rig::new(setup).await;
        assert_eq!(rig.undo_after(sql, outside).await, Done, "{sql}");
        assert_eq!(rig.db.rows("SELECT * FROM t").await, expected);
    }
}

#[tokio::test]
async fn a_reused_rowid_neither_waits_nor_stops_an_undo() {
    for key in
        ["k TEXT NOT NULL PRIMARY KEY, v", "k TEXT PRIMARY KEY, v", "k, v, PRIMARY KEY (v, k COLLATE NOCASE)"]
    {
        let setup = format!("CREATE TABLE t ({key}); INSERT INTO t VALUES ('a', 1), ('b', 2), ('c', 3)");
        let Rig { tc, db, pool } = Rig::new(&setup).await;
        let tx = tc.client.begin("test").await.unwrap();
        tx.scope(pool.execute("UPDATE t SET k = upper(k) WHERE v = 2; DELETE FROM t WHERE v > 1"))
            .await
            .unwrap();
        pool.local().execute("INSERT INTO t VALUES ('d', 4)").await.unwrap();
        assert_eq!(tx.rollback().await.progress, Done);
        assert_eq!(db.rows("SELECT rowid, * FROM t ORDER BY 1").await, ["1|a|1", "2|d|4", "3|c|3", "4|b|2"]);
    }
}

#[tokio::test]
async fn an_undo_stops_rather_than_harm_another_row() {
    let setup = format!(
        "{ITEMS}; CREATE TABLE own (id INTEGER PRIMARY KEY, u UNIQUE ON CONFLICT REPLACE); INSERT INTO own VALUES (1, 1);
         CREATE TABLE kid (t TEXT REFERENCES t ON DELETE CASCADE); INSERT INTO kid VALUES ('2');
         CREATE TABLE p (k TEXT COLLATE NOCASE PRIMARY KEY); CREATE TABLE c (k REFERENCES p);
         CREATE TABLE loose (who, n); INSERT INTO loose VALUES ('gap', 0), ('ours', 1), ('theirs', 5); DELETE FROM loose WHERE n = 0"
    );
    for (sql, outside) in [
        ("UPDATE t SET b = 5 WHERE id = 1", "UPDATE t SET b = 5.0"),
        ("DELETE FROM own", "INSERT INTO own VALUES (2, 1)"),
        ("INSERT INTO t VALUES (3, 3, 3)", "INSERT INTO kid VALUES ('3.0')"),
        ("INSERT INTO p VALUES ('a')", "INSERT INTO c VALUES ('A')"),
        ("DELETE FROM kid", "DELETE FROM t"),
        ("UPDATE loose SET n = 5 WHERE who = 'ours'", "VACUUM"),
    ] {
        let Rig { tc, db, pool } = Rig::new(&setup).await;
        let tx = tc.client.begin("test").await.unwrap();
        tx.scope(pool.execute(sql)).await.unwrap();
        db.execute(outside).await;
        let before = db.snapshot().await;
        assert_eq!(tx.rollback().await.progress, NeedsAttention, "{sql}");
        before.assert_same(&db.snapshot().await);
    }
}

#[tokio::test]
async fn locks_follow_sqlites_idea_of_equality() {
    let Rig { tc, db, .. } = Rig::new(
        "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, nc TEXT COLLATE NOCASE UNIQUE, rt COLLATE RTRIM UNIQUE, e, live);
         CREATE UNIQUE INDEX lowered ON t (lower(e)) WHERE live;
         CREATE TABLE kid (t TEXT REFERENCES t, nc REFERENCES t (nc));
         INSERT INTO t VALUES (1, 'a', 1, 'x', 1), (2, 'b', 'r', 'y', 1), (3, 'c', 3, 'z', 1)",
    )
    .await;
    let pool: AtPool<Sqlite> = AtOptions::new()
        .lock_wait(Duration::from_millis(20))
        .wrap(&tc.client, db.pool().await)
        .await
        .unwrap();
    let first = "UPDATE t SET live = 5 WHERE id = 1";
    for (held, wanted, waits) in [
        ("DELETE FROM t WHERE id = 1", "INSERT INTO t (nc) VALUES ('A')", true),
        ("DELETE FROM t WHERE id = 1", "INSERT INTO t (rt) VALUES (1.0)", true),
        ("DELETE FROM t WHERE id = 1", "INSERT INTO t (rt) VALUES ('1')", false),
        ("DELETE FROM t WHERE id = 2", "INSERT INTO t (rt) VALUES ('r  ')", true),
        ("UPDATE t SET live = 0 WHERE id = 1", "INSERT INTO t (e, live) VALUES ('X', 1)", true),
        ("UPDATE t SET live = 0 WHERE id = 1", "INSERT INTO t (e, live) VALUES ('X', 0)", false),
        ("INSERT INTO t (id) VALUES (900)", "INSERT INTO kid (t) VALUES ('9e2')", true),
        ("INSERT INTO t (nc) VALUES ('n')", "INSERT INTO kid (nc) VALUES ('N')", true),
        (first, "INSERT INTO kid (t) VALUES (1)", false),
        (first, "UPDATE t SET e = e WHERE id = 1", true),
        (first, "INSERT OR IGNORE INTO t (nc) VALUES ('A')", true),
        (first, "INSERT INTO t (e, live) VALUES ('X', 1) ON CONFLICT DO NOTHING", true),
        (first, "SELECT * FROM t WHERE id = 1 FOR UPDATE", true),
        (first, "SELECT id AS n FROM t ORDER BY n LIMIT 1 FOR UPDATE", true),
        (first, "SELECT id AS n FROM t ORDER BY 1 DESC LIMIT 2 FOR UPDATE", false),
        ("UPDATE t SET nc = 'z', rt = 'z' WHERE id = 1", "SELECT * FROM t LIMIT 1 FOR UPDATE", true),
        (first, "SELECT * FROM t WHERE live < unixepoch() FOR UPDATE", true),
        (first, "SELECT sum(live) FROM t LIMIT 1 FOR UPDATE", true),
        (first, "SELECT * FROM t a JOIN t b ON b.id = 1 WHERE a.id = 2 FOR UPDATE", true),
        (first, "SELECT * FROM t a JOIN t b ON b.id = 1 WHERE a.id = 2 FOR UPDATE OF A", false),
    ] {
        let (holder, other) =
            (tc.client.begin("holder").await.unwrap(), tc.client.begin("other").await.unwrap());
        holder.scope(pool.execute(held)).await.unwrap();
        let result = other.scope(pool.execute(wanted)).await;
        let waited =
            result.as_ref().is_err_and(|error| matches!(Error::of(error), Some(Error::Locked { .. })));
        assert!(waited == waits && waited == result.is_err(), "{wanted}: {result:?}");
        assert_eq!([holder.rollback().await.progress, other.rollback().await.progress], [Done, Done]);
    }
}

#[tokio::test]
async fn a_lock_wait_does_not_change_last_insert_rowid() {
    let Rig { tc, db, .. } = Rig::new(&format!("{ITEMS}; CREATE TABLE u (id INTEGER PRIMARY KEY)")).await;
    let pool = tc.at_pool::<Sqlite>(&db).await;
    let holder = tc.client.begin("holder").await.unwrap();
    holder.scope(pool.execute("DELETE FROM t WHERE id = 1")).await.unwrap();
    let local = pool.local();
    let waiter =
        local.execute("INSERT INTO u VALUES (40); INSERT INTO t VALUES (NULL, 1, last_insert_rowid())");
    let release = async {
        eventually("it waits", async || tc.server.stats().await.waiters == 1).await;
        holder.commit().await.unwrap();
    };
    tokio::join!(waiter, release).0.unwrap();
    assert_eq!(db.int("SELECT b FROM t WHERE a = 1").await, 40);
}

#[tokio::test(flavor = "multi_thread")]
async fn many_callers_share_the_one_writer() {
    for mode in ["DELETE", "WAL", "in memory"] {
        let (tc, db) = (TestTc::start().await, TestDb::new(Kind::Sqlite).await);
        let url = if mode == "in memory" { "sqlite::memory:" } else { &db.url };
        let plain = SqlitePool::connect(url).await.unwrap();
        let setup =
            format!("PRAGMA journal_mode = '{mode}'; {ITEMS}; CREATE TABLE log (n INTEGER PRIMARY KEY, v)");
        plain.execute(AssertSqlSafe(setup)).await.unwrap();
        let pool = AtPool::new(&tc.client, plain).await.unwrap();
        let call = async |n: i64| {
            let tx = tc.client.begin("test").await.unwrap();
            let log = sqlx::query("BEGIN; REPLACE INTO log VALUES (?, 1); COMMIT").bind(n);
            tx.scope(log.execute(&pool)).await.unwrap();
            tx.scope(sqlx::query("UPDATE t SET b = b + 1 WHERE id = ?").bind(n % 2 + 1).execute(&pool))
                .await
                .unwrap();
            match n % 3 {
                0 => assert_eq!(tx.rollback().await.progress, Done),
                _ => tx.commit().await.unwrap(),
            }
        };
        join_all((0..48).map(call)).await;
        tc.settled(&[]).await;
        let totals =
            "SELECT sum(b) - 3, (SELECT count(*) FROM log), (SELECT count(*) FROM tutti_undo) FROM t";
        assert_eq!(sqlx::query_as::<_, (i64, i64, i64)>(totals).fetch_one(&pool).await.unwrap(), (32, 32, 0));
    }
}

#[tokio::test]
async fn a_pool_without_foreign_keys_is_undone_without_them() {
    let Rig { tc, db, .. } =
        Rig::new(&format!("{ITEMS}; CREATE TABLE kid (t REFERENCES t ON DELETE CASCADE)")).await;
    let options = db.url.parse::<SqliteConnectOptions>().unwrap().foreign_keys(false);
    let pool = AtPool::new(&tc.client, SqlitePool::connect_lazy_with(options)).await.unwrap();
    db.execute("PRAGMA foreign_keys = OFF; INSERT INTO kid VALUES (1), (99)").await;
    let (before, rig) = (db.snapshot().await, Rig { tc, db, pool });
    assert_eq!(rig.undo_after("DELETE FROM t; DELETE FROM kid", "").await, Done);
    before.assert_same(&rig.db.snapshot().await);
}

#[tokio::test]
async fn a_database_that_cannot_be_served_is_named_when_wrapped() {
    let tc = TestTc::start().await;
    let newer = format!("{}; UPDATE tutti_resource SET layout = 2", AtPool::<Sqlite>::ddl().join(";"));
    for (setup, cause) in
        [(newer.as_str(), "layout 2"), ("PRAGMA encoding = 'UTF-16le'; CREATE TABLE t (a)", "UTF-16")]
    {
        let db = TestDb::new(Kind::Sqlite).await;
        db.execute(setup).await;
        let error = AtPool::<Sqlite>::new(&tc.client, db.pool().await).await.unwrap_err();
        assert!(error.to_string().contains(cause), "{error}");
    }
    let private = SqlitePool::connect_lazy_with(SqliteConnectOptions::new().filename(":memory:"));
    let error = AtPool::new(&tc.client, private).await.unwrap_err();
    assert!(error.to_string().contains("shared cache"), "{error}");
}

#[tokio::test]
async fn a_locking_read_gives_the_rows_of_the_plain_query() {
    let Rig { pool, tc: _tc, db: _db } = Rig::new(ITEMS).await;
    let sql = "SELECT b + ? AS sum FROM t WHERE id > ? ORDER BY id DESC LIMIT ? FOR UPDATE";
    let rows = sqlx::query(sql).bind(10).bind(0).bind(1).fetch_all(&pool).await.unwrap();
    assert_eq!(rows.iter().map(|row| (row.len(), row.get("sum"))).collect::<Vec<_>>(), [(1, 12)]);
}

/// Anything quadratic in the number of rows would not finish.
#[tokio::test]
async fn many_rows_and_large_values() {
    exact(
        "CREATE TABLE w (a TEXT, b INT, v, PRIMARY KEY (a COLLATE NOCASE, b)) WITHOUT ROWID;
         WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 10000) INSERT INTO w SELECT 'k', i, i FROM n;
         CREATE TABLE big (id INTEGER PRIMARY KEY, v); INSERT INTO big VALUES (1, CAST(zeroblob(2500000) || 'end' AS BLOB))",
        &["UPDATE w SET v = v + abs(1) WHERE abs(b)", "UPDATE big SET v = 'small'"],
    )
    .await;
}
