//! What XA mode asks of a database.

use sqlx::AssertSqlSafe;
use tutti_sql::{
    text::Syntax,
    xa::{Name, Owner},
};

use crate::{
    FenceDatabase,
    dialect::{Driver, Query},
};

/// A database that an [`XaPool`](crate::XaPool) can wrap: `Postgres` or `MySql`.
pub trait XaDatabase: XaDialect {}

impl<DB: XaDialect> XaDatabase for DB {}

/// What is learnt when a pool is wrapped.
pub struct Server {
    pub syntax: Syntax,
    /// A prepared transaction leaves its session at once. Otherwise no other can finish it until that one closes.
    pub detaches: bool,
}

/// One database's part of XA mode.
pub trait XaDialect: FenceDatabase {
    /// Refuses a server or an account that could not prepare and recover transactions.
    fn inspect(conn: &mut Self::Connection) -> impl Future<Output = sqlx::Result<Server>> + Send;

    /// Whether the open transaction has certainly changed and locked no row.
    fn has_only_read(conn: &mut Self::Connection) -> impl Future<Output = sqlx::Result<bool>> + Send;

    /// The prepared transactions that are `owner`'s.
    fn prepared(
        conn: &mut Self::Connection,
        owner: Owner,
    ) -> impl Future<Output = sqlx::Result<Vec<Name>>> + Send;

    /// Whether a commit or rollback failed because this session can see no such prepared transaction.
    fn is_not_prepared(error: &sqlx::Error) -> bool;
}

/// Runs unprepared text of Tutti's own.
pub(super) async fn run<DB: Driver>(conn: &mut DB::Connection, text: String) -> sqlx::Result<()> {
    Query::<DB>::raw(AssertSqlSafe(text)).run(conn).await.map(drop)
}
