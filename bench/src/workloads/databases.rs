//! Throwaway databases of accounts on a real server or in a file.

use std::{env, time::Duration};

use anyhow::{Context, Result};
use reqwest::Url;
use sqlx::{
    AssertSqlSafe, Database, IntoArguments, MySql, Pool, Postgres, Sqlite, pool::PoolOptions, query::Query,
};
use tempfile::TempDir;
use tutti_rm::AtDatabase;
use uuid::Uuid;

pub const ACCOUNTS: usize = 100_000;

/// What differs between the servers. Plain pools are used through it, so that workloads need no sqlx bounds.
pub trait Server: AtDatabase + Database<Arguments: IntoArguments<Self>> {
    /// Its name in `tests/servers.sh`. SQLite has none.
    const SERVER: Option<&str>;
    /// Refreshes the planner's statistics.
    const ANALYZE: &str;

    /// Adds `amount` to one account.
    fn add(id: usize, amount: i64) -> Query<'static, Self, Self::Arguments>;
    fn execute(
        pool: &Pool<Self>,
        query: Query<'static, Self, Self::Arguments>,
    ) -> impl Future<Output = Result<()>> + Send;
    fn script(pool: &Pool<Self>, sql: &str) -> impl Future<Output = Result<()>> + Send;
    fn integers(pool: &Pool<Self>, sql: &'static str) -> impl Future<Output = Result<Vec<i64>>> + Send;
}

macro_rules! server {
    ($db:ty, $server:expr, $analyze:literal, $add:literal) => {
        impl Server for $db {
            const SERVER: Option<&str> = $server;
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
    Some("postgres"),
    "VACUUM ANALYZE accounts",
    "UPDATE accounts SET balance = balance + $1 WHERE id = $2"
);
server!(Sqlite, None, "ANALYZE accounts", "UPDATE accounts SET balance = balance + ? WHERE id = ?");
server!(
    MySql,
    Some("mysql"),
    "ANALYZE TABLE accounts",
    "UPDATE accounts SET balance = balance + ? WHERE id = ?"
);

/// The options of every pool, with Tutti and without. HikariCP too skips its test of a connection in recent use.
pub fn pool_options<DB: Database>(connections: u32) -> PoolOptions<DB> {
    PoolOptions::new().max_connections(connections).test_before_acquire(false)
}

/// Waits until a query that counts rows finds none.
pub async fn until_empty<DB: Server>(pool: &Pool<DB>, count: &'static str) -> Result<()> {
    while DB::integers(pool, count).await? != [0] {
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    Ok(())
}

/// A new database whose accounts, numbered from zero, all have a balance of zero.
pub struct Bank<DB: Server> {
    pub pool: Pool<DB>,
    pub url: String,
    home: Home<DB>,
}

pub enum Home<DB: Server> {
    Server { admin: Pool<DB>, name: String },
    Folder(TempDir),
}

impl<DB: Server> Home<DB> {
    /// An empty database, and its URL.
    pub async fn create() -> Result<(Self, String)> {
        let Some(server) = DB::SERVER else {
            let folder = TempDir::new()?;
            let url = format!("sqlite://{}/bank.db?mode=rwc", folder.path().display());
            return Ok((Self::Folder(folder), url));
        };
        let variable = format!("TUTTI_BENCH_{}_URL", server.to_uppercase());
        let mut url = Url::parse(&env::var(&variable).with_context(|| format!("{variable} is not set"))?)?;
        let admin = Pool::connect(url.as_str()).await?;
        let name = format!("bench{}", Uuid::new_v4().simple());
        DB::script(&admin, &format!("CREATE DATABASE {name}")).await?;
        url.set_path(&name);
        Ok((Self::Server { admin, name }, url.into()))
    }

    pub async fn remove(&self) -> Result<()> {
        match self {
            Self::Server { admin, name } => {
                // Phase two's own connections may still be open.
                let force = if DB::SERVER == Postgres::SERVER { "WITH (FORCE)" } else { "" };
                DB::script(admin, &format!("DROP DATABASE {name} {force}")).await?;
                admin.close().await;
            }
            Self::Folder(folder) => std::fs::remove_dir_all(folder)?,
        }
        Ok(())
    }
}

impl<DB: Server> Bank<DB> {
    pub async fn create(connections: u32) -> Result<Self> {
        let (home, url) = Home::create().await?;
        let pool = pool_options(connections).connect(url.as_str()).await?;
        let rows: Vec<_> = (0..ACCOUNTS).map(|id| format!("({id}, 0)")).collect();
        DB::script(&pool, "CREATE TABLE accounts (id BIGINT PRIMARY KEY, balance BIGINT NOT NULL)").await?;
        DB::script(&pool, &format!("INSERT INTO accounts VALUES {}", rows.join(","))).await?;
        DB::script(&pool, DB::ANALYZE).await?;
        Ok(Self { pool, url, home })
    }

    pub async fn balances(&self) -> Result<Vec<i64>> {
        DB::integers(&self.pool, "SELECT balance FROM accounts ORDER BY id").await
    }

    pub async fn remove(self) -> Result<()> {
        self.pool.close().await;
        self.home.remove().await
    }
}
