//! Moves one unit from a random account in one database to a random account in another.

use std::{
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::{Result, ensure};
use sqlx::Pool;
use tutti_proto::{Xid, v1::State};
use tutti_rm::AtPool;

use super::{
    System,
    databases::{ACCOUNTS, Bank, Server},
};
use crate::{
    load::{self, Load, Measurement, Plan},
    tutti::Tutti,
};

/// What a transfer adds to its account in each database.
const AMOUNTS: [i64; 2] = [-1, 1];

#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    /// Between random accounts.
    Spread,
    /// Always from account zero.
    Hot,
    /// Between random accounts, and then rolled back.
    Rollback,
}

impl Shape {
    fn accounts(self) -> [usize; 2] {
        let debit = if self == Self::Hot { 0 } else { fastrand::usize(..ACCOUNTS) };
        [debit, fastrand::usize(..ACCOUNTS)]
    }
}

pub async fn measure<DB: Server>(shape: Shape, system: System, plan: Plan) -> Result<Measurement> {
    let banks = [Bank::<DB>::create(plan.callers).await?, Bank::create(plan.callers).await?];
    let result = measure_in(&banks, shape, system, plan).await;
    for bank in banks {
        bank.remove().await?;
    }
    result
}

async fn measure_in<DB: Server>(
    banks: &[Bank<DB>; 2],
    shape: Shape,
    system: System,
    plan: Plan,
) -> Result<Measurement> {
    let ledger = Arc::new(Ledger::new());
    let [debit, credit] = banks.each_ref().map(|bank| bank.pool.clone());
    let measurement = match system {
        System::Bare => {
            load::measure(&Arc::new(Bare { pools: [debit, credit], shape, ledger: ledger.clone() }), plan)
                .await?
        }
        _ => {
            let tutti = Tutti::start().await?;
            let pools = [AtPool::new(&tutti.client, debit).await?, AtPool::new(&tutti.client, credit).await?];
            let load = Arc::new(Global { pools, tutti, shape, ledger: ledger.clone() });
            let measurement = load::measure(&load, plan).await?;
            Measurement { rss_mb: Some(load.tutti.peak_rss_mb()?), ..measurement }
        }
    };
    for (bank, expected) in banks.iter().zip(&ledger.0) {
        let expected = expected.iter().map(|balance| balance.load(Relaxed));
        ensure!(
            expected.eq(bank.balances().await?),
            "the balances do not match the transfers that succeeded"
        );
    }
    Ok(measurement)
}

/// The balance that every account should have.
struct Ledger([Vec<AtomicI64>; 2]);

impl Ledger {
    fn new() -> Self {
        Self(AMOUNTS.map(|_| (0..ACCOUNTS).map(|_| AtomicI64::new(0)).collect()))
    }

    fn record(&self, ids: [usize; 2]) {
        for side in 0..2 {
            self.0[side][ids[side]].fetch_add(AMOUNTS[side], Relaxed);
        }
    }
}

struct Bare<DB: Server> {
    pools: [Pool<DB>; 2],
    shape: Shape,
    ledger: Arc<Ledger>,
}

impl<DB: Server> Load for Bare<DB> {
    type Receipt = ();

    async fn transact(&self) -> Result<()> {
        let ids = self.shape.accounts();
        for side in 0..2 {
            DB::execute(&self.pools[side], DB::add(ids[side], AMOUNTS[side])).await?;
        }
        self.ledger.record(ids);
        Ok(())
    }

    async fn drain(&self, _: Vec<()>) -> Result<()> {
        Ok(())
    }
}

struct Global<DB: Server> {
    pools: [AtPool<DB>; 2],
    tutti: Tutti,
    shape: Shape,
    ledger: Arc<Ledger>,
}

impl<DB: Server> Load for Global<DB> {
    type Receipt = Xid;

    async fn transact(&self) -> Result<Xid> {
        let ids = self.shape.accounts();
        let transfer = Box::pin(async {
            for side in 0..2 {
                DB::add(ids[side], AMOUNTS[side]).execute(&self.pools[side]).await?;
            }
            Ok(())
        });
        if self.shape == Shape::Rollback {
            return self.tutti.roll_back(transfer).await;
        }
        let xid = self.tutti.transaction(transfer).await?;
        self.ledger.record(ids);
        Ok(xid)
    }

    async fn drain(&self, last: Vec<Xid>) -> Result<()> {
        let state = if self.shape == Shape::Rollback { State::RolledBack } else { State::Committed };
        self.tutti.settled_as(state, &last).await?;
        for pool in &self.pools {
            while DB::integers(pool.plain(), "SELECT count(*) FROM tutti_undo").await? != [0] {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        }
        Ok(())
    }
}
