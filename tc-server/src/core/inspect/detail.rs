//! Describes one transaction.

use tutti_proto::v1::Action;

use super::{Sight, lock_name, rows};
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

fn work_of(action: Action) -> &'static str {
    match action {
        Action::Rollback => "the undo",
        Action::Probe => "the check of the local commit",
        _ => "the deletion of the undo rows",
    }
}

/// A resource's id without its UUID.
fn database(resource: &str) -> &str {
    resource.rsplit_once('/').map_or(resource, |(name, _)| name)
}

impl Core {
    /// A transaction that is open, or among those that settled last.
    pub fn describe(&self, id: TxId, sight: Sight) -> Option<view::Transaction> {
        let open = self.transactions.get(&id).map(|tx| &**tx);
        let tx = open.or_else(|| self.recent.iter().find(|tx| tx.owner.tx == id))?;
        let numbered = (1..).zip(&tx.branches).take(SHOWN_BRANCHES);
        let branches: Vec<_> =
            numbered.map(|(number, it)| self.describe_branch(tx, number, it, sight)).collect();
        Some(view::Transaction {
            summary: self.summary(tx),
            reason: tx.reason.clone(),
            deadline_ms: (!tx.is_decided())
                .then(|| tx.opened.began_unix_ms.saturating_add(tx.opened.timeout_ms)),
            timeline: self.timeline(tx, &branches),
            branches,
            differences: tx.stuck.iter().map(|stuck| difference(tx, stuck, sight)).collect(),
        })
    }

    /// Whether an open transaction has an undo under way.
    pub fn is_undoing(&self, id: TxId) -> bool {
        self.transactions.get(&id).is_some_and(|tx| tx.undoing > 0)
    }

    /// Whether an open transaction has this branch in this resource.
    pub fn has_branch(&self, id: TxId, branch: uuid::Uuid, resource: &str) -> bool {
        let found =
            self.transactions.get(&id).and_then(|tx| Some(&tx.branches[tx.number_of(branch)? as usize]));
        found.is_some_and(|branch| *branch.resource == *resource)
    }

    /// Each undo that waits for an operator, as its transaction and the id of its difference.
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
            settled: tx.is_settled(),
            began_ms: Some(tx.opened.began_unix_ms),
            decided_ms: tx.is_decided().then(|| tx.unix_ms(tx.decided_after_ms)),
            branch_count: tx.branches.len(),
            problem: self.problem(tx),
        }
    }

    pub(super) fn problem(&self, tx: &Transaction) -> Option<String> {
        if let Some(stuck) = tx.stuck.first() {
            return Some(stuck.message.clone());
        }
        if tx.phase == Phase::Active {
            let (_, obstacle) =
                self.locks.tickets(tx.owner).find_map(|ticket| self.locks.in_the_way(ticket))?;
            return Some(format!("waits for {}", self.lock_held_by(&obstacle.table, obstacle.owner.tx)));
        }
        let mut unfinished = (0..).zip(&tx.branches).filter(|(_, branch)| branch.stage != Stage::Finished);
        unfinished.find_map(|(number, branch)| {
            let Job { action, .. } = self.dispatcher.job_of(tx.owner.tx, number)?;
            let (work, database) = (work_of(action), database(&branch.resource));
            if !self.dispatcher.is_served(&branch.resource) {
                return Some(format!("{work} waits for a service that serves {database} to connect"));
            }
            match &tx.incidents.iter().rfind(|incident| incident.is_failure_of(number, action))?.what {
                What::Failed { message, .. } => Some(format!("{work} in {database} fails: {message}")),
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
            (Phase::Committed, _) => BranchState::Committed,
            (Phase::RollingBack, Stage::Registered) => BranchState::Undoing,
            (Phase::RollingBack, Stage::Stuck) => BranchState::Stuck,
            (Phase::RollingBack, _) if branch.review.as_ref().is_some_and(|it| it.overruled) => {
                BranchState::Resolved
            }
            (Phase::RollingBack, _) => BranchState::Undone,
            _ if branch.reported => BranchState::Ready,
            _ => BranchState::Registered,
        };
        view::Branch {
            number,
            id: branch.id.to_string(),
            resource: branch.resource.to_string(),
            application: branch.application.as_deref().map(Into::into),
            state,
            registered_ms: tx.unix_ms(branch.registered_after_ms),
            reported_ms: branch.reported_after_ms.map(|ms| tx.unix_ms(ms)),
            finished_ms: branch.finished_after_ms.map(|ms| tx.unix_ms(ms)),
            lock_count: branch.lock_count as usize,
            locks: self.lock_names(branch).take(SHOWN_LOCKS).map(|names| lock_name(names, sight)).collect(),
        }
    }

    fn timeline(&self, tx: &Transaction, branches: &[view::Branch]) -> Vec<Moment> {
        let moment = |at_ms, kind, branch, text: String| Moment { at_ms, until_ms: None, kind, branch, text };
        let mut moments = vec![moment(tx.opened.began_unix_ms, MomentKind::Began, None, "began".into())];
        for branch in branches {
            let (number, database) = (Some(branch.number), database(&branch.resource));
            let ending = match branch.state {
                BranchState::Committed => "cleaned up",
                BranchState::Resolved => "resolved",
                _ => "undone",
            };
            for (at_ms, kind, verb) in [
                (Some(branch.registered_ms), MomentKind::Registered, "wrote"),
                (branch.reported_ms, MomentKind::Reported, "committed locally"),
                (branch.finished_ms, MomentKind::Finished, ending),
            ] {
                moments
                    .extend(at_ms.map(|at_ms| moment(at_ms, kind, number, format!("{verb} in {database}"))));
            }
        }
        if tx.is_decided() {
            let text = match tx.phase {
                Phase::Committed => "decided to commit".into(),
                _ => format!("decided to roll back: {}", tx.reason),
            };
            moments.push(moment(tx.unix_ms(tx.decided_after_ms), MomentKind::Decided, None, text));
        }
        moments.extend(tx.incidents.iter().map(|incident| self.describe_incident(incident)));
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

    fn describe_incident(&self, Incident { at_unix_ms, until_unix_ms, what }: &Incident) -> Moment {
        let (kind, branch, text) = match what {
            What::Waited { table, holder } => {
                (MomentKind::Waited, None, format!("waited for {}", self.lock_held_by(table, *holder)))
            }
            What::Failed { branch, action, message, times } => {
                let times = if *times > 1 { format!(" {times} times") } else { String::new() };
                (MomentKind::Failed, Some(*branch), format!("{} failed{times}: {message}", work_of(*action)))
            }
            What::Stuck { branch, message } => {
                (MomentKind::Stuck, Some(*branch), format!("the undo stopped: {message}"))
            }
            What::Acted { branch, text } => (MomentKind::Acted, *branch, text.clone()),
        };
        let until_ms = Some(*until_unix_ms).filter(|until| until > at_unix_ms);
        Moment { at_ms: *at_unix_ms, until_ms, kind, branch: branch.map(|number| number + 1), text }
    }
}

fn difference(tx: &Transaction, stuck: &Stuck, sight: Sight) -> view::Difference {
    let resource = &tx.branches[stuck.branch as usize].resource;
    let is_operator = sight(resource);
    view::Difference {
        id: stuck.name(),
        branch: stuck.branch + 1,
        resource: resource.to_string(),
        cause: stuck.message.clone(),
        seen_ms: stuck.at_unix_ms,
        rows: is_operator.then(|| rows(&stuck.conflicts)),
        more_rows: stuck.more_conflicts,
        whole_branch: !stuck.fingerprint.is_empty(),
        actions: if is_operator { stuck.actions() } else { Vec::new() },
    }
}
