//! Throwaway databases of accounts on a real server.

use std::env;

use anyhow::{Context, Result};
use reqwest::Url;
use sqlx::{AssertSqlSafe, Database, IntoArguments, MySql, Pool, Postgres, pool::PoolOptions, query::Query};
use tutti_rm::AtDatabase;
use uuid::Uuid;

pub const ACCOUNTS: usize = 100_000;

/// What differs between the servers. Plain pools are used through it, so that workloads need no sqlx bounds.
pub trait Server: AtDatabase + Database<Arguments: IntoArguments<Self>> {
    /// Its name in `tests/servers.sh`.
    const SERVER: &str;
    /// Refreshes the planner's statistics.
    const ANALYZE: &str;

    /// Adds `amount` to one account.
    fn add(id: usize, amount: i64) -> Query<'static, Self, Self::Arguments>;
    fn execute(
        pool: &Pool<Self>,
        query: Query<'static, Self, Self::Arguments>,
    ) -> impl Future<Output = Result<()>> + Send;
    async fn script(pool: &Pool<Self>, sql: &str) -> Result<()>;
    async fn integers(pool: &Pool<Self>, sql: &'static str) -> Result<Vec<i64>>;
}

macro_rules! server {
    ($db:ty, $server:literal, $analyze:literal, $add:literal) => {
        impl Server for $db {
            const SERVER: &str = $server;
            const ANALYZE: &str = $analyze;

            fn add(id: usize, amount: i64) -> Query<'static, Self, Self::Arguments> {
                sqlx::query($add).bind(amount).bind(id as i64)
            }

            async fn execute(pool: &Pool<Self>, query: Query<'static, Self, Self::Arguments>) -> Result<()> {
                Ok(query.execute(pool).await.map(drop)?)
            }

            async fn script(pool: &Pool<Self>, sql: &str) -> Result<()> {
                Ok(sqlx::raw_sql(AssertSqlSafe(sql)).execute(pool).await.map(drop)?)
            }

            async fn integers(pool: &Pool<Self>, sql: &'static str) -> Result<Vec<i64>> {
                Ok(sqlx::query_scalar(sql).fetch_all(pool).await?)
            }
        }
    };
}

server!(
    Postgres,
    "postgres",
    "VACUUM ANALYZE accounts",
    "UPDATE accounts SET balance = balance + $1 WHERE id = $2"
);
server!(MySql, "mysql", "ANALYZE TABLE accounts", "UPDATE accounts SET balance = balance + ? WHERE id = ?");

/// A new database whose accounts, numbered from zero, all have a balance of zero.
pub struct Bank<DB: Server> {
    pub pool: Pool<DB>,
    name: String,
    admin: Pool<DB>,
}

impl<DB: Server> Bank<DB> {
    pub async fn create(connections: u32) -> Result<Self> {
        let variable = format!("TUTTI_BENCH_{}_URL", DB::SERVER.to_uppercase());
        let mut url = Url::parse(&env::var(&variable).with_context(|| format!("{variable} is not set"))?)?;
        let admin = Pool::connect(url.as_str()).await?;
        let name = format!("bench{}", Uuid::new_v4().simple());
        DB::script(&admin, &format!("CREATE DATABASE {name}")).await?;
        url.set_path(&name);

        let pool = PoolOptions::new().max_connections(connections).connect(url.as_str()).await?;
        let rows: Vec<_> = (0..ACCOUNTS).map(|id| format!("({id}, 0)")).collect();
        DB::script(&pool, "CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT NOT NULL)").await?;
        DB::script(&pool, &format!("INSERT INTO accounts VALUES {}", rows.join(","))).await?;
        DB::script(&pool, DB::ANALYZE).await?;
        Ok(Self { pool, name, admin })
    }

    pub async fn balances(&self) -> Result<Vec<i64>> {
        DB::integers(&self.pool, "SELECT balance FROM accounts ORDER BY id").await
    }

    pub async fn remove(self) -> Result<()> {
        self.pool.close().await;
        DB::script(&self.admin, &format!("DROP DATABASE {}", self.name)).await?;
        self.admin.close().await;
        Ok(())
    }
}
