//! Carries out orders, after `rm-client/src/phase_two/`.

use tutti_proto::v1::{Action, Order, OrderResult, Verdict};

use super::{
    Kind, Resource,
    database::{DatabaseId, Lock},
};
use crate::{
    client::ProcessId,
    oracle::BranchId,
    situations::Situation,
    tasks::Sim,
    wire,
    world::{World, trace},
};

/// How long an undo waits for a fence or a row.
const LOCK_TIMEOUT_MS: u64 = 500;

impl World {
    pub fn take_order(&mut self, process: ProcessId, order: Order) {
        let job = (wire::branch(&order.branch_id), order.action(), order.round);
        if self.processes[process].orders.contains(&job) {
            return;
        }
        self.processes[process].orders.push(job);
        self.spawn(Some(process), |sim| async move {
            let verdict = carry_out(&sim, &order).await;
            sim.with(|w| {
                if verdict == Verdict::Retry {
                    w.reach(Situation::OrderFailed);
                }
                w.processes[process].orders.retain(|&other| other != job);
                let Order { xid, branch_id, action, round, .. } = order;
                // An AT branch is only ever kept whole here.
                let fingerprint = if verdict == Verdict::Stuck { b"whole".into() } else { Vec::new() };
                let (verdict, message) = (verdict.into(), format!("{verdict:?}"));
                let result = OrderResult {
                    xid,
                    branch_id,
                    action,
                    round,
                    verdict,
                    message,
                    fingerprint,
                    ..Default::default()
                };
                w.send_result(process, result);
            });
        });
    }

    /// None while it must wait for a local transaction.
    fn try_order(&mut self, Resource { db, kind }: Resource, order: &Order) -> Option<Verdict> {
        let (branch, action) = (wire::branch(&order.branch_id), order.action());
        let only_tidies = match action {
            Action::Commit => matches!(kind, Kind::At | Kind::Saga | Kind::ExternalSaga),
            action => action == Action::Forget,
        };
        if !kind.is_fenced() {
            return Some(match action {
                _ if only_tidies => Verdict::Done,
                // Only its report could say that it ended well.
                Action::Probe => Verdict::Absent,
                _ => self.run_handler(branch, action),
            });
        }
        if !self.is_up(db) {
            return Some(Verdict::Retry);
        }
        if only_tidies {
            if self.databases[db].undo_rows.remove(&branch).is_some() {
                trace!(self, "db{db} deletes the undo row of B{branch}");
            }
            return Some(Verdict::Done);
        }
        if self.databases[db].is_fenced(branch) {
            self.reach(Situation::WaitedOnFence);
            return None;
        }
        let is_marked = self.databases[db].undo_rows.get(&branch).map(|row| row.done);
        let (situation, verdict) = match (action, is_marked) {
            (Action::Probe, Some(_)) => (Situation::ProbeFoundCommit, Verdict::Done),
            (Action::Probe, None) => (Situation::ProbeFoundNothing, Verdict::Absent),
            (Action::Rollback, _) if kind == Kind::Xa => {
                // A rollback takes the fence row with it, so a repeat cannot be told from a first order.
                let is_prepared = self.databases[db].undo_rows.remove(&branch).is_some();
                return Some(if is_prepared { self.run_handler(branch, action) } else { Verdict::Done });
            }
            (_, None) => (Situation::UndoFoundNothing, Verdict::Absent),
            (Action::Commit, Some(true)) => (Situation::ConfirmRepeated, Verdict::Done),
            (_, Some(true)) => (Situation::UndoRepeated, Verdict::Done),
            // Until the coordinator has stored that a branch committed, it cannot tell a deleted row from none.
            _ if self.oracle.is_known_committed(branch) && self.strikes(self.scenario.deleted_undo_rows) => {
                trace!(self, "FAULT db{db} loses the undo row of B{branch}");
                self.databases[db].undo_rows.remove(&branch);
                self.oracle.spoil(branch);
                (Situation::UndoRowDeleted, Verdict::Absent)
            }
            _ => {
                let verdict = match kind {
                    Kind::At if order.rulings.is_empty() => self.try_undo(db, branch)?,
                    Kind::At => Verdict::Done,
                    _ => self.run_handler(branch, action),
                };
                self.databases[db]
                    .undo_rows
                    .entry(branch)
                    .and_modify(|row| row.done = verdict == Verdict::Done);
                return Some(verdict);
            }
        };
        self.reach(situation);
        Some(verdict)
    }

    fn try_undo(&mut self, db: DatabaseId, branch: BranchId) -> Option<Verdict> {
        let database = &mut self.databases[db];
        let changes = database.undo_rows[&branch].changes.clone();
        if changes.iter().any(|change| database.is_locked(Lock { row: change.row, shared: false })) {
            return None;
        }
        if changes.iter().any(|change| database.values[change.row] != change.after) {
            self.reach(Situation::UndoMetChange);
            return Some(Verdict::Stuck);
        }
        changes.iter().for_each(|change| database.values[change.row] = change.before);
        trace!(self, "db{db} undoes B{branch} {changes:?}");
        let judgement = self.oracle.undone(branch, &changes, &mut self.reached);
        self.judge(judgement);
        Some(Verdict::Done)
    }
}

async fn carry_out(sim: &Sim, order: &Order) -> Verdict {
    let resource = wire::resource_named(&order.resource).expect("an order names a resource");
    sim.sleep(World::latency).await;
    let attempt = |w: &mut World| {
        let verdict = w.try_order(resource, order);
        w.databases[resource.db].waiting.extend(verdict.is_none().then_some(w.running));
        verdict
    };
    let verdict = sim.until(LOCK_TIMEOUT_MS, attempt).await;
    sim.sleep(World::latency).await;
    // The work may be done although its connection broke.
    verdict.filter(|_| !sim.with(|w| w.strikes(w.scenario.bad_commits))).unwrap_or(Verdict::Retry)
}
