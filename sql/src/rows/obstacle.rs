//! What stops an undo, and what an operator may decide about it.

use foldhash::HashMap;
use sha2::{Digest, Sha256};

use super::{Image, Table, Value, locks::lock_key};

/// The most conflicting rows that one undo reports.
pub const MAX_CONFLICTS: usize = 1000;

pub(super) const CHANGED: &str = "was changed by somebody else";
pub(super) const DELETED: &str = "was deleted by somebody else";
pub(super) const INSERTED: &str = "was inserted by somebody else";

/// Stands for exactly what an operator was shown.
pub type Fingerprint = [u8; 32];

/// What a ruling on the whole branch names, whatever is in its way.
pub const WHOLE_BRANCH: Fingerprint = [0; 32];

/// Different lists give different fingerprints.
pub(super) fn fingerprint<'v>(parts: impl IntoIterator<Item = Option<&'v [u8]>>) -> Fingerprint {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update(part.map_or(0, |bytes| bytes.len() as u64 + 1).to_be_bytes());
        hash.update(part.unwrap_or_default());
    }
    hash.finalize().into()
}

/// What an operator wants done about an obstacle.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ruling {
    /// Leave the row, or the whole branch, as it is.
    Keep,
    /// Put the row's old values back over the outside change.
    Restore,
}

/// The latest ruling on each obstacle.
pub type Rulings = HashMap<Fingerprint, Ruling>;

/// Why an undo must stop and wait for a person.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct Obstacle {
    /// What is in the way. Holds no row value.
    pub cause: String,
    /// The first of the rows concerned.
    pub conflicts: Vec<Conflict>,
    /// How many others there are.
    pub more_conflicts: usize,
}

impl Obstacle {
    /// An obstacle that concerns no particular row.
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), conflicts: Vec::new(), more_conflicts: 0 }
    }

    /// An obstacle made of `conflicts`, if there are any.
    pub fn check(conflicts: impl IntoIterator<Item = Conflict>) -> Result<(), Self> {
        let mut rest = conflicts.into_iter().fuse();
        let conflicts: Vec<_> = rest.by_ref().take(MAX_CONFLICTS).collect();
        let Some(first) = conflicts.first() else { return Ok(()) };
        let cause = format!("a row of {} {}", first.table, first.problem);
        Err(Self { cause, conflicts, more_conflicts: rest.count() })
    }

    /// What a ruling on it names, unless it can be passed row by row.
    pub fn fingerprint(&self) -> Option<Fingerprint> {
        let by_row = self.conflicts.iter().any(|conflict| conflict.fingerprint.is_some());
        (!by_row).then_some(WHOLE_BRANCH)
    }
}

/// A row that stands in the way of an undo.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Conflict {
    /// Its table.
    pub table: String,
    /// Its identity, for a person to read.
    pub key: String,
    /// What was found, completing "a row of the table …".
    pub problem: String,
    /// The columns concerned.
    pub columns: Vec<ColumnConflict>,
    /// What a ruling on this row names. Only a [`Survey`](super::Survey) gives one.
    pub fingerprint: Option<Fingerprint>,
    /// The ruling may be to restore it.
    pub restorable: bool,
}

impl Conflict {
    /// A conflict over a whole row.
    pub fn over(table: &Table, image: &Image, problem: &str) -> Self {
        Self::at(table, &super::pick(image, &table.identity.columns), problem)
    }

    pub(super) fn at(table: &Table, identity: &[Value], problem: &str) -> Self {
        let key = lock_key(identity, &Vec::from_iter(0..identity.len()));
        Self { table: table.name.to_string(), key, problem: problem.to_owned(), ..Self::default() }
    }
}

/// One column of a [`Conflict`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ColumnConflict {
    /// Its name.
    pub column: String,
    /// Its value before the branch.
    pub before: Value,
    /// What the branch wrote.
    pub written: Value,
    /// What it holds now.
    pub now: Value,
}
