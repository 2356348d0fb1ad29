//! AT mode on PostgreSQL 15 and later.

mod capture;
mod catalog;
mod open;
mod plan;
mod rows;
mod spread;

use std::sync::Arc;

use sqlx::{
    AssertSqlSafe, PgConnection, PgPool, Postgres, Row, SqlSafeStr, SqlStr,
    error::DatabaseError,
    postgres::{PgDatabaseError, PgSeverity},
};
use tutti_proto::v1::UndoEntry;
use tutti_sql::{
    Refusal,
    postgres::{DDL, Facts, Garbled, Home},
    rows::{BadRecord, Image, Restoration, Table, TableName, UndoRecord, Value},
    text::Statement,
};
use uuid::Uuid;

pub(crate) use self::open::identify;
use crate::dialect::{
    CHUNK_BYTES, Captured, Claimed, Dialect, Failure, Fallible, Fence, NewUndo, Opened, Query, StoredUndo,
    listed,
};

type Session<'a> = crate::dialect::Session<'a, Postgres>;

/// How many connections may read the catalogue for transactions that cannot.
const OBSERVERS: u32 = 2;

impl Dialect for Postgres {
    type Server = open::Server;
    type Catalog = catalog::Catalog;
    type Plan = plan::Plan;

    const DDL: &'static [&'static str] = DDL;
    const ATOMIC_TEXT: bool = true;
    const UNDO_CHECKS_PARENTS: bool = true;

    async fn open(conn: &mut PgConnection, create: bool) -> Fallible<Opened<Self>> {
        open::open(conn, create).await
    }

    fn attach(server: &mut Self::Server, pool: &PgPool) {
        let options =
            pool.options().clone().min_connections(0).max_connections(OBSERVERS).test_before_acquire(true);
        server.observers = Some(options.connect_lazy_with((*pool.connect_options()).clone()));
    }

    async fn plan(session: &mut Session<'_>, statement: &Statement) -> Fallible<Option<Self::Plan>> {
        plan::plan(session, statement).await
    }

    fn deferred_refusal(plan: &Self::Plan) -> Option<Refusal> {
        let plan::Way::Reject(refusal) = &plan.0 else { return None };
        let unknown = || Refusal::new("the statement names a table that does not exist", "create it first");
        Some(refusal.clone().unwrap_or_else(unknown))
    }

    async fn tables(conn: &mut PgConnection) -> sqlx::Result<Vec<TableName>> {
        let names = sqlx::query_as(tutti_sql::postgres::TABLES).persistent(false).fetch_all(conn).await?;
        Ok(names.into_iter().map(|(schema, name)| TableName { schema, name }).collect())
    }

    async fn capture(
        session: &mut Session<'_>,
        plan: &Self::Plan,
        query: &Query<Self>,
    ) -> Fallible<Captured<Self>> {
        capture::capture(session, plan, query).await
    }

    fn survives(error: &sqlx::Error) -> bool {
        let reported =
            error.as_database_error().and_then(|error| error.try_downcast_ref::<PgDatabaseError>());
        reported.is_some_and(|error| error.severity() == PgSeverity::Error)
    }

    async fn table(session: &mut Session<'_>, name: &TableName) -> Fallible<Option<Arc<Table>>> {
        Ok(catalog::by_name(session, name).await?.map(|relation| relation.table.clone()))
    }

    async fn fetch(
        session: &mut Session<'_>,
        table: &Table,
        columns: &[usize],
        values: &[Vec<Value>],
    ) -> Fallible<Vec<Image>> {
        rows::fetch(session, table, columns, values).await
    }

    async fn store_undo(session: &mut Session<'_>, undo: NewUndo<'_>) -> sqlx::Result<()> {
        let idle_ms = idle_ms(undo.fence);
        for (number, chunk) in (0i32..).zip(undo.chunks) {
            let insert = for_branch(&session.server.store_undo, undo.fence.branch);
            insert
                .bind(number)
                .bind(undo.fence.xid)
                .bind(chunk)
                .bind(&idle_ms)
                .execute(&mut *session.conn)
                .await?;
        }
        Ok(())
    }

    async fn adopt(_: &mut PgConnection, _: &Self::Server) -> sqlx::Result<()> {
        // Every setting that phase two needs is local to its transaction.
        Ok(())
    }

    async fn claim_undo(session: &mut Session<'_>, branches: &[Uuid]) -> sqlx::Result<Claimed> {
        let (server, conn) = (session.server, &mut *session.conn);
        execute(conn, AssertSqlSafe(Home::undo_begin(branches.len() > 1))).await?;
        let ids = Vec::from_iter(branches.iter().map(|branch| branch.simple().to_string())).join(",");
        let mut pending = Vec::new();
        for row in
            sqlx::query(server.claim_undo.clone()).bind(format!("{{{ids}}}")).fetch_all(&mut *conn).await?
        {
            let (format, mut bytes): (i32, Vec<u8>) = (row.try_get(1)?, row.try_get(2)?);
            if format == Home::NO_FORMAT {
                return Ok(None);
            }
            if bytes.len() >= CHUNK_BYTES {
                // A kept plan may date from when the table was empty.
                let later = sqlx::query(server.later_chunks.clone()).persistent(false);
                for chunk in later.bind(row.try_get::<&str, _>(0)?).fetch_all(&mut *conn).await? {
                    bytes.extend_from_slice(chunk.try_get(0)?);
                }
            }
            pending.push(StoredUndo { format, bytes });
        }
        Ok(Some(pending))
    }

    fn read_undo(format: i32, bytes: Vec<u8>) -> Result<UndoRecord, BadRecord> {
        tutti_sql::postgres::read_undo(format, bytes.into())
    }

    async fn restore(session: &mut Session<'_>, step: &[Restoration]) -> Fallible<()> {
        rows::restore(session, step).await
    }

    async fn forget(session: &mut Session<'_>, branches: &[Uuid]) -> sqlx::Result<()> {
        let sql = session.server.home.forget(branches.iter().map(Uuid::as_u128));
        execute(session.conn, AssertSqlSafe(sql)).await
    }

    async fn list_undo(session: &mut Session<'_>, after: Uuid, limit: usize) -> sqlx::Result<Vec<UndoEntry>> {
        listed::<Self>(session.conn, session.server.home.list_undo(after.as_u128(), limit)).await
    }

    fn is_permanent(error: &dyn DatabaseError) -> bool {
        // Unsupported, bad data, constraints, triggers, routines, rights and syntax, check options, PL/pgSQL.
        let classes = ["0A", "21", "22", "23", "27", "2F", "38", "39", "42", "44", "54", "P0"];
        error.code().is_some_and(|code| classes.iter().any(|class| code.starts_with(class)))
    }
}

fn idle_ms(fence: Fence) -> String {
    fence.idle_limit.as_millis().min(i32::MAX as u128).to_string()
}

fn for_branch<'q>(
    sql: &SqlStr,
    branch: Uuid,
) -> sqlx::query::Query<'q, Postgres, sqlx::postgres::PgArguments> {
    sqlx::query(sql.clone()).bind(&*branch.simple().encode_lower(&mut Uuid::encode_buffer()))
}

async fn execute(conn: &mut PgConnection, sql: impl SqlSafeStr) -> sqlx::Result<()> {
    Query::<Postgres>::raw(sql).run(conn).await.map(drop)
}

/// The first column of each row. The text is not prepared, so it also works outside a transaction behind a pooler.
async fn texts(conn: &mut PgConnection, sql: impl SqlSafeStr) -> sqlx::Result<Vec<String>> {
    let output = Query::<Postgres>::raw(sql).run(conn).await?;
    output.into_iter().filter_map(|item| item.right()).map(|row| row.try_get(0)).collect()
}

async fn facts(conn: &mut PgConnection, sql: String) -> Fallible<Facts> {
    Ok(Facts::read(&texts(conn, AssertSqlSafe(Facts::without_jit(&sql))).await?)?)
}

/// Whether a statement that was planned for an older schema could fail in this way.
fn hints_at_drift(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    code.is_some_and(|code| ["42", "0A", "3F"].iter().any(|class| code.starts_with(class)) && code != "42501")
}

impl From<Garbled> for Failure {
    fn from(error: Garbled) -> Self {
        Self::Sql(sqlx::Error::Decode(error.into()))
    }
}
