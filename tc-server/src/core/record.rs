//! What the coordinator stores. Tags are part of the stored format: add to them, never reuse one.

use prost::{Message, Oneof, bytes::Bytes};
use tutti_proto::v1::{LockSet, Outcome, RowConflict, Ruling};

use super::{TxId, view::ActionKind};

/// One change to one transaction. Replaying a transaction's records in order rebuilds it.
#[derive(Clone, PartialEq, Message)]
pub struct Record {
    /// The transaction.
    #[prost(sfixed64, tag = "1")]
    pub tx: TxId,
    /// Absent only in a damaged record, or one from a newer release.
    #[prost(oneof = "Change", tags = "2, 3, 4, 5, 6, 7, 8, 9, 10, 11")]
    pub change: Option<Change>,
}

/// The kinds of [`Record`].
#[derive(Clone, PartialEq, Oneof)]
pub enum Change {
    /// Comes first, in the same batch as the first branch.
    #[prost(message, tag = "2")]
    Opened(Opened),
    /// Branches are numbered from zero, in the order of these records.
    #[prost(message, tag = "3")]
    Registered(Registered),
    /// Comes at most once, after the last branch.
    #[prost(message, tag = "4")]
    Decided(Decided),
    /// The branch with this number is undone, and its locks are free; or it is confirmed, committed or delivered.
    #[prost(uint32, tag = "5")]
    Done(u32),
    /// A branch needs a person.
    #[prost(message, tag = "6")]
    Stuck(Stuck),
    /// Comes last: the outcome replaces all else. A transaction with no branch has no other record.
    #[prost(message, tag = "7")]
    Settled(Outcome),
    /// An operator has had such a branch tried again, or passed over.
    #[prost(message, tag = "8")]
    Ruled(Ruled),
    /// An entry of the audit trail. Its id is negative, and has no other record until it is deleted by `Settled`.
    #[prost(message, tag = "9")]
    Audited(Audited),
    /// A branch that cannot be probed has ended its phase one well.
    #[prost(message, tag = "10")]
    Reported(Reported),
    /// An operator has given up this resource: its branches get no more orders.
    #[prost(string, tag = "11")]
    Abandoned(String),
}

/// What `Begin` fixed.
#[derive(Clone, PartialEq, Message)]
#[prost(skip_debug)]
pub struct Opened {
    /// As it was handed out; the coordinator's address may have changed since.
    #[prost(string, tag = "1")]
    pub xid: String,
    /// The caller's name for the transaction.
    #[prost(string, tag = "2")]
    pub name: String,
    /// Needed to decide.
    #[prost(bytes = "vec", tag = "3")]
    pub secret: Vec<u8>,
    /// When it began.
    #[prost(uint64, tag = "4")]
    pub began_unix_ms: u64,
    /// How long it may stay undecided.
    #[prost(uint64, tag = "5")]
    pub timeout_ms: u64,
}

/// Leaves out the secret.
impl std::fmt::Debug for Opened {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Opened").field("xid", &self.xid).field("name", &self.name).finish_non_exhaustive()
    }
}

/// A branch and its locks.
#[derive(Clone, PartialEq, Message)]
pub struct Registered {
    /// The client's UUID for the branch.
    #[prost(bytes = "vec", tag = "1")]
    pub branch_id: Vec<u8>,
    /// The database that it wrote to.
    #[prost(string, tag = "2")]
    pub resource: String,
    /// A [`tutti_proto::v1::Mode`].
    #[prost(int32, tag = "3")]
    pub mode: i32,
    /// The UUID of the client that registered it; empty for a unary call.
    #[prost(bytes = "vec", tag = "4")]
    pub client_id: Vec<u8>,
    /// What it holds.
    #[prost(message, repeated, tag = "5")]
    pub locks: Vec<LockSet>,
    /// The client's `traceparent`, for its orders.
    #[prost(string, tag = "6")]
    pub trace: String,
    /// How long after the transaction began.
    #[prost(uint32, tag = "7")]
    pub after_ms: u32,
    /// For its handler. Never log it.
    #[prost(bytes = "bytes", tag = "8")]
    pub payload: Bytes,
}

/// A report that is stored.
#[derive(Clone, PartialEq, Message)]
pub struct Reported {
    /// The branch's number.
    #[prost(uint32, tag = "1")]
    pub branch: u32,
    /// Replaces that of [`Registered`].
    #[prost(bytes = "bytes", tag = "2")]
    pub payload: Bytes,
}

/// Commit or rollback.
#[derive(Clone, PartialEq, Message)]
pub struct Decided {
    /// False for a rollback.
    #[prost(bool, tag = "1")]
    pub commit: bool,
    /// Why it rolls back.
    #[prost(string, tag = "2")]
    pub reason: String,
    /// It rolls back because its time ran out.
    #[prost(bool, tag = "3")]
    pub timed_out: bool,
    /// The branches not known to have committed locally.
    #[prost(uint32, repeated, tag = "4")]
    pub unreported: Vec<u32>,
    /// How long after the transaction began.
    #[prost(uint32, tag = "5")]
    pub after_ms: u32,
}

/// An order that stopped, or keeps failing.
#[derive(Clone, PartialEq, Message)]
pub struct Stuck {
    /// The branch's number.
    #[prost(uint32, tag = "1")]
    pub branch: u32,
    /// The cause, free of row values.
    #[prost(string, tag = "2")]
    pub message: String,
    /// Row values for an operator. Never log them.
    #[prost(message, repeated, tag = "3")]
    pub conflicts: Vec<RowConflict>,
    /// Random, so that an action can say which difference its operator saw.
    #[prost(fixed64, tag = "4")]
    pub id: u64,
    /// When it was reported.
    #[prost(uint64, tag = "5")]
    pub at_unix_ms: u64,
    /// How many more rows are in the way.
    #[prost(uint64, tag = "6")]
    pub more_conflicts: u64,
    /// Set if the branch can only be kept whole.
    #[prost(bytes = "vec", tag = "7")]
    pub fingerprint: Vec<u8>,
    /// A handler's own words. Never log them.
    #[prost(string, tag = "8")]
    pub detail: String,
    /// The order goes on being retried.
    #[prost(bool, tag = "9")]
    pub failing: bool,
}

/// An operator's answer to a [`Stuck`].
#[derive(Clone, PartialEq, Message)]
pub struct Ruled {
    /// The branch's number.
    #[prost(uint32, tag = "1")]
    pub branch: u32,
    /// They add to the branch's earlier ones. None is a retry, which forgets those.
    #[prost(message, repeated, tag = "2")]
    pub rulings: Vec<Ruling>,
}

/// What an operator did.
#[derive(Clone, PartialEq, Message)]
pub struct Audited {
    /// When.
    #[prost(uint64, tag = "1")]
    pub at_unix_ms: u64,
    /// Who.
    #[prost(string, tag = "2")]
    pub operator: String,
    /// The word of an [`ActionKind`].
    #[prost(string, tag = "3")]
    pub action: String,
    /// The transaction.
    #[prost(string, tag = "4")]
    pub xid: String,
    /// Its name.
    #[prost(string, tag = "5")]
    pub name: String,
    /// The database, if it concerned one.
    #[prost(string, tag = "6")]
    pub resource: String,
    /// What had stopped the undo.
    #[prost(string, tag = "7")]
    pub cause: String,
    /// The operator's own words.
    #[prost(string, tag = "8")]
    pub note: String,
    /// The rows that it applied to. Never log them.
    #[prost(message, repeated, tag = "9")]
    pub rows: Vec<RowConflict>,
    /// That of a branch that was skipped. Never log it.
    #[prost(bytes = "bytes", tag = "10")]
    pub payload: Bytes,
}

impl Audited {
    /// None if the word is not known.
    pub fn kind(&self) -> Option<ActionKind> {
        ActionKind::ALL.iter().find(|(_, word)| *word == self.action).map(|&(kind, _)| kind)
    }
}
