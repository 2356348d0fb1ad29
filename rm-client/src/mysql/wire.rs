//! Sends Tutti's own statements, and reads their results.

use bytes::Bytes;
use futures_util::TryStreamExt;
use sqlx::{
    Arguments, AssertSqlSafe, Either, MySql, MySqlConnection, Row, SqlSafeStr, SqlStr,
    mysql::{MySqlArguments, MySqlDatabaseError, MySqlRow},
    pool::PoolConnection,
};
use tutti_sql::{
    mysql::{Argument, Bound},
    rows::Image,
};

use super::Server;
use crate::dialect::{Driver, Output, Query};

pub(super) const NO_SUCH_TABLE: u16 = 1146;

/// A statement with no more variables than this is likely to come again.
pub(super) const FEW_VARIABLES: usize = 3;

/// The server's number for `error`.
pub(super) fn number(error: &sqlx::Error) -> Option<u16> {
    Some(error.as_database_error()?.try_downcast_ref::<MySqlDatabaseError>()?.number())
}

pub(super) fn raw(sql: impl Into<String>) -> Query<MySql> {
    Query::raw(AssertSqlSafe(sql.into()))
}

/// A statement to keep prepared, with `more` after its first `arguments`.
pub(super) fn prepared(
    sql: SqlStr,
    mut arguments: MySqlArguments,
    more: &[Argument],
) -> sqlx::Result<Query<MySql>> {
    for argument in more {
        match argument {
            Argument::Signed(number) => arguments.add(number),
            Argument::Unsigned(number) => arguments.add(number),
            Argument::Hex(digits) => arguments.add(digits),
        }
        .map_err(sqlx::Error::Encode)?;
    }
    Ok(Query { sql, arguments: Some(arguments), persistent: true })
}

pub(super) fn bound(Bound { sql, arguments }: Bound) -> sqlx::Result<Query<MySql>> {
    prepared(AssertSqlSafe(sql).into_sql_str(), MySqlArguments::default(), &arguments)
}

/// Puts binary strings in the session's variables `@tutti_0`, `@tutti_1` and so on.
pub(super) async fn set_variables(
    conn: &mut MySqlConnection,
    values: &[impl AsRef<[u8]>],
) -> sqlx::Result<()> {
    const BYTES_PER_STATEMENT: usize = 256 << 10;
    let mut values = values.iter().map(AsRef::as_ref).enumerate().peekable();
    while values.peek().is_some() {
        let (mut items, mut arguments, mut bytes) = (Vec::new(), MySqlArguments::default(), 0);
        while let Some((at, value)) =
            values.next_if(|(_, value)| bytes == 0 || bytes + value.len() < BYTES_PER_STATEMENT)
        {
            items.push(format!("@tutti_{at} = CAST(? AS BINARY)"));
            arguments.add(value).map_err(sqlx::Error::Encode)?;
            bytes += value.len() + 1;
        }
        let sql = AssertSqlSafe(format!("SET {}", items.join(", "))).into_sql_str();
        Query::<MySql> { sql, arguments: Some(arguments), persistent: items.len() <= FEW_VARIABLES }
            .run(conn)
            .await?;
    }
    Ok(())
}

/// Runs unprepared text, and gives the rows of each of its statements.
pub(super) async fn ask(
    conn: &mut MySqlConnection,
    sql: impl Into<String>,
) -> sqlx::Result<Vec<Vec<MySqlRow>>> {
    let (mut results, mut rows) = (Vec::new(), Vec::new());
    for item in raw(sql).run(conn).await? {
        match item {
            Either::Left(_) => results.push(std::mem::take(&mut rows)),
            Either::Right(row) => rows.push(row),
        }
    }
    Ok(results)
}

impl Server {
    /// As [`ask`], on a read-only connection that sees what is committed now. On MySQL even
    /// `information_schema` shows the user's own connection only what its snapshot holds.
    pub(super) async fn observe(&self, sql: &str) -> sqlx::Result<Vec<Vec<MySqlRow>>> {
        read_at(&mut *self.observer().await?, COMMITTED, sql).await
    }

    /// As [`observe`](Self::observe), but it sees what anybody has written, committed or not. The user's own
    /// connection could look only by locking gaps, or by starting its snapshot earlier than the user meant to.
    pub(super) async fn peek(&self, sql: &str) -> sqlx::Result<Vec<Vec<MySqlRow>>> {
        read_at(&mut *self.observer().await?, UNCOMMITTED, sql).await
    }

    pub(super) async fn observer(&self) -> sqlx::Result<PoolConnection<MySql>> {
        self.observers.as_ref().ok_or(sqlx::Error::PoolClosed)?.acquire().await
    }
}

pub(super) const COMMITTED: &str = "READ COMMITTED";
pub(super) const UNCOMMITTED: &str = "READ UNCOMMITTED";

/// As [`ask`], on a connection from [`Server::observer`].
pub(super) async fn read_at(
    observer: &mut MySqlConnection,
    isolation: &str,
    sql: &str,
) -> sqlx::Result<Vec<Vec<MySqlRow>>> {
    // A waiting ALTER can put this in a queue behind the very transaction that it serves.
    let sql = format!(
        "SET SESSION TRANSACTION READ ONLY, ISOLATION LEVEL {isolation}; \
         SET NAMES utf8mb4, sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00', sql_quote_show_create = 1, \
         sql_select_limit = 18446744073709551615, lock_wait_timeout = 5; {sql}"
    );
    let mut results = ask(observer, sql).await?;
    Ok(results.split_off(2.min(results.len())))
}

/// A string literal for [`Server::observe`].
pub(super) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', "\\\\").replace('\'', "''"))
}

fn cell(row: &MySqlRow, at: usize) -> sqlx::Result<Option<&[u8]>> {
    row.try_get_unchecked(at)
}

/// A column as text; empty if it is NULL.
pub(super) fn text(row: &MySqlRow, at: usize) -> String {
    String::from_utf8_lossy(cell(row, at).ok().flatten().unwrap_or_default()).into_owned()
}

/// The last `width` columns of `row`, in one allocation.
pub(super) fn values(row: &MySqlRow, width: usize) -> sqlx::Result<Image> {
    let cells = (row.len().saturating_sub(width)..row.len())
        .map(|at| cell(row, at))
        .collect::<sqlx::Result<Vec<_>>>()?;
    let mut joined = Vec::with_capacity(cells.iter().flatten().map(|cell| cell.len()).sum());
    cells.iter().flatten().for_each(|cell| joined.extend_from_slice(cell));
    let mut joined = Bytes::from(joined);
    Ok(cells.iter().map(|cell| cell.map(|cell| joined.split_to(cell.len()))).collect())
}

/// Runs `query`, and gives the last `width` columns of each row.
pub(super) async fn read(
    conn: &mut MySqlConnection,
    query: Query<MySql>,
    width: usize,
) -> sqlx::Result<Vec<Image>> {
    let mut items = MySql::fetch_many(conn, query);
    let mut images = Vec::new();
    while let Some(item) = items.try_next().await? {
        if let Either::Right(row) = item {
            images.push(values(&row, width)?);
        }
    }
    Ok(images)
}

/// How many rows a write affected. With MariaDB's RETURNING, only its rows tell.
pub(super) fn affected(output: &[Output<MySql>]) -> usize {
    output.iter().map(|item| item.as_ref().either(|result| result.rows_affected() as usize, |_| 1)).sum()
}
