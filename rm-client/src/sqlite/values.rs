//! Values between sqlx and images.

use futures_util::TryStreamExt;
use sqlx::{
    Arguments, AssertSqlSafe, Decode, Either, Executor, Row, SqlSafeStr, Sqlite, SqliteConnection, TypeInfo,
    ValueRef,
    error::BoxDynError,
    sqlite::{SqliteArguments, SqliteRow, SqliteValueRef},
};
use tutti_sql::{
    rows::Value,
    sqlite::{Bound, Datum},
};

use crate::dialect::Query;

/// A row's values, each by its own storage class.
pub(super) fn read(row: &SqliteRow) -> sqlx::Result<Vec<Value>> {
    // With room for a key's probe or two.
    let mut values = Vec::with_capacity(row.len() + 2);
    for at in 0..row.len() {
        values.push(encode(row.try_get_raw(at)?).map_err(sqlx::Error::Decode)?);
    }
    Ok(values)
}

fn encode(value: SqliteValueRef<'_>) -> Result<Value, BoxDynError> {
    if value.is_null() {
        return Ok(None);
    }
    let class = value.type_info().into_owned();
    let datum = match class.name() {
        "INTEGER" => Datum::Integer(Decode::<Sqlite>::decode(value)?),
        "REAL" => Datum::Real(Decode::<Sqlite>::decode(value)?),
        "TEXT" => Datum::Text(Decode::<Sqlite>::decode(value)?),
        _ => Datum::Blob(Decode::<Sqlite>::decode(value)?),
    };
    Ok(Some(datum.encode()))
}

fn bind(arguments: &mut SqliteArguments, value: &Value) -> Result<(), BoxDynError> {
    let Some(bytes) = value else { return arguments.add(None::<i64>) };
    match Datum::decode(bytes).ok_or("an image holds something that is no SQLite value")? {
        Datum::Integer(number) => arguments.add(number),
        Datum::Real(number) => arguments.add(number),
        Datum::Text(text) if str::from_utf8(text).is_ok() => arguments.add(str::from_utf8(text)?),
        Datum::Text(bytes) | Datum::Blob(bytes) => arguments.add(bytes),
    }
}

pub(super) fn garbled() -> sqlx::Error {
    sqlx::Error::Protocol("SQLite's packed rows do not add up".into())
}

/// Runs a statement, and hands over each of its rows.
pub(super) async fn run(
    conn: &mut SqliteConnection,
    statement: Bound,
    mut take: impl FnMut(Vec<Value>) -> Option<()>,
) -> sqlx::Result<()> {
    let mut arguments = SqliteArguments::default();
    statement
        .arguments
        .iter()
        .try_for_each(|value| bind(&mut arguments, value))
        .map_err(sqlx::Error::Encode)?;
    let sql = AssertSqlSafe(statement.sql).into_sql_str();
    let query = Query::<Sqlite> { sql, arguments: Some(arguments), persistent: statement.recurs };
    let mut items = conn.fetch_many(query);
    while let Some(item) = items.try_next().await? {
        if let Either::Right(row) = item {
            take(read(&row)?).ok_or_else(garbled)?;
        }
    }
    Ok(())
}
