//! Keeps an undo from breaking, or cascading along, other people's foreign keys.

use foldhash::{HashMap, HashSet};
use tutti_sql::rows::{Action, Conflict, Image, Obstacle, Restoration, TableName, TableUndo, Value, pick};

use super::undo::existing;
use crate::dialect::{Dialect, Fallible, Session};

const REFERS: &str = "refers to a row that would not be there after the undo";

/// Values of foreign keys that may have no parent once the branch is undone.
#[derive(Default)]
pub(super) struct References {
    /// By child table, and position among its foreign keys.
    suspects: HashMap<(TableName, usize), Suspects>,
}

#[derive(Default)]
struct Suspects {
    /// The undo takes these away from the parent. Usually nothing refers to them.
    vanished: HashSet<Vec<Value>>,
    /// The undo puts these back in the child. Usually their parents are there.
    restored: HashSet<Vec<Value>>,
}

/// The values at `columns`, unless one is NULL, since such a key refers to nothing.
pub(super) fn value(image: &Image, columns: &[usize]) -> Option<Vec<Value>> {
    columns.iter().all(|&at| image[at].is_some()).then(|| pick(image, columns))
}

impl References {
    /// Looks at what `step` does to keys, and returns whether its deletions must wait for an `older` step.
    /// A deferred key lets a child be written before its parent, whose removal would cascade to it.
    pub async fn before_restoring<DB: Dialect>(
        &mut self,
        session: &mut Session<'_, DB>,
        step: &[Restoration],
        older: &[Vec<TableUndo<'_>>],
    ) -> Fallible<bool> {
        let mut must_wait = false;
        for restoration in step {
            must_wait |= self.look_at(session, restoration, step, older).await?;
        }
        Ok(must_wait)
    }

    async fn look_at<DB: Dialect>(
        &mut self,
        session: &mut Session<'_, DB>,
        Restoration { table, rows, .. }: &Restoration,
        step: &[Restoration],
        older: &[Vec<TableUndo<'_>>],
    ) -> Fallible<bool> {
        let (mut seen, mut must_wait) = (HashSet::default(), false);
        for referrer in
            table.referrers.iter().filter(|referrer| seen.insert((&referrer.table, &referrer.key)))
        {
            let Some(key) = table.key(&referrer.key) else { continue };
            let altered = || rows.iter().filter(|row| row.before.is_some() && row.alters(&key.columns));
            if altered().next().is_none() {
                continue;
            }
            let child = existing(session, &referrer.table).await?;
            let refers = |(_, fk): &(usize, &tutti_sql::rows::ForeignKey)| {
                fk.parent == table.name && fk.parent_key == key.name
            };
            for (index, fk) in child.foreign_keys.iter().enumerate().filter(refers) {
                // A database that enforces the key needs no help, unless it would act on the children.
                let acts = |deleted: bool| if deleted { fk.on_delete } else { fk.on_update } != Action::None;
                let rows = altered().filter(|row| !DB::UNDO_CHECKS_PARENTS || acts(row.after.is_none()));
                let values: Vec<_> =
                    rows.filter_map(|row| value(row.before.as_ref()?, &key.columns)).collect();
                if !DB::UNDO_CHECKS_PARENTS {
                    self.suspects.entry((child.name.clone(), index)).or_default().vanished.extend(values);
                } else if !values.is_empty() {
                    let mut found = DB::fetch(session, &child, &fk.columns, &values).await?;
                    let in_step =
                        step.iter().filter(|other| !found.is_empty() && other.table.name == child.name);
                    let leaving: HashSet<_> = (in_step.flat_map(|other| &other.rows))
                        .filter(|row| row.alters(&fk.columns))
                        .filter_map(|row| Some(pick(row.before.as_ref()?, &child.identity.columns)))
                        .collect();
                    found.retain(|image| !leaving.contains(&pick(image, &child.identity.columns)));
                    must_wait |= !found.is_empty();
                    let undos = older
                        .iter()
                        .flatten()
                        .filter(|undo| !found.is_empty() && undo.table().name == child.name);
                    let ours: HashSet<_> = undos.flat_map(|undo| undo.keys_written(&fk.columns)).collect();
                    let theirs =
                        found.iter().filter(|image| !ours.contains(&pick(image, &child.identity.columns)));
                    Obstacle::check(theirs.map(|image| Conflict::over(&child, image, REFERS)))?;
                }
            }
        }
        for (index, fk) in table.foreign_keys.iter().enumerate().filter(|_| !DB::UNDO_CHECKS_PARENTS) {
            let altered = rows.iter().filter(|row| row.alters(&fk.columns));
            let values = altered.filter_map(|row| value(row.after.as_ref()?, &fk.columns));
            self.suspects.entry((table.name.clone(), index)).or_default().restored.extend(values);
        }
        Ok(must_wait)
    }

    /// After the last step: makes sure that no row is left without its parent.
    pub async fn check<DB: Dialect>(self, session: &mut Session<'_, DB>) -> Fallible<()> {
        for ((name, index), Suspects { mut vanished, mut restored }) in self.suspects {
            if vanished.is_empty() && restored.is_empty() {
                continue;
            }
            let child = existing(session, &name).await?;
            let Some(fk) = child.foreign_keys.get(index) else { continue };
            let parent = existing(session, &fk.parent).await?;
            let Some(key) = parent.key(&fk.parent_key) else { continue };
            if !restored.is_empty() {
                for image in
                    DB::fetch(session, &parent, &key.columns, &Vec::from_iter(restored.clone())).await?
                {
                    restored.remove(&pick(&image, &key.columns));
                }
            }
            // What is left may only be spelled differently, so compare the rows as the database does.
            vanished.extend(restored);
            if vanished.is_empty() {
                continue;
            }
            let children = DB::fetch(session, &child, &fk.columns, &Vec::from_iter(vanished)).await?;
            if children.is_empty() {
                continue;
            }
            let wanted: HashSet<_> = children.iter().map(|image| pick(image, &fk.columns)).collect();
            let parents = DB::fetch(session, &parent, &key.columns, &Vec::from_iter(wanted)).await?;
            let parents: HashSet<_> = parents.iter().map(|image| pick(image, &key.parts)).collect();
            let orphans = children.iter().filter(|image| !parents.contains(&pick(image, &fk.parts)));
            Obstacle::check(orphans.map(|image| Conflict::over(&child, image, REFERS)))?;
        }
        Ok(())
    }
}
