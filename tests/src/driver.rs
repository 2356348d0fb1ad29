//! What a test that is generic over the database needs from sqlx, without a page of trait bounds.

use sqlx::{
    AssertSqlSafe, Column, Database, IntoArguments, MySql, Postgres, Row, Sqlite, TypeInfo, ValueRef,
    postgres::PgValueFormat, query::Query,
};
use tutti_rm::AtDatabase;

/// A value to bind.
#[derive(Clone, Copy, Debug)]
pub enum Arg<'a> {
    /// A 64-bit integer.
    Int(i64),
    /// A string.
    Text(&'a str),
    /// A byte string.
    Bytes(&'a [u8]),
}

/// One of sqlx's three drivers, as an `AtPool` can wrap it.
pub trait Driver: Values + AtDatabase {}

impl<DB: Values + AtDatabase> Driver for DB {}

/// Binds and reads values.
pub trait Values: Database<Arguments: IntoArguments<Self>> {
    /// A prepared statement. Every `?` is a placeholder, and becomes `$n` on PostgreSQL.
    fn query(sql: &str, args: &[Arg]) -> Query<'static, Self, Self::Arguments>;

    /// How many rows a statement changed.
    fn rows_affected(result: &Self::QueryResult) -> u64;

    /// The key that a statement generated. PostgreSQL reports none.
    fn insert_id(result: &Self::QueryResult) -> Option<i128>;

    /// A column's raw bytes, or `None` for NULL.
    fn cell(row: &Self::Row, column: usize) -> sqlx::Result<Cell>;

    /// The name of a column's type.
    fn type_name(row: &Self::Row, column: usize) -> String;

    /// A BIGINT column.
    fn int(row: &Self::Row, column: usize) -> i64;

    /// A text column.
    fn text(row: &Self::Row, column: usize) -> String;
}

macro_rules! driver {
    ($db:ty, $placeholders:expr, $cell:expr, $type_name:expr, $insert_id:expr) => {
        impl Values for $db {
            fn query(sql: &str, args: &[Arg]) -> Query<'static, Self, Self::Arguments> {
                args.iter().fold(sqlx::query(AssertSqlSafe($placeholders(sql))), |query, arg| match *arg {
                    Arg::Int(value) => query.bind(value),
                    Arg::Text(value) => query.bind(value.to_owned()),
                    Arg::Bytes(value) => query.bind(value.to_vec()),
                })
            }

            fn rows_affected(result: &Self::QueryResult) -> u64 {
                result.rows_affected()
            }

            fn insert_id(result: &Self::QueryResult) -> Option<i128> {
                $insert_id(result)
            }

            fn cell(row: &Self::Row, column: usize) -> sqlx::Result<Cell> {
                $cell(row, column)
            }

            fn type_name(row: &Self::Row, column: usize) -> String {
                $type_name(row, column)
            }

            fn int(row: &Self::Row, column: usize) -> i64 {
                row.get(column)
            }

            fn text(row: &Self::Row, column: usize) -> String {
                row.get(column)
            }
        }
    };
}

driver!(Postgres, numbered, postgres_cell, postgres_type, |_| None);
driver!(
    MySql,
    str::to_owned,
    Row::try_get_unchecked::<Cell, usize>,
    declared_type,
    |result: &Self::QueryResult| { Some(result.last_insert_id().into()) }
);
driver!(Sqlite, str::to_owned, sqlite_cell, sqlite_type, |result: &Self::QueryResult| Some(
    result.last_insert_rowid().into()
));

fn numbered(sql: &str) -> String {
    sql.split('?')
        .enumerate()
        .map(|(n, part)| if n == 0 { part.into() } else { format!("${n}{part}") })
        .collect()
}

/// A value as the server spells it, or `None` for NULL.
pub type Cell = Option<Vec<u8>>;

/// Runs unprepared SQL on a connection of its own, and returns the rows of all its statements.
pub(crate) async fn fetch(url: &str, sql: &str) -> sqlx::Result<Vec<Vec<Cell>>> {
    macro_rules! fetch_with {
        ($db:ty) => {{
            use sqlx::Connection;
            let mut connection = <$db as Database>::Connection::connect(url).await?;
            let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection).await;
            let closed = connection.close().await;
            let rows = rows?;
            closed?;
            rows.iter().map(|row| (0..row.len()).map(|column| <$db>::cell(row, column)).collect()).collect()
        }};
    }
    if url.starts_with("postgres") {
        fetch_with!(Postgres)
    } else if url.starts_with("sqlite") {
        fetch_with!(Sqlite)
    } else {
        fetch_with!(MySql)
    }
}

fn declared_type(row: &impl Row, column: usize) -> String {
    row.columns()[column].type_info().name().into()
}

/// For unprepared SQL, sqlx names a type that it was not born with only if the connection has met it before.
/// Its own types are in capitals.
fn postgres_type(row: &<Postgres as Database>::Row, column: usize) -> String {
    let name = declared_type(row, column);
    let is_unprepared = row.try_get_raw(column).unwrap().format() == PgValueFormat::Text;
    if is_unprepared && name != name.to_uppercase() { "?".into() } else { name }
}

/// Each value has a type of its own.
fn sqlite_type(row: &<Sqlite as Database>::Row, column: usize) -> String {
    format!("{} {}", declared_type(row, column), row.try_get_raw(column).unwrap().type_info().name())
}

fn postgres_cell(row: &<Postgres as Database>::Row, column: usize) -> sqlx::Result<Cell> {
    Ok(row.try_get_raw(column)?.as_bytes().ok().map(Vec::from))
}

fn sqlite_cell(row: &<Sqlite as Database>::Row, column: usize) -> sqlx::Result<Cell> {
    let value = row.try_get_raw(column)?;
    if !value.is_null() && value.type_info().name() == "REAL" {
        // SQLite's own text for a float is not exact.
        return Ok(Some(format!("{:?}", row.try_get::<f64, _>(column)?).into_bytes()));
    }
    row.try_get_unchecked(column)
}
