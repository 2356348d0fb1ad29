//! Runs a statement whose foreign keys may change other rows, which must be imaged before it does.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use sqlx::{AssertSqlSafe, Postgres};
use tutti_sql::{
    Refusal,
    rows::{Action, Change, Changes, ForeignKey, Table, TableName, Value, pick},
};

use super::{
    Session,
    capture::{self, Run},
    catalog, execute,
    plan::{Bound, Spread},
    rows,
};
use crate::{
    cascade::{Cascade, Effect},
    dialect::{Captured, Failure, Fallible, Query},
};

/// How often a statement is run to learn which rows it changes.
const MAX_REHEARSALS: usize = 4;

/// Rows from which a cascade starts: their table, what happens to them, and their identities.
type Source = (Arc<Table>, Effect, Vec<Vec<Value>>);
type Followed = HashMap<(TableName, Effect), HashSet<Vec<Value>>>;

pub(super) async fn run(
    session: &mut Session<'_>,
    bound: &Bound,
    query: &Query<Postgres>,
) -> Fallible<Captured<Postgres>> {
    let mut cascade = Cascade::default();
    let Run { output, mut written, mut locked, frozen } = match (&bound.pin, &bound.spreading[..]) {
        (Some(pin), [Spread { relation, effect, .. }]) => {
            let chosen = query.rewritten(AssertSqlSafe(pin.clone())).run(session.conn).await?;
            cascade
                .follow(session, &relation.table, &rows::images(relation, &chosen)?, effect.clone())
                .await?;
            capture::run(session, bound, query).await?
        }
        (_, []) => {
            let run = capture::run(session, bound, query).await?;
            if let Some((table, ..)) = sources(&run.written).first() {
                let cause = format!("a trigger changed a key of {} that other rows follow", table.name);
                return Err(Refusal::new(cause, "assign the key in the statement itself").into());
            }
            run
        }
        _ => rehearse(session, bound, query, &mut cascade).await?,
    };
    let references = if bound.spreading.is_empty() { Vec::new() } else { new_references(&written) };
    written.iter().try_for_each(check_handover)?;
    cascade.finish(session, &mut written).await?;
    references.iter().try_for_each(|reference| check_untouched(reference, &written))?;
    if frozen && !written.is_empty() {
        catalog::confirm(session, &bound.capture.guard, &written).await?;
    }
    written.append(&mut locked);
    Ok(Captured { output, changes: written })
}

/// Runs the statement in a savepoint, and keeps the first run that sets off only cascades already followed.
async fn rehearse(
    session: &mut Session<'_>,
    bound: &Bound,
    query: &Query<Postgres>,
    cascade: &mut Cascade,
) -> Fallible<Run> {
    let mut followed = Followed::default();
    // With a good forecast there is only one run, and so no gap in any sequence.
    for Spread { relation, effect, forecast } in &bound.spreading {
        let Some(forecast) = forecast else { continue };
        let found = query.rewritten(AssertSqlSafe(forecast.clone())).run(session.conn).await?;
        let table = relation.table.clone();
        let keys = rows::images(relation, &found)?
            .iter()
            .map(|image| pick(image, &table.identity.columns))
            .collect();
        let effect =
            if *effect == Effect::Delete { Effect::Delete } else { Effect::Update(followed_columns(&table)) };
        follow(session, cascade, &mut followed, vec![(table, effect, keys)]).await?;
    }
    let wrote_before = session.wrote;
    for _ in 0..MAX_REHEARSALS {
        execute(session.conn, "SAVEPOINT tutti_rehearsal").await?;
        let unfollowed = match capture::run(session, bound, query).await {
            Ok(run) => {
                let mut sources = sources(&run.written);
                sources.retain_mut(|(table, effect, keys)| {
                    let known = followed.entry((table.name.clone(), effect.clone())).or_default();
                    keys.retain(|key| !known.contains(key));
                    !keys.is_empty()
                });
                if sources.is_empty() {
                    execute(session.conn, "RELEASE tutti_rehearsal").await?;
                    return Ok(run);
                }
                Ok(sources)
            }
            // The local transaction stays failed, as it would without Tutti.
            Err(failure @ Failure::Sql(_)) => return Err(failure),
            Err(failure) => Err(failure),
        };
        execute(session.conn, "ROLLBACK TO tutti_rehearsal; RELEASE tutti_rehearsal").await?;
        session.wrote = wrote_before;
        follow(session, cascade, &mut followed, unfollowed?).await?;
    }
    let cause = "the statement sets off cascades from different rows each time it runs";
    Err(Refusal::new(cause, "choose its rows first, with SELECT … FOR UPDATE").into())
}

async fn follow(
    session: &mut Session<'_>,
    cascade: &mut Cascade,
    followed: &mut Followed,
    sources: Vec<Source>,
) -> Fallible<()> {
    for (table, effect, keys) in sources {
        let images = rows::fetch(session, &table, &table.identity.columns, &keys).await?;
        let known = followed.entry((table.name.clone(), effect.clone())).or_default();
        known.extend(images.iter().map(|image| pick(image, &table.identity.columns)));
        cascade.follow(session, &table, &images, effect).await?;
    }
    Ok(())
}

/// A table, one of its foreign keys, and the values to which a statement has made rows refer.
type NewReferences = (TableName, ForeignKey, HashSet<Vec<Value>>);

fn new_references(written: &[Changes]) -> Vec<NewReferences> {
    let mut references = Vec::new();
    for Changes { table, rows } in written {
        for fk in &table.foreign_keys {
            let images = rows.iter().filter(|row| row.alters(&fk.parts)).filter_map(|row| row.after.as_ref());
            let values = images.map(|image| pick(image, &fk.parts)).filter(|value| !value.contains(&None));
            references.push((table.name.clone(), fk.clone(), values.collect()));
        }
    }
    references
}

/// A foreign key acts after the statement has returned its rows, so it must not act on a reference just made.
fn check_untouched((child, fk, values): &NewReferences, written: &[Changes]) -> Result<(), Refusal> {
    for Changes { table, rows } in written.iter().filter(|changes| changes.table.name == fk.parent) {
        let Some(key) = table.key(&fk.parent_key) else { continue };
        let acts = |row: &&Change| {
            row.alters(&key.columns)
                && if row.after.is_none() { fk.on_delete } else { fk.on_update } != Action::None
        };
        if rows
            .iter()
            .filter(acts)
            .flat_map(|row| &row.before)
            .any(|image| values.contains(&pick(image, &key.parts)))
        {
            let cause = format!(
                "the statement makes a row of {child} refer to a key of {} that it also deletes or changes",
                fk.parent
            );
            return Err(Refusal::new(cause, "do the two in separate statements"));
        }
    }
    Ok(())
}

/// Under `NO ACTION`, rows go on referring to a key that passes from one row to another. The undo takes it from
/// its new holder first, which must not set off the foreign key's other action.
fn check_handover(Changes { table, rows }: &Changes) -> Result<(), Refusal> {
    for referrer in &table.referrers {
        let (on_delete, on_update) = (referrer.on_delete != Action::None, referrer.on_update != Action::None);
        let Some(key) = table.key(&referrer.key).filter(|_| on_delete != on_update) else { continue };
        let acts = |other_image: &Option<_>| if Option::is_none(other_image) { on_delete } else { on_update };
        let altered = || rows.iter().filter(|row| row.alters(&key.columns));
        let left = altered().filter(|row| !acts(&row.after)).flat_map(|row| &row.before);
        let left: HashSet<_> =
            left.map(|image| pick(image, &key.parts)).filter(|value| !value.contains(&None)).collect();
        let mut taken = altered().filter(|row| acts(&row.before)).flat_map(|row| &row.after);
        if !left.is_empty() && taken.any(|image| left.contains(&pick(image, &key.parts))) {
            let cause = format!(
                "the statement hands a key of {} to another row, while {} may refer to it",
                table.name, referrer.table
            );
            return Err(Refusal::new(cause, "free the key and take it in separate statements"));
        }
    }
    Ok(())
}

/// The columns whose change sets off an `ON UPDATE` action.
fn followed_columns(table: &Table) -> Vec<usize> {
    let acting = table.referrers.iter().filter(|referrer| referrer.on_update != Action::None);
    acting.filter_map(|referrer| table.key(&referrer.key)).flat_map(|key| key.columns.clone()).collect()
}

/// The old identities of the rows whose change a foreign key acts on, by table and by kind of change.
fn sources(written: &[Changes]) -> Vec<Source> {
    let mut sources = Vec::new();
    for Changes { table, rows } in written.iter().filter(|changes| !changes.table.referrers.is_empty()) {
        let deletes_spread = table.referrers.iter().any(|referrer| referrer.on_delete != Action::None);
        let columns = followed_columns(table);
        let (mut deleted, mut moved) = (Vec::new(), Vec::new());
        for row in rows {
            match (&row.before, &row.after) {
                (Some(before), None) if deletes_spread => deleted.push(pick(before, &table.identity.columns)),
                (Some(before), Some(_)) if row.alters(&columns) => {
                    moved.push(pick(before, &table.identity.columns))
                }
                _ => {}
            }
        }
        let both = [(Effect::Delete, deleted), (Effect::Update(columns), moved)];
        sources.extend(
            both.into_iter()
                .filter(|(_, keys)| !keys.is_empty())
                .map(|(effect, keys)| (table.clone(), effect, keys)),
        );
    }
    sources
}
