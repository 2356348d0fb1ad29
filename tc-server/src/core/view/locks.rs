//! Locks, and who wants them.

use serde::{Deserialize, Serialize};

use super::State;

/// A lock in a resource.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LockName {
    /// Its table.
    pub table: String,
    /// Empty for a row; otherwise the unique or referenced key whose value this is.
    pub space: String,
    /// A row value, cut short at 256 bytes.
    pub key: Option<String>,
}

/// The query of `GET /api/v1/locks`, whose fields match as those of [`TransactionQuery`](super::TransactionQuery) do.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LockQuery {
    /// A part of the resource's id.
    pub resource: Option<String>,
    /// A part of the table's name.
    pub table: Option<String>,
    /// The key, or the value of one of its columns.
    pub key: Option<String>,
    /// The most to return: 100 by default, and at most 1,000.
    pub limit: Option<usize>,
}

/// `GET /api/v1/locks`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LockList {
    /// Those with the most waiters first.
    pub locks: Vec<Lock>,
    /// How many match.
    pub matched: usize,
    /// The 20 matching rows that were waited for most.
    pub hottest: Vec<HotRow>,
}

/// A lock that is held or wanted.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Lock {
    /// Its database.
    pub resource: String,
    /// Its fields are inlined.
    #[serde(flatten)]
    pub name: LockName,
    /// The first 20 that hold it, or have reserved it.
    pub holders: Vec<Party>,
    /// How many do.
    pub holder_count: usize,
    /// The first 20 in its queue.
    pub waiters: Vec<Party>,
    /// How many wait.
    pub waiter_count: usize,
}

/// Somebody who holds or wants a lock.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Party {
    /// Absent for a write outside any global transaction.
    pub xid: Option<String>,
    /// The transaction's name.
    pub name: String,
    /// The transaction's state.
    pub state: Option<State>,
    /// False if exclusive.
    pub shared: bool,
    /// When a holder's transaction began, or a wait or reservation did.
    pub since_ms: u64,
}

/// A row that has been waited for. It is forgotten after five minutes without a wait.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct HotRow {
    /// Its database.
    pub resource: String,
    /// Its fields are inlined.
    #[serde(flatten)]
    pub name: LockName,
    /// How often.
    pub waits: u64,
    /// The sum of the waits that have ended.
    pub waited_ms: u64,
    /// When the last began.
    pub last_ms: u64,
}
