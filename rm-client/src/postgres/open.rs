//! Checks the server, and finds or creates Tutti's tables.

use std::sync::Arc;

use foldhash::HashSet;
use parking_lot::RwLock;
use sqlx::{AssertSqlSafe, PgConnection, PgPool, Postgres, SqlSafeStr, SqlStr};
use tutti_sql::{
    Refusal,
    postgres::{DDL, Garbled, Home, LAYOUT},
    text::{Flavor, Syntax},
};

use super::{execute, texts};
use crate::{
    dialect::{Fallible, Opened},
    fence::Identity,
};

const OLDEST_VERSION: u32 = 15;

/// What holds for the life of a pool.
pub struct Server {
    pub(super) home: Home,
    schema: String,
    /// The major version.
    pub(super) version: u32,
    /// Spellings that have named different tables on different occasions, as with a schema for each tenant.
    pub(super) roaming: RwLock<HashSet<String>>,
    /// Connections like the user's, opened only for a transaction whose snapshot hides the catalogue.
    pub(super) observers: Option<PgPool>,
    pub(super) store_undo: SqlStr,
    pub(super) claim_undo: SqlStr,
    pub(super) later_chunks: SqlStr,
}

pub(super) async fn open(conn: &mut PgConnection, create: bool) -> Fallible<Opened<Postgres>> {
    let settings = "SHOW server_version_num; SHOW standard_conforming_strings";
    let [version, conforming] = texts(conn, settings).await?.try_into().map_err(|_| Garbled)?;
    let version = version.parse::<u32>().map_err(|_| Garbled)? / 10_000;
    if version < OLDEST_VERSION {
        let remedy = format!("use version {OLDEST_VERSION} or later");
        return Err(Refusal::new(format!("PostgreSQL {version} is too old"), remedy).into());
    }
    let mut schema = find(conn).await?;
    if schema.is_none() && create {
        execute(conn, "BEGIN ISOLATION LEVEL READ COMMITTED").await?;
        let created = create_tables(conn).await;
        execute(conn, if created.is_ok() { "COMMIT" } else { "ROLLBACK" }).await?;
        schema = created?;
    }
    let schema =
        schema.ok_or_else(|| missing("Tutti's tables are missing, or this account may not read them"))?;
    let home = Home::new(&schema);
    let [resource, layout] = texts(conn, AssertSqlSafe(home.identity()))
        .await?
        .try_into()
        .map_err(|_| missing("tutti_resource is empty"))?;
    if layout.parse::<i32>().map_err(|_| Garbled)? > LAYOUT {
        let cause =
            format!("Tutti's tables have layout {layout}, and this release knows only layout {LAYOUT}");
        return Err(Refusal::new(cause, "upgrade Tutti").into());
    }
    let shared = |sql: String| AssertSqlSafe(Arc::<str>::from(sql)).into_sql_str();
    let server = Server {
        version,
        roaming: RwLock::default(),
        observers: None,
        store_undo: shared(home.store_undo()),
        claim_undo: shared(home.claim_undo()),
        later_chunks: shared(home.later_chunks()),
        home,
        schema,
    };
    Ok(Opened {
        server,
        resource,
        syntax: Syntax { backslash_escapes: conforming == "off", ..Flavor::Postgres.syntax() },
    })
}

pub(crate) async fn identify(conn: &mut PgConnection) -> Fallible<Identity> {
    let Opened { server, resource, .. } = open(conn, true).await?;
    Ok(Identity { resource, schema: server.schema })
}

async fn find(conn: &mut PgConnection) -> sqlx::Result<Option<String>> {
    Ok(texts(conn, Home::FIND).await?.into_iter().next())
}

async fn create_tables(conn: &mut PgConnection) -> Fallible<Option<String>> {
    execute(conn, Home::CREATION_LOCK).await?;
    if find(conn).await?.is_none() {
        execute(conn, AssertSqlSafe(DDL.join(";\n"))).await.map_err(|error| {
            match error.as_database_error() {
                Some(error) => {
                    missing(&format!("Tutti's tables cannot be created: {}", error.message())).into()
                }
                None => crate::dialect::Failure::from(error),
            }
        })?;
    }
    Ok(find(conn).await?)
}

fn missing(cause: &str) -> Refusal {
    Refusal::new(cause, "run `AtPool::ddl()` in a migration, and grant this account the use of its tables")
}
