//! Reads rows by key, and writes them back.

use std::sync::Arc;

use sqlx::{Arguments, AssertSqlSafe, Postgres, Row, SqlSafeStr, postgres::PgArguments};
use tutti_sql::{
    postgres::{Garbled, Relation, Report, Restore, RowQuery, repairs},
    rows::{Image, Obstacle, Restoration, Table, Value},
};

use super::{Session, catalog, execute, hints_at_drift};
use crate::dialect::{Failure, Fallible, Output, Query};

/// Reads a report that came as rows.
pub(super) fn report(output: &[Output<Postgres>]) -> Fallible<Report> {
    let mut report = Report::default();
    for row in output.iter().filter_map(|item| item.as_ref().right()) {
        report.read(row.try_get_unchecked(0)?)?;
    }
    Ok(report)
}

/// Reads a report of rows that were only locked.
pub(super) fn images(relation: &Relation, output: &[Output<Postgres>]) -> Fallible<Vec<Image>> {
    let mut report = report(output)?;
    let images: Vec<_> = report.take(0).into_iter().filter_map(|row| row.before).collect();
    if report.stale || images.iter().any(|image| image.len() != relation.width()) {
        return Err(Failure::Stale);
    }
    Ok(images)
}

async fn run(session: &mut Session<'_>, query: RowQuery) -> Fallible<Vec<Output<Postgres>>> {
    let mut arguments = PgArguments::default();
    for values in &query.arguments {
        let texts = values.iter().map(|value| value.as_deref().map(str::from_utf8).transpose());
        match texts.collect::<Result<Vec<_>, _>>().map_err(|_| Garbled)?.as_slice() {
            [text] => arguments.add(text),
            texts => arguments.add(texts),
        }
        .map_err(sqlx::Error::Encode)?;
    }
    let persistent = !query.is_large();
    // sqlx would reuse a statement that it has prepared for the same text.
    let sql = if persistent { query.sql } else { query.sql + " -- many rows" };
    let query =
        Query::<Postgres> { sql: AssertSqlSafe(sql).into_sql_str(), arguments: Some(arguments), persistent };
    Ok(query.run(session.conn).await?)
}

async fn relation(session: &mut Session<'_>, table: &Table) -> Fallible<Arc<Relation>> {
    let relation = catalog::by_name(session, &table.name).await?;
    relation.filter(|relation| relation.table.columns == table.columns).ok_or(Failure::Stale)
}

pub(super) async fn fetch(
    session: &mut Session<'_>,
    table: &Table,
    columns: &[usize],
    values: &[Vec<Value>],
) -> Fallible<Vec<Image>> {
    if values.is_empty() {
        return Ok(Vec::new());
    }
    let relation = relation(session, table).await?;
    match run(session, RowQuery::fetch(&session.server.home, &relation, columns, values)).await {
        Ok(output) => images(&relation, &output),
        Err(Failure::Sql(error)) if hints_at_drift(&error) => {
            let error = crate::redact::redacted(&error);
            tracing::debug!(table = %table.name, error, "a table's description is out of date");
            // The error has ended the local transaction.
            session.wrote = true;
            Err(Failure::Stale)
        }
        Err(failure) => Err(failure),
    }
}

pub(super) async fn restore(session: &mut Session<'_>, step: &[Restoration]) -> Fallible<()> {
    let mut relations = Vec::new();
    for restoration in step {
        relations.push(relation(session, &restoration.table).await?);
    }
    for sql in relations.iter().filter_map(|relation| Restore::search_path(relation)) {
        execute(session.conn, AssertSqlSafe(sql)).await?;
    }
    if !write(session, step, &relations).await? {
        return Ok(());
    }
    let mut left = Vec::new();
    for (restoration, relation) in step.iter().zip(&relations) {
        left.push(repairs(restoration, relation, &read_back(session, restoration).await?));
    }
    if left.iter().any(|repair| !repair.rows.is_empty()) {
        write(session, &left, &relations).await?;
        for restoration in step {
            restoration.verify(&read_back(session, restoration).await?)?;
        }
    }
    Ok(())
}

async fn read_back(session: &mut Session<'_>, restoration: &Restoration) -> Fallible<Vec<Image>> {
    let table = &restoration.table;
    fetch(session, table, &table.identity.columns, &restoration.restored_keys()).await
}

/// Writes `step`, and returns whether the result must be read back.
async fn write(
    session: &mut Session<'_>,
    step: &[Restoration],
    relations: &[Arc<Relation>],
) -> Fallible<bool> {
    let Restore { query, counts, ordered, unsettled } = Restore::new(step, relations);
    if counts.is_empty() {
        return Ok(unsettled);
    }
    if ordered {
        execute(session.conn, "SET LOCAL enable_seqscan = off").await?;
    }
    let output = run(session, query).await?;
    if ordered {
        execute(session.conn, "SET LOCAL enable_seqscan = on").await?;
    }
    let row = output.iter().find_map(|item| item.as_ref().right()).ok_or(Garbled)?;
    if row.try_get::<&str, _>(0)? != counts {
        let tables: Vec<_> = step.iter().map(|restoration| restoration.table.name.to_string()).collect();
        let cause = format!("a trigger kept the undo from writing some rows of {}", tables.join(" or "));
        return Err(Obstacle::new(cause).into());
    }
    Ok(unsettled)
}
