//! Sends Tutti's own statements, and reads their results.

use bytes::Bytes;
use futures_util::TryStreamExt;
use sqlx::{
    AssertSqlSafe, Either, MySql, MySqlConnection, Row,
    mysql::{MySqlDatabaseError, MySqlRow},
};
use tutti_sql::rows::Image;

use super::Server;
use crate::dialect::{Driver, Output, Query};

pub(super) const NO_SUCH_TABLE: u16 = 1146;

/// The server's number for `error`.
pub(super) fn number(error: &sqlx::Error) -> Option<u16> {
    Some(error.as_database_error()?.try_downcast_ref::<MySqlDatabaseError>()?.number())
}

pub(super) fn raw(sql: impl Into<String>) -> Query<MySql> {
    Query::raw(AssertSqlSafe(sql.into()))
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
    /// As [`ask`], on a read-only connection outside any transaction. On MySQL even `information_schema`
    /// shows the user's own connection only what its snapshot holds.
    pub(super) async fn observe(&self, sql: &str) -> sqlx::Result<Vec<Vec<MySqlRow>>> {
        // A waiting ALTER can put this in a queue behind the very transaction that it serves.
        const PREPARE: &str = "SET SESSION TRANSACTION READ ONLY, ISOLATION LEVEL READ COMMITTED; \
            SET NAMES utf8mb4, sql_mode = '', sql_select_limit = 18446744073709551615, sql_quote_show_create = 1, \
            lock_wait_timeout = 5;";
        let mut conn = self.observers.as_ref().ok_or(sqlx::Error::PoolClosed)?.acquire().await?;
        let mut results = ask(&mut conn, [PREPARE, sql].concat()).await?;
        Ok(results.split_off(2.min(results.len())))
    }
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

/// Runs `query`, and gives the last `width` columns of each row; all of them if `width` is `usize::MAX`.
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
