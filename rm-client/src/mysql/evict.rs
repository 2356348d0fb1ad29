//! Ends the connection of a branch that has gone silent between storing its undo rows and committing.
//!
//! MySQL has no idle limit for one transaction, and one for the session would reach the user's plain pool. So
//! an undo row names its connection and its limit, and whoever waits for a row lock in vain enforces them.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use sqlx::mysql::MySqlRow;
use tutti_sql::text::Flavor;

use super::{
    Server,
    wire::{COMMITTED, UNCOMMITTED, number, read_at, text},
};
use crate::dialect::{Failure, Fallible};

const NO_SUCH_THREAD: u16 = 1094;
const LOCK_WAIT_TIMEOUT: u16 = 1205;

/// MariaDB's `NOWAIT` gives the same error at once, and must not cost a search each time.
const MIN_INTERVAL: Duration = Duration::from_secs(1);
/// The caller has an error to report, and may hold locks.
const PATIENCE: Duration = Duration::from_secs(5);

/// When a pool last searched.
#[derive(Default)]
pub(super) struct Evictor(Mutex<Option<Instant>>);

impl Evictor {
    fn is_due(&self) -> bool {
        let mut last = self.0.lock();
        let due = last.is_none_or(|last| last.elapsed() >= MIN_INTERVAL);
        if due {
            *last = Some(Instant::now());
        }
        due
    }
}

/// Passes `result` on, after [`after`] if it is the server's error.
pub(super) async fn if_blocked<T>(result: Fallible<T>, server: &Server) -> Fallible<T> {
    if let Err(Failure::Sql(error)) = &result {
        after(error, server).await;
    }
    result
}

/// Clears the way for the next attempt, if `error` ended a wait for a lock.
pub(super) async fn after(error: &sqlx::Error, server: &Server) {
    if number(error) == Some(LOCK_WAIT_TIMEOUT)
        && server.evictor.is_due()
        && let Ok(Err(error)) = tokio::time::timeout(PATIENCE, Box::pin(evict(server))).await
    {
        tracing::warn!(%error, "could not look for silent branches");
    }
}

/// An account sees and may kill its own connections, so this needs no privilege.
///
/// A connection's id means the branch only while the row is uncommitted, and only in the server's life in which
/// it was written. All looks use one connection, so they see one life of one server.
async fn evict(server: &Server) -> sqlx::Result<()> {
    let observer = &mut *server.observer().await?;
    let table = format!("{}.tutti_undo", Flavor::MySql.quote(&server.database));
    let clock =
        read_at(observer, COMMITTED, "SHOW GLOBAL STATUS LIKE 'Uptime'; SELECT UNIX_TIMESTAMP()").await?;
    let (uptime, began) = (seconds(clock.first(), 1)?, seconds(clock.get(1), 0)?);
    // After a crash, uncommitted rows linger until recovery reaches them, and ids are given out again.
    // Idle time counts only up to `began`: however late a look runs, a connection that has stirred since is spared.
    let overdue = format!(
        "FROM {table} u JOIN information_schema.processlist p ON p.id = u.holder \
         WHERE u.chunk = 0 AND UNIX_TIMESTAMP(u.created) + {uptime} > {began} \
         AND p.command = 'Sleep' AND p.time + {began} >= UNIX_TIMESTAMP() + u.idle_limit"
    );
    let written = read_at(observer, UNCOMMITTED, &format!("SELECT HEX(u.branch) {overdue}")).await?;
    let mut silent: foldhash::HashSet<_> = written.iter().flatten().map(|row| text(row, 0)).collect();
    if silent.is_empty() {
        return Ok(());
    }
    // A committed row names a connection that has gone on to other work.
    let names: Vec<_> = silent.iter().map(|branch| format!("X'{branch}'")).collect();
    let committed = format!("SELECT HEX(branch) FROM {table} WHERE branch IN ({})", names.join(", "));
    for row in read_at(observer, COMMITTED, &committed).await?.iter().flatten() {
        silent.remove(&text(row, 0));
    }
    for branch in silent {
        // In one text, so that no delay of ours can come between the last look and the kill.
        let kill = format!(
            "SELECT COALESCE(MAX(p.id), 0) INTO @tutti_holder {overdue} AND u.branch = X'{branch}'; \
             KILL CONNECTION @tutti_holder"
        );
        match read_at(observer, UNCOMMITTED, &kill).await {
            Ok(_) => tracing::warn!(branch, "ended the connection of a branch that had gone silent"),
            Err(error) if number(&error) == Some(NO_SUCH_THREAD) => {}
            Err(error) => tracing::warn!(branch, %error, "could not end the connection of a silent branch"),
        }
    }
    Ok(())
}

fn seconds(rows: Option<&Vec<MySqlRow>>, column: usize) -> sqlx::Result<u64> {
    let seconds = rows.and_then(|rows| text(rows.first()?, column).parse().ok());
    seconds.ok_or_else(|| sqlx::Error::Protocol("the server did not tell its uptime and its time".into()))
}
