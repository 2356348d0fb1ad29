//! What operators see and ask for: the JSON of the HTTP API, which `docs/api.md` describes.
//!
//! A time is in milliseconds since 1970. A row value is absent for a caller who may not see it.

use serde::{Deserialize, Serialize};

/// Defines the enums, whose JSON words are also their `Display` and their values on the command line.
macro_rules! words {
    ($(#[$doc:meta] $name:ident { $(#[$meaning:meta] $variant:ident = $word:literal,)* })*) => {$(
        #[$doc]
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        pub enum $name { $(#[$meaning] #[serde(rename = $word)] $variant,)* }

        impl $name {
            /// Each value, with its word.
            pub const ALL: &[(Self, &str)] = &[$((Self::$variant, $word)),*];
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(Self::ALL[*self as usize].1)
            }
        }
    )*};
}

words! {
    /// Where a transaction stands.
    State {
        /// It is not decided.
        Active = "active",
        /// It has committed.
        Committed = "committed",
        /// Some branch is not undone yet.
        RollingBack = "rolling_back",
        /// Every branch is undone.
        RolledBack = "rolled_back",
        /// A branch waits for an operator, or its handler keeps failing. See [`Summary::committed`].
        NeedsAttention = "needs_attention",
        /// An operator chose what to keep, and the rest is undone.
        Resolved = "resolved",
    }
    /// How a branch is finished.
    Mode {
        /// SQL that is undone from images.
        At = "at",
        /// A try that is confirmed or cancelled.
        Tcc = "tcc",
        /// A step that is compensated.
        Saga = "saga",
        /// A prepared transaction.
        Xa = "xa",
        /// A message that is delivered after the commit.
        Message = "message",
    }
    /// Where a branch stands.
    BranchState {
        /// Its local commit has not been reported.
        Registered = "registered",
        /// It has committed locally, and waits for the decision.
        Ready = "ready",
        /// Its transaction has committed, and its confirm, XA commit or delivery is to come.
        Committing = "committing",
        /// It has committed, or is delivered.
        Committed = "committed",
        /// Its undo is under way, or waits for that of a newer branch.
        Undoing = "undoing",
        /// It waits for an operator.
        Stuck = "stuck",
        /// Its handler keeps failing, and is still retried.
        Failing = "failing",
        /// It is undone, or is a message that is dropped.
        Undone = "undone",
        /// An operator chose what to keep of it, or skipped it.
        Resolved = "resolved",
    }
    /// What happened at a [`Moment`].
    MomentKind {
        /// The transaction began.
        Began = "began",
        /// It waited for a lock.
        Waited = "waited",
        /// A branch was registered.
        Registered = "registered",
        /// A branch committed locally.
        Reported = "reported",
        /// The commit or the rollback was decided.
        Decided = "decided",
        /// An order failed, and was sent again.
        Failed = "failed",
        /// A branch came to need attention.
        Stuck = "stuck",
        /// An operator acted.
        Acted = "acted",
        /// A branch's phase two ended.
        Finished = "finished",
    }
    /// What an operator can do.
    ActionKind {
        /// Roll back a transaction that is not decided.
        RollBack = "roll_back",
        /// Try a difference's order again, forgetting earlier choices; or send failed orders again at once.
        Retry = "retry",
        /// Leave the rows of a difference as they are now, and undo the rest. A branch that is not AT is skipped.
        Keep = "keep",
        /// Put the old values back over the outside change.
        Restore = "restore",
        /// Finish a transaction without a resource that is gone for good.
        Abandon = "abandon",
        /// Delete an orphan's undo rows or fence row.
        Discard = "discard",
    }
}

impl Mode {
    /// The mode that a resource's id names after its last slash, and whether the resource has a database.
    pub fn of_resource(id: &str) -> (Self, bool) {
        let end = id.rsplit_once('/').map_or("", |(_, end)| end);
        let (word, has_uuid) = end.split_once('-').map_or((end, false), |(word, _)| (word, true));
        Self::ALL.iter().find(|(_, it)| *it == word).map_or((Self::At, true), |&(mode, _)| (mode, has_uuid))
    }
}

/// The body of every refusal.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    /// Names the cause.
    pub error: String,
}

/// `GET /api/v1/overview`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Overview {
    /// The coordinator's release.
    pub version: String,
    /// Its clock.
    pub now_ms: u64,
    /// When it started.
    pub started_ms: u64,
    /// The name of the caller's token or certificate.
    pub caller: String,
    /// `client`, `viewer`, `operator`, or `unchecked` where there are no credentials to check.
    pub role: String,
    /// What it has on its hands.
    pub stats: super::Stats,
    /// One for each second after the query's `since_ms`, for up to 15 minutes. The oldest is first.
    pub samples: Vec<Sample>,
}

/// What happened in about a second. A percentile is absent if nothing was measured.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    /// When it ended.
    pub at_ms: u64,
    /// Commits a second.
    pub committed: f64,
    /// Rollbacks decided a second.
    pub rolled_back: f64,
    /// The median time from begin to decision.
    pub latency_p50_ms: Option<f64>,
    /// Its 99th percentile.
    pub latency_p99_ms: Option<f64>,
    /// Waits for locks that ended, a second.
    pub lock_waits: f64,
    /// The 99th percentile of their length.
    pub lock_wait_p99_ms: Option<f64>,
    /// Transactions that were open at its end.
    pub open: usize,
    /// Requests that were waiting for locks.
    pub waiters: usize,
}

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

/// The body of `POST /api/v1/transactions/{xid}/actions`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Action {
    /// Any but `discard`.
    pub action: ActionKind,
    /// The [`Difference::id`] that was shown. A `retry` without one sends failed orders again.
    pub difference: Option<String>,
    /// For `keep` and `restore`: positions in [`Difference::rows`], from zero. The default is all.
    pub rows: Option<Vec<usize>>,
    /// For `abandon`: the whole id of a resource that no connected service serves.
    pub resource: Option<String>,
    /// Why, in at most 1,024 bytes. Viewers see it.
    pub note: Option<String>,
    /// Who acts. It is stored, as unverified, only where there are no credentials to check.
    pub by: Option<String>,
}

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

/// The query of `GET /api/v1/locks`, whose fields match as those of [`TransactionQuery`] do.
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

/// `GET /api/v1/resources`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Estate {
    /// The connected clients, by name.
    pub services: Vec<Service>,
    /// The databases and handlers that are served, or that orders wait for, by id.
    pub resources: Vec<Resource>,
}

/// A connected client.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Service {
    /// Numbers its connection.
    pub session: u64,
    /// What it calls itself.
    pub application: String,
    /// The name of its token or certificate.
    pub principal: String,
    /// Where it connects from.
    pub peer: String,
    /// When it connected.
    pub since_ms: u64,
    /// The first 100 resources that it serves.
    pub resources: Vec<String>,
}

/// A database, or a handler.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Resource {
    /// Its name and a slash; then its mode unless that is AT, and its database's UUID if it has one.
    pub id: String,
    /// As its id tells.
    pub mode: Mode,
    /// It keeps undo rows or fence rows, and so may have orphans.
    pub has_database: bool,
    /// How many connected clients can finish its branches.
    pub instances: usize,
    /// Orders that they have not answered yet.
    pub orders_sent: usize,
    /// Orders that none of them has room for.
    pub orders_waiting: usize,
}

/// `GET /api/v1/orphans?resource=ID`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct OrphanList {
    /// The resource's. AT has undo rows, and the others have fence rows.
    pub mode: Mode,
    /// Up to 1,000, the oldest first.
    pub orphans: Vec<Orphan>,
    /// There may be more.
    pub more: bool,
}

/// Undo rows, or a fence row, that belong to no open transaction of this coordinator.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Orphan {
    /// The branch's UUID.
    pub branch: String,
    /// Its transaction.
    pub xid: String,
    /// When it was written, by the database's clock.
    pub created_ms: u64,
    /// The branch was undone; in TCC and sagas, had its phase two; in XA, was committed. Otherwise it stands as phase
    /// one left it, which in XA is prepared.
    pub undone: bool,
}

/// The body of `POST /api/v1/orphans/discard`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Discard {
    /// The resource's whole id.
    pub resource: String,
    /// The [`Orphan::branch`].
    pub branch: String,
    /// As in [`Action`].
    pub note: Option<String>,
    /// As in [`Action`].
    pub by: Option<String>,
}

/// The query of `GET /api/v1/audit`.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AuditQuery {
    /// A part of the XID.
    pub xid: Option<String>,
    /// The [`AuditList::next`] of the page before.
    pub after: Option<u64>,
    /// The most to return: 100 by default, and at most 1,000.
    pub limit: Option<usize>,
}

/// A page of what operators have done.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AuditList {
    /// The newest first.
    pub entries: Vec<AuditEntry>,
    /// Set if there is another page.
    pub next: Option<u64>,
}

/// One action of an operator.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AuditEntry {
    /// When.
    pub at_ms: u64,
    /// Who.
    pub operator: String,
    /// What.
    pub action: ActionKind,
    /// The transaction.
    pub xid: String,
    /// Its name.
    pub name: String,
    /// It was a `keep` in a resource that is not AT.
    pub skipped: bool,
    /// The database or handler, if it concerned one.
    pub resource: Option<String>,
    /// Why the branch needed attention.
    pub cause: String,
    /// The operator's own words.
    pub note: String,
    /// That of a branch that was skipped. A row value.
    pub payload: Option<String>,
    /// The rows that it applied to, as they were shown.
    pub rows: Option<Vec<Row>>,
}

#[cfg(test)]
mod tests {
    use super::Mode;

    #[test]
    fn a_resource_id_tells_its_mode() {
        let uuid = "0198a2c4-7b1e-4c3a-9d55-0e6f1a2b3c4d";
        for (id, expected) in [
            ("accounts/$", (Mode::At, true)),
            ("saga/tcc/$", (Mode::At, true)),
            ("message", (Mode::At, true)),
            ("accounts/xa-$", (Mode::Xa, true)),
            ("reserve-stock/tcc-$", (Mode::Tcc, true)),
            ("reserve-stock/tcc", (Mode::Tcc, false)),
            ("book/saga-$", (Mode::Saga, true)),
            ("book/saga", (Mode::Saga, false)),
            ("ship/message", (Mode::Message, false)),
        ] {
            assert_eq!(Mode::of_resource(&id.replace('$', uuid)), expected, "{id}");
        }
    }
}
