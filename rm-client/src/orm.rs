//! SeaORM over an [`AtPool`]: pass [`AtPool::orm`] wherever SeaORM takes a connection.

use std::{fmt, sync::Arc};

use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, future::BoxFuture, stream::BoxStream};
use sea_orm::{
    AccessMode, ConnectionTrait, DbBackend, DbErr, ExecResult, IsolationLevel, QueryResult, RuntimeErr,
    SqliteTransactionMode, Statement, StreamTrait, TransactionError, TransactionOptions, TransactionSession,
    TransactionTrait, Values,
};
use sea_query_sqlx::SqlxValues;
use sqlx::{AssertSqlSafe, Executor, IntoArguments, SqlSafeStr};
use sqlx_core::try_stream;
use tokio::sync::{Mutex, MutexGuard};

use crate::{AtConnection, AtDatabase, AtPool, Error, dialect::Query};

/// A database that both an [`AtPool`] and SeaORM support.
pub trait OrmDatabase: AtDatabase<Row: Into<QueryResult>, QueryResult: Into<ExecResult>> {
    /// SeaORM's name for it.
    const BACKEND: DbBackend;

    /// SeaORM's values as sqlx's arguments.
    fn arguments(values: Values) -> Self::Arguments;
}

macro_rules! orm_database {
    ($feature:literal, $name:ident) => {
        #[cfg(feature = $feature)]
        impl OrmDatabase for sqlx::$name {
            const BACKEND: DbBackend = DbBackend::$name;

            fn arguments(values: Values) -> Self::Arguments {
                IntoArguments::<Self>::into_arguments(SqlxValues(values))
            }
        }
    };
}

orm_database!("postgres", Postgres);
orm_database!("mysql", MySql);
orm_database!("sqlite", Sqlite);

impl Error {
    /// Tutti's error inside one of SeaORM's, if it holds one.
    pub fn of_orm(error: &DbErr) -> Option<&Self> {
        match error {
            DbErr::Exec(RuntimeErr::SqlxError(error)) | DbErr::Query(RuntimeErr::SqlxError(error)) => {
                Self::of(error)
            }
            _ => None,
        }
    }
}

fn exec_error(error: sqlx::Error) -> DbErr {
    DbErr::Exec(RuntimeErr::SqlxError(error.into()))
}

fn query_error(error: sqlx::Error) -> DbErr {
    DbErr::Query(RuntimeErr::SqlxError(error.into()))
}

fn query<DB: OrmDatabase>(statement: Statement) -> Query<DB> {
    let arguments = DB::arguments(statement.values.unwrap_or(Values(Vec::new())));
    Query { sql: AssertSqlSafe(statement.sql).into_sql_str(), arguments: Some(arguments), persistent: true }
}

/// An [`AtPool`] as a SeaORM connection. It is a type of its own because both have a `begin` and an `execute`.
#[derive(Debug)]
pub struct OrmPool<DB: AtDatabase>(AtPool<DB>);

impl<DB: AtDatabase> Clone for OrmPool<DB> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<DB: OrmDatabase> AtPool<DB> {
    /// The same pool, to use in place of SeaORM's `DatabaseConnection`.
    pub fn orm(&self) -> OrmPool<DB> {
        OrmPool(self.clone())
    }
}

/// A local transaction begun through SeaORM's `TransactionTrait`. Dropping it rolls back.
pub struct OrmTransaction<DB: AtDatabase> {
    shared: Arc<Shared<DB>>,
    savepoint: Option<String>,
    open: bool,
}

/// SeaORM begins a nested transaction from a shared reference, so the two own the connection together.
struct Shared<DB: AtDatabase> {
    conn: Mutex<AtConnection<DB>>,
    /// Transactions that were dropped, for the next user of the connection to roll back.
    dropped: parking_lot::Mutex<Vec<Option<String>>>,
}

impl<DB: AtDatabase> OrmTransaction<DB> {
    async fn lock(&self) -> sqlx::Result<MutexGuard<'_, AtConnection<DB>>> {
        let mut conn = self.shared.conn.lock().await;
        self.shared.dropped.lock().drain(..).for_each(|savepoint| conn.start_retreat(savepoint));
        // A nested transaction can outlive its parent, and must not fall back to autocommit.
        conn.is_in_transaction().then_some(conn).ok_or_else(|| Error::Spoiled("it has already ended").into())
    }

    async fn nested(&self, _: TransactionOptions) -> sqlx::Result<Self> {
        let savepoint = self.lock().await?.enter(None).await?;
        Ok(Self { shared: self.shared.clone(), savepoint, open: true })
    }

    async fn outermost(OrmPool(pool): &OrmPool<DB>, options: TransactionOptions) -> sqlx::Result<Self>
    where
        DB: OrmDatabase,
    {
        let isolation = options.isolation_level.map(|level| format!("ISOLATION LEVEL {level}"));
        let modes: Vec<_> =
            isolation.into_iter().chain(options.access_mode.map(|mode| mode.to_string())).collect();
        let begin = match DB::BACKEND {
            DbBackend::Sqlite
                if options.sqlite_transaction_mode == Some(SqliteTransactionMode::Exclusive) =>
            {
                Some("BEGIN EXCLUSIVE".to_owned())
            }
            DbBackend::Postgres if !modes.is_empty() => Some(format!("BEGIN {}", modes.join(", "))),
            DbBackend::MySql if !modes.is_empty() => {
                Some(format!("SET TRANSACTION {}; BEGIN", modes.join(", ")))
            }
            _ => None,
        };
        let mut conn = pool.acquire().await?;
        conn.enter(begin.map(|begin| AssertSqlSafe(begin).into_sql_str())).await?;
        let shared = Shared { conn: Mutex::new(conn), dropped: parking_lot::Mutex::default() };
        Ok(Self { shared: Arc::new(shared), savepoint: None, open: true })
    }
}

impl<DB: AtDatabase> Drop for OrmTransaction<DB> {
    fn drop(&mut self) {
        if self.open {
            self.shared.dropped.lock().push(self.savepoint.take());
        }
    }
}

impl<DB: AtDatabase> fmt::Debug for OrmTransaction<DB> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OrmTransaction").field("savepoint", &self.savepoint).finish_non_exhaustive()
    }
}

#[async_trait]
impl<DB: AtDatabase> TransactionSession for OrmTransaction<DB> {
    async fn commit(mut self) -> Result<(), DbErr> {
        self.lock().await.map_err(exec_error)?.leave(self.savepoint.clone()).await.map_err(exec_error)?;
        self.open = false;
        Ok(())
    }

    async fn rollback(mut self) -> Result<(), DbErr> {
        self.lock().await.map_err(exec_error)?.retreat(self.savepoint.clone()).await.map_err(exec_error)?;
        self.open = false;
        Ok(())
    }
}

/// Implements SeaORM's traits for a type, given how it gets a sqlx executor and begins a transaction.
macro_rules! orm_connection {
    ($type:ty, |$this:ident| $lease:expr, |$leased:ident| $executor:expr, $begin:path) => {
        #[async_trait]
        impl<DB: OrmDatabase> ConnectionTrait for $type {
            fn get_database_backend(&self) -> DbBackend {
                DB::BACKEND
            }

            async fn execute_raw(&self, statement: Statement) -> Result<ExecResult, DbErr> {
                let $this = self;
                let $leased = &mut $lease.map_err(exec_error)?;
                $executor.execute(query::<DB>(statement)).await.map(Into::into).map_err(exec_error)
            }

            async fn execute_unprepared(&self, sql: &str) -> Result<ExecResult, DbErr> {
                let $this = self;
                let $leased = &mut $lease.map_err(exec_error)?;
                $executor.execute(AssertSqlSafe(sql)).await.map(Into::into).map_err(exec_error)
            }

            async fn query_one_raw(&self, statement: Statement) -> Result<Option<QueryResult>, DbErr> {
                let $this = self;
                let $leased = &mut $lease.map_err(query_error)?;
                Ok($executor
                    .fetch_optional(query::<DB>(statement))
                    .await
                    .map_err(query_error)?
                    .map(Into::into))
            }

            async fn query_all_raw(&self, statement: Statement) -> Result<Vec<QueryResult>, DbErr> {
                self.stream_raw(statement).await?.try_collect().await
            }
        }

        impl<DB: OrmDatabase> StreamTrait for $type {
            type Stream<'a> = BoxStream<'a, Result<QueryResult, DbErr>>;

            fn get_database_backend(&self) -> DbBackend {
                DB::BACKEND
            }

            fn stream_raw(&self, statement: Statement) -> BoxFuture<'_, Result<Self::Stream<'_>, DbErr>> {
                let ($this, query) = (self, query::<DB>(statement));
                let rows = try_stream! {
                    let $leased = &mut $lease?;
                    let mut rows = $executor.fetch(query);
                    while let Some(row) = rows.try_next().await? {
                        r#yield!(row);
                    }
                    Ok(())
                };
                Box::pin(std::future::ready(Ok(rows.map_ok(Into::into).map_err(query_error).boxed())))
            }
        }

        #[async_trait]
        impl<DB: OrmDatabase> TransactionTrait for $type {
            type Transaction = OrmTransaction<DB>;

            async fn begin(&self) -> Result<Self::Transaction, DbErr> {
                self.begin_with_config(None, None).await
            }

            async fn begin_with_config(
                &self,
                isolation_level: Option<IsolationLevel>,
                access_mode: Option<AccessMode>,
            ) -> Result<Self::Transaction, DbErr> {
                self.begin_with_options(TransactionOptions {
                    isolation_level,
                    access_mode,
                    ..Default::default()
                })
                .await
            }

            async fn begin_with_options(
                &self,
                options: TransactionOptions,
            ) -> Result<Self::Transaction, DbErr> {
                $begin(self, options).await.map_err(exec_error)
            }

            async fn transaction<F, T, E>(&self, callback: F) -> Result<T, TransactionError<E>>
            where
                F: for<'c> FnOnce(&'c Self::Transaction) -> BoxFuture<'c, Result<T, E>> + Send,
                T: Send,
                E: fmt::Display + fmt::Debug + Send,
            {
                self.transaction_with_config(callback, None, None).await
            }

            async fn transaction_with_config<F, T, E>(
                &self,
                callback: F,
                isolation_level: Option<IsolationLevel>,
                access_mode: Option<AccessMode>,
            ) -> Result<T, TransactionError<E>>
            where
                F: for<'c> FnOnce(&'c Self::Transaction) -> BoxFuture<'c, Result<T, E>> + Send,
                T: Send,
                E: fmt::Display + fmt::Debug + Send,
            {
                let tx = self.begin_with_config(isolation_level, access_mode).await?;
                let result = callback(&tx).await;
                if result.is_ok() {
                    tx.commit().await?
                } else {
                    tx.rollback().await?
                }
                result.map_err(TransactionError::Transaction)
            }
        }
    };
}

orm_connection!(OrmPool<DB>, |orm| Ok::<_, sqlx::Error>(&orm.0), |pool| (*pool), OrmTransaction::outermost);
orm_connection!(OrmTransaction<DB>, |tx| tx.lock().await, |conn| (&mut **conn), OrmTransaction::nested);
