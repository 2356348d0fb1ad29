//! Undoes branches in one local transaction, or nothing of them.

use std::{mem, sync::Arc};

use tutti_proto::v1::{Action, Verdict};
use tutti_sql::rows::{
    Obstacle, Restoration, Ruling, Rulings, Survey, Table, TableName, TableUndo, UndoRecord, WHOLE_BRANCH,
};
use uuid::Uuid;

use super::{hindrances, references::References, verdict::obstacle};
use crate::{
    dialect::{Dialect, Failure, Fallible, Query, Session, StoredUndo},
    resource::{MAX_RELOADS, Resource},
};

/// A larger record is undone alone.
const MAX_SHARING_BYTES: usize = 16 << 10;

/// What one attempt is to do.
#[derive(Clone, Copy)]
struct Task<'a> {
    branches: &'a [Uuid],
    action: Action,
    rulings: &'a Rulings,
    /// An earlier attempt has met an obstacle, so this one looks for all that is in the way.
    thorough: bool,
}

/// Undoes `branches`, or for a probe only waits for their fences. Only a lone branch may have `rulings`.
/// After [`Failure::Sql`], `conn` is of no more use.
pub(super) async fn carry_out<DB: Dialect>(
    resource: &Resource<DB>,
    conn: &mut DB::Connection,
    branches: &[Uuid],
    action: Action,
    rulings: &Rulings,
) -> Fallible<Verdict> {
    let _turn = resource.write_turn().await;
    // Even if the obstacle has gone since: the operator may have made up for the branch in another way.
    if rulings.get(&WHOLE_BRANCH) == Some(&Ruling::Keep) {
        return leave_in_place(&mut resource.session(conn, &resource.schema()), branches).await;
    }
    persist(resource, conn, Task { branches, action, rulings, thorough: false }).await
}

async fn persist<DB: Dialect>(
    resource: &Resource<DB>,
    conn: &mut DB::Connection,
    mut task: Task<'_>,
) -> Fallible<Verdict> {
    let mut schema = resource.schema();
    let mut reloads = 0;
    loop {
        let mut outcome = attempt(&mut resource.session(conn, &schema), task).await;
        if task.action == Action::Rollback && matches!(outcome, Ok(Verdict::Done)) {
            // A deferred constraint may yet object.
            let Err(error) = Query::<DB>::raw("COMMIT").run(conn).await else { return outcome };
            outcome = Err(error.into());
        }
        let ended = Query::<DB>::raw("ROLLBACK").run(conn).await.map(drop);
        let again = match &outcome {
            _ if task.branches.len() > 1 => false,
            Err(Failure::Stale) => reloads < MAX_RELOADS,
            // A person is called only after a thorough look, at a fresh schema.
            Err(failure) => obstacle::<DB>(failure).is_some() && !mem::replace(&mut task.thorough, true),
            Ok(_) => false,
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

/// Marks the branches as undone, and undoes nothing.
async fn leave_in_place<DB: Dialect>(session: &mut Session<'_, DB>, branches: &[Uuid]) -> Fallible<Verdict> {
    let end = match DB::claim_undo(session, branches).await {
        Ok(Some(_)) => "COMMIT",
        Ok(None) => "ROLLBACK",
        // The undo table itself is the obstacle, and the operator must be able to pass that too.
        Err(sqlx::Error::Database(error)) if DB::is_permanent(error.as_ref()) => "ROLLBACK",
        Err(error) => return Err(error.into()),
    };
    Query::<DB>::raw(end).run(session.conn).await?;
    Ok(Verdict::Done)
}

async fn attempt<DB: Dialect>(session: &mut Session<'_, DB>, task: Task<'_>) -> Fallible<Verdict> {
    let Some(pending) = DB::claim_undo(session, task.branches).await? else { return Ok(Verdict::Absent) };
    if task.branches.len() > 1 && pending.iter().any(|stored| stored.bytes.len() > MAX_SHARING_BYTES) {
        return Ok(Verdict::Retry);
    }
    if task.action == Action::Rollback {
        let records = pending.into_iter().map(|StoredUndo { format, bytes }| DB::read_undo(format, bytes));
        let records = records.collect::<Result<_, _>>().map_err(|error| Obstacle::new(error.to_string()))?;
        for record in UndoRecord::combine(records) {
            undo(session, &record, task).await?;
        }
    }
    Ok(Verdict::Done)
}

async fn undo<DB: Dialect>(
    session: &mut Session<'_, DB>,
    record: &UndoRecord,
    task: Task<'_>,
) -> Fallible<()> {
    let mut steps = Vec::with_capacity(record.steps.len());
    for step in &record.steps {
        let mut tables = Vec::with_capacity(step.tables.len());
        for recorded in &step.tables {
            tables.push(TableUndo::new(recorded, existing(session, &recorded.name()).await?)?);
        }
        steps.push(tables);
    }
    let mut references = References::default();
    if task.thorough || !task.rulings.is_empty() {
        // Boxed, so that the usual undo's future stays small.
        Box::pin(apply_rulings(session, &mut steps, &mut references, task)).await?;
    }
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
        write(session, restorations).await?;
    }
    references.check(session).await
}

/// Locks every row of the branch, and fails unless each is either as the branch left it or as it was ruled on.
async fn apply_rulings<DB: Dialect>(
    session: &mut Session<'_, DB>,
    steps: &mut [Vec<TableUndo<'_>>],
    references: &mut References,
    task: Task<'_>,
) -> Fallible<()> {
    let mut survey = Survey::new(steps);
    for (table, keys) in survey.lookups() {
        survey.compare(
            &table,
            DB::fetch(session, &table, &table.identity.columns, &keys).await?,
            task.rulings,
        );
    }
    if task.thorough {
        hindrances::find(session, &mut survey).await?;
    }
    let revived = survey.amend(steps)?;
    revived.iter().try_for_each(check_allowed)?;
    references.before_restoring(session, &revived, &[]).await?;
    write(session, revived).await
}

async fn write<DB: Dialect>(
    session: &mut Session<'_, DB>,
    mut restorations: Vec<Restoration>,
) -> Fallible<()> {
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
    Ok(())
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
