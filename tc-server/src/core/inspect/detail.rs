//! Describes one transaction.

use std::collections::BTreeMap;

use tutti_proto::v1::{Action, Mode};

use super::{
    Sight, lock_name, rows, shown,
    words::{deeds_of, loss_of, name_of, task_of, work_of},
};
use crate::core::{
    Core, TxId,
    dispatch::Job,
    history::{Incident, What},
    record::Stuck,
    transaction::{Branch, Phase, Stage, Transaction},
    view::{self, BranchState, Moment, MomentKind},
};

const SHOWN_BRANCHES: usize = 1000;
const SHOWN_LOCKS: usize = 20;
const SHOWN_RESOURCES: usize = 100;

/// How many bytes of payloads one description has. The branch that passes it is the last to show its own.
const SHOWN_PAYLOAD_BYTES: usize = 1 << 20;

impl From<Mode> for view::Mode {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::At => Self::At,
            Mode::Tcc => Self::Tcc,
            Mode::Saga => Self::Saga,
            Mode::Xa => Self::Xa,
            Mode::Message => Self::Message,
        }
    }
}

impl Core {
    /// A transaction that is open, or among those that settled last.
    pub fn describe(&self, id: TxId, sight: Sight) -> Option<view::Transaction> {
        let open = self.transactions.get(&id).map(|tx| &**tx);
        let tx = open.or_else(|| self.recent.iter().find(|tx| tx.owner.tx == id))?;
        let numbered = (1..).zip(&tx.branches).take(SHOWN_BRANCHES);
        let branches: Vec<_> =
            numbered.map(|(number, it)| self.describe_branch(tx, number, it, sight)).collect();
        let mut payload_bytes = 0;
        Some(view::Transaction {
            summary: self.summary(tx),
            reason: tx.reason.clone(),
            deadline_ms: (!tx.is_decided())
                .then(|| tx.opened.began_unix_ms.saturating_add(tx.opened.timeout_ms)),
            timeline: self.timeline(tx, &branches),
            branches,
            differences: tx
                .stuck
                .iter()
                .map(|stuck| difference(tx, stuck, sight, &mut payload_bytes))
                .collect(),
            unserved: self.unserved(tx, sight),
        })
    }

    fn unserved(&self, tx: &Transaction, sight: Sight) -> Vec<view::Unserved> {
        let (decision, mut needs) = (tx.job(0).action, BTreeMap::new());
        let is_waiting = |branch: &&Branch| {
            tx.is_decided()
                && branch.stage != Stage::Finished
                && !is_abandoned(branch)
                && !self.dispatcher.is_served(&branch.resource)
        };
        for branch in tx.branches.iter().filter(is_waiting) {
            let (count, mode, action) =
                needs.entry(&*branch.resource).or_insert((0, branch.mode, Action::Forget));
            *count += 1;
            if branch.stage.is_pending() && branch.takes_effect_by(decision) {
                (*mode, *action) = (branch.mode, decision);
            }
        }
        let describe = |(resource, (branch_count, mode, action)): (&str, (_, Mode, _))| view::Unserved {
            resource: resource.into(),
            mode: mode.into(),
            branch_count,
            if_abandoned: loss_of(mode, action),
            may_abandon: sight(resource),
        };
        needs.into_iter().take(SHOWN_RESOURCES).map(describe).collect()
    }

    /// Whether an open transaction has an order under way that does not need attention.
    pub fn is_finishing(&self, id: TxId) -> bool {
        let mut branches = (0..).zip(self.transactions.get(&id).into_iter().flat_map(|tx| &tx.branches));
        branches
            .any(|(number, it)| it.stage == Stage::Registered && self.dispatcher.job_of(id, number).is_some())
    }

    /// Each branch that needs attention, as its transaction and the id of its difference.
    pub fn needing_attention(&self) -> impl Iterator<Item = (TxId, u64)> {
        self.needs_attention
            .iter()
            .flat_map(|&id| self.stuck_branches(id).iter().map(move |stuck| (id, stuck.id)))
    }

    pub(super) fn summary(&self, tx: &Transaction) -> view::Summary {
        view::Summary {
            xid: tx.opened.xid.clone(),
            name: tx.opened.name.clone(),
            application: tx.application.as_deref().map(Into::into),
            state: tx.state(),
            committed: tx.phase == Phase::Committed,
            settled: tx.is_settled(),
            began_ms: Some(tx.opened.began_unix_ms),
            decided_ms: tx.is_decided().then(|| tx.unix_ms(tx.decided_after_ms)),
            branch_count: tx.branches.len(),
            problem: self.problem(tx),
        }
    }

    pub(super) fn problem(&self, tx: &Transaction) -> Option<String> {
        if let Some(stuck) = tx.stuck.first() {
            let Branch { mode, resource, .. } = &tx.branches[stuck.branch as usize];
            let (task, message) = (task_of(*mode, tx.job(0).action, resource), &stuck.message);
            return Some(match mode {
                Mode::At => message.clone(),
                _ if stuck.failing => format!("{task} keeps failing: {message}"),
                _ => format!("{task} has stopped: {message}"),
            });
        }
        if tx.phase == Phase::Active {
            let (_, obstacle) =
                self.locks.tickets(tx.owner).find_map(|ticket| self.locks.in_the_way(ticket))?;
            return Some(format!("waits for {}", self.lock_held_by(&obstacle.table, obstacle.owner.tx)));
        }
        let mut unfinished = (0..).zip(&tx.branches).filter(|(_, branch)| branch.stage != Stage::Finished);
        unfinished.find_map(|(number, branch)| {
            let Job { action, .. } = self.dispatcher.job_of(tx.owner.tx, number)?;
            if !self.dispatcher.is_served(&branch.resource) {
                let (work, name) = (work_of(branch.mode, action), name_of(&branch.resource));
                return Some(format!("{work} waits for a service that serves {name} to connect"));
            }
            match &tx.incidents.iter().rfind(|incident| incident.is_failure_of(number, action))?.what {
                What::Failed { message, .. } => {
                    Some(format!("{} fails: {message}", task_of(branch.mode, action, &branch.resource)))
                }
                _ => None,
            }
        })
    }

    fn lock_held_by(&self, table: &str, holder: TxId) -> String {
        match holder {
            0 => format!("a lock in {table}, behind a local write"),
            _ => format!("a lock in {table}, behind {}:{holder}", self.address),
        }
    }

    /// The locks that a branch holds, or the first of those that it held.
    pub(super) fn lock_names<'a>(&'a self, branch: &'a Branch) -> impl Iterator<Item = [&'a str; 4]> {
        let held = branch.locks.iter().map(|&need| self.locks.describe(need).0);
        held.chain(branch.freed.iter().map(|label| {
            let [_, table, space, key] = label.parts();
            [&branch.resource, table, space, key]
        }))
    }

    fn describe_branch(&self, tx: &Transaction, number: u32, branch: &Branch, sight: Sight) -> view::Branch {
        let state = match (tx.phase, branch.stage) {
            (_, Stage::Stuck) => BranchState::Stuck,
            (_, Stage::Failing) => BranchState::Failing,
            (Phase::RollingBack, Stage::Registered) => BranchState::Undoing,
            (Phase::Committed, Stage::Registered) if branch.takes_effect_by(Action::Commit) => {
                BranchState::Committing
            }
            _ if branch.review.as_ref().is_some_and(|it| it.overruled) => BranchState::Resolved,
            (Phase::Committed, _) => BranchState::Committed,
            (Phase::RollingBack, _) => BranchState::Undone,
            _ if branch.reported => BranchState::Ready,
            _ => BranchState::Registered,
        };
        // It is dropped by the decision itself.
        let dropped_after_ms =
            (branch.is_message() && tx.phase == Phase::RollingBack).then_some(tx.decided_after_ms);
        view::Branch {
            number,
            id: branch.id.to_string(),
            mode: branch.mode.into(),
            served: self.dispatcher.is_served(&branch.resource),
            resource: branch.resource.to_string(),
            application: branch.application.as_deref().map(Into::into),
            state,
            registered_ms: tx.unix_ms(branch.registered_after_ms),
            reported_ms: branch.reported_after_ms.map(|ms| tx.unix_ms(ms)),
            finished_ms: branch.finished_after_ms.or(dropped_after_ms).map(|ms| tx.unix_ms(ms)),
            lock_count: branch.lock_count as usize,
            locks: self.lock_names(branch).take(SHOWN_LOCKS).map(|names| lock_name(names, sight)).collect(),
        }
    }

    fn timeline(&self, tx: &Transaction, branches: &[view::Branch]) -> Vec<Moment> {
        let moment = |at_ms, kind, branch, text: String| Moment { at_ms, until_ms: None, kind, branch, text };
        let mut moments = vec![moment(tx.opened.began_unix_ms, MomentKind::Began, None, "began".into())];
        for (branch, own) in branches.iter().zip(&tx.branches) {
            let (number, name) = (Some(branch.number), name_of(&branch.resource));
            let [registered, reported, committed, undone] = deeds_of(own.mode);
            let ending = match branch.state {
                BranchState::Resolved if is_abandoned(own) => "finished without",
                BranchState::Resolved if own.mode == Mode::At => "resolved in",
                BranchState::Resolved => "skipped",
                BranchState::Committed if is_abandoned(own) && !own.takes_effect_by(Action::Commit) => {
                    "finished without"
                }
                BranchState::Committed => committed,
                _ => undone,
            };
            for (at_ms, kind, verb) in [
                (Some(branch.registered_ms), MomentKind::Registered, registered),
                (branch.reported_ms, MomentKind::Reported, reported),
                (branch.finished_ms, MomentKind::Finished, ending),
            ] {
                moments.extend(at_ms.map(|at_ms| moment(at_ms, kind, number, format!("{verb} {name}"))));
            }
        }
        if tx.is_decided() {
            let text = match tx.phase {
                Phase::Committed => "decided to commit".into(),
                _ => format!("decided to roll back: {}", tx.reason),
            };
            moments.push(moment(tx.unix_ms(tx.decided_after_ms), MomentKind::Decided, None, text));
        }
        moments.extend(tx.incidents.iter().map(|incident| self.describe_incident(tx, incident)));
        // Much happens within a millisecond: phase one before the decision, and a branch's end last.
        moments.sort_by_key(|moment| {
            let part = match moment.kind {
                MomentKind::Began | MomentKind::Registered | MomentKind::Reported => 0,
                MomentKind::Waited => 1,
                MomentKind::Acted if moment.branch.is_none() => 2,
                MomentKind::Decided => 3,
                MomentKind::Failed | MomentKind::Stuck | MomentKind::Acted => 4,
                MomentKind::Finished => 5,
            };
            (moment.at_ms, part)
        });
        moments
    }

    fn describe_incident(
        &self,
        tx: &Transaction,
        Incident { at_unix_ms, until_unix_ms, what }: &Incident,
    ) -> Moment {
        let (kind, branch, text) = match what {
            What::Waited { table, holder } => {
                (MomentKind::Waited, None, format!("waited for {}", self.lock_held_by(table, *holder)))
            }
            What::Failed { branch, action, message, times } => {
                let times = if *times > 1 { format!(" {times} times") } else { String::new() };
                (
                    MomentKind::Failed,
                    Some(*branch),
                    format!(
                        "{} failed{times}: {message}",
                        work_of(tx.branches[*branch as usize].mode, *action)
                    ),
                )
            }
            What::Stuck { branch, message } => {
                (MomentKind::Stuck, Some(*branch), format!("needs attention: {message}"))
            }
            What::Acted { branch, text } => (MomentKind::Acted, *branch, text.clone()),
        };
        let until_ms = Some(*until_unix_ms).filter(|until| until > at_unix_ms);
        Moment { at_ms: *at_unix_ms, until_ms, kind, branch: branch.map(|number| number + 1), text }
    }
}

fn is_abandoned(branch: &Branch) -> bool {
    branch.review.as_ref().is_some_and(|review| review.abandoned)
}

fn difference(tx: &Transaction, stuck: &Stuck, sight: Sight, payload_bytes: &mut usize) -> view::Difference {
    let Branch { resource, mode, payload, .. } = &tx.branches[stuck.branch as usize];
    let payload = if *payload_bytes < SHOWN_PAYLOAD_BYTES { &payload[..] } else { &[] };
    *payload_bytes += payload.len();
    let (is_operator, action) = (sight(resource), tx.job(0).action);
    view::Difference {
        id: stuck.name(),
        branch: stuck.branch + 1,
        resource: resource.to_string(),
        cause: stuck.message.clone(),
        mode: (*mode).into(),
        work: work_of(*mode, action).into(),
        if_skipped: (*mode != Mode::At).then(|| loss_of(*mode, action)),
        retrying: stuck.failing,
        error: shown(stuck.detail.as_bytes(), resource, sight),
        payload: shown(payload, resource, sight),
        seen_ms: stuck.at_unix_ms,
        rows: is_operator.then(|| rows(&stuck.conflicts)),
        more_rows: stuck.more_conflicts,
        whole_branch: !stuck.fingerprint.is_empty(),
        actions: if is_operator { stuck.actions() } else { Vec::new() },
    }
}
