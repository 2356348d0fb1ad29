//! A database that is put back to the same rows before each program, by plain DML on a kept connection.

use sqlx::{Connection, Pool, pool::PoolOptions};

use super::{
    link::Link,
    schema::{Column, Row, Schema, Table},
    types::{Class, POSTGRES_PRELUDE},
};
use crate::{Driver, Host, Kind, TestDb};

/// MySQL cannot lower a counter without DDL, so each run starts this far above the last.
const COUNTER_STRIDE: u64 = 1000;
const NO_FLUSH: &str = "PRAGMA synchronous = OFF";

/// Every table's rows, byte for byte.
pub type Rows = Vec<String>;

pub struct Stage<DB: Driver> {
    keeper: DB::Connection,
    pub db: TestDb,
}

/// The SQL that puts a schema's rows back, and that reads them.
#[derive(Default)]
pub struct Scripts {
    reset: String,
    read: String,
    /// The same for every stage, so that their counters agree.
    pub run: u64,
}

impl<DB: Driver<Connection: Link>> Stage<DB> {
    pub async fn new(host: Host) -> Self {
        let db = TestDb::new(host).await;
        let mut keeper = DB::Connection::connect(&db.url).await.unwrap();
        match host.kind {
            Kind::Postgres => keeper.must(POSTGRES_PRELUDE).await,
            Kind::Sqlite => keeper.must(&format!("PRAGMA journal_mode = WAL; {NO_FLUSH}")).await,
            Kind::MySql | Kind::MariaDb => Vec::new(),
        };
        Self { keeper, db }
    }

    /// A pool of one connection.
    pub async fn pool(&self) -> Pool<DB> {
        let mut options = PoolOptions::<DB>::new().max_connections(1).test_before_acquire(false);
        if self.db.kind == Kind::Sqlite {
            options = options.after_connect(|connection, _| {
                let connection: &mut dyn std::any::Any = connection;
                let connection = connection.downcast_mut::<sqlx::SqliteConnection>().unwrap();
                Box::pin(async move { sqlx::Executor::execute(connection, NO_FLUSH).await.map(drop) })
            });
        }
        options.connect(&self.db.url).await.unwrap()
    }

    pub async fn ask(&mut self, sql: &str) -> Vec<String> {
        self.keeper.must(sql).await
    }

    pub async fn create(&mut self, schema: &Schema) {
        for table in &schema.tables {
            self.ask(&table.ddl).await;
        }
    }

    pub async fn remove(&mut self, schema: &Schema) {
        self.ask(&for_each_table(schema, "DROP TABLE", "")).await;
    }

    /// Leaves out of the schema those rows that its constraints reject.
    pub async fn sift(&mut self, schema: &mut Schema) {
        self.ask(&for_each_table(schema, "DELETE FROM", "")).await;
        for at in 0..schema.tables.len() {
            for row in std::mem::take(&mut schema.tables[at].rows) {
                let insert = schema.insert(&schema.tables[at], std::slice::from_ref(&row));
                if self.keeper.statement(&insert, None).await.failure.is_none() {
                    schema.tables[at].rows.push(row);
                }
            }
        }
    }

    pub async fn reset(&mut self, scripts: &Scripts) {
        self.ask(&scripts.reset.replace("@counter", &(scripts.run * COUNTER_STRIDE).to_string())).await;
    }

    pub async fn rows(&mut self, scripts: &Scripts) -> Rows {
        let mut rows = self.ask(&scripts.read).await;
        rows.sort_unstable();
        rows
    }
}

/// Runs `verb` on each table, children first, and then `more`, in one transaction without foreign keys.
fn for_each_table(schema: &Schema, verb: &str, more: &str) -> String {
    let sql: String = schema.tables.iter().rev().map(|table| format!("{verb} {};", table.name)).collect();
    match schema.kind {
        Kind::Postgres => sql + more,
        Kind::Sqlite => {
            format!("PRAGMA foreign_keys = 0; BEGIN; {sql}{more} COMMIT; PRAGMA foreign_keys = 1")
        }
        _ => format!("SET foreign_key_checks = 0; BEGIN; {sql}{more} COMMIT; SET foreign_key_checks = 1"),
    }
}

impl Scripts {
    pub fn write(&mut self, schema: &Schema) {
        let (mut fill, mut read) = (String::new(), Vec::new());
        for (at, table) in schema.tables.iter().enumerate() {
            let name = &table.name;
            match (table.counter(), schema.kind) {
                (None, _) => {}
                (_, Kind::Postgres) => {
                    fill += &format!("SELECT setval(pg_get_serial_sequence($${name}$$, 'id'), 11);");
                }
                (_, Kind::Sqlite) if table.ddl.contains("AUTOINCREMENT") => {
                    fill.insert_str(0, "DELETE FROM sqlite_sequence;");
                }
                (_, Kind::Sqlite) => {}
                _ => {
                    let mut row: Row = table.columns.iter().map(|column| Some(column.ty.first())).collect();
                    row[0] = Some("=@counter");
                    fill += &format!("{}; DELETE FROM {name};", schema.insert(table, &[row]));
                }
            }
            if !table.rows.is_empty() {
                fill += &format!("{};", schema.insert(table, &table.rows));
            }
            let row = exact_row(schema.kind, table);
            read.push(format!("SELECT concat_ws(' ', 't{at}:', {row}) AS r FROM {name} x"));
        }
        (self.reset, self.read) = (for_each_table(schema, "DELETE FROM", &fill), read.join(" UNION ALL "));
    }
}

/// Expressions that spell a row exactly. The server joins them, since each value read costs the client.
fn exact_row(kind: Kind, table: &Table) -> String {
    let value = |Column { name, ty, .. }: &Column| match kind {
        Kind::Sqlite => {
            format!("CASE typeof({name}) WHEN 'text' THEN 'text:' || hex({name}) ELSE quote({name}) END")
        }
        // A FLOAT's own text has only six digits.
        _ if ty.sql == "FLOAT" => format!("QUOTE(CAST({name} AS DOUBLE))"),
        _ if matches!(ty.class, Class::Integer | Class::Number) && !ty.sql.starts_with("BIT") => {
            format!("QUOTE({name})")
        }
        _ => format!("QUOTE(HEX(CAST({name} AS BINARY)))"),
    };
    match kind {
        Kind::Postgres => "x::text".into(),
        _ => table.columns.iter().map(value).collect::<Vec<_>>().join(", "),
    }
}
