//! Moves one unit from a random account in one database to a random account in another.

use std::sync::Arc;

use anyhow::Result;
use sqlx::Pool;
use tutti_proto::{Xid, v1::State};

use super::{
    System,
    banks::{AMOUNTS, Banks, Ledger},
    databases::{ACCOUNTS, Server, until_empty},
    participant::Participant,
};
use crate::{
    load::{self, Load, Measurement, Plan},
    tutti::Tutti,
};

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

pub async fn measure<P: Participant>(shape: Shape, system: System, plan: Plan) -> Result<Measurement> {
    let banks = Banks::create(P::MODE, plan.callers).await?;
    let result = measure_in::<P>(&banks, shape, system, plan).await;
    banks.check_and_remove(result).await
}

async fn measure_in<P: Participant>(
    banks: &Banks<P::DB>,
    shape: Shape,
    system: System,
    plan: Plan,
) -> Result<Measurement> {
    if system == System::Bare {
        let pools = banks.sides.each_ref().map(|bank| bank.pool.clone());
        return load::measure(&Arc::new(Bare { pools, shape, ledger: banks.ledger.clone() }), plan).await;
    }
    let load = Arc::new(Global::<P>::start(banks, shape).await?);
    let measurement = load::measure(&load, plan).await?;
    Ok(Measurement { rss_mb: Some(load.tutti.peak_rss_mb()?), ..measurement })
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

pub struct Global<P: Participant> {
    participants: [P; 2],
    pools: [Pool<P::DB>; 2],
    pub tutti: Tutti,
    shape: Shape,
    ledger: Arc<Ledger>,
}

impl<P: Participant> Global<P> {
    pub async fn start(banks: &Banks<P::DB>, shape: Shape) -> Result<Self> {
        let tutti = Tutti::start().await?;
        let pools = banks.sides.each_ref().map(|bank| bank.pool.clone());
        let [debit, credit] = pools.clone().map(|pool| P::open(&tutti.client, pool));
        let participants = [debit.await?, credit.await?];
        Ok(Self { participants, pools, tutti, shape, ledger: banks.ledger.clone() })
    }
}

impl<P: Participant> Load for Global<P> {
    type Receipt = Xid;

    async fn transact(&self) -> Result<Xid> {
        let ids = self.shape.accounts();
        let transfer = Box::pin(async {
            for side in 0..2 {
                self.participants[side].add(ids[side], AMOUNTS[side]).await?;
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
            until_empty(pool, P::RECORDS).await?;
        }
        Ok(())
    }
}
