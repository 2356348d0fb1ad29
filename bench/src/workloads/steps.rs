//! Times sagas and after-commit messages of few steps and of many, beside the bare SQL.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use sqlx::{PgPool, Postgres};
use tokio::{sync::Semaphore, time::timeout};
use tutti_proto::{Xid, v1::State};
use tutti_rm::{Delivery, Saga, SagaStep, Step, Topic};

use super::{
    databases::{ACCOUNTS, Bank, Server, until_empty},
    participant::FENCE_ROWS,
    slices::{self, Contest, Side},
};
use crate::{load::DRAIN_LIMIT, tutti::Tutti};

pub const SIZES: [usize; 2] = [2, 100];
/// For the handlers of messages, which run at once.
const CONNECTIONS: u32 = 16;
const CREDITS: Topic<usize> = Topic::new("credit");

#[derive(Clone, Copy, PartialEq)]
pub enum Case {
    Committed,
    Compensated,
    Messages,
}

impl Case {
    const ALL: [Self; 3] = [Self::Committed, Self::Compensated, Self::Messages];

    pub fn name(self) -> &'static str {
        match self {
            Self::Committed => "saga-committed",
            Self::Compensated => "saga-compensated",
            Self::Messages => "messages",
        }
    }
}

/// The time of one transaction, and of each of its steps.
#[derive(Serialize)]
pub struct Cost {
    pub case: &'static str,
    pub steps: usize,
    pub bare_ms: f64,
    pub tutti_ms: f64,
    pub bare_step_ms: f64,
    pub tutti_step_ms: f64,
    pub ratio: f64,
}

impl Cost {
    pub fn new(case: Case, steps: usize, [bare_ms, tutti_ms]: [f64; 2]) -> Self {
        let [bare_step_ms, tutti_step_ms] = [bare_ms, tutti_ms].map(|ms| ms / steps as f64);
        let (case, ratio) = (case.name(), tutti_ms / bare_ms);
        Self { case, steps, bare_ms, tutti_ms, bare_step_ms, tutti_step_ms, ratio }
    }
}

/// Measures each case at each size for `duration`.
pub async fn measure(duration: Duration) -> Result<Vec<Cost>> {
    let mut costs = Vec::new();
    for case in Case::ALL {
        for steps in SIZES {
            let bank = Bank::<Postgres>::create(CONNECTIONS).await?;
            // On the runtime's own threads, as a service's handler would be.
            let compared = tokio::spawn(compare(bank.pool.clone(), case, steps, duration)).await?;
            let balances = bank.balances().await;
            bank.remove().await?;
            let failed = || format!("{} failed at {steps} steps", case.name());
            let (times, expected) = compared.with_context(failed)?;
            ensure!(balances? == expected, "{}: the balances do not match the steps", failed());
            costs.push(Cost::new(case, steps, times));
        }
    }
    Ok(costs)
}

/// The times of both sides, and the balances that they should have left.
async fn compare(pool: PgPool, case: Case, steps: usize, duration: Duration) -> Result<([f64; 2], Vec<i64>)> {
    let tutti = Tutti::start().await?;
    let saga = Saga::new(&tutti.client, pool.clone(), Credit).await?;
    let handled = Arc::new(Semaphore::new(0));
    let _serving = CREDITS.handle(&tutti.client, {
        let (pool, handled) = (pool.clone(), handled.clone());
        move |delivery: Delivery<usize>| {
            let (pool, handled) = (pool.clone(), handled.clone());
            async move {
                Postgres::add(delivery.message, 1).execute(&pool).await?;
                handled.add_permits(1);
                anyhow::Ok(())
            }
        }
    })?;
    let mut runs = Runs { tutti, pool, saga, handled, case, steps, expected: vec![0; ACCOUNTS] };
    let times = timeout(duration + DRAIN_LIMIT, slices::compare(&mut runs, duration)).await;
    Ok((times.context("the transactions never finished")??, runs.expected))
}

/// Adds one to an account.
struct Credit;

impl SagaStep for Credit {
    const NAME: &str = "credit";
    type On = Postgres;
    type Args = usize;
    type Output = ();
    type Error = sqlx::Error;

    async fn run(&self, step: &mut Step<Postgres>, &id: &usize) -> sqlx::Result<()> {
        Postgres::add(id, 1).execute(step.db()).await.map(drop)
    }

    async fn compensate(&self, step: &mut Step<Postgres>, &id: &usize, _: Option<&()>) -> sqlx::Result<()> {
        Postgres::add(id, -1).execute(step.db()).await.map(drop)
    }
}

struct Runs {
    tutti: Tutti,
    pool: PgPool,
    saga: Saga<Credit>,
    /// Gains a permit for each message whose UPDATE has committed.
    handled: Arc<Semaphore>,
    case: Case,
    steps: usize,
    expected: Vec<i64>,
}

impl Runs {
    async fn bare(&self, ids: &[usize]) -> Result<()> {
        for &id in ids {
            Postgres::add(id, 1).execute(&self.pool).await?;
        }
        if self.case == Case::Compensated {
            for &id in ids.iter().rev() {
                Postgres::add(id, -1).execute(&self.pool).await?;
            }
        }
        Ok(())
    }

    async fn global(&self, ids: &[usize]) -> Result<Xid> {
        let body = Box::pin(async {
            for &id in ids {
                match self.case {
                    Case::Messages => CREDITS.send(&id).await?,
                    Case::Committed | Case::Compensated => self.saga.call(id).await?,
                }
            }
            Ok(())
        });
        if self.case == Case::Compensated {
            return self.tutti.roll_back(body).await;
        }
        let xid = self.tutti.transaction(body).await?;
        if self.case == Case::Messages {
            self.handled.acquire_many(ids.len() as u32).await?.forget();
        }
        Ok(xid)
    }
}

impl Contest for Runs {
    async fn slice(&mut self, side: Side, count: u32) -> Result<Duration> {
        let ids: Vec<_> = (0..self.steps * count as usize).map(|_| fastrand::usize(..ACCOUNTS)).collect();
        let mut xids = Vec::new();
        let start = Instant::now();
        for ids in ids.chunks(self.steps) {
            match side {
                Side::Bare => self.bare(ids).await?,
                Side::Tutti => xids.push(self.global(ids).await?),
            }
        }
        let elapsed = start.elapsed();
        if self.case == Case::Compensated {
            self.tutti.settled_as(State::RolledBack, &xids).await?;
        } else {
            self.tutti.settled(&xids).await?;
            ids.into_iter().for_each(|id| self.expected[id] += 1);
        }
        until_empty(&self.pool, FENCE_ROWS).await?;
        Ok(elapsed)
    }
}
