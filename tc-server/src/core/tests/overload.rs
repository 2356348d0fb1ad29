//! More work than the limits allow, and long queues.

use super::*;

#[test]
fn a_stalled_store_refuses_new_work_first_and_its_backlog_stays_bounded() {
    let mut w = World::with(Limits { max_backlog: 20, ..Limits::default() });
    let (committing, failing, busy) = (w.begin(), w.begin(), w.begin());
    w.branch(&committing, 1, "x", "a");
    w.branch(&failing, 2, "x", "b");
    let flood: Vec<_> = (0..1000).map(|_| w.register(&busy, 3, "x", "c", 0)).collect();
    assert_eq!(w.core.stats().backlog, 20);
    let asks =
        [flood[999], w.send(A, Body::Begin(Default::default())), w.commit(&committing), w.doom(&failing)];
    assert_eq!(w.said(&asks), "Limit Limit - -");
    for _ in 0..1000 {
        w.doom(&failing);
    }
    assert_eq!(w.core.stats().backlog, 40);
    w.flush();
    assert_eq!(w.said(&[flood[0], asks[2], asks[3]]), "Ok Committed Ok");
    assert_eq!(w.core.stats().backlog, 0);
    w.begin();
}

#[test]
fn long_keys_and_keys_named_again_count_against_the_memory_limit_across_a_restart() {
    let mut w = World::with(Limits { max_lock_bytes: 25_000, ..Limits::default() });
    let (tx, other, key) = (w.begin(), w.begin(), "k".repeat(10_000));
    w.branch(&tx, 1, "x", &key);
    let waiting = w.register(&other, 2, "x", &key, 100);
    let again = w.register(&tx, 3, "x", &key, 0);
    assert_eq!(w.said(&[waiting, again]), "- Limit");
    w.pass(100);
    w.branch(&tx, 3, "x", &key);
    w.crash();
    let asks = [w.register(&tx, 4, "x", &key, 0), w.rollback(&tx)];
    for branch in [3, 3, 1, 1] {
        w.flush();
        w.answer(branch, Verdict::Done);
    }
    assert_eq!(w.said(&asks), "Limit RolledBack");
    w.assert_empty();
}

#[test]
fn the_most_waiters_take_a_hot_key_in_order_while_holding_others() {
    let waiters = Limits::default().max_waiters;
    let mut w = World::new();
    let register = |w: &mut World, tx: &Begun, branch: usize, key: &str| {
        let (xid, branch_id) = (tx.xid.clone(), (branch as u128).to_be_bytes().to_vec());
        let request = v1::RegisterRequest {
            xid,
            branch_id,
            resource: "z".into(),
            locks: rows(key),
            ..Default::default()
        };
        w.send(A, Body::Register(request));
    };
    let holder = w.begin();
    register(&mut w, &holder, 0, "hot");
    let mut queue = Vec::new();
    for number in 1..=waiters + 1 {
        let tx = w.begin();
        register(&mut w, &tx, number, &number.to_string());
        let reservation = (number as u128).to_le_bytes().to_vec();
        let (xid, resource, locks) = (tx.xid, "z".into(), rows("hot"));
        let request =
            v1::ReserveRequest { xid, reservation: reservation.clone(), resource, locks, wait_ms: 10 };
        queue.push((w.send(A, Body::Reserve(request)), reservation));
        w.flush();
    }
    assert_eq!(w.said(&[queue.pop().unwrap().0]), "Limit");
    w.send(
        A,
        Body::Report(v1::ReportRequest {
            xid: holder.xid.clone(),
            branch_id: vec![0; 16],
            committed: true,
            ..Default::default()
        }),
    );
    w.commit(&holder);
    for pair in queue.windows(2) {
        assert_eq!(w.said(&[pair[0].0, pair[1].0]), "Ok -");
        w.send(A, Body::Cancel(v1::CancelRequest { id: pair[0].1.clone() }));
    }
}

#[test]
fn an_owner_that_reconnects_again_and_again_can_still_decide() {
    let mut w = World::new();
    let tx = w.begin();
    w.register(&tx, 1, "x", "a", 0);
    let commit = v1::CommitRequest { xid: tx.xid.clone(), secret: tx.secret.clone() };
    for session in (10..).take(limits::MAX_DECIDERS).map(SessionId) {
        w.connect(session, &[]);
        w.send(session, Body::Commit(commit.clone()));
        w.event(Event::Closed(session));
    }
    let last = w.commit(&tx);
    w.report(&tx, 1, true);
    w.flush();
    assert_eq!(w.said(&[last]), "Committed");
}
