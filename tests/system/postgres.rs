//! What is particular to PostgreSQL: the rig, and the types and keys that must be restored exactly.

use futures_util::StreamExt;
use sqlx::{
    AssertSqlSafe, Column, Either, Executor, PgPool, Postgres, Row,
    postgres::{PgPoolOptions, PgRow},
};
use tutti_rm::{AtPool, Error};
use tutti_tests::{Arg, Kind, TestDb, TestTc, Values, eventually};
use tutti_tm::Progress;

/// Makes a test, which needs a server, of each async block.
macro_rules! postgres_tests {
    ($(async fn $name:ident() $body:block)+) => {$(
        #[test]
        #[ignore = "needs PostgreSQL: use tests/run"]
        fn $name() {
            tutti_tests::run_test(async $body)
        }
    )+};
}
pub(crate) use postgres_tests;

/// A database, and a wrapped pool whose one connection `plain()` shares.
pub struct Rig {
    pub tc: TestTc,
    pub db: TestDb,
    pub pool: AtPool<Postgres>,
}

async fn one_connection(setup: &str) -> (TestDb, PgPool) {
    let db = TestDb::new(Kind::Postgres).await;
    db.execute(setup).await;
    let pool = PgPoolOptions::new().max_connections(1).connect(&db.url).await.unwrap();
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
        tx.scope(Postgres::query(sql, &[]).execute(&self.pool)).await.expect(sql);
        self.db.execute(outside).await;
        tx.rollback().await.progress
    }

    /// Checks that `sql` changes something and is undone exactly, alone and in a local transaction.
    pub async fn undoes(&self, sql: &str) {
        self.undoes_in(sql, &[true, false]).await;
    }

    /// As [`undoes`](Self::undoes), once for each mode: with a local transaction, or without.
    pub async fn undoes_in(&self, sql: &str, modes: &[bool]) {
        for &explicit in modes {
            let before = self.db.snapshot().await;
            let tx = self.tc.client.begin("test").await.unwrap();
            let work = async {
                if !explicit {
                    return Postgres::query(sql, &[]).execute(&self.pool).await.map(drop);
                }
                let mut local = self.pool.begin().await?;
                // After this, the engine cannot start the local transaction again.
                local.execute("SELECT 1").await?;
                Postgres::query(sql, &[]).execute(&mut *local).await?;
                local.commit().await
            };
            tx.scope(work).await.expect(sql);
            assert_ne!(before, self.db.snapshot().await, "{sql} changed nothing");
            assert_eq!(tx.rollback().await.progress, Progress::Done, "{sql}");
            before.assert_same(&self.db.snapshot().await);
        }
    }

    /// Checks that `sql` is refused with these words, and leaves no change and a usable local transaction.
    pub async fn refuses(&self, sql: &str, words: &str) {
        let before = self.db.snapshot().await;
        let work = async {
            let mut local = self.pool.begin().await?;
            local.execute("SELECT 1").await?;
            let error = Postgres::query(sql, &[]).execute(&mut *local).await.expect_err(sql);
            assert!(matches!(Error::of(&error), Some(Error::Refused(_))), "{sql}: {error}");
            assert!(error.to_string().contains(words), "{sql}: {error}");
            local.execute("SELECT 1").await?;
            local.commit().await
        };
        self.tc.client.transaction("test", work).await.expect(sql);
        before.assert_same(&self.db.snapshot().await);
    }

    /// Returns once a statement is waiting for a lock in the database.
    pub async fn someone_waits(&self) {
        let waiting = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'";
        eventually("a statement waits", async || self.db.int(waiting).await > 0).await;
    }

    pub async fn version(&self) -> i64 {
        self.db.int("SHOW server_version_num").await / 10_000
    }
}

fn spell(row: &PgRow) -> String {
    let cell = |column: &sqlx::postgres::PgColumn| {
        let raw = row.try_get_raw(column.ordinal()).unwrap();
        let bytes = raw.as_bytes().ok().map(|bytes| bytes.escape_ascii().to_string());
        // The numbers of users' types differ between databases.
        let of = column.type_info().oid().filter(|oid| oid.0 < 16_384);
        format!("{}: {of:?} = {:?} {bytes:?}", column.name(), raw.format())
    };
    row.columns().iter().map(cell).collect::<Vec<_>>().join(", ")
}

/// All that a caller can see of a statement's outcome. Text with a `?` takes `args`, and is always prepared.
async fn outcome<'e>(
    on: impl Executor<'e, Database = Postgres>,
    sql: &str,
    args: &[Arg<'_>],
    prepared: bool,
) -> Vec<String> {
    let items = match sql.matches('?').count() {
        0 if !prepared => on.fetch_many(AssertSqlSafe(sql)),
        count => on.fetch_many(Postgres::query(sql, &args[..count])),
    };
    let items = items.map(|item| match item {
        Ok(Either::Left(result)) => format!("{result:?}"),
        Ok(Either::Right(row)) => spell(&row),
        Err(sqlx::Error::Database(error)) => format!("failed: {:?}", error.code()),
        Err(error) => format!("failed: {error}"),
    });
    items.collect().await
}

/// Checks that the statements do just what they do on plain sqlx, and that a rollback restores every byte:
/// prepared in autocommit, and unprepared in a local transaction. One that starts with `!` must fail.
pub async fn exact_with(setup: &str, statements: &[&str], args: &[Arg<'_>]) {
    for explicit in [false, true] {
        let ((reference, plain), rig) = tokio::join!(one_connection(setup), Rig::new(setup));
        let before = rig.db.snapshot().await;
        let tx = rig.tc.client.begin("test").await.unwrap();
        let work = async {
            let mut local = if explicit { Some(rig.pool.begin().await.unwrap()) } else { None };
            for marked in statements {
                let (sql, fails) = (marked.trim_start_matches('!'), marked.starts_with('!'));
                let expected = outcome(&plain, sql, args, !explicit).await;
                assert_eq!(expected.concat().contains("failed: "), fails, "{marked}: {expected:?}");
                let seen = match &mut local {
                    Some(local) if fails => {
                        outcome(&mut *local.begin().await.unwrap(), sql, args, false).await
                    }
                    Some(local) => outcome(&mut **local, sql, args, false).await,
                    None => outcome(&rig.pool, sql, args, true).await,
                };
                assert_eq!(seen, expected, "{sql}");
            }
            if let Some(local) = local {
                local.commit().await.unwrap();
            }
        };
        tx.scope(work).await;
        let written = rig.db.snapshot().await;
        reference.snapshot().await.assert_same(&written);
        assert_ne!(before, written, "the statements changed nothing");
        let rollback = tx.rollback().await;
        assert_eq!(rollback.progress, Progress::Done, "{rollback:?}");
        before.assert_same(&rig.db.snapshot().await);
        rig.tc.settled(&[&rig.db]).await;
    }
}

pub async fn exact(setup: &str, statements: &[&str]) {
    exact_with(setup, statements, &[]).await;
}

const EVERY_TYPE: &str = r#"
    CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE EXTENSION cube;
    CREATE TYPE mood AS ENUM ('sad', 'so, "so"'); CREATE TYPE pair AS (a float8, b timestamptz[]);
    CREATE DOMAIN short AS varchar(3) NOT NULL DEFAULT 'x'; CREATE DOMAIN feeling AS mood;
    CREATE TABLE t (id int PRIMARY KEY, n numeric, f float8, r float4, m money, c char(4), q "char", s text, b bytea,
      d date, ts timestamp, tz timestamptz, tt timetz, i interval, bits bit(3), vb varbit, j json, jb jsonb, x xml,
      a int[], e mood, fe feeling, p pair, sh short, rg tstzrange, mr int4multirange, pt point, ip inet, v tsvector,
      rc regclass, h hstore, ci citext, cu cube, nm name, u uuid, ok bool);
    INSERT INTO t VALUES
      (1, 1.500, '-0', 'NaN', 12.34, 'a', '\310', E'"\\(,)\n é', '\x00ff5c22', '0044-03-15 BC', 'infinity',
       '2022-10-30 00:30:00.000001+00', '06:00+05:45', '-1 year +2 days -00:00:03', '101', '', '{"b":1,  "b":2}', 'null',
       '<?xml version="1.0"?><a/>', '[0:1][2:2]={{1},{NULL}}', 'so, "so"', 'sad', (0.30000000000000004, '{2020-01-02}'),
       '', '[2020-01-02,)', '{[1,2),[5,9)}', '(0.1,1e-300)', '10.0.0.1/8', 'a:1 b', 't', 'a=>"\""', 'Ab', '(0.1234567890123456)',
       'n', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', false);
    INSERT INTO t (id, s, p, f, i, d) VALUES (2, '', (NULL, NULL), 0.30000000000000004, '-1 day -2 hours', '2022-03-04');
    INSERT INTO t (id, s) VALUES (3, 'NULL')"#;

const BLANK_EVERY_COLUMN: &str = "UPDATE t SET n = 1.5, f = 0, r = 1, m = 0, c = 'b', q = 'q', s = NULL, b = '', \
    d = d + 1, ts = NULL, tz = tz + '1 hour', tt = NULL, i = -i, bits = '000', vb = '1', j = '{}', jb = NULL, \
    x = '<b/>', a = '{}', e = NULL, fe = NULL, p = NULL, sh = 'abc', rg = 'empty', mr = '{}', pt = NULL, ip = NULL, \
    v = '', rc = NULL, h = '', ci = 'AB', cu = NULL, nm = '', u = NULL, ok = true";

postgres_tests! {
    async fn every_type_is_restored() {
        exact(EVERY_TYPE, &[BLANK_EVERY_COLUMN]).await;
        exact(EVERY_TYPE, &["DELETE FROM t WHERE id = 1", "DELETE FROM t"]).await;
    }

    async fn images_ignore_the_sessions_settings() {
        let settings = [
            "SET DateStyle = 'SQL, DMY'", "SET TimeZone = 'Europe/Berlin'", "SET IntervalStyle = sql_standard",
            "SET extra_float_digits = -3", "SET bytea_output = escape",
        ];
        let writes = [BLANK_EVERY_COLUMN, "UPDATE t SET s = concat(d, tz, i, f, b) RETURNING s", "DELETE FROM t"];
        exact(EVERY_TYPE, &[&settings[..], &writes].concat()).await;
        let rig = Rig::new("CREATE TABLE t (id int PRIMARY KEY, d date, tz timestamptz, i interval, f float8, b bytea);
            INSERT INTO t VALUES (1, '2022-03-04', '2022-10-30 00:30+00', '-1 day -2 hours', 0.1::float8 + 0.2, '\\xff')").await;
        for setting in settings {
            rig.pool.plain().execute(AssertSqlSafe(format!("RESET ALL; {setting}"))).await.unwrap();
            rig.undoes("UPDATE t SET d = d + 1, tz = tz + '1 day', i = i * 2, f = f * 7, b = b || b").await;
        }
    }

    async fn xml_keeps_its_declaration() {
        let rig = Rig::new(EVERY_TYPE).await;
        rig.undoes("DELETE FROM t").await;
        assert_eq!(rig.db.rows("SELECT x::text FROM t WHERE id = 1").await, ["<?xml version=\"1.0\"?><a/>"]);
    }

    async fn any_type_can_be_a_key() {
        let prelude = "CREATE SCHEMA ext; CREATE EXTENSION citext SCHEMA ext; CREATE TYPE mood AS ENUM ('1', '2', '3');
            CREATE DOMAIN cents AS numeric(5, 2); CREATE TYPE pair AS (a numeric, b text);";
        let keys = [
            ("numeric", ["1.0", "2.50", "NaN"]), ("float4", ["-0", "0.1", "NaN"]), ("char(3)", ["a", "b ", ""]),
            ("ext.citext", ["Ab", "c", "D"]), ("cents", ["1", "2.5", "0"]), ("bytea", ["\\x00", "", "\\xff"]),
            ("interval", ["1 day", "25 hours", "-1 mon"]), ("jsonb", ["1.0", "[]", "null"]), ("mood", ["1", "2", "3"]),
            ("pair", ["(1.0,)", "(,)", "(2,a)"]), ("numeric[]", ["{1.0}", "{}", "{NULL}"]), ("bit(2)", ["01", "10", "11"]),
            ("timestamptz", ["2020-01-02", "infinity", "2021-03-04"]), ("money", ["1", "2", "3"]),
        ];
        let (mut setup, mut statements) = (prelude.to_owned(), Vec::new());
        for (n, (of, [a, b, c])) in keys.iter().enumerate() {
            setup += &format!(
                "CREATE TABLE p{n} (k {of} PRIMARY KEY, v int); INSERT INTO p{n} VALUES ('{a}', 1), ('{b}', 2);
                 CREATE TABLE c{n} (k {of} REFERENCES p{n} ON DELETE CASCADE ON UPDATE CASCADE, i int, PRIMARY KEY (i, k));
                 INSERT INTO c{n} SELECT * FROM p{n};"
            );
            statements.extend([
                format!("UPDATE p{n} SET v = v + 1"),
                format!("UPDATE p{n} SET k = '{c}' WHERE v = 2"),
                format!("INSERT INTO p{n} VALUES ('{a}', 9)"),
                format!("DELETE FROM p{n} WHERE v < 9"),
            ]);
        }
        exact(&setup, &statements.iter().map(String::as_str).collect::<Vec<_>>()).await;
    }

    async fn names_stay_names() {
        let setup = r#"CREATE SCHEMA "a'b\"; CREATE TABLE "a'b\"."T.""x" ("Id" int PRIMARY KEY, id int, "v" text, "a""b" numeric UNIQUE);
            CREATE TABLE t (t int PRIMARY KEY, v int, c0 int, old int); CREATE TABLE old (id int PRIMARY KEY, v int);
            INSERT INTO "a'b\"."T.""x" VALUES (1, 2, 'a', 1), (2, 1, 'b', 2); INSERT INTO t VALUES (1, 1, 1, 1); INSERT INTO old VALUES (1, 1)"#;
        exact(setup, &[
            r#"UPDATE "a'b\"."T.""x" SET "a""b" = 3, v = $q$it's; $1$q$ WHERE ID = 1 RETURNING "Id", "a""b""#,
            r#"DELETE FROM "a'b\"."T.""x" WHERE "Id" = 1 -- a comment"#,
            "UPDATE PUBLIC.T SET v = 2, c0 = 2, old = 2 /* where */ RETURNING t, public.t.old",
            "UPDATE old SET v = 2 RETURNING old.v",
            "UPDATE t AS old SET v = 3",
            "WITH t AS (SELECT 7 AS seven) UPDATE t x SET v = seven FROM t",
        ]).await;
    }

    async fn generated_and_dropped_columns() {
        let setup = "CREATE TABLE t (id int GENERATED ALWAYS AS IDENTITY PRIMARY KEY, gone text, side int,
              area int GENERATED ALWAYS AS (side * side) STORED UNIQUE);
            ALTER TABLE t DROP gone; INSERT INTO t (side) VALUES (1), (2), (3)";
        exact(setup, &["DELETE FROM t WHERE side = 1", "UPDATE t SET side = side - 1", "INSERT INTO t (side) VALUES (6), (7) RETURNING *", "INSERT INTO t DEFAULT VALUES"]).await;
    }

    async fn partitions_go_by_their_root() {
        let setup = "CREATE TABLE t (id int, zone int, v text, PRIMARY KEY (id, zone)) PARTITION BY LIST (zone);
            CREATE TABLE t1 PARTITION OF t FOR VALUES IN (1);
            CREATE TABLE t2 (v text, zone int NOT NULL, id int NOT NULL); ALTER TABLE t ATTACH PARTITION t2 FOR VALUES IN (2);
            CREATE UNIQUE INDEX ON t2 (v);
            CREATE TABLE c (id int PRIMARY KEY, t int, zone int, FOREIGN KEY (zone, t) REFERENCES t (zone, id) ON UPDATE CASCADE ON DELETE CASCADE);
            INSERT INTO t VALUES (1, 1, 'a'), (2, 1, 'b'), (3, 2, 'c'); INSERT INTO c VALUES (1, 1, 1), (2, 3, 2)";
        exact(setup, &[
            "UPDATE t SET zone = 2 WHERE zone = 1",
            "UPDATE t2 SET v = v || '!' RETURNING *",
            "INSERT INTO t VALUES (1, 2, 'x'), (4, 1, 'y') ON CONFLICT (id, zone) DO UPDATE SET v = excluded.v",
            "INSERT INTO t2 VALUES ('z', 2, 5)",
            "DELETE FROM t2 WHERE id = 3",
        ]).await;
    }

    async fn an_inheritance_parent_is_written_alone() {
        let setup = "CREATE TABLE p (id int PRIMARY KEY, v int); CREATE TABLE c (extra int, PRIMARY KEY (id)) INHERITS (p);
            INSERT INTO p VALUES (1, 1); INSERT INTO c VALUES (1, 5, 5), (2, 6, 6)";
        exact(setup, &["UPDATE ONLY p SET v = 2", "INSERT INTO p VALUES (2, 2)", "DELETE FROM ONLY p WHERE id = 1", "UPDATE c SET v = 0"]).await;
        Rig::new(setup).await.refuses("UPDATE p SET v = 2", "inherit from public.p").await;
    }

    async fn a_large_value_round_trips() {
        let rig = Rig::new("CREATE TABLE t (id int PRIMARY KEY, b bytea);
            INSERT INTO t SELECT 1, string_agg(sha512(int4send(n)), '') FROM generate_series(1, 625000) n").await;
        let digest = "SELECT length(b), md5(b) FROM t";
        let before = rig.db.rows(digest).await;
        assert!(before[0].starts_with("40000000|"));
        let tx = rig.tc.client.begin(tutti_tm::Options::new("large").timeout(tutti_tests::PATIENCE * 4)).await.unwrap();
        tx.scope(rig.pool.execute("UPDATE t SET b = 'small'")).await.unwrap();
        tx.rollback().await;
        rig.tc.settled(&[&rig.db]).await;
        assert_eq!(rig.db.rows(digest).await, before);
    }
}
