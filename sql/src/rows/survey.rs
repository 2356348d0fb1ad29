//! Looks at a branch row by row rather than statement by statement, which is how an operator rules on it.

use std::{collections::BTreeMap, sync::Arc};

use foldhash::{HashMap, HashSet};

use super::{
    Change, ColumnConflict, Conflict, Fingerprint, Image, Key, Obstacle, Restoration, Role, Ruling, Rulings,
    Table, TableName, TableUndo, Value,
    obstacle::{CHANGED, DELETED, INSERTED, fingerprint},
    pick,
    undo::Treatment,
};

type Identity = Vec<Value>;

/// How much of a fingerprint's start tells which row it is of, whatever the row holds.
const NAMING_BYTES: usize = 8;
const REVERTED: &str = "was to be kept, but is now as the transaction left it";

/// Every row that a branch wrote, compared with what is there now.
#[derive(Debug, Default)]
pub struct Survey {
    /// In the order of their first writes.
    lives: Vec<Life>,
    /// The life that each recorded row belongs to, by step, table and position.
    places: Vec<Vec<Vec<usize>>>,
}

/// What an undo would do to one table, from first to last.
#[derive(Debug)]
pub struct Moves {
    /// The table.
    pub table: Arc<Table>,
    /// Each row as it is and as it would be, with its number for [`Survey::hinder`].
    pub rows: Vec<(usize, Change)>,
}

/// One row through all of a branch's statements. One that is deleted and inserted again counts as the same.
#[derive(Debug, Default)]
struct Life {
    table: Arc<Table>,
    /// Each identity that it had, in turn.
    identities: Vec<Identity>,
    inserted: bool,
    deleted: bool,
    /// By column, the value before the branch and the last one written.
    cells: BTreeMap<usize, (Value, Value)>,
    /// The cells are enough to insert it.
    complete: bool,
    /// The row that is where the branch left this one.
    now: Option<Image>,
    /// Other people's rows that have one of its former identities.
    intruders: Vec<Image>,
    /// The intruder may be this very row, with a change in a column that confirms its identity.
    disguised: bool,
    ruling: Option<Ruling>,
    /// An operator chose to keep it, perhaps when it had other values.
    was_kept: bool,
    hindrance: Option<String>,
}

impl Survey {
    /// Follows the rows through `steps`, the oldest first.
    pub fn new(steps: &[Vec<TableUndo<'_>>]) -> Self {
        let mut survey = Self::default();
        let (mut living, mut dead) = (HashMap::default(), HashMap::default());
        for step in steps {
            let places = step.iter().map(|undo| survey.follow(undo, &mut living, &mut dead)).collect();
            survey.places.push(places);
        }
        survey
    }

    fn follow<'t>(
        &mut self,
        undo: &'t TableUndo<'_>,
        living: &mut HashMap<(&'t TableName, Identity), usize>,
        dead: &mut HashMap<(&'t TableName, Identity), usize>,
    ) -> Vec<usize> {
        let (table, edits) = (undo.table(), Vec::from_iter(undo.edits()));
        let slot = |identity: &Identity| (&table.name, identity.clone());
        let mut born = |identity: Option<&Identity>, inserted| {
            let identities = Vec::from_iter(identity.cloned());
            self.lives.push(Life { table: table.clone(), identities, inserted, ..Life::default() });
            self.lives.len() - 1
        };
        // Identities may change places within a statement, so all are given up before any is taken.
        let mut places = vec![0; edits.len()];
        for (edit, place) in edits.iter().zip(&mut places) {
            let Some(from) = &edit.from else { continue };
            *place = living.remove(&slot(from)).unwrap_or_else(|| born(Some(from), false));
            dead.extend(edit.to.is_none().then(|| (slot(from), *place)));
        }
        for (edit, place) in edits.iter().zip(&mut places) {
            let Some(to) = &edit.to else { continue };
            if edit.from.is_none() {
                *place = dead.remove(&slot(to)).unwrap_or_else(|| born(None, true));
            }
            living.insert(slot(to), *place);
        }
        let needed = undo.insert_columns();
        let mut edits: Vec<_> = edits.into_iter().zip(&places).collect();
        edits.sort_by_key(|(edit, _)| edit.from.is_none());
        for (edit, &place) in edits {
            let life = &mut self.lives[place];
            life.deleted = edit.to.is_none();
            let moved = edit.to.filter(|to| life.identities.last() != Some(to));
            life.identities.extend(moved);
            for (at, before, after) in edit.cells {
                life.cells.entry(at).or_insert((before, None)).1 = after;
            }
            life.complete =
                needed.iter().all(|at| life.cells.contains_key(at) || table.columns[*at].role != Role::Data);
        }
        places
    }

    /// Each table, with the identities to read for [`compare`](Self::compare).
    pub fn lookups(&self) -> Vec<(Arc<Table>, Vec<Vec<Value>>)> {
        let (mut lookups, mut seen) = (BTreeMap::new(), HashSet::default());
        for Life { table, identities, .. } in &self.lives {
            let (_, wanted) = lookups.entry(&table.name).or_insert_with(|| (table.clone(), Vec::new()));
            wanted
                .extend(identities.iter().filter(|&identity| seen.insert((&table.name, identity))).cloned());
        }
        lookups.into_values().collect()
    }

    /// Takes the rows of `table` as they are now, and the rulings that fit them. They must stay locked.
    pub fn compare(&mut self, table: &Table, found: Vec<Image>, rulings: &Rulings) {
        let mut found: HashMap<_, _> =
            found.into_iter().map(|image| (pick(&image, &table.identity.columns), image)).collect();
        let mut lives: Vec<_> = self.lives.iter_mut().filter(|life| life.table.name == table.name).collect();
        for life in lives.iter_mut().filter(|life| !life.deleted) {
            life.now = life.identities.last().and_then(|identity| found.remove(identity));
        }
        let Key { columns, parts, .. } = &table.identity;
        let is_confirmed = parts.len() < columns.len() && columns.starts_with(parts);
        let lookalikes: HashMap<_, _> = found
            .iter()
            .filter(|_| is_confirmed)
            .map(|(identity, image)| (&identity[..parts.len()], image))
            .collect();
        let kept = rulings.iter().filter(|(_, ruling)| **ruling == Ruling::Keep);
        let kept: HashSet<_> = kept.map(|(fingerprint, _)| &fingerprint[..NAMING_BYTES]).collect();
        for life in lives {
            life.intruders =
                life.identities.iter().filter_map(|identity| found.get(identity).cloned()).collect();
            let last = life.identities.last().filter(|_| life.is_missing());
            if let Some(&image) = last.and_then(|identity| lookalikes.get(identity.get(..parts.len())?)) {
                (life.intruders, life.disguised) = (vec![image.clone()], true);
            }
            let fingerprint = life.fingerprint();
            life.ruling = rulings.get(&fingerprint).copied();
            life.was_kept = kept.contains(&fingerprint[..NAMING_BYTES]);
        }
    }

    /// What would be written if every row that can be restored, and is not kept, were restored.
    pub fn moves(&self) -> BTreeMap<TableName, Moves> {
        let mut moves = BTreeMap::new();
        let may_move =
            |life: &Life| life.ruling != Some(Ruling::Keep) && life.hindrance.is_none() && life.can_go_back();
        for (number, life) in self.lives.iter().enumerate().filter(|(_, life)| may_move(life)) {
            let before = life.shown().cloned();
            let after = (!life.inserted).then(|| life.image(before.as_ref(), |(before, _)| before));
            let table = life.table.clone();
            let moves = moves.entry(table.name.clone()).or_insert(Moves { table, rows: Vec::new() });
            moves.rows.push((number, Change { before, after }));
        }
        moves
    }

    /// Notes that other rows keep one of the [`moves`](Self::moves) from being made. `problem` holds no value.
    pub fn hinder(&mut self, number: usize, problem: String) {
        self.lives[number].hindrance.get_or_insert(problem);
    }

    /// Applies the rulings to the `steps` that it was made of, and returns the rows to insert before those are
    /// undone. It fails if any row still needs a ruling.
    pub fn amend(self, steps: &mut [Vec<TableUndo<'_>>]) -> Result<Vec<Restoration>, Obstacle> {
        Obstacle::check(self.lives.iter().filter(|life| life.treatment().is_none()).map(Life::conflict))?;
        for (step, places) in steps.iter_mut().zip(&self.places) {
            for (undo, places) in step.iter_mut().zip(places) {
                undo.treat(places.iter().filter_map(|&place| self.lives[place].treatment()));
            }
            step.retain(|undo| !undo.is_empty());
        }
        let mut revived = BTreeMap::<_, Restoration>::new();
        let is_revived = |life: &&Life| life.is_missing() && life.treatment() == Some(Treatment::Undo);
        for life in self.lives.iter().filter(is_revived) {
            let table = life.table.clone();
            let insert_columns: Vec<_> =
                table.stored_columns().filter(|at| life.cells.contains_key(at)).collect();
            let restoration = revived.entry((&life.table.name, insert_columns.clone()));
            let rows =
                &mut restoration.or_insert(Restoration { table, insert_columns, rows: Vec::new() }).rows;
            rows.push(Change { before: None, after: Some(life.image(None, |(_, written)| written)) });
        }
        Ok(revived.into_values().collect())
    }
}

impl Life {
    fn is_missing(&self) -> bool {
        !self.deleted && self.now.is_none()
    }

    /// What somebody else has done to it.
    fn finding(&self) -> Option<&'static str> {
        let differs = |now: &Image| {
            self.cells
                .iter()
                .any(|(&at, (_, written))| self.table.columns[at].role == Role::Data && now[at] != *written)
        };
        if !self.intruders.is_empty() {
            Some(if self.disguised { CHANGED } else { INSERTED })
        } else if self.is_missing() {
            Some(DELETED)
        } else {
            self.now.as_ref().is_some_and(differs).then_some(CHANGED)
        }
    }

    /// The row that an operator sees as its present state.
    fn shown(&self) -> Option<&Image> {
        self.intruders.first().or(self.now.as_ref())
    }

    /// Another's row is overwritten only where it has simply taken the place of one that the branch deleted.
    fn can_go_back(&self) -> bool {
        match self.intruders[..] {
            [] => !self.is_missing() || self.inserted || self.complete,
            _ => self.deleted && !self.inserted && self.identities.len() == 1,
        }
    }

    /// What to do with its recorded changes; `None` if an operator has yet to say.
    fn treatment(&self) -> Option<Treatment> {
        match (self.ruling, self.finding()) {
            (Some(Ruling::Keep), _) => Some(Treatment::Skip),
            _ if self.hindrance.is_some() || !self.can_go_back() => None,
            // Undoing it would overwrite a row that the operator expects to stay.
            (None, None) if self.was_kept => None,
            (_, None) => Some(Treatment::Undo),
            (None, Some(_)) => None,
            _ if !self.is_missing() => Some(Treatment::Overwrite),
            _ if self.inserted => Some(Treatment::Skip),
            // It is first put back as the branch left it, since the rows of later statements may refer to it.
            _ => Some(Treatment::Undo),
        }
    }

    /// `base` with one side of the cells written over it.
    fn image(&self, base: Option<&Image>, side: impl Fn(&(Value, Value)) -> &Value) -> Image {
        let width = self.table.columns.len();
        let mut image = base.map_or_else(|| vec![None; width], |base| base[..width].to_vec());
        self.cells.iter().for_each(|(&at, cell)| image[at] = side(cell).clone());
        image
    }

    /// A stamp's present value is left out: it moves with columns that the undo has nothing to do with.
    /// So is a hindrance, which depends on the rulings on other rows.
    fn fingerprint(&self) -> Fingerprint {
        let Table { name, columns, .. } = &*self.table;
        let shape = [self.inserted.into(), self.deleted.into(), self.now.is_some().into()];
        let counts = [self.identities.len(), self.intruders.len()].map(|count| (count as u64).to_be_bytes());
        let mut parts = vec![Some(name.schema.as_bytes()), Some(name.name.as_bytes()), Some(&shape[..])];
        parts.extend([Some(counts.as_flattened()), self.finding().map(str::as_bytes)]);
        parts.extend(self.identities.iter().flatten().map(Option::as_deref));
        for (&at, (before, written)) in &self.cells {
            parts.extend([Some(columns[at].name.as_bytes()), before.as_deref(), written.as_deref()]);
            let present =
                self.now.iter().chain(&self.intruders).filter(|_| columns[at].role != Role::Stamped);
            parts.extend(present.map(|image| image[at].as_deref()));
        }
        let names = [&name.schema, &name.name].map(|name| Some(name.as_bytes()));
        let row =
            fingerprint(names.into_iter().chain(self.identities.iter().flatten().map(Option::as_deref)));
        let mut whole = fingerprint(parts);
        whole[..NAMING_BYTES].copy_from_slice(&row[..NAMING_BYTES]);
        whole
    }

    fn conflict(&self) -> Conflict {
        let (table, shown) = (&self.table, self.shown());
        let column = |(&at, (before, written)): (&usize, &(Value, Value))| ColumnConflict {
            column: table.columns[at].name.clone(),
            before: before.clone(),
            written: written.clone(),
            now: shown.and_then(|now| now[at].clone()),
        };
        let finding = self.finding().or(self.was_kept.then_some(REVERTED));
        let problem = Vec::from_iter(finding.into_iter().chain(self.hindrance.as_deref())).join(", and ");
        let named = match shown {
            Some(image) => Conflict::over(table, image, &problem),
            None => Conflict::at(table, self.identities.last().map_or(&[], Vec::as_slice), &problem),
        };
        Conflict {
            columns: self.cells.iter().map(column).collect(),
            fingerprint: Some(self.fingerprint()),
            restorable: self.hindrance.is_none() && self.can_go_back(),
            ..named
        }
    }
}
