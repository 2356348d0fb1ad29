//! Every kind of statement on MySQL and MariaDB, against plain sqlx.

use tutti_tests::{Kind, on_databases};

use crate::mysql::{Rig, administer, exact};

on_databases!(
    [mysql, mariadb],
    kind:
    inserts,
    inserts_with_drawn_keys,
    upserts,
    rows_that_meet_within_a_statement,
    bytes_bound_in_a_query_are_a_key,
    replaces_and_ignores,
    updates_and_deletes,
    times_as_keys,
    key_changes,
    joins,
    a_grouped_source_does_not_see_the_update,
    locking_reads,
    cascades,
    triggers_that_only_assign,
    triggers_that_reject_or_alter_values,
    servers_own_syntax,
    errors_are_the_servers_own,
);

const SHOP: &str =
    "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, sku VARCHAR(9) UNIQUE, n INT DEFAULT 0);
    INSERT INTO t (sku, n) VALUES ('a', 1), ('b', 2), ('c', 3), (NULL, 4);
    CREATE TABLE u (a INT, b VARCHAR(5) DEFAULT 'x', n INT, PRIMARY KEY (a, b));
    INSERT INTO u VALUES (1, 'x', 1), (1, 'y', 2), (2, 'x', 3), (9, 'x', 4)";

async fn inserts(kind: Kind) {
    let statements = [
        "INSERT INTO t (sku) VALUES (?) <- d",
        "SELECT LAST_INSERT_ID()",
        "INSERT INTO u VALUES (LAST_INSERT_ID(), 'z', LAST_INSERT_ID())",
        "INSERT t VALUES (?, ?, ?) <- 20 <- e <- 1",
        "INSERT INTO t VALUES (-5, 'neg', 1)",
        "INSERT INTO t VALUES (0, 'zero', 1)",
        "INSERT INTO t VALUES (), ()",
        "SET auto_increment_increment = 5",
        "INSERT INTO t (n) VALUES (?), (?), (DEFAULT) <- 1 <- 2",
        "INSERT INTO t (id, n) VALUES (NULL, 1), (100, ?), (0, 3), (?, 4), (DEFAULT, 5) <- 2 <- 7",
        "INSERT INTO t (id, n) VALUES (?, 1), (?, 2) <- 0 <- 0",
        "INSERT INTO t (n) SELECT n + ? FROM u <- 1",
        "INSERT INTO t (id, n) (SELECT IF(n > 2, n + 500, NULL), n FROM u ORDER BY n)",
        "INSERT INTO t SET n = ?, sku = ? <- 5 <- f",
        "INSERT INTO u (n, a) VALUES (?, ? + 1) <- 1 <- 30",
        "INSERT INTO u (n, b, a) VALUES (?, ?, ?), (2, UPPER(?), '41') <- 1 <- p <- 40 <- q",
        "INSERT INTO u (n, a) VALUES (50, n + 1)",
        "INSERT INTO u (a) VALUES (60.6), (70)",
        "INSERT INTO u (a, b) VALUES ((SELECT MAX(id) + ? FROM t), 7) <- 1",
        "INSERT INTO u SELECT a + 1000, b, n FROM u WHERE n < ? UNION SELECT 999, 'u', 0 <- 3",
        "INSERT INTO u (a, n) WITH w AS (SELECT 2000 AS a) SELECT a, a FROM w",
        "SET @n = 3000",
        "INSERT INTO u (a) SELECT @n := @n + 1 FROM t WHERE id < 3",
        "INSERT INTO u (a) VALUES (@n := @n + 1), (@n := @n + ?) <- 1",
        "SELECT @n + 0",
        "INSERT INTO u (a) SELECT 1 FROM DUAL WHERE FALSE",
    ];
    exact(kind, SHOP, &statements).await;
}

async fn inserts_with_drawn_keys(kind: Kind) {
    let setup = "CREATE TABLE t (id CHAR(36) DEFAULT (UUID()) PRIMARY KEY, n INT);
        CREATE TABLE u (n INT DEFAULT 1, at DATETIME(6) DEFAULT NOW(6), r INT DEFAULT (RAND() * 1e9), PRIMARY KEY (n, at, r));
        INSERT INTO t (n) VALUES (1), (2)";
    let rig = Rig::new(kind, setup).await;
    for sql in [
        "INSERT INTO t (n) VALUES (?), (2) <- 1",
        "INSERT INTO t VALUES (), ()",
        "INSERT INTO t VALUES (DEFAULT, 1), (UUID(), 2), (CONCAT(?, RAND()), ?) <- k <- 3",
        "INSERT INTO t SET n = 1",
        "INSERT INTO t (n) VALUES (1) ON DUPLICATE KEY UPDATE n = ? <- 2",
        "INSERT INTO t (n) SELECT n FROM t",
        "INSERT INTO t SELECT UUID(), n FROM t",
        "INSERT INTO u () VALUES (), ()",
        "UPDATE t SET id = UUID()",
    ] {
        rig.undoes(sql).await;
    }
}

async fn upserts(kind: Kind) {
    let statements = [
        "INSERT INTO t (sku, n) VALUES (?, ?) ON DUPLICATE KEY UPDATE n = n + ? <- A <- 1 <- 5",
        "INSERT INTO t (sku, n) VALUES (?, ?) ON DUPLICATE KEY UPDATE n = n + ? <- new <- 1 <- 5",
        "INSERT INTO t (sku) VALUES ('b') ON DUPLICATE KEY UPDATE id = LAST_INSERT_ID(id)",
        "SELECT LAST_INSERT_ID()",
        "INSERT INTO t (sku, n) VALUES ('b', 0), ('c', 1), ('d', 1), ('D', 1), (NULL, 1) ON DUPLICATE KEY UPDATE n = n + VALUES(n)",
        "INSERT INTO t VALUES (1, 'b', 9), (50, 'c', 9) ON DUPLICATE KEY UPDATE n = VALUES(n)",
        "INSERT INTO t VALUES (60, 'c', 9) ON DUPLICATE KEY UPDATE id = VALUES(id), sku = VALUES(sku)",
        "INSERT INTO t (sku) VALUES ('a'), ('a') ON DUPLICATE KEY UPDATE sku = CONCAT(sku, '2')",
        "INSERT INTO t (sku) VALUES ('b') ON DUPLICATE KEY UPDATE id = id + 100",
        "INSERT INTO u SELECT id, 'x', n FROM t ON DUPLICATE KEY UPDATE u.n = u.n + t.n",
        "INSERT INTO u (a, n) SELECT n % 2, n FROM t ON DUPLICATE KEY UPDATE u.n = VALUES(n)",
        "INSERT INTO u VALUES (1, 'Y', 5), (7, 'e', 1), (7, 'E', 2) ON DUPLICATE KEY UPDATE b = VALUES(b), n = VALUES(n)",
        "DELETE FROM u WHERE a = 9",
        "INSERT INTO u VALUES (9, 'x', 4) ON DUPLICATE KEY UPDATE n = 0",
        "INSERT IGNORE INTO t VALUES (1, 'q', 1), (200, 'r', 1) ON DUPLICATE KEY UPDATE sku = 'b'",
    ];
    exact(kind, SHOP, &statements).await;
    let setup = "CREATE TABLE t (id INT PRIMARY KEY, s TEXT, n INT, g INT AS (n % 10) STORED UNIQUE);
        CREATE TABLE p (id INT PRIMARY KEY, s TEXT, n INT, UNIQUE (s(2)));
        INSERT INTO t (id, n) VALUES (1, 1), (2, 2); INSERT INTO p VALUES (1, 'abc', 1)";
    let statements = [
        "INSERT INTO t (id, n) VALUES (3, 11), (4, 4) ON DUPLICATE KEY UPDATE s = 'hit'",
        "INSERT INTO p VALUES (2, 'ABx', 2), (3, 'c', 3) ON DUPLICATE KEY UPDATE n = 7",
    ];
    exact(kind, setup, &statements).await;
}

/// Running a statement a second time would draw other ids than plain sqlx does.
async fn rows_that_meet_within_a_statement(kind: Kind) {
    let setup =
        "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, a INT UNIQUE, b INT UNIQUE, n INT DEFAULT 0);
        INSERT INTO t (a, b) VALUES (1, 1), (2, 2), (3, 3)";
    let statements = [
        "INSERT INTO t (a, b) VALUES (1, 2), (4, 4), (4, 5) ON DUPLICATE KEY UPDATE n = n + 1",
        "INSERT INTO t (a) VALUES (6), (6), (7) ON DUPLICATE KEY UPDATE a = a + 100",
        "REPLACE INTO t (a, b) VALUES (10, 10), (10, 11), (12, 11)",
        "DELETE FROM t WHERE id = 3",
        "INSERT INTO t (id, a) VALUES (3, 20), (NULL, 21) ON DUPLICATE KEY UPDATE n = 9",
        "INSERT INTO t (a, n) SELECT a, YEAR(NOW()) > 0 FROM t s ON DUPLICATE KEY UPDATE t.n = VALUES(n)",
        "SET @n = 50",
        "INSERT INTO t (id, n) VALUES (@n := @n + 1, @n), (@n := @n + 1, @n)",
        "UPDATE t SET n = @n WHERE (@n := @n + 1) > 0",
        "INSERT INTO t (a) VALUES (30)",
    ];
    exact(kind, setup, &statements).await;
}

async fn replaces_and_ignores(kind: Kind) {
    let statements = [
        "REPLACE INTO t VALUES (1, 'b', 9), (10, 'j', 1)",
        "REPLACE t SET id = ?, sku = ?, n = 3 <- 3 <- c",
        "REPLACE INTO t (sku, n) VALUES ('c', 1), ('k', 1), ('k', 2)",
        "REPLACE INTO t VALUES (20, 'x', 1), (20, 'y', 1), (21, 'y', 1)",
        "REPLACE INTO u SELECT id, 'x', 0 FROM t",
        "REPLACE INTO u VALUES (1, 'Ý', 0), (8, 'b', 0)",
        "INSERT IGNORE INTO t VALUES (1, 'z', 1), (30, 'J', 1), (31, 'w', 1), (31, 'v', 1)",
        "INSERT IGNORE INTO t (sku) VALUES (?), (?), (NULL) <- j <- s",
        "INSERT IGNORE INTO u VALUES (NULL, 'much too long', 1), (1, 'x', 1)",
        "INSERT LOW_PRIORITY IGNORE u SELECT n, 'y', n FROM t",
    ];
    exact(kind, SHOP, &statements).await;
}

async fn updates_and_deletes(kind: Kind) {
    let statements = [
        "UPDATE t SET n = n + ? WHERE id = ? <- 5 <- 1",
        "UPDATE t SET n = n + ? WHERE id = ? <- 5 <- 99",
        "UPDATE t SET n = n WHERE sku = ? AND n > 0 <- B",
        "UPDATE t AS x SET x.n := ?, sku = CONCAT(sku, ?) WHERE x.n BETWEEN ? AND ? <- 8 <- s <- 2 <- 3",
        "UPDATE t SET n = ? ORDER BY n DESC, id LIMIT ? <- 0 <- 2",
        "UPDATE LOW_PRIORITY IGNORE t SET sku = 'a', n = n + 1 # note",
        "UPDATE t SET n = (SELECT MAX(n) + ? FROM u) WHERE id IN (SELECT a FROM u WHERE n > ?) <- 1 <- 2",
        "UPDATE t SET n = LAST_INSERT_ID(n + 1) WHERE id = 1",
        "SELECT LAST_INSERT_ID()",
        "SET @n = 0, sql_select_limit = 1",
        "UPDATE u SET n = (@n := @n + 1) ORDER BY a DESC, b",
        "UPDATE u SET n = -n WHERE NOW() > '2000-01-01' AND !(a MOD 2)",
        "DELETE FROM t WHERE id = ? <- 1",
        "DELETE FROM t WHERE id = ? <- 1",
        "DELETE QUICK FROM u WHERE a < ? ORDER BY b DESC, a LIMIT ? <- 5 <- 2",
        "DELETE IGNORE FROM t WHERE NOT EXISTS (SELECT 1 FROM u WHERE u.a = t.id)",
        "DELETE FROM u",
    ];
    exact(kind, SHOP, &statements).await;
}

async fn key_changes(kind: Kind) {
    let statements = [
        "UPDATE t SET n = ?, id = ?, sku = ? WHERE id = ? <- 0 <- 10 <- z <- 1",
        "UPDATE t SET id = id + 1 ORDER BY id DESC",
        "UPDATE t SET id = id, n = 5",
        "UPDATE t SET n = n + id, id = n + 20",
        "UPDATE u SET b = UPPER(b) WHERE a = 1",
        "UPDATE IGNORE u SET a = a + 1",
        "UPDATE u SET a = 20.5e0 WHERE n = 4",
        "UPDATE u JOIN t ON t.sku = 'z' SET u.a = u.a + t.id",
    ];
    exact(kind, SHOP, &statements).await;
}

async fn a_grouped_source_does_not_see_the_update(kind: Kind) {
    let rows: Vec<_> = (1..=200).map(|id| format!("({id}, {}, {})", 201 - id, id >= 199)).collect();
    let setup = format!(
        "CREATE TABLE t (id INT PRIMARY KEY, n INT, chosen BOOL, INDEX (n));
        INSERT INTO t VALUES {}; ANALYZE TABLE t",
        rows.join(", ")
    );
    let statements = [
        "UPDATE t x, (SELECT n, COUNT(*) AS many FROM t GROUP BY n) s SET x.n = many WHERE s.n = x.n AND chosen",
        "SELECT id, n FROM t WHERE chosen ORDER BY id",
    ];
    exact(kind, &setup, &statements).await;
}

async fn times_as_keys(kind: Kind) {
    let setup = "CREATE TABLE t (at TIME PRIMARY KEY, n INT); INSERT INTO t VALUES ('10:11:12', 1)";
    let statements = [
        "REPLACE INTO t VALUES (?, 2), ('01:00:00', 2) <- 24:00:00",
        "REPLACE INTO t VALUES (?, 3), ('02:00:00', 3) <- 10:11:12",
        "UPDATE t SET at = ? WHERE n = 2 AND at < '02:00:00' <- 11:11:11",
    ];
    exact(kind, setup, &statements).await;
}

async fn joins(kind: Kind) {
    let statements = [
        "UPDATE t JOIN u ON u.a = t.id AND u.n > ? SET sku = CONCAT(?, id), u.n = ? WHERE t.n < ? <- 0 <- s <- 7 <- 9",
        "UPDATE t, u SET t.n = u.a + ? WHERE t.id = u.a <- 10",
        "UPDATE t LEFT JOIN u ON u.a = t.id SET t.n = t.n + 1, u.n = 0 WHERE t.id > 1",
        "UPDATE t x JOIN t y ON y.id = x.id + 2 SET x.n = 100, y.n = 200",
        "UPDATE t JOIN (SELECT a, SUM(n) s FROM u GROUP BY a) d ON d.a = t.id SET t.n = d.s",
        "UPDATE t JOIN u ON u.a = t.id SET t.n = 55 WHERE RAND() < 2",
        "DELETE t.* FROM t LEFT JOIN u ON u.a = t.id WHERE u.a IS NULL AND t.id > ? <- 3",
        "DELETE FROM x USING u x JOIN t ON t.id = x.a JOIN u y USING (a, b) WHERE x.b = 'y'",
        "DELETE t, u FROM t LEFT JOIN u ON u.a = t.id WHERE t.id > 1",
    ];
    exact(kind, SHOP, &statements).await;
}

async fn locking_reads(kind: Kind) {
    let statements = [
        "SELECT * FROM t WHERE id = ? FOR UPDATE <- 1",
        "SELECT n + ? AS m, sku FROM t WHERE n > ? ORDER BY m DESC LIMIT ? FOR UPDATE SKIP LOCKED <- 1 <- 1 <- 2",
        "SELECT *, ? FROM t LIMIT 1 FOR UPDATE NOWAIT <- x",
        "SELECT id FROM t ORDER BY 1 LIMIT ? OFFSET ? LOCK IN SHARE MODE <- 1 <- 2",
        "SELECT COUNT(*), SUM(n) FROM t WHERE NOW() > ? LIMIT 1 FOR UPDATE <- 2000-01-01",
        "SELECT a, MAX(n) FROM u GROUP BY a HAVING MAX(n) > ? ORDER BY 2 FOR UPDATE <- 2",
        "SELECT t.id, u.b FROM t LEFT JOIN u ON u.a = t.id ORDER BY 1, 2 LIMIT 4 FOR UPDATE",
        "(SELECT id FROM t WHERE id IN (SELECT a FROM u) ORDER BY id FOR UPDATE)",
        "WITH w AS (SELECT ? AS a) SELECT id FROM t JOIN w ON w.a = id FOR UPDATE <- 2",
        "SELECT 1 FOR UPDATE",
        "SELECT n INTO @a FROM t WHERE id = ? FOR UPDATE <- 2",
        "SELECT n, sku FROM t ORDER BY n DESC LIMIT 1 INTO @b, @c FOR UPDATE",
        "SELECT MAX(n) FROM t FOR UPDATE INTO @d",
        "SELECT CONCAT_WS(',', @a, @b, @c, @d)",
        "SELECT SQL_CALC_FOUND_ROWS a FROM u GROUP BY a ORDER BY a LIMIT 1 FOR UPDATE",
        "SELECT FOUND_ROWS()",
    ];
    exact(kind, SHOP, &statements).await;
}

async fn cascades(kind: Kind) {
    let setup = "CREATE TABLE p (id INT PRIMARY KEY, code VARCHAR(5) UNIQUE, up INT, FOREIGN KEY (up) REFERENCES p (id) ON DELETE CASCADE);
        CREATE TABLE c (code VARCHAR(9), n INT, PRIMARY KEY (code, n), FOREIGN KEY (code) REFERENCES p (code) ON DELETE CASCADE ON UPDATE CASCADE);
        CREATE TABLE g (id INT PRIMARY KEY, code VARCHAR(9), n INT, FOREIGN KEY (code, n) REFERENCES c (code, n) ON DELETE SET NULL ON UPDATE CASCADE);
        INSERT INTO p VALUES (1, 'a', NULL), (2, 'b', 1), (3, 'c', 2), (4, 'd', NULL), (5, 'e', NULL), (6, 'f', NULL);
        INSERT INTO c VALUES ('A', 1), ('b', 1), ('c', 1), ('c', 2), ('d', 1), ('e', 1), ('f', 1);
        INSERT INTO g VALUES (1, 'a', 1), (2, 'C', 2), (3, 'd', 1), (4, 'e', 1)";
    let statements = [
        "UPDATE p SET code = CONCAT(code, 'x') WHERE id < 4",
        "INSERT INTO p VALUES (4, 'z', NULL) ON DUPLICATE KEY UPDATE code = VALUES(code)",
        "REPLACE INTO p VALUES (5, 'e', NULL)",
        "UPDATE c SET n = n + 1 ORDER BY n DESC",
        "DELETE FROM p WHERE id < 3",
        "DELETE p FROM p JOIN c USING (code) WHERE p.id = 4",
        "SET foreign_key_checks = 0",
        "UPDATE p SET code = 'lost' WHERE id = 6",
    ];
    exact(kind, setup, &statements).await;
    // The second row evicts the parent of the first, which so loses the only key that it was given.
    let setup = "CREATE TABLE t (id INT AUTO_INCREMENT PRIMARY KEY, up INT UNIQUE,
            FOREIGN KEY (up) REFERENCES t (id) ON DELETE SET NULL);
        INSERT INTO t VALUES (1, NULL), (2, 1)";
    exact(kind, setup, &["REPLACE INTO t (up) VALUES (2), (1)"]).await;
    // MySQL stops at the first row that a cascade has already deleted.
    let setup = "CREATE TABLE t (id INT PRIMARY KEY, n INT, up INT, FOREIGN KEY (up) REFERENCES t (id) ON DELETE CASCADE);
        INSERT INTO t VALUES (1, 1, NULL), (2, 2, 1), (3, 3, NULL)";
    exact(kind, setup, &["DELETE FROM t ORDER BY n"]).await;
}

async fn triggers_that_only_assign(kind: Kind) {
    let setup =
        "CREATE TABLE t (id INT PRIMARY KEY, s VARCHAR(9) UNIQUE, n INT, hidden INT DEFAULT 3 INVISIBLE);
        INSERT INTO t VALUES (1, 'a', 1), (2, 'b', 2), (3, 'c', 3);
        CREATE FUNCTION tidy(s TEXT) RETURNS TEXT DETERMINISTIC RETURN LOWER(s);
        CREATE TRIGGER i BEFORE INSERT ON t FOR EACH ROW BEGIN
          IF NEW.id IS NULL OR NEW.id = 0 THEN SET NEW.id = NEW.n + 100; END IF; SET NEW.s = tidy(NEW.s); END;
        CREATE TRIGGER u BEFORE UPDATE ON t FOR EACH ROW SET NEW.s = REPLACE(NEW.s, 'it''s', 'UPDATE')";
    let statements = [
        "INSERT INTO t VALUES (0, 'D', 4), (5, 'E', 5)",
        "UPDATE t SET id = id + 1 ORDER BY id DESC",
        "UPDATE t SET s = CHAR(ASCII(s) + 1) ORDER BY s DESC",
        "DELETE FROM t WHERE n < 3",
        "SELECT tidy('A')",
    ];
    exact(kind, setup, &statements).await;

    let rig = Rig::new(kind, setup).await;
    administer(&rig.db, "CREATE TRIGGER v BEFORE UPDATE ON t FOR EACH ROW SET NEW.hidden = OLD.hidden + 1")
        .await;
    let before = rig.db.snapshot_without(&["t.hidden"]).await;
    assert_eq!(rig.undo_after("UPDATE t SET n = 0", "DO 0").await, tutti_tm::Progress::Done);
    before.assert_same(&rig.db.snapshot_without(&["t.hidden"]).await);
}

async fn triggers_that_reject_or_alter_values(kind: Kind) {
    let setup = "CREATE TABLE t (id INT PRIMARY KEY, step INT, code VARCHAR(9), cents INT, at TIMESTAMP(6) NULL);
        INSERT INTO t VALUES (1, 1, 'low', 10, '2020-01-01'), (2, 1, 'UP', 20, '2020-01-02'), (3, 1, 'UP', 30, NULL);
        CREATE TRIGGER fee BEFORE INSERT ON t FOR EACH ROW SET NEW.cents = NEW.cents + 5;
        CREATE TRIGGER rules BEFORE UPDATE ON t FOR EACH ROW BEGIN
          IF NEW.step < OLD.step THEN SIGNAL SQLSTATE '45000'; END IF; SET NEW.code = UPPER(NEW.code); END";
    let statements = [
        "SET time_zone = '+03:00', sql_mode = ''",
        "UPDATE t SET code = CONCAT('new', id), at = '2021-01-01' WHERE id > 1",
        "INSERT INTO t VALUES (4, 1, 'A', 1, NULL)",
        "DELETE FROM t WHERE id > 1",
        "SELECT @@time_zone, @@sql_mode, @@foreign_key_checks",
    ];
    exact(kind, setup, &statements).await;
    let rig = Rig::new(kind, setup).await;
    rig.refuses("UPDATE t SET step = 2 WHERE id = 2", "trigger rules on table t would keep an undo").await;
    rig.refuses("UPDATE t SET cents = 0 WHERE id = 1", "trigger rules").await;
    rig.refuses("DELETE FROM t WHERE id = 1", "on table t would keep an undo").await;
}

async fn servers_own_syntax(kind: Kind) {
    let statements: &[_] = match kind {
        Kind::MySql => &[
            "INSERT INTO t (sku, n) VALUES ('a', 5), ('n', 6) AS new ON DUPLICATE KEY UPDATE n = t.n + new.n, sku = new.sku",
            "INSERT INTO u VALUES ROW(5, 'a', 1), ROW(6, 'b', 2)",
            "INSERT INTO u SET a = 1, n = 8 AS new (x, y) ON DUPLICATE KEY UPDATE n = y",
            "WITH w (a) AS (SELECT ?) UPDATE t JOIN w ON w.a = t.id SET n = ? <- 1 <- 9",
            "WITH w AS (SELECT 2 a) DELETE FROM t AS x WHERE x.id IN (SELECT a FROM w)",
            "UPDATE /*+ NO_INDEX(t) */ t SET n = 1 WHERE id = 3",
            "SELECT t.id FROM t JOIN u ON a = id ORDER BY 1 FOR SHARE OF t FOR UPDATE OF u",
            "REPLACE INTO u TABLE u",
        ],
        _ => &[
            "INSERT INTO t (sku) VALUES (?) RETURNING id, n + ? <- r <- 1",
            "INSERT INTO t (sku) VALUES ('s'), ('t') RETURNING *",
            "INSERT INTO t VALUES (50, 'u', 1) RETURNING id",
            "INSERT INTO u VALUES (?, 'r', 1) RETURNING ? <- 7 <- x",
            "INSERT INTO t (sku) VALUES ('a'), ('v') ON DUPLICATE KEY UPDATE n = 9 RETURNING id",
            "INSERT IGNORE INTO t (sku) VALUES ('a'), ('w') RETURNING id",
            "REPLACE INTO t (sku) VALUES ('b') RETURNING id",
            "DELETE FROM t WHERE id > ? RETURNING sku, ? <- 6 <- x",
            "DELETE FROM u ORDER BY n, a LIMIT ? RETURNING a + ? <- 2 <- 1",
            "DELETE FROM t WHERE id IN (SELECT MAX(id) FROM t)",
        ],
    };
    exact(kind, SHOP, statements).await;
}

async fn bytes_bound_in_a_query_are_a_key(kind: Kind) {
    let setup = "CREATE TABLE t (k VARBINARY(6) PRIMARY KEY, n INT); INSERT INTO t VALUES (x'', 5)";
    let rig = Rig::new(kind, setup).await;
    let before = rig.db.snapshot().await;
    let sql =
        "INSERT INTO t SELECT ?, s.n FROM t s ORDER BY s.k LIMIT 2 ON DUPLICATE KEY UPDATE t.k = VALUES(k)";
    let global = rig.tc.client.begin("test").await.unwrap();
    global.scope(sqlx::query(sql).bind(vec![0xff_u8]).execute(&rig.pool)).await.unwrap();
    assert_eq!(rig.db.rows("SELECT HEX(k) FROM t ORDER BY k").await, ["", "FF"]);
    global.rollback().await;
    before.assert_same(&rig.db.snapshot().await);
}

async fn errors_are_the_servers_own(kind: Kind) {
    let statements = [
        "UPDATE t SET n = 9 WHERE id = 1",
        "!UPDATE nowhere SET n = 1",
        "!UPDATE t SET nothing = 1",
        "!UPDATE t SET n = 1 WHERE nothing = 1",
        "!UPDATE t SET n = 1 WHERE",
        "!UPDATE t SET n = 1 WHERE id = = 1",
        "!UPDATE t SET sku = 'a'",
        "!UPDATE t SET id = 1e20 WHERE id = 1",
        "!UPDATE t SET n = 1 WHERE sku = 0",
        "!INSERT INTO t VALUES (1)",
        "!INSERT INTO t (nothing) VALUES (1)",
        "!INSERT INTO u VALUES (5, 'much too long', 1), (6, 'x', 1)",
        "!INSERT INTO u VALUES (NULL, 'x', 1) ON DUPLICATE KEY UPDATE n = 1",
        "!INSERT INTO u SELECT * FROM u",
        "!INSERT INTO u SELECT nothing FROM u",
        "!DELETE FROM t WHERE nothing(id)",
        "!SELECT nothing FROM t FOR UPDATE",
        "DELETE FROM t WHERE id = 2",
    ];
    exact(kind, SHOP, &statements).await;
}
