//! Scenarios on the pure core, with a model of the store and a clock that moves when told to.

mod decisions;
mod inspecting;
mod locking;
mod modes;
mod operating;
mod overload;

use tutti_proto::v1::{self, Action, Begun, LockSet, Order, Verdict};

use super::{
    record::{Change, Record},
    *,
};

const A: SessionId = SessionId(1);
const B: SessionId = SessionId(2);

struct World {
    core: Core,
    limits: Limits,
    now: Time,
    disk: Vec<Record>,
    replies: BTreeMap<u64, reply::Body>,
    orders: Vec<(SessionId, Order)>,
    requests: u64,
}

fn id(number: u8) -> Vec<u8> {
    vec![number; 16]
}

fn rows(keys: &str) -> Vec<LockSet> {
    vec![LockSet {
        table: "t".into(),
        keys: keys.split_whitespace().map(Into::into).collect(),
        ..Default::default()
    }]
}

impl World {
    fn new() -> Self {
        Self::with(Limits::default())
    }

    fn with(limits: Limits) -> Self {
        let now = Time { monotonic_ms: 0, unix_ms: 1_000_000 };
        let core = Core::new(Setup { address: "tc:1".into(), limits: limits.clone(), seed: [0; 32] }, now);
        let mut world =
            Self { core, limits, now, disk: vec![], replies: BTreeMap::new(), orders: vec![], requests: 0 };
        world.connect(A, &["x", "y"]);
        world
    }

    /// Loses whatever is not flushed, and starts again.
    fn crash(&mut self) {
        self.now.monotonic_ms = 0;
        let setup =
            Setup { address: "tc:2".into(), limits: self.limits.clone(), seed: [self.requests as u8; 32] };
        self.core = Core::recover(setup, self.now, self.disk.clone()).unwrap();
        self.orders.clear();
        self.connect(A, &["x", "y"]);
    }

    fn connect(&mut self, session: SessionId, serves: &[&str]) {
        self.send(
            session,
            Body::Hello(Hello { version: 1, client_id: id(session.0 as u8), ..Hello::default() }),
        );
        for &resource in serves {
            self.send(session, Body::Serve(v1::ServeRequest { resource: resource.into(), withdraw: false }));
        }
    }

    fn event(&mut self, event: Event) {
        self.core.handle(self.now, event);
        while let Some(output) = self.core.poll_output() {
            match output {
                Output::Reply(_, reply) => {
                    assert!(self.replies.insert(reply.id, reply.body.unwrap()).is_none())
                }
                Output::Order(session, order) => self.orders.push((session, order)),
                Output::Lookup(lookup) => {
                    let stored = self.disk.iter().find_map(|record| match &record.change {
                        Some(Change::Settled(outcome)) if record.tx == lookup.tx => Some(outcome.clone()),
                        _ => None,
                    });
                    self.core.handle(self.now, Event::LookedUp(lookup, stored));
                }
                Output::Warning { .. } => {}
            }
        }
    }

    fn flush(&mut self) {
        while let Some(batch) = self.core.take_batch() {
            self.disk.extend(batch.records);
            self.event(Event::Flushed(batch.end));
        }
    }

    fn pass(&mut self, ms: u64) {
        self.now = Time { monotonic_ms: self.now.monotonic_ms + ms, unix_ms: self.now.unix_ms + ms };
        self.event(Event::Tick);
    }

    fn send(&mut self, session: SessionId, body: Body) -> u64 {
        self.requests += 1;
        self.event(Event::Request(session, Request { id: self.requests, body: Some(body) }));
        self.requests
    }

    /// The replies so far, a word each; "-" for none yet.
    fn said(&self, requests: &[u64]) -> String {
        let word = |request| match self.replies.get(request) {
            None => "-".into(),
            Some(reply::Body::Fault(fault)) => format!("{:?}", fault.code()),
            Some(reply::Body::Outcome(outcome)) => format!("{:?}", outcome.state()),
            Some(_) => "Ok".into(),
        };
        requests.iter().map(word).collect::<Vec<String>>().join(" ")
    }

    /// The unanswered orders, as action and branch.
    fn ordered(&self) -> String {
        let words =
            self.orders.iter().map(|(_, order)| format!("{:?}{}", order.action(), order.branch_id[0]));
        words.collect::<Vec<_>>().join(" ")
    }

    fn answer(&mut self, branch: u8, verdict: Verdict) {
        let at = self.orders.iter().position(|(_, order)| order.branch_id[0] == branch).unwrap();
        let (session, order) = self.orders.remove(at);
        self.answer_from(session, order, verdict);
    }

    fn answer_from(&mut self, session: SessionId, order: Order, verdict: Verdict) {
        let row = |key: &str| v1::RowConflict {
            key: key.into(),
            fingerprint: key.into(),
            restorable: key == "k",
            ..Default::default()
        };
        let (verdict, message, conflicts) = (verdict.into(), "why".into(), vec![row("k"), row("l")]);
        let Order { xid, branch_id, action, round, .. } = order;
        let result =
            OrderResult { xid, branch_id, action, round, verdict, message, conflicts, ..Default::default() };
        self.event(Event::Result(session, result));
    }

    fn begin(&mut self) -> Begun {
        let request = self.send(A, Body::Begin(v1::BeginRequest::default()));
        let Some(reply::Body::Begun(begun)) = self.replies.remove(&request) else {
            panic!("Begin must not wait")
        };
        begun
    }

    fn register(&mut self, tx: &Begun, branch: u8, resource: &str, keys: &str, wait_ms: u64) -> u64 {
        let (xid, resource) = (tx.xid.clone(), resource.into());
        let request = v1::RegisterRequest {
            xid,
            branch_id: id(branch),
            resource,
            locks: rows(keys),
            wait_ms,
            reservation: id(branch + 100),
            ..Default::default()
        };
        self.send(A, Body::Register(request))
    }

    fn report(&mut self, tx: &Begun, branch: u8, committed: bool) {
        self.send(
            A,
            Body::Report(v1::ReportRequest {
                xid: tx.xid.clone(),
                branch_id: id(branch),
                committed,
                ..Default::default()
            }),
        );
    }

    /// A whole phase one.
    fn branch(&mut self, tx: &Begun, branch: u8, resource: &str, keys: &str) {
        let request = self.register(tx, branch, resource, keys, 0);
        self.flush();
        assert_eq!(self.said(&[request]), "Ok");
        self.report(tx, branch, true);
    }

    fn commit(&mut self, tx: &Begun) -> u64 {
        self.send(A, Body::Commit(v1::CommitRequest { xid: tx.xid.clone(), secret: tx.secret.clone() }))
    }

    fn rollback(&mut self, tx: &Begun) -> u64 {
        let (xid, secret) = (tx.xid.clone(), tx.secret.clone());
        self.send(A, Body::Rollback(v1::RollbackRequest { xid, secret, reason: "asked".into() }))
    }

    fn doom(&mut self, tx: &Begun) -> u64 {
        self.send(A, Body::Doom(v1::DoomRequest { xid: tx.xid.clone(), reason: "doomed".into() }))
    }

    fn status(&mut self, tx: &Begun) -> u64 {
        self.send(A, Body::Status(v1::StatusRequest { xid: tx.xid.clone() }))
    }

    fn state(&mut self, tx: &Begun) -> String {
        let request = self.status(tx);
        self.flush();
        self.said(&[request])
    }

    fn keys(&self, tx: &Begun) -> String {
        let held = self.core.locks_of(limits::tx_id(&tx.xid).unwrap());
        held.map(|lock| lock.key).collect::<BTreeSet<_>>().into_iter().collect::<Vec<_>>().join(" ")
    }

    fn assert_empty(&self) {
        let Stats { sessions, backlog, .. } = self.core.stats();
        assert_eq!(self.core.stats(), Stats { sessions, backlog, ..Stats::default() });
    }
}
