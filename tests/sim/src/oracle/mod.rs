//! Judges the promises. It shares no logic with the core: it sees only messages, stored records, and what
//! happens in the databases.

mod ending;
mod log;
mod rows;
mod speech;
mod text;

use std::{collections::BTreeMap, fmt};

use tutti_proto::{Xid, v1::State};
use tutti_tc::core::TxId;

use self::rows::Write;
use crate::at::{DatabaseId, Lock};

/// Numbers branches as their undo rows are written, whether or not they come to be registered.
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
    /// What its caller was told.
    told: Option<State>,
    /// From here on, what the disk says.
    branches: Vec<BranchId>,
    decision: Option<Decision>,
    settled: bool,
}

/// What a branch has done to its database.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Effect {
    Pending,
    Aborted,
    Applied,
    Undone,
}

/// What the disk says of a branch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Stored {
    No,
    Registered,
    Undone,
    Stuck,
}

struct Branch {
    tx: TxNumber,
    db: DatabaseId,
    locks: Vec<Lock>,
    effect: Effect,
    stored: Stored,
    /// The stored decision says that it committed locally.
    known_committed: bool,
    /// An outsider has overwritten its write, or deleted its undo row.
    spoiled: bool,
}

impl Branch {
    fn left_nothing(&self) -> bool {
        matches!(self.effect, Effect::Aborted | Effect::Undone)
    }

    fn conflicts_with(&self, db: DatabaseId, tx: Option<TxNumber>, locks: &[Lock]) -> bool {
        self.db == db && Some(self.tx) != tx && locks.iter().any(|lock| lock.conflicts_with(&self.locks))
    }
}

#[derive(Default)]
pub struct Oracle {
    transactions: Vec<Transaction>,
    numbers: BTreeMap<TxId, TxNumber>,
    branches: Vec<Branch>,
    /// The writes to each row that are not undone, oldest first.
    histories: BTreeMap<(DatabaseId, usize), Vec<Write>>,
    clock_jumped: bool,
}

impl Oracle {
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

    fn needs_attention(&self, tx: TxNumber) -> bool {
        self.branches_of(tx).any(|(_, branch)| branch.stored == Stored::Stuck)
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
