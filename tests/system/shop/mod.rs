//! The promises, seen through the shop: a coordinator and three services, each a real process.

mod contention;
mod crashes;
mod endings;
mod launcher;

use std::{path::Path, time::Duration};

use anyhow::Result;
use reqwest::StatusCode;
use serde_json::json;
use shop::{
    Shop,
    proto::{Reservation, stock_client::StockClient},
};
use tempfile::TempDir;
use tokio::time::timeout;
use tonic::transport::Channel;
use tutti_tests::{Kind, PATIENCE, Snapshot, TestDb, eventually};
use tutti_tm::{Client, Options, Propagate, Transaction, Xid, v1::State};

const PROGRAM: &str = env!("CARGO_BIN_EXE_test-shop");

/// A running shop. A test can own a transaction itself and call the services, and so choose every moment.
struct Fixture {
    shop: Shop,
    tc: Client,
    orders: TestDb,
    stock: TestDb,
    accounts: TestDb,
    at_start: Vec<Snapshot>,
    _folder: TempDir,
}

impl Fixture {
    async fn start(kind: Kind) -> Self {
        Self::start_with(TestDb::new(kind).await).await
    }

    async fn start_with(orders: TestDb) -> Self {
        let (stock, accounts) = (TestDb::new(orders.kind).await, TestDb::new(orders.kind).await);
        let (folder, databases) = (TempDir::new().unwrap(), [&orders, &stock, &accounts]);
        let shop =
            Shop::start(Path::new(PROGRAM), folder.path(), databases.map(|db| db.url.clone())).await.unwrap();
        let mut at_start = Vec::new();
        for db in databases {
            eventually("the service is up", async || {
                db.try_execute("SELECT 1 FROM tutti_undo").await.is_ok()
            })
            .await;
            at_start.push(db.snapshot().await);
        }
        let tc = Client::connect(shop.coordinator.url()).await.unwrap();
        Self { shop, tc, orders, stock, accounts, at_start, _folder: folder }
    }

    fn databases(&self) -> [&TestDb; 3] {
        [&self.orders, &self.stock, &self.accounts]
    }

    async fn reserve(&self, quantity: u32) -> Result<()> {
        self.reserve_item("violin", quantity).await
    }

    /// Calls the stock service over gRPC.
    async fn reserve_item(&self, item: &str, quantity: u32) -> Result<()> {
        let channel = Channel::from_shared(self.shop.stock.url())?.connect_lazy();
        StockClient::new(Propagate::new(channel))
            .reserve(Reservation { item: item.into(), quantity })
            .await?;
        Ok(())
    }

    /// Calls the account service over HTTP.
    async fn charge(&self, customer: &str, amount: u32) -> Result<StatusCode> {
        let http = tutti_tm::http_client(reqwest::Client::builder().no_proxy())?;
        let request = http.post(format!("{}/charge", self.shop.account.url()));
        Ok(request.json(&json!({ "customer": customer, "amount": amount })).send().await?.status())
    }

    /// Phase one of selling Ada two violins, seen to be committed in both databases.
    async fn sell(&self) {
        self.reserve(2).await.unwrap();
        assert_eq!(self.charge("ada", 200).await.unwrap(), StatusCode::OK);
        assert_eq!(self.violins_and_balance().await, (8, 300));
        assert!(self.stock.undo_rows().await > 0 && self.accounts.undo_rows().await > 0);
    }

    /// An undecided sale, which will not time out while a test waits for something else to end it.
    async fn open_sale(&self) -> Transaction {
        let sale = self.tc.begin(Options::new("sale").timeout(PATIENCE * 2)).await.unwrap();
        sale.scope(self.sell()).await;
        sale
    }

    async fn violins_and_balance(&self) -> (i64, i64) {
        let violins = self.stock.int("SELECT quantity FROM shop_stock").await;
        (violins, self.accounts.int("SELECT balance FROM shop_accounts WHERE customer = 'ada'").await)
    }

    async fn assert_unchanged(&self) {
        for (db, at_start) in self.databases().iter().zip(&self.at_start) {
            at_start.assert_same(&db.snapshot().await);
        }
    }

    /// Requires a sale to end as `expected` in every database, and to leave nothing behind.
    async fn assert_ends(&self, xid: &Xid, expected: State) {
        let outcome = timeout(PATIENCE, self.tc.settled(xid)).await.expect("it never settled").unwrap();
        assert_eq!((outcome.state(), outcome.settled), (expected, true), "{outcome:?}");
        if expected == State::Committed {
            assert_eq!(self.violins_and_balance().await, (8, 300));
        } else {
            self.assert_unchanged().await;
        }
        for db in self.databases() {
            assert_eq!(db.undo_rows().await, 0, "undo rows outlived their transaction");
        }
        self.assert_unlocked().await;
    }

    /// Takes the stock service through a whole transaction that leaves the violins alone.
    async fn sell_another_item(&self) {
        self.stock.execute("INSERT INTO shop_stock VALUES ('viola', 1, 1)").await;
        let sale = self.tc.begin("other").await.unwrap();
        let xid = sale.xid().clone();
        sale.scope(self.reserve_item("viola", 1)).await.unwrap();
        sale.commit().await.unwrap();
        self.tc.settled(&xid).await.unwrap();
        self.stock.execute("DELETE FROM shop_stock WHERE item = 'viola'").await;
    }

    /// The stock service works, but a rival waits in vain for the violins.
    async fn assert_locked(&self) {
        self.sell_another_item().await;
        let rival =
            self.tc.transaction(Options::new("rival").timeout(Duration::from_secs(1)), self.reserve(1));
        rival.await.expect_err("the violins should be locked");
    }

    /// Another order needs the same rows' locks.
    async fn assert_unlocked(&self) {
        let (status, answer) = self.shop.buy("ada", 1).await.unwrap();
        assert_eq!(status, StatusCode::CREATED, "{answer}");
    }

    async fn await_no_undo_rows(&self) {
        for db in self.databases() {
            eventually("the undo rows are gone", async || db.undo_rows().await == 0).await;
        }
    }
}
