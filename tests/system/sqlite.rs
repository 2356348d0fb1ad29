//! What is particular to SQLite. Each case runs three times: on plain sqlx, committed, and rolled back.

use futures_util::StreamExt;
use sqlx::{
    AssertSqlSafe, Column, Either, Executor, Row, Sqlite, SqlitePool, TypeInfo, ValueRef,
    sqlite::{SqlitePoolOptions, SqliteRow},
};
use tutti_rm::{AtPool, Error};
use tutti_tests::{Arg, Kind, TestDb, TestTc, Values};
use tutti_tm::Progress;

/// A database, and a wrapped pool whose one connection `plain()` shares.
pub struct Rig {
    pub tc: TestTc,
    pub db: TestDb,
    pub pool: AtPool<Sqlite>,
}

async fn one_connection(setup: &str) -> (TestDb, SqlitePool) {
    let db = TestDb::new(Kind::Sqlite).await;
    db.execute(&format!("BEGIN; {setup}; COMMIT")).await;
    let pool = SqlitePoolOptions::new().max_connections(1).connect(&db.url).await.unwrap();
    (db, pool)
}

impl Rig {
    pub async fn new(setup: &str) -> Self {
        let (tc, (db, pool)) = (TestTc::start().await, one_connection(setup).await);
        let pool = AtPool::new(&tc.client, pool).await.unwrap();
        Self { tc, db, pool }
    }

    /// Runs `sql` in a global transaction, then `outside` behind its back, and rolls it back.
    pub async fn undo_after(&self, sql: &str, outside: &str) -> Progress {
        let tx = self.tc.client.begin("test").await.unwrap();
        tx.scope(self.pool.execute(AssertSqlSafe(sql))).await.unwrap();
        self.db.execute(outside).await;
        tx.rollback().await.progress
    }

    /// The message with which `sql` is refused. It must leave no change, and a usable local transaction.
    pub async fn refusal(&self, sql: &str) -> String {
        let before = self.db.snapshot().await;
        let work = async {
            let mut local = self.pool.begin().await?;
            let error = local.execute(AssertSqlSafe(sql)).await.expect_err(sql);
            assert!(matches!(Error::of(&error), Some(Error::Refused(_))), "{sql}: {error}");
            local.commit().await.map(|()| error.to_string())
        };
        let message = self.tc.client.transaction("test", work).await.unwrap();
        before.assert_same(&self.db.snapshot().await);
        message
    }
}

fn spell(row: &SqliteRow) -> String {
    let cell = |column: &sqlx::sqlite::SqliteColumn| {
        let raw = row.try_get_raw(column.ordinal()).unwrap();
        let class = raw.type_info().name().to_owned();
        let bytes: Option<Vec<u8>> = row.get_unchecked(column.ordinal());
        let bytes = bytes.map(|bytes| bytes.escape_ascii().to_string());
        format!("{}: {} = {class} {bytes:?}", column.name(), column.type_info())
    };
    row.columns().iter().map(cell).collect::<Vec<_>>().join(", ")
}

/// All that a caller can see of a statement's outcome.
pub async fn outcome<'e>(
    on: impl Executor<'e, Database = Sqlite>,
    sql: &str,
    args: &[Arg<'_>],
) -> Vec<String> {
    let items = on.fetch_many(Sqlite::query(sql, args)).map(|item| match item {
        Ok(Either::Left(result)) => format!("{result:?}"),
        Ok(Either::Right(row)) => spell(&row),
        Err(error) => format!("failed: {error}"),
    });
    items.collect().await
}

/// Checks that the statements do just what they do on plain sqlx, in autocommit and in a local transaction,
/// and that a rollback restores every byte. One that starts with `!` must fail.
pub async fn exact_with(setup: &str, statements: &[&str], args: &[Arg<'_>]) {
    let (reference, plain) = one_connection(setup).await;
    let mut expected = Vec::new();
    for marked in statements {
        let seen = outcome(&plain, marked.trim_start_matches('!'), args).await;
        assert_eq!(seen.concat().contains("failed: "), marked.starts_with('!'), "{marked}: {seen:?}");
        expected.push(seen);
    }
    let schema = "SELECT sql, (SELECT * FROM pragma_schema_version) FROM sqlite_schema ORDER BY 1";
    for (commits, explicit) in [(false, false), (false, true), (true, false)] {
        let Rig { tc, db, pool } = Rig::new(setup).await;
        let (start, old_schema) = (db.snapshot().await, db.rows(schema).await);
        let tx = tc.client.begin("test").await.unwrap();
        tx.scope(async {
            let mut local = if explicit { Some(pool.begin().await.unwrap()) } else { None };
            for (marked, expected) in statements.iter().zip(&expected) {
                let sql = marked.trim_start_matches('!');
                let seen = match &mut local {
                    Some(local) => outcome(&mut **local, sql, args).await,
                    None => outcome(&pool, sql, args).await,
                };
                assert_eq!(&seen, expected, "{sql}");
            }
            if let Some(local) = local {
                local.commit().await.unwrap();
            }
        })
        .await;
        if commits {
            tx.commit().await.unwrap();
            reference.snapshot().await.assert_same(&db.snapshot().await);
        } else {
            assert!(start.difference(&db.snapshot().await).is_some(), "the case changes nothing");
            let rollback = tx.rollback().await;
            assert_eq!(rollback.progress, Progress::Done, "{rollback:?}");
            start.assert_same(&db.snapshot().await);
        }
        tc.settled(&[&db]).await;
        assert_eq!(db.rows(schema).await, old_schema);
        assert_eq!(db.rows("PRAGMA integrity_check").await, ["ok"]);
        assert_untouched(&pool).await;
    }
}

pub async fn exact(setup: &str, statements: &[&str]) {
    exact_with(setup, statements, &[]).await;
}

/// Nothing of Tutti's is left on the connection.
pub async fn assert_untouched(pool: &AtPool<Sqlite>) {
    let sql = "SELECT (SELECT count(*) FROM temp.sqlite_schema), * FROM pragma_recursive_triggers, pragma_foreign_keys";
    let state: (i64, bool, bool) = sqlx::query_as(sql).fetch_one(pool.plain()).await.unwrap();
    assert_eq!(state, (0, false, true));
}

#[tokio::test]
async fn every_value_comes_back_in_its_own_storage_class() {
    let values = "(NULL), (1), (1.0), (-0.0), (9e999), (-9e999), (5e-324), (0.1 + 0.2), (-9223372036854775808), \
                  (1e18), (''), ('1'), (' 1'), ('inf'), ('a' || char(0) || 'b'), (CAST(x'ff00c3' AS TEXT)), (x''), (x'31')";
    let setup = format!(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, a, i INT, r REAL, s TEXT, n DECIMAL, v REAL AS (r * 2));
         INSERT INTO t (a, i, r, s, n) SELECT column1, column1, column1, column1, column1 FROM (VALUES {values});
         CREATE TABLE k (k PRIMARY KEY, r REAL) WITHOUT ROWID;
         INSERT OR IGNORE INTO k SELECT a, a FROM t WHERE a NOT NULL;
         CREATE TABLE strict (a ANY UNIQUE, r REAL) STRICT; INSERT INTO strict VALUES ('1', 1), (1, 2)"
    );
    for watched in ["", " WHERE abs(1)"] {
        let statements = [
            "UPDATE t SET a = r, i = s, r = a, s = i, n = a",
            "UPDATE k SET r = 7",
            "INSERT INTO t (a, r, s) SELECT k, k, k FROM k",
            "DELETE FROM t",
            "DELETE FROM k",
            "DELETE FROM strict",
        ];
        let statements = statements.map(|sql| format!("{sql}{watched}"));
        exact(&setup, &statements.each_ref().map(String::as_str)).await;
    }
}

/// Where every column has an affinity, rows travel packed, and their reals as decimal text.
#[tokio::test]
async fn packed_rows_are_exact() {
    let setup = "CREATE TABLE t (id INTEGER PRIMARY KEY, r REAL, s TEXT, n NUMERIC);
        INSERT INTO t (r, s, n) SELECT column1, column1, column1 FROM (VALUES (''), (NULL), ('N'), (1), (-0.0), ('-0.0'),
          (9e999), (-9e999), (5e-324), (1.7976931348623157e308), (-9223372036854775808), (x''), (x'2c00'), ('1''a,2#'),
          (char(0) || ','), (CAST(x'ff00c3' AS TEXT)), ('é'));
        WITH RECURSIVE down(x) AS (SELECT 1.7e308 UNION ALL SELECT x / -1.3700000001 FROM down WHERE abs(x) > 1e-322)
        INSERT INTO t (r) SELECT x FROM down";
    exact(setup, &["DELETE FROM t WHERE id % 2", "UPDATE t SET r = s, s = n, n = r / 3 WHERE abs(id)"]).await;
}

#[tokio::test]
async fn rows_are_told_apart_without_a_usable_key() {
    exact(
        "CREATE TABLE twins (rowid TEXT, hue); INSERT INTO twins VALUES ('x', 1), ('x', 1), ('x', 2);
         CREATE TABLE nulls (code TEXT PRIMARY KEY, kg); INSERT INTO nulls VALUES (NULL, 1), (NULL, 2), ('p', 3);
         CREATE TABLE down (id INTEGER PRIMARY KEY DESC, v); INSERT INTO down VALUES (9, 1), (NULL, 2)",
        &[
            "UPDATE twins SET hue = 1 WHERE hue = 2",
            "DELETE FROM twins WHERE _rowid_ = 3",
            "INSERT INTO twins VALUES ('reused', 1) RETURNING oid",
            "UPDATE twins SET oid = oid + 10",
            "UPDATE nulls SET kg = 20 WHERE kg = 2",
            "UPDATE nulls SET code = NULL",
            "INSERT INTO nulls DEFAULT VALUES",
            "UPDATE down SET id = 1 WHERE v = 2",
            "DELETE FROM down",
        ],
    )
    .await;
}

#[tokio::test]
async fn keys_may_move_and_change_places() {
    exact(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, u UNIQUE, up REFERENCES t ON UPDATE CASCADE ON DELETE SET NULL);
         INSERT INTO t VALUES (1, 1, 1), (2, 2, 1), (3, 3, 2);
         CREATE TABLE w (a TEXT, b INT DEFAULT 5, v, PRIMARY KEY (b, a COLLATE NOCASE)) WITHOUT ROWID;
         INSERT INTO w VALUES ('a', 1, 1), ('b', 1, 2), ('c', 5, 3), ('c', 6, 4)",
        &[
            "UPDATE t SET id = id - 1",
            "UPDATE t SET u = u - 1",
            "UPDATE t SET 'id' = 50 WHERE id = 0",
            "UPDATE t SET (u, rowid) = (70, 70) WHERE id = 1",
            "UPDATE OR IGNORE t SET id = 70",
            "DELETE FROM t WHERE id = 50",
            "UPDATE w SET a = upper(a)",
            "UPDATE OR REPLACE w SET a = 'b' WHERE v = 1",
            "UPDATE OR REPLACE w SET b = NULL WHERE v = 4",
        ],
    )
    .await;
}

#[tokio::test]
async fn conflict_clauses_are_captured() {
    exact(
        "CREATE TABLE t (id INTEGER PRIMARY KEY AUTOINCREMENT, a TEXT UNIQUE COLLATE NOCASE, j, n DEFAULT 0);
         CREATE UNIQUE INDEX by_json ON t (j ->> 'k' DESC) WHERE json_valid(t.j);
         CREATE TABLE kid (t REFERENCES t ON DELETE CASCADE);
         CREATE TABLE own (k UNIQUE ON CONFLICT REPLACE, q UNIQUE ON CONFLICT IGNORE, v);
         INSERT INTO t (a, j) VALUES ('a', '{\"k\":1}'), ('b', '{\"k\":2}'), ('c', 'no json'), ('d', NULL);
         INSERT INTO kid VALUES (1), (2), (3); INSERT INTO own VALUES (1, 1, 1), (2, 2, 2)",
        &[
            "INSERT INTO t AS x (a) VALUES ('A'), ('e'), ('e') ON CONFLICT (id) DO NOTHING
             ON CONFLICT (a) DO UPDATE SET n = x.n + 1 RETURNING *",
            "INSERT OR IGNORE INTO t (a, j) VALUES ('B', 'bad'), ('f', '{\"k\":2}'), ('g', 'bad')",
            "REPLACE INTO t (a, j) VALUES ('A', '{\"k\":2}'), ('a', NULL)",
            "UPDATE OR REPLACE t SET a = 'c' WHERE a = 'd'",
            "INSERT INTO own VALUES (1, 9, 9), (7, 2, 7)",
            "UPDATE own SET k = 2 WHERE q = 9",
        ],
    )
    .await;
}

#[tokio::test]
async fn joins_subqueries_and_any_spelling_of_a_name() {
    exact(
        "CREATE TABLE \"Order \"\"Lines'\" (id INTEGER PRIMARY KEY, [group] TEXT, `q;` INT, twice AS (`q;` * 2) STORED);
         CREATE TABLE old (new INTEGER PRIMARY KEY, old); CREATE TABLE \"é\" (\"\" INT UNIQUE);
         INSERT INTO \"Order \"\"Lines'\" VALUES (1, 'a', 3), (2, 'b', 5); INSERT INTO old VALUES (1, 4), (2, 6)",
        &[
            "UPDATE [order \"lines'] AS o SET \"Q;\" = o.`q;` + old.old FROM old WHERE old.new = o.id -- note",
            "WITH w(x) AS (VALUES (2)) DELETE FROM MAIN.'ORDER \"LINES''' WHERE id IN w RETURNING twice /* open",
            "UPDATE old SET old = 0x1F WHERE new = (SELECT min(new) FROM old)",
            "UPDATE old NOT INDEXED SET old = old IS DISTINCT FROM 6, new = new + 5;",
            "INSERT INTO é SELECT old FROM old RETURNING *",
        ],
    )
    .await;
}

#[tokio::test]
async fn arguments_bind_as_they_do_without_tutti() {
    exact_with(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v); INSERT INTO t VALUES (1, 1), (2, 2), (3, 3), (4, 4)",
        &[
            "UPDATE t SET v = ? WHERE id = ? RETURNING v + ?",
            "UPDATE t SET v = v + ? WHERE v >= ? AND id <> ?",
            "UPDATE t SET v = v + ?3 WHERE id = ?2",
            "UPDATE t SET v = v + $3 WHERE id IN ($2, $1, $2)",
            "UPDATE t SET v = v + ?2 WHERE id = ?",
            "UPDATE t SET v = ? WHERE id = 4; DELETE FROM t WHERE id = ?; SELECT ? AS third",
        ],
        &[Arg::Int(3), Arg::Int(2), Arg::Int(1)],
    )
    .await;
}

#[tokio::test]
async fn last_insert_rowid_and_changes_are_the_users() {
    let ask = "SELECT last_insert_rowid(), changes()";
    exact(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v UNIQUE); CREATE TABLE u (t)",
        &[
            "INSERT INTO t VALUES (40, 1), (41, 2), (42, 3)",
            ask,
            "INSERT INTO u VALUES (last_insert_rowid() + changes()) RETURNING *",
            "REPLACE INTO t (v) VALUES (2), (3)",
            ask,
            "UPDATE t SET v = 9 WHERE v = abs(100)",
            "INSERT OR IGNORE INTO t (v) SELECT 9 WHERE changes() = 0",
            ask,
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 700) INSERT INTO u SELECT i FROM n",
            "UPDATE u SET t = 0 WHERE t > 100",
            ask,
            "DELETE FROM u",
            ask,
        ],
    )
    .await;
}

#[tokio::test]
async fn errors_are_sqlites_own() {
    exact(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, v NOT NULL UNIQUE CHECK (v < 9)); INSERT INTO t VALUES (1, 1), (2, 2);
         CREATE VIEW w AS SELECT * FROM t; CREATE TABLE kid (t REFERENCES t); INSERT INTO kid VALUES (2)",
        &[
            "INSERT INTO t VALUES (3, 3)",
            "!INSERT INTO t VALUES (4, 4), (5, 1)",
            "!INSERT OR FAIL INTO t VALUES (5, 1)",
            "!REPLACE INTO t VALUES (1, 4), (6, 9)",
            "!INSERT INTO t VALUES (4, 4), ('x', 5)",
            "!UPDATE t SET v = v + 6",
            "!UPDATE t SET nope = 1",
            "!UPDATE t SET v = 1 WHERE nope",
            "!UPDATE t SET v = = 1",
            "!DELETE FROM t",
            "!DELETE FROM nowhere",
            "!DELETE FROM w",
            "UPDATE t SET v = 8 WHERE id = 1",
        ],
    )
    .await;
}

#[tokio::test]
async fn cascades_are_captured() {
    exact(
        "CREATE TABLE a (k TEXT COLLATE NOCASE PRIMARY KEY, n INT, m INT, UNIQUE (n, m));
         CREATE TABLE b (id INTEGER PRIMARY KEY, k REFERENCES a ON DELETE CASCADE ON UPDATE CASCADE);
         CREATE TABLE c (b TEXT DEFAULT '3' REFERENCES B ON DELETE SET DEFAULT, m, n,
                         FOREIGN KEY (m, n) REFERENCES a (M, N) ON UPDATE SET NULL ON DELETE CASCADE);
         INSERT INTO a VALUES ('x', 1, 2), ('y', 3, 4), ('z', 5, 6); INSERT INTO b VALUES (1, 'X'), (2, 'y'), (3, 'z');
         INSERT INTO c VALUES ('1', 4, 3), ('2', 2, 1), ('3', 6, 5)",
        &["UPDATE a SET k = 'w' WHERE k = 'x'", "UPDATE a SET n = 9 WHERE k = 'z'", "DELETE FROM a WHERE n = 1"],
    )
    .await;
}

#[tokio::test]
async fn a_cascade_within_one_table_is_captured() {
    exact(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, u TEXT UNIQUE, up REFERENCES t (u) ON DELETE CASCADE);
         INSERT INTO t VALUES (5, 'a', NULL), (1, 'b', 'a'), (2, 'c', 'b');
         CREATE TABLE s (a, b, c, UNIQUE (a, b), FOREIGN KEY (a, c) REFERENCES s (a, b) ON UPDATE CASCADE);
         INSERT INTO s VALUES (1, 1, NULL), (1, 2, 1)",
        &["DELETE FROM t WHERE id = 5", "UPDATE s SET a = 2, c = NULL WHERE b = 1"],
    )
    .await;
}

#[tokio::test]
async fn what_triggers_write_is_undone_and_they_do_not_run_again() {
    exact(
        "CREATE TABLE t (id INTEGER PRIMARY KEY, cents INT, version INT DEFAULT 0); CREATE TABLE audit (what);
         CREATE TABLE total (one INTEGER PRIMARY KEY, cents); INSERT INTO t (cents) VALUES (100), (250);
         CREATE TRIGGER bump AFTER UPDATE ON t BEGIN UPDATE t SET version = version + 1 WHERE id = NEW.id; END;
         CREATE TRIGGER early BEFORE UPDATE OF cents ON t BEGIN
           INSERT INTO audit VALUES (CASE WHEN NEW.cents > 0 THEN 'up;' END); SELECT RAISE(IGNORE) WHERE NEW.cents = 13; END;
         CREATE TRIGGER added AFTER INSERT ON t BEGIN
           INSERT INTO audit VALUES ('in'); SELECT RAISE(IGNORE) WHERE NEW.cents = 7;
           INSERT INTO total VALUES (1, NEW.cents) ON CONFLICT DO UPDATE SET cents = cents + NEW.cents; END;
         CREATE TRIGGER kept BEFORE DELETE ON audit BEGIN SELECT RAISE(ABORT, 'append only'); END;
         CREATE VIEW units AS SELECT id, cents / 100 AS n FROM t;
         CREATE TRIGGER through INSTEAD OF UPDATE ON units BEGIN UPDATE t SET cents = NEW.n * 100 WHERE id = OLD.id; END",
        &[
            "UPDATE t SET cents = cents + 1",
            "UPDATE t SET cents = 13",
            "INSERT INTO t (cents) VALUES (5), (7), (6)",
            "UPDATE units SET n = 7 WHERE id = 1",
            "!DELETE FROM audit",
            "DELETE FROM t WHERE id = 2",
        ],
    )
    .await;
}
