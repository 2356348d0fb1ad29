//! Makes sure, in each call, that a table and a session are as the plan believes.
//!
//! A transaction that has touched a table holds a metadata lock on it, so what is true then stays true. The
//! catalogue is slow to ask, but MySQL gives a cheaper sign. Once `SELECT ?` has run with a double, it
//! returns an integer argument as a double too, until the statement is prepared anew; and the server does
//! that whenever one of its tables is altered, shadowed, or gains a trigger or a referring key. So a statement
//! is *armed* with a double after the catalogue has been checked, and while it stays armed it vouches for the
//! table. Its text holds a fingerprint of what was checked. MariaDB has no such sign, and is asked in
//! every transaction.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::Mutex;
use sqlx::{
    Arguments, AssertSqlSafe, Column, Either, MySql, Row, SqlSafeStr, SqlStr, TypeInfo,
    mysql::{MySqlArguments, MySqlRow},
};
use tutti_sql::{
    Refusal,
    mysql::{Argument, Layout, Lookup, SETTINGS, Settings},
    rows::{Image, Value},
    text::Tokens,
};

use super::{
    catalog::{Known, Reliance},
    wire::{ask, prepared, text, values},
};
use crate::dialect::{Failure, Fallible, Session};

/// The statements that can vouch for one table.
pub(super) struct Guard {
    fingerprint: String,
    /// They take a writer's and a reader's metadata lock, and no row's.
    bare: [SqlStr; 2],
    /// These also read the rows that have one value of some columns.
    fetches: Mutex<HashMap<Lookup, SqlStr>>,
}

/// What is to be made sure of.
#[derive(Clone, Copy)]
pub(super) struct Check<'a> {
    pub reliance: Reliance,
    /// The user's statement.
    pub tokens: Option<&'a Tokens>,
    /// The transaction may be read-only.
    pub shared: bool,
}

fn vouching(fingerprint: &str, rest: &str) -> SqlStr {
    AssertSqlSafe(Arc::<str>::from(format!("SELECT /* {fingerprint} */ ? AS '', {SETTINGS} AS '', {rest}")))
        .into_sql_str()
}

fn touch(layout: &Layout, shared: bool) -> String {
    let lock = if shared { "LOCK IN SHARE MODE" } else { "FOR UPDATE" };
    format!("(SELECT 1 FROM {} WHERE FALSE {lock}) AS '' LIMIT 1", layout.quoted)
}

impl Guard {
    pub fn new(layout: &Layout, fingerprint: String) -> Self {
        let bare = [false, true].map(|shared| vouching(&fingerprint, &touch(layout, shared)));
        Self { fingerprint, bare, fetches: Mutex::default() }
    }
}

impl Known {
    /// Takes the table's metadata lock, and checks it and the session.
    pub async fn check(&self, session: &mut Session<'_, MySql>, check: Check<'_>) -> Fallible<Settings> {
        if session.server.vouches {
            let sql = &self.guard.bare[usize::from(check.shared)];
            let rows = run(session, sql, false, &[]).await?;
            return self.vouch(session, check, rows.first().ok_or(Failure::Stale)?, sql, &[]).await;
        }
        let mut sql = format!("SELECT {SETTINGS} AS '', {}", touch(&self.layout, check.shared));
        // MariaDB's metadata lock does not keep another table from gaining a key that refers to this one.
        let is_settled = check.reliance == Reliance::Own && self.is_held(session);
        if !is_settled {
            sql += &format!("; SHOW CREATE TABLE {}", self.layout.quoted);
        }
        let rows: Vec<_> = ask(session.conn, sql).await?.into_iter().flatten().collect();
        if !is_settled {
            self.refuse_shadow(rows.get(1).ok_or(Failure::Stale)?)?;
            self.survey(session.server, check.reliance).await?;
        }
        let settings = text(rows.first().ok_or(Failure::Stale)?, 0);
        Ok(Settings::read(&settings, &session.server.database, check.tokens)?)
    }

    /// Whether an earlier statement of this transaction has checked the table, and locked its definition.
    pub fn is_held(&self, session: &Session<'_, MySql>) -> bool {
        session.held_tables.iter().any(|table| Arc::ptr_eq(table, &self.layout.table))
    }

    /// Locks and reads the rows that have one value of the columns, if that can be bound.
    /// With a `check`, it makes that too, on MySQL in the same round trip.
    pub async fn fetch_one(
        &self,
        session: &mut Session<'_, MySql>,
        lookup: &Lookup,
        value: &[Value],
        check: Option<Check<'_>>,
    ) -> Fallible<Option<Vec<Image>>> {
        let sql = {
            let mut fetches = self.guard.fetches.lock();
            let make = || vouching(&self.guard.fingerprint, &self.layout.select_one(lookup));
            fetches
                .get(lookup)
                .cloned()
                .unwrap_or_else(|| fetches.entry(lookup.clone()).or_insert_with(make).clone())
        };
        let Some(arguments) = self.layout.arguments(&lookup.columns, value) else {
            return Ok(None);
        };
        let rows = run(session, &sql, false, &arguments).await?;
        match (check, rows.first().filter(|_| session.server.vouches)) {
            (Some(check), Some(row)) => drop(self.vouch(session, check, row, &sql, &arguments).await?),
            (Some(check), None) => drop(self.check(session, check).await?),
            (None, _) => {}
        }
        Ok(Some(rows.iter().map(|row| values(row, self.layout.width())).collect::<sqlx::Result<_>>()?))
    }

    /// Finishes a check, given a `row` of the vouching statement `sql`.
    async fn vouch(
        &self,
        session: &mut Session<'_, MySql>,
        check: Check<'_>,
        row: &MySqlRow,
        sql: &SqlStr,
        arguments: &[Argument],
    ) -> Fallible<Settings> {
        if row.columns().first().is_none_or(|column| column.type_info().name() != "DOUBLE") {
            let shown = ask(session.conn, format!("SHOW CREATE TABLE {}", self.layout.quoted)).await?;
            self.refuse_shadow(shown.iter().flatten().next().ok_or(Failure::Stale)?)?;
            self.survey(session.server, Reliance::All).await?;
            run(session, sql, true, arguments).await?;
        }
        Ok(Settings::read(&text(row, 1), &session.server.database, check.tokens)?)
    }

    fn refuse_shadow(&self, shown: &MySqlRow) -> Result<(), Refusal> {
        if text(shown, 1).starts_with("CREATE TEMPORARY") {
            let cause =
                format!("a temporary table hides table {} on this connection", self.layout.table.name);
            return Err(Refusal::new(cause, "drop it, or give it another name"));
        }
        Ok(())
    }
}

async fn run(
    session: &mut Session<'_, MySql>,
    sql: &SqlStr,
    arm: bool,
    rest: &[Argument],
) -> sqlx::Result<Vec<MySqlRow>> {
    let mut arguments = MySqlArguments::default();
    if arm { arguments.add(0f64) } else { arguments.add(0i64) }.map_err(sqlx::Error::Encode)?;
    let query = prepared(sql.clone(), arguments, rest)?;
    Ok(query.run(session.conn).await?.into_iter().filter_map(Either::right).collect())
}
