//! Stores, reads and deletes undo rows.

use std::sync::Arc;

use sqlx::{AssertSqlSafe, MySql, Row, SqlSafeStr, SqlStr};
use uuid::Uuid;

use crate::dialect::{NewUndo, Session, StoredUndo};

/// The statements on `tutti_undo`.
pub(super) struct UndoTable {
    store: SqlStr,
    load: SqlStr,
    mark: SqlStr,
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
            load: sql(format!(
                "SELECT format, done, bytes FROM {table} WHERE branch = ? ORDER BY chunk FOR UPDATE"
            )),
            mark: sql(format!("UPDATE {table} SET done = TRUE WHERE branch = ? AND chunk = 0")),
            forget: sql(format!(
                "DELETE u FROM JSON_TABLE(?, '$[*]' COLUMNS (id CHAR(32) PATH '$')) k \
                 STRAIGHT_JOIN {table} ON u.branch = UNHEX(k.id)"
            )),
        }
    }
}

pub(super) async fn store(session: &mut Session<'_, MySql>, undo: NewUndo<'_>) -> sqlx::Result<()> {
    for (number, chunk) in (0i32..).zip(undo.chunks) {
        let insert =
            sqlx::query(session.server.undo.store.clone()).bind(&undo.branch.as_bytes()[..]).bind(number);
        insert
            .bind(undo.xid.as_bytes())
            .bind(chunk)
            .bind(u32::try_from(undo.idle_limit.as_secs()).unwrap_or(u32::MAX))
            .execute(&mut *session.conn)
            .await?;
    }
    Ok(())
}

/// The locking read waits for a row that is inserted and not yet committed.
pub(super) async fn load(session: &mut Session<'_, MySql>, branch: Uuid) -> sqlx::Result<Option<StoredUndo>> {
    let query = sqlx::query(session.server.undo.load.clone()).bind(&branch.as_bytes()[..]);
    let rows = query.fetch_all(&mut *session.conn).await?;
    let Some(first) = rows.first() else { return Ok(None) };
    let chunks = rows.iter().map(|row| row.try_get(2)).collect::<sqlx::Result<Vec<&[u8]>>>()?;
    Ok(Some(StoredUndo { format: first.try_get(0)?, done: first.try_get(1)?, bytes: chunks.concat() }))
}

pub(super) async fn mark(session: &mut Session<'_, MySql>, branch: Uuid) -> sqlx::Result<()> {
    let query = sqlx::query(session.server.undo.mark.clone()).bind(&branch.as_bytes()[..]);
    query.execute(&mut *session.conn).await.map(drop)
}

pub(super) async fn forget(session: &mut Session<'_, MySql>, branches: &[Uuid]) -> sqlx::Result<()> {
    let ids: Vec<_> = branches.iter().map(|branch| format!("\"{}\"", branch.simple())).collect();
    let query = sqlx::query(session.server.undo.forget.clone()).bind(format!("[{}]", ids.join(",")));
    query.execute(&mut *session.conn).await.map(drop)
}
