//! The checks on their seeds, and what fuzzing has found in the planners.

use tutti_sql::{
    sqlite::{Journal, Step},
    text::{
        Flavor::{self, *},
        MAX_NESTING, Statement,
    },
};

use crate::{sql, store, tables::TABLES, undo, xid};

/// Each seed whole, and cut short at a few places.
fn replay(seeds: Vec<Vec<u8>>, check: fn(&[u8])) {
    assert!(!seeds.is_empty());
    for seed in &seeds {
        (1..=3).for_each(|thirds| check(&seed[..seed.len() * thirds / 3]));
    }
}

#[test]
fn xids() {
    replay(xid::seeds(), xid::check);
}

#[test]
fn statements() {
    replay(sql::seeds(), sql::check);
}

#[test]
fn undo_records() {
    replay(undo::seeds(), undo::check);
}

#[test]
fn stored_records_and_files() {
    replay(store::seeds(), store::check);
}

/// How many texts are made of one statement, or why it is refused.
fn planned(flavor: Flavor, text: &str) -> Result<usize, String> {
    let texts = Statement::read_all(text, flavor.syntax()).and_then(|statements| sql::plan(&statements[0]));
    texts.map(|texts| texts.len()).map_err(|refusal| refusal.cause)
}

#[test]
fn malformed_statements_are_refused() {
    for (flavor, text, cause) in [
        (MySql, "UPDATE t2 SET a = 1, ? id = ?", "assignment"),
        (MySql, "UPDATE t2 SET a = 1, /*!80000 */ id = 2", "assignment"),
        (MySql, "INSERT INTO t2 SET id = 1, ?", "assignment"),
        (MySql, "INSERT INTO t2 VALUES (1, 'a') ON DUPLICATE KEY UPDATE /*!80000 */ id = 2", "assignment"),
        (MySql, "INSERT INTO t2 (?, a) SELECT 1", "placeholder"),
        (MySql, "INSERT INTO t2 VALUES (1, 'a') AS ?", "placeholder"),
        (MySql, "DELETE ? FROM t2", "placeholder"),
        (MySql, "SELECT a FROM t2 LIMIT 1 FOR UPDATE OF ?", "placeholder"),
        (MySql, "SELECT a INTO @a, ? FROM t2 FOR UPDATE", "placeholder"),
        (MySql, "INSERT INTO t2 (/*!80000 */ a) SELECT 1", "column list"),
        (Sqlite, "SELECT a FROM t2 FOR UPDATE WHERE a = 'x'", "not the last clause"),
        (Sqlite, "SELECT a FROM t2 FOR UPDATE OF t2 ORDER BY a FOR SHARE", "not the last clause"),
        (Sqlite, "SELECT a FROM t2 FOR UPDATE LIMIT 1 FOR SHARE", "not the last clause"),
    ] {
        let found = planned(flavor, text).expect_err(text);
        assert!(found.contains(cause), "{text}: {found}");
    }
}

#[test]
fn a_statement_may_have_as_many_parts_as_each_limit_says() {
    for (flavor, most, [start, part, end], parts) in [
        (MySql, 61, ["DELETE t3 FROM t3", ", t2", ""], "tables in one join"),
        (MySql, 61, ["SELECT 1 FROM t3", ", t2", " FOR UPDATE"], "tables in one join"),
        (Sqlite, 64, ["SELECT 1 FROM t3", ", t2", " FOR UPDATE"], "tables in one join"),
        (Postgres, 1000, ["SELECT 1 FROM t3", ", t2", " FOR UPDATE OF t3"], "tables in one join"),
        (Postgres, 1000, ["SELECT 1 FROM t3 FOR SHARE", " FOR UPDATE", ""], "locking clauses"),
        (Postgres, 1000, ["WITH a AS (SELECT)", ", b AS (SELECT)", " DELETE FROM t2"], "WITH queries"),
    ] {
        let with = |count: usize| planned(flavor, &[start, &part.repeat(count - 1), end].concat());
        assert!(with(most).is_ok_and(|texts| texts > 0), "{start}");
        assert_eq!(with(most + 1), Err(format!("the statement has more than {most} {parts}")));
    }
    let merge = |arms| {
        let text =
            format!("MERGE INTO t2 USING t3 ON b {}", "WHEN MATCHED AND b THEN DO NOTHING ".repeat(arms));
        let statements = Statement::read_all(&text, Postgres.syntax()).unwrap();
        tutti_sql::postgres::Outline::read(&statements[0].tokens).unwrap().unwrap().without_merge()
    };
    assert!(merge(100).unwrap().is_some());
    assert!(merge(101).unwrap_err().cause.contains("more than 100 WHEN clauses"));
}

/// Anything recursive would overflow the stack here, and anything quadratic would take minutes.
#[test]
fn long_and_deep_statements_are_planned() {
    for (flavor, [start, opening, inside, closing, end]) in [
        (MySql, ["INSERT INTO t4 (id, a) VALUES (1, 1)", ", ((SELECT 1), 1)", "", "", ""]),
        (MySql, ["DELETE FROM t2 WHERE ", "a IS DISTINCT FROM b OR ", "a", "", ""]),
        (MySql, ["UPDATE ", "(", "t2", ")", " SET a = 1"]),
        (Sqlite, ["UPDATE t2 ", "SET a = 1 ", "", "", ""]),
        (Sqlite, ["DELETE FROM t2 WHERE ", "(", "a", " OR a)", ""]),
        (Postgres, ["SELECT ", "(WITH a) ", "FROM t2 FOR UPDATE", "", ""]),
        (Postgres, ["SELECT ", "a::time with time zone, ", "(SELECT 1 FROM t2 FOR UPDATE)", "", ""]),
        (Postgres, ["DELETE FROM t2 WHERE ", "(", "a", ") OR (a)", ""]),
    ] {
        let text = [start, &opening.repeat(MAX_NESTING), inside, &closing.repeat(MAX_NESTING), end].concat();
        assert!(planned(flavor, &text).unwrap() > 0, "{start}");
    }
}

#[test]
fn sqlites_garbled_log_rows_are_refused() {
    let add = |table: &str, row: &[&'static str]| {
        let mut journal = Journal::new(std::slice::from_ref(TABLES.sqlite.layout(table).unwrap()));
        journal.add(Step::Log, row.iter().map(|&value| Some(value.into())).collect())
    };
    // The first is packed, and the second is not.
    assert_eq!([add("t3", &["#0,", "#1,"]), add("t4", &["0", "1"])], [Some(()); 2]);
    for (table, row) in [
        ("t3", &["#3,", "#1,"][..]),
        ("t3", &["#0,", "#18446744073709551615'a,"]),
        ("t4", &["-1", "1"]),
        ("t4", &["a", "1"]),
        ("t4", &[]),
    ] {
        assert_eq!(add(table, row), None, "{row:?}");
    }
}
