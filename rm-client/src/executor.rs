//! sqlx's `Executor` for Tutti's pools and connections, given how a connection routes a query.

use sqlx::Execute;

use crate::dialect::{Driver, Output, Query};

/// What is left to do for a query.
pub(crate) enum Route<DB: Driver> {
    /// It is harmless: let the driver run it, and stream its rows.
    Direct(Query<DB>),
    /// It has run.
    Done(Vec<Output<DB>>),
}

pub(crate) fn take<'q, DB: Driver>(mut query: impl Execute<'q, DB>) -> sqlx::Result<Query<DB>> {
    let arguments = query.take_arguments().map_err(sqlx::Error::Encode)?;
    Ok(Query { arguments, persistent: query.persistent(), sql: query.sql() })
}

/// Implements `Executor` for a type, given how it gets a connection. That has the methods `route`, `direct` (the
/// driver's connection for a direct route), `note_failure` (of a direct route), `prepare_text` and `describe_text`.
macro_rules! executor {
    ($database:ident, $conn:ident, $executor:ty, |$this:ident| $connection:expr) => {
        const _: () = {
            use futures_util::{TryStreamExt, future::BoxFuture, stream::BoxStream};
            use sqlx::{Describe, Either, Execute, Executor, SqlStr};
            use $crate::{
                dialect::Output,
                executor::{Route, take},
                telemetry::count_refusal,
            };

            impl<'c, DB: $database> Executor<'c> for $executor {
                type Database = DB;

                fn fetch_many<'e, 'q: 'e, E>(self, query: E) -> BoxStream<'e, sqlx::Result<Output<DB>>>
                where
                    'c: 'e,
                    E: 'q + Execute<'q, DB>,
                {
                    let ($this, query) = (self, take(query));
                    Box::pin(sqlx_core::try_stream! {
                        let conn: &mut $conn<DB> = $connection;
                        match conn.route(query).await.inspect_err(count_refusal)? {
                            Route::Done(output) => {
                                for item in output {
                                    r#yield!(item);
                                }
                            }
                            Route::Direct(query) => {
                                let mut items = DB::fetch_many(conn.direct()?, query);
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

                fn fetch_optional<'e, 'q: 'e, E>(
                    self,
                    query: E,
                ) -> BoxFuture<'e, sqlx::Result<Option<DB::Row>>>
                where
                    'c: 'e,
                    E: 'q + Execute<'q, DB>,
                {
                    let ($this, query) = (self, take(query));
                    Box::pin(async move {
                        let conn: &mut $conn<DB> = $connection;
                        match conn.route(query).await.inspect_err(count_refusal)? {
                            Route::Done(output) => Ok(output.into_iter().find_map(Either::right)),
                            Route::Direct(query) => {
                                let row = DB::fetch_optional(conn.direct()?, query).await;
                                row.inspect_err(|error| conn.note_failure(error))
                            }
                        }
                    })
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
                    Box::pin(async move { $conn::prepare_text($connection, sql, parameters).await })
                }

                fn describe<'e>(self, sql: SqlStr) -> BoxFuture<'e, sqlx::Result<Describe<DB>>>
                where
                    'c: 'e,
                {
                    let $this = self;
                    Box::pin(async move { $conn::describe_text($connection, sql).await })
                }
            }
        };
    };
}

pub(crate) use executor;
