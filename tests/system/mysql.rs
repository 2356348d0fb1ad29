//! What is particular to MySQL and MariaDB: the rig, and every kind of column and key.

use futures_util::StreamExt;
use sqlx::{
    AssertSqlSafe, Column, Connection, Either, Executor, MySql, MySqlConnection, MySqlPool, Row,
    mysql::{MySqlColumn, MySqlPoolOptions, MySqlRow},
};
use tutti_rm::{AtPool, Error};
use tutti_tests::{Arg, Kind, TestDb, TestTc, Values, on_databases};
use tutti_tm::Progress;

/// A database, and a wrapped pool whose one connection `plain()` shares.
pub struct Rig {
    pub tc: TestTc,
    pub db: TestDb,
    pub pool: AtPool<MySql>,
}

/// Runs `sql` as the admin, who alone may create triggers and functions while MySQL keeps a binary log.
pub async fn administer(db: &TestDb, sql: &str) {
    let mut admin = MySqlConnection::connect(&db.admin_url()).await.unwrap();
    admin.execute(AssertSqlSafe(sql)).await.unwrap_or_else(|error| panic!("{error}, in: {sql}"));
    admin.close().await.unwrap();
}

async fn one_connection(kind: Kind, setup: &str) -> (TestDb, MySqlPool) {
    let db = TestDb::new(kind).await;
    administer(&db, setup).await;
    let pool = MySqlPoolOptions::new().max_connections(1).connect(&db.url).await.unwrap();
    (db, pool)
}

impl Rig {
    pub async fn new(kind: Kind, setup: &str) -> Self {
        let (tc, (db, pool)) = (TestTc::start().await, one_connection(kind, setup).await);
        let pool = AtPool::new(&tc.client, pool).await.unwrap();
        Self { tc, db, pool }
    }

    /// Runs `sql` in a global transaction, then `outside` behind its back, and rolls it back.
    pub async fn undo_after(&self, sql: &str, outside: &str) -> Progress {
        let tx = self.tc.client.begin("test").await.unwrap();
        let seen = tx.scope(outcome(&self.pool, sql)).await.concat();
        assert!(!seen.contains("failed: "), "{sql}: {seen}");
        administer(&self.db, outside).await;
        let rollback = tx.rollback().await;
        if rollback.progress != Progress::UnderWay {
            return rollback.progress;
        }
        self.tc.settled(&[&self.db]).await;
        Progress::Done
    }

    /// Checks that `sql` changes something, and that a rollback takes it all back.
    pub async fn undoes(&self, sql: &str) {
        let before = self.db.snapshot().await;
        let tx = self.tc.client.begin("test").await.unwrap();
        let seen = tx.scope(outcome(&self.pool, sql)).await.concat();
        assert!(before != self.db.snapshot().await, "{sql} changed nothing: {seen}");
        let rollback = tx.rollback().await;
        assert_ne!(rollback.progress, Progress::NeedsAttention, "{sql}: {rollback:?}");
        self.tc.settled(&[&self.db]).await;
        before.assert_same(&self.db.snapshot().await);
    }

    /// Checks that `sql` is refused with `words`, and leaves no change and a usable local transaction.
    pub async fn refuses(&self, sql: &str, words: &str) {
        let before = self.db.snapshot().await;
        let check = |error: sqlx::Error| {
            assert!(matches!(Error::of(&error), Some(Error::Refused(_))), "{sql}: {error}");
            assert!(error.to_string().contains(words), "{sql}: {error}");
        };
        let work = async {
            check(self.pool.execute(AssertSqlSafe(sql)).await.expect_err(sql));
            let mut local = self.pool.begin().await?;
            check(local.execute(AssertSqlSafe(sql)).await.expect_err(sql));
            local.commit().await
        };
        self.tc.client.transaction("test", work).await.unwrap();
        before.assert_same(&self.db.snapshot().await);
    }
}

fn spell(row: &MySqlRow) -> String {
    let cell = |column: &MySqlColumn| {
        let bytes: Option<Vec<u8>> = row.get_unchecked(column.ordinal());
        format!(
            "{}: {} = {:?}",
            column.name(),
            column.type_info(),
            bytes.map(|it| it.escape_ascii().to_string())
        )
    };
    row.columns().iter().map(cell).collect::<Vec<_>>().join(", ")
}

/// All that a caller can see of a statement's outcome. Its arguments follow it, each after ` <- `.
pub async fn outcome<'e>(on: impl Executor<'e, Database = MySql>, statement: &str) -> Vec<String> {
    let mut parts = statement.split(" <- ");
    let sql = parts.next().unwrap();
    let args: Vec<_> = parts.map(|arg| arg.parse().map_or(Arg::Text(arg), Arg::Int)).collect();
    let items = on.fetch_many(MySql::query(sql, &args)).map(|item| match item {
        Ok(Either::Left(result)) => format!("{result:?}"),
        Ok(Either::Right(row)) => spell(&row),
        Err(error) => format!("failed: {error}"),
    });
    items.collect().await
}

/// Checks that the statements do just what they do on plain sqlx, in autocommit and in a local transaction,
/// and that a rollback restores every byte. One that starts with `!` must fail.
pub async fn exact(kind: Kind, setup: &str, statements: &[&str]) {
    let (reference, plain) = one_connection(kind, setup).await;
    let mut expected = Vec::new();
    for marked in statements {
        let seen = outcome(&plain, marked.trim_start_matches('!')).await;
        assert_eq!(seen.concat().contains("failed: "), marked.starts_with('!'), "{marked}: {seen:?}");
        expected.push(seen);
    }
    for explicit in [false, true] {
        let Rig { tc, db, pool } = Rig::new(kind, setup).await;
        let start = db.snapshot().await;
        let tx = tc.client.begin("test").await.unwrap();
        tx.scope(async {
            let mut local = if explicit { Some(pool.begin().await.unwrap()) } else { None };
            for (marked, expected) in statements.iter().zip(&expected) {
                let sql = marked.trim_start_matches('!');
                let seen = match &mut local {
                    Some(local) => outcome(&mut **local, sql).await,
                    None => outcome(&pool, sql).await,
                };
                let seen: Vec<_> = seen.iter().map(|item| item.replace(&db.name, &reference.name)).collect();
                assert_eq!(&seen, expected, "{sql}");
            }
            if let Some(local) = local {
                local.commit().await.unwrap();
            }
        })
        .await;
        reference.snapshot().await.assert_same(&db.snapshot().await);
        let rollback = tx.rollback().await;
        assert_ne!(rollback.progress, Progress::NeedsAttention, "{rollback:?}");
        tc.settled(&[&db]).await;
        start.assert_same(&db.snapshot().await);
    }
}

on_databases!(
    [mysql, mariadb],
    kind:
    every_type_comes_back,
    every_type_can_be_a_key,
    typed_json_comes_back,
    equal_keys_share_a_lock,
    large_values_and_many_rows_come_back,
);

/// Each type, with awkward values.
fn types(kind: Kind) -> Vec<(&'static str, &'static [&'static str])> {
    let mut types: Vec<(_, &[_])> = vec![
        ("TINYINT(1)", &["-128", "7", "0"]),
        ("BIGINT UNSIGNED", &["18446744073709551615", "0", "9223372036854775808"]),
        ("BIGINT", &["-9223372036854775808", "9007199254740993", "9007199254740992"]),
        ("INT(6) ZEROFILL", &["12", "0", "1234567"]),
        (
            "DECIMAL(65,30)",
            &["-0.000000000000000000000000000001", "12345678901234567890123456789012345.1", "0"],
        ),
        ("FLOAT", &["16777215", "1.2345678", "1e-40"]),
        ("DOUBLE", &["0.30000000000000004", "-0e0", "1.7976931348623157e308"]),
        ("DOUBLE(8,3)", &["1.0005", "0.1", "-99999.999"]),
        ("BIT(64)", &["18446744073709551615", "0", "b'110001'"]),
        ("YEAR", &["0", "1901", "2155"]),
        ("DATE", &["'0000-00-00'", "'2020-02-31'", "'9999-12-31'"]),
        ("DATETIME(6)", &["'0000-00-00'", "'2021-03-04 05:06:07.000089'", "'2021-00-04'"]),
        ("TIME(3)", &["'-838:59:59'", "'00:00:00.001'", "'-00:00:00.5'"]),
        ("TIMESTAMP(6) NULL", &["'0000-00-00'", "'2022-10-30 00:30:00.000001'", "'2038-01-19 03:14:07'"]),
        ("CHAR(4)", &["''", "'a '", "'é🦀'"]),
        ("VARCHAR(9) COLLATE utf8mb4_bin", &["''", "'a\\\\''\\0 '", "'A'"]),
        ("VARCHAR(9) CHARACTER SET latin1", &["'crème'", "X'81'", "'1'"]),
        ("VARCHAR(9) CHARACTER SET cp932", &["X'ED40'", "X'8790'", "'a'"]),
        ("VARCHAR(9) CHARACTER SET utf16", &["'🦀'", "'a'", "''"]),
        ("ENUM('b', '1', 'é', '')", &["'nothing'", "'1'", "''"]),
        ("SET('', 'a', 'b')", &["1", "'a,b'", "0"]),
        ("BINARY(3)", &["X'00'", "X'FF2020'", "'a'"]),
        ("VARBINARY(3)", &["X''", "X'00'", "X'C328'"]),
    ];
    if kind == Kind::MariaDb {
        types.push((
            "UUID",
            &[
                "'00000000-0000-4000-8000-000000000001'",
                "'123e4567-e89b-12d3-a456-426655440000'",
                "REPEAT('f', 32)",
            ],
        ));
        types.push(("INET6", &["'::'", "'::ffff:1.2.3.4'", "'2001:db8::1'"]));
    }
    types
}

const LAX: &str = "SET sql_mode = 'ALLOW_INVALID_DATES'";

async fn every_type_comes_back(kind: Kind) {
    let mut types = types(kind);
    types.extend::<[(_, &[_]); 4]>([
        ("TEXT", &["REPEAT('é', 20000)", "''", "'x'"]),
        ("BLOB", &["REPEAT(X'FF', 20000)", "''", "X'00'"]),
        (
            "JSON",
            &[
                "'null'",
                "'{\"n\": 18446744073709551615, \"f\": 1.0, \"é\": [\"\\\\u0000\"]}'",
                "JSON_ARRAY(REPEAT('é', 20000))",
            ],
        ),
        (
            "GEOMETRY",
            &[
                "ST_GeomFromText('POINT(12.5 -40.25)', 4326)",
                "POINT(1, 2)",
                "ST_GeomFromText('LINESTRING(0 0, 1 1)')",
            ],
        ),
    ]);
    let list = |item: &dyn Fn(usize) -> String| (0..types.len()).map(item).collect::<Vec<_>>().join(", ");
    let row =
        |id: usize| format!("({id}, {})", list(&|at| types[at].1.get(id % 4).unwrap_or(&"NULL").to_string()));
    let setup = format!(
        "{LAX}; CREATE TABLE t (id INT PRIMARY KEY, {}); INSERT INTO t VALUES {}",
        list(&|at| format!("c{at} {}", types[at].0)),
        (0..4).map(row).collect::<Vec<_>>().join(", ")
    );
    let clear = format!("UPDATE t SET {}", list(&|at| format!("c{at} = NULL")));
    let insert = format!("INSERT INTO t VALUES {}, {}", row(4), row(5));
    exact(kind, &setup, &[LAX, "SET time_zone = '+05:45'", &insert, "DELETE FROM t"]).await;
    let rig = Rig::new(kind, &setup).await;
    rig.undoes(&clear).await;
    for at in 0..types.len() {
        rig.undoes(&format!("UPDATE t SET c{at} = NULL")).await;
    }
    // Long runs of keys are restored in another way. Long values would split them.
    let shorten = |at: usize| format!("c{at} = IF(LENGTH(c{at}) > 99, '[]', c{at})");
    let long = (0..types.len()).filter(|&at| ["TEXT", "BLOB", "JSON"].contains(&types[at].0));
    let shorten = long.map(shorten).collect::<Vec<_>>().join(", ");
    let mut fill = format!("{LAX}; DELETE FROM t WHERE id = 3; UPDATE t SET {shorten}");
    for rows in [3, 6, 12, 24, 48, 96, 192] {
        fill += &format!("; INSERT INTO t SELECT id - {rows}, {} FROM t", list(&|at| format!("c{at}")));
    }
    rig.db.execute(&fill).await;
    for at in 0..types.len() {
        rig.undoes(&format!("UPDATE t SET c{at} = NULL")).await;
    }
    rig.undoes("DELETE FROM t WHERE RAND() < 2 AND id <> -10").await;
}

async fn every_type_can_be_a_key(kind: Kind) {
    let (mut setup, mut statements) = (LAX.to_owned(), vec![LAX.to_owned()]);
    for (at, (kind, values)) in types(kind).into_iter().enumerate() {
        let ([a, b, c], kind) = (values, kind.trim_end_matches(" NULL")) else { unreachable!() };
        setup += &format!(
            "; CREATE TABLE t{at} (k {kind} PRIMARY KEY, v INT); INSERT INTO t{at} VALUES ({a}, 1), ({b}, 2)"
        );
        statements.extend([
            format!("UPDATE t{at} SET v = v + 5"),
            format!("UPDATE t{at} SET v = v + 5 WHERE RAND() < 2"),
            format!("UPDATE t{at} SET k = {c} WHERE v = 12"),
            format!("INSERT INTO t{at} VALUES ({b}, 3)"),
            format!("INSERT INTO t{at} VALUES ({a}, 4), ({c}, 5) ON DUPLICATE KEY UPDATE v = v + VALUES(v)"),
            format!("DELETE FROM t{at} WHERE v > 10"),
        ]);
    }
    exact(kind, &setup, &statements.iter().map(String::as_str).collect::<Vec<_>>()).await;
}

async fn typed_json_comes_back(kind: Kind) {
    let setup = "CREATE TABLE t (id INT PRIMARY KEY, n INT, doc JSON, b BIT(3) DEFAULT 5); INSERT INTO t (id, doc) VALUES
        (1, JSON_OBJECT('price', 1.50, 'a\"b', JSON_ARRAY(DATE '2020-01-02', JSON_OBJECT('t', TIME '01:02:03.5'), 7.0e0),
                        'wide', 12345678901234567890123456789.123456789, 'at', TIMESTAMP '2020-01-02 03:04:05')),
        (2, JSON_EXTRACT(JSON_ARRAY(CAST(5 AS DECIMAL)), '$[0]')),
        (3, JSON_ARRAY(CAST(123456.25 AS DECIMAL(8,2)), 0.9999999999999999e0 / 3, 2.2250738585072014e-308, X'6162'))";
    let rig = Rig::new(kind, setup).await;
    let types = "SELECT doc, JSON_TYPE(doc), JSON_TYPE(JSON_EXTRACT(doc, '$[0]')), JSON_TYPE(JSON_EXTRACT(doc, '$[3]')),
        JSON_TYPE(JSON_EXTRACT(doc, '$.at')) FROM t ORDER BY id";
    let before = rig.db.rows(types).await;
    for sql in
        ["UPDATE t SET doc = JSON_ARRAY(2.50)", "DELETE FROM t", "UPDATE t SET id = id + 1 ORDER BY id DESC"]
    {
        rig.undoes(sql).await;
        assert_eq!(rig.db.rows(types).await, before, "{sql}");
    }
    if kind == Kind::MySql {
        rig.db.execute("UPDATE t SET doc = JSON_ARRAY(b) WHERE id = 1").await;
        rig.refuses("DELETE FROM t WHERE id = 1", "column doc of t holds JSON with a binary scalar").await;
        rig.undoes("UPDATE t SET n = 1, id = id + 1 ORDER BY id DESC").await;
    }
}

async fn equal_keys_share_a_lock(kind: Kind) {
    let mut cases = vec![
        ("VARCHAR(9) COLLATE utf8mb4_general_ci, UNIQUE (k)", "'é'", "'E '", "'f'"),
        ("VARCHAR(9) COLLATE utf8mb4_unicode_ci, UNIQUE (k)", "'ß'", "'SS\u{a0}'", "'s'"),
        ("VARCHAR(9) COLLATE utf8mb4_bin, UNIQUE (k)", "'a'", "'a  '", "'A'"),
        ("TEXT, UNIQUE (k(2))", "'abc'", "'ABd'", "'acc'"),
        ("DOUBLE UNIQUE", "0e0", "-0e0", "1"),
        ("VARCHAR(9), g INT AS (LENGTH(k)) UNIQUE", "'ab'", "'cd'", "'e'"),
    ];
    cases.push(match kind {
        Kind::MySql => ("VARCHAR(9) COLLATE utf8mb4_bin, UNIQUE ((LOWER(k)))", "'ab'", "'AB'", "'c'"),
        _ => ("VARCHAR(9) COLLATE utf8mb4_uca1400_as_cs, UNIQUE (k)", "'a'", "'a '", "'A'"),
    });
    let (tc, db) = (TestTc::start().await, TestDb::new(kind).await);
    let options = tutti_rm::AtOptions::new().lock_wait(std::time::Duration::from_millis(50));
    let pool = options.wrap(&tc.client, db.pool::<MySql>().await).await.unwrap();
    for (at, (column, old, equal, other)) in cases.into_iter().enumerate() {
        let insert = |id: u32, key: &str| format!("INSERT INTO t{at} (id, k) VALUES ({id}, {key})");
        db.execute(&format!("CREATE TABLE t{at} (id INT PRIMARY KEY, k {column}); {}", insert(1, old))).await;
        let tx = tc.client.begin("test").await.unwrap();
        tx.scope(pool.execute(AssertSqlSafe(format!("DELETE FROM t{at}")))).await.unwrap();
        let error = pool.local().execute(AssertSqlSafe(insert(2, equal))).await.expect_err(column);
        assert!(matches!(Error::of(&error), Some(Error::Locked { .. })), "{column}: {error}");
        pool.local().execute(AssertSqlSafe(insert(3, other))).await.expect(column);
        assert_eq!(tx.rollback().await.progress, Progress::Done);
    }
}

async fn large_values_and_many_rows_come_back(kind: Kind) {
    let setup = "CREATE TABLE big (id INT PRIMARY KEY, b LONGBLOB); INSERT INTO big VALUES (1, REPEAT(X'C328', 20000000));
        CREATE TABLE d (n INT); INSERT INTO d VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9), (10), (11), (12);
        CREATE TABLE t (a INT, b VARCHAR(9), v INT UNIQUE, PRIMARY KEY (a, b));
        INSERT INTO t SELECT x.n * 13 + y.n, z.n, (x.n * 13 + y.n) * 13 + z.n FROM d x, d y, d z";
    let rig = Rig::new(kind, setup).await;
    let sum = "SELECT SHA1(b) FROM big";
    let before = rig.db.rows(sum).await;
    for sql in ["UPDATE big SET b = 'small'", "DELETE FROM big WHERE id = 1"] {
        assert_eq!(rig.undo_after(sql, "DO 0").await, Progress::Done);
        assert_eq!(rig.db.rows(sum).await, before);
    }
    rig.db.execute("DROP TABLE big").await;
    rig.undoes("UPDATE t SET v = v + 1 ORDER BY v DESC").await;
    rig.undoes("UPDATE t SET a = a - 1 ORDER BY a").await;
    rig.undoes("DELETE FROM t WHERE RAND() < 2").await;
    rig.undoes("INSERT INTO t SELECT a + 100, b, NULL FROM t s ON DUPLICATE KEY UPDATE t.v = -t.v").await;
}
