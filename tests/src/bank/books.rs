//! Gathers what the audit reads, once the bank has come to rest.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use rustix::process::Signal;
use tutti_tc::{Config, Server};
use tutti_tm::{Client, v1::State};

use super::{
    leftovers::Leftovers,
    order::{Receipt, Told, Work},
    world::{Database, Role, World, within_patience},
};

/// A row of a ledger.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub database: usize,
    pub leg: i64,
    pub row: i64,
    pub amount: i64,
}

#[derive(Clone, Default)]
pub struct Books {
    pub receipts: Vec<Receipt>,
    /// What the coordinator says of each transfer that began, by order.
    pub states: HashMap<i64, State>,
    /// By database and row.
    pub balances: BTreeMap<(usize, i64), i64>,
    /// What tries have set aside, likewise.
    pub held: BTreeMap<(usize, i64), i64>,
    /// By order.
    pub ledger: BTreeMap<i64, Vec<Entry>>,
    pub unsettled: Vec<String>,
    pub in_the_store: Vec<String>,
    pub leftovers: Leftovers,
    pub accidents: Vec<String>,
}

impl Books {
    /// It stops the coordinator.
    pub async fn collect(world: &World, receipts: Vec<Receipt>) -> Result<Self> {
        let mut books = Self { receipts, ..Self::default() };
        books.ask_coordinator(world).await.context("cannot ask the coordinator")?;
        books.leftovers = Leftovers::find(world).await?;
        for (number, database) in world.databases.iter().enumerate() {
            books.read(number, database).await.with_context(|| format!("cannot read {}", database.name))?;
        }
        for target in &world.processes {
            let mut process = target.it.lock().await;
            books.accidents.extend(process.accidents()?);
            if target.role == Role::Coordinator {
                process.stop(Signal::TERM);
            }
        }
        books.open_store(world).await.context("cannot open the coordinator's store")?;
        Ok(books)
    }

    async fn ask_coordinator(&mut self, world: &World) -> Result<()> {
        let tc = Client::connect(&world.coordinator).await?;
        let mut open = world.journals().await?;
        let mut failure = None;
        within_patience(async || {
            let asked = stream::iter(&open).map(|(_, xid)| tc.status(xid)).buffered(256);
            let answers = asked.try_collect::<Vec<_>>().await;
            failure = answers.as_ref().err().cloned();
            let Ok(answers) = answers else { return false };
            self.unsettled.clear();
            for ((order, xid), outcome) in std::mem::take(&mut open).into_iter().zip(answers) {
                let state = outcome.state();
                self.states.insert(order, state);
                if !outcome.settled && state != State::Unknown {
                    self.unsettled.push(format!("order {order}, {xid}, is {state:?}: {}", outcome.reason));
                    open.push((order, xid));
                }
            }
            // One that needs attention may only have a handler that is still to succeed.
            open.is_empty()
        })
        .await;
        Ok(failure.map_or(Ok(()), Err)?)
    }

    async fn read(&mut self, number: usize, database: &Database) -> Result<()> {
        for [row, balance, held] in database.integers("SELECT id, balance, held FROM accounts").await? {
            self.balances.insert((number, row), balance);
            self.held.insert((number, row), held);
        }
        let entries = database.integers("SELECT order_id, leg, account, amount FROM ledger").await?;
        for [order, leg, row, amount] in entries {
            self.ledger.entry(order).or_default().push(Entry { database: number, leg, row, amount });
        }
        Ok(())
    }

    /// With no service connected, only a transaction without branches can still end.
    async fn open_store(&mut self, world: &World) -> Result<()> {
        let config = Config { listen: ([127, 0, 0, 1], 0).into(), ..Config::new(&world.store) };
        let server = Server::start(config).await?;
        let mut stats = server.stats().await;
        within_patience(async || {
            stats = server.stats().await;
            stats.open_transactions == 0 || stats.locks > 0
        })
        .await;
        if (stats.open_transactions, stats.locks) != (0, 0) {
            self.in_the_store.push(format!("{stats:?}"));
        }
        server.stop().await;
        Ok(())
    }

    /// Whether an order's money must have moved. Where its caller could not tell, the coordinator does; and for
    /// a local transaction, the ledger.
    pub fn counts(&self, Receipt { order, told }: &Receipt) -> bool {
        match (told, order.work) {
            (Told::Committed, _) => order.moves_money(),
            (Told::Unknown | Told::NoAnswer, Work::Deposit) => self.ledger.contains_key(&order.id),
            (Told::Unknown | Told::NoAnswer, _) => self.states.get(&order.id) == Some(&State::Committed),
            _ => false,
        }
    }

    /// The kind of each order's outcome.
    pub fn outcomes(&self) -> Vec<String> {
        let describe = |receipt: &Receipt| {
            let work = match receipt.order.work {
                Work::Transfer(_) => "transfer",
                Work::Deposit => "local deposit",
                Work::Touch => "local write",
                Work::Inquiry { .. } => "read",
            };
            let told = match receipt.told {
                Told::Committed => "committed",
                Told::RolledBack => "rolled back",
                Told::RollingBack => "rolling back",
                Told::NeedsAttention => "needs attention",
                Told::Refused => "refused",
                Told::Unknown => "unknown",
                Told::NoAnswer => "no answer",
                Told::Saw(_) => "answered",
            };
            let in_doubt = matches!(receipt.told, Told::Unknown | Told::NoAnswer);
            let truth = match in_doubt && receipt.order.moves_money() {
                true if self.counts(receipt) => ", and it had committed",
                true => ", and it changed nothing",
                false => "",
            };
            format!("{work}: {told}{truth}")
        };
        self.receipts.iter().map(describe).collect()
    }

    /// The mode and the fate of each leg of the transfers that began.
    pub fn legs(&self) -> Vec<String> {
        let mut legs = Vec::new();
        for receipt in self.receipts.iter().filter(|receipt| self.states.contains_key(&receipt.order.id)) {
            let fate = if self.counts(receipt) { "committed" } else { "undone, or never reached" };
            legs.extend(receipt.order.legs.iter().map(|leg| format!("{:?}: {fate}", leg.mode)));
        }
        legs
    }
}
