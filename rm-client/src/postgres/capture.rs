//! Runs a planned statement, after making sure that it was planned for the tables that it names now.

use std::sync::{Arc, atomic::Ordering::Relaxed};

use sqlx::{
    Arguments, AssertSqlSafe, Column, Postgres, Row, Statement as _,
    error::BoxDynError,
    postgres::{PgTypeInfo, types::Oid},
};
use tutti_sql::{
    Refusal,
    postgres::{
        Bystanders, Capture, Columns, Garbled, Moment, OwnUndo, Part, Report, Rewritten, TAKE_REPORT,
    },
    rows::{Change, Changes, Event, pick},
};
use uuid::Uuid;

use super::{
    Session, catalog, execute, hints_at_drift,
    plan::{Bound, Plan, Rows, Way},
    rows, spread,
};
use crate::dialect::{Captured, Driver, Failure, Fallible, Fence, Output, Query};

pub(super) async fn capture(
    session: &mut Session<'_>,
    plan: &Plan,
    query: &Query<Postgres>,
) -> Fallible<Captured<Postgres>> {
    match &plan.0 {
        Way::Rows(rows) => capture_rows(session, rows, query).await,
        Way::Reject(refusal) => Err(reject(session, query, refusal.as_ref()).await),
        Way::Read(guard) => {
            let sighting = catalog::look(session, guard, &[]).await?;
            if !sighting.routines_hold {
                return Err(Failure::Stale);
            }
            if sighting.frozen {
                catalog::confirm(session, guard, &[]).await?;
            }
            let output = query.rewritten(query.sql.clone()).run(session.conn).await?;
            Ok(Captured { output, changes: Vec::new() })
        }
    }
}

/// Has the server check a statement without running it.
async fn reject(session: &mut Session<'_>, query: &Query<Postgres>, refusal: Option<&Refusal>) -> Failure {
    let explain = query.rewritten(AssertSqlSafe(format!("EXPLAIN (ANALYZE false) {}", query.sql.as_str())));
    match (Query { persistent: false, ..explain }).run(session.conn).await {
        Ok(_) => refusal.map_or(Failure::Stale, |refusal| refusal.clone().into()),
        Err(error) => error.into(),
    }
}

async fn capture_rows(
    session: &mut Session<'_>,
    plan: &Rows,
    query: &Query<Postgres>,
) -> Fallible<Captured<Postgres>> {
    // The statement's own guard is enough where a failure of it costs nothing but another run.
    let look_first = plan.suspect.load(Relaxed)
        || !(session.autocommit || plan.first.fails_softly)
        || plan.outline.tables.iter().any(|spelled| session.server.roaming.read().contains(spelled));
    let bound = if look_first { look(session, plan).await? } else { plan.first.clone() };
    let failure = match spread::run(session, &bound, query).await {
        Ok(captured) => return Ok(captured),
        Err(failure) => failure,
    };
    match &failure {
        Failure::Stale if !look_first => {}
        Failure::Sql(error) if hints_at_drift(error) && !look_first => {
            if !session.autocommit {
                plan.suspect.store(true, Relaxed);
                return Err(failure);
            }
            execute(session.conn, "ROLLBACK; BEGIN").await?;
            // Earlier statements of the same text are gone too, so only the engine can start again.
            session.wrote = true;
        }
        _ => return Err(failure),
    }
    let other = look(session, plan).await?;
    match (Arc::ptr_eq(&other, &bound), session.wrote) {
        (true, _) => Err(failure),
        (false, true) => Err(Failure::Stale),
        (false, false) => spread::run(session, &other, query).await,
    }
}

/// The statement for what its names mean now.
async fn look(session: &mut Session<'_>, plan: &Rows) -> Fallible<Arc<Bound>> {
    let (first, spelled) = (&plan.first.capture, &plan.outline.tables);
    let sighting = catalog::look(session, &first.guard, spelled).await?;
    let Some(seen) = sighting.tables.into_iter().collect::<Option<Vec<_>>>() else {
        return Err(Failure::Stale);
    };
    if !sighting.routines_hold {
        return Err(Failure::Stale);
    }
    let bound = plan.bind(session, seen).await?;
    for ((spelled, was), is) in spelled.iter().zip(&first.relations).zip(&bound.capture.relations) {
        if was.table.name.schema != is.table.name.schema {
            session.server.roaming.write().insert(spelled.clone());
        } else if was.oid != is.oid {
            return Err(Failure::Stale);
        }
    }
    plan.suspect.store(false, Relaxed);
    Ok(bound)
}

/// What one run of a statement did, not counting cascades.
pub(super) struct Run {
    pub output: Vec<Output<Postgres>>,
    /// One for each table that it wrote.
    pub written: Vec<Changes>,
    pub locked: Vec<Changes>,
    /// Its guard could not see a change made since the transaction began.
    pub frozen: bool,
}

/// Runs the rewritten statement, and reads its report.
pub(super) async fn run(session: &mut Session<'_>, bound: &Bound, query: &Query<Postgres>) -> Fallible<Run> {
    let capture = &bound.capture;
    let Rewritten { sql, reports, yields, own_undo } = rewritten(session, bound, query).await?;
    let locked = bystanders(session, capture, query, |moment| moment == Moment::Before).await?;
    let statement = match session.fence.zip(own_undo.as_ref()).filter(|_| bound.spreading.is_empty()) {
        Some((fence, own)) if query.arguments.as_ref().map(Arguments::len) == Some(own.arguments) => {
            storing_undo(query, own, fence).map_err(sqlx::Error::Encode)?
        }
        _ => query.rewritten(AssertSqlSafe(sql.clone())),
    };
    let mut output = statement.run(session.conn).await?;
    let writes = capture.parts.iter().any(|part| !part.events.is_empty());
    let wrote_before = session.wrote;
    session.wrote |= writes;
    let mut report = match reports {
        true => rows::report(&output)?,
        false => {
            let text: Option<String> = sqlx::query_scalar(TAKE_REPORT).fetch_one(&mut *session.conn).await?;
            let mut report = Report::default();
            report.read(text.as_deref().filter(|text| !text.is_empty()).ok_or(Garbled)?)?;
            report
        }
    };
    if report.stale {
        if writes && capture.is_gated() && !session.autocommit {
            let sighting = catalog::look(session, &capture.guard, capture.spelled()).await?;
            session.wrote = wrote_before || sighting.acts_on_no_rows;
        }
        return Err(Failure::Stale);
    }
    session.stored_undo = report.stored;
    output.retain(|item| *yields || item.is_left());
    let mut run = Run { output, written: Vec::new(), locked, frozen: report.frozen };
    for (index, part) in capture.parts.iter().enumerate() {
        let mut rows = checked(part, report.take(index))?;
        let table = part.relation.table.clone();
        if part.events.is_empty() {
            run.locked.push(Changes {
                table,
                rows: rows.into_iter().filter_map(|row| row.before).map(Change::matched).collect(),
            });
            continue;
        }
        if part.relation.identity_is_deferrable {
            check_identities(session, part, &rows).await?;
        }
        match run.written.iter_mut().find(|changes| changes.table.name == table.name) {
            Some(changes) => changes.rows.append(&mut rows),
            None => run.written.push(Changes { table, rows }),
        }
    }
    let count = run.written.iter().map(|changes| changes.rows.len()).sum();
    let skipped_some = |moment| matches!(moment, Moment::After(proposed) if proposed != Some(count));
    run.locked.extend(bystanders(session, capture, query, skipped_some).await?);
    Ok(run)
}

fn storing_undo(
    query: &Query<Postgres>,
    own: &OwnUndo,
    fence: Fence,
) -> Result<Query<Postgres>, BoxDynError> {
    let mut query = query.rewritten(AssertSqlSafe(own.sql.clone()));
    let arguments = query.arguments.get_or_insert_default();
    arguments.add(&*fence.branch.simple().encode_lower(&mut Uuid::encode_buffer()))?;
    arguments.add(fence.xid)?;
    arguments.add(&own.heading)?;
    arguments.add(super::idle_ms(fence))?;
    Ok(query)
}

/// Locks the rows that the statement leaves alone, with each of its queries for them that is `due`.
async fn bystanders(
    session: &mut Session<'_>,
    capture: &Capture,
    query: &Query<Postgres>,
    due: impl Fn(Moment) -> bool,
) -> Fallible<Vec<Changes>> {
    let mut locked = Vec::new();
    for Bystanders { relation, sql, moment } in &capture.bystanders {
        if due(*moment) {
            let found = query.rewritten(AssertSqlSafe(sql.clone())).run(session.conn).await?;
            let rows = rows::images(relation, &found)?.into_iter().map(Change::matched).collect();
            locked.push(Changes { table: relation.table.clone(), rows });
        }
    }
    Ok(locked)
}

/// Makes sure that the rows are such as the plan foresaw.
fn checked(part: &Part, mut rows: Vec<Change>) -> Fallible<Vec<Change>> {
    for row in &mut rows {
        if row.images().any(|image| image.len() != part.relation.width()) {
            return Err(Failure::Stale);
        }
        if !part.events.is_empty() && !part.events.contains(&row.event()) {
            return Err(Garbled.into());
        }
        if !part.events.is_empty() {
            part.relation.check_restorable(row)?;
            part.relation.mark_exclusions(row);
        }
    }
    Ok(rows)
}

/// An undo finds rows by their identity after each statement, not only at the commit.
async fn check_identities(session: &mut Session<'_>, part: &Part, rows: &[Change]) -> Fallible<()> {
    let table = &part.relation.table;
    let identity = &table.identity.columns;
    let moved = rows.iter().filter(|row| row.event() != Event::Delete && row.alters(identity));
    let keys: Vec<_> = moved.filter_map(|row| Some(pick(row.after.as_ref()?, identity))).collect();
    let found = rows::fetch(session, table, identity, &keys).await?;
    let distinct: foldhash::HashSet<_> =
        found.iter().map(|image| pick(image, &table.identity.parts)).collect();
    if distinct.len() < found.len() {
        let cause = format!("two rows of {} share their key until the commit", table.name);
        return Err(
            Refusal::new(cause, "move the rows in one statement, or add a key that is not deferred").into()
        );
    }
    Ok(())
}

async fn rewritten<'b>(
    session: &mut Session<'_>,
    bound: &'b Bound,
    query: &Query<Postgres>,
) -> Fallible<&'b Rewritten> {
    // Naming a column that has just been renamed would end the user's local transaction.
    let sparse = session.autocommit || !bound.fails_softly;
    let made = &bound.rewritten[usize::from(sparse)];
    if let Some(rewritten) = made.get() {
        return Ok(rewritten);
    }
    let mut names = Vec::new();
    for columns in bound.capture.columns() {
        names.push(match columns {
            Columns::Known(names) => names,
            Columns::Of(sql) => describe(session, &sql, query).await?,
        });
    }
    let rewritten = bound.capture.rewrite(&names, bound.pin.is_some(), sparse)?;
    Ok(made.get_or_init(|| rewritten))
}

/// The names of the columns of `sql`, when it takes the arguments of `query`.
async fn describe(session: &mut Session<'_>, sql: &str, query: &Query<Postgres>) -> Fallible<Vec<String>> {
    let mut types = Vec::new();
    // sqlx does not tell the types of arguments, so the server is asked.
    let count = query.arguments.as_ref().map_or(0, Arguments::len);
    if count > 0 {
        let list: Vec<_> = (1..=count).map(|n| format!("pg_typeof(${n})")).collect();
        let asked = query.rewritten(AssertSqlSafe(format!("SELECT unnest(ARRAY[{}])::oid", list.join(", "))));
        for row in (Query { persistent: false, ..asked })
            .run(session.conn)
            .await?
            .into_iter()
            .filter_map(|item| item.right())
        {
            types.push(PgTypeInfo::with_oid(row.try_get::<Oid, _>(0)?));
        }
    }
    // The comment keeps sqlx from answering with what it prepared before a schema change.
    let sql = sqlx::SqlSafeStr::into_sql_str(AssertSqlSafe(format!("/* {} */ {sql}", Uuid::new_v4())));
    let statement = Postgres::prepare_with(session.conn, sql, &types).await?;
    Ok(statement.columns().iter().map(|column| column.name().to_owned()).collect())
}
