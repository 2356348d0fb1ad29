//! What MySQL and MariaDB refuse, what they notice while running, and how they share rows with other sessions.

use sqlx::{AssertSqlSafe, Connection, Executor, MySql, MySqlConnection, MySqlPool, Row};
use tracing_subscriber::util::SubscriberInitExt;
use tutti_rm::AtPool;
use tutti_tests::{Kind, TestDb, TestTc, eventually, on_databases};
use tutti_tm::Progress;

use crate::mysql::{Rig, administer, outcome};

on_databases!(
    [mysql, mariadb],
    kind: refuses_what_cannot_be_undone,
    refuses_functions_that_write,
    refuses_a_session_that_was_changed,
    refuses_an_account_that_cannot_see,
    refuses_to_compare_a_large_table,
    notices_a_change_of_schema,
    notices_a_change_behind_an_old_snapshot,
    an_undo_notices_a_change_of_schema,
    locks_only_its_own_rows,
    upserts_of_missing_keys_do_not_deadlock,
    a_write_does_not_start_the_snapshot,
    no_key_reaches_the_log,
    tells_its_rows_from_those_of_a_race,
    a_wrong_argument_count_leaves_the_connection_usable,
    a_simple_write_reuses_a_few_statements,
    a_transaction_checks_a_table_once,
);

const TABLE: &str =
    "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, s VARCHAR(9) UNIQUE, n INT DEFAULT 0);
    INSERT INTO t VALUES (10, 'j', 1), (20, 't', 2), (30, 'x', 3)";

async fn connect(db: &TestDb) -> MySqlConnection {
    MySqlConnection::connect(&db.url).await.unwrap()
}

async fn refuses_what_cannot_be_undone(kind: Kind) {
    let setup = format!(
        "{TABLE}; CREATE TABLE heap (id INT PRIMARY KEY) ENGINE = MyISAM; CREATE TABLE bag (n INT UNIQUE);
         CREATE VIEW v AS SELECT * FROM t; CREATE TABLE audited (id INT PRIMARY KEY, t INT,
           FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE);
         CREATE TRIGGER audit AFTER DELETE ON audited FOR EACH ROW BEGIN
           SET @a = 'it''s'; INSERT INTO bag VALUES (OLD.id); SET @b = 'it''s'; END;
         CREATE TABLE drawn (id CHAR(36) PRIMARY KEY);
         CREATE TRIGGER draw BEFORE INSERT ON drawn FOR EACH ROW SET NEW.id = UUID()"
    );
    let (rig, other) = (Rig::new(kind, &setup).await, TestDb::new(kind).await);
    administer(&other, &format!("{TABLE}; GRANT ALL ON {}.* TO {}", other.name, rig.db.name)).await;
    for (sql, words) in [
        ("INSERT INTO heap VALUES (1)", "table heap uses the MyISAM engine"),
        ("DELETE FROM bag", "table bag has no key"),
        ("UPDATE v SET n = 1", "table v is a view"),
        ("UPDATE t JOIN v USING (id) SET v.n = 1, t.n = 1", "table v is a view"),
        ("SELECT * FROM v FOR UPDATE", "table v is a view"),
        ("DELETE FROM audited", "trigger audit on table audited may write"),
        ("INSERT INTO audited VALUES (1, 10)", "trigger audit"),
        ("DELETE FROM t WHERE id = 10", "trigger audit"),
        ("DELETE FROM drawn", "trigger draw would give a restored row of drawn a new key"),
        ("DELETE FROM tutti_undo", "belongs to Tutti"),
        (&format!("UPDATE {}.t SET n = 0", other.name), "outside the pool's database"),
        ("SELECT * FROM (SELECT id FROM t FOR UPDATE) d", "subquery or a UNION"),
        ("SELECT ROW_COUNT()", "rows_affected"),
        ("SET autocommit = 0", "autocommit"),
        ("SET sql_mode = 'ANSI'", "sql_mode"),
    ] {
        rig.refuses(sql, words).await;
    }
    rig.undoes("INSERT INTO drawn VALUES ('')").await;
    rig.undoes(&format!(
        "UPDATE {}.t JOIN v USING (id) JOIN {}.t o USING (id) SET t.n = o.n + 1",
        rig.db.name, other.name
    ))
    .await;
    if kind == Kind::MariaDb {
        rig.db.execute("CREATE TABLE history (id INT PRIMARY KEY) WITH SYSTEM VERSIONING").await;
        rig.refuses("INSERT INTO history VALUES (1)", "keeps history").await;
    }
}

async fn refuses_functions_that_write(kind: Kind) {
    let setup = format!(
        "{TABLE}; CREATE TABLE counter (n INT); INSERT INTO counter VALUES (0); CREATE TABLE u (id INT PRIMARY KEY);
         CREATE FUNCTION bump(step INT) RETURNS INT READS SQL DATA BEGIN UPDATE counter SET n = n + step; RETURN 1; END;
         CREATE FUNCTION outer_bump() RETURNS INT DETERMINISTIC RETURN bump(1);
         CREATE FUNCTION calm() RETURNS INT DETERMINISTIC RETURN (SELECT MAX(n) + 7 FROM counter);
         CREATE VIEW bumping AS SELECT outer_bump() AS n;
         CREATE TRIGGER numbered BEFORE INSERT ON u FOR EACH ROW SET @n = bump(1)"
    );
    let rig = Rig::new(kind, &setup).await;
    rig.refuses("SELECT bump(1)", "function bump may write").await;
    rig.refuses("SET @n = outer_bump()", "function outer_bump may write").await;
    rig.refuses("SELECT * FROM t, bumping", "view bumping may write").await;
    rig.refuses("UPDATE t SET n = (SELECT n FROM bumping)", "view bumping may write").await;
    rig.refuses("INSERT INTO u VALUES (1)", "which trigger numbered uses").await;

    rig.undoes("UPDATE t SET n = calm()").await;
    assert!(!outcome(&rig.pool, "SELECT calm()").await.concat().contains("failed"));
    assert!(outcome(&rig.pool, "SELECT later()").await.concat().contains("does not exist"));
    let redefine = "DROP FUNCTION calm; CREATE FUNCTION calm() RETURNS INT DETERMINISTIC RETURN bump(1);
        CREATE FUNCTION later() RETURNS INT DETERMINISTIC RETURN bump(1)";
    administer(&rig.db, redefine).await;
    for sql in ["UPDATE t SET n = calm()", "SELECT calm()", "SELECT later()"] {
        rig.refuses(sql, "may write").await;
    }
}

async fn refuses_a_session_that_was_changed(kind: Kind) {
    let rig = Rig::new(kind, TABLE).await;
    let writes = ["UPDATE t SET n = 5 WHERE id = 10", "INSERT INTO t (s) VALUES ('a\\\\b')", "DELETE FROM t"];
    for sql in writes {
        rig.undoes(sql).await;
    }
    let shadow = "CREATE TEMPORARY TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, s VARCHAR(9) UNIQUE, n INT);
        INSERT INTO t VALUES (10, 'shadow', 0); CREATE TEMPORARY TABLE scratch (id INT PRIMARY KEY)";
    rig.pool.plain().execute(shadow).await.unwrap();
    for sql in writes {
        rig.refuses(sql, "a temporary table hides table t").await;
    }
    rig.refuses("DELETE FROM scratch", "table scratch is temporary").await;
    rig.pool.plain().execute("DROP TEMPORARY TABLE t; SET sql_mode = 'NO_BACKSLASH_ESCAPES'").await.unwrap();
    rig.refuses(writes[1], "sql_mode is not what it was").await;
    rig.undoes(writes[0]).await;

    let other = TestDb::new(kind).await;
    administer(&other, &format!("{TABLE}; GRANT ALL ON {}.* TO {}", other.name, rig.db.name)).await;
    let before = other.snapshot().await;
    rig.pool.plain().execute(AssertSqlSafe(format!("USE {}", other.name))).await.unwrap();
    rig.refuses(writes[0], "default database").await;
    before.assert_same(&other.snapshot().await);
}

async fn refuses_an_account_that_cannot_see(kind: Kind) {
    let Rig { tc, db, .. } = Rig::new(kind, TABLE).await;
    let name = &db.name;
    let setup = format!(
        "CREATE TABLE c (t INT PRIMARY KEY, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE); INSERT INTO c VALUES (10);
         CREATE TABLE u (id INT PRIMARY KEY); CREATE FUNCTION f() RETURNS INT DETERMINISTIC RETURN 1;
         CREATE TRIGGER g BEFORE INSERT ON u FOR EACH ROW SET @n = f(); CREATE VIEW v AS SELECT 10 AS id;
         REVOKE ALL ON {name}.* FROM {name}; GRANT SELECT, INSERT, UPDATE, DELETE ON {name}.* TO {name}"
    );
    administer(&db, &setup).await;
    let error = AtPool::new(&tc.client, db.pool::<MySql>().await).await.err().unwrap();
    assert!(error.to_string().contains("GRANT TRIGGER"), "{error}");

    administer(&db, &format!("GRANT TRIGGER ON {name}.* TO {name}")).await;
    let rig = Rig { pool: tc.at_pool(&db).await, tc, db };
    rig.undoes("DELETE t FROM t JOIN v USING (id)").await;
    rig.refuses("INSERT INTO u VALUES (1)", "grant the account EXECUTE").await;

    rig.db.execute("UPDATE tutti_resource SET layout = 2").await;
    let error = AtPool::new(&rig.tc.client, rig.db.pool::<MySql>().await).await.err().unwrap();
    assert!(error.to_string().contains("has layout 2"), "{error}");
}

async fn refuses_to_compare_a_large_table(kind: Kind) {
    let setup =
        "CREATE TABLE d (n INT); INSERT INTO d VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9);
        CREATE TABLE t (id INT PRIMARY KEY); INSERT INTO t VALUES (-1);
        INSERT INTO t SELECT CONCAT(a.n, b.n, c.n, d.n, e.n) FROM d a, d b, d c, d, d e";
    let rig = Rig::new(kind, setup).await;
    let local = rig.pool.local();
    let seen = outcome(&local, "UPDATE t SET id = -2 - RAND() * 9 WHERE id = 5").await.concat();
    assert!(seen.contains("in t cannot be foreseen"), "{seen}");
    let seen = outcome(&local, "INSERT INTO t VALUES (-3), (1e12)").await.concat();
    assert!(seen.contains("Out of range"), "{seen}");
}

async fn notices_a_change_of_schema(kind: Kind) {
    let rig = Rig::new(kind, &format!("{TABLE}; CREATE TABLE log (n INT)")).await;
    let writes = [
        "UPDATE t SET n = n + 1 WHERE id = 10",
        "INSERT INTO t (n) VALUES (1)",
        "DELETE FROM t WHERE id = 10",
    ];
    for change in [
        "DO 0",
        "ALTER TABLE t ADD hidden INT INVISIBLE; UPDATE t SET hidden = id",
        "ALTER TABLE t ADD at TIMESTAMP(6) NULL DEFAULT '2020-01-01' ON UPDATE NOW(6)",
        "ALTER TABLE t DROP s",
        "CREATE TABLE c (t INT PRIMARY KEY, FOREIGN KEY (t) REFERENCES t (id) ON DELETE CASCADE); INSERT INTO c VALUES (10)",
        "ALTER TABLE c ADD n INT; UPDATE c SET n = 5",
        "CREATE TABLE g (t INT PRIMARY KEY); INSERT INTO g VALUES (10); SET foreign_key_checks = 0;
         ALTER TABLE g ADD FOREIGN KEY (t) REFERENCES c (t) ON DELETE CASCADE",
        "DROP TABLE g, c; CREATE TABLE u LIKE t; INSERT INTO u (id, n) VALUES (10, 1); ALTER TABLE u MODIFY n FLOAT;
         UPDATE u SET n = 1.2345678; RENAME TABLE t TO old, u TO t",
    ] {
        administer(&rig.db, change).await;
        for sql in writes.iter().rev().chain(&writes) {
            rig.undoes(sql).await;
        }
    }
    for (event, sql) in ["UPDATE", "INSERT", "DELETE"].into_iter().zip(writes) {
        administer(
            &rig.db,
            &format!("CREATE TRIGGER w AFTER {event} ON t FOR EACH ROW INSERT INTO log VALUES (1)"),
        )
        .await;
        rig.refuses(sql, "trigger w").await;
        administer(&rig.db, "DROP TRIGGER w").await;
        rig.undoes(sql).await;
    }
}

async fn notices_a_change_behind_an_old_snapshot(kind: Kind) {
    let rig = Rig::new(kind, &format!("{TABLE}; CREATE TABLE log (n INT)")).await;
    let sql = "UPDATE t SET n = 7 WHERE id = 10";
    rig.undoes(sql).await;
    let mut local = rig.pool.local().begin().await.unwrap();
    local.execute("SELECT * FROM log").await.unwrap();
    administer(&rig.db, "CREATE TRIGGER w AFTER UPDATE ON t FOR EACH ROW INSERT INTO log VALUES (1)").await;
    let seen = outcome(&mut *local, sql).await.concat();
    assert!(seen.contains("trigger w"), "{seen}");
}

async fn an_undo_notices_a_change_of_schema(kind: Kind) {
    let setup = "CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(9), e ENUM('a', 'b')); INSERT INTO t VALUES (1, 'long text', 'b');
        CREATE TABLE log (n INT)";
    let rig = Rig::new(kind, setup).await;
    let widen = "ALTER TABLE t ADD n INT DEFAULT 5 FIRST, MODIFY id BIGINT, MODIFY s TEXT, MODIFY e ENUM('z', 'a', 'b')";
    assert_eq!(rig.undo_after("DELETE FROM t", widen).await, Progress::Done);
    assert_eq!(rig.db.rows("SELECT * FROM t").await, ["5|1|long text|b"]);
    for change in [
        "ALTER TABLE t MODIFY s VARCHAR(3)",
        "CREATE TRIGGER w AFTER UPDATE ON t FOR EACH ROW INSERT INTO log VALUES (1)",
    ] {
        let rig = Rig::new(kind, setup).await;
        assert_eq!(
            rig.undo_after("UPDATE t SET s = 'new'", change).await,
            Progress::NeedsAttention,
            "{change}"
        );
        assert_eq!(rig.db.rows("SELECT s, (SELECT COUNT(*) FROM log) FROM t").await, ["new|0"]);
    }
}

async fn locks_only_its_own_rows(kind: Kind) {
    let setup =
        format!("{TABLE}; CREATE TABLE u (a CHAR(36) DEFAULT (UUID()), b DATE, n INT, PRIMARY KEY (a, b))");
    let rig = Rig::new(kind, &setup).await;
    let mut other = connect(&rig.db).await;
    let hold = "BEGIN; UPDATE t SET n = 0 WHERE id = 30; INSERT INTO t (s) VALUES ('zz'); INSERT INTO u VALUES ('z', '2020-01-01', 0);
        INSERT INTO tutti_undo VALUES (REPEAT('z', 16), 0, '', 1, 0, '', NOW(), NULL, NULL)";
    other.execute(hold).await.unwrap();
    rig.pool.plain().execute("SET innodb_lock_wait_timeout = 1").await.unwrap();
    for sql in [
        "UPDATE t SET n = n + 1 WHERE id = ? <- 10",
        "UPDATE t SET id = id + ? WHERE s = 'j' <- 1",
        "UPDATE t SET n = 9 ORDER BY id LIMIT 1",
        "DELETE FROM t WHERE id = 20",
        "INSERT INTO t (n) VALUES (1), (2)",
        "INSERT INTO t (id, n) VALUES (NULL, 1), (5, 2)",
        "INSERT INTO t (n) SELECT 1 UNION SELECT 2",
        "INSERT INTO t (s) VALUES ('J'), ('b'), ('B'), (NULL) ON DUPLICATE KEY UPDATE n = n + 1",
        "INSERT IGNORE INTO t VALUES (10, 'c', 1), (6, 'd', 1)",
        "REPLACE INTO t VALUES (10, 'e', 1), (7, 'j', 1)",
        "INSERT INTO u VALUES (?, ?, 1) <- a <- 2021-01-01",
        "INSERT INTO u (b) VALUES (CURDATE()), (?) <- 2021-01-01",
        "INSERT INTO u SELECT s, '2021-01-01', n FROM t WHERE id = 10",
    ] {
        rig.undoes(sql).await;
    }
    rig.tc.settled(&[&rig.db]).await;
}

async fn upserts_of_missing_keys_do_not_deadlock(kind: Kind) {
    let (tc, db) = (TestTc::start().await, TestDb::new(kind).await);
    db.execute("CREATE TABLE t (id INT PRIMARY KEY, n INT)").await;
    let pool = tc.at_pool::<MySql>(&db).await;
    let (pool, client) = (&pool, &tc.client);
    let caller = |first: i64| async move {
        for id in (first..200).step_by(8) {
            let sql = "INSERT INTO t VALUES (?, 1) ON DUPLICATE KEY UPDATE n = n + 1";
            client.transaction("test", sqlx::query(sql).bind(id / 2).execute(pool)).await.unwrap();
        }
    };
    futures_util::future::join_all((0..8).map(caller)).await;
    assert_eq!(db.rows("SELECT COUNT(*), MIN(n), MAX(n) FROM t").await, ["100|2|2"]);
}

/// Applications take a lock with a write, and then expect plain reads to see what its last holder did.
async fn a_write_does_not_start_the_snapshot(kind: Kind) {
    let rig = Rig::new(kind, &format!("{TABLE}; CREATE TABLE seen (n INT)")).await;
    let mut local = rig.pool.local().begin().await.unwrap();
    for sql in [
        "INSERT INTO t (s) VALUES ('new'), ('j') ON DUPLICATE KEY UPDATE n = 5",
        "INSERT INTO t (s) VALUES ('new') ON DUPLICATE KEY UPDATE n = n",
        "INSERT IGNORE INTO t (s) VALUES ('t')",
        "INSERT INTO t (n) SELECT n FROM t",
        "UPDATE t SET n = 0 WHERE id IN (SELECT 10 FROM (SELECT MAX(n) FROM t) m)",
        "SELECT * FROM t FOR UPDATE",
    ] {
        local.execute(sql).await.unwrap();
    }
    rig.db.execute("INSERT INTO seen VALUES (1)").await;
    assert_eq!(local.fetch_all("SELECT * FROM seen").await.unwrap().len(), 1);
}

/// sqlx logs the text of every statement.
async fn no_key_reaches_the_log(kind: Kind) {
    let rig = Rig::new(
        kind,
        &format!("{TABLE}; INSERT INTO t VALUES (918273645, 'secret', 7), (918273646, NULL, 7)"),
    )
    .await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let logger = tracing_subscriber::fmt().with_env_filter("sqlx=trace").with_writer(file.reopen().unwrap());
    let _logging = logger.finish().set_default();
    for sql in [
        "UPDATE t SET n = 8 WHERE n = 7 LIMIT 5",
        "INSERT INTO t (s) VALUES (?), (NULL) ON DUPLICATE KEY UPDATE n = 0 <- secret",
        "REPLACE INTO t (s) SELECT s FROM t",
    ] {
        rig.undoes(sql).await;
    }
    let log = std::fs::read_to_string(file.path()).unwrap();
    assert!(log.contains("SET n = 8"), "{log}");
    assert!(["91827364", "secret", &hex::encode("secret")].iter().all(|value| !log.contains(value)), "{log}");
}

/// Another session commits `theirs` while `ours` is between its image and its write, where a trigger holds it.
async fn tells_its_rows_from_those_of_a_race(kind: Kind) {
    let theirs = "INSERT INTO t VALUES (40, 'r', 1)";
    for ours in [
        "INSERT INTO t VALUES (40, 'r', 1) ON DUPLICATE KEY UPDATE n = 1",
        "INSERT INTO t (s) VALUES ('r') ON DUPLICATE KEY UPDATE n = 9",
        "INSERT IGNORE INTO t VALUES (40, 'r', 1), (41, 's', 1)",
        "REPLACE INTO t VALUES (40, 'r', 1)",
        "REPLACE INTO t VALUES (41, 'r', 2)",
        "INSERT INTO t (n) SELECT 5 UNION SELECT 6",
        "UPDATE t SET n = n + 5 WHERE n < 3",
        "DELETE FROM t WHERE n < 3",
    ] {
        let gate = |event: &str| {
            format!(
                "CREATE TRIGGER g{event} BEFORE {event} ON t FOR EACH ROW SET @g = IF(@gated, GET_LOCK(DATABASE(), 20), 0)"
            )
        };
        let setup = [TABLE.to_owned(), gate("INSERT"), gate("UPDATE"), gate("DELETE")].join(";");
        let Rig { tc, db, pool } = Rig::new(kind, &setup).await;
        pool.plain()
            .execute("SET @gated = 1; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED")
            .await
            .unwrap();
        for explicit in [false, true] {
            let mut other = connect(&db).await;
            other.execute("DO GET_LOCK(DATABASE(), 20)").await.unwrap();
            let tx = tc.client.begin("test").await.unwrap();
            let write = async {
                if !explicit {
                    return pool.execute(ours).await.map(drop);
                }
                let mut local = pool.begin().await?;
                local.execute(ours).await?;
                local.commit().await
            };
            let race = async {
                let waiting = "SELECT COUNT(*) FROM information_schema.processlist WHERE state = 'User lock' AND db = DATABASE()";
                let admin = MySqlPool::connect(&db.admin_url()).await.unwrap();
                eventually("the write waits", async || {
                    admin.fetch_one(waiting).await.unwrap().get::<i64, _>(0) == 1
                })
                .await;
                other.execute(theirs).await.unwrap();
                let between = db.snapshot().await;
                other.close().await.unwrap();
                between
            };
            let (written, between) = tokio::join!(tx.scope(write), race);
            written.expect(ours);
            pool.plain().execute("DO RELEASE_ALL_LOCKS()").await.unwrap();
            assert_eq!(tx.rollback().await.progress, Progress::Done, "{ours}");
            assert_eq!(between.difference(&db.snapshot().await), None, "{ours}");
            db.execute("DELETE FROM t WHERE id = 40").await;
        }
    }
}

async fn a_wrong_argument_count_leaves_the_connection_usable(kind: Kind) {
    let rig = Rig::new(kind, TABLE).await;
    let seen = outcome(&rig.pool.local(), "UPDATE t SET n = ? WHERE id = ? <- 1").await.concat();
    assert!(seen.contains("expected 2 parameters but 1"), "{seen}");
    rig.undoes("UPDATE t SET n = ? WHERE id = ? <- 5 <- 10").await;
}

async fn a_simple_write_reuses_a_few_statements(kind: Kind) {
    let rig = Rig::new(kind, TABLE).await;
    let counts = async || -> Vec<i64> {
        let status = "SHOW SESSION STATUS WHERE variable_name IN ('Com_stmt_prepare', 'Com_stmt_reprepare', 'Questions')";
        let rows = rig.pool.plain().fetch_all(status).await.unwrap();
        rows.iter().map(|row| row.get_unchecked::<&str, _>(1).parse().unwrap()).collect()
    };
    for (sql, statements) in [
        ("UPDATE t SET n = n + ? WHERE id = ? <- 1 <- 10", [6, 8]),
        ("INSERT INTO t (s, n) VALUES (?, ?) <- new <- 1", [5, 7]),
        ("DELETE FROM t WHERE id = ? <- 10", [6, 7]),
    ] {
        rig.undoes(sql).await;
        let before = counts().await;
        rig.undoes(sql).await;
        let used: Vec<_> = counts().await.iter().zip(before).map(|(after, before)| after - before).collect();
        // One of the other two is the SHOW, and one is sent together with START TRANSACTION.
        assert_eq!(used, [0, 0, 2 + statements[usize::from(kind == Kind::MariaDb)]], "{sql}");
    }
}

async fn a_transaction_checks_a_table_once(kind: Kind) {
    let rig = Rig::new(kind, TABLE).await;
    let (sql, mut counts) = ("UPDATE t SET n = n + 1 WHERE id = 10", Vec::new());
    rig.undoes(sql).await;
    let mut local = rig.pool.local().begin().await.unwrap();
    for steps in [&[sql][..], &[sql], &[sql], &["SAVEPOINT s", "ROLLBACK TO s", sql]] {
        for &step in steps {
            local.execute(step).await.unwrap();
        }
        let status = local.fetch_one("SHOW SESSION STATUS LIKE 'Questions'").await.unwrap();
        counts.push(status.get_unchecked::<&str, _>(1).parse::<i64>().unwrap());
    }
    // Besides the SHOW. Going back to a savepoint may free the table's definition, so it is checked again.
    let (held, checked) = if kind == Kind::MariaDb { (4, 5) } else { (3, 4) };
    assert_eq!([counts[2] - counts[1] - 1, counts[3] - counts[2] - 3], [held, checked]);
}
