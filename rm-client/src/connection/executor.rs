//! sqlx's `Executor` for connections and pools: sends each statement down its path.

use futures_util::{FutureExt, TryStreamExt, future::BoxFuture, stream::BoxStream};
use sqlx::{Describe, Either, Execute, Executor, SqlStr};
use sqlx_core::try_stream;
use tutti_sql::{
    Refusal,
    text::{Flavor, Kind, Statement},
};

use super::{AtConnection, capture::alone, held};
use crate::{
    AtDatabase, AtPool,
    dialect::{Output, Query},
    error::refused,
};

/// What is left to do for a query.
enum Route<DB: AtDatabase> {
    /// It is harmless: let the driver run it, and stream its rows.
    Direct(Query<DB>),
    /// It has run.
    Done(Vec<Output<DB>>),
}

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

fn take<'q, DB: AtDatabase>(mut query: impl Execute<'q, DB>) -> sqlx::Result<Query<DB>> {
    let arguments = query.take_arguments().map_err(sqlx::Error::Encode)?;
    Ok(Query { arguments, persistent: query.persistent(), sql: query.sql() })
}

fn is_control(statement: &Statement) -> bool {
    matches!(statement.kind, Kind::Control(_))
}

impl<DB: AtDatabase> AtConnection<DB> {
    async fn route(&mut self, query: Query<DB>) -> sqlx::Result<Route<DB>> {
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

    async fn first_row(&mut self, query: sqlx::Result<Query<DB>>) -> sqlx::Result<Option<DB::Row>> {
        match self.route(query?).await.inspect_err(crate::telemetry::count_refusal)? {
            Route::Done(output) => Ok(output.into_iter().find_map(Either::right)),
            Route::Direct(query) => {
                let row = DB::fetch_optional(held(&mut self.held)?, query).await;
                row.inspect_err(|error| self.note_failure(error))
            }
        }
    }

    async fn raw(&mut self) -> sqlx::Result<&mut DB::Connection> {
        self.ready().await?;
        Ok(held(&mut self.held)?)
    }
}

/// Implements `Executor` for a type, given how it gets a connection.
macro_rules! executor {
    ($executor:ty, |$this:ident| $connection:expr) => {
        impl<'c, DB: AtDatabase> Executor<'c> for $executor {
            type Database = DB;

            fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> BoxStream<'e, sqlx::Result<Output<DB>>>
            where
                'c: 'e,
                E: 'q + Execute<'q, DB>,
            {
                let ($this, query) = (self, take(query));
                Box::pin(try_stream! {
                    let conn: &mut AtConnection<DB> = $connection;
                    match conn.route(query?).await.inspect_err(crate::telemetry::count_refusal)? {
                        Route::Done(output) => {
                            for item in output {
                                r#yield!(item);
                            }
                        }
                        Route::Direct(query) => {
                            let mut items = DB::fetch_many(held(&mut conn.held)?, query);
                            let result = loop {
                                match items.try_next().await {
                                    Ok(Some(item)) => r#yield!(item),
                                    end => break end.map(drop),
                                }
                            };
                            drop(items);
                            result.inspect_err(|error| conn.note_failure(error))?;
                        }
                    }
                    Ok(())
                })
            }

            fn fetch_optional<'e, 'q: 'e, E>(self, query: E) -> BoxFuture<'e, sqlx::Result<Option<DB::Row>>>
            where
                'c: 'e,
                E: 'q + Execute<'q, DB>,
            {
                let ($this, query) = (self, take(query));
                async move { AtConnection::first_row($connection, query).await }.boxed()
            }

            fn prepare_with<'e>(
                self,
                sql: SqlStr,
                parameters: &'e [DB::TypeInfo],
            ) -> BoxFuture<'e, sqlx::Result<DB::Statement>>
            where
                'c: 'e,
            {
                let ($this, parameters) = (self, parameters.to_vec());
                async move { DB::prepare_with(AtConnection::raw($connection).await?, sql, &parameters).await }
                    .boxed()
            }

            fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<Describe<DB>>>
            where
                'c: 'e,
            {
                let $this = self;
                async move { DB::describe(AtConnection::raw($connection).await?, sql).await }.boxed()
            }
        }
    };
}

executor!(&'c mut AtConnection<DB>, |conn| conn);
executor!(&'c AtPool<DB>, |pool| &mut AtConnection::on_demand(pool.clone()));
