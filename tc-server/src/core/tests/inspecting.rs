//! What operators are shown.

use view::{LockQuery, MomentKind, State, TransactionQuery};

use super::*;

impl World {
    pub(super) fn describe(&self, tx: &Begun) -> view::Transaction {
        self.core.describe(limits::tx_id(&tx.xid).unwrap(), &|_| true).unwrap()
    }

    /// Every page of a search, and how many steps they took.
    fn find(&self, mut query: TransactionQuery, sight: Sight) -> (Vec<String>, usize) {
        let (mut xids, mut steps) = (Vec::new(), 0);
        loop {
            let mut search = Search::new(&self.core, query.clone(), sight);
            let page = std::iter::repeat_with(|| search.step(&self.core, sight))
                .inspect(|_| steps += 1)
                .flatten()
                .next()
                .unwrap();
            xids.extend(page.transactions.into_iter().map(|tx| tx.xid));
            let Some(next) = page.next else {
                assert_eq!(page.matched, xids.len());
                return (xids, steps);
            };
            query.after = Some(next);
        }
    }
}

#[test]
fn a_search_finds_what_a_plain_filter_does() {
    for seed in 0..30 {
        let (mut w, mut dice) = (World::new(), fastrand::Rng::with_seed(seed));
        let mut all = Vec::new();
        for branch in 1..=40 {
            let (tx, resource) = (w.begin(), ["x", "y"][dice.usize(..2)]);
            w.branch(&tx, branch, resource, &format!("k{branch}"));
            let state =
                [State::Active, State::Committed, State::RollingBack, State::NeedsAttention][dice.usize(..4)];
            match state {
                State::Active => 0,
                State::Committed => w.commit(&tx),
                _ => w.rollback(&tx),
            };
            w.flush();
            match state {
                State::Committed => w.answer(branch, Verdict::Done),
                State::NeedsAttention => w.answer(branch, Verdict::Stuck),
                _ => {}
            }
            all.push((tx.xid, resource, format!("k{branch}"), state));
        }
        for _ in 0..30 {
            let (xid, resource, key, state) = all[dice.usize(..all.len())].clone();
            let query = TransactionQuery {
                xid: (dice.u8(..5) == 0).then(|| xid[xid.len() - 1..].into()),
                state: dice.bool().then_some(state),
                resource: dice.bool().then(|| resource.to_uppercase()),
                table: dice.bool().then(|| "T".into()),
                key: (dice.u8(..5) == 0).then_some(key),
                open: dice.bool(),
                oldest: dice.bool(),
                limit: Some(dice.usize(1..15)),
                ..TransactionQuery::default()
            };
            let fitting = all.iter().filter(|it| {
                query.xid.as_ref().is_none_or(|part| it.0.contains(part))
                    && (query.resource.is_none() || it.1 == resource)
                    && query.key.as_ref().is_none_or(|key| it.2 == *key)
                    && query.state.is_none_or(|state| it.3 == state)
                    && !(query.open && it.3 == State::Committed)
            });
            let mut expected: Vec<_> = fitting.map(|it| it.0.clone()).collect();
            if !query.oldest {
                expected.reverse();
            }
            assert_eq!(w.find(query.clone(), &|_| true).0, expected, "seed {seed}: {query:?}");
        }
    }
}

#[test]
fn a_search_of_many_transactions_gives_way_to_requests() {
    let mut w = World::new();
    let wanted = (0..20_000).map(|_| w.begin()).last().unwrap().xid;
    let (found, steps) =
        w.find(TransactionQuery { xid: Some(wanted.clone()), ..Default::default() }, &|_| true);
    assert_eq!((found, steps), (vec![wanted], 5));
}

fn by_key(key: &str) -> TransactionQuery {
    TransactionQuery { key: Some(key.into()), ..Default::default() }
}

#[test]
fn a_search_of_one_large_transaction_gives_way_too() {
    let mut w = World::new();
    let tx = w.begin();
    w.branch(&tx, 1, "x", &Vec::from_iter((0..10_000).map(|n| n.to_string())).join(" "));
    w.branch(&tx, 2, "x", "last");
    for key in ["0", "4095", "4096", "8192", "9999", "last"] {
        assert_eq!(w.find(by_key(key), &|_| true).0, [&*tx.xid], "{key}");
    }
    assert_eq!(w.find(by_key("none"), &|_| true), (vec![], 3));
}

#[test]
fn a_row_is_found_by_what_a_person_would_type() {
    let keys: [(&str, &[&str], &[&str]); 6] = [
        (r"violin,\N", &["violin", "VIOLIN"], &["viol", "N", "violin,N", ""]),
        ("'0042", &["0042"], &["42"]),
        ("7,'9a,x", &["7", "9A", "x", "7,9a", "7,9a,x"], &["9a,7", "7,x", "7,9a,x,y"]),
        (r"Doe\,Jo,3", &["doe,jo", "3"], &["Doe", "Jo"]),
        (r"a\\,b", &[r"a\", "b", r"a\,b"], &["a", "a,b"]),
        (r"\x00ff", &[r"\x00FF"], &["x00ff"]),
    ];
    for (key, finding, missing) in keys {
        let mut w = World::new();
        let tx = w.begin();
        w.branch(&tx, 1, "x", key);
        let found = |typed: &&&str| !w.find(by_key(typed), &|_| true).0.is_empty();
        assert_eq!(finding.iter().chain([&key]).find(|typed| !found(typed)), None, "{key}");
        assert_eq!(missing.iter().find(found), None, "{key}");
    }
}

#[test]
fn a_stuck_rollback_is_found_by_a_key_of_its_difference() {
    let mut w = World::new();
    let tx = w.begin();
    w.branch(&tx, 1, "x", r"\x004c");
    w.rollback(&tx);
    w.flush();
    w.answer(1, Verdict::Stuck);
    assert_eq!([true, false].map(|sees| w.find(by_key("l"), &|_| sees).0.len()), [1, 0]);
}

#[test]
fn a_lock_shows_its_holder_and_its_queue_and_a_key_only_to_those_who_may_see_it() {
    let mut w = World::new();
    let (holder, waiter) = (w.begin(), w.begin());
    w.branch(&holder, 1, "x", "quiet hot");
    w.register(&waiter, 2, "x", "hot", 10_000);
    let locks = |w: &World, key: Option<&str>, sees: bool| {
        LockSearch::new(LockQuery { key: key.map(Into::into), ..Default::default() })
            .step(&w.core, &|_| sees)
            .unwrap()
    };
    let list = locks(&w, None, true);
    let first = &list.locks[0];
    assert_eq!((list.matched, first.name.key.as_deref()), (2, Some("hot")));
    assert_eq!(
        [&first.holders[0].xid, &first.waiters[0].xid],
        [&Some(holder.xid.clone()), &Some(waiter.xid.clone())]
    );
    assert!(w.describe(&waiter).summary.problem.unwrap().contains(&holder.xid));

    let blind = locks(&w, None, false);
    assert!(
        blind.locks.iter().map(|it| &it.name).chain([&blind.hottest[0].name]).all(|name| name.key.is_none())
    );
    assert_eq!([true, false].map(|sees| locks(&w, Some("hot"), sees).matched), [1, 0]);
    assert!(w.find(by_key("hot"), &|_| false).0.is_empty());

    w.pass(40);
    w.commit(&holder);
    let hot = &locks(&w, None, true).hottest[0];
    assert_eq!((hot.name.key.as_deref(), hot.waits, hot.waited_ms), (Some("hot"), 1, 40));
}

#[test]
fn a_timeline_tells_of_each_step_and_counts_a_failure_that_repeats() {
    let mut w = World::new();
    let tx = w.begin();
    w.pass(10);
    w.branch(&tx, 1, "x", "a");
    w.pass(10);
    w.rollback(&tx);
    w.flush();
    for verdict in [Verdict::Retry, Verdict::Retry, Verdict::Retry, Verdict::Done, Verdict::Done] {
        w.answer(1, verdict);
        w.flush();
        w.pass(1000);
    }
    let described = w.describe(&tx);
    assert!(described.summary.settled);
    let moments: Vec<_> = described.timeline.iter().map(|it| (it.at_ms - 1_000_000, it.kind)).collect();
    use MomentKind::*;
    assert_eq!(
        moments,
        [(0, Began), (10, Registered), (10, Reported), (20, Decided), (20, Failed), (3020, Finished)]
    );
    assert_eq!(described.timeline[4].text, "the undo failed 3 times: why");
}
