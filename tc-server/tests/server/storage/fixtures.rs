//! Stores that earlier releases wrote, in `tests/fixtures`. `docs/storage.md` says how to add one.

use std::{collections::BTreeSet, env, fs, path::Path, time::Duration};

use futures_util::{StreamExt, stream};
use tempfile::TempDir;
use tokio::time::timeout;
use tutti_proto::v1::{request::Body, *};
use tutti_tc::{
    core::record::{Audited, Change, Decided, Opened, Record, Registered, Reported, Ruled, Stuck},
    store::{EmbeddedStore, Store},
};

use super::{copy_store, lock_on, start, status};

/// In the year 2200, so that nothing in a fixture times out or expires.
const NOW_UNIX_MS: u64 = 7_258_118_400_000;

const OPEN: i64 = 1;
const COMMITTED: i64 = 2;
const ROLLING_BACK: i64 = 3;
const STUCK: i64 = 4;
const SETTLED_LONG_AGO: i64 = 5;
const TIMED_OUT: i64 = 6;
/// Committed, with a branch of each mode that is not AT.
const MIXED: i64 = 8;
/// Rolling back, with an abandoned branch and one whose handler failed and was retried.
const OPERATED: i64 = 9;
const AUDIT_ENTRY: i64 = -1;
/// Enough for several buckets.
const CROWD: std::ops::Range<i64> = 1000..1200;

fn xid(tx: i64) -> String {
    format!("127.0.0.1:7091:{tx}")
}

fn key(tx: i64, branch: u8) -> String {
    format!("id={tx}{branch}")
}

fn committed() -> Outcome {
    Outcome { state: State::Committed.into(), settled: true, ..Default::default() }
}

fn timed_out() -> Outcome {
    Outcome {
        state: State::RolledBack.into(),
        reason: "too slow".into(),
        settled: true,
        timed_out: true,
        ..Default::default()
    }
}

/// A transaction's first records. Its secret is its id, and a branch's id is ten times that plus its number.
#[allow(clippy::needless_update)]
fn opening(tx: i64, branches: u8) -> Vec<Record> {
    let opened = Opened {
        xid: xid(tx),
        name: "transfer".into(),
        secret: vec![tx as u8; 16],
        began_unix_ms: NOW_UNIX_MS,
        timeout_ms: 3_600_000,
        ..Default::default()
    };
    let registered = |branch| Registered {
        branch_id: vec![tx as u8 * 10 + branch; 16],
        resource: "bank".into(),
        client_id: vec![99; 16],
        locks: lock_on(key(tx, branch)),
        ..Default::default()
    };
    let changes =
        [Change::Opened(opened)].into_iter().chain((0..branches).map(registered).map(Change::Registered));
    changes.map(|change| record(tx, change)).collect()
}

fn record(tx: i64, change: Change) -> Record {
    Record { tx, change: Some(change) }
}

/// As [`opening`], with payloads in place of locks.
fn opening_in(tx: i64, branches: &[(Mode, &str)]) -> Vec<Record> {
    let mut records = opening(tx, branches.len() as u8);
    for (record, &(mode, resource)) in records[1..].iter_mut().zip(branches) {
        if let Some(Change::Registered(branch)) = &mut record.change {
            (branch.mode, branch.resource) = (mode.into(), resource.into());
            (branch.locks, branch.payload) = (Vec::new(), "arguments".into());
        }
    }
    records
}

/// The records that only the other modes, and operators, cause.
fn mixed_and_operated() -> Vec<Vec<Record>> {
    let failing = |branch| {
        let (message, detail) = ("its handler failed".into(), "card declined".into());
        Change::Stuck(Stuck { branch, message, detail, failing: true, ..Default::default() })
    };
    let mixed = [
        Change::Reported(Reported { branch: 0, payload: "output".into() }),
        Change::Decided(Decided { commit: true, ..Default::default() }),
        Change::Done(2),
        failing(0),
    ];
    let operated = [
        Change::Decided(Decided { reason: "no seat".into(), ..Default::default() }),
        Change::Abandoned("gone".into()),
        Change::Done(2),
        failing(1),
        Change::Ruled(Ruled { branch: 1, rulings: Vec::new() }),
    ];
    let (operator, action, resource) = ("ann".into(), "abandon".into(), "gone".into());
    let entry = Audited {
        at_unix_ms: NOW_UNIX_MS,
        operator,
        action,
        xid: xid(OPERATED),
        resource,
        ..Default::default()
    };
    vec![
        opening_in(MIXED, &[Mode::Tcc, Mode::Saga, Mode::Xa, Mode::Message].map(|mode| (mode, "bank"))),
        mixed.map(|change| record(MIXED, change)).into(),
        opening_in(OPERATED, &[(Mode::Tcc, "bank"), (Mode::Saga, "bank"), (Mode::Saga, "gone")]),
        operated.map(|change| record(OPERATED, change)).into(),
        vec![record(AUDIT_ENTRY, Change::Audited(entry))],
    ]
}

/// Every kind of record, spread over every kind of file.
fn make(data_dir: &Path) {
    let decided = |tx, commit, reason: &str| {
        record(tx, Change::Decided(Decided { commit, reason: reason.into(), ..Default::default() }))
    };
    let mut large = opening(OPEN, 2);
    if let Some(Change::Registered(branch)) = &mut large[2].change {
        branch.locks[0].keys.extend((0..5).map(|n| n.to_string().repeat(53_000)));
    }
    let crowd = CROWD.map(|tx| record(tx, Change::Settled(committed()))).collect();
    let column = ColumnConflict { column: "balance".into(), now: Some("7".into()), ..Default::default() };
    let conflict = RowConflict { table: "accounts".into(), columns: vec![column], ..Default::default() };
    let stuck = Stuck {
        branch: 0,
        message: "accounts was changed".into(),
        conflicts: vec![conflict],
        ..Default::default()
    };
    let lives = [
        vec![opening(SETTLED_LONG_AGO, 1), crowd, large],
        vec![
            vec![decided(SETTLED_LONG_AGO, true, ""), record(SETTLED_LONG_AGO, Change::Settled(committed()))],
            opening(COMMITTED, 1),
            opening(ROLLING_BACK, 2),
            opening(TIMED_OUT, 1),
        ],
        vec![
            vec![decided(COMMITTED, true, ""), decided(ROLLING_BACK, false, "no funds")],
            vec![record(ROLLING_BACK, Change::Done(1)), record(TIMED_OUT, Change::Settled(timed_out()))],
            opening(STUCK, 1),
            vec![decided(STUCK, false, "no stock"), record(STUCK, Change::Stuck(stuck))],
            mixed_and_operated().concat(),
        ],
    ];
    for batches in lives {
        let mut store = EmbeddedStore::open(data_dir, NOW_UNIX_MS).unwrap();
        store.load().unwrap();
        batches.into_iter().for_each(|batch| store.write(batch).unwrap());
        store.close().unwrap();
    }
}

async fn check(fixture: &Path) {
    let copy = copy_store(fixture);
    let (_process, mut client) = start(copy.path()).await;
    for (tx, state, reason) in [
        (OPEN, State::Active, ""),
        (COMMITTED, State::Committed, ""),
        (ROLLING_BACK, State::RollingBack, "no funds"),
        (STUCK, State::NeedsAttention, "accounts was changed"),
        (MIXED, State::Committed, "its handler failed"),
        (OPERATED, State::RollingBack, "no seat"),
        (7, State::Unknown, ""),
    ] {
        let outcome = status(&mut client, &xid(tx)).await;
        assert!(
            outcome.state() == state && outcome.reason.contains(reason) && !outcome.settled,
            "{tx}: {outcome:?}"
        );
    }
    assert_eq!(status(&mut client, &xid(TIMED_OUT)).await, timed_out());
    for tx in CROWD.chain([SETTLED_LONG_AGO]) {
        assert_eq!(status(&mut client, &xid(tx)).await, committed());
    }

    let mut held = Vec::new();
    for (tx, branch) in (OPEN..=TIMED_OUT).flat_map(|tx| [(tx, 0), (tx, 1)]) {
        let check =
            CheckRequest { resource: "bank".into(), locks: lock_on(key(tx, branch)), ..Default::default() };
        if let Err(refusal) = client.check(check).await {
            assert_eq!(refusal.metadata().get("tutti-fault").unwrap(), "FAULT_CODE_LOCK_BUSY");
            held.push((tx, branch));
        }
    }
    assert_eq!(held, [(OPEN, 0), (OPEN, 1), (ROLLING_BACK, 0), (STUCK, 0)]);

    // Phase two carries on, and the open transaction's secret still decides it.
    let bodies = [
        Body::Hello(Hello { version: 1, client_id: vec![1; 16], ..Default::default() }),
        Body::Serve(ServeRequest { resource: "bank".into(), withdraw: false }),
        Body::Commit(CommitRequest { xid: xid(OPEN), secret: vec![OPEN as u8; 16] }),
    ];
    let requests = (1..).zip(bodies).map(|(id, body)| Request { id, body: Some(body) }).collect();
    let frames = stream::iter([ClientFrame { requests, results: vec![] }]).chain(stream::pending());
    let mut inbound = client.session(frames).await.unwrap().into_inner();
    let expected = BTreeSet::from([
        (xid(OPEN), 10, Action::Probe),
        (xid(OPEN), 11, Action::Probe),
        (xid(COMMITTED), 20, Action::Commit),
        (xid(ROLLING_BACK), 30, Action::Rollback),
        (xid(ROLLING_BACK), 31, Action::Forget),
        (xid(MIXED), 80, Action::Commit),
        (xid(MIXED), 81, Action::Commit),
        (xid(MIXED), 82, Action::Forget),
        (xid(OPERATED), 91, Action::Rollback),
    ]);
    let mut orders = BTreeSet::new();
    while orders.len() < expected.len() {
        let Ok(frame) = timeout(Duration::from_secs(30), inbound.message()).await else { break };
        let frame = frame.unwrap().unwrap();
        orders
            .extend(frame.orders.iter().map(|order| (order.xid.clone(), order.branch_id[0], order.action())));
        for order in &frame.orders {
            let (payload, round) = match order.branch_id[0] {
                80 => ("output", 0),
                91 => ("arguments", 1),
                _ => ("", 0),
            };
            assert_eq!((&order.payload[..], order.round), (payload.as_bytes(), round), "{order:?}");
        }
    }
    assert_eq!(orders, expected);
}

#[tokio::test]
async fn the_stores_of_earlier_releases_open() {
    let fixtures = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures")).unwrap();
    let fixtures: Vec<_> = fixtures.map(|fixture| fixture.unwrap().path()).collect();
    assert!(!fixtures.is_empty());
    for fixture in fixtures {
        check(&fixture).await;
    }
}

#[tokio::test]
async fn a_new_fixture_opens() {
    let scratch = TempDir::new().unwrap();
    let fixtures = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures");
    let folder =
        env::var_os("TUTTI_NEW_FIXTURE").map_or(scratch.path().join("new"), |name| fixtures.join(name));
    fs::create_dir(&folder).expect("a fixture is never replaced");
    make(&folder);
    check(&folder).await;
}
