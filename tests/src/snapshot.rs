//! Every table's rows, byte for byte.

use std::collections::BTreeMap;

use crate::{Kind, TestDb, driver::Cell};

const ROWS_SHOWN: usize = 10;
const CHARACTERS_SHOWN: usize = 400;

/// The sorted rows of each table, leaving out sequences and Tutti's own tables.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot(BTreeMap<String, Vec<String>>);

impl Snapshot {
    /// Describes how `after` differs, if it does.
    pub fn difference(&self, after: &Snapshot) -> Option<String> {
        if self == after {
            return None;
        }
        let mut surplus = BTreeMap::<(&str, &str), i64>::new();
        for (snapshot, sign) in [(self, -1), (after, 1)] {
            for (table, rows) in &snapshot.0 {
                for row in rows.iter().map(String::as_str).chain(["(the table itself)"]) {
                    *surplus.entry((table, row)).or_default() += sign;
                }
            }
        }
        let differing = surplus.into_iter().filter(|(_, count)| *count != 0).take(ROWS_SHOWN);
        Some(
            differing
                .map(|((table, row), count)| format!("{count:+} {table}: {row:.CHARACTERS_SHOWN$}\n"))
                .collect(),
        )
    }

    /// Panics with the difference, if there is one.
    #[track_caller]
    pub fn assert_same(&self, after: &Snapshot) {
        if let Some(difference) = self.difference(after) {
            panic!("the tables differ:\n{difference}");
        }
    }
}

impl TestDb {
    /// Reads every table in every schema.
    pub async fn snapshot(&self) -> Snapshot {
        self.snapshot_without(&[]).await
    }

    /// As [`snapshot`](Self::snapshot), leaving out some columns, each named `table.column`.
    pub async fn snapshot_without(&self, ignored: &[&str]) -> Snapshot {
        let mut tables = BTreeMap::<String, Vec<String>>::new();
        for row in self.texts(catalogue_query(self.kind)).await {
            let [schema, table, column, data_type] = &row[..] else {
                unreachable!("the query has four columns")
            };
            if table.starts_with("tutti_") {
                continue;
            }
            let name = match self.kind {
                Kind::Postgres => format!("{}.{}", quote(self.kind, schema), quote(self.kind, table)),
                _ => quote(self.kind, table),
            };
            let expressions = tables.entry(name).or_default();
            let is_ignored =
                ignored.iter().any(|name| name.eq_ignore_ascii_case(&format!("{table}.{column}")));
            expressions.push(if is_ignored {
                "NULL".into()
            } else {
                exact_value(self.kind, column, data_type)
            });
        }
        let mut snapshot = BTreeMap::new();
        for (table, expressions) in tables {
            let expressions = expressions.join(", ");
            let sql = match self.kind {
                Kind::Postgres => format!("SELECT ROW({expressions})::text FROM ONLY {table}"),
                _ => format!("SELECT {expressions} FROM {table}"),
            };
            let mut rows: Vec<_> = self.cells(&sql).await.iter().map(|row| spell(row)).collect();
            rows.sort_unstable();
            snapshot.insert(table, rows);
        }
        Snapshot(snapshot)
    }
}

/// Lists every stored table's columns, invisible and generated ones too, as (schema, table, column, type).
fn catalogue_query(kind: Kind) -> &'static str {
    match kind {
        Kind::Postgres => {
            "SELECT nspname, relname, attname, '' FROM pg_class c
             JOIN pg_namespace n ON n.oid = relnamespace JOIN pg_attribute ON attrelid = c.oid
             WHERE relkind = 'r' AND nspname !~ '^(pg_|information_schema$)' AND attnum > 0 AND NOT attisdropped
             ORDER BY attnum"
        }
        Kind::MySql | Kind::MariaDb => {
            "SELECT '', table_name, column_name, data_type FROM information_schema.columns
             WHERE table_schema = DATABASE() AND CAST(table_name AS BINARY) NOT IN
               (SELECT CAST(table_name AS BINARY) FROM information_schema.views WHERE table_schema = DATABASE())
             ORDER BY ordinal_position"
        }
        Kind::Sqlite => {
            "SELECT '', t.name, c.name, '' FROM sqlite_schema t, pragma_table_xinfo(t.name) c
             WHERE t.type = 'table' AND t.name NOT GLOB 'sqlite_*' AND c.hidden <> 1 ORDER BY c.cid"
        }
    }
}

fn exact_value(kind: Kind, column: &str, data_type: &str) -> String {
    let column = quote(kind, column);
    match (kind, data_type) {
        (Kind::Postgres, _) => column,
        (Kind::Sqlite, _) => format!("typeof({column}), {column}"),
        // A FLOAT's own text has only six digits.
        (_, "float" | "double") => format!("CAST({column} AS DOUBLE)"),
        _ => format!("CAST({column} AS BINARY)"),
    }
}

fn quote(kind: Kind, name: &str) -> String {
    let mark = if matches!(kind, Kind::MySql | Kind::MariaDb) { "`" } else { "\"" };
    format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)))
}

/// Different rows get different spellings, since quotes inside a value are escaped.
fn spell(row: &[Cell]) -> String {
    let spell_cell =
        |cell: &Cell| cell.as_ref().map_or("NULL".into(), |bytes| format!("'{}'", bytes.escape_ascii()));
    row.iter().map(spell_cell).collect::<Vec<_>>().join(", ")
}
