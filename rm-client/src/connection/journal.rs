//! What a local transaction has changed so far, following its savepoints.

use std::sync::Arc;

use sqlx::SqlStr;
use tutti_sql::{
    Refusal,
    rows::{Locks, RecordedStep, Table, UndoRecord},
    text::Control,
};
use tutti_tm::{Context, Scope};
use uuid::Uuid;

use crate::Error;

/// The engine's side of one open local transaction.
pub(crate) struct Journal {
    /// Taken when it began.
    pub scope: Option<Scope>,
    /// The statement that began it.
    pub begin: SqlStr,
    /// The engine began it, for one autocommit text.
    pub implicit: bool,
    /// Nothing has run in it, so it can be begun again unnoticed.
    pub fresh: bool,
    /// The savepoint of a nested transaction that was dropped, and has yet to be rolled back to.
    pub dropped_savepoint: Option<String>,
    /// The branch as which its one statement has stored the undo record.
    pub stored_as: Option<Uuid>,
    /// See [`Session::held_tables`](crate::dialect::Session::held_tables).
    pub held_tables: Vec<Arc<Table>>,
    spoiled: Option<&'static str>,
    entries: Vec<Entry>,
    /// Each with the number of entries before it.
    savepoints: Vec<(String, usize)>,
}

struct Entry {
    locks: Locks,
    step: Option<RecordedStep>,
    /// The size of the record up to and including this step.
    total_bytes: usize,
}

impl Journal {
    pub fn new(scope: Option<Scope>, begin: SqlStr, implicit: bool) -> Self {
        let (entries, savepoints) = Default::default();
        Self {
            scope,
            begin,
            implicit,
            fresh: true,
            dropped_savepoint: None,
            stored_as: None,
            held_tables: Vec::new(),
            spoiled: None,
            entries,
            savepoints,
        }
    }

    /// For the same transaction, begun again.
    pub fn restarted(&self) -> Self {
        Self::new(self.scope.clone(), self.begin.clone(), self.implicit)
    }

    pub fn context(&self) -> Option<&Context> {
        context_of(self.scope.as_ref())
    }

    /// Only going back to a savepoint, or to the start, makes the transaction usable again.
    pub fn spoil(&mut self, cause: &'static str) {
        self.spoiled.get_or_insert(cause);
    }

    pub fn ensure_usable(&self) -> Result<(), Error> {
        self.spoiled.map_or(Ok(()), |cause| Err(Error::Spoiled(cause)))
    }

    pub fn record(
        &mut self,
        locks: Locks,
        step: Option<RecordedStep>,
        max_bytes: usize,
    ) -> Result<(), Refusal> {
        let before = self.entries.last().map_or(0, |entry| entry.total_bytes);
        let total_bytes = before + step.as_ref().map_or(0, RecordedStep::stored_bytes);
        if let Some(table) =
            step.iter().flat_map(|step| &step.tables).next().filter(|_| total_bytes > max_bytes)
        {
            return Err(Refusal::new(
                format!("writing {} takes the undo record past its limit of {max_bytes} bytes", table.name()),
                "split the work into several local transactions, or raise `AtOptions::max_undo_bytes`",
            ));
        }
        self.entries.push(Entry { locks, step, total_bytes });
        Ok(())
    }

    pub fn savepoint_count(&self) -> usize {
        self.savepoints.len()
    }

    /// Takes the savepoints away while a statement on them runs: if it is cancelled, none can be trusted.
    pub fn take_savepoints(&mut self) -> Vec<(String, usize)> {
        std::mem::take(&mut self.savepoints)
    }

    /// Puts them back, and follows the statement if the database carried it out.
    pub fn follow(&mut self, savepoints: Vec<(String, usize)>, done: Option<&Control>) {
        self.savepoints = savepoints;
        match done {
            Some(Control::Savepoint(name)) => self.savepoints.push((name.clone(), self.entries.len())),
            Some(control @ (Control::Release(name) | Control::RollbackTo(name))) => {
                let Some(at) = self.savepoints.iter().rposition(|(known, _)| known == name) else {
                    self.savepoints.clear();
                    return self.spoil("a savepoint could not be followed");
                };
                if matches!(control, Control::Release(_)) {
                    self.savepoints.truncate(at);
                } else {
                    self.entries.truncate(self.savepoints[at].1);
                    self.savepoints.truncate(at + 1);
                    self.held_tables.clear();
                    self.spoiled = None;
                }
            }
            _ => {}
        }
    }

    /// What a commit would lock.
    pub fn locks(&self) -> Locks {
        let mut locks = Locks::default();
        self.entries.iter().for_each(|entry| locks.merge(entry.locks.clone()));
        locks
    }

    /// Empties it, for a commit.
    pub fn take_changes(&mut self) -> (Locks, UndoRecord) {
        let (mut locks, mut record) = (Locks::default(), UndoRecord::default());
        for entry in self.entries.drain(..) {
            locks.merge(entry.locks);
            record.steps.extend(entry.step);
        }
        (locks, record)
    }
}

pub(crate) fn context_of(scope: Option<&Scope>) -> Option<&Context> {
    match scope? {
        Scope::Global(context) => Some(context),
        Scope::Local => None,
    }
}
