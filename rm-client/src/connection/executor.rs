//! sqlx's `Executor` for connections and pools: sends each statement down its path.

use sqlx::{Describe, Either, SqlStr};
use tutti_sql::{
    Refusal,
    text::{Flavor, Kind, Statement},
};

use super::{AtConnection, capture::alone, held};
use crate::{
    AtDatabase, AtPool,
    dialect::{Output, Query},
    error::refused,
    executor::{Route, executor},
};

/// Spoils the local transaction if a text is dropped between two of its statements.
struct Script<'c, DB: AtDatabase> {
    conn: &'c mut AtConnection<DB>,
    finished: bool,
}

impl<DB: AtDatabase> Drop for Script<'_, DB> {
    fn drop(&mut self) {
        if let Some(journal) = self.conn.journal.as_mut().filter(|_| !self.finished) {
            journal.spoil("a text was cancelled before its last statement had finished");
        }
    }
}

fn is_control(statement: &Statement) -> bool {
    matches!(statement.kind, Kind::Control(_))
}

impl<DB: AtDatabase> AtConnection<DB> {
    async fn route(&mut self, query: sqlx::Result<Query<DB>>) -> sqlx::Result<Route<DB>> {
        let query = query?;
        let statements = self.pool.resource().read(query.sql.as_str())?;
        self.ready().await?;
        match &*statements {
            [] => return Ok(Route::Direct(query)),
            [only] if !is_control(only) => {
                self.ensure_usable()?;
                if self.plan(only).await?.is_none() {
                    self.journal.iter_mut().for_each(|journal| journal.fresh = false);
                    return Ok(Route::Direct(query));
                }
                // Boxed, so that a read does not pay for the size of this future.
                return Box::pin(self.capture(&statements, &query)).await.map(Route::Done);
            }
            [first, _, ..] if query.arguments.is_some() && first.tokens.syntax().flavor != Flavor::Sqlite => {
                let cause = "a prepared query holds several statements";
                return Err(refused(Refusal::new(cause, "send them one by one, or with `sqlx::raw_sql`")));
            }
            _ => {}
        }
        let mut script = Script { conn: self, finished: false };
        let output = Box::pin(script.conn.run_script(&statements, &query)).await;
        script.finished = true;
        output.map(Route::Done)
    }

    async fn run_script(
        &mut self,
        statements: &[Statement],
        query: &Query<DB>,
    ) -> sqlx::Result<Vec<Output<DB>>> {
        if DB::ATOMIC_TEXT && self.journal.is_none() && !statements.iter().any(is_control) {
            return self.capture(statements, query).await;
        }
        // The statements share a session, so a lock wait must not give the connection back.
        let on_pool = !std::mem::replace(&mut self.pinned, true);
        let mut output = Vec::new();
        for statement in statements {
            if let Kind::Control(control) = &statement.kind {
                output.push(Either::Left(self.control(control, statement.tokens.source()).await?));
                continue;
            }
            self.ensure_usable()?;
            let mut items = if self.plan(statement).await?.is_some() {
                self.capture(std::slice::from_ref(statement), query).await?
            } else {
                self.journal.iter_mut().for_each(|journal| journal.fresh = false);
                let result = alone(statement, query).run(held(&mut self.held)?).await;
                result.inspect_err(|error| self.note_failure(error))?
            };
            output.append(&mut items);
        }
        if on_pool && self.journal.is_some() {
            let cause =
                "a transaction begun on the pool itself would end with this text, so it was rolled back";
            return Err(refused(Refusal::new(cause, "use `pool.begin()`")));
        }
        Ok(output)
    }

    fn ensure_usable(&self) -> sqlx::Result<()> {
        Ok(self.journal.as_ref().map_or(Ok(()), |journal| journal.ensure_usable())?)
    }

    fn direct(&mut self) -> sqlx::Result<&mut DB::Connection> {
        Ok(held(&mut self.held)?)
    }

    async fn prepare_text(&mut self, sql: SqlStr, types: Vec<DB::TypeInfo>) -> sqlx::Result<DB::Statement> {
        self.ready().await?;
        DB::prepare_with(self.direct()?, sql, &types).await
    }

    async fn describe_text(&mut self, sql: SqlStr) -> sqlx::Result<Describe<DB>> {
        self.ready().await?;
        DB::describe(self.direct()?, sql).await
    }
}

executor!(AtDatabase, AtConnection, &'c mut AtConnection<DB>, |conn| conn);
executor!(AtDatabase, AtConnection, &'c AtPool<DB>, |pool| &mut AtConnection::on_demand(pool.clone()));
