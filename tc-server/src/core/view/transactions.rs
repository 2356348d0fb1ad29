//! Transactions, and what stops them.

use serde::{Deserialize, Serialize};

use super::{ActionKind, BranchState, LockName, Mode, MomentKind, State};

/// The query of `GET /api/v1/transactions`. Whatever is given must match.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct TransactionQuery {
    /// A part of the XID.
    pub xid: Option<String>,
    /// A part of the name, in any letter case.
    pub name: Option<String>,
    /// The state.
    pub state: Option<State>,
    /// A part of the id of a resource that it has a branch in.
    pub resource: Option<String>,
    /// A part of the name of a table that it locks, in any letter case.
    pub table: Option<String>,
    /// The key of a row that it locks, or the value of one of its columns.
    pub key: Option<String>,
    /// Only those that are not settled.
    pub open: bool,
    /// Only those that have a [`Summary::problem`].
    pub problem: bool,
    /// The oldest first, and not the newest.
    pub oldest: bool,
    /// The [`TransactionList::next`] of the page before.
    pub after: Option<u64>,
    /// The most to return: 100 by default, and at most 1,000.
    pub limit: Option<usize>,
}

/// A page of the open transactions and of those that settled last.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TransactionList {
    /// This page.
    pub transactions: Vec<Summary>,
    /// How many match, on all pages.
    pub matched: usize,
    /// Set if there is another page.
    pub next: Option<u64>,
}

/// A transaction in a line.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Summary {
    /// Its id.
    pub xid: String,
    /// What its owner calls it.
    pub name: String,
    /// The service that began it. Not known after a restart.
    pub application: Option<String>,
    /// Where it stands.
    pub state: State,
    /// The decision was to commit, whatever the state.
    pub committed: bool,
    /// Phase two is over.
    pub settled: bool,
    /// Absent if only its outcome is remembered.
    pub began_ms: Option<u64>,
    /// When it was decided.
    pub decided_ms: Option<u64>,
    /// How many branches it has.
    pub branch_count: usize,
    /// What holds it up, if anything. Holds no row value.
    pub problem: Option<String>,
}

/// `GET /api/v1/transactions/{xid}`, and the answer to an action.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Transaction {
    /// Its fields are inlined.
    #[serde(flatten)]
    pub summary: Summary,
    /// Why it rolls back. Of a commit whose outcome alone is remembered, it may tell that a branch was skipped.
    pub reason: String,
    /// When it times out, if it is not decided.
    pub deadline_ms: Option<u64>,
    /// The first 1,000.
    pub branches: Vec<Branch>,
    /// The oldest first.
    pub timeline: Vec<Moment>,
    /// One for each branch that is stuck or failing.
    pub differences: Vec<Difference>,
    /// The first 100 resources that it needs for phase two, and that no connected service serves.
    pub unserved: Vec<Unserved>,
}

/// A resource that a decided transaction cannot settle without, unless it is abandoned.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Unserved {
    /// Its whole id.
    pub resource: String,
    /// The mode of its branches.
    pub mode: Mode,
    /// How many of them are not finished.
    pub branch_count: usize,
    /// What abandoning it would mean, in sentences.
    pub if_abandoned: String,
    /// The caller may do that.
    pub may_abandon: bool,
}

/// One part of a global transaction. Some times are not known after a restart.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Branch {
    /// Counts from one.
    pub number: u32,
    /// Its UUID, and the key of its undo rows.
    pub id: String,
    /// How it is finished.
    pub mode: Mode,
    /// Its database, or its handler.
    pub resource: String,
    /// A connected service serves that.
    pub served: bool,
    /// The service that registered it.
    pub application: Option<String>,
    /// Where it stands.
    pub state: BranchState,
    /// When it took its locks.
    pub registered_ms: u64,
    /// When its local commit was reported.
    pub reported_ms: Option<u64>,
    /// When it had carried out the decision, or was passed over.
    pub finished_ms: Option<u64>,
    /// How many locks it holds, or held.
    pub lock_count: usize,
    /// The first 20 that it holds, or the first 4 that it held.
    pub locks: Vec<LockName>,
}

/// Something that happened to a transaction.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Moment {
    /// When it happened, or began.
    pub at_ms: u64,
    /// When a wait ended, or a failure last came again.
    pub until_ms: Option<u64>,
    /// What kind of thing.
    pub kind: MomentKind,
    /// The [`Branch::number`] that it concerns.
    pub branch: Option<u32>,
    /// In words. Holds no row value.
    pub text: String,
}

/// What stopped a branch's undo, or makes its handler fail.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Difference {
    /// An action must name it. Each attempt that stops gives a new one.
    pub id: String,
    /// The [`Branch::number`].
    pub branch: u32,
    /// The branch's database, or its handler.
    pub resource: String,
    /// Holds no row value.
    pub cause: String,
    /// The branch's mode.
    pub mode: Mode,
    /// What has stopped or fails, such as "the confirm".
    pub work: String,
    /// What `keep` would mean, in sentences. Absent for an AT branch, which is not skipped.
    pub if_skipped: Option<String>,
    /// The order goes on being retried, and the difference goes away if that succeeds.
    pub retrying: bool,
    /// The handler's own error. A row value.
    pub error: Option<String>,
    /// What the handler is given. A row value. Absent too once earlier differences have shown 1 MiB.
    pub payload: Option<String>,
    /// When the rows were read, or the error came.
    pub seen_ms: u64,
    /// The rows in the way.
    pub rows: Option<Vec<Row>>,
    /// How many more are. They are shown once these are dealt with.
    pub more_rows: u64,
    /// It cannot be passed row by row: `keep` leaves all of the branch's changes in place.
    pub whole_branch: bool,
    /// What the caller may do about it. `restore` is here if it fits any row.
    pub actions: Vec<ActionKind>,
}

/// A row that an undo would not overwrite.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Row {
    /// Its table.
    pub table: String,
    /// Its key.
    pub key: String,
    /// What was found, completing "the row …".
    pub problem: String,
    /// Its old values can be put back.
    pub restorable: bool,
    /// The columns that the branch wrote, and those of its key.
    pub columns: Vec<Column>,
}

/// One column of a [`Row`]. An absent value is NULL, or a row that is not there.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Column {
    /// Its name.
    pub name: String,
    /// Before the branch.
    pub before: Option<String>,
    /// What the branch wrote.
    pub written: Option<String>,
    /// What the undo found.
    pub now: Option<String>,
}
