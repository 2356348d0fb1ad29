//! Reads images of rows by their keys.

use sqlx::{MySql, mysql::MySqlRow};
use tutti_sql::{
    mysql::{Layout, Lookup, dedup},
    rows::{Image, Value},
};

use super::{
    Server,
    catalog::Known,
    guard::Check,
    wire::{bound, read, values},
};
use crate::dialect::{Fallible, Session};

impl Known {
    /// Locks and reads the rows whose columns have one of `values`, and makes `check` if there is one.
    pub async fn fetch(
        &self,
        session: &mut Session<'_, MySql>,
        lookup: &Lookup,
        values: &[Vec<Value>],
        check: Option<Check<'_>>,
    ) -> Fallible<Vec<Image>> {
        if let [value] = values
            && let Some(images) = self.fetch_one(session, lookup, value, check).await?
        {
            return Ok(images);
        }
        if let Some(check) = check {
            self.check(session, check).await?;
        }
        Ok(search(session, &self.layout, lookup, values, false).await?)
    }

    /// As [`fetch`](Self::fetch), by identity.
    pub async fn fetch_rows(
        &self,
        session: &mut Session<'_, MySql>,
        keys: &[Vec<Value>],
    ) -> Fallible<Vec<Image>> {
        self.fetch(session, &Lookup::by(&self.layout.table.identity.columns), keys, None).await
    }
}

/// Locks and reads each row that has one of `values`, once; or only those that are `free` to be locked.
pub(super) async fn search(
    session: &mut Session<'_, MySql>,
    layout: &Layout,
    lookup: &Lookup,
    values: &[Vec<Value>],
    free: bool,
) -> sqlx::Result<Vec<Image>> {
    let mut images = Vec::new();
    for query in layout.select(lookup, values, free) {
        images.append(&mut read(session.conn, bound(query)?, layout.width()).await?);
    }
    if values.len() > 1
        && !layout.sorts(&lookup.columns, values.len())
        && !layout.table.identity.columns.is_empty()
    {
        dedup(&layout.table, &mut images);
    }
    Ok(images)
}

/// The committed rows that have one of the identities `keys`. Their images hold only the identity.
pub(super) async fn committed(
    server: &Server,
    layout: &Layout,
    keys: &[Vec<Value>],
) -> sqlx::Result<Vec<Image>> {
    let mut found = Vec::new();
    for sql in layout.select_identities(&Lookup::by(&layout.table.identity.columns), keys) {
        found.extend(images(layout, &server.observe(&sql).await?)?);
    }
    Ok(found)
}

pub(super) fn images(layout: &Layout, results: &[Vec<MySqlRow>]) -> sqlx::Result<Vec<Image>> {
    results.iter().flatten().map(|row| values(row, layout.width())).collect()
}
