//! An open transaction, and what it looks like from outside.

use tutti_proto::v1::{Fault, FaultCode, LockSet, Outcome, State};
use uuid::Uuid;

use super::{
    Caller, Map, Position, SessionId,
    limits::Weight,
    locks::{Need, Owner},
    record::{Decided, Opened, Stuck},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Active,
    /// Asked to commit, and waiting to hear of every branch's local commit. Never stored.
    Closing,
    Committed,
    RollingBack,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Stage {
    Registered,
    Undone,
    Stuck,
    /// Nothing is left of it in its database. Never stored: after a restart the last order is repeated.
    Finished,
}

pub(super) struct Branch {
    pub id: Uuid,
    pub resource: Box<str>,
    pub client: Option<Uuid>,
    /// Where its report would come from; none after a restart.
    pub session: Option<SessionId>,
    pub reported: bool,
    pub stage: Stage,
    pub locks: Box<[Need]>,
}

/// Up to this many branches, a scan finds one faster than an index would.
const FEW_BRANCHES: usize = 16;

pub(super) struct Transaction {
    pub opened: Opened,
    pub owner: Owner,
    pub deadline_ms: u64,
    pub phase: Phase,
    pub reason: String,
    pub timed_out: bool,
    pub branches: Vec<Branch>,
    /// The numbers of the branches beyond the first few.
    numbers: Map<Uuid, u32>,
    /// What its branches count against the limit until it settles, since the store keeps them as long.
    pub lock_bytes: usize,
    pub unreported: usize,
    pub unfinished: usize,
    /// Resources with an undo under way.
    pub undoing: usize,
    pub stuck: Vec<Stuck>,
    /// `Commit` and `Rollback` requests that are not answered yet.
    pub deciders: Vec<Caller>,
    /// Its latest record. Whatever tells of its state waits for this.
    pub position: Position,
}

impl Transaction {
    pub fn new(opened: Opened, owner: Owner, deadline_ms: u64) -> Self {
        Self {
            opened,
            owner,
            deadline_ms,
            phase: Phase::Active,
            reason: String::new(),
            timed_out: false,
            branches: Vec::new(),
            numbers: Map::default(),
            lock_bytes: 0,
            unreported: 0,
            unfinished: 0,
            undoing: 0,
            stuck: Vec::new(),
            deciders: Vec::new(),
            position: 0,
        }
    }

    pub fn is_decided(&self) -> bool {
        matches!(self.phase, Phase::Committed | Phase::RollingBack)
    }

    pub fn add(&mut self, branch: Branch) {
        if self.branches.len() >= FEW_BRANCHES {
            self.numbers.insert(branch.id, self.branches.len() as u32);
        }
        self.branches.push(branch);
        self.unreported += 1;
        self.unfinished += 1;
    }

    /// Counts a new branch, and returns how much that added.
    pub fn weigh(&mut self, resource: &str, sets: &[LockSet]) -> usize {
        let bytes = Weight::of(resource, sets).bytes;
        self.lock_bytes += bytes;
        bytes
    }

    pub fn number_of(&self, id: Uuid) -> Option<u32> {
        let early = self.branches.iter().take(FEW_BRANCHES).position(|branch| branch.id == id);
        early.map(|number| number as u32).or_else(|| self.numbers.get(&id).copied())
    }

    pub fn mark_reported(&mut self, number: u32) {
        if !std::mem::replace(&mut self.branches[number as usize].reported, true) {
            self.unreported -= 1;
        }
    }

    pub fn unreported_branches(&self) -> impl Iterator<Item = (u32, &Branch)> {
        (0..).zip(&self.branches).filter(|(_, branch)| !branch.reported)
    }

    /// The one place where a transaction becomes decided.
    pub fn apply(&mut self, decided: &Decided) {
        assert!(!self.is_decided(), "a transaction is decided once");
        self.phase = if decided.commit { Phase::Committed } else { Phase::RollingBack };
        self.reason.clone_from(&decided.reason);
        self.timed_out = decided.timed_out;
    }

    /// Takes as long for a near miss as for a wild one.
    pub fn has_secret(&self, offered: &[u8]) -> bool {
        let secret = &self.opened.secret;
        offered.len() == secret.len()
            && secret.iter().zip(offered).fold(0, |diff, (a, b)| diff | (a ^ b)) == 0
    }

    pub fn outcome(&self) -> Outcome {
        let (state, reason) = match (self.phase, self.stuck.first()) {
            (Phase::Active | Phase::Closing, _) => (State::Active, String::new()),
            (Phase::Committed, _) => (State::Committed, String::new()),
            (Phase::RollingBack, Some(stuck)) => {
                (State::NeedsAttention, format!("{} (while rolling back: {})", stuck.message, self.reason))
            }
            (Phase::RollingBack, None) if self.undoing > 0 => (State::RollingBack, self.reason.clone()),
            (Phase::RollingBack, None) => (State::RolledBack, self.reason.clone()),
        };
        let settled = self.is_decided() && self.unfinished == 0;
        Outcome { state: state.into(), reason, settled, timed_out: self.timed_out }
    }
}

pub(super) fn unknown() -> Fault {
    let message = "the coordinator has no open transaction with this XID: it has ended or timed out, \
                   or was lost in a restart before it had a branch";
    Fault::new(FaultCode::UnknownTransaction, message)
}

pub(super) fn not_active(outcome: &Outcome) -> Fault {
    let message = match outcome.state() {
        State::Active => "the transaction is committing, and takes no more work".into(),
        State::Committed => "the transaction has already committed".into(),
        _ => format!("the transaction rolls back: {}", outcome.reason),
    };
    Fault::new(FaultCode::NotActive, message)
}
