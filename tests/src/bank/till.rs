//! A teller's database, in every mode that uses one.

use std::{marker::PhantomData, time::Duration};

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use sqlx::{
    Executor, MySql, Pool, Postgres, Sqlite, pool::PoolOptions, postgres::PgConnectOptions,
    sqlite::SqliteConnectOptions,
};
use tutti_rm::{AtOptions, AtPool, Saga, Tcc, XaDatabase, XaPool};
use tutti_tm::Client;

use super::{
    fenced::Fenced,
    gate::Moment,
    order::{Leg, Mode, Style},
    provider::{self, Call},
    tables::{ADD, Backend, Change, RECORD, change_one},
};
use crate::Arg::Int;

const SET: &str = "UPDATE accounts SET balance = ?, last_order = ? WHERE id = ?";
const READ: &str = "SELECT balance, last_order FROM accounts WHERE id = ? FOR UPDATE";
const GLANCE: &str = "SELECT balance, last_order FROM accounts WHERE id = ?";
const TOUCH: &str = "UPDATE accounts SET last_order = 0 WHERE id = ?";

/// Marks an error of a local commit, which may have taken effect.
#[derive(Debug)]
pub struct InDoubt;

impl std::fmt::Display for InDoubt {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("the local commit failed")
    }
}

/// One database. Each call takes the scope of its caller.
#[async_trait]
pub trait Till: Send + Sync {
    /// A pool for ordinary SQL.
    fn sql(&self, mode: Mode) -> Result<&dyn Sql>;
    async fn book(&self, leg: &Leg) -> Result<()>;
    /// As the provider.
    async fn answer(&self, call: &Call) -> Result<()>;
}

/// What an `AtPool` and an `XaPool` both do.
#[async_trait]
pub trait Sql: Send + Sync {
    async fn book(&self, leg: &Leg) -> Result<()>;
    async fn touch(&self, leg: &Leg) -> Result<()>;
    /// Reads in a way that shows only what is decided.
    async fn last_order(&self, leg: &Leg) -> Result<i64>;
}

/// With `bare`, every AT write is local, so that no rollback undoes it.
pub async fn open(tc: &Client, url: &str, bare: bool) -> Result<Box<dyn Till>> {
    // Neither database sees a deadlock between prepared transactions, so XA's lock waits need a limit.
    if url.starts_with("postgres") {
        let options: PgConnectOptions = url.parse()?;
        let limited = xa_pool().connect_with(options.clone().options([("lock_timeout", "1s")])).await?;
        Pools::<Postgres>::open(
            tc,
            options,
            Some(Box::new(XaPool::<Postgres>::new(tc, limited).await?)),
            bare,
        )
        .await
    } else if url.starts_with("mysql") {
        let limited = xa_pool::<MySql>().after_connect(|connection, _| {
            Box::pin(async { connection.execute("SET innodb_lock_wait_timeout = 1").await.map(drop) })
        });
        let xa = XaPool::new(tc, limited.connect(url).await?).await?;
        Pools::<MySql>::open(tc, url.parse()?, Some(Box::new(xa)), bare).await
    } else {
        let options: SqliteConnectOptions = url.parse()?;
        Pools::<Sqlite>::open(tc, options.pragma("journal_mode", "WAL"), None, bare).await
    }
}

fn pool<DB: Backend>() -> PoolOptions<DB> {
    PoolOptions::new().max_connections(6)
}

/// On MariaDB, each prepared transaction keeps its connection.
fn xa_pool<DB: Backend>() -> PoolOptions<DB> {
    PoolOptions::new().max_connections(32)
}

struct Pools<DB: Backend> {
    at: AtPool<DB>,
    xa: Option<Box<dyn Sql>>,
    tcc: Tcc<Fenced<DB>>,
    saga: Saga<Fenced<DB>>,
    provider: Pool<DB>,
}

impl<DB: Backend> Pools<DB> {
    async fn open(
        tc: &Client,
        options: <DB::Connection as sqlx::Connection>::Options,
        xa: Option<Box<dyn Sql>>,
        bare: bool,
    ) -> Result<Box<dyn Till>> {
        let shared = pool::<DB>().connect_with(options.clone()).await?;
        let at = AtOptions::new().lock_wait(Duration::from_secs(1)).wrap(tc, shared.clone()).await?;
        Ok(Box::new(Self {
            at: if bare { at.local() } else { at },
            xa,
            tcc: Tcc::new(tc, shared.clone(), Fenced(PhantomData)).await?,
            saga: Saga::new(tc, shared, Fenced(PhantomData)).await?,
            provider: pool().connect_lazy_with(options),
        }))
    }
}

#[async_trait]
impl<DB: Backend> Till for Pools<DB> {
    fn sql(&self, mode: Mode) -> Result<&dyn Sql> {
        match mode {
            Mode::At => Ok(&self.at),
            Mode::Xa => self.xa.as_deref().context("SQLite has no XA"),
            _ => bail!("{mode:?} runs no ordinary SQL"),
        }
    }

    async fn book(&self, leg: &Leg) -> Result<()> {
        match leg.mode {
            Mode::Tcc => Ok(self.tcc.call(leg.clone()).await.map(drop)?),
            Mode::Saga => Ok(self.saga.call(leg.clone()).await.map(drop)?),
            mode => self.sql(mode)?.book(leg).await,
        }
    }

    async fn answer(&self, call: &Call) -> Result<()> {
        provider::answer(&self.provider, call).await
    }
}

/// The two pools have the same methods, and no trait in common but `Executor`.
macro_rules! sql_on {
    ($pool:ident, $database:path, $decided:expr) => {
        #[async_trait]
        impl<DB: Backend + $database> Sql for $pool<DB> {
            async fn book(&self, leg: &Leg) -> Result<()> {
                let (&Leg { order, number, amount, style, .. }, row) = (leg, leg.row());
                if style == Style::Autocommit {
                    for (sql, values) in Change::Book.statements(leg) {
                        change_one(self, sql, &values).await?;
                    }
                    return Ok(());
                }
                let mut tx = self.begin().await?;
                if style == Style::ReadFirst {
                    let balance = DB::int(&DB::query(READ, &[Int(row)]).fetch_one(&mut *tx).await?, 0);
                    change_one(&mut *tx, SET, &[balance + amount, order, row]).await?;
                } else {
                    change_one(&mut *tx, ADD, &[amount, order, row]).await?;
                }
                change_one(&mut *tx, RECORD, &[order, number as i64, row, amount]).await?;
                leg.reach(Moment::Inside).await?;
                tx.commit().await.map_err(|error| anyhow::Error::new(error).context(InDoubt))
            }

            async fn touch(&self, leg: &Leg) -> Result<()> {
                change_one(self, TOUCH, &[leg.row()]).await.map_err(|error| error.context(InDoubt))
            }

            async fn last_order(&self, leg: &Leg) -> Result<i64> {
                Ok(DB::int(&DB::query($decided, &[Int(leg.row())]).fetch_one(self).await?, 1))
            }
        }
    };
}

sql_on!(AtPool, Backend, READ);
sql_on!(XaPool, XaDatabase, GLANCE);
