//! The coordinator's stored records. The first six bytes steer what happens after recovery.

use std::collections::BTreeMap;

use tutti_proto::{
    PROTOCOL_VERSION, Xid,
    v1::{self, Action, LockSet, Mode, Order, OrderResult, Request, Verdict, reply, request::Body},
};
use tutti_tc::{
    core::{
        Core, Event, Limits, Operation, Output, RecoveryError, SessionId, Setup, Time,
        record::{Change, Record},
        view::{self, ActionKind},
    },
    store::{StoreError, decode_records, encode_records},
};

const CLIENT: SessionId = SessionId(1);
const CHOICES: usize = 25;
const MODES: [Mode; 4] = [Mode::Tcc, Mode::Saga, Mode::Xa, Mode::Message];
const VERDICTS: [Verdict; 4] = [Verdict::Done, Verdict::Retry, Verdict::Absent, Verdict::Stuck];

/// Any bytes are refused by name, or give a coordinator that keeps its decisions, can start again from what
/// it stores, and finishes every transaction that does not wait for a person.
pub fn check(input: &[u8]) {
    let Some((choices, bytes)) = input.split_first_chunk::<6>() else { return };
    let records = match decode_records(bytes) {
        Ok(records) => records,
        Err(error) => return assert!(matches!(error, StoreError::Damaged(_)), "{error}"),
    };
    assert_eq!(decode_records(&encode(&records)).unwrap(), records);
    let Ok(mut node) = Node::start(records) else { return };
    for &choice in choices {
        node.act(usize::from(choice) % CHOICES);
    }
    node.finish();
}

pub fn encode(records: &[Record]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_records(records, &mut bytes);
    bytes
}

/// A core, with a store that flushes at once and one client that serves every resource.
struct Node {
    core: Core,
    now: Time,
    disk: Vec<Record>,
    orders: Vec<Order>,
}

impl Node {
    fn start(disk: Vec<Record>) -> Result<Self, RecoveryError> {
        // A new seed for each start, so that no id is drawn twice.
        let setup = Setup { address: "tc:1".into(), limits: Limits::default(), seed: seed_for(&disk) };
        let now = Time { monotonic_ms: 0, unix_ms: 1_000_000 };
        let mut node = Self { core: Core::recover(setup, now, disk.clone())?, now, disk, orders: Vec::new() };
        node.ask(Body::Hello(v1::Hello {
            version: PROTOCOL_VERSION,
            client_id: vec![1; 16],
            ..Default::default()
        }));
        let stored = node.branches().into_iter().map(|branch| branch.resource);
        for resource in stored.chain(["a".into(), "b".into()]) {
            node.ask(Body::Serve(v1::ServeRequest { resource, withdraw: false }));
        }
        Ok(node)
    }

    fn branches(&self) -> Vec<tutti_tc::core::record::Registered> {
        let branch = |record: &Record| match &record.change {
            Some(Change::Registered(branch)) => Some(branch.clone()),
            _ => None,
        };
        self.disk.iter().filter_map(branch).collect()
    }

    fn act(&mut self, choice: usize) {
        let opened = self.disk.iter().filter_map(|record| match &record.change {
            Some(Change::Opened(opened)) => Some((opened.xid.clone(), opened.secret.clone())),
            _ => None,
        });
        let mut opened: Vec<_> = opened.collect();
        let (xid, secret) =
            if choice.is_multiple_of(2) { opened.pop() } else { opened.first().cloned() }.unwrap_or_default();
        match choice {
            0..4 => self.answer(VERDICTS[choice]),
            4 | 5 => drop(self.ask(Body::Commit(v1::CommitRequest { xid, secret }))),
            6 | 7 => {
                drop(self.ask(Body::Rollback(v1::RollbackRequest { xid, secret, reason: "asked".into() })))
            }
            8 | 9 => drop(self.ask(Body::Status(v1::StatusRequest { xid }))),
            10 | 11 => self.register(xid, choice == 10),
            12 | 13 => {
                if let Some(reply::Body::Begun(begun)) = self.ask(Body::Begin(v1::BeginRequest::default())) {
                    self.register(begun.xid, choice == 12);
                }
            }
            14 => self.pass(40_000),
            15 => *self = Self::start(self.disk.clone()).expect("it recovers from what it stored"),
            16..20 => self.enrol(xid, MODES[choice - 16]),
            20 => {
                let branch_id = self.branches().pop().unwrap_or_default().branch_id;
                let payload = "output".into();
                self.ask(Body::Report(v1::ReportRequest { xid, branch_id, committed: true, payload }));
            }
            21 => self.operate(xid, ActionKind::Retry),
            22 => self.operate(xid, ActionKind::Keep),
            23 => self.operate(xid, ActionKind::RollBack),
            _ => self.abandon(xid),
        }
    }

    /// Registers a branch, which either contends for the first stored branch's locks or takes its own.
    fn register(&mut self, xid: String, contends: bool) {
        let number = self.disk.len();
        let own = || {
            let rows = LockSet { table: "t".into(), keys: vec![number.to_string()], ..Default::default() };
            let parent = LockSet { space: "pk".into(), shared: true, keys: vec!["1".into()], ..rows.clone() };
            (["a", "b"][number % 3 % 2].to_owned(), vec![rows, parent])
        };
        let first = self.branches().into_iter().next().filter(|_| contends);
        let (resource, locks) = first.map_or_else(own, |branch| (branch.resource, branch.locks));
        let branch_id = (number as u128).to_le_bytes().into();
        let register =
            v1::RegisterRequest { xid, branch_id, resource, locks, wait_ms: 1000, ..Default::default() };
        self.ask(Body::Register(register));
    }

    fn enrol(&mut self, xid: String, mode: Mode) {
        let (branch_id, resource) = ((self.disk.len() as u128).to_le_bytes().into(), "a".into());
        let (mode, payload) = (mode.into(), "arguments".into());
        self.ask(Body::Register(v1::RegisterRequest {
            xid,
            branch_id,
            resource,
            mode,
            payload,
            ..Default::default()
        }));
    }

    /// Acts on the transaction's first difference, or gives up the last stored resource.
    fn operate(&mut self, xid: String, action: ActionKind) {
        let stuck = Xid::id_of(&xid).ok().and_then(|tx| self.core.stuck_branches(tx).first());
        let (difference, resource) = match action {
            ActionKind::Abandon => (None, self.branches().pop().map(|branch| branch.resource)),
            _ => (stuck.map(|stuck| stuck.name()), None),
        };
        let action = view::Action { action, difference, resource, rows: None, note: None, by: None };
        let operation = Operation { operator: "op".into(), xid, resource: String::new(), action };
        self.handle(Event::Operation(1, operation.into()));
    }

    /// Only a resource that nobody serves can be given up.
    fn abandon(&mut self, xid: String) {
        let Some(resource) = self.branches().pop().map(|branch| branch.resource) else { return };
        self.ask(Body::Serve(v1::ServeRequest { resource: resource.clone(), withdraw: true }));
        self.operate(xid, ActionKind::Abandon);
        self.ask(Body::Serve(v1::ServeRequest { resource, withdraw: false }));
    }

    fn answer(&mut self, verdict: Verdict) {
        let Some(Order { xid, branch_id, action, round, .. }) = self.orders.pop() else { return };
        let conflicts = vec![v1::RowConflict { table: "t".into(), key: "1".into(), ..Default::default() }];
        let result = OrderResult {
            xid,
            branch_id,
            action,
            round,
            verdict: verdict.into(),
            message: "why".into(),
            conflicts,
            ..Default::default()
        };
        self.handle(Event::Result(CLIENT, result));
    }

    fn pass(&mut self, ms: u64) {
        self.now.monotonic_ms = self.now.monotonic_ms.saturating_add(ms);
        self.handle(Event::Tick);
    }

    /// Does as ordered and lets every timer fire.
    fn finish(mut self) {
        for _ in 0..4 * self.disk.len() + 20 {
            while !self.orders.is_empty() {
                self.answer(Verdict::Done);
            }
            let Some(due_ms) = self.core.next_due_ms() else { break };
            self.pass(due_ms.saturating_sub(self.now.monotonic_ms));
        }
        let stats = self.core.stats();
        assert_eq!((stats.open_transactions, stats.orders), (stats.needs_attention, 0), "work never ends");
        if stats.open_transactions == 0 {
            assert_eq!((stats.locks, stats.lock_bytes, stats.waiters), (0, 0, 0), "something is left");
        }
        let again = Self::start(self.disk).expect("it recovers from what it stored");
        assert_eq!(again.core.stats().needs_attention, stats.needs_attention);
    }

    fn ask(&mut self, body: Body) -> Option<reply::Body> {
        self.handle(Event::Request(CLIENT, Request { id: 1, body: Some(body) }))
    }

    /// Returns the last reply.
    fn handle(&mut self, event: Event) -> Option<reply::Body> {
        self.core.handle(self.now, event);
        let mut last = None;
        loop {
            match self.core.poll_output() {
                Some(Output::Reply(_, reply)) => last = reply.body,
                Some(Output::Order(_, order)) => {
                    self.check_order(&order);
                    self.orders.push(order);
                }
                Some(Output::Lookup(lookup)) => self.core.handle(self.now, Event::LookedUp(lookup, None)),
                Some(Output::Warning { .. }) => {}
                None => {
                    let Some(batch) = self.core.take_batch() else { return last };
                    self.disk.extend(batch.records);
                    self.core.handle(self.now, Event::Flushed(batch.end));
                }
            }
        }
    }

    fn check_order(&self, order: &Order) {
        let mut decisions = BTreeMap::new();
        for Record { tx, change } in &self.disk {
            if let Some(Change::Decided(decided)) = change {
                decisions.insert(*tx, decided.commit);
            }
        }
        let decision = decisions.get(&Xid::id_of(&order.xid).expect("an order has an XID"));
        let is_lawful = match order.action() {
            Action::Probe => true,
            Action::Forget => decision.is_some(),
            action => decision == Some(&(action == Action::Commit)),
        };
        assert!(is_lawful, "an order defies the decision");
    }
}

fn seed_for(disk: &[Record]) -> [u8; 32] {
    let mut seed = [0; 32];
    for (at, byte) in encode(disk).into_iter().enumerate() {
        seed[at % 32] = u8::wrapping_add(seed[at % 32], byte).rotate_left(1);
    }
    seed
}

/// What a real core has stored after each step of a few histories.
pub fn seeds() -> Vec<Vec<u8>> {
    let histories: [&[usize]; 8] = [
        // Every mode commits, and rolls back.
        &[13, 16, 20, 17, 18, 19, 4, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0],
        &[13, 16, 17, 18, 19, 23, 0, 0, 0, 0, 0, 0, 0, 0],
        // A compensation stops, is retried, fails, and is skipped; another is abandoned.
        &[13, 17, 6, 3, 21, 1, 15, 22, 0, 0],
        &[13, 11, 16, 17, 6, 24, 0, 0],
        &[13, 11, 11, 4, 0, 0, 0, 0, 0, 0],
        &[13, 11, 10, 6, 0, 3, 0, 0, 0],
        &[13, 13, 11, 7, 12, 2, 0, 0, 14, 0],
        &[13, 4, 0, 12, 13, 14, 3, 0],
    ];
    let mut seeds = Vec::new();
    for history in histories {
        let mut node = Node::start(Vec::new()).unwrap();
        for &choice in history {
            node.act(choice);
            seeds.push([&[12, 0, 4, 7, 15, 3], &encode(&node.disk)[..]].concat());
        }
    }
    seeds.dedup();
    seeds
}
