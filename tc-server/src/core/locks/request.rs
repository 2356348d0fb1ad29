//! What is asked of the lock table, and what it answers.

use tutti_proto::v1::LockSet;

use super::{Need, Position, Ticket, TxId};

/// A transaction, or one request made outside any. The younger is the greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(in crate::core) struct Owner {
    pub born: u64,
    /// Zero, which no transaction has, for local work.
    pub tx: TxId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(in crate::core) enum Kind {
    Register,
    Check,
    Reserve,
}

/// The parts of a lock's queue, from the front.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Rank {
    Reserved,
    /// Holds the rows' own locks, so nobody behind could get anywhere by going first.
    InPlace,
    Queued,
}

/// A request's place in one lock's queue.
#[derive(Debug, Clone, Copy)]
pub(super) struct Claim {
    pub rank: Rank,
    pub ticket: Ticket,
    pub owner: Owner,
    pub kind: Kind,
    pub shared: bool,
}

impl Claim {
    pub fn yields_to(&self, other: &Claim) -> bool {
        other.owner != self.owner
            && !(self.shared && other.shared)
            && (other.kind != Kind::Check || self.kind == Kind::Reserve)
    }
}

/// A request for locks.
pub(in crate::core) struct Ask<'a> {
    pub ticket: Ticket,
    pub owner: Owner,
    pub kind: Kind,
    pub waits: bool,
    pub resource: &'a str,
    pub sets: &'a [LockSet],
}

pub(super) struct Request {
    pub rank: Rank,
    pub ticket: Ticket,
    pub owner: Owner,
    pub kind: Kind,
    pub needs: Box<[Need]>,
    /// The need that was last in the way. Starting there keeps repeated attempts linear in keys.
    pub stalled_at: usize,
}

impl Request {
    pub fn claim(&self, need: Need) -> Claim {
        Claim {
            rank: self.rank,
            ticket: self.ticket,
            owner: self.owner,
            kind: self.kind,
            shared: need.shared,
        }
    }
}

/// Who is in the way, and where.
#[derive(Debug, PartialEq)]
pub(in crate::core) struct Obstacle {
    pub owner: Owner,
    pub table: String,
}

/// How a request ends. Only `Reserved` leaves its ticket in the table.
#[derive(Debug, PartialEq)]
pub(in crate::core) enum Answer {
    /// The locks are held until they are given to [`LockTable::release`].
    Held(Box<[Need]>),
    /// Nobody else holds them, once this position is durable.
    Clear(Position),
    Reserved,
    /// A reservation went to a request that waited in place.
    TakenOver,
    Busy(Obstacle),
    Cycle(Obstacle),
    /// The holder's undo needs the row locks that the request waits with.
    HolderRollsBack(Obstacle),
}
