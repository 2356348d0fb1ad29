//! Finds out which of a branch's rows cannot go back because of other rows, so that an operator can keep just those.
//!
//! This only explains an undo that has failed. What guards the data is the undo's own checks.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use tutti_sql::rows::{Change, Image, MAX_CONFLICTS, Moves, Survey, Table, TableName, Value, pick};

use super::{references::value, undo::existing};
use crate::dialect::{Dialect, Fallible, Session};

/// A row that stays may hold up another in turn. The rest of a longer chain shows after the next ruling.
const MAX_PASSES: usize = 16;

/// A row of the survey, and the value of a key that it takes, gives up or refers to.
type Claim = (usize, Vec<Value>);

pub(super) async fn find<DB: Dialect>(session: &mut Session<'_, DB>, survey: &mut Survey) -> Fallible<()> {
    for _ in 0..MAX_PASSES {
        let all = survey.moves();
        let mut pass = Pass { all: &all, hindered: Vec::new() };
        for moves in all.values() {
            pass.taken_values(session, moves).await?;
            pass.referring_rows(session, moves).await?;
            pass.missing_parents(session, moves).await?;
        }
        if pass.hindered.is_empty() {
            break;
        }
        pass.hindered.into_iter().for_each(|(row, problem)| survey.hinder(row, problem));
    }
    Ok(())
}

struct Pass<'a> {
    all: &'a BTreeMap<TableName, Moves>,
    hindered: Vec<(usize, String)>,
}

impl Pass<'_> {
    async fn taken_values<DB: Dialect>(
        &mut self,
        session: &mut Session<'_, DB>,
        moves: &Moves,
    ) -> Fallible<()> {
        let table = &moves.table;
        for key in table.all_keys().filter(|key| !key.columns.is_empty()) {
            let wanted = claims(moves, &key.columns, |row| &row.after);
            let holders = self.staying(session, table, &key.columns, &wanted).await?;
            // A row that a partial index leaves out has no value in it.
            let collides = |holder: &Image| value(holder, &key.parts).is_some();
            let names = Vec::from_iter(key.columns.iter().map(|&at| &*table.columns[at].name)).join(", ");
            let problem = format!("cannot have its old {names} back, which another row now has");
            self.hinder(&wanted, &problem, |value| {
                holders.get(value).is_some_and(|rows| rows.iter().any(collides))
            });
        }
        Ok(())
    }

    async fn referring_rows<DB: Dialect>(
        &mut self,
        session: &mut Session<'_, DB>,
        moves: &Moves,
    ) -> Fallible<()> {
        let table = &moves.table;
        for referrer in &table.referrers {
            let Some(key) = table.key(&referrer.key) else { continue };
            let vanishing =
                self.unless_restored(claims(moves, &key.columns, |row| &row.before), table, &key.columns);
            if vanishing.is_empty() {
                continue;
            }
            let child = existing(session, &referrer.table).await?;
            let problem = format!("is referred to by rows of {} that the undo would not remove", child.name);
            for fk in
                child.foreign_keys.iter().filter(|fk| fk.parent == table.name && fk.parent_key == key.name)
            {
                let children = self.staying(session, &child, &fk.columns, &vanishing).await?;
                self.hinder(&vanishing, &problem, |value| children.contains_key(value));
            }
        }
        Ok(())
    }

    async fn missing_parents<DB: Dialect>(
        &mut self,
        session: &mut Session<'_, DB>,
        moves: &Moves,
    ) -> Fallible<()> {
        for fk in &moves.table.foreign_keys {
            let wanted = claims(moves, &fk.columns, |row| &row.after);
            if wanted.is_empty() {
                continue;
            }
            let parent = existing(session, &fk.parent).await?;
            let Some(key) = parent.key(&fk.parent_key) else { continue };
            let wanted = self.unless_restored(wanted, &parent, &key.columns);
            let parents = self.staying(session, &parent, &key.columns, &wanted).await?;
            let problem = format!("would refer to a row of {} that is not there", parent.name);
            self.hinder(&wanted, &problem, |value| !parents.contains_key(value));
        }
        Ok(())
    }

    fn hinder(&mut self, claims: &[Claim], problem: &str, fails: impl Fn(&Vec<Value>) -> bool) {
        let failing = claims.iter().filter(|(_, value)| fails(value));
        self.hindered.extend(failing.map(|(row, _)| (*row, problem.to_owned())));
    }

    fn moving(&self, table: &Table) -> impl Iterator<Item = &Change> {
        self.all.get(&table.name).into_iter().flat_map(|moves| &moves.rows).map(|(_, row)| row)
    }

    /// Drops the claims on values that the undo itself puts in `columns`.
    fn unless_restored(&self, mut claims: Vec<Claim>, table: &Table, columns: &[usize]) -> Vec<Claim> {
        let restored: HashSet<_> =
            self.moving(table).filter_map(|row| value(row.after.as_ref()?, columns)).collect();
        claims.retain(|(_, value)| !restored.contains(value));
        claims
    }

    /// By claimed value, the rows that have it in `columns`, and would still have it after the undo.
    async fn staying<DB: Dialect>(
        &self,
        session: &mut Session<'_, DB>,
        table: &Table,
        columns: &[usize],
        claims: &[Claim],
    ) -> Fallible<HashMap<Vec<Value>, Vec<Image>>> {
        let mut staying = HashMap::<_, Vec<_>>::default();
        let values = Vec::from_iter(HashSet::from_iter(claims.iter().map(|(_, value)| value.clone())));
        if values.is_empty() {
            return Ok(staying);
        }
        let identity = |image: &Image| pick(image, &table.identity.columns);
        let leaving = self.moving(table).filter(|row| row.alters(columns));
        let leaving: HashSet<_> = leaving.filter_map(|row| row.before.as_ref().map(identity)).collect();
        let stays = |image: &Image| !leaving.contains(&identity(image));
        for image in DB::fetch(session, table, columns, &values).await?.into_iter().filter(stays) {
            staying.entry(pick(&image, columns)).or_default().push(image);
        }
        // Only the database knows which values are equal though spelled differently.
        let unmatched =
            values.into_iter().filter(|value| !staying.is_empty() && !staying.contains_key(value));
        for value in Vec::from_iter(unmatched.take(MAX_CONFLICTS)) {
            let mut found = DB::fetch(session, table, columns, std::slice::from_ref(&value)).await?;
            found.retain(stays);
            staying.extend((!found.is_empty()).then_some((value, found)));
        }
        Ok(staying)
    }
}

/// One side's values at `columns`, of the rows in which the undo alters those.
fn claims(moves: &Moves, columns: &[usize], side: fn(&Change) -> &Option<Image>) -> Vec<Claim> {
    let altered = moves.rows.iter().filter(|(_, row)| row.alters(columns));
    altered.filter_map(|(number, row)| Some((*number, value(side(row).as_ref()?, columns)?))).collect()
}
