//! The cases, as data: SQL text, its arguments, and what it should do to the table `items`.

use std::ops::Range;

use sqlx::{AssertSqlSafe, SqlSafeStr, SqlStr};

use super::database::{Argument, Engine, Statement};

/// In a case's text, this becomes a number that is new each time.
const SERIAL: &str = "{serial}";
const TEXT_BYTES: usize = 100;

/// How a case's statements reach the database.
#[derive(Clone, Copy, PartialEq)]
pub enum Route {
    /// Each commits by itself, and so is a branch.
    Autocommit,
    /// Together, in one local transaction.
    Transaction,
    /// With no global transaction.
    Local,
    /// SeaORM writes the text.
    Orm,
    /// It runs in the caller, and in two services with databases of their own.
    Http,
    Grpc,
    /// There is no SQL: the unary RPCs run beside the stream.
    Unary,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Network {
    Loopback,
    /// To the coordinator.
    Tls,
    /// To the coordinator and the database.
    Delayed,
}

/// Which rows a statement names.
#[derive(Clone, Copy)]
enum Aim {
    /// The first and last id of rows that stay.
    Existing,
    /// The same, of rows that are added just beforehand.
    Doomed,
    /// All the values of new rows.
    New,
    /// The same, but every other row exists.
    Mixed,
    /// All but the id of new rows.
    Generated,
}

#[derive(Clone)]
pub struct Case {
    pub name: String,
    pub engine: Engine,
    pub route: Route,
    pub network: Network,
    /// How many rows each statement returns.
    pub yields: usize,
    /// What each statement adds to the sum of column `n`.
    pub gain: i64,
    /// How many statements make one operation.
    pub statements: i64,
    sql: SqlStr,
    aim: Aim,
    /// How many rows each statement names.
    rows: i64,
    table: Table,
}

#[derive(Clone, Copy)]
struct Table {
    rows: i64,
    text_columns: usize,
}

const NARROW: Table = Table { rows: 20_000, text_columns: 1 };
const WIDE: Table = Table { rows: 1_000, text_columns: 40 };

pub fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    for engine in [Engine::Postgres, Engine::MySql, Engine::Sqlite] {
        let (narrow, wide) = (Maker(engine, NARROW), Maker(engine, WIDE));
        let update = narrow.update(1);
        cases.extend([narrow.read(1), narrow.read(100)]);
        for verb in [Maker::insert, Maker::update, Maker::upsert, Maker::delete] {
            cases.extend([1, 100, 10_000].map(|rows| verb(narrow, rows)));
        }
        cases.push(narrow.insert_generated());
        for case in [wide.insert(1), wide.update(1), wide.update(100)] {
            cases.push(case.clone().named(&format!("wide-{}", case.name)));
        }
        let local = Case { route: Route::Local, ..update.clone() };
        cases.extend([
            local.clone().named("local-write"),
            Case { route: Route::Transaction, statements: 10, ..update.clone() }.named("ten-statements"),
            Case { statements: 20, ..update.clone() }.named("twenty-branches"),
            narrow.read(1).with_new_text().named("new-text-read"),
            update.clone().with_new_text().named("new-text-update"),
            Case { route: Route::Orm, ..update.clone() }.named("sea-orm"),
        ]);
        if engine != Engine::Sqlite {
            for case in [narrow.read(1), update.clone(), local.named("local-write")] {
                let name = format!("delayed-{}", case.name);
                cases.push(Case { name, network: Network::Delayed, ..case });
            }
        }
        if engine == Engine::Postgres {
            cases.extend([
                Case { route: Route::Http, ..update.clone() }.named("shop-http"),
                Case { route: Route::Grpc, ..update.clone() }.named("shop-grpc"),
                Case { network: Network::Tls, ..update }.named("tls"),
            ]);
        }
    }
    for case in &mut cases {
        case.name = format!("{}/{}", case.engine.name(), case.name);
    }
    let unused = Maker(Engine::Sqlite, NARROW).update(1);
    cases.push(Case { route: Route::Unary, ..unused }.named("coordinator/unary"));
    cases
}

#[derive(Clone, Copy)]
struct Maker(Engine, Table);

impl Maker {
    fn case(self, verb: &str, rows: i64, aim: Aim, sql: String) -> Case {
        let Self(engine, table) = self;
        Case {
            name: format!("{verb}-{rows}"),
            engine,
            route: Route::Autocommit,
            network: Network::Loopback,
            yields: 0,
            gain: rows,
            statements: 1,
            sql: engine.spell(&sql),
            aim,
            rows,
            table,
        }
    }

    fn condition(rows: i64) -> &'static str {
        if rows == 1 { "id = ?" } else { "id BETWEEN ? AND ?" }
    }

    fn values(self, rows: i64) -> String {
        let row = format!("(?, ?{})", ", ?".repeat(self.1.text_columns));
        format!("INSERT INTO items VALUES {}", vec![row; rows as usize].join(", "))
    }

    fn read(self, rows: i64) -> Case {
        let sql = format!("SELECT * FROM items WHERE {}", Self::condition(rows));
        Case {
            route: Route::Local,
            yields: rows as usize,
            gain: 0,
            ..self.case("read", rows, Aim::Existing, sql)
        }
    }

    fn insert(self, rows: i64) -> Case {
        self.case("insert", rows, Aim::New, self.values(rows))
    }

    fn insert_generated(self) -> Case {
        self.case("insert-generated", 1, Aim::Generated, "INSERT INTO items (n, text0) VALUES (?, ?)".into())
    }

    fn update(self, rows: i64) -> Case {
        let sql = format!("UPDATE items SET n = n + 1 WHERE {}", Self::condition(rows));
        self.case("update", rows, Aim::Existing, sql)
    }

    fn upsert(self, rows: i64) -> Case {
        let clause = match self.0 {
            Engine::MySql => "ON DUPLICATE KEY UPDATE",
            Engine::Postgres | Engine::Sqlite => "ON CONFLICT (id) DO UPDATE SET",
        };
        self.case("upsert", rows, Aim::Mixed, format!("{} {clause} n = items.n + 1", self.values(rows)))
    }

    fn delete(self, rows: i64) -> Case {
        let sql = format!("DELETE FROM items WHERE {}", Self::condition(rows));
        Case { gain: 0, ..self.case("delete", rows, Aim::Doomed, sql) }
    }
}

impl Case {
    fn named(self, name: &str) -> Self {
        Self { name: name.into(), ..self }
    }

    fn with_new_text(self) -> Self {
        Self { sql: AssertSqlSafe(format!("{} AND n > -{SERIAL}", self.sql.as_str())).into_sql_str(), ..self }
    }

    /// Makes the table, with an `n` of one in each row.
    pub fn setup(&self) -> [String; 2] {
        let text = "x".repeat(TEXT_BYTES);
        let columns: String = (0..self.table.text_columns)
            .map(|at| format!(", text{at} VARCHAR({TEXT_BYTES}) NOT NULL DEFAULT '{text}'"))
            .collect();
        let key = self.engine.generated_key();
        let create =
            format!("CREATE TABLE items (id {key} PRIMARY KEY, n BIGINT NOT NULL DEFAULT 1{columns})");
        [create, fill(1..self.table.rows + 1)]
    }

    /// What has to run before the statements with these serial numbers.
    pub fn preparation(&self, serials: Range<i64>) -> Option<String> {
        matches!(self.aim, Aim::Doomed)
            .then(|| fill(self.first_new(serials.start)..self.first_new(serials.end)))
    }

    fn first_new(&self, serial: i64) -> i64 {
        self.table.rows + 1 + serial * self.rows
    }

    pub fn statement(&self, serial: i64) -> Statement {
        // A prime stride visits the whole table.
        let first_existing = 1 + serial * 7919 % (self.table.rows / self.rows) * self.rows;
        let span = |first| {
            let ends = [first, first + self.rows - 1].map(Argument::Integer);
            ends.into_iter().take(self.rows as usize).collect()
        };
        let row = |id: i64| {
            let texts =
                (0..self.table.text_columns).map(move |_| Argument::Text(format!("{id:y>TEXT_BYTES$}")));
            [Argument::Integer(id), Argument::Integer(1)].into_iter().chain(texts)
        };
        let new = self.first_new(serial)..self.first_new(serial + 1);
        let arguments = match self.aim {
            Aim::Existing => span(first_existing),
            Aim::Doomed => span(new.start),
            Aim::New => new.flat_map(row).collect(),
            Aim::Mixed => {
                new.flat_map(|id| row(if id % 2 == 0 { id } else { id % self.table.rows })).collect()
            }
            Aim::Generated => new.flat_map(|id| row(id).skip(1)).collect(),
        };
        let sql = match self.sql.as_str().strip_suffix(SERIAL) {
            Some(start) => AssertSqlSafe(format!("{start}{serial}")).into_sql_str(),
            None => self.sql.clone(),
        };
        Statement { sql, arguments }
    }
}

fn fill(ids: Range<i64>) -> String {
    format!("INSERT INTO items (id) VALUES {}", ids.map(|id| format!("({id})")).collect::<Vec<_>>().join(","))
}
