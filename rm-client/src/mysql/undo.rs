//! Stores, reads and deletes undo rows.

use std::sync::Arc;

use sqlx::{AssertSqlSafe, MySql, SqlSafeStr, SqlStr};
use tutti_sql::mysql::BEGIN;
use uuid::Uuid;

use super::wire::ask;
use crate::dialect::{Claimed, NewUndo, Session, claimed};

/// The statements on `tutti_undo`.
pub(super) struct UndoTable {
    store: SqlStr,
    /// The table, for statements that find rows in it.
    indexed: String,
    forget: SqlStr,
}

impl UndoTable {
    pub fn new(database: &str) -> Self {
        let sql = |text: String| AssertSqlSafe(Arc::<str>::from(text)).into_sql_str();
        // A scan, which the server likes for a small table, would wait for other branches' rows.
        let table = format!("{database}.tutti_undo u FORCE INDEX (PRIMARY)");
        Self {
            store: sql(format!(
                "INSERT INTO {database}.tutti_undo (branch, chunk, xid, format, bytes, created, holder, idle_limit) \
                 VALUES (?, ?, ?, {}, ?, UTC_TIMESTAMP(), CONNECTION_ID(), ?)",
                tutti_sql::rows::UNDO_FORMAT
            )),
            forget: sql(format!(
                "DELETE u FROM JSON_TABLE(?, '$[*]' COLUMNS (id CHAR(32) PATH '$')) k \
                 STRAIGHT_JOIN {table} ON u.branch = UNHEX(k.id)"
            )),
            indexed: table,
        }
    }

    pub fn list(&self, after: Uuid, limit: usize) -> String {
        format!(
            "SELECT HEX(branch), CONVERT(xid USING utf8mb4), TIMESTAMPDIFF(SECOND, '1970-01-01', created) * 1000, done \
             FROM {} WHERE branch > X'{}' AND chunk = 0 ORDER BY branch LIMIT {limit}",
            self.indexed,
            after.simple()
        )
    }
}

pub(super) async fn store(session: &mut Session<'_, MySql>, undo: NewUndo<'_>) -> sqlx::Result<()> {
    for (number, chunk) in (0i32..).zip(undo.chunks) {
        let insert = sqlx::query(session.server.undo.store.clone())
            .bind(&undo.fence.branch.as_bytes()[..])
            .bind(number);
        insert
            .bind(undo.fence.xid.as_bytes())
            .bind(chunk)
            .bind(u32::try_from(undo.fence.idle_limit.as_secs()).unwrap_or(u32::MAX))
            .execute(&mut *session.conn)
            .await?;
    }
    Ok(())
}

/// The locking read waits for a row that is inserted and not yet committed.
pub(super) async fn claim(session: &mut Session<'_, MySql>, branches: &[Uuid]) -> sqlx::Result<Claimed> {
    let ids: Vec<_> = branches.iter().map(|branch| format!("X'{}'", branch.simple())).collect();
    let (table, ids) = (&session.server.undo.indexed, ids.join(", "));
    // One wait holds up every branch that shares the transaction, and MySQL has no shorter limit than a second.
    let patience = if branches.len() > 1 { 1 } else { 3 };
    let begin = BEGIN.replacen("SET ", &format!("SET innodb_lock_wait_timeout = {patience}, "), 1);
    let sql = format!(
        "{begin}; SELECT chunk, format, done, bytes FROM {table} WHERE branch IN ({ids}) ORDER BY branch, chunk \
         FOR UPDATE; UPDATE {table} SET done = TRUE WHERE branch IN ({ids}) AND chunk = 0"
    );
    claimed::<MySql>(&Vec::from_iter(ask(session.conn, sql).await?.into_iter().flatten()), branches.len())
}

pub(super) async fn forget(session: &mut Session<'_, MySql>, branches: &[Uuid]) -> sqlx::Result<()> {
    let ids: Vec<_> = branches.iter().map(|branch| format!("\"{}\"", branch.simple())).collect();
    let query = sqlx::query(session.server.undo.forget.clone()).bind(format!("[{}]", ids.join(",")));
    query.execute(&mut *session.conn).await.map(drop)
}
