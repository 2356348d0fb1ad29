//! What the engine asks of a database: its catalogue, its value encoding and its plans.

use std::{sync::Arc, time::Duration};

use futures_util::{TryStreamExt, future::BoxFuture, stream::BoxStream};
use sqlx::{
    ConnectOptions, Database, Describe, Either, Execute, Pool, SqlSafeStr, SqlStr, error::BoxDynError,
    pool::PoolOptions,
};
use tutti_proto::v1::UndoEntry;
use tutti_sql::{
    Refusal,
    rows::{BadRecord, Changes, Image, Obstacle, Restoration, Table, TableName, UndoRecord, Value},
    text::{Statement, Syntax},
};
use uuid::Uuid;

/// A database that an [`AtPool`](crate::AtPool) can wrap: `Postgres`, `MySql` or `Sqlite`.
pub trait AtDatabase: Dialect {}

impl<DB: Dialect> AtDatabase for DB {}

/// One item of a statement's output.
pub type Output<DB> = Either<<DB as Database>::QueryResult, <DB as Database>::Row>;

/// Text with its arguments, as sqlx runs it.
pub struct Query<DB: Database> {
    pub sql: SqlStr,
    /// `None` sends the text unprepared.
    pub arguments: Option<DB::Arguments>,
    /// Keep the prepared statement on the connection.
    pub persistent: bool,
}

impl<DB: Driver> Query<DB> {
    /// Unprepared text.
    pub fn raw(sql: impl SqlSafeStr) -> Self {
        Self { sql: sql.into_sql_str(), arguments: None, persistent: false }
    }

    /// Other text with the same arguments.
    pub fn rewritten(&self, sql: impl SqlSafeStr) -> Self {
        let arguments = self.arguments.as_ref().map(DB::clone_arguments);
        Self { sql: sql.into_sql_str(), arguments, persistent: self.persistent }
    }

    /// Runs it to the end.
    pub async fn run(self, conn: &mut DB::Connection) -> sqlx::Result<Vec<Output<DB>>> {
        DB::fetch_many(conn, self).try_collect().await
    }
}

impl<DB: Database> Execute<'_, DB> for Query<DB> {
    fn sql(self) -> SqlStr {
        self.sql
    }

    fn statement(&self) -> Option<&DB::Statement> {
        None
    }

    fn take_arguments(&mut self) -> Result<Option<DB::Arguments>, BoxDynError> {
        Ok(self.arguments.take())
    }

    fn persistent(&self) -> bool {
        self.persistent
    }
}

/// What every sqlx driver can do, without the bounds that would otherwise spread to users' generic code.
pub trait Driver: Database<Arguments: Sync> {
    fn clone_arguments(arguments: &Self::Arguments) -> Self::Arguments;
    fn fetch_many(
        conn: &mut Self::Connection,
        query: Query<Self>,
    ) -> BoxStream<'_, sqlx::Result<Output<Self>>>;
    fn fetch_optional(
        conn: &mut Self::Connection,
        query: Query<Self>,
    ) -> BoxFuture<'_, sqlx::Result<Option<Self::Row>>>;
    fn prepare_with<'c>(
        conn: &'c mut Self::Connection,
        sql: SqlStr,
        parameters: &'c [Self::TypeInfo],
    ) -> BoxFuture<'c, sqlx::Result<Self::Statement>>;
    fn describe(conn: &mut Self::Connection, sql: SqlStr) -> BoxFuture<'_, sqlx::Result<Describe<Self>>>;
}

impl<DB> Driver for DB
where
    DB: Database<Arguments: Clone + Sync>,
    for<'c> &'c mut DB::Connection: sqlx::Executor<'c, Database = DB>,
{
    fn clone_arguments(arguments: &Self::Arguments) -> Self::Arguments {
        arguments.clone()
    }

    fn fetch_many(
        conn: &mut Self::Connection,
        query: Query<Self>,
    ) -> BoxStream<'_, sqlx::Result<Output<Self>>> {
        sqlx::Executor::fetch_many(conn, query)
    }

    fn fetch_optional(
        conn: &mut Self::Connection,
        query: Query<Self>,
    ) -> BoxFuture<'_, sqlx::Result<Option<Self::Row>>> {
        sqlx::Executor::fetch_optional(conn, query)
    }

    fn prepare_with<'c>(
        conn: &'c mut Self::Connection,
        sql: SqlStr,
        parameters: &'c [Self::TypeInfo],
    ) -> BoxFuture<'c, sqlx::Result<Self::Statement>> {
        sqlx::Executor::prepare_with(conn, sql, parameters)
    }

    fn describe(conn: &mut Self::Connection, sql: SqlStr) -> BoxFuture<'_, sqlx::Result<Describe<Self>>> {
        sqlx::Executor::describe(conn, sql)
    }
}

/// A lazy pool for statements of Tutti's own, with the user's connect hooks and latest credentials. It logs
/// no statement, since some spell out row values.
pub fn side_pool<DB: Database>(
    theirs: &Pool<DB>,
    tune: impl FnOnce(PoolOptions<DB>) -> PoolOptions<DB>,
) -> Pool<DB> {
    let quiet = (*theirs.connect_options()).clone().disable_statement_logging();
    tune(theirs.options().clone().min_connections(0)).connect_lazy_with(quiet)
}

/// Why a dialect's work stopped.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The database or the driver failed.
    #[error(transparent)]
    Sql(#[from] sqlx::Error),
    /// The statement cannot be undone exactly.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The schema is not what the catalogue says. The engine starts an empty catalogue and tries again.
    #[error("the schema changed")]
    Stale,
    /// An undo needs a person.
    #[error(transparent)]
    Stuck(#[from] Obstacle),
}

/// What a dialect's work gives.
pub type Fallible<T> = Result<T, Failure>;

/// What is learnt when a pool is wrapped.
pub struct Opened<DB: Dialect> {
    pub server: DB::Server,
    /// The database's identity: its name, a `/`, and the UUID stored in it.
    pub resource: String,
    pub syntax: Syntax,
}

/// A connection, with what is known of its database.
pub struct Session<'a, DB: Dialect> {
    pub conn: &'a mut DB::Connection,
    pub server: &'a DB::Server,
    pub catalog: &'a DB::Catalog,
    /// The local transaction is the engine's own, made for this statement and run again whole after
    /// [`Failure::Stale`]; so there is no need for a savepoint.
    pub autocommit: bool,
    /// Set it once the database holds changes of this statement, and clear it if they are taken back.
    /// A failure while it is set spoils the local transaction.
    pub wrote: bool,
    /// Tables whose definitions the dialect has checked and locked. The list lasts until the local transaction
    /// ends or goes back to a savepoint.
    pub held_tables: Vec<Arc<Table>>,
    /// Set if the statement is all that its branch does, and so may store the branch's undo rows itself.
    pub fence: Option<Fence<'a>>,
    /// Set it if the statement has done that.
    pub stored_undo: bool,
}

/// What a captured statement did.
pub struct Captured<DB: Database> {
    /// Exactly what plain sqlx would have given.
    pub output: Vec<Output<DB>>,
    /// Every row that it matched or changed, in any table. For a locking read, the rows that it locked.
    pub changes: Vec<Changes>,
}

/// The size of every chunk of an undo record but the last. It is part of the stored format, and well under the
/// smallest default packet limit of any server.
pub const CHUNK_BYTES: usize = 1 << 20;

/// What a branch's undo rows hold besides its record. They are numbered from zero, and row zero is the fence.
#[derive(Clone, Copy)]
pub struct Fence<'a> {
    pub branch: Uuid,
    pub xid: &'a str,
    /// From now on, the server should end the local transaction if it stays idle for this long.
    pub idle_limit: Duration,
}

/// A branch's undo record, to be stored.
pub struct NewUndo<'a> {
    pub fence: Fence<'a>,
    /// The record's bytes, in pieces of [`CHUNK_BYTES`].
    pub chunks: Vec<&'a [u8]>,
}

/// A branch's undo record, as read back.
pub struct StoredUndo {
    pub format: i32,
    /// The chunks, joined.
    pub bytes: Vec<u8>,
}

/// The records of those of some branches that were not undone yet; `None` if one of them never committed.
pub type Claimed = Option<Vec<StoredUndo>>;

/// Reads rows of the chunk's number, the format, the mark and the bytes, in the order of branch and chunk.
#[cfg(any(feature = "mysql", feature = "sqlite"))]
pub fn claimed<DB: Database>(rows: &[DB::Row], branches: usize) -> sqlx::Result<Claimed>
where
    usize: sqlx::ColumnIndex<DB::Row>,
    for<'r> i32: sqlx::Decode<'r, DB>,
    for<'r> &'r [u8]: sqlx::Decode<'r, DB>,
{
    use sqlx::Row;
    let mut found = Vec::new();
    for row in rows {
        let [chunk, format, done] = [0, 1, 2].map(|at| row.try_get_unchecked::<i32, _>(at));
        if chunk? == 0 {
            found.push((done? == 0).then_some(StoredUndo { format: format?, bytes: Vec::new() }));
        }
        if let Some(Some(stored)) = found.last_mut() {
            stored.bytes.extend_from_slice(row.try_get_unchecked(3)?);
        }
    }
    Ok((found.len() == branches).then(|| found.into_iter().flatten().collect()))
}

/// Runs a query for a branch's id in hexadecimal, its XID, its time in milliseconds and its mark.
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
pub async fn listed<DB: Driver>(conn: &mut DB::Connection, sql: String) -> sqlx::Result<Vec<UndoEntry>>
where
    usize: sqlx::ColumnIndex<DB::Row>,
    for<'r> i64: sqlx::Decode<'r, DB>,
    for<'r> String: sqlx::Decode<'r, DB>,
{
    use sqlx::Row;
    let entry = |row: DB::Row| {
        let branch = Uuid::try_parse(&row.try_get_unchecked::<String, _>(0)?);
        Ok(UndoEntry {
            branch_id: branch.map_err(|error| sqlx::Error::Decode(error.into()))?.into(),
            xid: row.try_get_unchecked(1)?,
            created_unix_ms: row.try_get_unchecked::<i64, _>(2)?.try_into().unwrap_or_default(),
            undone: row.try_get_unchecked::<i64, _>(3)? != 0,
        })
    };
    let output = Query::<DB>::raw(sqlx::AssertSqlSafe(sql)).run(conn).await?;
    output.into_iter().filter_map(Either::right).map(entry).collect()
}

/// One database's part of AT mode.
pub trait Dialect: Driver {
    /// Facts that hold for the life of a pool, such as the server's version.
    type Server: Send + Sync + 'static;
    /// What has been read of the schema so far. It fills as it is used, and is dropped when stale.
    type Catalog: Default + Send + Sync + 'static;
    /// How to capture one statement. It is kept as long as its catalogue.
    type Plan: Send + Sync + 'static;

    /// The statements that create Tutti's tables. They may be run again.
    const DDL: &'static [&'static str];
    /// Starts a local transaction that may write.
    const BEGIN: &'static str = "BEGIN";
    /// Several statements in one text succeed or fail together.
    const ATOMIC_TEXT: bool = false;
    /// A connection is usable after a future that was using it is dropped.
    const CANCEL_SAFE: bool = true;
    /// Foreign keys are enforced during an undo. If not, the engine checks that restored rows have parents.
    const UNDO_CHECKS_PARENTS: bool = false;
    /// How many connections phase two can usefully keep busy.
    const UNDO_CONNECTIONS: usize = 8;

    /// Checks that the server is fit, and finds Tutti's tables, creating them if they are missing and
    /// `create` allows it. Many processes may do so at once.
    fn open(conn: &mut Self::Connection, create: bool)
    -> impl Future<Output = Fallible<Opened<Self>>> + Send;

    /// Shows a newly opened server the user's pool, in case it needs connections of its own like those.
    fn attach(_server: &mut Self::Server, _pool: &Pool<Self>) {}

    /// For a database that takes one writer at a time: how long a transaction queues for its turn within
    /// this process, before it is left to the database's own waiting.
    fn write_queue(_server: &Self::Server) -> Option<Duration> {
        None
    }

    /// Whether another connection might open another database, as with one in memory.
    fn may_be_private(_server: &Self::Server) -> bool {
        false
    }

    /// The statement to run for a `BEGIN` that the user wrote.
    fn begin_for(statement: SqlStr) -> SqlStr {
        statement
    }

    /// Plans any statement but transaction control; `None` runs it as it is. It changes nothing, and may
    /// be called inside or outside a local transaction. New text on known tables should cost no round trip.
    fn plan(
        session: &mut Session<'_, Self>,
        statement: &Statement,
    ) -> impl Future<Output = Fallible<Option<Self::Plan>>> + Send;

    /// The refusal that a plan holds back until the database has had its own say.
    fn deferred_refusal(_plan: &Self::Plan) -> Option<Refusal> {
        None
    }

    /// The names of the user's tables.
    fn tables(conn: &mut Self::Connection) -> impl Future<Output = sqlx::Result<Vec<TableName>>> + Send;

    /// Runs a planned statement inside a local transaction. `query` holds the statement's own text.
    fn capture(
        session: &mut Session<'_, Self>,
        plan: &Self::Plan,
        query: &Query<Self>,
    ) -> impl Future<Output = Fallible<Captured<Self>>> + Send;

    /// Whether the failed statement left no change, and its local transaction is still open. One that the
    /// server holds in a failed state counts as open.
    fn survives(error: &sqlx::Error) -> bool;

    /// Describes a table, if it exists.
    fn table(
        session: &mut Session<'_, Self>,
        name: &TableName,
    ) -> impl Future<Output = Fallible<Option<Arc<Table>>>> + Send;

    /// Reads the latest version of each row whose `columns` equal one of `values`, once, and locks it against
    /// change and against new references. There may be any number of values; they hold no NULL.
    fn fetch(
        session: &mut Session<'_, Self>,
        table: &Table,
        columns: &[usize],
        values: &[Vec<Value>],
    ) -> impl Future<Output = Fallible<Vec<Image>>> + Send;

    /// Writes a branch's undo rows in its local transaction.
    fn store_undo(
        session: &mut Session<'_, Self>,
        undo: NewUndo<'_>,
    ) -> impl Future<Output = sqlx::Result<()>> + Send;

    /// Readies a new connection of phase two's own, which no user code will see.
    fn adopt(
        conn: &mut Self::Connection,
        server: &Self::Server,
    ) -> impl Future<Output = sqlx::Result<()>> + Send;

    /// Starts a phase-two transaction, whose lock waits end in an error within a few seconds. In it, waits until
    /// the branches' local transactions have ended, reads their undo rows, and marks them as undone. The engine
    /// commits that only together with the undo.
    fn claim_undo(
        session: &mut Session<'_, Self>,
        branches: &[Uuid],
    ) -> impl Future<Output = sqlx::Result<Claimed>> + Send;

    /// Reads a record that [`claim_undo`](Self::claim_undo) has found.
    fn read_undo(format: i32, bytes: Vec<u8>) -> Result<UndoRecord, BadRecord> {
        UndoRecord::from_bytes(format, bytes.into())
    }

    /// Undoes one statement. The rows are locked, and nobody else has changed or referred to them.
    fn restore(
        session: &mut Session<'_, Self>,
        step: &[Restoration],
    ) -> impl Future<Output = Fallible<()>> + Send;

    /// Durably deletes the undo rows of up to a thousand finished branches, outside any transaction and
    /// without waiting for other branches.
    fn forget(
        session: &mut Session<'_, Self>,
        branches: &[Uuid],
    ) -> impl Future<Output = sqlx::Result<()>> + Send;

    /// The first `limit` committed branches whose ids follow `after`, in the order of their bytes. It runs outside
    /// any transaction.
    fn list_undo(
        session: &mut Session<'_, Self>,
        after: Uuid,
        limit: usize,
    ) -> impl Future<Output = sqlx::Result<Vec<UndoEntry>>> + Send;

    /// Whether repeating an undo that met this error is pointless, as after a broken constraint.
    fn is_permanent(error: &dyn sqlx::error::DatabaseError) -> bool;

    /// A value of an image, for a person to read.
    fn show(value: &[u8], limit: usize) -> String {
        tutti_sql::rows::show(value, limit)
    }
}
