//! Tutti's own tables.

use std::time::Duration;

use sqlx::{Executor, Row, Sqlite, SqliteConnection};
use tutti_sql::{
    Refusal,
    rows::UNDO_FORMAT,
    sqlite::{DDL, LAYOUT_VERSION, SYNTAX, database_name},
};
use uuid::Uuid;

use crate::{
    dialect::{Claimed, Fallible, NewUndo, Opened, claimed},
    fence::Identity,
};

/// What holds for every connection of a pool.
pub struct Server {
    id: String,
    pub(super) enforces_foreign_keys: bool,
    pub(super) busy_timeout: Duration,
    pub(super) in_memory: bool,
}

pub(super) async fn open(conn: &mut SqliteConnection, create: bool) -> Fallible<Opened<Sqlite>> {
    let facts = "SELECT file, encoding, foreign_keys, timeout FROM pragma_database_list, pragma_encoding, \
                 pragma_foreign_keys, pragma_busy_timeout WHERE name = 'main'";
    let (path, encoding, enforces_foreign_keys, timeout_ms): (String, String, bool, u64) =
        sqlx::query_as(facts).persistent(false).fetch_one(&mut *conn).await?;
    if encoding != "UTF-8" {
        let cause = format!("the database's text is in {encoding}, which the driver does not read exactly");
        return Err(Refusal::new(cause, "copy it into a UTF-8 database").into());
    }
    let mut found = identity(conn).await?;
    if found.is_none() && create {
        for &statement in DDL {
            conn.execute(statement).await?;
        }
        found = identity(conn).await?;
    }
    let (id, layout) = found.ok_or_else(|| {
        let cause = "the tables tutti_undo and tutti_resource are not set up";
        Refusal::new(cause, "run the statements of `AtPool::ddl()` in a migration")
    })?;
    if layout > LAYOUT_VERSION {
        let cause =
            format!("tutti_resource has layout {layout}, and this release knows only {LAYOUT_VERSION}");
        return Err(Refusal::new(cause, "upgrade Tutti").into());
    }
    let resource = format!("{}/{id}", database_name(&path));
    let busy_timeout = Duration::from_millis(timeout_ms);
    let server = Server { id, enforces_foreign_keys, busy_timeout, in_memory: path.is_empty() };
    Ok(Opened { server, resource, syntax: SYNTAX })
}

pub(crate) async fn identify(conn: &mut SqliteConnection) -> Fallible<Identity> {
    Ok(Identity { resource: open(conn, true).await?.resource, schema: "main".into() })
}

/// The database's id and layout version, if Tutti's tables are complete.
async fn identity(conn: &mut SqliteConnection) -> sqlx::Result<Option<(String, i64)>> {
    let exist = "SELECT count(*) = 2 FROM main.sqlite_schema WHERE name IN ('tutti_undo', 'tutti_resource')";
    if !sqlx::query_scalar::<_, bool>(exist).persistent(false).fetch_one(&mut *conn).await? {
        return Ok(None);
    }
    sqlx::query_as("SELECT id, layout FROM main.tutti_resource").persistent(false).fetch_optional(conn).await
}

pub(super) async fn adopt(conn: &mut SqliteConnection, server: &Server) -> sqlx::Result<()> {
    conn.execute("PRAGMA foreign_keys = OFF; PRAGMA busy_timeout = 3000").await?;
    match identity(conn).await? {
        Some((id, _)) if id == server.id => Ok(()),
        _ => Err(sqlx::Error::Configuration(
            "a new connection opens another database; one in memory needs a shared cache".into(),
        )),
    }
}

pub(super) async fn store(conn: &mut SqliteConnection, undo: NewUndo<'_>) -> sqlx::Result<()> {
    let mut users_count = None;
    for (number, chunk) in undo.chunks.into_iter().enumerate() {
        let sql = "SELECT changes(); \
                   INSERT INTO main.tutti_undo (branch, chunk, xid, format, bytes) VALUES (?, ?, ?, ?, ?)";
        let insert = sqlx::query(sql).bind(&undo.fence.branch.as_bytes()[..]).bind(number as i64);
        let rows = conn.fetch_all(insert.bind(undo.fence.xid).bind(UNDO_FORMAT).bind(chunk)).await?;
        users_count = users_count.or(rows.first().map(|row| row.try_get::<i64, _>(0)).transpose()?);
    }
    restore_changes(conn, users_count.unwrap_or(1)).await
}

/// `changes()` must go on telling of the user's last statement, and only a write of as many rows sets it.
async fn restore_changes(conn: &mut SqliteConnection, count: i64) -> sqlx::Result<()> {
    let sql = match count {
        1 => return Ok(()),
        ..500 => {
            "WITH RECURSIVE times(n) AS (SELECT 1 WHERE ?1 > 0 UNION ALL SELECT n + 1 FROM times WHERE n < ?1) \
             INSERT OR REPLACE INTO main.tutti_resource SELECT r.* FROM times, main.tutti_resource r"
        }
        // Far cheaper for each row, but it expires the prepared statements.
        _ => {
            "CREATE TEMP TABLE tutti_count AS \
             SELECT NULL FROM json_each('[' || replace(hex(zeroblob(?1 - 1)), '00', '0,') || '0]'); \
             DELETE FROM temp.tutti_count; DROP TABLE temp.tutti_count"
        }
    };
    conn.execute(sqlx::query(sql).bind(count)).await.map(drop)
}

/// Whether an undo row is of a branch in the first argument, a [`list`].
macro_rules! is_listed {
    () => {
        "branch IN (SELECT unhex(value) FROM json_each(?1))"
    };
}

/// The transaction's write lock shows that the branch's own has ended.
pub(super) async fn claim(conn: &mut SqliteConnection, branches: &[Uuid]) -> sqlx::Result<Claimed> {
    let sql = concat!(
        "BEGIN IMMEDIATE; SELECT chunk, format, done, bytes FROM main.tutti_undo WHERE ",
        is_listed!(),
        " ORDER BY branch, chunk; UPDATE main.tutti_undo SET done = 1 WHERE chunk = 0 AND ",
        is_listed!()
    );
    claimed::<Sqlite>(&conn.fetch_all(sqlx::query(sql).bind(list(branches))).await?, branches.len())
}

pub(super) async fn forget(conn: &mut SqliteConnection, branches: &[Uuid]) -> sqlx::Result<()> {
    let sql = concat!("DELETE FROM main.tutti_undo WHERE ", is_listed!());
    conn.execute(sqlx::query(sql).bind(list(branches))).await.map(drop)
}

pub(super) fn listing(after: Uuid, limit: usize) -> String {
    format!(
        "SELECT hex(branch), xid, unixepoch(created) * 1000, done FROM main.tutti_undo \
         WHERE branch > X'{}' AND chunk = 0 ORDER BY branch LIMIT {limit}",
        after.simple()
    )
}

fn list(branches: &[Uuid]) -> String {
    format!("{:?}", Vec::from_iter(branches.iter().map(|branch| branch.simple().to_string())))
}
