//! What each branch is told to do, and what its answer leads to.

use tutti_proto::{
    Xid,
    v1::{Action, Mode, Order, OrderResult, Verdict},
};
use uuid::Uuid;

use super::{Core, SessionId, attention::OWN_OBSTACLE, dispatch::Job, transaction::Phase};

impl Core {
    /// Hands a job whose records are durable to the dispatcher.
    pub(super) fn start_job(&mut self, job: Job) {
        let Some(tx) = self.transactions.get(&job.tx) else { return };
        let branch = &tx.branches[job.branch as usize];
        // A report, a decision or an operator may have come while it waited for its flush.
        let is_wanted = match job.action {
            Action::Probe => tx.phase == Phase::Closing && !branch.reported,
            Action::Forget => true,
            _ => branch.stage.is_due(),
        };
        match branch.review.as_ref().is_some_and(|review| review.abandoned) {
            _ if !is_wanted => {}
            false => self.post(job),
            true if branch.takes_effect_by(job.action) => self.done(job),
            true => self.finished(job),
        }
    }

    /// The order for a job, and the client that should get it.
    pub(super) fn order_for(&self, job: Job, failures: u32) -> (Order, Option<Uuid>) {
        let tx = &self.transactions[&job.tx];
        let branch = &tx.branches[job.branch as usize];
        let order = Order {
            xid: tx.opened.xid.clone(),
            branch_id: branch.id.as_bytes().to_vec(),
            resource: branch.resource.to_string(),
            action: job.action.into(),
            reported: branch.reported,
            trace: branch.trace.to_string(),
            round: branch.round(),
            rulings: if job.action == Action::Rollback { branch.rulings().into() } else { Vec::new() },
            payload: if branch.takes_effect_by(job.action) {
                branch.payload.clone()
            } else {
                Default::default()
            },
            failures,
        };
        (order, branch.client)
    }

    pub(super) fn order_result(&mut self, session: SessionId, result: OrderResult) {
        let Some(job) = self.job_answered_by(session, &result) else { return };
        let branch = &self.transactions[&job.tx].branches[job.branch as usize];
        let (branch_id, reported, takes_effect) =
            (branch.id, branch.reported, branch.takes_effect_by(job.action));
        let is_waived = branch.rulings().iter().any(|ruling| ruling.fingerprint == OWN_OBSTACLE);
        let rows = if branch.mode == Mode::At { "undo rows are" } else { "fence row is" };
        let verdict = result.verdict();
        if verdict == Verdict::Retry || (verdict == Verdict::Stuck && !takes_effect) {
            return self.retry_later(session, job, result);
        }
        self.finish_job(job);
        match (job.action, verdict) {
            (Action::Probe, Verdict::Done) => self.committed_locally(job.tx, job.branch),
            (Action::Probe, _) => {
                self.roll_back(job.tx, format!("branch {branch_id} never committed locally"))
            }
            _ if !takes_effect => self.finished(job),
            (_, Verdict::Stuck) => self.stuck(job, result),
            (_, Verdict::Absent) if reported && !is_waived => {
                let message = format!(
                    "branch {branch_id} committed locally, but its {rows} missing: \
                     the database was restored or replaced, or somebody deleted from it"
                );
                self.stuck(
                    job,
                    OrderResult { message, fingerprint: OWN_OBSTACLE.into(), ..OrderResult::default() },
                );
            }
            _ => self.done(job),
        }
    }

    /// Late, repeated and unasked-for results match no job.
    fn job_answered_by(&self, session: SessionId, result: &OrderResult) -> Option<Job> {
        let id = Xid::id_of(&result.xid).ok()?;
        let tx = self.transactions.get(&id)?;
        let branch = tx.number_of(Uuid::from_slice(&result.branch_id).ok()?)?;
        let job = Job { tx: id, branch, action: result.action() };
        let branch = &tx.branches[branch as usize];
        let is_current = !branch.takes_effect_by(job.action) || result.round == branch.round();
        (is_current && self.dispatcher.may_answer(session, job, &branch.resource)).then_some(job)
    }
}
