//! Compares recorded changes with the rows as they are now, and works out what to write.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use smallvec::SmallVec;

use super::{
    Change, ColumnConflict, Conflict, Image, Key, Obstacle, RecordedTable, Role, Table, Value,
    obstacle::{CHANGED, DELETED, INSERTED},
    pick,
    record::{Cell, RecordedColumn, RecordedRow},
};

/// A row's identity, borrowed: an undo compares as many as it has rows.
type RowKey<'a> = SmallVec<Option<&'a [u8]>, 2>;

/// What one statement did to one row.
pub(super) struct Edit {
    /// Its identity before, unless it was inserted.
    pub from: Option<Vec<Value>>,
    /// Its identity after, unless it was deleted.
    pub to: Option<Vec<Value>>,
    /// A column's position now, and its values before and after.
    pub cells: Vec<(usize, Value, Value)>,
}

/// What becomes of an [`Edit`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Treatment {
    Undo,
    /// It is undone even though the row has other values now.
    Overwrite,
    Skip,
}

/// The writes that undo one statement in one table.
#[derive(Debug, Clone)]
pub struct Restoration {
    /// The table as it is now.
    pub table: Arc<Table>,
    /// The columns to name when inserting a row. Any other was added since, and takes its default.
    pub insert_columns: Vec<usize>,
    /// Newest first. `before` is the whole row as it is now, and `after` is the whole row as it must
    /// become, though without probes, and with nothing new in its generated columns.
    pub rows: Vec<Change>,
}

impl Restoration {
    /// The identities of the rows that must exist afterwards.
    pub fn restored_keys(&self) -> Vec<Vec<Value>> {
        self.restored().map(|image| pick(image, &self.table.identity.columns)).collect()
    }

    fn restored(&self) -> impl Iterator<Item = &Image> {
        self.rows.iter().filter_map(|row| row.after.as_ref())
    }

    /// Checks the rows read back by [`restored_keys`](Self::restored_keys).
    pub fn verify(&self, found: &[Image]) -> Result<(), Obstacle> {
        let table = &self.table;
        let found: HashMap<_, _> = found.iter().map(|image| (identity_of(table, image), image)).collect();
        let data: Vec<_> =
            self.insert_columns.iter().copied().filter(|&at| table.columns[at].role == Role::Data).collect();
        let wrong = self.restored().filter(|wanted| {
            let found = found.get(&identity_of(table, wanted));
            found.is_none_or(|found| data.iter().any(|&at| found[at] != wanted[at]))
        });
        Obstacle::check(wrong.map(|image| Conflict::over(table, image, "does not take its old values back")))
    }
}

/// A recorded change, matched column by column with its table as that is now.
#[derive(Debug)]
pub struct TableUndo<'a> {
    recorded: &'a RecordedTable,
    table: Arc<Table>,
    /// For each recorded column, its position now; `None` if it was dropped.
    positions: Vec<Option<usize>>,
    /// The recorded columns that make up the table's identity.
    identity: Vec<u32>,
    rows: Vec<RecordedRow>,
    cells: Vec<Cell<'a>>,
}

impl<'a> TableUndo<'a> {
    /// Fails if the schema has changed so that the record's meaning is in doubt.
    pub fn new(recorded: &'a RecordedTable, mut table: Arc<Table>) -> Result<Self, Obstacle> {
        let name = table.name.clone();
        let changed = |what: String| Obstacle::new(format!("{what} of {name} changed after the write"));
        let is_new = |name: &str| recorded.columns.iter().all(|column| column.name != name);
        let positions: Vec<_> = (recorded.columns.iter())
            .map(|old| {
                let renamed = |new: &super::Column| old.id != 0 && new.id == old.id && is_new(&new.name);
                table.column(&old.name).or_else(|| table.columns.iter().position(renamed))
            })
            .collect();
        // The column lives on under a new name, or under that of the one that now has its own.
        let lost_its_name = |old: &RecordedColumn, namesake: &super::Column| {
            let former = recorded.columns.iter().find(|other| other.id == namesake.id);
            let is_it = |new: &super::Column| {
                new.id == old.id && (is_new(&new.name) || former.is_some_and(|other| other.name == new.name))
            };
            old.id != namesake.id && table.columns.iter().any(is_it)
        };
        let has_new_columns = positions.iter().flatten().count() < table.columns.len();
        let damaged = || Obstacle::new(format!("the undo record of {name} is damaged"));
        let (rows, cells) = recorded.unpack().ok_or_else(damaged)?;
        let mut used = vec![false; recorded.columns.len()];
        cells.iter().for_each(|cell| used[cell.column as usize] = true);
        for (at, old) in recorded.columns.iter().enumerate().filter(|(at, _)| used[*at]) {
            match positions[at] {
                Some(now) if table.columns[now].encoding != old.encoding => {
                    return Err(changed(format!("the type of column {}", old.name)));
                }
                Some(now) if lost_its_name(old, &table.columns[now]) => {
                    return Err(changed(format!("column {}", old.name)));
                }
                // With nothing to follow it by, it may have been renamed rather than dropped.
                None if old.id == 0 && has_new_columns => {
                    return Err(changed(format!("column {}", old.name)));
                }
                _ => {}
            }
        }
        let mut identity = recorded.identity.clone();
        // Columns beyond the identity's parts only confirm that it is the same row, so they may come and go.
        if table.identity.parts.len() < table.identity.columns.len() {
            identity.retain(|&at| positions[at as usize].is_some());
            let Key { columns, parts, .. } = &mut Arc::make_mut(&mut table).identity;
            columns.retain(|at| parts.contains(at) || positions.contains(&Some(*at)));
        }
        let now = table.identity.columns.iter().copied().map(Some);
        if !identity.iter().map(|&at| positions[at as usize]).eq(now) {
            return Err(changed("the primary key".to_owned()));
        }
        Ok(Self { recorded, table, positions, identity, rows, cells })
    }

    /// The table as it is now.
    pub fn table(&self) -> &Arc<Table> {
        &self.table
    }

    /// The identities that the statement left or vacated: the rows to read for [`plan`](Self::plan).
    pub fn keys(&self) -> Vec<Vec<Value>> {
        let left = || self.rows.iter().filter_map(|row| self.key_after(row));
        let mut vacated: Vec<_> = self.rows.iter().filter_map(|row| self.key_vacated(row)).collect();
        if !vacated.is_empty() {
            let taken: HashSet<_> = left().collect();
            vacated.retain(|key| !taken.contains(key));
        }
        left().chain(vacated).map(|key| self.owned(&key)).collect()
    }

    /// The identities of the rows that the statement inserted, or in which it changed one of `columns`.
    pub fn keys_written(&self, columns: &[usize]) -> impl Iterator<Item = Vec<Value>> {
        let writes = move |row: &&RecordedRow| {
            row.inserted
                || self.cells(row).any(|(at, cell)| columns.contains(&at) && cell.before != cell.after)
        };
        self.rows.iter().filter(writes).filter_map(|row| Some(self.owned(&self.key_after(row)?)))
    }

    pub(super) fn edits(&self) -> impl Iterator<Item = Edit> {
        let value = |bytes| self.recorded.value(bytes);
        self.rows.iter().map(move |row| Edit {
            from: (!row.inserted).then(|| self.owned(&self.key(row, |cell| cell.before))),
            to: self.key_after(row).map(|key| self.owned(&key)),
            cells: self.cells(row).map(|(at, cell)| (at, value(cell.before), value(cell.after))).collect(),
        })
    }

    /// Takes one treatment for each of the [`edits`](Self::edits).
    pub(super) fn treat(&mut self, mut treatments: impl Iterator<Item = Treatment>) {
        self.rows.retain_mut(|row| {
            let treatment = treatments.next();
            row.overwrites = treatment == Some(Treatment::Overwrite);
            treatment != Some(Treatment::Skip)
        });
    }

    pub(super) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    pub(super) fn insert_columns(&self) -> Vec<usize> {
        self.table.stored_columns().filter(|&at| self.positions.contains(&Some(at))).collect()
    }

    /// The identity that the row had, if it has it no longer.
    fn key_vacated(&self, row: &RecordedRow) -> Option<RowKey<'a>> {
        let before = (!row.inserted).then(|| self.key(row, |cell| cell.before));
        before.filter(|before| self.key_after(row).as_ref() != Some(before))
    }

    fn key_after(&self, row: &RecordedRow) -> Option<RowKey<'a>> {
        (!row.deleted).then(|| self.key(row, |cell| cell.after))
    }

    fn key(&self, row: &RecordedRow, side: impl Fn(&Cell<'a>) -> Option<&'a [u8]>) -> RowKey<'a> {
        let cells = &self.cells[row.cells.clone()];
        self.identity.iter().map(|&column| side(cells.iter().find(|cell| cell.column == column)?)).collect()
    }

    fn owned(&self, key: &RowKey) -> Vec<Value> {
        key.iter().map(|&part| self.recorded.value(part)).collect()
    }

    fn cells(&self, row: &RecordedRow) -> impl Iterator<Item = (usize, &Cell<'a>)> + use<'_, 'a> {
        let cells = self.cells[row.cells.clone()].iter();
        cells.filter_map(|cell| Some((self.positions[cell.column as usize]?, cell)))
    }

    /// Decides what to write, given the rows that [`keys`](Self::keys) name now.
    pub fn plan(&self, mut current: Vec<Image>) -> Result<Restoration, Obstacle> {
        let table = &self.table;
        let mut rows = Vec::with_capacity(self.rows.len());
        for (row, at) in self.compare(&current)? {
            let now = at.map(|at| std::mem::take(&mut current[at]));
            let change =
                Change { after: (!row.inserted).then(|| self.restored(row, now.as_ref())), before: now };
            rows.extend((0..table.columns.len()).any(|at| change.alters(&[at])).then_some(change));
        }
        Ok(Restoration { table: table.clone(), insert_columns: self.insert_columns(), rows })
    }

    /// Each recorded row, newest first, with its place in `current`; if all are as the statement left them.
    fn compare(&self, current: &[Image]) -> Result<Vec<(&RecordedRow, Option<usize>)>, Obstacle> {
        let mut places: HashMap<_, _> =
            current.iter().map(|image| identity_of(&self.table, image)).zip(0..).collect();
        let target = |row: &RecordedRow| {
            self.key_after(row).or_else(|| self.key_vacated(row).filter(|_| row.overwrites))
        };
        let place = |row| (row, target(row).and_then(|key| places.remove(&key[..])));
        let rows: Vec<(_, Option<usize>)> = self.rows.iter().rev().map(place).collect();
        // What is left was not written by the statement, yet has an identity that it vacated.
        let in_the_way = |row| self.key_vacated(row).and_then(|key| Some(&current[*places.get(&key[..])?]));
        let differs = |row, now: &Image| {
            self.cells(row).any(|(at, cell)| self.is_data(at) && now[at].as_deref() != cell.after)
        };
        Obstacle::check(rows.iter().filter_map(|&(row, at)| {
            match (at.map(|at| &current[at]), in_the_way(row)) {
                (None, _) if !row.deleted => Some(self.conflict(row, None, DELETED)),
                (_, Some(other)) => Some(self.conflict(row, Some(other), INSERTED)),
                (Some(now), None) if !row.overwrites && differs(row, now) => {
                    Some(self.conflict(row, Some(now), CHANGED))
                }
                _ => None,
            }
        }))?;
        Ok(rows)
    }

    fn is_data(&self, at: usize) -> bool {
        self.table.columns[at].role == Role::Data
    }

    fn restored(&self, row: &RecordedRow, now: Option<&Image>) -> Image {
        let width = self.table.columns.len();
        let mut image = now.map_or_else(|| vec![None; width], |now| now[..width].to_vec());
        // A stamp that has moved on since belongs to a later change, and stays.
        let is_ours = |(at, cell): &(usize, &Cell)| {
            (row.overwrites && (row.deleted || self.is_data(*at)))
                || now.is_none_or(|now| cell.before != cell.after && now[*at].as_deref() == cell.after)
        };
        for (at, cell) in self.cells(row).filter(is_ours) {
            image[at] = self.recorded.value(cell.before);
        }
        image
    }

    fn conflict(&self, row: &RecordedRow, now: Option<&Image>, problem: &'static str) -> Conflict {
        let column = |(at, cell): (usize, &Cell)| ColumnConflict {
            column: self.table.columns[at].name.clone(),
            before: self.recorded.value(cell.before),
            written: self.recorded.value(cell.after),
            now: now.and_then(|now| now[at].clone()),
        };
        let key = self.owned(&self.key_after(row).or_else(|| self.key_vacated(row)).unwrap_or_default());
        Conflict {
            columns: self.cells(row).map(column).collect(),
            ..Conflict::at(&self.table, &key, problem)
        }
    }
}

fn identity_of<'i>(table: &Table, image: &'i Image) -> RowKey<'i> {
    table.identity.columns.iter().map(|&at| image[at].as_deref()).collect()
}
