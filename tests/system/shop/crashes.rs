//! `kill -9` of the coordinator and of the services. Each test first proves that it is inside its window.

use std::{fs, time::Duration};

use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use shop::Process;
use tutti_tests::{Kind, PATIENCE, eventually, on_every_database};
use tutti_tm::{Options, Transaction, Xid, v1::State};

use super::Fixture;

on_every_database!(kind:
    coordinator_before_a_commit,
    coordinator_before_a_rollback,
    coordinator_after_a_commit,
    coordinator_after_a_rollback,
    services_before_a_commit,
    services_before_a_rollback,
    service_after_a_commit,
    service_after_a_rollback,
    service_between_registration_and_local_commit,
    owner_and_coordinator_before_any_decision,
);

/// Stops a process where it is, with its connections open, so that it takes no further step before it is killed.
fn freeze(process: &Process) {
    signal(process, Signal::STOP);
    waitpid(Some(pid(process)), WaitOptions::UNTRACED).unwrap();
}

fn signal(process: &Process, signal: Signal) {
    kill_process(pid(process), signal).unwrap();
}

fn pid(process: &Process) -> Pid {
    Pid::from_raw(process.id().try_into().unwrap()).unwrap()
}

/// Has the coordinator decide, without waiting for phase two.
async fn decide(fixture: &Fixture, sale: Transaction, ending: State) -> Xid {
    let xid = sale.xid().clone();
    assert_eq!(fixture.tc.status(&xid).await.unwrap().state(), State::Active);
    if ending == State::Committed {
        sale.commit().await.unwrap();
    } else {
        drop(sale);
        eventually("it is decided", async || fixture.tc.status(&xid).await.unwrap().state() != State::Active)
            .await;
    }
    xid
}

/// Decides a sale while the stock service is frozen, so that its branch is still to be finished.
async fn decide_with_phase_two_pending(fixture: &Fixture, ending: State) -> Xid {
    let sale = fixture.open_sale().await;
    // A commit waits for the service's one-way report, which is ahead of this on its stream.
    fixture.sell_another_item().await;
    freeze(&fixture.shop.stock);
    let xid = decide(fixture, sale, ending).await;

    let outcome = fixture.tc.status(&xid).await.unwrap();
    let decided = if ending == State::Committed { ending } else { State::RollingBack };
    assert_eq!((outcome.state(), outcome.settled), (decided, false));
    assert_eq!(fixture.violins_and_balance().await.0, 8);
    assert!(fixture.stock.undo_rows().await > 0);
    xid
}

async fn coordinator_before(kind: Kind, ending: State) {
    let mut fixture = Fixture::start(kind).await;
    let sale = fixture.open_sale().await;
    fixture.shop.coordinator.restart().unwrap();
    fixture.assert_locked().await;
    let xid = decide(&fixture, sale, ending).await;
    fixture.assert_ends(&xid, ending).await;
}

async fn coordinator_after(kind: Kind, ending: State) {
    let mut fixture = Fixture::start(kind).await;
    let xid = decide_with_phase_two_pending(&fixture, ending).await;
    fixture.shop.coordinator.kill();
    // The order in the service's socket goes too, so only the coordinator's store knows the decision.
    fixture.shop.stock.kill();
    fixture.shop.coordinator.restart().unwrap();
    fixture.shop.stock.restart().unwrap();
    fixture.assert_ends(&xid, ending).await;
}

async fn services_before(kind: Kind, ending: State) {
    let mut fixture = Fixture::start(kind).await;
    let sale = fixture.open_sale().await;
    fixture.shop.stock.restart().unwrap();
    fixture.shop.account.restart().unwrap();
    let xid = decide(&fixture, sale, ending).await;
    fixture.assert_ends(&xid, ending).await;
}

async fn service_after(kind: Kind, ending: State) {
    let mut fixture = Fixture::start(kind).await;
    let xid = decide_with_phase_two_pending(&fixture, ending).await;
    fixture.shop.stock.restart().unwrap();
    fixture.assert_ends(&xid, ending).await;
}

macro_rules! endings {
    ($($test:ident: $commit:ident, $rollback:ident;)+) => {$(
        async fn $commit(kind: Kind) {
            $test(kind, State::Committed).await
        }

        async fn $rollback(kind: Kind) {
            $test(kind, State::RolledBack).await
        }
    )+};
}

endings! {
    coordinator_before: coordinator_before_a_commit, coordinator_before_a_rollback;
    coordinator_after: coordinator_after_a_commit, coordinator_after_a_rollback;
    services_before: services_before_a_commit, services_before_a_rollback;
    service_after: service_after_a_commit, service_after_a_rollback;
}

/// The coordinator gets a branch whose local transaction will never commit.
async fn service_between_registration_and_local_commit(kind: Kind) {
    let mut fixture = Fixture::start(kind).await;
    let sale = fixture.tc.begin(Options::new("sale").timeout(PATIENCE * 2)).await.unwrap();
    assert!(sale.scope(fixture.charge("ada", 200)).await.unwrap().is_success());
    fixture.sell_another_item().await;

    freeze(&fixture.shop.coordinator);
    let kill_once_sent = async {
        eventually("the registration is sent", async || unread_bytes(&fixture.shop.coordinator) > 80).await;
        freeze(&fixture.shop.stock);
        signal(&fixture.shop.coordinator, Signal::CONT);
        eventually("the registration is read", async || unread_bytes(&fixture.shop.coordinator) == 0).await;
        fixture.tc.status(sale.xid()).await.unwrap();
        signal(&fixture.shop.stock, Signal::KILL);
    };
    let (call, ()) = tokio::join!(sale.scope(fixture.reserve(2)), kill_once_sent);
    call.unwrap_err();
    let xid = sale.xid().clone();
    drop(sale);

    // With the account's branch undone, only the dead service's can be holding the rollback up.
    eventually("the account is restored", async || fixture.violins_and_balance().await == (10, 500)).await;
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert_eq!(fixture.tc.status(&xid).await.unwrap().state(), State::RollingBack);
    assert_eq!(fixture.stock.undo_rows().await, 0);
    fixture.shop.stock.restart().unwrap();
    fixture.assert_ends(&xid, State::RolledBack).await;
}

/// The most bytes that wait in any one of a server's sockets.
fn unread_bytes(server: &Process) -> u32 {
    let port: u16 = server.url().rsplit(':').next().unwrap().parse().unwrap();
    let sockets = fs::read_to_string("/proc/net/tcp").unwrap();
    let unread = sockets.lines().filter_map(|line| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let (_, received) =
            fields[4].split_once(':').filter(|_| fields[1].ends_with(&format!(":{port:04X}")))?;
        u32::from_str_radix(received, 16).ok()
    });
    unread.max().expect("the server has no socket")
}

/// Nobody is left to decide, so the time-out that the coordinator stored must end it.
async fn owner_and_coordinator_before_any_decision(kind: Kind) {
    let mut fixture = Fixture::start(kind).await;
    freeze(&fixture.shop.account);
    let order = tokio::spawn(fixture.shop.buy("ada", 2));
    eventually("the stock is taken", async || fixture.violins_and_balance().await == (8, 500)).await;
    fixture.shop.order.kill();
    fixture.shop.coordinator.kill();
    order.await.unwrap().expect_err("the order should have had no answer");
    assert_eq!(fixture.orders.int("SELECT count(*) FROM shop_orders").await, 1);

    fixture.shop.coordinator.restart().unwrap();
    fixture.shop.order.restart().unwrap();
    // It may yet serve the call that is waiting in its socket.
    signal(&fixture.shop.account, Signal::CONT);
    fixture.await_no_undo_rows().await;
    fixture.assert_unchanged().await;
    fixture.assert_unlocked().await;
}
