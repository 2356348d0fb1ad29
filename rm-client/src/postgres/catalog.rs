//! Reads tables and routines as they are needed, and remembers them.

use std::sync::Arc;

use foldhash::HashMap;
use parking_lot::RwLock;
use sqlx::AssertSqlSafe;
use tutti_sql::{
    postgres::{Facts, Guard, Relation, Routines, Sighting, Verdict},
    rows::{Changes, TableName},
    text::{Flavor, Name},
};

use super::{Session, facts};
use crate::dialect::{Failure, Fallible};

/// What has been read of the schema.
#[derive(Default)]
pub struct Catalog {
    relations: RwLock<HashMap<u32, Arc<Relation>>>,
    /// What each spelling named when it was first seen.
    spellings: RwLock<HashMap<String, Arc<Relation>>>,
    routines: RwLock<Routines>,
}

/// Inside a local transaction: looks at what `spelled` names now, and at the routines of `guard`.
pub(super) async fn look(session: &mut Session<'_>, guard: &Guard, spelled: &[String]) -> Fallible<Sighting> {
    let sql = AssertSqlSafe(guard.look(&session.server.home, spelled));
    let rows: Vec<String> = sqlx::query_scalar(sql).fetch_all(&mut *session.conn).await?;
    Ok(Sighting::read(&Facts::read(&rows)?))
}

/// Makes sure, on a connection with a new snapshot, that nothing has changed about the routines of `guard` or
/// the tables `written`. The caller's locks on those keep the answer true.
pub(super) async fn confirm(session: &mut Session<'_>, guard: &Guard, written: &[Changes]) -> Fallible<()> {
    let (mut guard, mut spelled, mut expected) = (guard.clone(), Vec::new(), Vec::new());
    for Changes { table, .. } in written.iter().filter(|changes| !changes.rows.is_empty()) {
        let relation = by_name(session, &table.name).await?.ok_or(Failure::Stale)?;
        guard.add_triggers(&relation);
        spelled.push(table.name.quoted(Flavor::Postgres));
        expected.push(Some((relation.oid, relation.shape)));
    }
    let observers = session.server.observers.as_ref().ok_or(sqlx::Error::PoolClosed)?;
    let sql = guard.look(&session.server.home, &spelled);
    let sighting = Sighting::read(&facts(&mut *observers.acquire().await?, sql).await?);
    if sighting.routines_hold && sighting.tables == expected { Ok(()) } else { Err(Failure::Stale) }
}

/// The table that a statement means by `spelled`, if there is one.
pub(super) async fn by_spelling(session: &mut Session<'_>, spelled: &str) -> Fallible<Option<Arc<Relation>>> {
    if let Some(relation) = session.catalog.spellings.read().get(spelled) {
        return Ok(Some(relation.clone()));
    }
    let sql = Guard::default().look(&session.server.home, &[spelled.to_owned()]);
    let sighting = Sighting::read(&facts(session.conn, sql).await?);
    let Some(&Some((oid, shape))) = sighting.tables.first() else { return Ok(None) };
    let relation = by_number(session, oid, shape).await?;
    Ok(Some(session.catalog.spellings.write().entry(spelled.to_owned()).or_insert(relation).clone()))
}

pub(super) async fn by_name(session: &mut Session<'_>, name: &TableName) -> Fallible<Option<Arc<Relation>>> {
    let relation = by_spelling(session, &name.quoted(Flavor::Postgres)).await?;
    // One that has since become a partition goes by another name.
    Ok(relation.filter(|relation| relation.table.name == *name))
}

/// The table numbered `oid`, which has just been seen with `shape`. Should it change before it is read, the
/// guard of the next statement fails.
pub(super) async fn by_number(session: &mut Session<'_>, oid: u32, shape: i64) -> Fallible<Arc<Relation>> {
    let catalog = session.catalog;
    if let Some(known) = catalog.relations.read().get(&oid) {
        return if known.shape == shape { Ok(known.clone()) } else { Err(Failure::Stale) };
    }
    let facts = facts(session.conn, Facts::of_table(&session.server.home, oid)).await?;
    for call in facts.calls() {
        judge(session, &[call]).await?;
    }
    let relation =
        Arc::new(Relation::new(oid, shape, &facts, &catalog.routines.read()).ok_or(Failure::Stale)?);
    let mut relations = catalog.relations.write();
    // A cascade is followed only along keys that both of their tables know.
    if !relations.values().all(|other| other.agrees_with(&relation)) {
        return Err(Failure::Stale);
    }
    Ok(relations.entry(oid).or_insert(relation).clone())
}

/// Whether `names` lead to a routine that may write. The verdict is never [`Verdict::Unknown`].
pub(super) async fn judge(session: &mut Session<'_>, names: &[(Name, bool)]) -> Fallible<Verdict> {
    loop {
        let verdict = session.catalog.routines.read().judge(names);
        let Verdict::Unknown(unknown) = verdict else { return Ok(verdict) };
        let facts = facts(session.conn, Routines::query(&session.server.home, &unknown)).await?;
        session.catalog.routines.write().learn(&unknown, &facts);
    }
}
