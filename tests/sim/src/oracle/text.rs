//! Messages and records as the trace shows them: T3 is a transaction, B5 a branch, and W8 a wait.

use tutti_proto::v1::{LockSet, Order, OrderResult, reply, request::Body};
use tutti_tc::core::{
    Operation,
    record::{Change, Record},
};

use super::Oracle;
use crate::wire::{branch, number};

fn locks_text(resource: &str, sets: &[LockSet], wait_ms: u64, reservation: &[u8]) -> String {
    let keys = |set: &LockSet| format!("{}{}", if set.shared { "shared " } else { "" }, set.keys.join(" "));
    let mut text = format!("{resource} [{}]", sets.iter().map(keys).collect::<Vec<_>>().join(", "));
    if wait_ms > 0 {
        text += &format!(" waiting {wait_ms} ms");
    }
    if !reservation.is_empty() {
        text += &format!(" under W{}", number(reservation));
    }
    text
}

impl Oracle {
    pub fn name(&self, xid: &str) -> String {
        self.number(xid).map_or_else(|| "local".into(), |number| format!("T{number}"))
    }

    pub fn request_text(&self, request: &Body) -> String {
        match request {
            Body::Hello(_) => "Hello".into(),
            Body::Serve(r) => format!("{} {}", if r.withdraw { "Withdraw" } else { "Serve" }, r.resource),
            Body::Begin(r) => format!("Begin for {} ms", r.timeout_ms),
            Body::Register(r) => {
                let locks = locks_text(&r.resource, &r.locks, r.wait_ms, &r.reservation);
                format!("Register {} B{} {locks}", self.name(&r.xid), branch(&r.branch_id))
            }
            Body::Report(r) => {
                let how = if r.committed { "committed" } else { "failed" };
                format!("Report {} B{} {how}", self.name(&r.xid), branch(&r.branch_id))
            }
            Body::Reserve(r) => {
                let locks = locks_text(&r.resource, &r.locks, r.wait_ms, &[]);
                format!("Reserve {} W{} {locks}", self.name(&r.xid), number(&r.reservation))
            }
            Body::Check(r) => {
                format!(
                    "Check {} {}",
                    self.name(&r.xid),
                    locks_text(&r.resource, &r.locks, r.wait_ms, &r.reservation)
                )
            }
            Body::Cancel(r) => format!("Cancel W{}", number(&r.id)),
            Body::Blocked(r) => format!("Blocked {} in {}", self.name(&r.xid), r.resource),
            Body::Doom(r) => format!("Doom {}", self.name(&r.xid)),
            Body::Commit(r) => format!("Commit {}", self.name(&r.xid)),
            Body::Rollback(r) => format!("Rollback {}", self.name(&r.xid)),
            Body::Status(r) => format!("Status {}", self.name(&r.xid)),
        }
    }

    pub fn operation_text(&self, Operation { xid, action, .. }: &Operation) -> String {
        format!("{} {} {}", action.action, self.name(xid), action.resource.as_deref().unwrap_or_default())
    }

    pub fn reply_text(&self, reply: &reply::Body) -> String {
        match reply {
            reply::Body::Ack(_) => "Ack".into(),
            reply::Body::Welcome(_) => "Welcome".into(),
            reply::Body::Begun(begun) => format!("Begun {}", self.name(&begun.xid)),
            reply::Body::Outcome(outcome) => format!("{:?}", outcome.state()),
            reply::Body::Fault(fault) if fault.holder.is_empty() => format!("{:?}", fault.code()),
            reply::Body::Fault(fault) => format!("{:?}, held by {}", fault.code(), self.name(&fault.holder)),
        }
    }

    pub fn order_text(&self, order: &Order) -> String {
        format!("{:?} {} B{}", order.action(), self.name(&order.xid), branch(&order.branch_id))
    }

    pub fn result_text(&self, result: &OrderResult) -> String {
        let (name, id) = (self.name(&result.xid), branch(&result.branch_id));
        format!("{:?} {name} B{id}: {:?}", result.action(), result.verdict())
    }

    pub fn record_text(&self, record: &Record) -> String {
        let Some(&number) = self.numbers.get(&record.tx) else { return "an entry of the audit trail".into() };
        let nth = |at: u32| self.transactions[number].branches[at as usize];
        let change = match record.change.as_ref().expect("a record has a change") {
            Change::Opened(_) => "opened".into(),
            Change::Registered(registered) => format!("B{} registered", branch(&registered.branch_id)),
            Change::Decided(decided) if decided.commit => "commit".into(),
            Change::Decided(decided) => format!("rollback: {}", decided.reason),
            Change::Reported(reported) => format!("B{} reported", nth(reported.branch)),
            Change::Done(at) => format!("B{} done", nth(*at)),
            Change::Stuck(stuck) if stuck.failing => format!("B{} keeps failing", nth(stuck.branch)),
            Change::Stuck(stuck) => format!("B{} stuck", nth(stuck.branch)),
            Change::Ruled(ruled) if ruled.rulings.is_empty() => format!("B{} retried", nth(ruled.branch)),
            Change::Ruled(ruled) => format!("B{} kept", nth(ruled.branch)),
            Change::Abandoned(resource) => format!("abandons {resource}"),
            Change::Audited(_) => "audited".into(),
            Change::Settled(outcome) => format!("settled as {:?}", outcome.state()),
        };
        format!("T{number} {change}")
    }
}
