//! Undoes branches in one local transaction, or nothing of them.

use std::{mem, sync::Arc};

use tutti_proto::v1::{Action, Verdict};
use tutti_sql::rows::{Obstacle, Restoration, Table, TableName, TableUndo, UndoRecord};
use uuid::Uuid;

use super::references::References;
use crate::{
    dialect::{Dialect, Failure, Fallible, Query, Session, StoredUndo},
    resource::{MAX_RELOADS, Resource},
};

/// A larger record is undone alone.
const MAX_SHARING_BYTES: usize = 16 << 10;

/// Undoes `branches`, or for a probe only waits for their fences. After [`Failure::Sql`], `conn` is of no more use.
pub(super) async fn carry_out<DB: Dialect>(
    resource: &Resource<DB>,
    conn: &mut DB::Connection,
    branches: &[Uuid],
    action: Action,
) -> Fallible<Verdict> {
    let _turn = resource.write_turn().await;
    let mut schema = resource.schema();
    let mut reloads = 0;
    loop {
        let outcome = attempt(&mut resource.session(conn, &schema), branches, action).await;
        if action == Action::Rollback && matches!(outcome, Ok(Verdict::Done)) {
            Query::<DB>::raw("COMMIT").run(conn).await?;
            return outcome;
        }
        let ended = Query::<DB>::raw("ROLLBACK").run(conn).await.map(drop);
        let again = match &outcome {
            _ if branches.len() > 1 => false,
            Err(Failure::Stale) => reloads < MAX_RELOADS,
            // A person is called only on a fresh look at the schema.
            Err(Failure::Stuck(_) | Failure::Refused(_)) => reloads == 0,
            Err(Failure::Sql(sqlx::Error::Database(error))) => {
                reloads == 0 && DB::is_permanent(error.as_ref())
            }
            _ => false,
        };
        match (outcome, ended) {
            (_, Ok(())) if again => {}
            (outcome @ Err(Failure::Sql(_)), _) => return outcome,
            (outcome, ended) => return ended.map_err(Failure::from).and(outcome),
        }
        schema = resource.renew(&schema);
        reloads += 1;
    }
}

async fn attempt<DB: Dialect>(
    session: &mut Session<'_, DB>,
    branches: &[Uuid],
    action: Action,
) -> Fallible<Verdict> {
    let Some(pending) = DB::claim_undo(session, branches).await? else { return Ok(Verdict::Absent) };
    if branches.len() > 1 && pending.iter().any(|stored| stored.bytes.len() > MAX_SHARING_BYTES) {
        return Ok(Verdict::Retry);
    }
    if action == Action::Rollback {
        let records = pending.into_iter().map(|StoredUndo { format, bytes }| DB::read_undo(format, bytes));
        let records = records.collect::<Result<_, _>>().map_err(|error| Obstacle::new(error.to_string()))?;
        for record in UndoRecord::combine(records) {
            undo(session, &record).await?;
        }
    }
    Ok(Verdict::Done)
}

async fn undo<DB: Dialect>(session: &mut Session<'_, DB>, record: &UndoRecord) -> Fallible<()> {
    let mut steps = Vec::with_capacity(record.steps.len());
    for step in &record.steps {
        let mut tables = Vec::with_capacity(step.tables.len());
        for recorded in &step.tables {
            tables.push(TableUndo::new(recorded, existing(session, &recorded.name()).await?)?);
        }
        steps.push(tables);
    }
    let mut references = References::default();
    let mut postponed = Vec::new();
    for newest in (0..steps.len()).rev() {
        let mut restorations: Vec<Restoration> = mem::take(&mut postponed);
        let waiting = restorations.len();
        for undo in &steps[newest] {
            let table = undo.table();
            let mut restoration =
                undo.plan(DB::fetch(session, table, &table.identity.columns, &undo.keys()).await?)?;
            check_allowed(&restoration)?;
            let is_same_table = |other: &Restoration| other.table.name == table.name;
            if let Some(at) = restorations[..waiting].iter().position(is_same_table) {
                restoration.rows.splice(..0, mem::take(&mut restorations[at].rows));
            }
            restorations.push(restoration);
        }
        if references.before_restoring(session, &restorations, &steps[..newest]).await? {
            postponed.extend(restorations.iter_mut().map(take_deletions));
        }
        restorations.retain(|restoration| !restoration.rows.is_empty());
        if !restorations.is_empty() {
            DB::restore(session, &restorations).await?;
        }
        for restoration in restorations.iter().filter(|restoration| restoration.table.has_triggers) {
            let (table, keys) = (&restoration.table, restoration.restored_keys());
            if !keys.is_empty() {
                restoration.verify(&DB::fetch(session, table, &table.identity.columns, &keys).await?)?;
            }
        }
    }
    references.check(session).await
}

fn take_deletions(restoration: &mut Restoration) -> Restoration {
    let rows = restoration.rows.extract_if(.., |row| row.after.is_none()).collect();
    Restoration { table: restoration.table.clone(), insert_columns: restoration.insert_columns.clone(), rows }
}

/// A trigger that was added after the write would make the undo do more than undo.
fn check_allowed(restoration: &Restoration) -> Fallible<()> {
    Ok(restoration.rows.iter().try_for_each(|row| restoration.table.allows(row.event()))?)
}

pub(super) async fn existing<DB: Dialect>(
    session: &mut Session<'_, DB>,
    name: &TableName,
) -> Fallible<Arc<Table>> {
    let table = DB::table(session, name).await?;
    Ok(table.ok_or_else(|| Obstacle::new(format!("table {name} was dropped or renamed after the write")))?)
}
