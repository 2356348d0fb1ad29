//! The users, and their transaction manager, after `tm-client/src/transaction.rs`.

use std::rc::Rc;

use tutti_proto::v1::{
    BeginRequest, Begun, CommitRequest, DoomRequest, FaultCode, RollbackRequest, State, StatusRequest, reply,
    request::Body,
};

use crate::{
    client::{ProcessId, Unanswered},
    rm::{self, Work},
    scenario::pick,
    situations::Situation,
    tasks::{Handle, Sim},
    world::{World, trace},
};

/// Longer than anything that a user does.
const FOR_EVER_MS: u64 = 600_000;

/// How a piece of work ended, for its caller.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Done,
    /// It changed nothing, so the transaction may still commit.
    Failed,
    /// It may have left a branch, so the transaction must not commit.
    InDoubt,
}

/// Runs every user to its end, and then stops the faults.
pub async fn workload(sim: Sim) {
    let users: Vec<_> = sim.with(|w| (0..w.scenario.users).map(|_| w.spawn(None, user)).collect());
    for user in users {
        sim.join(user, FOR_EVER_MS).await;
    }
    sim.with(World::heal);
}

async fn user(sim: Sim) {
    for _ in 0..sim.with(|w| w.scenario.rounds) {
        sim.sleep(|w| w.span(300)).await;
        let process = sim.with(|w| w.rng.usize(..w.processes.len()));
        if sim.with(|w| w.one_in(5)) {
            sim.join(sim.with(|w| w.call(None)), FOR_EVER_MS).await;
        } else {
            sim.join(sim.with(|w| w.spawn(Some(process), |sim| transaction(sim, process))), FOR_EVER_MS)
                .await;
        }
    }
}

impl World {
    /// Starts some work in a service that has its database.
    fn call(&mut self, xid: Option<Rc<str>>) -> Handle<Ending> {
        let work = Work::draw(self, xid.is_some());
        let serves = &self.scenario.serves;
        let services: Vec<_> =
            (0..serves.len()).filter(|&process| serves[process].contains(&work.resource.db)).collect();
        let process = self.rng.choice(services).expect("every database has a service");
        self.spawn(Some(process), |sim| async move {
            let ending = rm::run(&sim, process, xid.as_deref(), work).await;
            // The handler itself may fail after its work.
            match xid.filter(|_| ending == Ending::InDoubt || sim.with(|w| w.one_in(40))) {
                Some(xid) => doom(&sim, process, &xid).await,
                None => ending,
            }
        })
    }
}

/// Once the coordinator has the mark, a caller may swallow the failure.
async fn doom(sim: &Sim, process: ProcessId, xid: &str) -> Ending {
    let request = DoomRequest { xid: xid.into(), reason: "a service failed".into() };
    match sim.ask(process, Body::Doom(request), 0).await {
        Ok(reply::Body::Ack(_)) => Ending::Failed,
        Ok(reply::Body::Fault(fault)) if fault.code() == FaultCode::UnknownTransaction => Ending::Failed,
        _ => Ending::InDoubt,
    }
}

async fn transaction(sim: Sim, process: ProcessId) {
    let timeout_ms = sim.with(|w| pick(&mut w.rng, [100, 400, 1500, 6000]));
    let request = Body::Begin(BeginRequest { name: String::new(), timeout_ms });
    let Ok(reply::Body::Begun(begun)) = sim.ask(process, request, 0).await else { return };
    let (xid, deadline) = (Rc::<str>::from(&*begun.xid), sim.with(|w| w.now) + timeout_ms);
    let watched = xid.clone();
    sim.with(|w| w.one_in(3).then(|| w.spawn(Some(process), |sim| watch(sim, process, watched))));

    if !body(&sim, &xid, deadline).await {
        return roll_back(&sim, process, &begun).await;
    }
    if timeout_ms < 1000 && sim.with(|w| w.one_in(4)) {
        sim.sleep(|w| deadline.saturating_sub(w.now + w.rng.u64(..=4 * w.scenario.latency_ms))).await;
    }
    let request = Body::Commit(CommitRequest { xid: begun.xid.clone(), secret: begun.secret.clone() });
    match sim.ask(process, request, 0).await {
        Ok(reply::Body::Outcome(outcome)) if outcome.state() != State::Unknown => {
            sim.with(|w| w.tell_caller(&xid, outcome.state()));
        }
        // Nobody else has the secret, so a commit that never left will never happen.
        Err(Unanswered { sent: false }) => sim.with(|w| w.roll_back_later(process, &begun)),
        _ => {
            sim.with(|w| w.tell_caller(&xid, State::Unknown));
            watch(sim, process, xid).await;
        }
    }
}

/// Whether the user's function returns `Ok` in time.
async fn body(sim: &Sim, xid: &Rc<str>, deadline: u64) -> bool {
    let long = sim.with(|w| deadline > w.now + 2000 && w.one_in(12));
    for _ in 0..if long { 24 } else { sim.with(|w| pick(&mut w.rng, [0, 1, 1, 2, 2, 2, 3, 4])) } {
        let calls: Vec<_> =
            sim.with(|w| (0..pick(&mut w.rng, [1, 1, 1, 2])).map(|_| w.call(Some(xid.clone()))).collect());
        for call in calls {
            match sim.join(call, sim.with(|w| deadline.saturating_sub(w.now))).await {
                Some(Ending::Done) => {}
                Some(Ending::Failed) if long || sim.with(|w| w.rng.bool()) => {}
                _ => return false,
            }
        }
    }
    // Work that the owner does not know of, as when a service passes the XID on and does not wait.
    if sim.with(|w| w.one_in(3).then(|| w.call(Some(xid.clone())))).is_some() {
        sim.sleep(|w| w.rng.u64(..=4 * w.scenario.latency_ms + w.scenario.flush_ms)).await;
    }
    sim.with(|w| !w.one_in(5))
}

fn rollback_request(begun: &Begun) -> Body {
    let reason = "its body failed".into();
    Body::Rollback(RollbackRequest { xid: begun.xid.clone(), secret: begun.secret.clone(), reason })
}

async fn roll_back(sim: &Sim, process: ProcessId, begun: &Begun) {
    match sim.ask(process, rollback_request(begun), 0).await {
        Ok(reply::Body::Outcome(outcome)) if outcome.state() != State::Unknown => {
            sim.with(|w| w.tell_caller(&begun.xid, outcome.state()));
        }
        _ => sim.with(|w| w.roll_back_later(process, begun)),
    }
}

/// Asks now and then where a transaction stands. The oracle judges the answers.
async fn watch(sim: Sim, process: ProcessId, xid: Rc<str>) {
    for _ in 0..3 {
        sim.sleep(|w| w.span(500)).await;
        let _ = sim.ask(process, Body::Status(StatusRequest { xid: xid.to_string() }), 0).await;
    }
}

impl World {
    fn roll_back_later(&mut self, process: ProcessId, begun: &Begun) {
        self.ask_in_background(process, rollback_request(begun));
        self.tell_caller(&begun.xid, State::RollingBack);
    }

    fn tell_caller(&mut self, xid: &str, state: State) {
        trace!(self, "the caller of {} is told {state:?}", self.oracle.name(xid));
        self.reach(match state {
            State::Committed => Situation::ToldCommitted,
            State::RolledBack => Situation::ToldRolledBack,
            State::RollingBack => Situation::ToldRollingBack,
            State::NeedsAttention | State::Resolved => Situation::ToldNeedsAttention,
            State::Unknown | State::Active => Situation::ToldUnknown,
        });
        self.oracle.told(xid, state);
    }
}
