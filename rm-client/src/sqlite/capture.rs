//! Runs a script, in one call to the connection's thread.

use futures_util::{FutureExt, TryStreamExt};
use sqlx::{AssertSqlSafe, Either, Executor, Sqlite, SqliteConnection};
use tutti_sql::{
    Refusal,
    sqlite::{ABANDON_SQL, Journal, Script, Step},
};

use super::{catalog, values};
use crate::dialect::{Captured, Failure, Fallible, Output, Query, Session};

/// `SQLITE_CONSTRAINT_PINNED`, which SQLite raises only while a trigger watches the deletion.
const PINNED: &str = "2835";

pub(super) async fn capture(
    session: &mut Session<'_, Sqlite>,
    script: &Script,
    query: &Query<Sqlite>,
) -> Fallible<Captured<Sqlite>> {
    let mut query = query.rewritten(AssertSqlSafe(script.sql.clone()));
    query.persistent &= !script.has_triggers();
    let mut run = Run::new(script, &script.steps);
    let mut recursion = Recursion { conn: session.conn, turned_on: false };
    if script.needs_recursion {
        recursion.turn_on().await?;
    }
    session.wrote = true;
    let outcome = run.follow(recursion.conn, query).await;
    recursion.turn_off().await?;
    drop(recursion);
    let Err(error) = outcome else {
        return Ok(Captured { output: run.output, changes: run.journal.finish() });
    };

    let failed = run.steps.first().copied();
    if matches!(failed, Some(Step::Guard | Step::Savepoint)) {
        session.wrote = false;
        return Err(explain_guard(session, error).await?);
    }
    let kept_rows = failed == Some(Step::Statement) && kept_rows(session.conn, script).await;
    // This fails if the error has rolled the whole transaction back.
    session.wrote = session.conn.execute(ABANDON_SQL).await.is_err();
    if kept_rows {
        let cause = "the statement failed halfway, and under FAIL it would keep the rows written so far";
        return Err(Refusal::new(cause, "use ABORT, which is the default, or IGNORE").into());
    }
    if script.needs_recursion
        && error.as_database_error().and_then(|error| error.code()).is_some_and(|code| code == PINNED)
    {
        let cause = "a row that REPLACE deletes sets off a change to the table being updated";
        return Err(Refusal::new(cause, "delete the rows that are in the way first").into());
    }
    Err(error.into())
}

/// A script's statements as they answer.
struct Run<'a> {
    /// Those that have not finished.
    steps: &'a [Step],
    journal: Journal,
    output: Vec<Output<Sqlite>>,
}

impl<'a> Run<'a> {
    fn new(script: &Script, steps: &'a [Step]) -> Self {
        Self { steps, journal: Journal::new(&script.tables), output: Vec::new() }
    }

    async fn follow(&mut self, conn: &mut SqliteConnection, query: Query<Sqlite>) -> sqlx::Result<()> {
        let out_of_step = || sqlx::Error::Protocol("SQLite did not divide the text as expected".into());
        let mut items = conn.fetch_many(query);
        while let Some(item) = items.try_next().await? {
            let (&step, later) = self.steps.split_first().ok_or_else(out_of_step)?;
            if item.is_left() {
                self.steps = later;
            }
            match (step, item) {
                (Step::Statement, item) | (Step::Returning, item @ Either::Left(_)) => self.output.push(item),
                (_, Either::Right(row)) => {
                    self.journal.add(step, values::read(&row)?).ok_or_else(values::garbled)?
                }
                (_, Either::Left(_)) => {}
            }
        }
        if self.steps.is_empty() { Ok(()) } else { Err(out_of_step()) }
    }
}

async fn explain_guard(session: &mut Session<'_, Sqlite>, error: sqlx::Error) -> Fallible<Failure> {
    if error.as_database_error().is_none_or(|error| error.message() != "integer overflow") {
        return Ok(error.into());
    }
    let version = catalog::schema(session).await?.version;
    catalog::check_version(session.conn, version).await?;
    let cause = "a temporary table, view or trigger hides or watches a table that the statement reaches";
    Ok(Refusal::use_plain(cause).into())
}

/// Whether the user's failed statement has left changes behind, as one does under `OR FAIL`.
async fn kept_rows(conn: &mut SqliteConnection, script: &Script) -> bool {
    let Some((sql, steps)) = script.tail() else { return false };
    let mut run = Run::new(script, steps);
    run.follow(conn, Query::raw(AssertSqlSafe(sql))).await.is_ok()
        && run.journal.finish().iter().flat_map(|changes| &changes.rows).any(|row| row.before != row.after)
}

/// Keeps `PRAGMA recursive_triggers` on for one statement. No rollback would reset it.
struct Recursion<'c> {
    conn: &'c mut SqliteConnection,
    turned_on: bool,
}

impl Recursion<'_> {
    const OFF: &'static str = "PRAGMA recursive_triggers = OFF";

    async fn turn_on(&mut self) -> sqlx::Result<()> {
        let was_on = sqlx::query_scalar::<_, bool>("PRAGMA recursive_triggers").persistent(false);
        self.turned_on = !was_on.fetch_one(&mut *self.conn).await?;
        self.conn.execute("PRAGMA recursive_triggers = ON").await.map(drop)
    }

    async fn turn_off(&mut self) -> sqlx::Result<()> {
        if self.turned_on {
            self.conn.execute(Self::OFF).await?;
        }
        self.turned_on = false;
        Ok(())
    }
}

impl Drop for Recursion<'_> {
    fn drop(&mut self) {
        if self.turned_on {
            // One poll queues it for the connection's thread, which runs it whether or not anybody waits.
            self.conn.execute(Self::OFF).now_or_never();
        }
    }
}
