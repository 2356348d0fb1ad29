//! Judges the promises. It shares no logic with the core: it sees only messages, stored records, and what
//! happens in the databases.

mod attention;
mod ending;
mod log;
mod modes;
mod rows;
mod speech;
mod text;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use tutti_proto::{Xid, v1::State};
use tutti_tc::{
    Limits,
    core::{TxId, view::ActionKind},
};

pub use self::attention::Sighting;
use self::rows::Write;
use crate::rm::{DatabaseId, Kind, Lock, Resource};

/// Numbers branches as they start, whether or not they come to be registered.
pub type BranchId = usize;
/// Numbers transactions as they begin.
type TxNumber = usize;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Promise {
    Atomic,
    Truthful,
    Durable,
    Exclusive,
    NewestFirst,
    MessagesLast,
    NoLostWrite,
    NothingLeft,
    NoPanic,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    pub promise: Promise,
    pub detail: String,
}

impl Violation {
    pub fn new(promise: Promise, detail: String) -> Self {
        Self { promise, detail }
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.promise, self.detail)
    }
}

pub type Judgement = Result<(), Violation>;

macro_rules! require {
    ($promise:ident, $holds:expr, $($detail:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err($crate::oracle::Violation::new($crate::oracle::Promise::$promise, format!($($detail)*)));
        }
    };
}
use require;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Decision {
    Commit,
    Rollback,
}

#[derive(Default)]
struct Transaction {
    xid: String,
    id: TxId,
    timeout_ms: u64,
    /// It may time out from the first of these times, and must have by the second.
    deadline: (u64, u64),
    /// It began before the coordinator's latest start.
    restarted: bool,
    /// The running coordinator was asked to commit it in time.
    may_commit: bool,
    /// Somebody gave the coordinator a reason.
    may_roll_back: bool,
    /// When the running coordinator was first asked for a decision.
    asked_ms: Option<u64>,
    /// What operators have asked for.
    actions: Vec<ActionKind>,
    /// What its caller was told.
    told: Option<State>,
    /// From here on, what the disk says.
    branches: Vec<BranchId>,
    decision: Option<Decision>,
    /// When the decision was stored.
    decided_ms: u64,
    /// When a call for attention last ended.
    calmed_ms: Option<u64>,
    settled: bool,
}

/// What a branch has done in fact.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Effect {
    Pending,
    Aborted,
    /// Phase one has ended well. A message has none, and starts here.
    Applied,
    /// Or delivered.
    Confirmed,
    Undone,
}

/// What the disk says of a branch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stored {
    No,
    Registered,
    Done,
    Failing,
    Stuck,
}

struct Branch {
    tx: TxNumber,
    db: DatabaseId,
    kind: Kind,
    locks: Vec<Lock>,
    effect: Effect,
    stored: Stored,
    /// The stored decision says that it committed locally.
    known_committed: bool,
    /// An outsider has overwritten its write or deleted its undo row, or its handler has refused.
    spoiled: bool,
    /// How many orders to carry out the decision it has been sent.
    orders: u32,
    /// From here on, what the disk says.
    has_report: bool,
    has_stopped: bool,
    round: u32,
    /// An operator has let it off its duty.
    skipped: bool,
    abandoned: bool,
}

impl Branch {
    fn resource(&self) -> Resource {
        Resource { db: self.db, kind: self.kind }
    }

    fn conflicts_with(&self, db: DatabaseId, tx: Option<TxNumber>, locks: &[Lock]) -> bool {
        self.db == db && Some(self.tx) != tx && locks.iter().any(|lock| lock.conflicts_with(&self.locks))
    }
}

#[derive(Default)]
pub struct Oracle {
    limits: Limits,
    transactions: Vec<Transaction>,
    numbers: BTreeMap<TxId, TxNumber>,
    branches: Vec<Branch>,
    /// The writes to each row that are not undone, oldest first.
    histories: BTreeMap<(DatabaseId, usize), Vec<Write>>,
    /// The notes in the audit trail.
    audited: BTreeSet<String>,
    clock_jumped: bool,
}

impl Oracle {
    pub fn new(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    fn number(&self, xid: &str) -> Option<TxNumber> {
        self.numbers.get(&Xid::id_of(xid).ok()?).copied()
    }

    fn begun(&self, xid: &str) -> TxNumber {
        self.number(xid).expect("the transaction has begun")
    }

    fn branches_of(&self, tx: TxNumber) -> impl Iterator<Item = (BranchId, &Branch)> {
        self.transactions[tx].branches.iter().map(|&id| (id, &self.branches[id]))
    }

    fn is_committed(&self, tx: TxNumber) -> bool {
        self.transactions[tx].decision == Some(Decision::Commit)
    }

    /// Whether, by the disk, the branch has its global locks.
    fn holds_locks(&self, branch: &Branch) -> bool {
        matches!(branch.stored, Stored::Registered | Stored::Stuck) && !self.is_committed(branch.tx)
    }

    fn holder(&self, db: DatabaseId, tx: Option<TxNumber>, locks: &[Lock]) -> Option<BranchId> {
        self.branches.iter().position(|other| self.holds_locks(other) && other.conflicts_with(db, tx, locks))
    }

    /// Whether another transaction has one of these locks.
    pub fn is_held(&self, db: DatabaseId, xid: Option<&str>, locks: &[Lock]) -> bool {
        self.holder(db, xid.and_then(|xid| self.number(xid)), locks).is_some()
    }

    pub fn xids(&self) -> Vec<String> {
        self.transactions.iter().map(|tx| tx.xid.clone()).collect()
    }

    pub fn clock_jumped(&mut self) {
        self.clock_jumped = true;
    }

    pub fn told(&mut self, xid: &str, state: State) {
        let tx = self.begun(xid);
        self.transactions[tx].told = Some(state);
    }
}
