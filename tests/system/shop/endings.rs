//! Every ending but success undoes the caller's own write and both services'.

use std::{future::pending, panic::AssertUnwindSafe, sync::OnceLock, time::Duration};

use anyhow::{Result, bail};
use futures_util::FutureExt;
use reqwest::StatusCode;
use tutti_rm::AtPool;
use tutti_tests::{Driver, Kind, PATIENCE, TestDb, eventually, on_every_database};
use tutti_tm::{Options, Progress, TxError, Xid, v1::State};

use super::Fixture;

on_every_database!(
    an_error,
    a_panic,
    a_time_out,
    a_dropped_future,
    an_ignored_http_failure,
    an_ignored_grpc_failure
);
on_every_database!(kind: an_outside_change_stops_the_rollback);

/// A caller with a branch of its own.
struct Caller<DB: Driver> {
    fixture: Fixture,
    orders: AtPool<DB>,
    /// Set once all three branches have committed locally.
    xid: OnceLock<Xid>,
}

impl<DB: Driver> Caller<DB> {
    async fn new(db: TestDb) -> Self {
        let fixture = Fixture::start_with(db).await;
        let orders = AtPool::new(&fixture.tc, fixture.orders.pool().await).await.unwrap();
        Self { fixture, orders, xid: OnceLock::new() }
    }

    /// Writes in all three databases, and then ends as `ending` does.
    async fn order(
        &self,
        limit: Duration,
        ending: impl Future<Output = Result<()>>,
    ) -> Result<(), TxError<anyhow::Error>> {
        let body = async {
            DB::query("INSERT INTO shop_orders VALUES ('1', 'ada', 'violin', 2)", &[])
                .execute(&self.orders)
                .await?;
            assert_eq!(self.fixture.orders.int("SELECT count(*) FROM shop_orders").await, 1);
            self.fixture.sell().await;
            self.xid.set(tutti_tm::current().unwrap().xid().clone()).unwrap();
            ending.await
        };
        self.fixture.tc.transaction(Options::new("order").timeout(limit), body).await
    }

    async fn assert_undone(&self) {
        self.fixture.assert_ends(self.xid.get().expect("it ended too early"), State::RolledBack).await;
    }
}

/// Too long for a time-out to do the work of the ending under test.
const LONG: Duration = PATIENCE.saturating_mul(2);

async fn an_error<DB: Driver>(db: TestDb) {
    let caller = Caller::<DB>::new(db).await;
    let error = caller.order(LONG, async { bail!("no courier") }).await.unwrap_err();
    assert_eq!(error.body_error().unwrap().to_string(), "no courier");
    assert_eq!(error.rollback().unwrap().progress, Progress::Done);
    // The answer itself promises that the rows are back.
    caller.fixture.assert_unchanged().await;
    caller.assert_undone().await;
}

async fn a_panic<DB: Driver>(db: TestDb) {
    let caller = Caller::<DB>::new(db).await;
    let panic =
        AssertUnwindSafe(caller.order(LONG, async { panic!("a bug") })).catch_unwind().await.unwrap_err();
    assert_eq!(panic.downcast_ref(), Some(&"a bug"));
    caller.assert_undone().await;
}

async fn a_time_out<DB: Driver>(db: TestDb) {
    let caller = Caller::<DB>::new(db).await;
    let error = caller.order(Duration::from_secs(5), pending()).await.unwrap_err();
    assert!(matches!(&error, TxError::RolledBack(rollback) if rollback.timed_out), "{error:?}");
    caller.assert_undone().await;
}

async fn a_dropped_future<DB: Driver>(db: TestDb) {
    let caller = Caller::<DB>::new(db).await;
    tokio::select! {
        result = caller.order(LONG, pending()) => panic!("it ended by itself: {result:?}"),
        () = eventually("every branch is written", async || caller.xid.get().is_some()) => {}
    }
    caller.assert_undone().await;
}

async fn an_ignored_http_failure<DB: Driver>(db: TestDb) {
    let caller = Caller::<DB>::new(db).await;
    let ending = async {
        assert_eq!(caller.fixture.charge("bob", 999).await?, StatusCode::PAYMENT_REQUIRED);
        Ok(())
    };
    let error = caller.order(LONG, ending).await.unwrap_err();
    assert!(matches!(&error, TxError::RolledBack(rollback) if rollback.reason.contains("402")), "{error:?}");
    caller.assert_undone().await;
}

async fn an_ignored_grpc_failure<DB: Driver>(db: TestDb) {
    let caller = Caller::<DB>::new(db).await;
    let ending = async {
        assert!(caller.fixture.reserve(999).await.unwrap_err().to_string().contains("not enough in stock"));
        Ok(())
    };
    let error = caller.order(LONG, ending).await.unwrap_err();
    assert!(matches!(&error, TxError::RolledBack(rollback) if !rollback.timed_out), "{error:?}");
    caller.assert_undone().await;
}

async fn an_outside_change_stops_the_rollback(kind: Kind) {
    let mut fixture = Fixture::start(kind).await;
    let sale = fixture.open_sale().await;
    fixture.stock.execute("UPDATE shop_stock SET quantity = 77").await;
    let rollback = sale.rollback().await;
    assert_eq!(rollback.progress, Progress::NeedsAttention, "{rollback}");

    fixture.shop.coordinator.restart().unwrap();
    assert_eq!(fixture.tc.status(&rollback.xid).await.unwrap().state(), State::NeedsAttention);
    fixture.assert_locked().await;
    assert_eq!(fixture.violins_and_balance().await, (77, 500));
    assert!(fixture.stock.undo_rows().await > 0, "an operator needs the images");
}
