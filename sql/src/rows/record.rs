//! The stored form of a branch's changes. A record describes itself, so it outlives a schema change.

use std::ops::Range;

use bytes::Bytes;
use prost::Message;

use super::{Changes, Event, Role, TableName, Value};

/// The version of the records that this release writes; it is stored beside each one.
pub const UNDO_FORMAT: i32 = 1;

/// A stored record that cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum BadRecord {
    /// Another release wrote it.
    #[error("the undo record has format {0}, and this release reads only format {UNDO_FORMAT}")]
    Format(i32),
    /// It is not what was written.
    #[error("the undo record is damaged: {0}")]
    Damaged(String),
}

/// Everything that one branch changed, oldest statement first.
#[derive(Clone, PartialEq, Message)]
pub struct UndoRecord {
    /// One for each statement that changed something.
    #[prost(message, repeated, tag = 1)]
    pub steps: Vec<RecordedStep>,
}

/// What one statement changed.
#[derive(Clone, PartialEq, Message)]
pub struct RecordedStep {
    /// The statement's own tables first, then those that it reached through foreign keys.
    #[prost(message, repeated, tag = 1)]
    pub tables: Vec<RecordedTable>,
}

/// What one statement changed in one table.
#[derive(Clone, PartialEq, Message)]
pub struct RecordedTable {
    #[prost(string, tag = 1)]
    schema: String,
    #[prost(string, tag = 2)]
    name: String,
    #[prost(message, repeated, tag = 3)]
    pub(super) columns: Vec<RecordedColumn>,
    #[prost(uint32, repeated, tag = 4)]
    pub(super) identity: Vec<u32>,
    // The rows are flat lists, since a message for each would cost more than the statement did.
    /// For each row: [`UPDATED`], [`INSERTED`] or [`DELETED`].
    #[prost(bytes = "vec", tag = 5)]
    events: Vec<u8>,
    /// For each row, how many cells it has.
    #[prost(uint32, repeated, tag = 6)]
    widths: Vec<u32>,
    /// For each cell, its column.
    #[prost(uint32, repeated, tag = 7)]
    cell_columns: Vec<u32>,
    /// For each cell, before and then after: zero for NULL, or else one more than the value's length.
    #[prost(uint64, repeated, tag = 8)]
    lengths: Vec<u64>,
    /// Those values, end to end.
    #[prost(bytes = "bytes", tag = 9)]
    values: Bytes,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct RecordedColumn {
    #[prost(string, tag = 1)]
    pub name: String,
    #[prost(uint32, tag = 2)]
    pub id: u32,
    #[prost(string, tag = 3)]
    pub encoding: String,
}

const UPDATED: u8 = 0;
const INSERTED: u8 = 1;
const DELETED: u8 = 2;

/// An updated row has cells for its identity and its changed columns; any other has them all.
#[derive(Debug)]
pub(super) struct RecordedRow {
    pub inserted: bool,
    pub deleted: bool,
    pub cells: Range<usize>,
    /// Not stored: an operator has ruled that its undo overwrites what is there.
    pub overwrites: bool,
}

#[derive(Debug)]
pub(super) struct Cell<'a> {
    pub column: u32,
    pub before: Option<&'a [u8]>,
    pub after: Option<&'a [u8]>,
}

impl UndoRecord {
    /// The bytes to store, in format [`UNDO_FORMAT`].
    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode_to_vec()
    }

    /// Reads stored bytes, and checks that every position in them is in range.
    pub fn from_bytes(format: i32, bytes: Bytes) -> Result<Self, BadRecord> {
        if format != UNDO_FORMAT {
            return Err(BadRecord::Format(format));
        }
        let record = Self::decode(bytes).map_err(|error| BadRecord::Damaged(error.to_string()))?;
        match record.steps.iter().flat_map(|step| &step.tables).find(|table| table.unpack().is_none()) {
            Some(table) => {
                Err(BadRecord::Damaged(format!("its rows of {} do not fit their columns", table.name())))
            }
            None => Ok(record),
        }
    }

    /// Joins those of `records` that did the same to one row each, as if one statement had done it to them all.
    /// No two of the records may share a row.
    pub fn combine(records: Vec<Self>) -> Vec<Self> {
        let (mut alone, mut joined) = (Vec::new(), Vec::<RecordedTable>::new());
        for mut record in records {
            let only = match &mut record.steps[..] {
                [RecordedStep { tables }] if tables.len() == 1 && tables[0].events.len() == 1 => {
                    tables.remove(0)
                }
                _ => {
                    alone.push(record);
                    continue;
                }
            };
            match joined.iter_mut().find(|others| others.first_change() == only.first_change()) {
                Some(others) => others.append(only),
                None => joined.push(only),
            }
        }
        alone.extend(
            joined.into_iter().map(|table| Self { steps: vec![RecordedStep { tables: vec![table] }] }),
        );
        alone
    }
}

impl RecordedStep {
    /// Records what an undo needs of `changes`, if anything changed.
    pub fn new(changes: &[Changes]) -> Option<Self> {
        let tables: Vec<_> = changes.iter().filter_map(RecordedTable::new).collect();
        (!tables.is_empty()).then_some(Self { tables })
    }

    /// Its size when stored.
    pub fn stored_bytes(&self) -> usize {
        self.encoded_len()
    }
}

impl RecordedTable {
    fn new(Changes { table, rows }: &Changes) -> Option<Self> {
        let mut recorded = Self::default();
        let mut values = Vec::new();
        let all = 0..table.columns.len();
        for row in rows {
            let differs = |at: usize| table.columns[at].role != Role::Generated && row.alters(&[at]);
            if !all.clone().any(differs) {
                continue;
            }
            let first = recorded.cell_columns.len();
            for at in all.clone().filter(|at| table.identity.columns.contains(at) || differs(*at)) {
                recorded.cell_columns.push(at as u32);
                for image in [&row.before, &row.after] {
                    let value = image.as_ref().and_then(|image| image[at].as_deref());
                    recorded.lengths.push(value.map_or(0, |bytes| bytes.len() as u64 + 1));
                    values.extend_from_slice(value.unwrap_or_default());
                }
            }
            recorded.widths.push((recorded.cell_columns.len() - first) as u32);
            recorded.events.push(match row.event() {
                Event::Update => UPDATED,
                Event::Insert => INSERTED,
                Event::Delete => DELETED,
            });
        }
        let column = |column: &super::Column| RecordedColumn {
            name: column.name.clone(),
            id: column.id,
            encoding: column.encoding.clone(),
        };
        (!recorded.events.is_empty()).then(|| Self {
            schema: table.name.schema.clone(),
            name: table.name.name.clone(),
            columns: table.columns.iter().map(column).collect(),
            identity: table.identity.columns.iter().map(|&at| at as u32).collect(),
            values: values.into(),
            ..recorded
        })
    }

    /// What happened to its first row, in which columns of which table.
    fn first_change(&self) -> impl PartialEq {
        let cells = self.widths.first().and_then(|&width| self.cell_columns.get(..width as usize));
        (&self.schema, &self.name, &self.columns, &self.identity, self.events.first(), cells)
    }

    fn append(&mut self, other: Self) {
        self.events.extend(other.events);
        self.widths.extend(other.widths);
        self.cell_columns.extend(other.cell_columns);
        self.lengths.extend(other.lengths);
        self.values = [&self.values[..], &other.values].concat().into();
    }

    /// The table that was changed.
    pub fn name(&self) -> TableName {
        TableName { schema: self.schema.clone(), name: self.name.clone() }
    }

    /// One of its cells' values, to keep.
    pub(super) fn value(&self, bytes: Option<&[u8]>) -> Value {
        bytes.map(|bytes| self.values.slice_ref(bytes))
    }

    /// Its rows and their cells, unless the lists do not fit together.
    pub(super) fn unpack(&self) -> Option<(Vec<RecordedRow>, Vec<Cell<'_>>)> {
        let (mut lengths, mut rest) = (self.lengths.iter(), &self.values[..]);
        let mut value = || match lengths.next()?.checked_sub(1) {
            Some(length) => rest.split_off(..usize::try_from(length).ok()?).map(Some),
            None => Some(None),
        };
        let mut cells = Vec::with_capacity(self.cell_columns.len());
        for &column in &self.cell_columns {
            self.columns.get(column as usize)?;
            cells.push(Cell { column, before: value()?, after: value()? });
        }
        let mut rows = Vec::with_capacity(self.events.len());
        let mut end = 0;
        for (&event, &width) in self.events.iter().zip(&self.widths) {
            let span = end..end + width as usize;
            end = span.end;
            let own = cells.get(span.clone())?;
            let is_named = self.identity.iter().all(|&column| own.iter().any(|cell| cell.column == column));
            (is_named && event <= DELETED).then_some(())?;
            rows.push(RecordedRow {
                inserted: event == INSERTED,
                deleted: event == DELETED,
                cells: span,
                overwrites: false,
            });
        }
        let used_up = lengths.len() == 0 && rest.is_empty() && end == cells.len();
        let complete =
            self.events.len() == self.widths.len() && !rows.is_empty() && !self.identity.is_empty();
        (used_up && complete).then_some((rows, cells))
    }
}
