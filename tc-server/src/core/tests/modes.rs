//! Branches that are not AT: their order, who waits for them, and handlers that fail.

use v1::Mode::{self, *};
use view::ActionKind;

use super::*;

impl World {
    fn enrol(&mut self, tx: &Begun, branch: u8, mode: Mode, resource: &str) {
        let (xid, branch_id, resource) = (tx.xid.clone(), id(branch), resource.into());
        let payload = if mode == At { "" } else { "before" }.into();
        self.send(
            A,
            Body::Register(v1::RegisterRequest {
                xid,
                branch_id,
                resource,
                mode: mode.into(),
                payload,
                ..Default::default()
            }),
        );
        self.flush();
    }

    /// A transaction whose branches, numbered from one, have ended phase one.
    fn mixed(&mut self, branches: &[(Mode, &str)]) -> Begun {
        let tx = self.begin();
        for (number, &(mode, resource)) in (1..).zip(branches) {
            self.enrol(&tx, number, mode, resource);
            if mode != Message {
                self.report(&tx, number, true);
            }
        }
        tx
    }

    fn report_for_good(&mut self, tx: &Begun, branch: u8) -> u64 {
        let report = v1::ReportRequest {
            xid: tx.xid.clone(),
            branch_id: id(branch),
            committed: true,
            payload: "after".into(),
        };
        self.send(A, Body::Report(report))
    }

    /// Answers these orders and any to forget, and returns those that are then under way.
    fn after(&mut self, branches: &[u8]) -> String {
        branches.iter().for_each(|&branch| self.answer(branch, Verdict::Done));
        self.flush();
        while let Some((_, order)) = self.orders.iter().find(|(_, order)| order.action() == Action::Forget) {
            self.answer_and_flush(order.branch_id[0], Verdict::Done);
        }
        self.orders.sort_by_key(|(_, order)| order.branch_id[0]);
        self.ordered()
    }

    fn fail(&mut self, branch: u8, times: u32) {
        for _ in 0..times {
            self.answer_and_flush(branch, Verdict::Retry);
            self.pass(self.limits.max_retry_ms);
        }
    }
}

#[test]
fn a_rollback_goes_newest_first_and_only_databases_overlap() {
    let mut w = World::new();
    let tx = w.mixed(&[
        (At, "x"),
        (Xa, "y"),
        (Saga, "x"),
        (Tcc, "y"),
        (At, "x"),
        (Message, "nobody"),
        (At, "y"),
        (At, "x"),
    ]);
    let request = w.rollback(&tx);
    assert_eq!(w.after(&[]), "Rollback2 Rollback7 Rollback8");
    assert_eq!(w.after(&[8]), "Rollback2 Rollback5 Rollback7");
    assert_eq!(w.after(&[5]), "Rollback2 Rollback7");
    assert_eq!(w.after(&[7]), "Rollback2 Rollback4");
    assert_eq!(w.after(&[4, 2]), "Rollback3");
    assert_eq!((w.after(&[3]), w.said(&[request])), ("Rollback1".into(), "-".into()));
    assert_eq!((w.after(&[1]), w.said(&[request])), ("".into(), "RolledBack".into()));
    w.assert_empty();
}

#[test]
fn the_caller_and_messages_wait_until_a_commit_shows() {
    let mut w = World::new();
    let tx = w.mixed(&[(Message, "x"), (Tcc, "x"), (Xa, "y"), (Saga, "y"), (At, "x")]);
    let request = w.commit(&tx);
    assert_eq!(w.after(&[]), "Commit2 Commit3 Commit4 Commit5");
    assert_eq!((w.after(&[2]), w.said(&[request])), ("Commit3 Commit4 Commit5".into(), "-".into()));
    assert_eq!((w.after(&[3]), w.said(&[request])), ("Commit1 Commit4 Commit5".into(), "Committed".into()));
    assert_eq!(w.orders[0].1.payload, "before");
    w.after(&[1]);
    w.crash();
    assert_eq!(w.after(&[]), "Commit4 Commit5");
    w.after(&[4, 5]);
    w.assert_empty();
}

#[test]
fn a_message_leaves_only_after_a_durable_commit() {
    let mut w = World::new();
    let [dropped, sent] = [(); 2].map(|()| w.mixed(&[(Message, "x")]));
    let requests = [w.rollback(&dropped), w.commit(&sent)];
    assert_eq!(w.ordered(), "");
    assert_eq!((w.after(&[]), w.said(&requests)), ("Commit1".into(), "RolledBack Committed".into()));
    assert_eq!(w.orders[0].1.xid, sent.xid);
}

#[test]
fn a_stored_report_outlives_a_crash_and_is_refused_once_it_is_too_late() {
    let mut w = World::new();
    let (early, late) = (w.begin(), w.begin());
    w.enrol(&early, 1, Tcc, "x");
    w.enrol(&late, 2, Saga, "y");
    let report = w.report_for_good(&early, 1);
    assert_eq!(w.said(&[report]), "-");
    w.flush();
    w.crash();
    w.commit(&early);
    w.rollback(&late);
    let again = [w.report_for_good(&early, 1), w.report_for_good(&late, 2)];
    assert_eq!(
        (w.after(&[]), w.said(&[report, again[0], again[1]])),
        ("Commit1 Rollback2".into(), "Ok Ok NotActive".into())
    );
    assert_eq!([&w.orders[0].1.payload, &w.orders[1].1.payload], ["after", "before"]);
    w.after(&[1, 2]);
    w.assert_empty();
}

#[test]
fn a_handler_that_keeps_failing_needs_attention_until_it_succeeds() {
    let mut w = World::new();
    let tx = w.mixed(&[(Tcc, "x"), (Message, "y")]);
    let request = w.commit(&tx);
    w.flush();
    w.fail(1, 7);
    assert_eq!((w.core.stats().needs_attention, w.said(&[request])), (0, "Committed".into()));
    w.fail(1, 1);
    w.crash();
    let view::Transaction { summary, differences, .. } = w.describe(&tx);
    assert_eq!(
        (summary.state, summary.committed, w.state(&tx)),
        (view::State::NeedsAttention, true, "Committed".into())
    );
    assert_eq!((differences[0].retrying, differences[0].payload.as_deref()), (true, Some("before")));

    assert_eq!(w.rule(&tx, ActionKind::Retry, None), "Ok");
    w.orders.retain(|(_, order)| order.round == 1);
    w.fail(1, 1);
    assert_eq!(w.core.stats().needs_attention, 1);
    assert_eq!((w.after(&[1]), w.core.stats().needs_attention), ("Commit2".into(), 0));
}

#[test]
fn a_skipped_compensation_lets_the_rest_be_undone_and_is_never_called_rolled_back() {
    let mut w = World::new();
    let tx = w.mixed(&[(At, "x"), (Saga, "y")]);
    w.rollback(&tx);
    w.flush();
    w.fail(2, 8);
    w.orders.clear();
    w.act(&tx, ActionKind::Keep, Some(&w.describe(&tx).differences[0].id), None);
    assert_eq!(w.ordered(), "");
    w.flush();
    w.crash();
    assert_eq!(w.after(&[]), "Rollback1");
    w.after(&[1]);
    assert_eq!((w.state(&tx), w.trail()[0].payload.as_deref()), ("Resolved".into(), Some("before")));
    w.assert_empty();
}

#[test]
fn a_message_that_nobody_handles_needs_attention_and_can_be_skipped() {
    let mut w = World::new();
    let tx = w.mixed(&[(Message, "misspelt")]);
    w.commit(&tx);
    w.flush();
    w.pass(w.limits.order_patience_ms);
    assert_eq!(w.describe(&tx).differences[0].cause, "no connected service serves misspelt");
    assert_eq!((w.rule(&tx, ActionKind::Keep, None), w.state(&tx)), ("Ok".into(), "Committed".into()));
    w.assert_empty();
}

#[test]
fn the_trail_keeps_the_messages_of_an_abandoned_topic() {
    let mut w = World::new();
    let tx = w.mixed(&[(Message, "gone"), (Message, "x"), (Message, "gone")]);
    w.commit(&tx);
    w.abandon(&tx, "gone");
    assert_eq!((w.after(&[]), w.trail()[0].payload.as_deref()), ("Commit2".into(), Some("before\nbefore\n")));
}

#[test]
fn a_confirm_whose_try_has_vanished_stops() {
    let mut w = World::new();
    let tx = w.mixed(&[(Tcc, "x"), (Message, "y")]);
    let request = w.commit(&tx);
    w.flush();
    w.answer_and_flush(1, Verdict::Absent);
    assert_eq!((w.said(&[request]), w.ordered()), ("Committed".into(), "".into()));
    assert!(w.describe(&tx).differences[0].cause.contains("fence row is missing"));
}

#[test]
fn nothing_follows_a_skip_before_it_is_durable() {
    let mut w = World::new();
    let tx = w.mixed(&[(Tcc, "x"), (Tcc, "y"), (Message, "x")]);
    w.commit(&tx);
    w.flush();
    w.answer_and_flush(1, Verdict::Stuck);
    w.act(&tx, ActionKind::Keep, Some(&w.describe(&tx).differences[0].id), None);
    w.answer(2, Verdict::Done);
    assert_eq!(w.ordered(), "");
    assert_eq!(w.after(&[]), "Commit3");
}

#[test]
fn nothing_follows_an_abandoned_branch_before_that_is_durable() {
    let mut w = World::new();
    let tx = w.mixed(&[(At, "x"), (Saga, "gone"), (Saga, "y")]);
    w.rollback(&tx);
    w.flush();
    w.abandon(&tx, "gone");
    w.answer(3, Verdict::Done);
    assert_eq!(w.ordered(), "");
    assert_eq!(w.after(&[]), "Rollback1");
}

#[test]
fn a_dropped_message_is_not_skipped_work_even_after_a_restart() {
    let mut w = World::new();
    let tx = w.mixed(&[(At, "y"), (Saga, "x"), (Message, "x")]);
    w.rollback(&tx);
    w.flush();
    w.answer_and_flush(2, Verdict::Done);
    w.send(A, Body::Serve(v1::ServeRequest { resource: "x".into(), withdraw: true }));
    let request = w.abandon(&tx, "x");
    w.flush();
    w.crash();
    w.after(&[1]);
    assert_eq!((w.said(&[request]), w.state(&tx)), ("Ok".into(), "RolledBack".into()));
}

#[test]
fn a_queued_message_needs_attention_once_its_last_handler_has_gone() {
    let mut w = World::with(Limits { max_orders_in_flight: 1, ..Limits::default() });
    let tx = w.mixed(&[(Message, "x"), (Message, "x")]);
    w.commit(&tx);
    assert_eq!(w.after(&[]), "Commit1");
    w.event(Event::Closed(A));
    w.pass(w.limits.order_patience_ms);
    assert_eq!(w.describe(&tx).differences.len(), 2);
}

#[test]
fn a_transaction_is_not_called_unknown_while_a_crash_could_bring_it_back() {
    let mut w = World::new();
    let tx = w.mixed(&[(Message, "x")]);
    w.rollback(&tx);
    let request = w.register(&tx, 2, "x", "k", 0);
    assert_eq!(w.said(&[request]), "-");
    w.flush();
    assert_eq!(w.said(&[request]), "UnknownTransaction");
}
