//! Turns the rows that a script read into each row's net change.

use std::sync::Arc;

use foldhash::HashMap;

use super::{layout::Layout, packed, script::Step, value::Datum};
use crate::rows::{Change, Changes, Image, Value, pick};

/// What a row of the triggers' log says.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Entry {
    /// A row, as it was at that moment.
    Seen,
    /// A key at which a row has arrived.
    Arrived,
    /// The key that the row seen last is about to take.
    Moving,
}

impl Entry {
    const ALL: [Self; 3] = [Self::Seen, Self::Arrived, Self::Moving];

    pub fn tag(self, table: usize) -> usize {
        table * Self::ALL.len() + self as usize
    }

    fn untag(tag: &Value) -> Option<(Self, usize)> {
        let Datum::Integer(tag) = Datum::decode(tag.as_ref()?)? else { return None };
        Some((Self::ALL[tag as usize % Self::ALL.len()], tag as usize / Self::ALL.len()))
    }
}

/// Gathers a script's rows.
#[derive(Debug)]
pub struct Journal(Vec<Places>);

#[derive(Debug, PartialEq, Eq, Hash)]
enum Place {
    Rowid(i64),
    Key(Box<[Value]>),
}

/// What was and what is at each rowid or primary key of one table.
#[derive(Debug)]
struct Places {
    layout: Arc<Layout>,
    rows: Vec<Change>,
    by_key: HashMap<Place, usize>,
    last_seen: usize,
    moves: Vec<(usize, usize)>,
}

impl Journal {
    /// Starts on a script's tables.
    pub fn new(tables: &[Arc<Layout>]) -> Self {
        let places = |layout: &Arc<Layout>| Places {
            layout: layout.clone(),
            rows: Vec::new(),
            by_key: HashMap::default(),
            last_seen: 0,
            moves: Vec::new(),
        };
        Self(tables.iter().map(places).collect())
    }

    /// Takes one row of a step; `None` if it is not what that step gives.
    pub fn add(&mut self, step: Step, row: Vec<Value>) -> Option<()> {
        let is_packed = match step {
            Step::Before(table) | Step::After(table) | Step::Locked(table) => self.0[table].layout.packs(),
            Step::Log => self.0.iter().all(|places| places.layout.packs()),
            _ => false,
        };
        packed::rows(row, is_packed, |row| self.add_one(step, row))
    }

    fn add_one(&mut self, step: Step, mut row: Vec<Value>) -> Option<()> {
        match step {
            Step::Before(table) => self.0[table].note(Entry::Seen, row),
            Step::After(table) => self.0[table].settle(row),
            Step::Returning => self.0[0].settle(row),
            Step::Locked(table) => {
                self.0[table].note(Entry::Seen, row.clone());
                self.0[table].settle(row);
            }
            Step::Log => {
                let (entry, table) = Entry::untag(row.first()?)?;
                row.remove(0);
                self.0.get_mut(table)?.note(entry, row);
            }
            Step::Guard | Step::Savepoint | Step::Quiet | Step::Statement => {}
        }
        Some(())
    }

    /// Every row that was matched or changed.
    pub fn finish(self) -> Vec<Changes> {
        self.0.into_iter().map(Places::finish).filter(|changes| !changes.rows.is_empty()).collect()
    }
}

impl Places {
    /// The position of the image's key in `rows`, and whether it is new there.
    fn place(&mut self, image: &Image) -> (usize, bool) {
        let next = self.rows.len();
        let place = match image[self.layout.locator[0].0].as_deref().and_then(Datum::decode) {
            Some(Datum::Integer(rowid)) if self.layout.has_rowid() => Place::Rowid(rowid),
            _ => Place::Key(pick(image, &self.layout.table.identity.parts).into()),
        };
        let at = *self.by_key.entry(place).or_insert(next);
        self.rows.extend((at == next).then_some(Change { before: None, after: None }));
        (at, at == next)
    }

    fn note(&mut self, entry: Entry, row: Vec<Value>) {
        let image = self.layout.image(row);
        let (at, is_first) = self.place(&image);
        match entry {
            Entry::Seen if is_first => (self.last_seen, self.rows[at].before) = (at, Some(image)),
            Entry::Seen => self.last_seen = at,
            Entry::Moving => self.moves.push((self.last_seen, at)),
            Entry::Arrived => {}
        }
    }

    fn settle(&mut self, row: Vec<Value>) {
        let image = self.layout.image(row);
        let (at, _) = self.place(&image);
        self.rows[at].after = Some(image);
    }

    fn finish(mut self) -> Changes {
        // A row that moved to a free key stays one row, so that an undo keeps its other columns.
        for (from, to) in self.moves {
            if self.rows[from].after.is_none() && self.rows[to].before.is_none() {
                self.rows[from].after = self.rows[to].after.take();
            }
        }
        self.rows.retain(|row| row.images().next().is_some());
        Changes { table: self.layout.table.clone(), rows: self.rows }
    }
}
