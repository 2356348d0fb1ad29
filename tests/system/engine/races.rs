//! The order of undos and waiters, and decisions that race with time-outs and late branches.

use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, sleep_until};
use tutti_rm::{AtOptions, AtPool};
use tutti_tests::{Driver, PATIENCE, TestDb, eventually, on_every_database};
use tutti_tm::{Options, TxError, v1::State};

use super::{Bank, add, run, undo};

on_every_database!(
    branches_on_one_row_are_undone_newest_first,
    a_key_that_is_deleted_and_inserted_again_stays_locked_to_the_last_undo,
    fifty_waiters_for_one_row_are_served_in_order,
    a_waiter_that_started_early_acts_only_on_what_is_decided,
    a_commit_that_races_its_time_out_is_told_the_truth,
    a_branch_that_races_the_decision_leaves_no_lock,
);

async fn branches_on_one_row_are_undone_newest_first<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let elsewhere = AtPool::new(&bank.tc.connect().await, bank.db.pool::<DB>().await).await.unwrap();
    let global = bank.begin().await;
    // No value comes twice, so an undo out of its turn would find the row changed.
    for pool in [&bank.pool, &elsewhere].repeat(20) {
        global.scope(run(pool, &add(1, 1))).await.unwrap();
    }
    undo(global).await;
    assert_eq!(bank.balances().await, ["100"; 3]);
}

async fn a_key_that_is_deleted_and_inserted_again_stays_locked_to_the_last_undo<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let global = bank.begin().await;
    for sql in
        ["DELETE FROM accounts WHERE id = 1", "INSERT INTO accounts (id, balance) VALUES (1, 7)"].repeat(3)
    {
        global.scope(run(&bank.pool, sql)).await.unwrap();
    }
    let decide = async {
        bank.someone_waits().await;
        undo(global).await;
    };
    let (local, sql) = (bank.pool.local(), add(1, 1));
    assert_eq!(tokio::join!(run(&local, &sql), decide).0.unwrap(), 1);
    assert_eq!(bank.balances().await, ["101", "100", "100"]);
}

async fn fifty_waiters_for_one_row_are_served_in_order<DB: Driver>(db: TestDb) {
    // Under load, a reservation could lapse before its turn is used.
    let tc = tutti_tests::TestTc::start_with(|config| config.limits.reservation_ms = 60_000).await;
    let bank = Bank::<DB>::open_at(tc, db, AtOptions::new().lock_wait(Duration::from_secs(60))).await;
    let holder = bank.holding(&add(1, 0)).await;
    let mut waiters = Vec::new();
    for place in 0..50 {
        let (tc, pool) = (bank.tc.client.clone(), bank.pool.clone());
        // Anybody who comes out of turn zeroes the balance.
        let sql = format!(
            "UPDATE accounts SET balance = CASE balance WHEN {} THEN balance + 1 ELSE 0 END WHERE id = 1",
            100 + place
        );
        waiters.push(tokio::spawn(async move { tc.transaction("waiter", run(&pool, &sql)).await }));
        eventually("it waits", async || bank.tc.server.stats().await.waiters > place).await;
    }
    holder.commit().await.unwrap();
    for waiter in waiters {
        waiter.await.unwrap().unwrap();
    }
    assert_eq!(bank.balances().await, ["150", "100", "100"]);
}

async fn a_waiter_that_started_early_acts_only_on_what_is_decided<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    // On the balance that is undone, these would match no row, fail, and give a wrong sum.
    for write in [
        "UPDATE accounts SET balance = balance + 1 WHERE id = 1 AND balance > 0",
        "UPDATE accounts SET balance = NULLIF(balance, 0) + 1 WHERE id = 1",
        "UPDATE accounts SET balance = balance + 1 WHERE id = 1",
    ] {
        // A pool gives no head start for a while after a wasted one.
        let pool = AtPool::new(&bank.tc.client, bank.pool.plain().clone()).await.unwrap();
        let (holder, undone) = (bank.holding(&add(1, 0)).await, bank.begin().await);
        let waiting = async |count| {
            eventually("they wait", async || bank.tc.server.stats().await.waiters == count).await;
        };
        let first = async {
            undone.scope(run(&pool, "UPDATE accounts SET balance = 0 WHERE id = 1")).await.unwrap();
            undo(undone).await;
        };
        let second = async {
            waiting(1).await;
            bank.tc.client.transaction("second", run(&pool, write)).await.unwrap()
        };
        let release = async {
            waiting(2).await;
            holder.commit().await.unwrap();
        };
        assert_eq!(tokio::join!(first, second, release).1, 1, "{write}");
    }
    assert_eq!(bank.balances().await, ["103", "100", "100"]);
}

async fn a_commit_that_races_its_time_out_is_told_the_truth<DB: Driver>(db: TestDb) {
    const TIMEOUT: Duration = Duration::from_secs(3);
    let bank = Bank::<DB>::open(db).await;
    let race = async |id: u64| {
        sleep(Duration::from_millis(id * 20)).await;
        let asked = Instant::now();
        let timeout = if id == 0 { PATIENCE } else { TIMEOUT };
        let global = bank.tc.client.begin(Options::new("race").timeout(timeout)).await.unwrap();
        let (xid, begun) = (global.xid().clone(), Instant::now());
        let insert = format!("INSERT INTO accounts (id, balance) VALUES ({}, 7)", id + 100);
        let written = global.scope(run(&bank.pool, &insert)).await.is_ok();
        // One well before its deadline, one well after, and the rest within milliseconds of it.
        let moment = match id {
            0 => asked,
            1 => begun + TIMEOUT + Duration::from_millis(100),
            _ => asked + TIMEOUT - Duration::from_millis(6) + Duration::from_micros(id * 400),
        };
        sleep_until(moment).await;
        let state = match global.commit().await {
            Ok(()) => State::Committed,
            Err(TxError::RolledBack(it) | TxError::RollingBack(it)) if it.timed_out => State::RolledBack,
            Err(error) => panic!("{error:?}"),
        };
        assert_eq!(bank.tc.client.settled(&xid).await.unwrap().state(), state);
        (written && state == State::Committed).then(|| (id + 100).to_string())
    };
    let kept = join_all((0..30).map(race)).await;
    assert!(kept[0].is_some() && kept[1].is_none(), "{kept:?}");
    bank.tc.settled(&[&bank.db]).await;
    let kept: Vec<_> = kept.into_iter().flatten().collect();
    assert_eq!(bank.db.rows("SELECT id FROM accounts WHERE balance = 7 ORDER BY id").await, kept);
}

async fn a_branch_that_races_the_decision_leaves_no_lock<DB: Driver>(db: TestDb) {
    let bank = Bank::<DB>::open(db).await;
    let (participant, sql) = (bank.tc.connect().await, add(1, 1));
    let pool = AtPool::new(&participant, bank.db.pool::<DB>().await).await.unwrap();
    let mut balance = 100;
    for round in 0..20 {
        let global = bank.begin().await;
        let mut written = 0;
        // It writes until it is refused, so the decision always meets a branch on its way.
        let writer = participant.join(global.xid().clone(), async {
            while run(&pool, &sql).await.is_ok() {
                written += 1;
            }
            Ok::<_, ()>(())
        });
        let decide = async {
            sleep(Duration::from_millis(round)).await;
            if round % 2 == 0 {
                return global.commit().await.is_ok();
            }
            global.rollback().await;
            false
        };
        let (joined, committed) = tokio::join!(writer, decide);
        joined.unwrap();
        balance += if committed { written } else { 0 };
        assert_eq!(bank.balances().await, [&*balance.to_string(), "100", "100"], "round {round}");
    }
}
