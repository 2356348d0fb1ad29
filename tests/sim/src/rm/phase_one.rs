//! One local transaction through an `AtPool`, after `rm-client/src/{branch,locks,connection/capture}.rs`.
//! A fenced step, or an XA branch, is the same without global locks.

use std::{cell::Cell, rc::Rc};

use tutti_proto::v1::{
    BlockedRequest, CancelRequest, CheckRequest, FaultCode, RegisterRequest, ReportRequest, ReserveRequest,
    reply, request::Body,
};

use super::{
    Kind, Resource,
    database::{Local, Lock},
    unfenced,
};
use crate::{
    client::{ProcessId, Unanswered},
    situations::Situation,
    tasks::Sim,
    tm::Ending,
    wire,
    world::World,
};

/// How often a transaction says that it is blocked, and how many times before the database gives up.
const BLOCKED_AFTER_MS: u64 = 200;
const BLOCKED_NOTICES: u32 = 4;

pub struct Work {
    pub resource: Resource,
    /// In the order of their taking.
    locks: Vec<Lock>,
    /// False for `SELECT … FOR UPDATE`.
    writes: bool,
    /// It cannot be run again, so it waits in place.
    explicit: bool,
}

impl Work {
    pub fn draw(w: &mut World, global: bool) -> Self {
        let kind = w.rng.choice(&w.scenario.kinds).copied().filter(|_| global).unwrap_or(Kind::At);
        let resource = Resource { db: w.rng.usize(..w.databases.len()), kind };
        if kind != Kind::At {
            return Self { resource, locks: Vec::new(), writes: true, explicit: false };
        }
        Self { resource, locks: draw_locks(w), writes: !w.one_in(8), explicit: w.one_in(3) }
    }
}

fn draw_locks(w: &mut World) -> Vec<Lock> {
    let mut rows: Vec<_> = (0..w.scenario.rows).collect();
    w.rng.shuffle(&mut rows);
    rows.truncate(1 + w.span(2) as usize);
    (0..).zip(rows).map(|(turn, row)| Lock { row, shared: turn > 0 && w.rng.bool() }).collect()
}

/// Does `work` in the transaction `xid`, or else locally.
pub async fn run(sim: &Sim, process: ProcessId, xid: Option<&str>, work: Work) -> Ending {
    if let Some(xid) = xid.filter(|_| !work.resource.kind.is_fenced()) {
        return unfenced::run(sim, process, xid, work.resource).await;
    }
    let mut connection = Connection { sim, process, xid, work, reservation: None };
    let ending = connection.retry().await;
    if let Some(unused) = connection.reservation {
        connection.cancel(unused);
    }
    ending
}

struct Connection<'a> {
    sim: &'a Sim,
    process: ProcessId,
    xid: Option<&'a str>,
    work: Work,
    reservation: Option<u64>,
}

enum Stop {
    /// The locks are taken, and the attempt did not wait.
    Busy,
    Ended(Ending),
}

const FAILED: Stop = Stop::Ended(Ending::Failed);

impl Connection<'_> {
    async fn retry(&mut self) -> Ending {
        let sim = self.sim;
        let deadline = sim.with(|w| w.now + w.scenario.lock_wait_ms);
        loop {
            let local = sim.with(|w| w.begin_local(self.work.resource.db, self.process, self.xid));
            let Err(stop) = self.attempt(local).await else { return Ending::Done };
            sim.sleep(World::latency).await;
            sim.with(|w| w.abort_local(local));
            let left_ms = sim.with(|w| deadline.saturating_sub(w.now));
            match stop {
                Stop::Ended(ending) => return ending,
                Stop::Busy if left_ms > 0 && self.reserve(left_ms).await => {}
                Stop::Busy => return Ending::Failed,
            }
            // The second run may match other rows.
            if sim.with(|w| w.one_in(6)) {
                self.work.locks = sim.with(draw_locks);
            }
        }
    }

    async fn reserve(&mut self, wait_ms: u64) -> bool {
        let (sim, id) = (self.sim, self.sim.with(World::unique));
        self.reservation = Some(id);
        let request = Body::Reserve(ReserveRequest {
            xid: self.xid.unwrap_or_default().into(),
            reservation: wire::uuid(id),
            resource: wire::resource(self.work.resource),
            locks: wire::lock_sets(&self.work.locks),
            wait_ms,
        });
        // The caller may drop the statement while it waits.
        let answer = match sim.with(|w| w.one_in(10).then(|| w.span(wait_ms))) {
            Some(dropped_ms) => sim.ask_within(self.process, request, dropped_ms).await,
            None => sim.ask(self.process, request, wait_ms).await,
        };
        let granted = matches!(answer, Ok(reply::Body::Ack(_)));
        if granted && sim.with(|w| w.strikes(w.scenario.losses)) {
            sim.with(|w| w.reach(Situation::ReservationAbandoned));
            self.reservation = None;
            return false;
        }
        granted
    }

    fn cancel(&self, id: u64) {
        self.sim.with(|w| w.tell(self.process, Body::Cancel(CancelRequest { id: wire::uuid(id) })));
    }

    async fn attempt(&mut self, local: Local) -> Result<(), Stop> {
        for &lock in &self.work.locks {
            self.sim.sleep(World::latency).await;
            self.take_row(local, lock).await?;
        }
        let wait_ms = if self.work.explicit { self.sim.with(|w| w.scenario.lock_wait_ms) } else { 0 };
        match self.xid {
            Some(xid) if self.work.writes => self.commit_as_branch(local, xid, wait_ms).await,
            _ => self.commit_after_check(local, wait_ms).await,
        }
    }

    async fn take_row(&self, local: Local, lock: Lock) -> Result<(), Stop> {
        let write = self.work.writes && !lock.shared;
        for _ in 0..BLOCKED_NOTICES {
            if let Some(alive) = self.sim.until(BLOCKED_AFTER_MS, |w| w.try_row(local, lock, write)).await {
                return if alive { Ok(()) } else { Err(FAILED) };
            }
            if let Some(xid) = self.xid {
                let notice = BlockedRequest { xid: xid.into(), resource: wire::resource(self.work.resource) };
                self.sim.with(|w| w.tell(self.process, Body::Blocked(notice)));
            }
        }
        Err(FAILED)
    }

    fn hand_over_reservation(&mut self) -> Vec<u8> {
        self.reservation.take().map_or_else(Vec::new, |id| {
            self.sim.with(|w| w.reach(Situation::ReservationUsed));
            wire::uuid(id)
        })
    }

    /// The outer error is for a request whose fate is unknown.
    async fn ask_for_locks(&self, request: Body, wait_ms: u64) -> Result<Result<(), Stop>, Unanswered> {
        use FaultCode::{Deadlock, LockBusy, LockTimeout};
        let contested = wait_ms > 0
            && self.sim.with(|w| w.oracle.is_held(self.work.resource.db, self.xid, &self.work.locks));
        Ok(match self.sim.ask(self.process, request, wait_ms).await? {
            reply::Body::Ack(_) => {
                self.sim.with(|w| contested.then(|| w.reach(Situation::WaitedInPlace)));
                Ok(())
            }
            reply::Body::Fault(fault)
                if wait_ms == 0 && matches!(fault.code(), LockBusy | LockTimeout | Deadlock) =>
            {
                Err(Stop::Busy)
            }
            _ => Err(FAILED),
        })
    }

    async fn commit_as_branch(&mut self, local: Local, xid: &str, wait_ms: u64) -> Result<(), Stop> {
        let resource = self.work.resource;
        let branch = self.sim.with(|w| w.store_undo(local, xid, resource)).ok_or(FAILED)?;
        let branch_id = wire::branch_id(branch);
        let payload = if resource.kind.has_handler() { wire::payload(branch, false) } else { String::new() };
        let request = Body::Register(RegisterRequest {
            xid: xid.into(),
            branch_id: branch_id.clone(),
            resource: wire::resource(self.work.resource),
            mode: resource.kind.mode().into(),
            payload: payload.into(),
            locks: wire::lock_sets(&self.work.locks),
            wait_ms,
            reservation: self.hand_over_reservation(),
            ..Default::default()
        });
        let committed = match self.ask_for_locks(request, wait_ms).await {
            Ok(Err(refused)) => return Err(refused),
            Ok(Ok(())) => {
                // The process may pause just here.
                self.sim
                    .sleep(|w| if w.strikes(2 * w.scenario.delays) { w.rng.u64(..1000) } else { 0 })
                    .await;
                self.commit(local).await
            }
            Err(_) => false,
        };
        let report =
            Body::Report(ReportRequest { xid: xid.into(), branch_id, committed, ..Default::default() });
        self.sim.with(|w| w.tell(self.process, report));
        if committed { Ok(()) } else { Err(Stop::Ended(Ending::InDoubt)) }
    }

    async fn commit_after_check(&mut self, local: Local, wait_ms: u64) -> Result<(), Stop> {
        let request = Body::Check(CheckRequest {
            xid: self.xid.unwrap_or_default().into(),
            check_id: if wait_ms > 0 { wire::uuid(self.sim.with(World::unique)) } else { Vec::new() },
            resource: wire::resource(self.work.resource),
            locks: wire::lock_sets(&self.work.locks),
            wait_ms,
            reservation: self.hand_over_reservation(),
        });
        self.ask_for_locks(request, wait_ms).await.unwrap_or(Err(FAILED))?;
        if self.commit(local).await { Ok(()) } else { Err(FAILED) }
    }

    /// Whether the commit was confirmed. Once sent, it goes on without its client.
    async fn commit(&self, local: Local) -> bool {
        if self.sim.with(|w| w.strikes(w.scenario.bad_commits / 2)) {
            self.sim.with(|w| w.reach(Situation::LocalCommitFailed));
            return false;
        }
        let confirmed = Rc::new(Cell::new(false));
        let (cut_off, delay_ms) = self.sim.with(|w| (w.strikes(w.scenario.bad_commits), w.latency()));
        let confirmation = confirmed.clone();
        self.sim.with(|w| {
            w.after(delay_ms, move |w| match (w.commit_local(local), cut_off) {
                (true, true) => w.reach(Situation::LocalCommitInDoubt),
                (committed, _) => confirmation.set(committed),
            })
        });
        self.sim.sleep(|w| if cut_off { w.rng.u64(..=delay_ms) } else { delay_ms + w.latency() }).await;
        confirmed.get()
    }
}
