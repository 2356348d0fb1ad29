//! The stored form of a branch's changes. A record describes itself, so it outlives a schema change.

use bytes::Bytes;
use prost::Message;

use super::{Change, Changes, Role, TableName};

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
    #[prost(message, repeated, tag = 5)]
    pub(super) rows: Vec<RecordedRow>,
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

/// An updated row has cells for its identity and its changed columns; any other has them all.
#[derive(Clone, PartialEq, Message)]
pub(super) struct RecordedRow {
    #[prost(bool, tag = 1)]
    pub inserted: bool,
    #[prost(bool, tag = 2)]
    pub deleted: bool,
    #[prost(message, repeated, tag = 3)]
    pub cells: Vec<Cell>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Cell {
    #[prost(uint32, tag = 1)]
    pub column: u32,
    #[prost(bytes = "bytes", optional, tag = 2)]
    pub before: Option<Bytes>,
    #[prost(bytes = "bytes", optional, tag = 3)]
    pub after: Option<Bytes>,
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
        match record.steps.iter().flat_map(|step| &step.tables).find(|table| !table.is_whole()) {
            Some(table) => {
                Err(BadRecord::Damaged(format!("its rows of {} do not fit their columns", table.name())))
            }
            None => Ok(record),
        }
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
        let record = |row: &Change| {
            let differs = |at: usize| table.columns[at].role != Role::Generated && row.alters(&[at]);
            let cell = |at: usize| Cell {
                column: at as u32,
                before: row.before.as_ref().and_then(|image| image[at].clone()),
                after: row.after.as_ref().and_then(|image| image[at].clone()),
            };
            let all = 0..table.columns.len();
            all.clone().any(differs).then(|| RecordedRow {
                inserted: row.before.is_none(),
                deleted: row.after.is_none(),
                cells: all
                    .filter(|at| differs(*at) || table.identity.columns.contains(at))
                    .map(cell)
                    .collect(),
            })
        };
        let rows: Vec<_> = rows.iter().filter_map(record).collect();
        let column = |column: &super::Column| RecordedColumn {
            name: column.name.clone(),
            id: column.id,
            encoding: column.encoding.clone(),
        };
        (!rows.is_empty()).then(|| Self {
            schema: table.name.schema.clone(),
            name: table.name.name.clone(),
            columns: table.columns.iter().map(column).collect(),
            identity: table.identity.columns.iter().map(|&at| at as u32).collect(),
            rows,
        })
    }

    /// The table that was changed.
    pub fn name(&self) -> TableName {
        TableName { schema: self.schema.clone(), name: self.name.clone() }
    }

    fn is_whole(&self) -> bool {
        let fits = |row: &RecordedRow| {
            !(row.inserted && row.deleted)
                && row.cells.iter().all(|cell| (cell.column as usize) < self.columns.len())
                && self.identity.iter().all(|&column| row.cells.iter().any(|cell| cell.column == column))
        };
        !self.identity.is_empty() && !self.rows.is_empty() && self.rows.iter().all(fits)
    }
}
