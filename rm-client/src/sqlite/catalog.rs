//! Reads the schema, and notices when it has changed.

use std::sync::OnceLock;

use sqlx::{Either, Row, Sqlite, SqliteConnection};
use tutti_sql::sqlite::{Answer, CATALOG_SQL, Schema};

use crate::dialect::{Failure, Fallible, Query, Session};

/// The whole schema, once something has needed it.
pub type Catalog = OnceLock<Schema>;

pub(super) async fn schema<'a>(session: &mut Session<'a, Sqlite>) -> Fallible<&'a Schema> {
    if let Some(schema) = session.catalog.get() {
        return Ok(schema);
    }
    let mut answers = <[Answer; 6]>::default();
    let mut current = 0;
    for item in Query::<Sqlite>::raw(CATALOG_SQL).run(session.conn).await? {
        let Either::Right(row) = item else {
            current += 1;
            continue;
        };
        let text = |at| row.try_get_unchecked::<Option<String>, _>(at).map(Option::unwrap_or_default);
        answers[current].push((0..row.len()).map(text).collect::<Result<_, _>>()?);
    }
    let [first, middle @ .., last] = answers;
    let version = first.concat().concat().parse().ok().filter(|_| first == last).ok_or(Failure::Stale)?;
    let schema = Schema::new(version, &middle, session.server.enforces_foreign_keys);
    Ok(session.catalog.get_or_init(|| schema))
}

pub(super) async fn check_version(conn: &mut SqliteConnection, version: i64) -> Fallible<()> {
    let now: i64 = sqlx::query_scalar("PRAGMA main.schema_version").fetch_one(conn).await?;
    if now == version { Ok(()) } else { Err(Failure::Stale) }
}
