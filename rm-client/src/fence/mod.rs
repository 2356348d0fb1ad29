//! Fence rows, which make each phase of a TCC, saga or XA branch take effect at most once.
//!
//! Phase one writes the row, registers the branch, and only then commits. So a later phase that finds no row, once it
//! has waited for any open transaction, knows that phase one never committed and never will, or that the branch is
//! finished and forgotten. Either way it must do nothing, and so needs no tombstone.

mod local;

use std::{sync::Arc, time::Duration};

use sqlx::{AssertSqlSafe, Either, Pool};
use tokio::{sync::Mutex, time::timeout};
use tutti_proto::{MAX_UNDO_ENTRIES, v1::UndoEntry};
use tutti_sql::{
    Refusal,
    fence::{FORMAT, FenceTable, NO_FORMAT},
    text::Flavor,
};
use uuid::Uuid;

pub use self::local::Local;
use crate::{
    dialect::{Driver, Fallible, Query},
    error::refused,
    orders::Lanes,
    resource::WriteTurn,
};

/// A connection that phase two has not needed for this long is closed.
const MAX_IDLE: Duration = Duration::from_secs(60);
/// How long a writer queues within this process, before it is left to SQLite's own waiting.
const WRITE_QUEUE: Duration = Duration::from_secs(5);

/// A database that can hold the fence rows of an action or a step: `Postgres`, `MySql` or `Sqlite`.
pub trait FenceDatabase: Fenced {}

impl<DB: Fenced> FenceDatabase for DB {}

/// Which database a pool opens, and where Tutti's tables are in it.
pub struct Identity {
    /// Its name, a `/`, and the UUID stored in it.
    pub resource: String,
    pub schema: String,
}

/// One database's part of the fence.
pub trait Fenced: Driver {
    const FLAVOR: Flavor;

    /// Checks that the server is fit, and finds Tutti's tables, creating them if they are missing.
    fn identify(conn: &mut Self::Connection) -> impl Future<Output = Fallible<Identity>> + Send;

    /// Has the connection refuse every commit, or stop doing so. SQLite needs that: after a statement has rolled a
    /// phase back, each later one would commit by itself.
    fn veto_commits(
        _conn: &mut Self::Connection,
        _veto: bool,
    ) -> impl Future<Output = sqlx::Result<()>> + Send {
        async { Ok(()) }
    }

    /// Reads a number in an unprepared query's row.
    fn number(row: &Self::Row, column: usize) -> sqlx::Result<i64>;

    /// Runs [`FenceTable::list`].
    fn entries(
        conn: &mut Self::Connection,
        sql: String,
    ) -> impl Future<Output = sqlx::Result<Vec<UndoEntry>>> + Send;
}

/// What a claim finds of a branch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Found {
    /// Phase one never committed and never will, or the branch has been forgotten.
    Absent,
    /// Phase one has committed, and no later one has.
    Tried,
    /// A later phase has committed.
    Finished,
    /// A phase was committed only in part, by a statement that commits implicitly.
    Torn,
    /// The row has a format that this release does not know.
    Newer,
}

/// One owner's fence rows in one database.
pub(crate) struct Fence<DB: Fenced> {
    pub database: String,
    pub uuid: String,
    /// How many orders its connections are enough for.
    pub lanes: Lanes,
    table: Arc<FenceTable>,
    theirs: Pool<DB>,
    /// Phase two's connections: it neither takes the application's nor waits for them.
    own: Pool<DB>,
    writer: Arc<Mutex<()>>,
}

impl<DB: Fenced> Fence<DB> {
    pub async fn open(pool: &Pool<DB>, owner: &str) -> sqlx::Result<Self> {
        let Identity { resource, schema } = DB::identify(&mut *pool.acquire().await?).await?;
        let (database, uuid) = resource.rsplit_once('/').unwrap_or_default();
        let (size, slow_per_place) = match DB::FLAVOR {
            // A slow handler holds the only write lock, so nothing could pass it.
            Flavor::Sqlite => (1, 0),
            _ => (pool.options().get_max_connections() as usize, 2),
        };
        let lanes = Lanes { first: size.div_ceil(2), again: size.div_ceil(5), slow_per_place };
        let connections = u32::try_from(lanes.total() + 1).unwrap_or(u32::MAX);
        let options = pool.options().clone().min_connections(0).max_connections(connections);
        let options = options.idle_timeout(MAX_IDLE).test_before_acquire(false);
        let fence = Self {
            database: database.to_owned(),
            uuid: uuid.to_owned(),
            lanes,
            table: Arc::new(FenceTable::new(DB::FLAVOR, &schema, owner)),
            theirs: pool.clone(),
            own: options.connect_lazy_with((*pool.connect_options()).clone()),
            writer: Arc::default(),
        };
        // Find out now, and not at the first order.
        match fence.look(Uuid::nil()).await {
            Err(sqlx::Error::Database(error)) => Err(refused(Refusal::new(
                format!("a new connection cannot write to tutti_fence: {}", error.message()),
                "run `AtPool::ddl()` in a migration, and grant this account the use of its tables",
            ))),
            other => other.map(|_| fence),
        }
    }

    /// One statement that writes a branch's row, for a transaction that the caller begins and ends.
    pub fn insert(&self, branch: Uuid, xid: &str) -> String {
        self.table.insert(branch.as_u128(), xid)
    }

    /// Begins phase one with the branch's row written: on the application's pool, except on SQLite.
    pub async fn begin(&self, branch: Uuid, xid: &str, idle_limit: Duration) -> sqlx::Result<Local<DB>> {
        let sql = self.table.begin(branch.as_u128(), xid, idle_limit);
        // The veto would replace a commit hook of the application's, which cannot be put back.
        if DB::FLAVOR == Flavor::Sqlite {
            return self.start(branch, sql).await?.1.guarded().await;
        }
        let turn = self.write_turn().await;
        let mut local = Local::new(self.theirs.acquire().await?, self.table.clone(), branch, turn);
        local.begin(sql).await?;
        Ok(local)
    }

    /// Begins a later phase, once every earlier one has ended. Commit it only if the branch is [`Found::Tried`].
    pub async fn claim(&self, branch: Uuid, idle_limit: Duration) -> sqlx::Result<(Found, Local<DB>)> {
        let (rows, local) = self.start(branch, self.table.claim(branch.as_u128(), idle_limit)).await?;
        Ok((found::<DB>(&rows)?, local.guarded().await?))
    }

    /// What a claim would find. It fails if the row stays locked for a few seconds.
    pub async fn look(&self, branch: Uuid) -> sqlx::Result<Found> {
        let (rows, local) = self.start(branch, self.table.look(branch.as_u128())).await?;
        local.release();
        found::<DB>(&rows)
    }

    /// Durably deletes the rows of up to a thousand finished branches.
    pub async fn forget(&self, branches: &[Uuid]) -> sqlx::Result<()> {
        let sql = self.table.forget(branches.iter().map(Uuid::as_u128));
        self.start(Uuid::nil(), sql).await.map(|(_, local)| local.release())
    }

    /// The first committed rows whose ids follow `after`.
    pub async fn list(&self, after: Uuid) -> sqlx::Result<Vec<UndoEntry>> {
        DB::entries(&mut *self.theirs.acquire().await?, self.table.list(after.as_u128(), MAX_UNDO_ENTRIES))
            .await
    }

    /// Runs text that may be repeated on a connection of phase two's own. Those are not tested before use, which
    /// would cost a round trip, so one that has died while idle is passed over here.
    async fn start(&self, branch: Uuid, sql: String) -> sqlx::Result<(Vec<DB::Row>, Local<DB>)> {
        let (sql, mut idle) = (Arc::<str>::from(sql), self.own.num_idle());
        loop {
            let turn = self.write_turn().await;
            let mut local = Local::new(self.own.acquire().await?, self.table.clone(), branch, turn);
            let run = async { Query::<DB>::raw(AssertSqlSafe(sql.clone())).run(local.adopt().await?).await };
            match run.await {
                Ok(output) => return Ok((output.into_iter().filter_map(Either::right).collect(), local)),
                Err(error) if idle > 0 && is_disconnection(&error) => idle -= 1,
                Err(error) => return Err(error),
            }
        }
    }

    /// SQLite's own waiters sleep and poll, so under load some never get in.
    async fn write_turn(&self) -> WriteTurn {
        match DB::FLAVOR {
            Flavor::Sqlite => timeout(WRITE_QUEUE, self.writer.clone().lock_owned()).await.ok(),
            _ => None,
        }
    }
}

fn found<DB: Fenced>(rows: &[DB::Row]) -> sqlx::Result<Found> {
    let row = rows.first().ok_or(sqlx::Error::RowNotFound)?;
    Ok(match (DB::number(row, 0)?, DB::number(row, 1)?, DB::number(row, 2)?) {
        (NO_FORMAT, ..) => Found::Absent,
        (FORMAT, _, 1) => Found::Torn,
        (FORMAT, 1, _) => Found::Tried,
        (FORMAT, ..) => Found::Finished,
        _ => Found::Newer,
    })
}

/// PostgreSQL says why it has ended a session, with a code of class 57P.
fn is_disconnection(error: &sqlx::Error) -> bool {
    let code = error.as_database_error().and_then(|error| error.code());
    matches!(error, sqlx::Error::Io(_)) || code.is_some_and(|code| code.starts_with("57P"))
}

/// Makes a driver [`Fenced`], given how it finds its [`Identity`].
#[cfg(any(feature = "postgres", feature = "mysql", feature = "sqlite"))]
macro_rules! fenced {
    ($database:ty, $flavor:ident, $identify:path $(, $more:item)?) => {
        impl Fenced for $database {
            const FLAVOR: Flavor = Flavor::$flavor;

            async fn identify(conn: &mut Self::Connection) -> Fallible<Identity> {
                $identify(conn).await
            }

            $($more)?

            fn number(row: &Self::Row, column: usize) -> sqlx::Result<i64> {
                sqlx::Row::try_get_unchecked(row, column)
            }

            async fn entries(conn: &mut Self::Connection, sql: String) -> sqlx::Result<Vec<UndoEntry>> {
                crate::dialect::listed::<Self>(conn, sql).await
            }
        }
    };
}

#[cfg(feature = "postgres")]
fenced!(sqlx::Postgres, Postgres, crate::postgres::identify);
#[cfg(feature = "mysql")]
fenced!(sqlx::MySql, MySql, crate::mysql::identify);
#[cfg(feature = "sqlite")]
fenced!(
    sqlx::Sqlite,
    Sqlite,
    crate::sqlite::identify,
    async fn veto_commits(conn: &mut Self::Connection, veto: bool) -> sqlx::Result<()> {
        let mut handle = conn.lock_handle().await?;
        match veto {
            true => handle.set_commit_hook(|| false),
            false => handle.remove_commit_hook(),
        }
        Ok(())
    }
);
