use super::*;

impl World {
    /// The reservation that `register` uses up for the same branch.
    fn reserve(&mut self, session: SessionId, tx: &Begun, branch: u8, keys: &str) -> u64 {
        let (xid, reservation) = (tx.xid.clone(), id(branch + 100));
        let request =
            v1::ReserveRequest { xid, reservation, resource: "x".into(), locks: rows(keys), wait_ms: 9000 };
        self.send(session, Body::Reserve(request))
    }

    fn check(&mut self, number: u8, keys: &str, wait_ms: u64) -> u64 {
        let (check_id, resource) = (id(number), "x".into());
        self.send(
            A,
            Body::Check(v1::CheckRequest {
                check_id,
                resource,
                locks: rows(keys),
                wait_ms,
                ..Default::default()
            }),
        )
    }
}

#[test]
fn a_commit_hands_locks_on_at_once_but_a_check_waits_for_its_flush() {
    let mut w = World::new();
    let [holder, first, second] = [w.begin(), w.begin(), w.begin()];
    w.branch(&holder, 1, "x", "a");
    let asks =
        [w.register(&first, 2, "x", "b a", 0), w.reserve(A, &first, 2, "a"), w.reserve(A, &second, 3, "a")];
    assert_eq!((&*w.said(&asks), &*w.keys(&first)), ("LockBusy - -", ""));
    let reply::Body::Fault(fault) = &w.replies[&asks[0]] else { panic!() };
    assert_eq!((&fault.holder, &*fault.table), (&holder.xid, "t"));
    w.branch(&holder, 4, "x", "a");
    w.commit(&holder);
    let checks = [w.check(9, "a", 0), w.check(9, "other", 0)];
    assert_eq!((&*w.said(&asks), &*w.said(&checks)), ("LockBusy Ok -", "- Ok"));
    w.branch(&first, 2, "x", "a");
    assert_eq!((&*w.said(&asks), &*w.said(&checks)), ("LockBusy Ok -", "Ok Ok"));
    assert_eq!(w.core.stats().reservations, 0);
}

#[test]
fn reservations_lapse_end_with_their_session_and_yield_to_a_waiter_in_place() {
    let mut w = World::new();
    w.connect(B, &[]);
    let (local, tx) = (Begun::default(), w.begin());
    let asks = [
        w.reserve(A, &local, 1, "a"),
        w.reserve(B, &local, 2, "a"),
        w.reserve(A, &local, 3, "a"),
        w.reserve(A, &local, 4, "a"),
    ];
    assert_eq!(w.said(&asks), "Ok - - -");
    w.pass(3000);
    assert_eq!(w.said(&asks), "Ok Ok - -");
    w.event(Event::Closed(B));
    assert_eq!(w.said(&asks), "Ok Ok Ok -");
    let registers = [w.register(&tx, 5, "x", "a", 0), w.register(&tx, 5, "x", "a", 100)];
    w.flush();
    assert_eq!((&*w.said(&registers), w.core.stats().reservations), ("LockBusy Ok", 0));
    w.pass(6000);
    assert_eq!(w.said(&asks), "Ok Ok Ok LockTimeout");
}

#[test]
fn a_cycle_fails_its_youngest_and_spares_those_who_only_queue() {
    let mut w = World::new();
    let [old, young, bystander] = [w.begin(), w.begin(), w.begin()];
    w.branch(&old, 1, "x", "a");
    w.branch(&young, 2, "x", "b");
    let asks = [w.reserve(A, &bystander, 3, "a"), w.reserve(A, &young, 4, "a"), w.reserve(A, &old, 5, "b")];
    assert_eq!(w.said(&asks), "- Deadlock -");
}

#[test]
fn a_waiter_in_place_fails_when_its_holder_rolls_back() {
    let mut w = World::new();
    let [holder, tx] = [w.begin(), w.begin()];
    w.branch(&holder, 1, "x", "a");
    let early = [w.register(&tx, 2, "x", "a", 100), w.check(3, "a", 100), w.reserve(A, &tx, 4, "a")];
    w.doom(&holder);
    let late = w.register(&tx, 5, "x", "a", 100);
    assert_eq!((&*w.said(&early), &*w.said(&[late])), ("Deadlock Deadlock -", "Deadlock"));
    w.flush();
    w.answer(1, Verdict::Done);
    assert_eq!(w.said(&early), "Deadlock Deadlock Ok");
}

#[test]
fn a_blocked_holder_fails_only_the_waiter_that_closes_a_cycle() {
    let mut w = World::new();
    let [holder, other, tx] = [w.begin(), w.begin(), w.begin()];
    w.branch(&holder, 1, "x", "a");
    w.branch(&other, 2, "x", "b");
    let asks = [w.register(&tx, 3, "x", "a", 9000), w.check(4, "b", 9000)];
    for (resource, said) in [("y", "- -"), ("x", "Deadlock -")] {
        w.send(A, Body::Blocked(v1::BlockedRequest { xid: holder.xid.clone(), resource: resource.into() }));
        assert_eq!(w.said(&asks), said);
    }
    let soon = w.check(5, "a", 9000);
    w.pass(1000);
    let later = w.check(6, "a", 9000);
    assert_eq!(w.said(&[soon, later]), "Deadlock -");
}

#[test]
fn a_wait_ends_with_a_cancel_its_transaction_or_a_stop() {
    let mut w = World::new();
    let [holder, tx, other] = [w.begin(), w.begin(), w.begin()];
    w.branch(&holder, 1, "x", "a");
    let asks =
        [w.register(&tx, 2, "x", "a", 99), w.register(&tx, 3, "x", "a", 99), w.reserve(A, &other, 4, "a")];
    w.send(A, Body::Cancel(v1::CancelRequest { id: id(2) }));
    let doom = w.doom(&tx);
    w.event(Event::Stop);
    let late = w.commit(&holder);
    w.flush();
    assert_eq!(
        (&*w.said(&asks), &*w.said(&[doom, late])),
        ("LockTimeout NotActive Unavailable", "Ok Unavailable")
    );
}
