//! PostgreSQL's prepared transactions.

use sqlx::{PgConnection, Postgres, Row};
use tutti_sql::{
    Refusal,
    text::{Flavor, Syntax},
    xa::{self, Name, Owner},
};

use super::dialect::{Server, XaDialect};
use crate::error::refused;

const UNDEFINED_OBJECT: &str = "42704";

impl XaDialect for Postgres {
    async fn inspect(conn: &mut PgConnection) -> sqlx::Result<Server> {
        let row = sqlx::raw_sql(xa::POSTGRES_SETTINGS).fetch_one(conn).await?;
        if row.try_get(1)? {
            let cause = "the server is a standby, which cannot prepare transactions";
            return Err(refused(Refusal::new(cause, "connect to the primary")));
        }
        if row.try_get::<&str, _>(0)? == "0" {
            return Err(refused(Refusal::new(
                "the server cannot prepare transactions, since max_prepared_transactions is 0",
                "set it to max_connections or more, and restart the server",
            )));
        }
        let backslash_escapes = row.try_get::<&str, _>(2)? == "off";
        Ok(Server { syntax: Syntax { backslash_escapes, ..Flavor::Postgres.syntax() }, detaches: true })
    }

    async fn has_only_read(conn: &mut PgConnection) -> sqlx::Result<bool> {
        Ok(!sqlx::raw_sql(xa::POSTGRES_HAS_WRITTEN).fetch_one(conn).await?.try_get(0)?)
    }

    async fn prepared(conn: &mut PgConnection, owner: Owner) -> sqlx::Result<Vec<Name>> {
        let rows = sqlx::raw_sql(xa::POSTGRES_PREPARED).fetch_all(conn).await?;
        rows.iter().filter_map(|row| row.try_get(0).map(|gid| owner.read_gid(gid)).transpose()).collect()
    }

    fn is_not_prepared(error: &sqlx::Error) -> bool {
        error.as_database_error().and_then(|error| error.code()).is_some_and(|code| code == UNDEFINED_OBJECT)
    }
}
