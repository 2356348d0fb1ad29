//! Tables and their changed rows, the same for every database.

mod change;
mod locks;
mod obstacle;
mod record;
mod survey;
mod table;
#[cfg(test)]
mod tests;
mod undo;
mod untouched;

pub use change::{Change, Changes, Image, Value, pick, show};
pub use locks::{LockSpace, Locks};
pub use obstacle::{
    ColumnConflict, Conflict, Fingerprint, MAX_CONFLICTS, Obstacle, Ruling, Rulings, WHOLE_BRANCH,
};
pub use record::{BadRecord, RecordedStep, RecordedTable, UNDO_FORMAT, UndoRecord};
pub use survey::{Moves, Survey};
pub use table::{Action, Column, Event, ForeignKey, Key, Referrer, Role, Table, TableName};
pub use undo::{Restoration, TableUndo};
