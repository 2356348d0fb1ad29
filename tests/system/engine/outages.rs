//! Databases and services that are down, stalled or silent.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use reqwest::Url;
use sqlx::Pool;
use tokio::{runtime::Handle, time::sleep};
use tutti_rm::{AtOptions, AtPool};
use tutti_tests::{
    Driver, Kind, TestDb, TestTc, eventually, on_databases,
    relay::{Line, Relay},
};
use tutti_tm::{Client, Options, Transaction, TxError};

use super::{Bank, add, empty_branch, run, undo};

on_databases!(
    [postgres, mysql, mariadb],
    a_stalled_database_delays_nobody_and_repeated_orders_take_no_room,
    a_database_that_is_down_is_not_hammered,
    a_silent_connection_is_given_up,
    a_write_to_a_stalled_database_ends_with_its_transaction,
);
on_databases!([sqlite], a_frozen_service_delays_nobody_and_another_takes_its_orders);
on_databases!([postgres], orders_past_the_backlog_are_declined_and_come_again);

/// A bank whose pool reaches its database through a relay.
async fn relayed<DB: Driver>(tc: TestTc, db: TestDb, options: AtOptions) -> (Bank<DB>, Relay) {
    let Bank { db, tc, .. } = Bank::<DB>::open_at(tc, db, AtOptions::new()).await;
    let mut url = Url::parse(&db.url).unwrap();
    let relay = Relay::to(&format!("{}:{}", url.host_str().unwrap(), url.port().unwrap())).await;
    url.set_host(Some("127.0.0.1")).unwrap();
    url.set_port(Some(relay.port)).unwrap();
    let pool = options.wrap(&tc.client, Pool::connect(url.as_str()).await.unwrap()).await.unwrap();
    (Bank { db, tc, pool }, relay)
}

/// Open transactions that have each inserted one account.
async fn openings<DB: Driver>(bank: &Bank<DB>, count: i64) -> Vec<Transaction> {
    let mut globals = Vec::new();
    for id in 100..100 + count {
        globals.push(bank.holding(&format!("INSERT INTO accounts (id, balance) VALUES ({id}, 7)")).await);
    }
    globals
}

async fn a_stalled_database_delays_nobody_and_repeated_orders_take_no_room<DB: Driver>(db: TestDb) {
    let tc = TestTc::start_with(|config| config.limits.order_patience_ms = 20).await;
    let endless = AtOptions::new().phase_two_timeout(Duration::from_secs(3600));
    let (bank, relay) = relayed::<DB>(tc, db, endless).await;
    let other = TestDb::new(Kind::Sqlite).await;
    other.execute("CREATE TABLE notes (id INTEGER PRIMARY KEY)").await;
    let healthy: AtPool<sqlx::Sqlite> = bank.tc.at_pool(&other).await;
    let mut kept = openings(&bank, 40).await;
    let undone = kept.split_off(20);
    undone[0].scope(run(&healthy, "INSERT INTO notes VALUES (0)")).await.unwrap();

    relay.set(Line::Stalled).await;
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let tasks_before = tasks();
    drop(undone);
    join_all(kept.into_iter().map(Transaction::commit)).await.into_iter().for_each(Result::unwrap);
    eventually("every order has come", async || bank.pool.pending_orders() >= 40).await;
    for id in 1..=10 {
        let global = bank.begin().await;
        global.scope(run(&healthy, &format!("INSERT INTO notes VALUES ({id})"))).await.unwrap();
        if id % 2 == 0 {
            global.commit().await.unwrap()
        } else {
            undo(global).await
        }
        sleep(Duration::from_millis(100)).await;
    }
    eventually("the other database has settled", async || other.undo_rows().await == 0).await;
    assert_eq!(other.rows("SELECT id FROM notes").await, ["2", "4", "6", "8", "10"]);
    // Each order has come some fifty times. Beside the undos, each connection has a few tasks.
    assert_eq!(bank.pool.pending_orders(), 40);
    assert!(tasks() < tasks_before + 20 + 40, "{tasks_before} tasks became {}", tasks());
    // No commit is finished before its undo rows are gone.
    assert!(bank.tc.server.stats().await.open_transactions >= 40);
    assert_eq!(bank.db.undo_rows().await, 40);

    relay.set(Line::Up).await;
    assert_eq!(bank.balances().await, [&["100"; 3][..], &["7"; 20]].concat());
    eventually("no order is left", async || bank.pool.pending_orders() == 0).await;
}

async fn a_database_that_is_down_is_not_hammered<DB: Driver>(db: TestDb) {
    let tc = TestTc::start_with(|config| config.limits.max_retry_ms = 50).await;
    let (bank, relay) = relayed::<DB>(tc, db, AtOptions::new()).await;
    let globals = openings(&bank, 50).await;
    relay.set(Line::Down).await;
    let (before, since) = (relay.accepted(), Instant::now());
    drop(globals);
    eventually("it has tried again", async || relay.accepted() > before + 9).await;
    sleep(Duration::from_secs(1)).await;
    // Nine connections, each at most four times a second; there are over a thousand orders a second.
    let (attempts, rounds) = (relay.accepted() - before, since.elapsed().as_millis() as usize / 250 + 1);
    assert!(attempts <= 9 * rounds, "{attempts} attempts in {:?}", since.elapsed());
    relay.set(Line::Up).await;
    assert_eq!(bank.balances().await, ["100"; 3]);
}

async fn a_silent_connection_is_given_up<DB: Driver>(db: TestDb) {
    let impatient = AtOptions::new().phase_two_timeout(Duration::from_secs(1));
    // Only the resource's own time-out can end the wait.
    let tc = TestTc::start_with(|config| config.limits.order_patience_ms = 3_600_000).await;
    let (bank, relay) = relayed::<DB>(tc, db, impatient).await;
    let (warm_up, undone) = (bank.holding(&add(1, 1)).await, bank.holding(&add(2, 1)).await);
    let kept = bank.holding(&add(3, 1)).await;
    let xids = [&warm_up, &undone].map(|global| global.xid().clone());
    // Each step leaves phase two with an idle connection for the next to silence.
    drop(warm_up);
    bank.tc.client.settled(&xids[0]).await.unwrap();

    let opened = relay.silence_open_connections();
    drop(undone);
    eventually("it is undone", async || bank.tc.client.status(&xids[1]).await.unwrap().settled).await;
    assert!(relay.accepted() > opened);

    let opened = relay.silence_open_connections();
    kept.commit().await.unwrap();
    assert_eq!(bank.balances().await, ["100", "100", "101"]);
    assert!(relay.accepted() > opened);
}

async fn orders_past_the_backlog_are_declined_and_come_again<DB: Driver>(db: TestDb) {
    let tc = TestTc::start_with(|config| {
        (config.limits.max_orders_in_flight, config.limits.max_branches) = (usize::MAX, usize::MAX);
    });
    let endless = AtOptions::new().phase_two_timeout(Duration::from_secs(3600));
    let (bank, relay) = relayed::<DB>(tc.await, db, endless).await;
    let undone = bank.holding(&add(1, 1)).await;
    let global = bank.tc.client.begin(Options::new("wide").timeout(Duration::from_secs(600))).await.unwrap();
    for _ in 0..170 {
        join_all((0..100).map(|_| empty_branch(&bank.tc.client, &global, bank.pool.resource_id()))).await;
    }
    relay.set(Line::Stalled).await;
    global.commit().await.unwrap();
    eventually("the backlog is full", async || bank.pool.pending_orders() >= 16_384).await;
    drop(undone);
    eventually("an undo still has room", async || bank.pool.pending_orders() > 16_384).await;
    sleep(Duration::from_millis(200)).await;
    assert_eq!(bank.pool.pending_orders(), 16_385);
    relay.set(Line::Up).await;
    assert_eq!(bank.balances().await, ["100"; 3]);
}

async fn a_write_to_a_stalled_database_ends_with_its_transaction<DB: Driver>(db: TestDb) {
    let (bank, relay) = relayed::<DB>(TestTc::start().await, db, AtOptions::new()).await;
    let (kept, sql) = (bank.begin().await, add(1, 1));
    let mut conn = bank.pool.acquire().await.unwrap();
    relay.set(Line::Stalled).await;
    let brief = Options::new("stalled").timeout(Duration::from_millis(500));
    let error = bank.tc.client.transaction(brief, run(&mut conn, &sql)).await.unwrap_err();
    assert!(matches!(&error, TxError::RolledBack(rollback) if rollback.timed_out), "{error:?}");
    drop(conn);
    relay.set(Line::Up).await;
    kept.scope(run(&bank.pool, &add(1, 10))).await.unwrap();
    kept.commit().await.unwrap();
    assert_eq!(bank.balances().await, ["110", "100", "100"]);
}

/// Its one order fits in the connection's buffers, so only the coordinator's pings can tell that it has stopped.
async fn a_frozen_service_delays_nobody_and_another_takes_its_orders<DB: Driver>(db: TestDb) {
    let tc = TestTc::start_with(|config| config.limits.order_patience_ms = 3_600_000).await;
    let bank = Bank::<DB>::open_at(tc, db, AtOptions::new()).await;
    let relay = Relay::to(&bank.tc.server.url()).await;
    let service = Client::connect(&relay.url).await.unwrap();
    let frozen = AtPool::new(&service, bank.db.pool::<DB>().await).await.unwrap();
    let global = bank.begin().await;
    global.scope(run(&frozen, &add(1, 1))).await.unwrap();
    relay.set(Line::Stalled).await;
    drop(global);
    bank.holding(&add(2, 1)).await.commit().await.unwrap();
    undo(bank.holding(&add(3, 1)).await).await;
    assert_eq!(bank.balances().await, ["100", "101", "100"]);
}
