//! The launcher's own access to the services' databases.

use anyhow::{Result, bail};
use sqlx::{AssertSqlSafe, Connection, MySqlConnection, PgConnection, Row, SqliteConnection};

#[derive(Clone, Copy)]
pub enum Database {
    Postgres,
    MySql,
    Sqlite,
}

impl Database {
    pub fn at(url: &str) -> Result<Self> {
        Ok(match url.split(':').next() {
            Some("postgres" | "postgresql") => Self::Postgres,
            Some("mysql" | "mariadb") => Self::MySql,
            Some("sqlite") => Self::Sqlite,
            _ => bail!("a database URL starts with postgres://, mysql://, mariadb:// or sqlite://"),
        })
    }
}

/// Runs SQL outside any global transaction, and returns the rows as text.
pub async fn query(url: &str, sql: &str) -> Result<Vec<Vec<String>>> {
    macro_rules! query_with {
        ($connection:ty) => {{
            let mut connection = <$connection>::connect(url).await?;
            let rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(&mut connection).await?;
            connection.close().await?;
            let texts =
                rows.iter().map(|row| (0..row.len()).map(|column| row.try_get_unchecked(column)).collect());
            Ok(texts.collect::<sqlx::Result<_>>()?)
        }};
    }
    match Database::at(url)? {
        Database::Postgres => query_with!(PgConnection),
        Database::MySql => query_with!(MySqlConnection),
        Database::Sqlite => query_with!(SqliteConnection),
    }
}
