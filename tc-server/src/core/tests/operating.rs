//! What an operator's actions do, and what is stored of them.

use view::{ActionKind, AuditQuery};

use super::*;

impl World {
    /// A rollback that has stopped at its newer branch, 2, which holds the rows k and l.
    fn get_stuck(&mut self) -> Begun {
        let tx = self.begin();
        self.branch(&tx, 1, "x", "a");
        self.branch(&tx, 2, "x", "k l");
        self.rollback(&tx);
        self.flush();
        self.answer_and_flush(2, Verdict::Stuck);
        tx
    }

    pub(super) fn answer_and_flush(&mut self, branch: u8, verdict: Verdict) {
        self.answer(branch, verdict);
        self.flush();
    }

    fn difference(&self, tx: &Begun) -> String {
        self.describe(tx).differences[0].id.clone()
    }

    pub(super) fn act(
        &mut self,
        tx: &Begun,
        action: ActionKind,
        difference: Option<&str>,
        rows: Option<&[usize]>,
    ) -> u64 {
        let (difference, rows) = (difference.map(Into::into), rows.map(Into::into));
        let action =
            view::Action { action, difference, rows, resource: None, note: Some("checked".into()), by: None };
        self.operate(tx, action)
    }

    pub(super) fn abandon(&mut self, tx: &Begun, resource: &str) -> u64 {
        let (difference, rows, note, by) = Default::default();
        self.operate(
            tx,
            view::Action {
                action: ActionKind::Abandon,
                difference,
                rows,
                resource: Some(resource.into()),
                note,
                by,
            },
        )
    }

    fn operate(&mut self, tx: &Begun, action: view::Action) -> u64 {
        let operation =
            Operation { operator: "ann".into(), xid: tx.xid.clone(), resource: String::new(), action };
        self.requests += 1;
        self.event(Event::Operation(self.requests, operation.into()));
        self.requests
    }

    /// Acts on the current difference, and returns the answer.
    pub(super) fn rule(&mut self, tx: &Begun, action: ActionKind, rows: Option<&[usize]>) -> String {
        let request = self.act(tx, action, Some(&self.difference(tx)), rows);
        self.flush();
        self.said(&[request])
    }

    fn rulings(&self) -> String {
        let word = |it: &v1::Ruling| {
            format!("{}:{}", if it.restore { "restore" } else { "keep" }, it.fingerprint.escape_ascii())
        };
        self.orders[0].1.rulings.iter().map(word).collect::<Vec<_>>().join(" ")
    }

    pub(super) fn obey_all(&mut self) {
        while let Some((_, order)) = self.orders.first() {
            self.answer_and_flush(order.branch_id[0], Verdict::Done);
        }
    }

    pub(super) fn trail(&self) -> Vec<view::AuditEntry> {
        self.core.audit_trail(&AuditQuery::default(), &|_| true).entries
    }
}

#[test]
fn an_action_does_nothing_until_it_is_stored_and_then_survives_a_crash() {
    let mut w = World::new();
    let tx = w.get_stuck();
    let shown = w.difference(&tx);
    let lost = w.act(&tx, ActionKind::Keep, Some(&shown), None);
    assert_eq!((w.said(&[lost]), w.ordered()), ("-".into(), "".into()));
    w.crash();
    assert_eq!((w.difference(&tx), w.trail().len()), (shown, 0));

    assert_eq!(w.rule(&tx, ActionKind::Keep, None), "Ok");
    w.crash();
    assert_eq!((w.ordered(), w.rulings()), ("Rollback2".into(), "keep:k keep:l".into()));
    assert_eq!((w.state(&tx), w.keys(&tx)), ("RollingBack".into(), "a k l".into()));
    w.answer_and_flush(2, Verdict::Done);
    w.crash();
    w.obey_all();
    assert_eq!(w.state(&tx), "Resolved");
    w.assert_empty();

    w.crash();
    let [entry] = &w.trail()[..] else { panic!("one action was stored") };
    assert_eq!(
        (&*entry.operator, entry.action, &*entry.note, entry.at_ms),
        ("ann", ActionKind::Keep, "checked", 1_000_000)
    );
    assert_eq!((&entry.xid, entry.rows.as_ref().unwrap().len()), (&tx.xid, 2));
}

#[test]
fn a_retry_that_succeeds_is_an_exact_rollback() {
    let mut w = World::new();
    let tx = w.get_stuck();
    assert_eq!((w.rule(&tx, ActionKind::Retry, None), w.rulings()), ("Ok".into(), "".into()));
    w.obey_all();
    assert_eq!(w.state(&tx), "RolledBack");
}

#[test]
fn an_action_applies_only_to_the_difference_that_was_shown() {
    let mut w = World::new();
    let tx = w.get_stuck();
    let shown = w.difference(&tx);
    let [first, repeated] = [(); 2].map(|()| w.act(&tx, ActionKind::Retry, Some(&shown), None));
    w.flush();
    w.answer_and_flush(2, Verdict::Stuck);
    let [stale, unnamed] = [Some(&*shown), None].map(|name| w.act(&tx, ActionKind::Keep, name, None));
    w.flush();
    assert_eq!(w.said(&[first, repeated, stale, unnamed]), "Ok NotActive NotActive Invalid");
    assert_eq!((w.state(&tx), w.ordered(), w.trail().len()), ("NeedsAttention".into(), "".into(), 1));
}

#[test]
fn rulings_on_chosen_rows_add_up_until_a_retry() {
    let mut w = World::new();
    let tx = w.get_stuck();
    for rows in [None, Some(&[1][..]), Some(&[]), Some(&[0, 2])] {
        assert_eq!(w.rule(&tx, ActionKind::Restore, rows), "Invalid", "{rows:?}");
    }
    assert_eq!(w.rule(&tx, ActionKind::Retry, Some(&[0])), "Invalid");
    for (action, rows, rulings) in [
        (ActionKind::Restore, Some(&[0][..]), "restore:k"),
        (ActionKind::Keep, Some(&[1]), "restore:k keep:l"),
        (ActionKind::Retry, None, ""),
    ] {
        assert_eq!((w.rule(&tx, action, rows), w.rulings()), ("Ok".into(), rulings.into()));
        w.answer_and_flush(2, Verdict::Stuck);
    }
}

#[test]
fn a_late_answer_from_before_the_action_does_not_count() {
    let mut w = World::new();
    let tx = w.get_stuck();
    w.rule(&tx, ActionKind::Keep, None);
    let earlier = Order { round: 0, ..w.orders[0].1.clone() };
    w.answer_from(A, earlier, Verdict::Stuck);
    assert_eq!(w.state(&tx), "RollingBack");
}

#[test]
fn missing_undo_rows_can_only_be_accepted() {
    let mut w = World::new();
    let tx = w.begin();
    w.branch(&tx, 1, "x", "a");
    w.rollback(&tx);
    w.flush();
    w.answer_and_flush(1, Verdict::Absent);
    assert_eq!(w.describe(&tx).differences[0].actions, [ActionKind::Retry, ActionKind::Keep]);
    assert_eq!(w.rule(&tx, ActionKind::Restore, None), "Invalid");
    assert_eq!(w.rule(&tx, ActionKind::Keep, None), "Ok");
    w.answer_and_flush(1, Verdict::Absent);
    w.obey_all();
    assert_eq!(w.state(&tx), "Resolved");
}

#[test]
fn an_operator_rolls_back_only_what_is_not_decided() {
    let mut w = World::new();
    let (active, committed) = (w.begin(), w.begin());
    w.branch(&active, 1, "x", "a");
    w.branch(&committed, 2, "x", "b");
    w.commit(&committed);
    let requests = [&active, &committed].map(|tx| w.act(tx, ActionKind::RollBack, None, None));
    assert_eq!(w.said(&requests), "- -");
    w.flush();
    assert_eq!((w.said(&requests), w.ordered()), ("Ok NotActive".into(), "Commit2 Rollback1".into()));
    assert_eq!(w.describe(&active).reason, "stopped by the operator ann: checked");
}

#[test]
fn a_retry_ends_the_rest_of_a_failed_order() {
    let mut w = World::new();
    let tx = w.begin();
    w.branch(&tx, 1, "x", "a");
    w.rollback(&tx);
    w.flush();
    let needless = w.act(&tx, ActionKind::Retry, None, None);
    w.answer(1, Verdict::Retry);
    assert_eq!(w.describe(&tx).summary.problem.as_deref(), Some("the undo in x fails: why"));
    let request = w.act(&tx, ActionKind::Retry, None, None);
    w.flush();
    assert_eq!((w.said(&[needless, request]), w.ordered()), ("NotActive Ok".into(), "Rollback1".into()));
}

#[test]
fn the_trail_keeps_its_newest_entries_in_order_across_a_restart() {
    let mut w = World::new();
    for number in 0..10_050 {
        w.act(&Begun { xid: number.to_string(), ..Begun::default() }, ActionKind::Discard, None, None);
    }
    w.flush();
    w.crash();
    let (mut query, mut xids) = (AuditQuery { limit: Some(999), ..AuditQuery::default() }, Vec::new());
    loop {
        let page = w.core.audit_trail(&query, &|_| true);
        xids.extend(page.entries.into_iter().map(|entry| entry.xid));
        let Some(next) = page.next else { break };
        query.after = Some(next);
    }
    assert!(xids.into_iter().eq((50..10_050).rev().map(|number| number.to_string())));
}

#[test]
fn a_resource_that_is_gone_for_good_can_be_given_up() {
    for crashes in [false, true] {
        let mut w = World::new();
        let (undone, committed, waiter) = (w.begin(), w.begin(), w.begin());
        w.branch(&undone, 1, "gone", "a");
        w.branch(&undone, 2, "x", "b");
        w.branch(&undone, 3, "gone", "c");
        w.branch(&committed, 4, "gone", "d");
        let early = w.abandon(&undone, "gone");
        w.rollback(&undone);
        w.commit(&committed);
        w.flush();
        let (xid, resource) = (waiter.xid, "gone".into());
        let reserve =
            v1::ReserveRequest { xid, reservation: id(5), resource, locks: rows("a"), wait_ms: 10_000 };
        let wait = w.send(A, Body::Reserve(reserve));
        let asked = [(&undone, "x"), (&undone, "other"), (&undone, "gone"), (&committed, "gone")];
        let requests = asked.map(|(tx, resource)| w.abandon(tx, resource));
        assert_eq!(w.keys(&undone), "a b c");
        if crashes {
            w.disk.extend(w.core.take_batch().unwrap().records);
            w.crash();
        } else {
            w.flush();
            assert_eq!(
                w.said(&[&[early, wait], &requests[..]].concat()),
                "NotActive Ok NotActive NotActive Ok Ok"
            );
        }
        w.flush();
        assert_eq!((w.ordered(), w.keys(&undone)), ("Rollback2".into(), "b".into()));
        w.obey_all();
        assert_eq!((w.state(&undone), w.state(&committed)), ("Resolved".into(), "Committed".into()));
        assert!(w.describe(&undone).summary.settled && w.describe(&committed).summary.settled);
    }
}
