//! SQLite's part of AT mode. The database's one write lock stands in for every row lock, and is the fence.

mod capture;
mod catalog;
mod store;
mod values;

use std::{sync::Arc, time::Duration};

use foldhash::HashSet;
use sqlx::{AssertSqlSafe, Executor, SqlSafeStr, SqlStr, Sqlite, SqliteConnection, error::DatabaseError};
use tutti_proto::v1::UndoEntry;
use tutti_sql::{
    rows::{Image, Restoration, Table, TableName, Value, pick, show},
    sqlite::{DDL, Datum, Script, check_pragma},
    text::{Kind, Statement},
};
use uuid::Uuid;

pub(crate) use self::store::identify;
use crate::dialect::{
    Captured, Claimed, Dialect, Failure, Fallible, NewUndo, Opened, Query, Session, listed,
};

// SQLite's primary result codes.
const ERROR: i32 = 1;
const BUSY: i32 = 5;
const LOCKED: i32 = 6;
const READONLY: i32 = 8;
const TOOBIG: i32 = 18;
const CONSTRAINT: i32 = 19;
const MISMATCH: i32 = 20;

fn has_code(error: &dyn DatabaseError, codes: &[i32]) -> bool {
    error.code().and_then(|code| code.parse::<i32>().ok()).is_some_and(|code| codes.contains(&(code & 0xff)))
}

impl Dialect for Sqlite {
    type Server = store::Server;
    type Catalog = catalog::Catalog;
    type Plan = Script;

    const DDL: &'static [&'static str] = DDL;
    const BEGIN: &'static str = "BEGIN IMMEDIATE";
    const UNDO_CONNECTIONS: usize = 1;

    async fn open(conn: &mut SqliteConnection, create: bool) -> Fallible<Opened<Self>> {
        store::open(conn, create).await
    }

    fn write_queue(server: &store::Server) -> Option<Duration> {
        Some(server.busy_timeout)
    }

    fn may_be_private(server: &store::Server) -> bool {
        server.in_memory
    }

    /// A deferred transaction could read an old snapshot, and could not wait for the write lock afterwards.
    fn begin_for(statement: SqlStr) -> SqlStr {
        let mut words = statement.as_str().split(|c: char| !c.is_ascii_alphabetic());
        match words.any(|word| word.eq_ignore_ascii_case("EXCLUSIVE")) {
            true => "BEGIN EXCLUSIVE".into_sql_str(),
            false => Self::BEGIN.into_sql_str(),
        }
    }

    async fn plan(session: &mut Session<'_, Self>, statement: &Statement) -> Fallible<Option<Script>> {
        if !matches!(statement.kind, Kind::Write | Kind::LockingRead) {
            check_pragma(&statement.tokens)?;
            return Ok(None);
        }
        let schema = catalog::schema(session).await?;
        let planned = schema.plan(statement);
        if planned.is_err() {
            catalog::check_version(session.conn, schema.version).await?;
            if statement.kind == Kind::Write {
                // If SQLite would not run it either, its own error says more.
                session.conn.execute(AssertSqlSafe(format!("EXPLAIN {}", statement.tokens.source()))).await?;
            }
        }
        Ok(Some(planned?))
    }

    async fn tables(conn: &mut SqliteConnection) -> sqlx::Result<Vec<TableName>> {
        let names: Vec<String> = sqlx::query_scalar(tutti_sql::sqlite::TABLES).fetch_all(conn).await?;
        Ok(names.into_iter().map(TableName::bare).collect())
    }

    async fn capture(
        session: &mut Session<'_, Self>,
        plan: &Script,
        query: &Query<Self>,
    ) -> Fallible<Captured<Self>> {
        capture::capture(session, plan, query).await
    }

    /// A constraint that rolls the transaction back shows in [`Session::wrote`].
    fn survives(error: &sqlx::Error) -> bool {
        match error {
            sqlx::Error::Database(error) => {
                has_code(error.as_ref(), &[ERROR, BUSY, LOCKED, READONLY, TOOBIG, CONSTRAINT, MISMATCH])
            }
            error => !matches!(error, sqlx::Error::WorkerCrashed),
        }
    }

    async fn table(session: &mut Session<'_, Self>, name: &TableName) -> Fallible<Option<Arc<Table>>> {
        let schema = catalog::schema(session).await?;
        catalog::check_version(session.conn, schema.version).await?;
        Ok(schema.layout(&name.name).map(|layout| layout.table.clone()))
    }

    async fn fetch(
        session: &mut Session<'_, Self>,
        table: &Table,
        columns: &[usize],
        values: &[Vec<Value>],
    ) -> Fallible<Vec<Image>> {
        let layout = catalog::schema(session).await?.layout(&table.name.name).ok_or(Failure::Stale)?;
        let mut images = Vec::new();
        for lookup in layout.lookups(columns, values) {
            values::run(session.conn, lookup, |row| layout.images(row, &mut images)).await?;
        }
        let mut seen = HashSet::with_capacity_and_hasher(images.len(), Default::default());
        images.retain(|image| seen.insert(pick(image, &table.identity.parts)));
        Ok(images)
    }

    async fn store_undo(session: &mut Session<'_, Self>, undo: NewUndo<'_>) -> sqlx::Result<()> {
        store::store(session.conn, undo).await
    }

    async fn adopt(conn: &mut SqliteConnection, server: &store::Server) -> sqlx::Result<()> {
        store::adopt(conn, server).await
    }

    async fn claim_undo(session: &mut Session<'_, Self>, branches: &[Uuid]) -> sqlx::Result<Claimed> {
        store::claim(session.conn, branches).await
    }

    async fn restore(session: &mut Session<'_, Self>, step: &[Restoration]) -> Fallible<()> {
        let schema = catalog::schema(session).await?;
        for restoration in step {
            for statement in schema.restore(restoration).ok_or(Failure::Stale)? {
                values::run(session.conn, statement, |_| Some(())).await?;
            }
        }
        Ok(())
    }

    async fn forget(session: &mut Session<'_, Self>, branches: &[Uuid]) -> sqlx::Result<()> {
        store::forget(session.conn, branches).await
    }

    async fn list_undo(
        session: &mut Session<'_, Self>,
        after: Uuid,
        limit: usize,
    ) -> sqlx::Result<Vec<UndoEntry>> {
        listed::<Self>(session.conn, store::listing(after, limit)).await
    }

    fn is_permanent(error: &dyn DatabaseError) -> bool {
        has_code(error, &[ERROR, TOOBIG, CONSTRAINT, MISMATCH])
    }

    fn show(value: &[u8], limit: usize) -> String {
        match Datum::decode(value) {
            Some(Datum::Text(bytes) | Datum::Blob(bytes)) => show(bytes, limit),
            _ => show(value, limit),
        }
    }
}
