//! An open transaction, and what it looks like from outside.

use std::{ops::Range, sync::Arc};

use prost::bytes::Bytes;
use smallvec::SmallVec;
use tutti_proto::v1::{Fault, FaultCode, Mode, Outcome, Ruling, State};
use uuid::Uuid;

use super::{
    Caller, Map, Position, SessionId,
    history::{Incident, LockLabel, REMEMBERED_LOCKS},
    limits::Weight,
    locks::{LockTable, Need, Owner},
    record::{Decided, Opened, Registered, Reported, Stuck},
    view,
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
    /// Its handler keeps failing, and is still retried.
    Failing,
    Stuck,
    /// It has carried out the decision, and is to be forgotten.
    Done,
    /// Nothing is left of it in its database. Never stored: after a restart the last order is repeated.
    Finished,
}

impl Stage {
    /// It has yet to carry out the decision.
    pub fn is_pending(self) -> bool {
        self.is_due() || self == Self::Stuck
    }

    /// The same, and it waits for no operator.
    pub fn is_due(self) -> bool {
        matches!(self, Self::Registered | Self::Failing)
    }
}

pub(super) struct Branch {
    pub id: Uuid,
    pub mode: Mode,
    pub payload: Bytes,
    pub resource: Box<str>,
    pub client: Option<Uuid>,
    /// Where its report would come from; none after a restart.
    pub session: Option<SessionId>,
    pub reported: bool,
    pub stage: Stage,
    pub locks: Box<[Need]>,
    pub trace: Box<str>,
    pub review: Option<Box<Review>>,
    // The rest is only shown to operators. Times count from the transaction's beginning.
    pub application: Option<Arc<str>>,
    pub lock_count: u32,
    pub freed: SmallVec<LockLabel, 1>,
    pub registered_after_ms: u32,
    pub reported_after_ms: Option<u32>,
    pub finished_after_ms: Option<u32>,
}

/// What operators have decided about a branch.
#[derive(Default)]
pub(super) struct Review {
    pub round: u32,
    pub rulings: Vec<Ruling>,
    /// It has had rulings, if not now, so it cannot be called exactly undone.
    pub overruled: bool,
    /// Its resource is given up, so its orders count as carried out.
    pub abandoned: bool,
}

impl Branch {
    /// As its record tells, without its locks.
    pub fn new(id: Uuid, mode: Mode, registered: &Registered) -> Self {
        Self {
            id,
            mode,
            payload: registered.payload.clone(),
            resource: registered.resource.as_str().into(),
            client: Uuid::from_slice(&registered.client_id).ok(),
            session: None,
            reported: mode == Mode::Message,
            stage: Stage::Registered,
            locks: Box::default(),
            trace: registered.trace.as_str().into(),
            review: None,
            application: None,
            lock_count: registered.locks.iter().map(|set| set.keys.len() as u32).sum(),
            freed: SmallVec::new(),
            registered_after_ms: registered.after_ms,
            reported_after_ms: None,
            finished_after_ms: None,
        }
    }

    pub fn round(&self) -> u32 {
        self.review.as_ref().map_or(0, |review| review.round)
    }

    pub fn rulings(&self) -> &[Ruling] {
        self.review.as_ref().map_or(&[], |review| &review.rulings)
    }

    /// Frees its locks, on the strength of the record at `position`.
    pub fn release(&mut self, locks: &mut LockTable, owner: Owner, position: Position) {
        self.freed.extend(self.locks.iter().take(REMEMBERED_LOCKS).map(|&need| {
            let ([_, table, space, key], _) = locks.describe(need);
            LockLabel::new(["", table, space, key])
        }));
        locks.release(owner, std::mem::take(&mut self.locks), position);
    }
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
    /// The orders under way that its caller waits for.
    pub awaited: usize,
    /// The branches whose turn it is, and how many of them hold up the next.
    pub wave: Range<usize>,
    pub wave_left: usize,
    pub stuck: Vec<Stuck>,
    /// `Commit` and `Rollback` requests that are not answered yet.
    pub deciders: Vec<Caller>,
    /// Its latest record. Whatever tells of its state waits for this.
    pub position: Position,
    /// Its decision, or an operator's latest ruling. Orders wait for this, but not for what other branches have
    /// answered: those would say the same again.
    pub mandate: Position,
    /// Some branch is [`Review::overruled`].
    pub overruled: bool,
    pub application: Option<Arc<str>>,
    pub decided_after_ms: u32,
    pub incidents: Vec<Incident>,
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
            awaited: 0,
            wave: 0..0,
            wave_left: 0,
            stuck: Vec::new(),
            deciders: Vec::new(),
            position: 0,
            mandate: 0,
            overruled: false,
            application: None,
            decided_after_ms: 0,
            incidents: Vec::new(),
        }
    }

    pub fn is_decided(&self) -> bool {
        matches!(self.phase, Phase::Committed | Phase::RollingBack)
    }

    pub fn is_settled(&self) -> bool {
        self.is_decided() && self.unfinished == 0
    }

    pub fn age_ms(&self, now_unix_ms: u64) -> u32 {
        now_unix_ms.saturating_sub(self.opened.began_unix_ms).try_into().unwrap_or(u32::MAX)
    }

    pub fn unix_ms(&self, age_ms: u32) -> u64 {
        self.opened.began_unix_ms.saturating_add(age_ms.into())
    }

    pub fn add(&mut self, branch: Branch) {
        if self.branches.len() >= FEW_BRANCHES {
            self.numbers.insert(branch.id, self.branches.len() as u32);
        }
        if self.branches.is_empty() {
            // Most have one or two, and the first push would make room for four.
            self.branches.reserve_exact(2);
        }
        self.unreported += usize::from(!branch.reported);
        self.branches.push(branch);
        self.unfinished += 1;
    }

    /// Counts a new branch, and returns how much that added.
    pub fn weigh(&mut self, registered: &Registered) -> usize {
        let bytes = Weight::of(&registered.resource, &registered.locks).bytes + registered.payload.len();
        self.lock_bytes += bytes;
        bytes
    }

    /// Takes a stored report, and returns how much that added.
    pub fn amend(&mut self, Reported { branch, payload }: Reported) -> usize {
        let bytes = payload.len();
        self.lock_bytes += bytes;
        self.branches[branch as usize].payload = payload;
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
        (self.timed_out, self.decided_after_ms) = (decided.timed_out, decided.after_ms);
    }

    /// Takes as long for a near miss as for a wild one.
    pub fn has_secret(&self, offered: &[u8]) -> bool {
        let secret = &self.opened.secret;
        offered.len() == secret.len()
            && secret.iter().zip(offered).fold(0, |diff, (a, b)| diff | (a ^ b)) == 0
    }

    pub fn state(&self) -> view::State {
        match self.phase {
            Phase::Active | Phase::Closing => view::State::Active,
            _ if !self.stuck.is_empty() => view::State::NeedsAttention,
            Phase::Committed => view::State::Committed,
            Phase::RollingBack if self.awaited > 0 => view::State::RollingBack,
            Phase::RollingBack if self.overruled => view::State::Resolved,
            Phase::RollingBack => view::State::RolledBack,
        }
    }

    /// A commit stands, whatever holds up its branches.
    pub fn outcome(&self) -> Outcome {
        let has_committed = self.phase == Phase::Committed;
        let reason = match self.stuck.first() {
            Some(stuck) if has_committed => stuck.message.clone(),
            Some(stuck) => format!("{} (while rolling back: {})", stuck.message, self.reason),
            None if has_committed && self.overruled => "an operator skipped a branch".into(),
            None => self.reason.clone(),
        };
        let state = if has_committed { State::Committed } else { self.state().into() }.into();
        let needs_attention = !self.stuck.is_empty();
        Outcome { state, reason, settled: self.is_settled(), timed_out: self.timed_out, needs_attention }
    }
}

impl From<view::State> for State {
    fn from(state: view::State) -> Self {
        match state {
            view::State::Active => Self::Active,
            view::State::Committed => Self::Committed,
            view::State::RollingBack => Self::RollingBack,
            view::State::RolledBack => Self::RolledBack,
            view::State::NeedsAttention => Self::NeedsAttention,
            view::State::Resolved => Self::Resolved,
        }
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
