//! What it costs the coordinator to be watched.

use std::time::Duration;

use anyhow::Result;

use super::coordinator::TwoBranches;
use crate::{
    load::{self, Plan},
    report::Figure,
    tutti::Tutti,
};

const PAIRS: usize = 20;
const SLICE: Plan = Plan { callers: 1024, duration: Duration::from_secs(1) };
/// A scrape, and what three pages of the console ask for.
const PATHS: [&str; 5] =
    ["metrics", "api/v1/overview", "api/v1/transactions", "api/v1/transactions?problem=true", "api/v1/locks"];

/// Alternates between the two, so that both meet the same noise.
pub async fn measure() -> Result<Vec<Figure>> {
    let (load, _serving) = TwoBranches::start().await?;
    load::run(&load, SLICE).await?;
    let mut ratios = Vec::new();
    for pair in 0..PAIRS {
        let mut rates = [0.0; 2];
        for is_watched in [pair % 2 == 0, pair % 2 == 1] {
            let (tally, ()) = tokio::try_join!(load::run(&load, SLICE), look(&load.tutti, is_watched))?;
            rates[usize::from(is_watched)] = tally.latencies.len() as f64 / tally.elapsed.as_secs_f64();
        }
        ratios.push(rates[1] / rates[0]);
    }
    ratios.sort_by(f64::total_cmp);
    Ok(vec![Figure { name: "rate when watched", value: ratios[PAIRS / 2] * 100.0, unit: "%" }])
}

async fn look(tutti: &Tutti, is_watched: bool) -> Result<()> {
    tokio::time::sleep(SLICE.duration / 4).await;
    for path in PATHS.iter().filter(|_| is_watched) {
        tutti.get(path).await?;
    }
    Ok(())
}
