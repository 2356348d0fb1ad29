//! Sends orders to the tellers, and keeps what it is told.

use std::{
    cell::{Cell, RefCell},
    convert::Infallible,
    time::Duration,
};

use anyhow::Result;
use fastrand::Rng;
use futures_util::future::join_all;
use tokio::{sync::Notify, time::sleep};

use super::{
    audit::Progress,
    order::{ACCOUNTS, Order, Receipt, Told},
    world::{World, within_patience},
};
use crate::Kind;

const CUSTOMERS: usize = 12;
/// How long after an order's time-out its customer hangs up.
const GRACE: Duration = Duration::from_secs(4);

pub struct Customers {
    tellers: Vec<String>,
    databases: Vec<Kind>,
    http: reqwest::Client,
    last_id: Cell<i64>,
    receipts: RefCell<Vec<Receipt>>,
    commits: Notify,
}

impl Customers {
    pub fn new(world: &World) -> Result<Self> {
        let http = reqwest::Client::builder().no_proxy().retry(reqwest::retry::never()).build()?;
        Ok(Self {
            tellers: world.tellers.clone(),
            databases: world.kinds(),
            http,
            last_id: Cell::new(0),
            receipts: RefCell::default(),
            commits: Notify::new(),
        })
    }

    /// Sends random orders until it is dropped. Those under way then have no answer.
    pub async fn trade(&self, mut rng: Rng) -> Infallible {
        join_all((0..CUSTOMERS).map(|_| self.keep_ordering(rng.fork()))).await[0]
    }

    async fn keep_ordering(&self, mut rng: Rng) -> Infallible {
        loop {
            let order = Order::random(self.next_id(), &self.databases, &mut rng);
            if matches!(self.send(order).await, Told::NoAnswer | Told::Refused) {
                sleep(Duration::from_millis(50)).await;
            }
        }
    }

    /// Commits a transfer through every service, in every mode, and through every AT account, which a lock that was left behind would
    /// stop. Returns what stayed out of reach.
    pub async fn close(&self) -> Vec<String> {
        for account in 0..ACCOUNTS {
            let order = || Order::through_all(self.next_id(), &self.databases, account);
            if !within_patience(async || self.send(order()).await == Told::Committed).await {
                return vec![format!("no transfer through the accounts numbered {account} commits")];
            }
        }
        Vec::new()
    }

    /// Waits until a customer is told of a commit.
    pub async fn next_commit(&self) {
        self.commits.notified().await;
    }

    pub fn progress(&self) -> Progress {
        Progress::of(&self.receipts.borrow())
    }

    pub fn receipts(&self) -> Vec<Receipt> {
        self.receipts.borrow().clone()
    }

    pub fn next_id(&self) -> i64 {
        self.last_id.update(|id| id + 1);
        self.last_id.get()
    }

    pub async fn send(&self, order: Order) -> Told {
        let url = format!("{}/order", self.tellers[order.teller]);
        let request = self.http.post(url).timeout(order.timeout + GRACE).json(&order);
        let at = self.receipts.borrow().len();
        self.receipts.borrow_mut().push(Receipt { order, told: Told::NoAnswer });
        let told = async { request.send().await?.json().await }.await.unwrap_or(Told::NoAnswer);
        if told == Told::Committed {
            self.commits.notify_waiters();
        }
        self.receipts.borrow_mut()[at].told = told.clone();
        told
    }
}
