//! Carries out orders, after `rm-client/src/phase_two/`.

use tutti_proto::v1::{Action, Order, OrderResult, Verdict};

use super::database::{DatabaseId, Lock};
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
        let job = (wire::branch(&order.branch_id), order.action());
        if self.processes[process].orders.contains(&job) {
            return;
        }
        self.processes[process].orders.push(job);
        self.spawn(Some(process), |sim| async move {
            let db = wire::database(&order.resource).expect("an order names a database");
            let verdict = carry_out(&sim, db, job.0, job.1).await;
            sim.with(|w| {
                if verdict == Verdict::Retry {
                    w.reach(Situation::OrderFailed);
                }
                w.processes[process].orders.retain(|&other| other != job);
                let Order { xid, branch_id, action, .. } = order;
                let result =
                    OrderResult { xid, branch_id, action, verdict: verdict.into(), ..OrderResult::default() };
                w.send_result(process, result);
            });
        });
    }

    /// None while it must wait for a local transaction.
    fn try_order(&mut self, db: DatabaseId, branch: BranchId, action: Action) -> Option<Verdict> {
        if !self.is_up(db) {
            return Some(Verdict::Retry);
        }
        if matches!(action, Action::Commit | Action::Forget) {
            if self.databases[db].undo_rows.remove(&branch).is_some() {
                trace!(self, "db{db} deletes the undo row of B{branch}");
            }
            return Some(Verdict::Done);
        }
        if self.databases[db].is_fenced(branch) {
            self.reach(Situation::WaitedOnFence);
            return None;
        }
        let (situation, verdict) = match (action, self.databases[db].undo_rows.get(&branch)) {
            (Action::Probe, Some(_)) => (Situation::ProbeFoundCommit, Verdict::Done),
            (Action::Probe, None) => (Situation::ProbeFoundNothing, Verdict::Absent),
            (_, None) => (Situation::UndoFoundNothing, Verdict::Absent),
            (_, Some(row)) if row.done => (Situation::UndoRepeated, Verdict::Done),
            (_, Some(_)) => return self.try_undo(db, branch),
        };
        self.reach(situation);
        Some(verdict)
    }

    fn try_undo(&mut self, db: DatabaseId, branch: BranchId) -> Option<Verdict> {
        // Until the coordinator has stored that a branch committed, it cannot tell a deleted row from none.
        if self.oracle.is_known_committed(branch) && self.strikes(self.scenario.deleted_undo_rows) {
            trace!(self, "FAULT db{db} loses the undo row of B{branch}");
            self.reach(Situation::UndoRowDeleted);
            self.databases[db].undo_rows.remove(&branch);
            self.oracle.lost_undo_row(branch);
            return Some(Verdict::Absent);
        }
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
        database.undo_rows.entry(branch).and_modify(|row| row.done = true);
        trace!(self, "db{db} undoes B{branch} {changes:?}");
        let judgement = self.oracle.undone(branch, &changes, &mut self.reached);
        self.judge(judgement);
        Some(Verdict::Done)
    }
}

async fn carry_out(sim: &Sim, db: DatabaseId, branch: BranchId, action: Action) -> Verdict {
    sim.sleep(World::latency).await;
    let attempt = |w: &mut World| {
        let verdict = w.try_order(db, branch, action);
        w.databases[db].waiting.extend(verdict.is_none().then_some(w.running));
        verdict
    };
    let verdict = sim.until(LOCK_TIMEOUT_MS, attempt).await;
    sim.sleep(World::latency).await;
    // The work may be done although its connection broke.
    verdict.filter(|_| !sim.with(|w| w.strikes(w.scenario.bad_commits))).unwrap_or(Verdict::Retry)
}
