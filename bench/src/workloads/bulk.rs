//! Times one UPDATE of many rows, and its undo, beside the plain statement.

use std::time::Instant;

use anyhow::{Result, ensure};
use serde::Serialize;
use sqlx::AssertSqlSafe;
use tutti_proto::v1::State;
use tutti_rm::AtPool;

use super::databases::{ACCOUNTS, Bank, Server};
use crate::tutti::Tutti;

const SIZES: [usize; 2] = [ACCOUNTS / 10, ACCOUNTS];
const ROUNDS: usize = 5;

/// The median times for one number of rows.
#[derive(Serialize)]
pub struct Timing {
    pub rows: usize,
    pub plain_ms: f64,
    pub update_ms: f64,
    pub undo_ms: f64,
    pub update_ratio: f64,
    pub undo_ratio: f64,
}

pub async fn measure<DB: Server>() -> Result<Vec<Timing>> {
    let bank = Bank::<DB>::create(1).await?;
    let result = measure_in(&bank).await;
    bank.remove().await?;
    result
}

async fn measure_in<DB: Server>(bank: &Bank<DB>) -> Result<Vec<Timing>> {
    let tutti = Tutti::start().await?;
    let pool = AtPool::new(&tutti.client, bank.pool.clone()).await?;
    let mut timings = Vec::new();
    for rows in SIZES {
        let mut rounds = Vec::new();
        for _ in 0..ROUNDS {
            rounds.push(round(&tutti, bank, &pool, rows).await?);
        }
        let [plain_ms, update_ms, undo_ms] = [0, 1, 2].map(|step| {
            rounds.sort_by(|a, b| a[step].total_cmp(&b[step]));
            rounds[ROUNDS / 2][step]
        });
        let (update_ratio, undo_ratio) = (update_ms / plain_ms, undo_ms / plain_ms);
        timings.push(Timing { rows, plain_ms, update_ms, undo_ms, update_ratio, undo_ratio });
    }
    Ok(timings)
}

/// The milliseconds of the plain statement, the same as a branch, and that branch's rollback.
async fn round<DB: Server>(
    tutti: &Tutti,
    bank: &Bank<DB>,
    pool: &AtPool<DB>,
    rows: usize,
) -> Result<[f64; 3]> {
    let sql = format!("UPDATE accounts SET balance = balance + 1 WHERE id < {rows}");
    let update = || sqlx::query(AssertSqlSafe(sql.clone()));

    DB::script(&bank.pool, DB::ANALYZE).await?;
    let plain_ms = time(DB::execute(&bank.pool, update())).await?;
    let before = bank.balances().await?;

    DB::script(&bank.pool, DB::ANALYZE).await?;
    let tx = tutti.client.begin("bench").await?;
    let update_ms = time(async { Ok(tx.scope(update().execute(pool)).await.map(drop)?) }).await?;
    let changed = bank.balances().await?.iter().zip(&before).filter(|(new, old)| new != old).count();
    ensure!(changed == rows, "the update changed {changed} rows, not {rows}");

    let undo_ms = time(async {
        let state = tutti.client.settled(&tx.rollback().await.xid).await?.state();
        ensure!(state == State::RolledBack, "the rollback ended as {state:?}");
        Ok(())
    })
    .await?;
    ensure!(bank.balances().await? == before, "the rollback did not restore the balances");
    Ok([plain_ms, update_ms, undo_ms])
}

async fn time(work: impl Future<Output = Result<()>>) -> Result<f64> {
    let start = Instant::now();
    work.await?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}
