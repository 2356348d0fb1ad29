//! AT mode on MySQL and MariaDB. The text of its statements comes from [`tutti_sql::mysql`].

mod capture;
mod catalog;
mod evict;
mod guard;
mod insertion;
mod matching;
mod plan;
mod restore;
mod routines;
mod rows;
mod server;
mod undo;
mod wire;

use std::sync::Arc;

use sqlx::{
    AssertSqlSafe, MySql, MySqlConnection, MySqlPool, SqlSafeStr, SqlStr, error::DatabaseError,
    mysql::MySqlDatabaseError,
};
use tutti_proto::v1::UndoEntry;
use tutti_sql::{
    mysql::Lookup,
    rows::{Image, Restoration, Table, TableName, Value},
    text::Statement,
};
use uuid::Uuid;

pub(crate) use self::server::identify;
use self::{catalog::Reliance, guard::Check, server::Server};
use crate::dialect::{
    Captured, Claimed, Dialect, Failure, Fallible, NewUndo, Opened, Query, Session, listed, side_pool,
};

/// The most connections that a pool opens to see what is committed.
const OBSERVERS: u32 = 4;

/// Errors that end the transaction or the connection: a deadlock, a changed snapshot, a full lock table,
/// a failed commit or rollback, a shutdown, a broken or oversized packet, a kill, and an idle time-out.
const FATAL: &[u16] =
    &[1020, 1053, 1153, 1158, 1159, 1160, 1161, 1180, 1181, 1206, 1213, 1614, 1927, 3101, 3169, 4031];

fn survives(error: &sqlx::Error) -> bool {
    wire::number(error).is_some_and(|number| !FATAL.contains(&number))
}

/// Whether the server found fault with a statement or its values, and would again.
fn is_rejection(error: &sqlx::Error) -> bool {
    error.as_database_error().is_some_and(<MySql as Dialect>::is_permanent)
}

impl Dialect for MySql {
    type Server = Server;
    type Catalog = catalog::Catalog;
    type Plan = plan::Plan;

    const DDL: &'static [&'static str] = tutti_sql::mysql::DDL;
    const BEGIN: &'static str = tutti_sql::mysql::BEGIN;
    const CANCEL_SAFE: bool = false;

    async fn open(conn: &mut MySqlConnection, create: bool) -> Fallible<Opened<Self>> {
        server::open(conn, create).await
    }

    fn attach(server: &mut Server, pool: &MySqlPool) {
        server.observers = Some(side_pool(pool, |options| options.max_connections(OBSERVERS)));
    }

    fn begin_for(statement: SqlStr) -> SqlStr {
        AssertSqlSafe(Self::BEGIN.replace("START TRANSACTION", statement.as_str())).into_sql_str()
    }

    async fn plan(session: &mut Session<'_, Self>, statement: &Statement) -> Fallible<Option<plan::Plan>> {
        plan::plan(session, statement).await
    }

    async fn tables(conn: &mut MySqlConnection) -> sqlx::Result<Vec<TableName>> {
        let names: Vec<String> = sqlx::query_scalar(tutti_sql::mysql::TABLES).fetch_all(conn).await?;
        Ok(names.into_iter().map(TableName::bare).collect())
    }

    async fn capture(
        session: &mut Session<'_, Self>,
        plan: &plan::Plan,
        query: &Query<Self>,
    ) -> Fallible<Captured<Self>> {
        evict::if_blocked(capture::capture(session, plan, query).await, session.server).await
    }

    fn survives(error: &sqlx::Error) -> bool {
        survives(error)
    }

    async fn table(session: &mut Session<'_, Self>, name: &TableName) -> Fallible<Option<Arc<Table>>> {
        Ok(catalog::table(session, name).await?.map(|known| known.layout.table.clone()))
    }

    async fn fetch(
        session: &mut Session<'_, Self>,
        table: &Table,
        columns: &[usize],
        values: &[Vec<Value>],
    ) -> Fallible<Vec<Image>> {
        let known = session.catalog.get(&table.name).ok_or(Failure::Stale)?;
        let check = Check { reliance: Reliance::All, tokens: None, shared: false };
        match known.fetch(session, &Lookup::by(columns), values, Some(check)).await {
            Err(Failure::Sql(error)) if is_rejection(&error) => {
                known.survey(session.server, Reliance::All).await?;
                Err(error.into())
            }
            images => evict::if_blocked(images, session.server).await,
        }
    }

    async fn store_undo(session: &mut Session<'_, Self>, undo: NewUndo<'_>) -> sqlx::Result<()> {
        undo::store(session, undo).await
    }

    async fn adopt(conn: &mut MySqlConnection, _: &Server) -> sqlx::Result<()> {
        restore::adopt(conn).await
    }

    async fn claim_undo(session: &mut Session<'_, Self>, branches: &[Uuid]) -> sqlx::Result<Claimed> {
        let stored = undo::claim(session, branches).await;
        if let Err(error) = &stored {
            evict::after(error, session.server).await;
        }
        stored
    }

    async fn restore(session: &mut Session<'_, Self>, step: &[Restoration]) -> Fallible<()> {
        evict::if_blocked(restore::restore(session, step).await, session.server).await
    }

    async fn forget(session: &mut Session<'_, Self>, branches: &[Uuid]) -> sqlx::Result<()> {
        undo::forget(session, branches).await
    }

    async fn list_undo(
        session: &mut Session<'_, Self>,
        after: Uuid,
        limit: usize,
    ) -> sqlx::Result<Vec<UndoEntry>> {
        listed::<Self>(session.conn, session.server.undo.list(after, limit)).await
    }

    fn is_permanent(error: &dyn DatabaseError) -> bool {
        // A value cut short, a column with no default, invalid JSON, and a failed CHECK have no class of their own.
        const OTHERS: &[u16] = &[1265, 1364, 1366, 1526, 3140, 3141, 3819];
        error.try_downcast_ref::<MySqlDatabaseError>().is_some_and(|error| {
            let class = error.code().and_then(|code| code.get(..2));
            // Classes of cardinality, data, constraints, syntax or rights, and SIGNAL; but not a limit on connections.
            (matches!(class, Some("21" | "22" | "23" | "42" | "45"))
                && !matches!(error.number(), 1203 | 1226 | 1461))
                || OTHERS.contains(&error.number())
        })
    }
}
