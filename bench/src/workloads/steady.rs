//! A long run of transfers on PostgreSQL, in which the rate, the memory and the files must stay level.

use std::{sync::Arc, time::Instant};

use anyhow::Result;
use serde::Serialize;
use sqlx::Postgres;
use tutti_rm::AtPool;

use super::{
    banks::{Banks, Mode},
    transfer::{Global, Shape},
};
use crate::{
    load::{self, Plan},
    report::{Figure, Report},
};

const PARTS: u32 = 10;
const MEGABYTE: f64 = 1024.0 * 1024.0;
const UNDO_TABLE: &str = "SELECT pg_total_relation_size(relid), n_dead_tup FROM pg_stat_user_tables \
                          WHERE relid = 'tutti_undo'::regclass";

/// One tenth of the run, and the state at its end. The undo figures are sums over both databases.
#[derive(Serialize)]
pub struct Sample {
    pub seconds: f64,
    pub per_second: f64,
    pub rss_mb: f64,
    pub data_mb: f64,
    pub undo_mb: f64,
    pub dead_rows: i64,
}

pub async fn measure(plan: Plan, report: &mut Report) -> Result<()> {
    let banks = Banks::<Postgres>::create(Mode::At, plan.callers).await?;
    let result = async {
        let global = Arc::new(Global::<AtPool<Postgres>>::start(&banks, Shape::Spread).await?);
        load::run(&global, Plan { duration: plan.warm_up().duration / PARTS, ..plan }).await?;
        Ok(tokio::try_join!(load::run(&global, plan), watch(&banks, &global, plan, report))?.0)
    };
    let result = result.await;
    let tally = banks.check_and_remove(result).await?;
    if let Some(error) = tally.an_error {
        eprintln!("One of the failures: {error:#}");
    }
    Ok(report.print_figure(
        "steady",
        &Figure { name: "failed", value: tally.failed as f64, unit: "transactions" },
    )?)
}

/// Looks on without pausing the callers, so that a backlog would show.
async fn watch(
    banks: &Banks<Postgres>,
    global: &Global<AtPool<Postgres>>,
    plan: Plan,
    report: &mut Report,
) -> Result<()> {
    let start = Instant::now();
    let mut previous = (0.0, banks.ledger.transfers());
    for part in 1..=PARTS {
        tokio::time::sleep_until((start + plan.duration * part / PARTS).into()).await;
        let (seconds, transfers) = (start.elapsed().as_secs_f64(), banks.ledger.transfers());
        let mut sample = Sample {
            seconds,
            per_second: (transfers - previous.1) as f64 / (seconds - previous.0),
            rss_mb: global.tutti.rss_mb()?,
            data_mb: global.tutti.data_bytes()? as f64 / MEGABYTE,
            undo_mb: 0.0,
            dead_rows: 0,
        };
        for bank in &banks.sides {
            let (bytes, dead_rows): (i64, i64) = sqlx::query_as(UNDO_TABLE).fetch_one(&bank.pool).await?;
            sample.undo_mb += bytes as f64 / MEGABYTE;
            sample.dead_rows += dead_rows;
        }
        report.print_sample(&sample)?;
        previous = (seconds, transfers);
    }
    Ok(())
}
