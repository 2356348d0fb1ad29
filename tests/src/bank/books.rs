//! Gathers what the audit reads, once the bank has come to rest.

use std::{
    collections::{BTreeMap, HashMap},
    fs,
};

use anyhow::{Context, Result};
use futures_util::{StreamExt, TryStreamExt, stream};
use rustix::process::Signal;
use tutti_tc::{Config, Server};
use tutti_tm::{Client, Xid, v1::State};

use super::{
    order::{Receipt, Told, Work},
    world::{Database, Role, World, within_patience},
};
use crate::{Kind, driver::fetch};

/// A row of a ledger.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub database: usize,
    pub leg: i64,
    pub account: i64,
    pub amount: i64,
}

#[derive(Clone, Default)]
pub struct Books {
    pub receipts: Vec<Receipt>,
    /// What the coordinator says of each transfer that began, by order.
    pub states: HashMap<i64, State>,
    /// By database and account.
    pub balances: BTreeMap<(usize, i64), i64>,
    /// By order.
    pub ledger: BTreeMap<i64, Vec<Entry>>,
    pub unsettled: Vec<String>,
    pub in_the_store: Vec<String>,
    pub undo_rows: Vec<String>,
    pub local_transactions: Vec<String>,
    pub accidents: Vec<String>,
}

impl Books {
    /// It stops the coordinator.
    pub async fn collect(world: &World, receipts: Vec<Receipt>) -> Result<Self> {
        let mut books = Self { receipts, ..Self::default() };
        books.ask_coordinator(world).await.context("cannot ask the coordinator")?;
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
        let mut open = Vec::new();
        for teller in world.processes.iter().filter(|process| process.role == Role::Service) {
            for line in fs::read_to_string(&teller.it.lock().await.output)?.lines() {
                let (order, xid) = line.split_once(' ').with_context(|| format!("a journal has {line:?}"))?;
                open.push((order.parse::<i64>()?, xid.parse::<Xid>()?));
            }
        }
        let mut failure = None;
        within_patience(async || {
            let asked = stream::iter(&open).map(|(_, xid)| tc.status(xid)).buffered(256);
            let answers = asked.try_collect::<Vec<_>>().await;
            failure = answers.as_ref().err().cloned();
            let Ok(answers) = answers else { return false };
            self.unsettled.clear();
            let mut moving = false;
            for ((order, xid), outcome) in std::mem::take(&mut open).into_iter().zip(answers) {
                let state = outcome.state();
                self.states.insert(order, state);
                if !outcome.settled && state != State::Unknown {
                    self.unsettled.push(format!("order {order}, {xid}, is {state:?}: {}", outcome.reason));
                    moving |= state != State::NeedsAttention;
                    open.push((order, xid));
                }
            }
            !moving
        })
        .await;
        Ok(failure.map_or(Ok(()), Err)?)
    }

    async fn read(&mut self, number: usize, database: &Database) -> Result<()> {
        let Database { name, kind, url } = database;
        let count_open = match kind {
            Kind::Postgres => {
                "SELECT count(*) FROM pg_stat_activity WHERE usename = 'bank' AND xact_start IS NOT NULL"
            }
            Kind::MySql | Kind::MariaDb => {
                "SELECT count(*) FROM information_schema.innodb_trx WHERE trx_lock_structs > 0"
            }
            Kind::Sqlite => "BEGIN IMMEDIATE; ROLLBACK; SELECT 0",
        };
        // MySQL's list of transactions is renewed only after 100 ms without a reader; the polling is slower.
        if !within_patience(async || integers(url, count_open).await.is_ok_and(|rows| rows == [[0]])).await {
            self.local_transactions.push(format!("{name} has an open transaction"));
        }
        if let [[rows @ (1..)]] = integers(url, "SELECT count(*) FROM tutti_undo").await?[..] {
            self.undo_rows.push(format!("{name} has {rows} undo rows"));
        }
        for [account, balance] in integers(url, "SELECT id, balance FROM accounts").await? {
            self.balances.insert((number, account), balance);
        }
        let entries = integers(url, "SELECT order_id, leg, account, amount FROM ledger").await?;
        for [order, leg, account, amount] in entries {
            self.ledger.entry(order).or_default().push(Entry { database: number, leg, account, amount });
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
                Work::Inquiry { .. } => "locking read",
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
}

async fn integers<const N: usize>(url: &str, sql: &str) -> Result<Vec<[i64; N]>> {
    let mut rows = Vec::new();
    for cells in fetch(url, sql).await? {
        let mut row = [0; N];
        for (value, cell) in row.iter_mut().zip(cells) {
            *value = String::from_utf8(cell.context("a value is NULL")?)?.parse()?;
        }
        rows.push(row);
    }
    Ok(rows)
}
