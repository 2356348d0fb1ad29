//! Rebuilds the coordinator from its records.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::{
    Core, Setup, Time, Timer, TxId,
    limits::{check_resource, tx_id},
    open,
    record::{Change, Record, Registered},
    transaction::{Branch, Phase, Stage},
};

/// The stored records contradict each other, or come from a newer release.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("the records of transaction {tx} cannot be used: {problem}")]
pub struct RecoveryError {
    tx: TxId,
    problem: &'static str,
}

impl Core {
    /// Starts from stored records, in the order of their writing; with none, from nothing.
    /// Those of settled transactions may be left out.
    pub fn recover(
        setup: Setup,
        now: Time,
        records: impl IntoIterator<Item = Record>,
    ) -> Result<Self, RecoveryError> {
        let mut histories = BTreeMap::<TxId, (usize, Vec<Change>)>::new();
        for (age, Record { tx, change }) in records.into_iter().enumerate() {
            match change.ok_or(RecoveryError { tx, problem: "one is of an unknown kind" })? {
                Change::Settled(_) => drop(histories.remove(&tx)),
                change => histories.entry(tx).or_insert((age, Vec::new())).1.push(change),
            }
        }
        let mut histories: Vec<_> = histories.into_iter().collect();
        histories.sort_unstable_by_key(|(_, (age, _))| *age);
        let mut core = Self::new(setup, now);
        for (tx, (_, changes)) in histories {
            core.replay(tx, changes).map_err(|problem| RecoveryError { tx, problem })?;
        }
        core.follow_up();
        Ok(core)
    }

    fn replay(&mut self, id: TxId, changes: Vec<Change>) -> Result<(), &'static str> {
        if let [Change::Audited(entry)] = &changes[..] {
            entry.kind().filter(|_| id < 0).ok_or("an entry of the audit trail makes no sense")?;
            self.audit.push(id, entry.clone());
            return Ok(());
        }
        let mut changes = changes.into_iter();
        let Some(Change::Opened(opened)) = changes.next() else { return Err("the first is missing") };
        if tx_id(&opened.xid).ok() != Some(id) {
            return Err("its XID is not its own");
        }
        // A clock that was set back cannot make the wait longer than the whole time-out.
        let elapsed_ms = self.now.unix_ms.saturating_sub(opened.began_unix_ms);
        let remaining_ms = opened.timeout_ms.saturating_sub(elapsed_ms);
        self.admit(id, opened, remaining_ms);

        let mut lock_sets = Vec::new();
        for change in changes {
            let tx = open(&mut self.transactions, id);
            let is_due = |number: u32| {
                let branch = tx.branches.get(number as usize).filter(|branch| branch.stage.is_due());
                let action = tx.job(number as usize).action;
                tx.is_decided() && branch.is_some_and(|branch| branch.takes_effect_by(action))
            };
            match change {
                Change::Registered(registered) if !tx.is_decided() => {
                    let branch = branch_of(&registered)?;
                    if tx.number_of(branch.id).is_some() {
                        return Err("two branches have one id");
                    }
                    tx.add(branch);
                    self.lock_bytes += tx.weigh(&registered);
                    lock_sets.push(registered.locks);
                }
                Change::Decided(decided) if !tx.is_decided() => {
                    let count = tx.branches.len() as u32;
                    let in_order = decided.unreported.iter().chain([&count]).is_sorted_by(|a, b| a < b);
                    if !in_order || (decided.commit && !decided.unreported.is_empty()) {
                        return Err("its decision lists the wrong branches");
                    }
                    tx.apply(&decided);
                    self.timers.remove(&(tx.deadline_ms, Timer::Deadline(id)));
                    for number in 0..count {
                        if decided.unreported.binary_search(&number).is_err() {
                            tx.mark_reported(number);
                        }
                    }
                }
                Change::Reported(reported)
                    if !tx.is_decided() && (reported.branch as usize) < tx.branches.len() =>
                {
                    tx.mark_reported(reported.branch);
                    self.lock_bytes += tx.amend(reported);
                }
                Change::Done(number) if is_due(number) => {
                    self.clear_stuck(id, number);
                    open(&mut self.transactions, id).branches[number as usize].stage = Stage::Done;
                }
                Change::Stuck(stuck) if is_due(stuck.branch) => self.mark_stuck(id, stuck),
                Change::Ruled(ruled) if tx.stuck.iter().any(|stuck| stuck.branch == ruled.branch) => {
                    self.apply_ruling(id, ruled)
                }
                Change::Abandoned(resource) if tx.is_decided() => drop(self.mark_abandoned(id, &resource)),
                _ => return Err("they are out of order"),
            }
        }

        // Only now is it known which locks were handed on.
        let tx = open(&mut self.transactions, id);
        if tx.branches.is_empty() {
            return Err("its first branch is missing");
        }
        for (branch, sets) in tx.branches.iter_mut().zip(lock_sets) {
            if tx.phase != Phase::Committed && branch.stage != Stage::Done {
                branch.locks = self.locks.restore(tx.owner, &branch.resource, &sets);
            }
        }
        if tx.is_decided() {
            self.start_phase_two(id);
        }
        Ok(())
    }
}

fn branch_of(registered: &Registered) -> Result<Branch, &'static str> {
    let mode =
        tutti_proto::v1::Mode::try_from(registered.mode).map_err(|_| "a branch has an unknown mode")?;
    check_resource(&registered.resource).map_err(|_| "a branch has a resource that nobody can serve")?;
    let id = Uuid::from_slice(&registered.branch_id).map_err(|_| "a branch's id is not a UUID")?;
    Ok(Branch::new(id, mode, registered))
}
