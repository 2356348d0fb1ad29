use super::*;

#[test]
fn nothing_tells_of_a_record_before_its_flush() {
    let mut w = World::new();
    let tx = w.begin();
    let registers =
        [w.register(&tx, 1, "x", "a", 0), w.register(&tx, 1, "x", "a", 0), w.register(&tx, 1, "y", "a", 0)];
    assert_eq!(w.said(&registers), "- - Invalid");
    w.flush();
    assert_eq!(w.said(&registers), "Ok Ok Invalid");
    w.report(&tx, 1, true);
    let asks = [w.commit(&tx), w.status(&tx), w.doom(&tx), w.rollback(&tx), w.register(&tx, 2, "x", "b", 0)];
    assert_eq!((&*w.said(&asks), &*w.ordered()), ("- - - - -", ""));
    w.flush();
    assert_eq!(
        (&*w.said(&asks), &*w.ordered()),
        ("Committed Committed NotActive Committed NotActive", "Commit1")
    );

    // Out of memory, and not yet in the store.
    w.answer(1, Verdict::Done);
    let asks = [w.status(&tx), w.commit(&tx), w.doom(&tx), w.register(&tx, 2, "x", "b", 0)];
    assert_eq!(w.said(&asks), "- - - -");
    w.flush();
    assert_eq!(w.said(&asks), "Committed Committed NotActive UnknownTransaction");
    w.assert_empty();
}

#[test]
fn a_transaction_without_branches_stores_only_its_outcome() {
    let mut w = World::new();
    let (committed, doomed, lost) = (w.begin(), w.begin(), w.begin());
    let asks = [w.commit(&committed), w.doom(&doomed)];
    assert_eq!(w.said(&asks), "- -");
    w.flush();
    assert_eq!((&*w.said(&asks), w.disk.len()), ("Committed Ok", 2));
    w.crash();
    let asks = [w.status(&committed), w.commit(&doomed), w.commit(&lost), w.register(&lost, 1, "x", "a", 0)];
    assert_eq!(w.said(&asks), "Committed RolledBack Unknown UnknownTransaction");
}

#[test]
fn the_deadline_settles_a_race_with_commit_even_before_its_tick() {
    for (elapsed_ms, order, state) in [(59_999, "Commit1", "Committed"), (60_000, "Rollback1", "RolledBack")]
    {
        let mut w = World::new();
        let tx = w.begin();
        w.branch(&tx, 1, "x", "a");
        w.now.monotonic_ms = elapsed_ms;
        let commit = w.commit(&tx);
        w.pass(1);
        w.flush();
        assert_eq!(w.ordered(), order);
        w.answer(1, Verdict::Done);
        w.flush();
        assert_eq!(w.said(&[commit]), state);
    }
}

#[test]
fn a_deadline_and_a_secret_survive_a_restart_and_clock_jumps() {
    for (jump_ms, left_ms) in [(20_000, 40_000), (-500_000, 60_000)] {
        let mut w = World::new();
        let tx = w.begin();
        w.branch(&tx, 1, "x", "a");
        w.now.unix_ms = w.now.unix_ms.strict_add_signed(jump_ms);
        w.crash();
        let stranger = w.commit(&Begun { secret: id(0), ..tx.clone() });
        assert_eq!(w.said(&[stranger]), "Denied");
        w.now.unix_ms += 9_000_000;
        w.pass(left_ms - 1);
        assert_eq!(w.state(&tx), "Active");
        w.pass(1);
        assert_eq!(w.state(&tx), "RollingBack");
    }
}

#[test]
fn commit_probes_a_silent_branch() {
    for (verdict, order) in [(Verdict::Done, "Commit1"), (Verdict::Absent, "Rollback1")] {
        let mut w = World::new();
        let tx = w.begin();
        w.register(&tx, 1, "x", "a", 0);
        w.flush();
        let asks = [w.commit(&tx), w.register(&tx, 2, "x", "b", 0)];
        w.pass(249);
        assert_eq!((&*w.said(&asks), &*w.ordered()), ("- NotActive", ""));
        w.pass(1);
        assert_eq!(w.ordered(), "Probe1");
        w.answer(1, verdict);
        w.flush();
        assert_eq!(w.ordered(), order);
    }
}

#[test]
fn a_lost_session_is_probed_at_once_and_a_failed_report_rolls_back() {
    let mut w = World::new();
    w.connect(B, &["x"]);
    let tx = w.begin();
    w.register(&tx, 1, "x", "a", 0);
    w.flush();
    w.commit(&tx);
    w.event(Event::Closed(A));
    assert_eq!((w.orders[0].0, &*w.ordered()), (B, "Probe1"));
    w.send(
        B,
        Body::Report(v1::ReportRequest {
            xid: tx.xid.clone(),
            branch_id: id(1),
            committed: false,
            ..Default::default()
        }),
    );
    w.answer(1, Verdict::Done);
    w.flush();
    assert_eq!(w.ordered(), "Rollback1");
}

#[test]
fn undo_goes_newest_first_and_a_stuck_branch_keeps_its_elders_locked() {
    let mut w = World::new();
    let tx = w.begin();
    for (branch, resource, keys) in [(1, "x", "a"), (2, "x", "b"), (3, "y", "c"), (4, "x", "a d")] {
        w.branch(&tx, branch, resource, keys);
    }
    let rollback = w.rollback(&tx);
    w.flush();
    assert_eq!(w.ordered(), "Rollback4 Rollback3");
    w.answer(4, Verdict::Done);
    assert_eq!((&*w.ordered(), &*w.keys(&tx)), ("Rollback3 Rollback2", "a b c"));
    w.answer(2, Verdict::Stuck);
    w.answer(3, Verdict::Done);
    assert_eq!((&*w.said(&[rollback]), &*w.ordered()), ("-", ""));
    w.flush();
    assert_eq!((&*w.said(&[rollback]), &*w.ordered()), ("NeedsAttention", "Forget4 Forget3"));
    w.crash();
    assert_eq!((&*w.state(&tx), &*w.keys(&tx), &*w.ordered()), ("NeedsAttention", "a b", "Forget4 Forget3"));
    assert_eq!(w.core.stuck_branches(limits::tx_id(&tx.xid).unwrap())[0].conflicts[0].key, "k");
}

#[test]
fn an_absent_branch_needs_attention_only_if_it_was_reported_even_after_a_restart() {
    for (reported, state) in [(true, "NeedsAttention"), (false, "RolledBack")] {
        let mut w = World::new();
        let tx = w.begin();
        w.register(&tx, 1, "x", "a", 0);
        if reported {
            w.report(&tx, 1, true);
        }
        w.doom(&tx);
        w.flush();
        w.crash();
        w.answer(1, Verdict::Absent);
        assert_eq!(w.state(&tx), state);
    }
}

#[test]
fn orders_are_bounded_retried_and_answered_only_by_their_resource() {
    let mut w = World::with(Limits { max_orders_in_flight: 1, ..Limits::default() });
    let (tx, next) = (w.begin(), w.begin());
    w.branch(&tx, 1, "z", "a");
    w.branch(&next, 2, "z", "b");
    let rollback = w.rollback(&tx);
    w.commit(&next);
    w.flush();
    w.pass(5000);
    assert_eq!((&*w.said(&[rollback]), &*w.ordered()), ("RollingBack", ""));
    w.connect(B, &["z"]);
    assert_eq!(w.ordered(), "Rollback1");
    w.answer_from(A, w.orders[0].1.clone(), Verdict::Done);
    assert_eq!(w.state(&tx), "RollingBack");
    w.answer(1, Verdict::Retry);
    assert_eq!(w.ordered(), "Commit2");
    w.answer(2, Verdict::Done);
    w.pass(50);
    for longest_ms in [100, 200, 400, 800, 1600, 3200, 5000, 5000] {
        w.answer(1, Verdict::Retry);
        w.pass(longest_ms / 2 - 1);
        assert_eq!(w.ordered(), "");
        w.pass(longest_ms / 2 + 1);
    }
    w.pass(60_000);
    assert_eq!(w.ordered(), "Rollback1 Rollback1");
    w.connect(SessionId(3), &["z"]);
    w.event(Event::Closed(B));
    assert_eq!(w.orders[2].0, SessionId(3));
}

#[test]
fn a_crash_after_any_record_ends_all_or_nothing() {
    for commit in [true, false] {
        let finish = |w: &mut World| {
            let mut done = Vec::new();
            w.flush();
            while let Some((_, order)) = w.orders.first().cloned() {
                done.push(order.action());
                w.answer(order.branch_id[0], Verdict::Done);
                w.flush();
            }
            done
        };
        let mut w = World::new();
        let tx = w.begin();
        (1..=20).for_each(|branch| w.branch(&tx, branch, ["x", "y"][branch as usize % 2], "a"));
        _ = if commit { w.commit(&tx) } else { w.rollback(&tx) };
        finish(&mut w);
        let history = w.disk.clone();
        for kept in 2..=history.len() {
            w.disk = history[..kept].to_vec();
            w.crash();
            // Undecided, a commit goes through by probes. Decided, it changes nothing.
            let commits = commit || kept <= 21;
            let asked = w.commit(&tx);
            let done = finish(&mut w);
            assert_eq!(w.said(&[asked]), if commits { "Committed" } else { "RolledBack" }, "{kept}");
            let count = |action| done.iter().filter(|&&done| done == action).count();
            let left = if kept == history.len() { 0 } else { (kept - 1).min(20) };
            let undos = 20 - kept.saturating_sub(22).min(20);
            let expected = if commits { [left, 0, 0] } else { [0, undos, left] };
            assert_eq!([Action::Commit, Action::Rollback, Action::Forget].map(count), expected, "{kept}");
            w.assert_empty();
        }
        let setup = Setup { address: "tc:1".into(), limits: Limits::default(), seed: [0; 32] };
        assert!(Core::recover(setup, w.now, history[1..3].to_vec()).is_err());
    }
}

#[test]
fn recovery_refuses_records_that_no_coordinator_writes() {
    use crate::core::record::{Change::*, Record};
    let mut w = World::new();
    let tx = w.begin();
    _ = [w.register(&tx, 1, "x", "a", 0), w.register(&tx, 2, "x", "b", 0), w.rollback(&tx)];
    w.flush();
    let recover = |records: Vec<Record>| {
        let setup = Setup { address: "tc:1".into(), limits: Limits::default(), seed: [0; 32] };
        Core::recover(setup, w.now, records).err().map(|error| error.to_string())
    };
    assert_eq!(recover(w.disk.clone()), None);
    for (case, problem) in
        ["XID", "resource", "one id", "wrong branches", "wrong branches", "wrong branches"].iter().enumerate()
    {
        let mut records = w.disk.clone();
        for change in records.iter_mut().filter_map(|record| record.change.as_mut()) {
            match (case, change) {
                (0, Opened(opened)) => opened.xid = "tc:1:1".into(),
                (1, Registered(branch)) => branch.resource.clear(),
                (2, Registered(branch)) => branch.branch_id.fill(1),
                (3, Decided(decided)) => decided.unreported.reverse(),
                (4, Decided(decided)) => decided.unreported.push(2),
                (5, Decided(decided)) => decided.commit = true,
                _ => {}
            }
        }
        assert!(recover(records).is_some_and(|error| error.contains(problem)), "case {case}");
    }
}

#[test]
fn limits_refuse_new_work_and_let_decisions_through() {
    let limits =
        Limits { max_transactions: 2, max_branches: 1, max_locks: 3, max_waiters: 1, ..Limits::default() };
    let mut w = World::with(limits);
    let (tx, other) = (w.begin(), w.begin());
    w.branch(&tx, 1, "x", "a");
    let asks = [
        w.send(A, Body::Begin(Default::default())),
        w.register(&tx, 2, "x", "b", 0),
        w.register(&other, 3, "x", "b c d", 0),
        w.register(&other, 3, "x", &"k".repeat(65_537), 0),
        w.register(&other, 3, "x", "a", 9),
        w.register(&other, 4, "x", "a", 9),
        w.send(B, Body::Begin(Default::default())),
        w.send(B, Body::Hello(Hello { version: 2, ..Hello::default() })),
        w.status(&Begun::default()),
        w.commit(&tx),
    ];
    w.flush();
    assert_eq!(w.said(&asks), "Limit Limit Limit Limit Ok Limit Invalid Version Invalid Committed");
}
