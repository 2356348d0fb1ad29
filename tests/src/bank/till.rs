//! A teller's SQL, in AT mode.

use std::time::Duration;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use sqlx::{Executor, MySql, Postgres, Sqlite, pool::PoolOptions, sqlite::SqliteConnectOptions};
use tutti_rm::{AtOptions, AtPool};
use tutti_tm::Client;

use super::order::{ACCOUNTS, Leg, Style};
use crate::{Arg::Int, Driver};

const ADD: &str = "UPDATE accounts SET balance = balance + ?, last_order = ? WHERE id = ?";
const SET: &str = "UPDATE accounts SET balance = ?, last_order = ? WHERE id = ?";
const RECORD: &str = "INSERT INTO ledger (order_id, leg, account, amount) VALUES (?, ?, ?, ?)";
const READ: &str = "SELECT balance, last_order FROM accounts WHERE id = ? FOR UPDATE";
const TOUCH: &str = "UPDATE accounts SET last_order = 0 WHERE id = ?";

/// Makes the tables, with every balance at zero.
pub fn schema() -> String {
    let accounts: Vec<_> = (0..ACCOUNTS).map(|id| format!("({id}, 0, 0)")).collect();
    format!(
        "CREATE TABLE accounts (id BIGINT NOT NULL PRIMARY KEY, balance BIGINT NOT NULL, last_order BIGINT NOT NULL);
         CREATE TABLE ledger (
           order_id BIGINT NOT NULL, leg BIGINT NOT NULL, account BIGINT NOT NULL, amount BIGINT NOT NULL,
           PRIMARY KEY (order_id, leg), FOREIGN KEY (account) REFERENCES accounts (id));
         INSERT INTO accounts VALUES {}",
        accounts.join(", ")
    )
}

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
    async fn book(&self, leg: &Leg) -> Result<()>;
    async fn touch(&self, account: i64) -> Result<()>;
    /// Reads under lock.
    async fn last_order(&self, account: i64) -> Result<i64>;
}

/// With `bare`, every write is local, so that no rollback undoes it.
pub async fn open(tc: &Client, url: &str, bare: bool) -> Result<Box<dyn Till>> {
    if url.starts_with("postgres") {
        At::<Postgres>::open(tc, url.parse()?, bare).await
    } else if url.starts_with("mysql") {
        At::<MySql>::open(tc, url.parse()?, bare).await
    } else {
        let options: SqliteConnectOptions = url.parse()?;
        At::<Sqlite>::open(tc, options.pragma("journal_mode", "WAL"), bare).await
    }
}

struct At<DB: Driver> {
    pool: AtPool<DB>,
}

impl<DB: Driver> At<DB> {
    async fn open(
        tc: &Client,
        options: <DB::Connection as sqlx::Connection>::Options,
        bare: bool,
    ) -> Result<Box<dyn Till>> {
        let pool = PoolOptions::<DB>::new().max_connections(6).connect_with(options).await?;
        let pool = AtOptions::new().lock_wait(Duration::from_secs(1)).wrap(tc, pool).await?;
        Ok(Box::new(Self { pool: if bare { pool.local() } else { pool } }))
    }
}

async fn change_one<'c, DB: Driver>(
    on: impl Executor<'c, Database = DB>,
    sql: &str,
    values: &[i64],
) -> Result<()> {
    let arguments: Vec<_> = values.iter().copied().map(Int).collect();
    let rows = DB::rows_affected(&DB::query(sql, &arguments).execute(on).await?);
    ensure!(rows == 1, "{rows} rows were changed by: {sql}");
    Ok(())
}

#[async_trait]
impl<DB: Driver> Till for At<DB> {
    async fn book(&self, leg: &Leg) -> Result<()> {
        let &Leg { order, number, account, amount, style, .. } = leg;
        let entry = [order, number, account, amount];
        if style == Style::Autocommit {
            change_one(&self.pool, ADD, &[amount, order, account]).await?;
            return change_one(&self.pool, RECORD, &entry).await;
        }
        let mut tx = self.pool.begin().await?;
        if style == Style::ReadFirst {
            let balance = DB::int(&DB::query(READ, &[Int(account)]).fetch_one(&mut *tx).await?, 0);
            change_one(&mut *tx, SET, &[balance + amount, order, account]).await?;
        } else {
            change_one(&mut *tx, ADD, &[amount, order, account]).await?;
        }
        change_one(&mut *tx, RECORD, &entry).await?;
        tx.commit().await.map_err(|error| anyhow::Error::new(error).context(InDoubt))
    }

    async fn touch(&self, account: i64) -> Result<()> {
        change_one(&self.pool, TOUCH, &[account]).await.map_err(|error| error.context(InDoubt))
    }

    async fn last_order(&self, account: i64) -> Result<i64> {
        Ok(DB::int(&DB::query(READ, &[Int(account)]).fetch_one(&self.pool).await?, 1))
    }
}
