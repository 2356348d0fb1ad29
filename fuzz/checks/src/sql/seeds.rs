//! The statements of the rollback cases, renamed to fit the fixed tables.

use std::collections::HashMap;

use tutti_sql::text::{Splice, TokenKind, Tokens};

use super::SYNTAXES;
use crate::tables::{COLUMNS, NAMES};

const CASES: [&str; 2] = [include_str!("../linked/rollback.toml"), include_str!("../linked/more.toml")];

/// Forms that the cases lack, since they only write. Each is tried on every database.
const OTHERS: [&str; 7] = [
    "SELECT a, 'x' FROM t2 x JOIN t3 ON t3.a = x.id WHERE b > 1 ORDER BY 1 LIMIT 2 FOR UPDATE OF x SKIP LOCKED",
    "WITH w AS (SELECT id FROM t4 WHERE a = 'x' FOR SHARE) DELETE FROM t2 WHERE id IN (SELECT id FROM w) RETURNING *",
    "SELECT count(*) INTO @n FROM t3 GROUP BY a HAVING 1 LOCK IN SHARE MODE",
    "INSERT INTO t5 (a, c) VALUES ('x', RAND()), ('y', 2) AS new ON DUPLICATE KEY UPDATE a = 'y'",
    "BEGIN; SAVEPOINT s; UPDATE /*!40000 IGNORE */ t2 SET a = 'x' -- note\n; ROLLBACK TO s; COMMIT",
    "SET @a = 1, sql_mode = 'ANSI'; PRAGMA user_version = 1; EXPLAIN ANALYZE SELECT $q$;$q$, E'\\''",
    "MERGE INTO t2 USING (SELECT 1 n) s ON id = n WHEN MATCHED AND a = 'x' THEN DELETE \
     WHEN MATCHED THEN UPDATE SET a = 'y' WHEN NOT MATCHED THEN INSERT (id, a) VALUES (n, DEFAULT)",
];

/// Each statement with its numbers, and again with placeholders for them.
pub fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    let mut add = |choice: usize, sql: &str, names: &HashMap<String, &str>| {
        let Ok(tokens) = Tokens::read(sql, SYNTAXES[choice]) else { return };
        for binds in [false, true] {
            let mut splice = Splice::new(&tokens);
            for at in tokens.all() {
                if let Some(name) = tokens.ident(at).and_then(|name| names.get(&name)) {
                    splice.replace(at..at + 1, name);
                } else if binds && tokens.kind(at) == Some(TokenKind::Number) {
                    splice.replace(at..at + 1, if choice == 0 { format!("${at}") } else { "?".into() });
                }
            }
            seeds.push([&[choice as u8], splice.render(tokens.all()).as_bytes()].concat());
        }
    };
    for file in CASES {
        for case in file.parse::<toml::Table>().unwrap()["case"].as_array().unwrap() {
            let choice = ["postgres", "mysql", "sqlite"]
                .iter()
                .position(|db| case["db"].as_str() == Some(db))
                .unwrap();
            let setup: Vec<String> = case["setup"].clone().try_into().unwrap();
            let branches: Vec<Vec<String>> = case["branches"].clone().try_into().unwrap();
            let created =
                setup.iter().filter_map(|sql| new_names(&Tokens::read(sql, SYNTAXES[choice]).ok()?));
            let names = created.flatten().collect();
            let inserts = setup.iter().filter(|sql| sql.starts_with("INSERT") && sql.len() < 300);
            inserts.chain(branches.iter().flatten()).for_each(|sql| add(choice, sql, &names));
        }
    }
    for choice in 0..SYNTAXES.len() {
        OTHERS.iter().for_each(|sql| add(choice, sql, &HashMap::new()));
    }
    seeds
}

/// What to call the table that `tokens` create, and its columns.
fn new_names(tokens: &Tokens) -> Option<Vec<(String, &'static str)>> {
    let (table, end) = tokens.name(2).filter(|_| tokens.is(0, "CREATE TABLE"))?;
    let is_column =
        |at: &usize| !tokens.is_any(*at, &["PRIMARY", "FOREIGN", "UNIQUE", "KEY", "CONSTRAINT", "CHECK"]);
    let starts = tokens.split(tokens.inside(end)?, ",").into_iter().map(|item| item.start);
    let mut names: Vec<_> = starts.filter(is_column).filter_map(|at| tokens.ident(at)).zip(COLUMNS).collect();
    names.push((table.last().to_owned(), NAMES[names.len().saturating_sub(2)]));
    Some(names)
}
