//! What the coordinator stores. Tags are part of the stored format: add to them, never reuse one.

use prost::{Message, Oneof};
use tutti_proto::v1::{LockSet, Outcome, RowConflict};

use super::TxId;

/// One change to one transaction. Replaying a transaction's records in order rebuilds it.
#[derive(Clone, PartialEq, Message)]
pub struct Record {
    /// The transaction.
    #[prost(sfixed64, tag = "1")]
    pub tx: TxId,
    /// Absent only in a damaged record, or one from a newer release.
    #[prost(oneof = "Change", tags = "2, 3, 4, 5, 6, 7")]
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
    /// The branch with this number is undone, and its locks are free.
    #[prost(uint32, tag = "5")]
    Undone(u32),
    /// A branch's undo needs a person.
    #[prost(message, tag = "6")]
    Stuck(Stuck),
    /// Comes last: the outcome replaces all else. A transaction with no branch has no other record.
    #[prost(message, tag = "7")]
    Settled(Outcome),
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
}

/// An undo that stopped.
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
}
