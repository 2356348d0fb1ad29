//! Gets each order to a session that serves its resource, again and again until it is answered.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use rand::RngExt;
use tutti_proto::v1::{Action, Fault, OrderResult, ServeRequest};
use uuid::Uuid;

use super::{
    Core, Map, Output, SessionId, Timer, TxId,
    history::clip,
    limits::{MAX_SERVED_RESOURCES, at_most, check_resource, invalid},
    view,
};

/// One thing that one branch must do.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Job {
    pub tx: TxId,
    pub branch: u32,
    pub action: Action,
}

/// Cleaning up holds up no lock and no caller, so it goes last; then first come, first served.
type Turn = (bool, u64);

#[derive(Clone, Copy)]
enum Place {
    /// No session can take it.
    Queued(Turn),
    Sent {
        session: SessionId,
        due_ms: u64,
    },
    Resting {
        due_ms: u64,
    },
}

struct Errand {
    place: Place,
    failures: u32,
}

struct Session {
    client: Uuid,
    serves: BTreeSet<String>,
    application: Arc<str>,
    since_unix_ms: u64,
}

struct Server {
    session: SessionId,
    client: Uuid,
    in_flight: BTreeSet<Job>,
}

#[derive(Default)]
struct Resource {
    /// The newest first: a client's older session is probably dead.
    servers: Vec<Server>,
    queue: BTreeMap<Turn, Job>,
}

#[derive(Default)]
pub(super) struct Dispatcher {
    sessions: Map<SessionId, Session>,
    resources: Map<String, Resource>,
    errands: Map<Job, Errand>,
}

impl Dispatcher {
    pub fn open(&mut self, session: SessionId, client: Uuid, application: &str, since_unix_ms: u64) {
        let new =
            || Session { client, serves: BTreeSet::new(), application: application.into(), since_unix_ms };
        self.sessions.entry(session).or_insert_with(new);
    }

    pub fn application_of(&self, session: SessionId) -> Option<Arc<str>> {
        self.sessions.get(&session).map(|session| session.application.clone())
    }

    pub fn is_served(&self, resource: &str) -> bool {
        self.resources.get(resource).is_some_and(|resource| !resource.servers.is_empty())
    }

    /// What a branch is being told to do.
    pub fn job_of(&self, tx: TxId, branch: u32) -> Option<Job> {
        let actions = [Action::Rollback, Action::Probe, Action::Commit, Action::Forget];
        actions
            .into_iter()
            .map(|action| Job { tx, branch, action })
            .find(|job| self.errands.contains_key(job))
    }

    pub fn client_of(&self, session: SessionId) -> Option<Uuid> {
        self.sessions.get(&session).map(|session| session.client)
    }

    pub fn is_connected(&self, session: SessionId) -> bool {
        session == SessionId::UNARY || self.sessions.contains_key(&session)
    }

    pub fn may_answer(&self, session: SessionId, job: Job, resource: &str) -> bool {
        self.errands.contains_key(&job)
            && self.sessions.get(&session).is_some_and(|s| s.serves.contains(resource))
    }

    pub fn sessions(&self) -> usize {
        self.sessions.len()
    }

    pub fn orders(&self) -> usize {
        self.errands.len()
    }

    pub fn unserved_orders(&self) -> usize {
        self.resources.values().filter(|it| it.servers.is_empty()).map(|it| it.queue.len()).sum()
    }

    fn forget_if_idle(&mut self, name: &str) {
        if self.resources.get(name).is_some_and(|r| r.servers.is_empty() && r.queue.is_empty()) {
            self.resources.remove(name);
        }
    }
}

impl Core {
    pub(super) fn serve(&mut self, id: SessionId, request: ServeRequest) -> Result<(), Fault> {
        let ServeRequest { resource: name, withdraw } = request;
        check_resource(&name)?;
        let session =
            self.dispatcher.sessions.get_mut(&id).ok_or_else(|| invalid("Serve needs a session"))?;
        if withdraw {
            if session.serves.remove(&name) {
                self.withdraw_server(id, &name);
            }
        } else if !session.serves.contains(&name) {
            at_most(session.serves.len() + 1, MAX_SERVED_RESOURCES, "resources served by one session")?;
            session.serves.insert(name.clone());
            let server = Server { session: id, client: session.client, in_flight: BTreeSet::new() };
            self.dispatcher.resources.entry(name.clone()).or_default().servers.insert(0, server);
            while let Some(job) = self.dequeue(&name) {
                self.send_again(job);
            }
        }
        Ok(())
    }

    pub(super) fn close_session(&mut self, id: SessionId) {
        for name in self.dispatcher.sessions.remove(&id).into_iter().flat_map(|session| session.serves) {
            self.withdraw_server(id, &name);
        }
    }

    fn withdraw_server(&mut self, id: SessionId, name: &str) {
        let Some(resource) = self.dispatcher.resources.get_mut(name) else { return };
        let gone = resource.servers.extract_if(.., |server| server.session == id).next();
        if resource.servers.is_empty() {
            let queued: Vec<_> = resource.queue.values().copied().collect();
            queued.into_iter().for_each(|job| self.expect_handler(job));
        }
        for job in gone.into_iter().flat_map(|server| server.in_flight) {
            self.send_again(job);
        }
        self.dispatcher.forget_if_idle(name);
    }

    /// Starts sending a job, unless that has started already.
    pub(super) fn post(&mut self, job: Job) {
        if !self.dispatcher.errands.contains_key(&job) {
            self.send(job, 0);
        }
    }

    /// Stops sending a job.
    pub(super) fn finish_job(&mut self, job: Job) {
        if self.recall(job).is_some() {
            self.refill(job);
        }
    }

    pub(super) fn send_again(&mut self, job: Job) {
        let Some(errand) = self.recall(job) else { return };
        let unanswered = matches!(errand.place, Place::Sent { .. });
        let failures = errand.failures.saturating_add(unanswered.into());
        if unanswered {
            self.failed(job, failures, because("its service went away, or did not answer in time".into()));
        }
        self.send(job, failures);
    }

    /// A handler that no service has may be a misspelt name, and would keep its transaction open for ever.
    fn expect_handler(&mut self, job: Job) {
        if self.transactions[&job.tx].branches[job.branch as usize].runs_handler_for(job.action) {
            self.start_timer(self.limits.order_patience_ms, Timer::Unserved(job));
        }
    }

    pub(super) fn miss_handler(&mut self, job: Job) {
        if self.dispatcher.errands.contains_key(&job) {
            let resource = &self.transactions[&job.tx].branches[job.branch as usize].resource;
            if !self.dispatcher.is_served(resource) {
                self.failed(job, u32::MAX, because(format!("no connected service serves {resource}")));
            }
        }
    }

    /// Ends the rest of a transaction's failed orders, and tells whether it has any.
    pub(super) fn hurry_failed_orders(&mut self, id: TxId) -> bool {
        let mut any = false;
        for branch in 0..self.transactions[&id].branches.len() as u32 {
            let Some(job) = self.dispatcher.job_of(id, branch) else { continue };
            let Errand { place, failures } = self.dispatcher.errands[&job];
            any |= failures > 0;
            if matches!(place, Place::Resting { .. }) {
                self.send_again(job);
            }
        }
        any
    }

    /// The sessions that serve a resource, the newest first.
    pub fn servers_of(&self, resource: &str) -> impl Iterator<Item = SessionId> {
        self.dispatcher
            .resources
            .get(resource)
            .into_iter()
            .flat_map(|it| &it.servers)
            .map(|server| server.session)
    }

    /// The connected clients and their databases. `origin` gives a session's principal and peer.
    pub fn estate(&self, origin: impl Fn(SessionId) -> Option<(String, String)>) -> view::Estate {
        const SHOWN_RESOURCES: usize = 100;
        let services = self.dispatcher.sessions.iter().filter_map(|(&id, session)| {
            let (principal, peer) = origin(id)?;
            let resources = session.serves.iter().take(SHOWN_RESOURCES).cloned().collect();
            let (application, since_ms) = (session.application.to_string(), session.since_unix_ms);
            Some(view::Service { session: id.0, application, principal, peer, since_ms, resources })
        });
        let resources = self.dispatcher.resources.iter().map(|(id, resource)| view::Resource {
            id: id.clone(),
            mode: view::Mode::of_resource(id).0,
            has_database: view::Mode::of_resource(id).1,
            instances: resource.servers.len(),
            orders_sent: resource.servers.iter().map(|server| server.in_flight.len()).sum(),
            orders_waiting: resource.queue.len(),
        });
        let mut estate = view::Estate { services: services.collect(), resources: resources.collect() };
        estate
            .services
            .sort_unstable_by(|a, b| (&a.application, a.session).cmp(&(&b.application, b.session)));
        estate.resources.sort_unstable_by(|a, b| a.id.cmp(&b.id));
        estate
    }

    pub(super) fn retry_later(&mut self, from: SessionId, job: Job, result: OrderResult) {
        // A failure of an earlier attempt says nothing about the one under way.
        if !matches!(self.dispatcher.errands[&job].place, Place::Sent { session, .. } if session == from) {
            return;
        }
        let Some(errand) = self.recall(job) else { return };
        let doubled = self.limits.first_retry_ms.saturating_mul(1 << errand.failures.min(32));
        let longest = doubled.min(self.limits.max_retry_ms).max(2);
        let delay_ms = self.rng.random_range(longest / 2..=longest);
        let place = Place::Resting { due_ms: self.start_timer(delay_ms, Timer::Order(job)) };
        let failures = errand.failures.saturating_add(1);
        self.dispatcher.errands.insert(job, Errand { place, failures });
        if failures >= 4 && failures.is_power_of_two() {
            let ((order, _), message) = (self.order_for(job, failures), clip(&result.message));
            let text =
                format!("{:?} in {} has failed {failures} times: {message}", job.action, order.resource);
            self.outbox.send(0, Output::Warning { xid: order.xid, text });
        }
        self.failed(job, failures, result);
        self.refill(job);
    }

    fn send(&mut self, job: Job, failures: u32) {
        let (order, client) = self.order_for(job, failures);
        let (arrival, branch) =
            (self.next_arrival(), &self.transactions[&job.tx].branches[job.branch as usize]);
        let resource = match self.dispatcher.resources.get_mut(&order.resource) {
            Some(resource) => resource,
            None => self.dispatcher.resources.entry(order.resource.clone()).or_default(),
        };
        // The registering client first; after each failure, the next one along.
        let servers = &mut resource.servers;
        let home =
            servers.iter().position(|server| Some(server.client) == client).unwrap_or(job.tx as u32 as usize);
        let mut turns = (0..servers.len()).map(|step| (home + failures as usize + step) % servers.len());
        let place = match turns.find(|&at| servers[at].in_flight.len() < self.limits.max_orders_in_flight) {
            Some(at) => {
                servers[at].in_flight.insert(job);
                let session = servers[at].session;
                self.outbox.send(0, Output::Order(session, order));
                Place::Sent {
                    session,
                    due_ms: self.start_timer(self.limits.order_patience_ms, Timer::Order(job)),
                }
            }
            None => {
                let turn = (job.action != Action::Probe && !branch.takes_effect_by(job.action), arrival);
                resource.queue.insert(turn, job);
                if resource.servers.is_empty() {
                    self.expect_handler(job);
                }
                Place::Queued(turn)
            }
        };
        self.dispatcher.errands.insert(job, Errand { place, failures });
    }

    /// Removes every trace of a job.
    fn recall(&mut self, job: Job) -> Option<Errand> {
        let errand = self.dispatcher.errands.remove(&job)?;
        if let Place::Sent { due_ms, .. } | Place::Resting { due_ms } = errand.place {
            self.timers.remove(&(due_ms, Timer::Order(job)));
        }
        let name = &*self.transactions[&job.tx].branches[job.branch as usize].resource;
        match (errand.place, self.dispatcher.resources.get_mut(name)) {
            (Place::Sent { session, .. }, Some(resource)) => {
                if let Some(server) = resource.servers.iter_mut().find(|server| server.session == session) {
                    server.in_flight.remove(&job);
                }
            }
            (Place::Queued(turn), Some(resource)) => {
                resource.queue.remove(&turn);
                self.dispatcher.forget_if_idle(name);
            }
            _ => {}
        }
        Some(errand)
    }

    /// Fills the room that `job` has left.
    fn refill(&mut self, job: Job) {
        if let Some(next) = self.dequeue(&self.transactions[&job.tx].branches[job.branch as usize].resource) {
            self.send_again(next);
        }
    }

    /// The first job in a resource's queue, if a session has room for it.
    fn dequeue(&self, name: &str) -> Option<Job> {
        let resource = self.dispatcher.resources.get(name)?;
        let (_, &job) = resource.queue.first_key_value()?;
        resource.servers.iter().any(|s| s.in_flight.len() < self.limits.max_orders_in_flight).then_some(job)
    }
}

fn because(message: String) -> OrderResult {
    OrderResult { message, ..OrderResult::default() }
}
